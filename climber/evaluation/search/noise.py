"""Estimates how often cases go badly with no edit to blame."""

from collections.abc import Mapping, Set

from climber.domain.rollout import BASE, EditSet
from climber.evaluation.search.blame import Noise, Tally
from climber.evaluation.search.harm import Harm
from climber.evaluation.search.state import SearchState

_PRIOR_RUNS = 12  # runs of one case that it takes to outweigh the rate at which all fail by chance
_BROKEN_PRIOR = (7, 1.5)  # a broken case may still pass now and then
_REFIT_GROWTH = 1.25  # times the results of the last estimate, before the next
_RATE_STEP = 1.35  # the factor by which the rate is moved while the fit improves
_MIN_RATE, _MAX_RATE = 0.01, 0.6


class NoiseFit:
    """The base gives a first estimate. That rests on few cases, and one that is too low has sound edits
    blamed, so the rate of chance failures then moves to where all the results are likeliest."""

    def __init__(self, state: SearchState) -> None:
        self._state = state
        self._already = self._by_chance = 0.0
        self._due = 0.0

    def update(self, harm: Harm, tallies: Mapping[str, Tally], stack: EditSet, lasting: Set[str]) -> None:
        """Updates the account of harm, and the noise with it where enough is new. `lasting` has the
        clusters that are the base's own."""
        recorded = self._state.results
        if is_due := recorded.size >= self._due:
            self._due, (self._already, on_base) = (
                recorded.size * _REFIT_GROWTH,
                self._on_base(tallies, lasting),
            )
            self._by_chance = self._by_chance or min(max(on_base, _MIN_RATE), _MAX_RATE)
        harm.update(tallies, stack, self._noise(self._by_chance))
        if is_due and not recorded.deterministic:
            best = harm.fit(self._noise(self._by_chance))
            for step in (_RATE_STEP, 1 / _RATE_STEP):
                start = self._by_chance
                while _MIN_RATE <= (rate := self._by_chance * step) <= _MAX_RATE:
                    if (fit := harm.fit(self._noise(rate))) <= best:
                        break
                    best, self._by_chance = fit, rate
                if self._by_chance != start:
                    harm.update(tallies, stack, self._noise(self._by_chance))
                    break

    def _noise(self, by_chance: float) -> Noise:
        if self._state.results.deterministic:
            return Noise(min(self._already + by_chance, 0.95), (0.5, 50), (50, 0.5))
        return Noise(self._already, (_PRIOR_RUNS * by_chance, _PRIOR_RUNS * (1 - by_chance)), _BROKEN_PRIOR)

    def _on_base(self, tallies: Mapping[str, Tally], lasting: Set[str]) -> tuple[float, float]:
        """The shares of cases that go badly there for good, and by chance."""
        state = self._state
        bad = {case: row[1] for case, tally in tallies.items() for row in tally if not row[0]}
        firsts = [result for result in state.results.firsts(BASE) if result.case in bad]
        # A run that failed only by one of the base's known faults has not gone badly.
        clusters = (state.cluster_of.get(r.symptoms) for r in firsts if r.failed and bad[r.case])
        for_good = [0.8 if cluster and cluster.id in lasting else 0.2 for cluster in clusters]
        cases = len(firsts) + 12
        return (sum(for_good) + 1) / cases, (len(for_good) - sum(for_good) + 1) / cases
