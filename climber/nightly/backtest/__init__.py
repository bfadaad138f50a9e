"""A night whose rollouts are backtests. It gives the executor the checks that analysis has found."""
