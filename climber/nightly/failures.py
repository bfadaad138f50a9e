"""Tells the search which cluster each of its failures is in."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Protocol

from climber.analysis import RolloutReader, lone_cluster, rollout_cluster_ids
from climber.analysis.detectors import weights
from climber.analysis.detectors.grades import ANY_OUTPUT
from climber.domain.finding import EDITABLE_FAULTS, OTHER, TOPIC, UNEXPLAINED, Cluster
from climber.domain.rule import RULE, Rule
from climber.evaluation.job_runner import RolloutJobRunner
from climber.store import Store
from climber.store.agents import agent_of_rollouts
from climber.store.clusters import main_clusters
from climber.store.diagnoses import load_diagnoses
from climber.store.rules import load_rules

# By how many times the results must grow before rules are suspected again, and before the store is analyzed
# again. That proves rules, which is slow and takes many more runs.
_GROWTH_TO_SUSPECT, _GROWTH_TO_ANALYZE = 1.25, 2.5


class Failures(Protocol):
    all: list[Cluster]

    def update(self, *, in_full: bool = False) -> None:
        """Places the search's new failures in clusters."""


class FailureClusters:
    """`analyze` stores the night's rollouts, and clusters them together with all other runs."""

    def __init__(
        self,
        runner: RolloutJobRunner,
        reader: RolloutReader,
        store: Store,
        analyze: Callable[[], list[Cluster]],
    ) -> None:
        self._runner, self._reader, self._store, self._analyze = runner, reader, store, analyze
        self._stored: dict[str, Cluster] = {}  # by run
        self._not_editable: set[str] = set()  # runs that the judge blames on neither prompt nor tool
        self._ids: dict[str, str] = {}  # of clusters that are not stored, until the next analysis
        self._agent: str | None = None
        self._rules: list[Rule] = []
        self._suspected_at = self._analyzed_at = 0  # results
        self.all: list[Cluster] = []  # as of the last analysis, those of production too

    def update(self, *, in_full: bool = False) -> None:
        """An analysis is slow, so between two of them a new failure is placed by its own findings."""
        runner, state = self._runner, self._runner.state
        if in_full or state.results.size >= self._suspected_at * _GROWTH_TO_SUSPECT:
            if (
                in_full
                or state.results.size >= self._analyzed_at * _GROWTH_TO_ANALYZE
                or self._has_new_wordings()
            ):
                self._read_analysis()
            self._suspect()
        suspected = {rule.signature for rule in self._reader.suspects}
        known = {
            signature: cluster
            for cluster in self.all
            for signature in cluster.signatures
            if _is_cause(cluster)
        }
        placed: dict[str, Cluster] = {}
        lone: dict[str, Cluster] = {}
        for result in (result for result in state.results if result.failed):
            own = lone_cluster(runner.runs.findings(result.run_id))
            stored = self._stored.get(result.run_id)
            if stored and stored.kind == RULE and not result.shows(stored.signatures):
                stored = None  # The reader takes that rule's breach for a consequence.
            if stored and not (own and own.signatures & suspected and ANY_OUTPUT in stored.signatures):
                placed[result.run_id] = stored
            elif own:
                same = next((known[signature] for signature in own.signatures if signature in known), None)
                (placed if same else lone)[result.run_id] = same or own
        for edit in state.learn_clusters(placed | self._with_lasting_ids(lone)):
            runner.save(edit)

    def _has_new_wordings(self) -> bool:
        """Several symptoms that only an analysis could find to mean the same."""
        state = self._runner.state
        later = (result for result in state.results if result.failed and result.number >= self._analyzed_at)
        found = (finding for result in later for finding in self._runner.runs.findings(result.run_id))
        known = {signature for cluster in self.all for signature in cluster.signatures}
        return len({finding.signature for finding in found if finding.wording} - known) > 2

    def _read_analysis(self) -> None:
        state = self._runner.state
        self.all, self._analyzed_at = self._analyze(), state.results.size
        self._ids.clear()
        clusters = {cluster.id: cluster for cluster in self.all if _is_cause(cluster)}
        failed = [result.run_id for result in state.results if result.failed]
        with self._store.read() as connection:
            self._agent, main = agent_of_rollouts(connection), main_clusters(connection, failed)
            self._rules = load_rules(connection).get(self._agent, [])
            diagnoses = load_diagnoses(connection, failed)
        self._not_editable = {key for key, said in diagnoses.items() if said.fault not in EDITABLE_FAULTS}
        self._stored = {run_id: clusters[key] for run_id, key in main.items() if key in clusters}

    def _suspect(self) -> None:
        runner, state = self._runner, self._runner.state
        self._suspected_at = state.results.size
        vague = {result.run_id for result in state.results if result.failed and self._is_vague(result.run_id)}
        answered = {edit.cluster_id for edit in state.edits.values()}
        in_use = {s for key, cluster in state.clusters.items() if key in answered for s in cluster.signatures}
        latest = (runner.runs[result.run_id][0] for result in sorted(state.results, key=lambda r: -r.number))
        if self._reader.learn(self._agent, self._rules, latest, vague, in_use):
            runner.read_again()

    def _is_vague(self, run_id: str) -> bool:
        """Whether nothing but a rule says why it failed."""
        found = self._runner.runs.findings(run_id)
        if run_id in self._stored and ANY_OUTPUT in self._stored[run_id].signatures:
            return True
        return all(f.kind in (RULE, UNEXPLAINED) or f.weight <= weights.WEAK for f in found) and not (
            run_id in self._stored and self._stored[run_id].kind != RULE
        )

    def _with_lasting_ids(self, lone: Mapping[str, Cluster]) -> dict[str, Cluster]:
        """Clusters that are not stored get the ids that they would have, and all their runs' signatures."""
        ids = {cluster.id: cluster.id for cluster in lone.values()}
        wanted = {cluster.id for cluster in lone.values() if cluster.kind != UNEXPLAINED}
        if wanted - self._ids.keys():
            with self._store.read() as connection:
                self._ids |= rollout_cluster_ids(connection, wanted)
        ids |= self._ids
        merged: dict[str, Cluster] = {}
        for run_id, cluster in lone.items():
            first = merged.get(cluster.id, replace(cluster, id=ids[cluster.id], runs=0))
            merged[cluster.id] = replace(
                first,
                signatures=first.signatures | cluster.signatures,
                runs=first.runs + 1,
                actionable=first.actionable and run_id not in self._not_editable,
            )
        return {run_id: merged[cluster.id] for run_id, cluster in lone.items()}


def _is_cause(cluster: Cluster) -> bool:
    return cluster.kind not in (OTHER, TOPIC)
