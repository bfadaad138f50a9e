"""The recorded results that the search decides from."""

from collections import defaultdict
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import TypeVar

from climber.domain.candidate import Cost
from climber.domain.rollout import EditSet, Purpose
from climber.evaluation.search import policy

_T = TypeVar("_T")

_NO_COST = Cost()


@dataclass(frozen=True)
class RolloutJob:
    version: EditSet
    case: str
    purpose: Purpose


@dataclass(eq=False)
class RolloutResult:
    run_id: str
    version: EditSet
    case: str
    score: float | None  # None where an outage left it unscored
    passed: bool = False
    symptoms: frozenset[str] = frozenset()  # the signatures of a failed run's findings
    survived: frozenset[str] = frozenset()  # those of a passed run's
    kept_rules: frozenset[str] = frozenset()  # the signatures of the rules that a failed run reached and kept
    crashed: bool = False
    tools: frozenset[str] = frozenset()  # those that it called
    is_sample: bool = True
    cost: Cost = _NO_COST
    number: int = 0  # in the order that they ended

    @property
    def failed(self) -> bool:
        return self.score is not None and not self.passed

    def shows(self, signatures: frozenset[str]) -> bool:
        return not self.symptoms.isdisjoint(signatures)


# An experiment yields the rollouts that it needs next, is sent those that the budget allowed, and returns
# its conclusion. Several can so share the workers, and each can be tested with no agent.
Experiment = Generator[list[RolloutJob], list[RolloutResult], _T]


class Results:
    def __init__(self) -> None:
        self._tried: dict[str, list[RolloutResult]] = defaultdict(list)
        self._scored: dict[str, list[RolloutResult]] = defaultdict(list)
        self._firsts: dict[EditSet, list[RolloutResult]] = defaultdict(list)
        self.samples: list[RolloutResult] = []  # the scored results that were not run because of earlier ones
        self._cases_with: dict[str, dict[str, None]] = defaultdict(dict)  # by signature
        self._flips = self.size = 0
        self.recurrences = 0  # failures of a case that had already run on the same files

    def add(self, result: RolloutResult) -> None:
        result.number, self.size = self.size, self.size + 1
        self._tried[result.case].append(result)
        if result.score is None:
            return
        if earlier := self.on(result.version, result.case):
            # A case with several faults fails every time, so the way that it fails has to agree too.
            self._flips += _course(earlier[-1]) != _course(result)
            self.recurrences += result.failed
        else:
            self._firsts[result.version].append(result)
            self.samples += [result] if result.is_sample else []
        self._scored[result.case].append(result)
        self._index(result)

    def index_again(self) -> None:
        """For when the results' symptoms have changed, since a rule has been learnt."""
        self._cases_with.clear()
        for result in self:
            self._index(result)

    def _index(self, result: RolloutResult) -> None:
        for signature in sorted(result.symptoms):
            self._cases_with[signature][result.case] = None

    def cases_with(self, signatures: frozenset[str]) -> list[str]:
        return list({case: None for each in sorted(signatures) for case in self._cases_with.get(each, ())})

    def __iter__(self) -> Iterator[RolloutResult]:
        return (result for results in self._tried.values() for result in results)

    def tried(self, case: str) -> list[RolloutResult]:
        """Oldest first, unscored ones too."""
        return self._tried.get(case, [])

    def of(self, case: str) -> list[RolloutResult]:
        return self._scored.get(case, [])

    def on(self, version: EditSet, case: str) -> list[RolloutResult]:
        return [result for result in self.of(case) if result.version == version]

    def firsts(self, version: EditSet) -> list[RolloutResult]:
        """Each case's first result on a version, where it was a sample, not a second look at a failure."""
        return [result for result in self._firsts.get(version, []) if result.is_sample]

    @property
    def cases(self) -> int:
        """How many have a score."""
        return len(self._scored)

    @property
    def passing_share(self) -> float:
        """Of runs that neither one fault nor one edit's harm touches. The latest samples give it, but it
        counts as a half at least, since the night may yet mend their other faults."""
        latest = self.samples[-2 * policy.SAMPLE_CASES :]
        return max(0.5, sum(result.passed for result in latest) / max(1, len(latest)))

    @property
    def noisy(self) -> bool:
        """Whether a case has been seen to go differently on the same files."""
        return self._flips > 0

    @property
    def deterministic(self) -> bool:
        return not self.noisy and self.recurrences >= policy.RECURRENCES_FOR_DETERMINISM


def _course(result: RolloutResult) -> tuple[object, ...]:
    return result.score, result.symptoms, result.tools
