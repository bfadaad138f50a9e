"""What the search knows: the stack so far, the recorded results, and the cluster of each failure."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from climber.domain.candidate import Candidate
from climber.domain.finding import Cluster
from climber.domain.rollout import BASE, EditSet
from climber.evaluation.search import policy
from climber.evaluation.search.results import Results, RolloutResult


@dataclass
class SearchState:
    cases: list[str]  # dev cases, in the night's order
    edits: Mapping[str, Candidate]
    stack: EditSet = BASE
    results: Results = field(default_factory=Results)
    cluster_of: dict[frozenset[str], Cluster | None] = field(default_factory=dict)  # by symptoms
    near: set[EditSet] = field(default_factory=set)  # batches that were kept, less a few edits
    within_limits: EditSet = BASE  # the last stack that was found to keep the user's limits

    @property
    def clusters(self) -> dict[str, Cluster]:
        return {cluster.id: cluster for cluster in self.cluster_of.values() if cluster}

    def learn_clusters(self, by_run: Mapping[str, Cluster]) -> list[Candidate]:
        """Takes each failed run's cluster. Later runs with the same symptoms need no clustering.

        An edit whose cluster is no more follows the runs that it was written from. Those edits are returned.
        """
        before = self.clusters
        failed = sorted((r for r in self.results if r.failed), key=lambda result: result.run_id in by_run)
        self.cluster_of = {result.symptoms: by_run.get(result.run_id) for result in failed}
        for key in sorted(before.keys() - self.clusters.keys()):
            self._keep_if_distinct(before[key], failed)
        gone, moved = before.keys() - self.clusters.keys(), []
        for edit in (edit for edit in self.edits.values() if edit.cluster_id in gone):
            if now := Counter(by_run[run_id] for run_id in edit.runs if run_id in by_run).most_common(1):
                edit.cluster_id, edit.cluster_title = now[0][0].id, now[0][0].title
                moved.append(edit)
        return moved

    def _keep_if_distinct(self, cluster: Cluster, failed: list[RolloutResult]) -> None:
        """A run with two faults is placed by one of them, and may change over. If a stacked edit has removed
        this cluster's symptom and left the other, they are two faults, and its runs stay in it."""
        if any(cluster.signatures & other.signatures for other in self.clusters.values()):
            return
        kept = self.fixes(cluster.id) & self.stack
        cleared = (r for r in failed if r.version & kept and not r.shows(cluster.signatures))
        remaining = {self.cluster_of[result.symptoms] for result in cleared}
        for result in failed:
            if result.shows(cluster.signatures) and self.cluster_of[result.symptoms] in remaining:
                self.cluster_of[result.symptoms] = cluster

    def place(self, result: RolloutResult, main: str) -> None:
        """Until it is clustered, a new mix of symptoms goes with the cluster that has its main signature."""
        if result.symptoms not in self.cluster_of:
            self.cluster_of[result.symptoms] = next(
                (c for c in self.clusters.values() if main in c.signatures), None
            )

    def fixes(self, cluster_id: str) -> EditSet:
        """The edits that were written for a cluster."""
        return frozenset(edit.id for edit in self.edits.values() if edit.cluster_id == cluster_id)

    def mended(self) -> list[Cluster]:
        """The clusters that the stack has edits for."""
        answered = {self.edits[edit].cluster_id for edit in self.stack}
        return [cluster for cluster in self.clusters.values() if cluster.id in answered]

    def gain(self, edit_id: str) -> float:
        """The score that an edit was seen to add."""
        edit = self.edits[edit_id]
        return len(edit.cases) / max(1, self.results.cases) if edit.dev_gain is None else edit.dev_gain

    def faults(self, case: str) -> set[str]:
        """The clusters that a case has failed in."""
        return {cluster.id for r in self.results.of(case) if (cluster := self.cluster_of.get(r.symptoms))}

    def lasting(self, cluster: Cluster) -> bool | None:
        """Whether this is a fault of the base that belongs to certain cases. None while that is in doubt.

        A case that has shown it speaks for that by showing it again on the base, where no edit can be the
        cause, and against it by passing more often than it shows it, with no edit for it. Other faults may
        hide it on the base. So in doubt, the later runs of the cases that first showed it there decide,
        whatever other edits they had.
        """
        fixes, lead, later_lead = self.fixes(cluster.id), 0, 0
        for case in self.results.cases_with(cluster.signatures):
            runs = [result for result in self.results.of(case) if result.version.isdisjoint(fixes)]
            if first := next((result for result in runs if result.shows(cluster.signatures)), None):
                others = [result for result in runs if result is not first]
                showings = [r for r in others if (r.symptoms | r.survived) & cluster.signatures]
                lead += sum(not result.version for result in showings)
                passes = sum(result.passed and not result.survived for result in others)
                again = len(showings)
                lead -= passes > again
                later_lead += (
                    0 if first.version else max(-policy.CLEAR_LEAD, min(again - passes, policy.CLEAR_LEAD))
                )
        if self.results.deterministic and not lead:
            return any(r.shows(cluster.signatures) for r in self.results.firsts(BASE)) or None
        if abs(lead) >= policy.CLEAR_LEAD - self.results.deterministic:
            return lead > 0
        return later_lead >= policy.CLEAR_LEAD or None

    def grown(self) -> set[str]:
        """The clusters that are far more common with edits than without, so that harm may look like them."""
        before: Counter[str | None] = Counter()
        after: Counter[str | None] = Counter()
        for result in self.results.samples:
            cluster = self.cluster_of.get(result.symptoms)
            (after if result.version else before)[cluster.id if cluster else None] += 1
        ratio = after.total() / (before.total() + 1)
        usual = {key: ratio * (before[key] + 0.5) for key in after if key}
        spread = {key: math.sqrt(count * (1 + ratio)) for key, count in usual.items()}
        return {key for key in usual if after[key] - usual[key] > policy.MIN_GROWTH_Z * spread[key]}

    def redirects(self, edit: Candidate) -> bool:
        """Whether it rewords a tool's description to change which requests go there. Such edits draw
        requests from each other, so one that does harm alone may do none beside the rest."""
        cluster = self.clusters.get(edit.cluster_id or "")
        return bool(edit.tool and cluster and cluster.kind in ("missing_call", "extra_call"))

    def quoted(self) -> set[str]:
        """Cases that the stack quotes. They prove nothing about it."""
        return {case for edit in self.stack for case in self.edits[edit].quoted}

    def current(self, case: str) -> list[RolloutResult]:
        """The results on the version that is closest to the stack, of those with no discarded edit."""
        results = [r for r in self.results.of(case) if r.version <= self.stack or r.version in self.near]
        closest = min(reversed(results), key=lambda result: len(result.version ^ self.stack), default=None)
        return [result for result in results if closest and result.version == closest.version]

    def unchecked(self) -> list[str]:
        """The cases that the stack has yet to run, first those that the most of its edits have never met.
        Of those, one that is known to pass goes first, since its failure would be news. One that still has
        a fault goes last."""
        quoted, mended = self.quoted(), {cluster.id for cluster in self.mended()}

        def familiarity(case: str) -> tuple[bool, int, int]:
            if not (results := self.results.tried(case)):
                return False, 0, 0
            met = self.stack & BASE.union(*(result.version for result in results))
            is_blocked = not any(result.passed for result in results) and bool(self.faults(case) - mended)
            return is_blocked, len(met), -1 if results[0].passed else len(results)

        fresh = (c for c in self.cases if all(r.version != self.stack for r in self.results.tried(c)))
        return sorted((case for case in fresh if case not in quoted), key=familiarity)

    @property
    def has_unchecked(self) -> bool:
        quoted, tried = self.quoted(), self.results.tried
        fresh = (case for case in reversed(self.cases) if case not in quoted)
        return any(all(result.version != self.stack for result in tried(case)) for case in fresh)

    def changed(self) -> tuple[list[str], list[str]]:
        """The dev cases that the stack fixed, and those that it broke, in every run of each."""
        fixed, broken, quoted = [], [], self.quoted()
        for case in self.cases:
            before, after = self.results.on(BASE, case), self.current(case)
            if before and after and after[0].version and case not in quoted:
                outcomes = ({result.passed for result in before}, {result.passed for result in after})
                fixed += [case] if outcomes == ({False}, {True}) else []
                broken += [case] if outcomes == ({True}, {False}) else []
        return fixed, broken
