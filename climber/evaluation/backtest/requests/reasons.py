"""Why a recorded request cannot be rebuilt."""

from climber.errors import ClimberError


class RebuildError(ClimberError):
    """Its message names no run, so that runs can be counted by it. It reads well after "12 runs: "."""
