"""Hands the search's jobs to the runner, and finds work for the workers that they would leave idle."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from climber.domain.candidate import Candidate, CandidateState
from climber.domain.night import NightEnding
from climber.domain.rollout import EditSet
from climber.evaluation.search import policy
from climber.evaluation.search.results import Experiment, RolloutJob, RolloutResult
from climber.evaluation.search.state import SearchState
from climber.evaluation.search.trimmer import Trimmer

_T = TypeVar("_T")


class JobRunner(Protocol):
    """Where the search's jobs are run."""

    @property
    def allowance(self) -> int:
        """The rollouts that the search may have in all."""

    @property
    def tightest_limit(self) -> NightEnding:
        """Which of the night's budgets sets the allowance."""

    def left(self, ceiling: int) -> int: ...

    @property
    def width(self) -> int: ...

    @property
    def is_slow(self) -> bool:
        """Whether rollouts take long enough for idle workers to matter."""

    @property
    def under_way(self) -> set[str]:
        """The cases of the spare jobs that have started, and have yet to be collected."""

    def run(
        self, jobs: Sequence[RolloutJob], ceiling: int, spare: Sequence[RolloutJob] = ()
    ) -> list[RolloutResult | None]:
        """None for each job that the budget did not allow. `spare` jobs are not waited for: workers take
        them while they have nothing else to do, until the next call."""

    def collect(self, *, last: bool = False) -> int:
        """Enters the spare jobs that have ended, and counts them. The `last` call waits for the rest."""

    def obstacle(self, version: EditSet) -> str | None:
        """Why this version cannot be run, if it cannot."""

    def workable(self, version: EditSet) -> EditSet: ...

    def growth(self, version: EditSet) -> int:
        """The bytes that it adds to the harness."""

    def move(self, edit: Candidate, state: CandidateState, reason: str) -> None: ...

    def note(self, text: str) -> None: ...


class Dispatcher:
    def __init__(
        self, state: SearchState, runner: JobRunner, trimmer: Trimmer, share: float, *, samples_ahead: bool
    ) -> None:
        self._state, self._runner, self._trimmer = state, runner, trimmer
        self._share, self._samples_ahead = share, samples_ahead

    @property
    def ceiling(self) -> int:
        allowance = self._runner.allowance
        # A large budget can spare some for shrinking the stack, after the rounds.
        return int(allowance * self._share) - self._spare_of(allowance) * self._samples_ahead

    @staticmethod
    def _spare_of(rollouts: int) -> int:
        return max(0, rollouts - policy.RESERVED_FROM_SPARE) // policy.ROLLOUTS_PER_SPARE

    @property
    def left(self) -> int:
        return self._runner.left(self.ceiling)

    @property
    def width(self) -> int:
        """The jobs that a step is widened to. One result often settles a step, so the rest are partly
        wasted. That pays only with a slow agent, and enough workers to save much time."""
        workers = self._runner.width
        return workers if self._runner.is_slow and workers >= policy.MIN_WORKERS_TO_WIDEN else 1

    @property
    def is_wide(self) -> bool:
        """Whether the steps overlap."""
        return self.width >= policy.WIDE_WORKERS and self._samples_ahead

    @property
    def samples_behind(self) -> bool:
        """Whether samples fill every worker that a step leaves idle."""
        return self.is_wide and self._spare_of(self.left) >= self.width

    def unchecked(self) -> list[str]:
        under_way = self._runner.under_way
        return [case for case in self._state.unchecked() if case not in under_way]

    def probes(self) -> list[RolloutJob]:
        room = self.width // policy.WORKERS_PER_STEP if self.is_wide else self.width
        can_sample = self.left > 2 * policy.PROBES_AT_ONCE and self._state.has_unchecked
        return self._trimmer.probes(max(policy.PROBES_AT_ONCE, room), can_sample) if self.left else []

    def run(self, jobs: Sequence[RolloutJob]) -> list[RolloutResult | None]:
        """When wide, trimming goes on beside the jobs, and sampling behind them."""
        runner, state = self._runner, self._state
        if not (self.is_wide and jobs):
            return runner.run(jobs, self.ceiling) if jobs else []
        wave = list(jobs)
        if state.stack and jobs[0].purpose != "trim":
            self._trimmer.weigh()
            wave += self.probes()
        taken = {job.case for job in wave}
        cases = [case for case in self.unchecked() if case not in taken]
        most = self._spare_of(self.left)
        spare = [RolloutJob(state.stack, case, "sample") for case in cases[:most]]
        return runner.run(wave, self.ceiling, spare)[: len(jobs)]

    def drive(self, experiments: Sequence[Experiment[_T]]) -> list[_T]:
        """Advances the experiments in step, so that their rollouts share the workers."""
        conclusions: dict[int, _T] = {}
        answers: dict[int, list[RolloutResult] | None] = dict.fromkeys(range(len(experiments)))
        while answers:
            asked: dict[int, list[RolloutJob]] = {}
            for n, results in answers.items():
                try:
                    asked[n] = next(experiments[n]) if results is None else experiments[n].send(results)
                except StopIteration as end:
                    conclusions[n] = end.value
            done = iter(self.run([job for jobs in asked.values() for job in jobs]))
            answers = {n: [result for _ in jobs if (result := next(done))] for n, jobs in asked.items()}
        return [conclusions[n] for n in range(len(experiments))]
