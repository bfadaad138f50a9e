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
_NARROW, _WIDE = 2, 8  # workers
_PROBING = 4  # one in this many workers takes second looks, each of which starts an agent
# A sample that is run early checks fewer edits, so idle workers get only a part of what the budget can spare.
_KEPT, _AHEAD = 300, 10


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

    @property
    def under_way(self) -> set[str]:
        """The cases of the spare jobs that have started, and have yet to be collected."""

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
    def width(self) -> int:
        """The jobs that a step is widened to. Narrow steps need fewer rollouts, but more time."""
        return self._field.width if self._field.is_slow else min(self._field.width, _NARROW)

    @property
    def is_wide(self) -> bool:
        """Whether the steps overlap."""
        return self.width >= _WIDE and not self.is_over

    def unchecked(self) -> list[str]:
        under_way = self._field.under_way
        return [case for case in self._board.unchecked() if case not in under_way]

    def probes(self) -> list[Job]:
        room = self.width // _PROBING if self.is_wide else self.width
        can_sample = self._field.left > _LAST_PROBES and self._board.has_unchecked
        return self._trimmer.probes(max(_PROBES, room), can_sample) if self._field.left else []

    def run(self, jobs: Sequence[Job]) -> list[Result | None]:
        """When wide, trimming goes on beside the jobs, and sampling behind them."""
        field, board = self._field, self._board
        if not (self.is_wide and jobs):
            return field.run(jobs) if jobs else []
        wave = list(jobs)
        if board.stack and jobs[0].purpose != "trim":
            self._trimmer.weigh()
            wave += self.probes()
        taken = {job.case for job in wave}
        cases = [case for case in self.unchecked() if case not in taken]
        most = max(0, field.left - _KEPT) // _AHEAD
        spare = [Job(board.stack, case, "sample") for case in cases[:most]]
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
            done = iter(self.run([job for jobs in asked.values() for job in jobs]))
            answers = {n: [result for _ in jobs if (result := next(done))] for n, jobs in asked.items()}
        return [conclusions[n] for n in range(len(inquiries))]
