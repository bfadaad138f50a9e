"""Hands the search's jobs to the field, and finds work for the workers that they would leave idle."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from climber.candidates import Candidate, State
from climber.evaluation.board import Board
from climber.evaluation.ledger import Inquiry, Job, Result, Version
from climber.evaluation.trim import Trimmer

_T = TypeVar("_T")

_PROBES = 4  # second looks at failing cases, at once
_LAST_PROBES = 8  # with no more rollouts than this left, a fresh case's failure could not be looked into
_WIDE = 8  # workers
_FEWEST_WAVES = 22  # that the search's budget must last, since most steps wait for the one before
_AHEAD = 12  # the part of what is left that may be run while the analyst writes


class Field(Protocol):
    """Where the search's jobs are run."""

    @property
    def ceiling(self) -> int:
        """The rollouts that the search may have in all."""

    @property
    def left(self) -> int: ...

    @property
    def width(self) -> int: ...

    @property
    def is_slow(self) -> bool:
        """Whether rollouts take long enough for idle workers to matter."""

    def run(self, jobs: Sequence[Job], spare: Sequence[Job] = ()) -> list[Result | None]:
        """None for each job that the budget did not allow. `spare` jobs are not waited for: workers take
        them while they have nothing else to do, until the next call."""

    def collect(self, *, last: bool = False) -> int:
        """Enters the spare jobs that have ended, and counts them. The `last` call waits for the rest."""

    def obstacle(self, version: Version) -> str | None:
        """Why this version cannot be run, if it cannot."""

    def workable(self, version: Version) -> Version: ...

    def growth(self, version: Version) -> int:
        """The bytes that it adds to the harness."""

    def move(self, edit: Candidate, state: State, reason: str) -> None: ...

    def note(self, text: str) -> None: ...


class Waves:
    def __init__(self, board: Board, field: Field, trimmer: Trimmer) -> None:
        self._board, self._field, self._trimmer = board, field, trimmer
        self.is_over = False

    @property
    def is_wide(self) -> bool:
        """Whether the steps overlap. One at a time they need fewer rollouts, but leave workers idle."""
        field = self._field
        enough = field.ceiling >= _FEWEST_WAVES * field.width
        return field.width >= _WIDE and field.is_slow and enough and not self.is_over

    def probes(self, room: int) -> list[Job]:
        can_sample = self._field.left > _LAST_PROBES and self._board.has_unchecked
        return self._trimmer.probes(max(_PROBES, room), can_sample) if self._field.left else []

    def run(self, jobs: Sequence[Job]) -> list[Result | None]:
        """When wide, trimming goes on beside the jobs, and sampling behind them."""
        field, board = self._field, self._board
        if not (self.is_wide and jobs):
            return field.run(jobs)
        wave = list(jobs)
        if board.stack and jobs[0].purpose != "trim":
            self._trimmer.weigh()
            wave += self.probes(min(field.width // 2, field.width - len(jobs)))
        taken = {job.case for job in wave}
        cases = [case for case in board.unchecked() if case not in taken]
        spare = [Job(board.stack, case, "sample") for case in cases[: max(field.width, field.left // _AHEAD)]]
        return field.run(wave, spare)[: len(jobs)]

    def drive(self, inquiries: Sequence[Inquiry[_T]]) -> list[_T]:
        """Advances the inquiries in step, so that their rollouts share the workers."""
        conclusions: dict[int, _T] = {}
        answers: dict[int, list[Result] | None] = dict.fromkeys(range(len(inquiries)))
        while answers:
            asked: dict[int, list[Job]] = {}
            for n, results in answers.items():
                try:
                    asked[n] = next(inquiries[n]) if results is None else inquiries[n].send(results)
                except StopIteration as end:
                    conclusions[n] = end.value
            jobs = [job for jobs in asked.values() for job in jobs]
            done = iter(self.run(jobs) if jobs else [])
            answers = {n: [result for _ in jobs if (result := next(done))] for n, jobs in asked.items()}
        return [conclusions[n] for n in range(len(inquiries))]
