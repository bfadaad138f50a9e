"""Runs the search's jobs as backtests. Their findings come with the reply, from the checks."""

from collections.abc import Mapping

from climber.domain.candidate import Candidate, CandidateState
from climber.domain.case import Case
from climber.domain.finding import Finding
from climber.domain.night import Night, Progress
from climber.domain.rollout import EditSet, Rollout
from climber.domain.rule import with_rules
from climber.domain.run import Run
from climber.evaluation.backtest.checking import DEPARTURE
from climber.evaluation.executors.backtest import UNTESTABLE
from climber.evaluation.job_runner import RolloutJobRunner
from climber.evaluation.rollouts.backtest import BacktestPool
from climber.evaluation.rollouts.versions import Versions
from climber.evaluation.search.results import RolloutResult
from climber.store.candidates import CandidateStore
from climber.util.text import Json


class _ReplyReader:
    def __init__(self) -> None:
        self.replies: dict[str, Mapping[str, Json]] = {}  # by run

    def findings(self, run: Run) -> list[Finding]:
        found = [
            Finding(**each | {"run_id": run.run_id}) for each in self.replies[run.run_id].get("findings", ())
        ]
        return found or [Finding(run.run_id, DEPARTURE, f"{DEPARTURE}::", run.feedback or "")]

    def survived(self, run: Run) -> frozenset[str]:
        return frozenset()

    def kept_rules(self, run: Run) -> frozenset[str]:
        reply = self.replies[run.run_id]
        return with_rules([*reply.get("kept", ()), *reply.get("mended", ())])


class BacktestJobRunner(RolloutJobRunner):
    """Where it `only_screens`, for a search by rollouts, it leaves open the edits that it cannot test."""

    def __init__(
        self,
        pool: BacktestPool,
        versions: Versions,
        candidates: CandidateStore,
        night: Night,
        cases: list[Case],
        progress: Progress,
        only_screens: bool = False,
    ) -> None:
        self._replies, self._executor, self._only_screens = _ReplyReader(), pool.executor, only_screens
        super().__init__(pool, versions, candidates, night, cases, (), self._replies, progress)
        self._untestable: dict[str, str | None] = {}  # by edit
        self._left_open: set[str] = set()
        self.workable = lambda version: versions.workable(version - self._left_open)

    @property
    def allowance(self) -> int:
        return self._pool.budget.affordable() if self._only_screens else super().allowance

    def obstacle(self, version: EditSet) -> str | None:
        """Each new edit has to change a request by itself, whatever the stack beneath it changes."""
        if (snapshot := self._versions.snapshot(version)) is None:
            return super().obstacle(version)
        new = sorted(version - self.state.stack)
        for edit in (edit for edit in new if edit not in self._untestable):
            if self._only_screens and self.state.edits[edit].cluster_id not in self.state.clusters:
                self._untestable[edit] = f"{UNTESTABLE} by backtest: no recorded step shows its cluster"
                continue
            without = self._versions.built(self._versions.workable(version - {edit})).snapshot
            self._untestable[edit] = self._executor.untestable(snapshot, without)
        return next(filter(None, map(self._untestable.get, new)), None)

    def move(self, edit: Candidate, state: CandidateState, reason: str) -> None:
        if reason.startswith(UNTESTABLE):
            self.note(f"  {edit.id} is {reason}.")
            if self._only_screens:
                self._left_open.add(edit.id)
                return
        super().move(edit, state, reason)

    def _enter(self, rollout: Rollout, version: EditSet) -> RolloutResult:
        reply = self._replies.replies[rollout.run_id] = rollout.reply or {}
        result = super()._enter(rollout, version)
        # A reply that goes round a failed step has not got it right, though the symptom is gone.
        is_departure = all(symptom.startswith(DEPARTURE) for symptom in result.symptoms)
        faults = self._executor.library.recording(self._dev[rollout.case_id]).faults
        goes_round = is_departure and reply.get("position") in faults
        result.crashed = result.failed and (goes_round or not reply.get("mended"))
        return result
