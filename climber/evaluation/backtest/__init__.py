"""Asking the model again at recorded steps, with an edited prompt. No tool runs."""
