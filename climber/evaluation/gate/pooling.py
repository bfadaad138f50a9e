"""Adds up the looks at one diff, pair by pair, and says what they show together."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from statistics import fmean, pvariance

from climber.domain.candidate import CaseScores, Evidence, FirstLook, SuiteEvidence
from climber.domain.case import Case, families
from climber.domain.night import Night
from climber.domain.rollout import Rollout
from climber.evaluation import statistics
from climber.evaluation.statistics import LEVEL, Interval, Repeats
from climber.util.text import digest

# Repeated pairs that must all agree before an agent is taken for deterministic. One that goes otherwise in
# 3% of its runs shows that 19 times in 20.
UNVARIED_PAIRS = 50
_PAIRS_WORTH_WAITING_FOR = 800  # a few more nights. What would take more is not likely to be settled


def add_pairs(
    scores: Mapping[str, CaseScores], pairs: Iterable[tuple[Rollout, Rollout]], cases: list[Case], noisy: bool
) -> dict[str, CaseScores]:
    """An agent that is known to be `noisy` is not taken for deterministic, however its repeats agree."""
    added, by_id = dict(scores), {case.id: case for case in cases}
    for base, other in pairs:
        before, after = base.score or 0.0, other.score or 0.0
        replies = digest(base.output_shape, base.score, other.output_shape, other.score)[:8]
        old = added.get(base.case_id) or CaseScores(_key(by_id[base.case_id]), 0, 0, 0, 0, replies)
        added[base.case_id] = CaseScores(
            old.key,
            old.pairs + 1,
            old.base + before,
            old.candidate + after,
            old.squares + (after - before) ** 2,
            replies if old.replies == replies and not noisy else None,
        )
    return added


def can_add_to(evidence: Evidence, holdout: list[Case]) -> bool:
    """Not if any of its cases has changed or left the holdout. People open and mend the cases that scored
    badly, so the scores that remain would be a flattering choice. Nor if its set-up was at fault."""
    keys = {case.id: _key(case) for case in holdout}
    is_untested = bool(evidence.unread) and evidence.method == "rollouts"
    is_sound = not is_untested and not (evidence.control and evidence.control.explains_gain)
    is_whole = all(keys.get(case_id) == case.key for case_id, case in evidence.scores.items())
    return bool(evidence.scores) and is_whole and is_sound


def _key(case: Case) -> str:
    return digest(case.key, case.expected)[:12]


class PooledScores:
    """A group of cases counts once, in both claims, so the two have one gain."""

    def __init__(
        self, scores: Mapping[str, CaseScores], cases: list[Case], night: Night, first: FirstLook | None
    ) -> None:
        grouped = families([case for case in cases if case.id in scores], by_metadata=True)
        self.groups = [[scores[case.id] for case in group] for group in grouped]
        self._differences = [fmean(case.gain for case in group) for group in self.groups]
        self._is_deterministic = night.deterministic and night.searches  # A search has run the edits too.
        self._look, self._pairs = night.look or 1, sum(case.pairs for case in scores.values())
        self._repeats = [
            Repeats(1 / len(grouped) / len(group), c.pairs, c.gain, max(0, c.squares - c.pairs * c.gain**2))
            for group in self.groups
            for c in group
        ]
        self._error = statistics.standard_error(self._differences) if scores else 1.0
        self.first = first or FirstLook(len(grouped), self._pairs, self._error)

    @property
    def means(self) -> tuple[float, float]:
        """The base's score, and the candidate's."""
        return (
            fmean([fmean(case.base / case.pairs for case in group) for group in self.groups] or [0]),
            fmean([fmean(case.candidate / case.pairs for case in group) for group in self.groups] or [0]),
        )

    @cached_property
    def interval(self) -> Interval:
        """For new inputs."""
        return statistics.interval(self._differences, self._look, self._growth(self._error))

    @property
    def is_unvaried(self) -> bool:
        return all(case.replies for group in self.groups for case in group)

    @property
    def is_exact(self) -> bool:
        """Whether the repeats are enough to take the gain for a count. Noise that could cancel a gain of g
        cases stays hidden through r repeats with a chance of about exp(-g * r).

        The search's word that the agent is deterministic is taken only where no verdict rests on it."""
        if self._is_deterministic and self.is_unvaried and self.interval.verdict != "inconclusive":
            return True
        fewest = min((case.pairs for case in self._repeats), default=0)
        if not self.is_unvaried or fewest < 2 or self._pairs - len(self._repeats) < UNVARIED_PAIRS:
            return False
        net = abs(round(sum(self._differences), 9))
        return not net or fewest * max(1, net) >= math.log(self._look / LEVEL)

    @cached_property
    def suite(self) -> SuiteEvidence | None:
        """The interval for new inputs holds for these cases too, and with few repeats it is the narrower."""
        if not self.groups:
            return None
        gain = round(self.interval.gain, 12)
        if self.is_exact:
            found = Interval(gain, gain, gain)
        else:
            own = statistics.suite_interval(self._repeats, self._look, self._pairs / self.first.pairs)
            found = Interval(gain, max(own.low, self.interval.low), min(own.high, self.interval.high))
        return SuiteEvidence(*found, found.verdict, self.is_exact)

    @property
    def could_settle(self) -> bool:
        """Whether a few more nights of repeats would confirm a claim that is open, were the gain one
        standard error more than it seems. This only steers the budget."""
        if not self.suite or self.suite.exact or self.interval.verdict != "inconclusive":
            return False
        pairs, cases = self._pairs + _PAIRS_WORTH_WAITING_FOR, len(self.groups)
        noise, share = statistics.noise_variance(self._repeats), self._pairs / pairs
        hoped = self.interval.gain + math.sqrt(noise)
        if self.suite.verdict == "inconclusive":
            more = [
                Repeats(c.weight, n := round(c.pairs / share), hoped, _scaled(c, n)) for c in self._repeats
            ]
            return statistics.suite_interval(more, self._look, pairs / self.first.pairs).low > 0
        variance = max(0, pvariance(self._differences) - cases * noise * (1 - share))
        growth = self._growth(math.sqrt((cases * variance + 1) / cases / (cases + 1)))
        return statistics.would_confirm(hoped, variance, cases, self._look, growth)

    def _growth(self, error: float) -> float:
        """Of what is known about new inputs. Repeats add to that only as far as they lower the error."""
        return max(len(self.groups) / max(1, self.first.cases), (self.first.error / error) ** 2)


def _scaled(case: Repeats, pairs: int) -> float:
    """The squares that it would have with this many pairs. One pair says nothing of its noise."""
    return (case.squares / (case.pairs - 1) if case.pairs > 1 else case.mean**2) * (pairs - 1)
