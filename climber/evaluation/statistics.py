"""The gate's test: a paired t interval, made safe for rare wins and rare large losses."""

import math
from collections.abc import Sequence
from statistics import fmean, pvariance
from typing import NamedTuple

from climber.domain.candidate import Verdict

LEVEL = 0.025  # on each side, at the first look
_POWER = 0.84  # standard deviations below which one result in five falls
_ORDER_DEVIATIONS = 2.81  # one false alarm in 200, and the gate asks twice
_ALL_LOOKS = 2  # times the first look's error: what `widening` allows over any number of looks


class Interval(NamedTuple):
    gain: float
    low: float
    high: float

    @property
    def verdict(self) -> Verdict:
        return "confirmed" if self.low > 0 else "worse" if self.high < 0 else "inconclusive"


class Repeats(NamedTuple):
    """The paired differences on one case."""

    weight: float  # in the gain. The weights of all cases add up to 1
    pairs: int
    mean: float
    squares: float  # about the mean


def widening(growth: float) -> float:
    """By what a bound is widened once the evidence has grown to this many times the first look's.

    A running mean moves as a Brownian motion does. That crosses the boundary z * sqrt(1 + ln t), at any t
    from 1 on, about twice as often as it is above z at 1. The bound covers the whole path, so it does not
    matter when one looks, or why. No boundary that rises faster lets the interval narrow at every t.
    """
    return math.sqrt(1 + math.log(max(1.0, growth)))


def interval(differences: Sequence[float], look: int = 1, growth: float = 1) -> Interval:
    """Each end is a one-sided t bound, after adding one difference that tells against it as much as any
    can. The k-th diff since the last confirmed winner divides the level by k."""
    if not differences:
        return Interval(0.0, -1.0, 1.0)
    low = _lower_bound([*differences, -1.0], LEVEL / look, growth)
    high = -_lower_bound([*(-difference for difference in differences), -1.0], LEVEL / look, growth)
    return Interval(fmean(differences), max(low, -1.0), min(high, 1.0))


def standard_error(differences: Sequence[float]) -> float:
    """Of the gain, with room for the difference that `interval` adds."""
    cases = len(differences)
    return math.sqrt((cases * pvariance(differences) + 1) / cases / (cases + 1))


def suite_interval(cases: Sequence[Repeats], look: int = 1, growth: float = 1) -> Interval:
    """For the mean gain on these very cases, at all looks together. Only the noise within a case counts.

    As in `interval`, each end is a t bound after adding one pair that tells against it, for the outcomes
    that are too rare to have been seen.
    """
    gain = math.fsum(case.weight * case.mean for case in cases)
    parts = _noise(cases, gain)
    added = max(case.weight / case.pairs for case in cases)

    def low(mean: float) -> float:
        shift = added * max(1.0, 1 + mean)
        variance = math.fsum(part for part, _ in parts) + shift**2
        # Welch and Satterthwaite's: the fewer the cases that hold the noise, the less is known of its size.
        unsure = math.fsum(part**2 / degrees for part, degrees in parts) / variance**2
        quantile = _t_quantile(1 - LEVEL / look / _ALL_LOOKS, 1 / max(unsure, 1e-6))
        return max(-1.0, mean - shift - quantile * widening(growth) * math.sqrt(variance))

    return Interval(gain, low(gain), -low(-gain))


def noise_variance(cases: Sequence[Repeats]) -> float:
    """The part of the gain's variance that repeats take away."""
    return math.fsum(part for part, _ in _noise(cases, math.fsum(c.weight * c.mean for c in cases)))


def _noise(cases: Sequence[Repeats], gain: float) -> list[tuple[float, int]]:
    """Each case's part in the gain's variance, and its degrees of freedom. A case with one pair is measured
    against the gain, which overstates its noise."""
    return [
        (case.weight**2 * (case.squares / (case.pairs - 1) / case.pairs), case.pairs - 1)
        if case.pairs > 1
        else (case.weight**2 * (case.mean - gain) ** 2, 1)
        for case in cases
    ]


def detectable(cases: int, look: int = 1, noise: float = 0.1) -> float | None:
    """The smallest gain that this many cases confirm four times in five, or None if there is none.
    `noise` is the share of cases that flip, half each way, for no reason."""
    for gain in (n / 100 for n in range(1, 101)):
        variance = gain + noise * (1 - gain) - gain**2
        lucky = gain - _POWER * math.sqrt(variance / max(1, cases))
        if would_confirm(lucky, variance, cases, look):
            return gain
    return None


def saving(pairs: Sequence[tuple[float, float]], look: int) -> tuple[float, float]:
    """The share of the first amounts that the second ones save, and its lower bound. As with scores,
    one pair is added that tells against it: one that costs a mean run more."""
    usual = fmean(before for before, _ in pairs)
    shares = [(before - after) / usual for before, after in pairs]
    return fmean(shares), _lower_bound([*shares, -1.0], LEVEL / look)


def order_effect(differences: Sequence[float], base_first: Sequence[bool]) -> float | None:
    """What a rollout gains by running second in its pair, or None if that may be chance.

    The order was drawn at random, so without such an effect it is unrelated to the pairs' differences.
    This is the normal approximation to the permutation test of that.
    """
    groups = [
        [d for d, first in zip(differences, base_first, strict=True) if first == s] for s in (True, False)
    ]
    if not all(groups):
        return None
    gap, spread = fmean(groups[0]) - fmean(groups[1]), pvariance(differences)
    error = math.sqrt(spread * sum(1 / len(group) for group in groups) / (1 - 1 / len(differences)))
    return gap / 2 if abs(gap) > _ORDER_DEVIATIONS * error + 1e-9 else None


def chance_of_at_most(successes: int, tries: int, rate: float) -> float:
    return sum(math.comb(tries, n) * rate**n * (1 - rate) ** (tries - n) for n in range(successes + 1))


def chance_positive(differences: Sequence[float]) -> float:
    """Roughly how likely the true mean is above 0. This steers the search, and is never evidence."""
    mean, error = _mean_and_error([*differences, -0.5, 0.5])
    return _t_cdf(mean / error, len(differences) + 1)


def would_confirm(gain: float, variance: float, cases: int, look: int, growth: float = 1) -> bool:
    """Whether `interval` confirms differences that have exactly this mean and variance."""
    if not cases:
        return False
    mean = (cases * gain - 1) / (cases + 1)
    squares = cases * (variance + gain**2) + 1 - (cases + 1) * mean**2
    error = math.sqrt(max(squares, 1e-12) / cases / (cases + 1))
    return _t_cdf(mean / error / widening(growth), cases) > 1 - LEVEL / look


def _lower_bound(values: Sequence[float], level: float, growth: float = 1) -> float:
    mean, error = _mean_and_error(values)
    return mean - _t_quantile(1 - level, len(values) - 1) * widening(growth) * error


def _mean_and_error(values: Sequence[float]) -> tuple[float, float]:
    mean, count = fmean(values), len(values)
    return mean, math.sqrt(math.fsum((value - mean) ** 2 for value in values) / (count - 1) / count)


def _t_cdf(t: float, degrees: int) -> float:
    from scipy.special import stdtr  # slow to import, and most commands never need it

    return float(stdtr(degrees, t))


def _t_quantile(chance: float, degrees: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, chance))
