"""The cache and the pool, as a backtest needs them: a rollout is a few replies, and each call is charged."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from climber.config import GraderSettings, Settings
from climber.domain.case import Case
from climber.domain.night import Night
from climber.domain.rollout import Rollout
from climber.domain.run import Run
from climber.evaluation.backtest.library import Library
from climber.evaluation.backtest.selection import steps_of
from climber.evaluation.executors.backtest import BacktestExecutor, OutOfCallsError
from climber.evaluation.executors.protocol import Execution
from climber.evaluation.rollouts.cache import RolloutCache, RolloutRequest
from climber.evaluation.rollouts.pool import RolloutPool
from climber.store.journal import Journal

_CHECKS = GraderSettings.model_construct()  # no kind, and a score of 1 passes


class BacktestCache(RolloutCache):
    """Only the new replies are stored. What came before them is in the recorded run."""

    def __init__(
        self, journal: Journal, night: Night, settings: Settings, stored: Iterable[Rollout], library: Library
    ) -> None:
        super().__init__(journal, night, settings.model_copy(update={"grader": _CHECKS}), stored)
        self._library = library

    def transcript(self, rollout: Rollout, case: Case) -> Run:
        own, recorded = self._to_store(rollout, case), self._library.recording(case).run
        if (cut := (rollout.reply or {}).get("position")) is None:
            return own
        steps = [
            step if step.parent is None else replace(step, parent=step.parent + cut) for step in own.steps
        ]
        return replace(own, steps=[*recorded.steps[:cut], *steps], tools=recorded.tools, agent=recorded.agent)

    def _to_store(self, rollout: Rollout, case: Case) -> Run:
        return replace(super().transcript(rollout, case), format="backtest")

    def is_current(self, rollout: Rollout, case: Case) -> bool:
        has_these_checks = rollout.reply is None or rollout.reply["checks"] == self._library.key
        return has_these_checks and super().is_current(rollout, case)


class BacktestPool(RolloutPool):
    executor: BacktestExecutor

    def run(
        self,
        requests: list[RolloutRequest],
        ceiling: int,
        spare: Sequence[RolloutRequest] = (),
        *,
        in_turn: bool = False,
    ) -> list[Rollout | None]:
        """Requests that begin alike go one after another, so that the provider's prompt cache is hit."""

        def prefix(request: RolloutRequest) -> tuple[object, ...]:
            run = self.executor.library.recording(request.case).run
            system = [step.output or "" for step in run.steps[:1] if step.kind == "system"]
            # The two sides of a comparison must stay in their turns, and a cache has room for both.
            version = () if in_turn else (request.version.files,)
            return *version, system, run.run_id, steps_of(request.case)

        self.executor.charge = self._charge_another
        super().run(sorted(requests, key=prefix), ceiling, spare, in_turn=in_turn)
        return [self.cache.get(request) for request in requests]

    def _charge_another(self) -> bool:
        """A case that has begun may finish on the gate's share, or its first calls would be wasted."""
        if allowed := self._grant(self._night.budget):
            self._charge()
        return allowed

    def _start_agent(self, request: RolloutRequest) -> Rollout:
        if steps_of(request.case):
            return super()._start_agent(request)
        with self._lock:
            self._granted -= 1
        return self._execute(request)

    def _run_one(self, request: RolloutRequest) -> Rollout:
        try:
            return super()._run_one(request)
        except OutOfCallsError:
            return self._ungraded(request, Execution())
