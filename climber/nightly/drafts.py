"""Runs an analyst's draft on a few dev cases, out of the search's share of the budget."""

from collections.abc import Sequence

from climber.domain.candidate import Change
from climber.domain.case import Case
from climber.domain.night import Night
from climber.domain.run import Run
from climber.evaluation.executors import BuiltVersion
from climber.evaluation.rollouts.cache import RolloutRequest
from climber.evaluation.rollouts.pool import RolloutPool
from climber.evaluation.search import policy
from climber.evaluation.search.dispatcher import Dispatcher
from climber.proposals.briefs import DraftNotRunError
from climber.proposals.protected import guards_for
from climber.repo import HarnessRepo, Snapshot

_CASES = 3
# What a draft's rollouts have for edits. No candidate has this id, so the search judges no edit by them:
# the analyst goes on until they look good.
_DRAFT = ("draft",)


class PoolDraftRunner:
    def __init__(
        self, harness: HarnessRepo, pool: RolloutPool, night: Night, cases: list[Case], dispatcher: Dispatcher
    ) -> None:
        self._harness, self._pool, self._night, self._dispatcher = harness, pool, night, dispatcher
        self._dev = {case.id: case for case in cases if case.split == "dev"}

    def can_run(self, case_ids: Sequence[str]) -> bool:
        """Enough must be left afterwards to screen the edit."""
        wanted = len(self._chosen(case_ids))
        return wanted > 0 and self._dispatcher.left >= wanted + policy.MIN_ROLLOUTS_FOR_AN_EDIT

    def run(self, stack: Snapshot, case_ids: Sequence[str], changes: list[Change]) -> list[Run]:
        harness, pool = self._harness, self._pool
        if not self.can_run(case_ids):
            raise DraftNotRunError("The night has too few rollouts left. Submit your best edit.")
        # The guards get no cases, or the answer would tell of the holdout. The edit meets them all later.
        if refusal := guards_for(harness, []).refusal(changes):
            raise DraftNotRunError(refusal)
        if (snapshot := harness.apply(stack, changes)) is None:
            raise DraftNotRunError("These changes cannot be tried. Submit them as they are.")
        commit, files = harness.commit(snapshot, "Try an analyst's draft"), harness.files_key(snapshot)
        version = BuiltVersion(snapshot, commit, files, _DRAFT)
        base = BuiltVersion(harness.base, harness.base.commit, harness.base_files)
        if obstacle := pool.executor.obstacle(version, base, pool.cache.passes(self._dev)):
            raise DraftNotRunError(f"The edit would be refused: {pool.cache.masker.text(obstacle)}")
        # The seeds are fixed, so a night that resumes does not pay again for the same draft.
        requests = [
            RolloutRequest(version, case, "try", self._night.seed_for("try", files, case.id))
            for case in self._chosen(case_ids)
        ]
        done = zip(pool.run(requests, self._dispatcher.ceiling), requests, strict=True)
        runs = [pool.cache.transcript(r, request.case) for r, request in done if r and r.score is not None]
        if not runs:
            raise DraftNotRunError("No case could be scored, which says nothing about the edit.")
        return runs

    def _chosen(self, case_ids: Sequence[str]) -> list[Case]:
        return [self._dev[key] for key in dict.fromkeys(case_ids) if key in self._dev][:_CASES]
