"""Detectors: each reads one run and yields what went wrong in it, whatever its outcome."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from climber.analysis.detectors import calls, grades, limits, objections, replies, tools
from climber.analysis.detectors.custom import load_detector
from climber.config import Config
from climber.domain.finding import Finding
from climber.domain.run import Run
from climber.util.text import digest

# Raise this when a built-in detector changes, so that stored runs are read again.
_REVISION = 5

Detect = Callable[[Run], Iterable[Finding]]

_BUILT_IN: list[Detect] = [
    tools.errors,
    tools.repeats,
    tools.missing_results,
    replies.model_errors,
    replies.bad_replies,
    replies.double_turns,
    objections.objections,
    limits.stops,
    calls.mismatches,
    grades.grades,
]


class Detectors:
    """The built-in detectors and the user's own."""

    def __init__(self, config: Config) -> None:
        settings = config.settings.analysis
        self.slow_seconds = settings.slow_turn_seconds or limits.SLOW_SECONDS
        dollars = limits.RUNAWAY_USD if settings.runaway_cost_usd is None else settings.runaway_cost_usd
        self._built_in: list[Detect] = [
            *_BUILT_IN,
            partial(limits.slow_turns, seconds=self.slow_seconds),
            partial(limits.runaway_cost, dollars=dollars),
        ]
        self.custom = [load_detector(config.root, name) for name in settings.detectors]
        self.version = digest(_REVISION, self.slow_seconds, dollars, [d.source for d in self.custom])

    def find(self, run: Run) -> list[Finding]:
        return self.find_all([run])

    def find_all(self, runs: Sequence[Run]) -> list[Finding]:
        """One finding for each run and signature: the weightiest, and of those the first."""
        found = [finding for run in runs for detect in self._built_in for finding in detect(run)]
        found += [finding for detector in self.custom for finding in detector.find(runs)]
        best: dict[tuple[str, str], Finding] = {}
        for finding in found:
            key = (finding.run_id, finding.signature)
            if key not in best or finding.weight > best[key].weight:
                best[key] = finding
        return list(best.values())
