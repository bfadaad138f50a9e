"""Cases of several turns: who plays the user, and how user and agent take turns."""
