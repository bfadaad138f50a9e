"""Student's t distribution. The tests hold it to SciPy's, whose import is a tenth of a night's own time."""

import math

import numpy as np


def below(t: float, degrees: int) -> float:
    """The chance of a value under `t`, by the finite series that whole degrees of freedom allow."""
    angle = math.atan(t / math.sqrt(degrees))
    steps = np.arange(2 + degrees % 2, degrees - 1, 2)
    series = 1 + float(np.cumprod((steps - 1) / steps * math.cos(angle) ** 2).sum())
    if degrees % 2 == 0:
        return 0.5 + math.sin(angle) * series / 2
    return 0.5 + (angle + (degrees > 1) * math.sin(angle) * math.cos(angle) * series) / math.pi


def quantile(chance: float, degrees: int) -> float:
    low, high = -math.pi / 2, math.pi / 2  # as angles, every value is in a finite range
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if below(math.tan(middle), degrees) < chance else (low, middle)
    return math.tan(high)
