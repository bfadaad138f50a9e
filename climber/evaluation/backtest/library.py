"""The recorded runs that one night may ask again, with all that is needed to check a reply to them."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache

import msgspec

from climber.domain.case import Case
from climber.domain.run import Run
from climber.evaluation.backtest.checking import StepCheck
from climber.evaluation.backtest.habits import Habits
from climber.evaluation.backtest.recordings import (
    Checks,
    Recording,
    add_questions,
    infer_grader,
    mark_sound,
    read_recordings,
)
from climber.util.text import digest


class Library:
    """Nothing is learnt from the sealed runs. `askable` gives a run's turns whose request can be rebuilt."""

    def __init__(
        self, dev: Sequence[Run], sealed: Sequence[Run], checks: Checks, askable: Callable[[Run], list[int]]
    ) -> None:
        self._checks, self._grade = checks, infer_grader(dev)
        positions = {run.run_id: set(askable(run)) for run in (*dev, *sealed)}
        self.left_out = [run for run in (*dev, *sealed) if not positions[run.run_id]]
        self.dev, self.sealed = (
            read_recordings([run for run in runs if positions[run.run_id]], checks, self._grade)
            for runs in (dev, sealed)
        )
        self._by_id = {recording.run.run_id: recording for recording in (*self.dev, *self.sealed)}
        add_questions(list(self._by_id.values()), self.dev, checks)
        for run_id, recording in self._by_id.items():
            mark_sound(recording)
            recording.faults = {at: own for at, own in recording.faults.items() if at in positions[run_id]}
            recording.sound = [turn for turn in recording.sound if turn.position in positions[run_id]]
        self.habits = Habits(
            (turn for recording in self.dev for turn in recording.sound),
            (turn for recording in self.dev for turn in recording.turns),
        )
        learnt = (
            msgspec.to_builtins(checks.rules),
            sorted(checks.signatures),
            [q.text for q in checks.questions],
        )
        self.key = digest(learnt, [recording.run.run_id for recording in self.dev])  # changes with any check
        self.check = cache(self._check)

    def set_free_arguments(self, free: dict[str, set[str]]) -> None:
        self.habits.free = free
        self.key = digest(self.key, {tool: sorted(paths) for tool, paths in free.items()})

    def recording(self, case: Case) -> Recording:
        return self._by_id[case.metadata["run"]]

    def faults(self) -> Counter[str]:
        """How many dev steps show each signature."""
        found = (fault for recording in self.dev for own in recording.faults.values() for fault in own)
        return Counter(fault.signature for fault in found)

    def _check(self, run_id: str, position: int) -> StepCheck:
        return StepCheck(self._by_id[run_id], position, self._checks, self.habits, self._grade)
