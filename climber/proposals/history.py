"""The earlier edits that an analyst is told of, and what their rollouts showed."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Protocol

from climber.domain.candidate import LIVE, Candidate
from climber.domain.finding import Cluster, Finding
from climber.domain.rollout import EditSet
from climber.domain.run import Run
from climber.proposals.briefs import Attempt, Brief, EditEffect, Studied
from climber.store import Store
from climber.store.attempts import StoredTrial, load_trials
from climber.store.candidates import CandidateStore
from climber.store.clusters import mark_fixed

_MOST_EDITS = 40
_MOST_FOLLOWED = 3  # of the cluster's own edits, those whose rollouts are shown
_MOST_READ = 6  # of the runs that an edit left failing in another way


class TrialResult(Protocol):
    """A rollout on a dev case."""

    @property
    def run_id(self) -> str: ...
    @property
    def version(self) -> EditSet: ...
    @property
    def case(self) -> str: ...
    @property
    def score(self) -> float | None: ...
    @property
    def passed(self) -> bool: ...
    @property
    def symptoms(self) -> frozenset[str]: ...


class EditHistory:
    def __init__(self, store: Store, candidates: CandidateStore) -> None:
        self._store, self._candidates = store, candidates
        self.tonight: Iterable[TrialResult] = ()  # It grows as the night goes on.
        self._earlier = set(candidates.by_id)  # Only these can have rollouts that are not tonight's.
        self._stored: dict[str, list[StoredTrial]] = {}  # by edit

    def attempts(self, cluster: Cluster) -> list[Attempt]:
        """This cluster's first. What a guard refused never ran, so it takes only the places that are left."""
        edits = sorted(
            self._candidates.edits(),
            key=lambda edit: (
                not edit.diff,
                edit.cluster_id != cluster.id,
                edit.state != "rejected",
                -edit.number,
            ),
        )
        return [
            Attempt(e.id, e.cluster_id, e.title, e.diff, e.state, e.reason, e.cluster_title)
            for e in sorted(edits[:_MOST_EDITS], key=lambda edit: edit.cluster_id != cluster.id)
        ]

    def detailed(self, brief: Brief, study: Callable[[Sequence[str]], list[Studied]]) -> list[Attempt]:
        """The brief's history, with what the cluster's last edits did, and which others might mend it."""
        cluster = brief.cluster
        own = [a.id for a in brief.history if a.cluster_id == cluster.id and a.diff][:_MOST_FOLLOWED]
        return [
            replace(
                attempt,
                effect=self._effect(edit, cluster, study) if edit.id in own else None,
                may_mend=self._may_mend(edit, cluster, brief.failures),
            )
            for attempt in brief.history
            if (edit := self._candidates[attempt.id])
        ]

    def share_cause(self, cluster: Cluster, edit_id: str) -> None:
        """Lets another cluster's edit stand for this one too."""
        edit = self._candidates[edit_id]
        edit.also_fixes = sorted({*edit.also_fixes, cluster.id})
        self._candidates.save(edit)
        if edit.state == "approved":
            with self._store.write() as connection:
                mark_fixed(connection, [cluster.id], edit.decided_at)

    def is_covered(self, cluster: Cluster) -> bool:
        """Whether another cluster's edit stands for it. That claim ends once a rollout disproves it."""
        for edit in self._candidates.edits(*LIVE):
            if cluster.id in edit.also_fixes:
                if not self._survives(edit, cluster):
                    return True
                edit.also_fixes = [key for key in edit.also_fixes if key != cluster.id]
                self._candidates.save(edit)
        return False

    def _survives(self, edit: Candidate, cluster: Cluster) -> bool:
        return any(edit.id in trial.version and trial.symptoms & cluster.signatures for trial in self.tonight)

    def _may_mend(self, edit: Candidate, cluster: Cluster, failures: Sequence[Run]) -> bool:
        if edit.cluster_id == cluster.id or not edit.diff:
            return False
        if edit.state == "approved" and edit.decided_at:
            times = (run.started_at or run.ended_at for run in failures)
            return cluster.state != "back" and not any(time and time > edit.decided_at for time in times)
        return edit.state in LIVE and not self._survives(edit, cluster)

    def _effect(
        self, edit: Candidate, cluster: Cluster, study: Callable[[Sequence[str]], list[Studied]]
    ) -> EditEffect | None:
        if edit.id in self._earlier and edit.id not in self._stored:
            with self._store.read() as connection:
                self._stored[edit.id] = load_trials(connection, [edit.id])
        known: list[TrialResult] = [*self._stored.get(edit.id, ()), *self.tonight]
        cases = set(edit.cases)
        trials = {
            t.run_id: t for t in known if edit.id in t.version and t.case in cases and t.score is not None
        }
        if not trials:
            return None
        failed = [trial for trial in reversed(trials.values()) if not trial.passed]
        same = [trial.run_id for trial in failed if trial.symptoms & cluster.signatures]
        changed = [trial.run_id for trial in failed if trial.run_id not in same]
        read = [(run, _main(findings)) for run, findings in study(changed[:_MOST_READ] or same[:1])]
        titles = Counter(found.title for _, found in read if found and changed)
        return EditEffect(
            passed=len(trials) - len(failed),
            failed_the_same=len(same),
            failed_otherwise=len(changed),
            new_failures=[title for title, _ in titles.most_common(3)],
            example=read[0][0] if read else None,
            finding=read[0][1] if read else None,
        )


def _main(findings: Sequence[Finding]) -> Finding | None:
    return max(findings, key=lambda finding: (finding.main, finding.weight), default=None)
