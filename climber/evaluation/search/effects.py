"""What a cluster's edits do to its symptom, by Bayes' rule over a small family of explanations.

An explanation has three parts: how often the symptom recurs on its own cases with no edit, the smallest set
of edits that cures it, and the smallest set that halves it. Each set is one edit, two, or none at all.
Any larger set does at least as well, so a run with many edits tells of all its subsets at once.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, dropwhile
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from climber.domain.rollout import BASE, EditSet
from climber.evaluation.search import policy

Aim = Literal["cure", "help"]
# For each set of edits: the runs that showed the symptom, and those that were clear of it.
Counts = Mapping[EditSet, tuple[int, int]]

RECURRENCES = np.array([0.03, 0.12, 0.3, 0.5, 0.7, 0.85, 0.99])
_LEFT = np.array([1.0, 0.5, 0.05])  # of the symptom: with no effect, with help, and with a cure
_RATES = _LEFT[:, None] * RECURRENCES
# Odds against there being no such set, by its size. Together they give a new edit about even chances of
# doing something, and make a pair much less likely than one edit.
_CURE_ODDS, _HELP_ODDS = {1: 0.5, 2: 0.1}, {1: 0.3, 2: 0.05}


def recurrence_belief(shown: int, clear: int, prior: NDArray[np.float64]) -> NDArray[np.float64]:
    """The probability of each of `RECURRENCES`, after these runs with no edit."""
    logs = np.log(prior) + shown * np.log(RECURRENCES) + clear * np.log1p(-RECURRENCES)
    return np.exp(logs - np.logaddexp.reduce(logs))  # type: ignore[no-any-return]


class EditEffects:
    """`can_run` says whether a set of the edits can be applied together. A set reaches an aim only once
    it has had `least_clear` clear runs by itself."""

    def __init__(
        self,
        edits: Sequence[str],
        counts: Counts,
        recurrence_prior: NDArray[np.float64],
        can_run: Callable[[EditSet], bool],
        least_clear: int,
    ) -> None:
        self.edits, self.can_run = frozenset(edits), can_run
        self._counts, self._least_clear = counts, least_clear
        self._sets = [BASE, *(frozenset(some) for size in (1, 2) for some in combinations(edits, size))]
        cure, helps = ([1, *(odds[len(s)] for s in self._sets[1:])] for odds in (_CURE_ODDS, _HELP_ODDS))
        logs = np.log(np.outer(cure, helps))[..., None] + np.log(recurrence_prior)
        for version, (shown, clear) in counts.items():
            logs = logs + (shown * np.log(_RATES) + clear * np.log1p(-_RATES))[self._levels(version)]
        self._joint = np.exp(logs - np.logaddexp.reduce(logs, None))
        self._weights = self._joint.sum(2)  # by the set that cures, then the set that helps

    def chance(self, version: EditSet, aim: Aim) -> float:
        return float(self._weights[self._levels(version) >= (2 if aim == "cure" else 1)].sum())

    def reaches(self, version: EditSet, aim: Aim) -> bool:
        return self.seems_to_reach(version, aim) and self.has_run_alone(version)

    def has_run_alone(self, version: EditSet) -> bool:
        return self._counts.get(version, (0, 0))[1] >= self._least_clear

    def lacks_control(self, version: EditSet) -> bool:
        """Whether its clear runs could be luck, since too few have been made with no edit to compare."""
        own, bare = (self._counts.get(edits, (0, 0)) for edits in (version, BASE))
        is_doubtful = self.chance(version, "help") < policy.SURE_TO_HELP
        return is_doubtful and own[1] >= self._least_clear > 1 and 2 * sum(bare) < sum(own)

    def seems_to_reach(self, version: EditSet, aim: Aim) -> bool:
        """Whether it surely helps and, if the aim is a cure, is likelier to be one than not."""
        return self.chance(version, "help") >= policy.SURE_TO_HELP and self.chance(version, aim) > 0.6

    def removed(self, version: EditSet) -> float:
        """The share of the symptom that these edits are expected to remove."""
        return 1 - float((self._weights * _LEFT[self._levels(version)]).sum())

    def ranked(self, aim: Aim) -> list[EditSet]:
        """The sets, by how likely each is to be the smallest that reaches the aim."""
        chances = self._weights.sum(1) + (self._weights[0] if aim == "help" else 0)
        return [self._sets[at] for at in np.argsort(-chances, kind="stable") if at]

    def next_to_run(self, aim: Aim) -> EditSet:
        """The likeliest sets are joined one after another. Of those unions and the sets themselves, it is the
        one whose next run would tell most. Once a set seems to work, it is that set or a part of it. Where
        clear runs could be luck, it is no edit at all."""
        ranked = list(dropwhile(lambda edits: not self.can_run(edits), self.ranked(aim))) or [BASE]
        if self.seems_to_reach(best := ranked[0], aim):
            parts = [edits for edits in ranked if edits < best and self.chance(edits, aim) >= policy.UNLIKELY]
            ranked = (parts or ranked)[:1]
        unions = ranked[:1]
        for edits in ranked:
            if not edits <= unions[-1] and self.can_run(unions[-1] | edits):
                unions.append(unions[-1] | edits)
        options = [*unions, *filter(self.can_run, ranked[1:3])]
        chosen = max(options, key=lambda edits: self._information(edits, aim))
        return BASE if self.lacks_control(chosen) else chosen

    def _information(self, version: EditSet, aim: Aim) -> float:
        """What one more run tells of which set reaches the aim: their mutual information."""
        shown = (self._joint * _RATES[self._levels(version)]).sum(2)
        shown, weights = (each.sum(1) if aim == "cure" else each.ravel() for each in (shown, self._weights))
        rates = np.append(shown / np.maximum(weights, 1e-300), shown.sum()).clip(1e-9, 1 - 1e-9)
        entropies = -rates * np.log(rates) - (1 - rates) * np.log1p(-rates)
        return float(entropies[-1] - weights @ entropies[:-1])

    def _levels(self, version: EditSet) -> NDArray[np.intp]:
        """The index in `_LEFT` of what this version does, under each explanation."""
        held = np.array([bool(edits) and edits <= version for edits in self._sets])
        return np.where(held[:, None], 2, np.where(held, 1, 0))
