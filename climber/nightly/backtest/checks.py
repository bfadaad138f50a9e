"""Turns the stored rules, clusters and model-written checks into what a backtest checks replies with."""

import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from climber.analysis import Detectors, lone_cluster, rollout_cluster_ids
from climber.analysis.diagnosis.checks import answer
from climber.analysis.diagnosis.reader import RunReader
from climber.analysis.rules.findings import RuleChecker
from climber.config import Config
from climber.domain.finding import OTHER, TOPIC, Cluster, Finding
from climber.domain.run import Run
from climber.domain.step_index import StepIndex
from climber.errors import SetupError, SpendingCapError
from climber.evaluation.backtest.checking import DEPARTURE, AskJudge
from climber.evaluation.backtest.library import Library
from climber.evaluation.backtest.recordings import CHECKABLE, Checks, Question
from climber.evaluation.backtest_runner import BacktestJobRunner
from climber.evaluation.executors.backtest import OutOfCallsError
from climber.models import Models
from climber.store import Connection
from climber.store.checks import kept_checks
from climber.store.rules import load_rules

_FEWEST_RUNS = 3  # with a finding, for it to be a fault where no rating says what goes with failure


class RunFinder:
    """The detectors and each agent's learnt rules, for whole runs and for their starts."""

    def __init__(self, connection: Connection, config: Config) -> None:
        self._detectors, self._lock = Detectors(config), threading.Lock()
        self._checkers = {agent: RuleChecker(rules) for agent, rules in load_rules(connection).items()}
        self.rules = [rule for checker in self._checkers.values() for rule in checker.rules]

    def find(self, runs: Sequence[Run], complete: bool) -> list[list[Finding]]:
        found: dict[str, list[Finding]] = {run.run_id: [] for run in runs}
        with self._lock:  # The user's detectors need not be safe on threads.
            for finding in self._detectors.find_all(runs):
                found[finding.run_id].append(finding)
        for run in runs:
            # A rollout names no agent, and shares the rules of the one that it stands for.
            only = next(iter(self._checkers.values())) if len(self._checkers) == 1 else None
            if checker := self._checkers.get(run.agent or None, only if run.origin == "rollout" else None):
                own = found[run.run_id]
                own += checker.find(run.run_id, StepIndex(run.steps, complete=complete), own)
        return list(found.values())

    def find_in_start(self, run: Run, complete: bool) -> list[Finding] | None:
        try:
            return self.find([run], complete)[0]
        except SetupError:  # A detector may count on every call having a result.
            return None


def load_checks(
    connection: Connection, config: Config, clusters: Sequence[Cluster], dev: Sequence[Run]
) -> Checks:
    finder = RunFinder(connection, config)
    signatures = {signature for cluster in clusters if is_cause(cluster) for signature in cluster.signatures}
    if not any(run.outcome == "fail" for run in dev):
        unrated = finder.find([run for run in dev if run.outcome == "unknown"], True)
        seen = Counter(finding.signature for own in unrated for finding in own if finding.kind in CHECKABLE)
        signatures |= {signature for signature, runs in seen.items() if runs >= _FEWEST_RUNS}
    by_id = {cluster.id: cluster for cluster in clusters if is_cause(cluster)}
    questions = [
        Question(question_signature(by_id[key]), text, by_id[key].title, steps, by_id[key].signatures)
        for key, text, steps in (kept_checks(connection) if config.settings.analysis.judge else [])
        if key in by_id
    ]
    return Checks(
        lambda runs: finder.find(runs, True), finder.find_in_start, signatures, finder.rules, questions
    )


def is_cause(cluster: Cluster) -> bool:
    return cluster.actionable and cluster.kind not in (OTHER, TOPIC)


def question_signature(cluster: Cluster) -> str:
    return f"check::{cluster.id}"


def asking_judge(config: Config, models: Models) -> AskJudge:
    def ask(question: str, run: Run) -> bool | None:
        assert config.settings.analysis.judge
        try:
            return answer(RunReader(models.get(config.settings.analysis.judge), 1), question, run)
        except SpendingCapError as error:
            raise OutOfCallsError from error

    return ask


def with_own_signatures(
    connection: Connection, clusters: Sequence[Cluster], library: Library
) -> list[Cluster]:
    """The clusters that have a step to ask again. A fault that no stored cluster has founds one."""
    faults = {f.signature: f for each in library.dev for own in each.faults.values() for f in own}
    stored = [replace(c, signatures=c.signatures | {question_signature(c)}) for c in clusters]
    known = {signature for cluster in stored for signature in cluster.signatures}
    lone = [
        cluster for key, f in sorted(faults.items()) if key not in known and (cluster := lone_cluster([f]))
    ]
    ids, sizes = rollout_cluster_ids(connection, {cluster.id for cluster in lone}), library.faults()
    founded: dict[str, Cluster] = {}
    for cluster in lone:
        first = founded.get(key := ids[cluster.id], replace(cluster, id=key, runs=0))
        runs = first.runs + sum(sizes[signature] for signature in cluster.signatures)
        founded[key] = replace(first, signatures=first.signatures | cluster.signatures, runs=runs)
    stored = [replace(c, signatures=c.signatures | founded.pop(c.id, c).signatures) for c in stored]
    return [cluster for cluster in (*stored, *founded.values()) if not cluster.signatures.isdisjoint(faults)]


class StepClusters:
    """Tells the search which cluster each of its failures is in. They are those of the recorded runs, so
    nothing is analyzed again. A reply that only departs from the record has none: it is noise, or harm."""

    def __init__(self, runner: BacktestJobRunner, clusters: list[Cluster]) -> None:
        self._runner, self.all = runner, clusters
        self._by_signature = {key: cluster for cluster in reversed(clusters) for key in cluster.signatures}
        self._placed: dict[str, Cluster] = {}  # by run
        self._read = 0  # results

    def update(self, *, in_full: bool = False) -> None:
        runner, state = self._runner, self._runner.state
        for result in (result for result in state.results if result.failed and result.number >= self._read):
            findings = sorted(runner.runs.findings(result.run_id), key=lambda finding: -finding.weight)
            clusters = (self._by_signature.get(f.signature) for f in findings if f.kind != DEPARTURE)
            if cluster := next(filter(None, clusters), None):
                self._placed[result.run_id] = cluster
        self._read = state.results.size
        for edit in state.learn_clusters(self._placed):
            runner.save(edit)
