"""What the phases of a night work with. Each collaborator is built once, when it is first needed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial

import msgspec
from optuna.storages import BaseStorage

from climber.analysis import Detectors, RolloutReader, analyze
from climber.domain.candidate import Candidate, Evidence, Target
from climber.domain.case import Case
from climber.domain.finding import Cluster
from climber.domain.near_duplicates import NearDuplicates, find_near_duplicates
from climber.domain.night import Night
from climber.domain.rollout import BASE, Rollout
from climber.evaluation.executors import Executor, backtest_executor
from climber.evaluation.gate import plan
from climber.evaluation.job_runner import RolloutJobRunner
from climber.evaluation.parameter_edits import edit_for_values
from climber.evaluation.parameters import SearchParameters
from climber.evaluation.rollouts.budget import Budget
from climber.evaluation.rollouts.cache import RolloutCache
from climber.evaluation.rollouts.outages import OutageMonitor
from climber.evaluation.rollouts.pool import RolloutPool
from climber.evaluation.rollouts.versions import Versions
from climber.evaluation.search import policy
from climber.evaluation.search.search import Search
from climber.evaluation.search.trials import SettingTrials, Trials
from climber.evaluation.shorter_edits import without_hunks
from climber.evaluation.study_storage import open_storage
from climber.models import Models
from climber.nightly.failures import FailureClusters, Failures
from climber.nightly.project import LockedProject
from climber.proposals import syntax
from climber.proposals.guards import Guards
from climber.proposals.proposer import Proposer
from climber.proposals.protected import guards_for
from climber.store.nights import load_base_record, load_rollouts
from climber.util.text import Json, counted, digest


@dataclass(frozen=True)
class Options:
    """What the command line asked for."""

    budget: int | None = None
    seed: int | None = None
    workers: int | None = None
    force: bool = False
    scheduler: str | None = None
    branch: str | None = None  # the local branch that is being taken to the gate


class NightContext:
    def __init__(
        self,
        project: LockedProject,
        options: Options,
        record: Night,
        earlier: list[Night],
        executor: Executor,
        models: Models,
        budget: Budget,
    ) -> None:
        self.project, self.harness, self.journal = project, project.harness, project.journal
        self.candidates, self.cases, self.progress = project.candidates, project.cases, project.progress
        self.settings, self.options, self.record = project.harness.config.settings, options, record
        self.earlier = earlier  # all other nights
        self._executor, self.models, self.budget = executor, models, budget
        self.versions = Versions(self.harness, self.candidates, syntax.problem)
        self._parameters = SearchParameters(self.harness)
        self._cleanup = ExitStack()
        self.check: Evidence | None = None
        self.main: NightContext = self  # or the night that this one only screens edits for
        self.known_clusters: dict[str, Cluster] = {}  # by id, as tonight knows them. The store has fewer
        self.checks = ""  # a hash of all that grades a rollout, beyond the record's `grader`

    def connect(self) -> None:
        """Starts the executor and the analyst. What is wrong with either is raised here, at no cost."""
        record, cleanup = self.record, self._cleanup
        workers = cleanup.enter_context(closing(self._executor)).start(self.models)
        self.prepare()
        since = datetime.now(UTC) - timedelta(days=self.settings.night.expiry_days)
        with self.journal.store.read() as connection:
            stored = load_rollouts(connection, record, since if record.searches else None)
            self.base_record = load_base_record(connection, record)
        for rollout in stored if self.main is self else ():
            if rollout.night == record.number:
                self.budget.count(rollout)
        cache = self._new_cache(rollout for rollout in stored if rollout.method == record.method)
        recent = [r for r in self.base_record if r.ended_at >= since and r.grader == record.grader]
        outages = OutageMonitor(cache, record, self.versions.built(BASE), self.cases, recent)
        self.pool = self._new_pool(workers, cache, outages)
        cleanup.callback(self.pool.close)
        self.proposer: Proposer | None = None
        if record.kind == "nightly":
            self.proposer = cleanup.enter_context(self.project.proposing(self.models, record))

    def prepare(self) -> None:
        """Gets the cases ready. Those of a case file are, so it only tries the backtest that is to screen."""
        if self.settings.backtest and self.record.searches:
            executor = backtest_executor(self.harness, 1, self.options.scheduler, self.progress)
            with closing(executor):
                executor.start(self.models)

    def calibrate(self) -> None:
        """Runs what the scoring itself depends on, before any phase. A grader depends on nothing."""

    def final_clusters(self) -> list[Cluster]:
        return self.analyze()

    def _new_cache(self, stored: Iterable[Rollout]) -> RolloutCache:
        return RolloutCache(self.journal, self.record, self.settings, stored)

    def _new_pool(self, workers: int, cache: RolloutCache, outages: OutageMonitor) -> RolloutPool:
        night = self.settings.night
        return RolloutPool(
            self._executor,
            workers,
            cache,
            self.budget,
            outages,
            self.journal,
            self.record,
            night,
            self.progress,
        )

    def close(self) -> None:
        self._cleanup.close()

    def save(self) -> None:
        record = self.main.record
        record.model_spend = msgspec.structs.asdict(self.models.spent)
        record.seconds = self.budget.seconds
        self.journal.add(record)

    def forecast(self, for_search: int, look: int) -> list[str]:
        return plan.forecast(self.record, self.duplicates.unseen, for_search, look)

    def holdout_for(self, candidate: Candidate) -> list[Case]:
        return self.duplicates.unseen

    def plan_gate(self, candidate: Candidate, rollouts: int, had: Mapping[str, int]) -> tuple[list[str], int]:
        return plan.plan_gate(self.record, self.duplicates.unseen, rollouts, had)

    def plan_check(self, rollouts: int) -> tuple[list[str], int]:
        dev = [case for case in self.duplicates.cases if case.split == "dev"]
        return plan.plan_check(self.record, dev, rollouts, self.settings.goal.accept)

    def next_look(self) -> int:
        return plan.next_look(self.earlier, self.candidates.by_id)

    def same_look(self, earlier: Evidence) -> int:
        """For a gate that adds to a diff's earlier evidence."""
        return earlier.look

    def with_caveats(self, evidence: Evidence, commit: str) -> Evidence:
        return evidence

    def obstacle(self) -> str | None:
        """Why the night would learn nothing, where that is known before it begins."""
        return None

    @cached_property
    def duplicates(self) -> NearDuplicates:
        return find_near_duplicates(self.cases)

    @cached_property
    def runner(self) -> RolloutJobRunner:
        required = self.settings.cases.required
        runner = RolloutJobRunner(
            self.pool,
            self.versions,
            self.candidates,
            self.record,
            self.cases,
            required,
            self.reader,
            self.progress,
        )
        runner.load()
        return runner

    @cached_property
    def reader(self) -> RolloutReader:
        return RolloutReader(Detectors(self.harness.config).find)

    @cached_property
    def failures(self) -> Failures:
        return FailureClusters(
            self.runner, self.reader, self.journal.store, partial(self.analyze, of_edits=True)
        )

    @cached_property
    def search(self) -> Search:
        runner, settings = self.runner, self.settings
        trials = Trials(self._studies, self.record.seed_for("optuna"))
        required = [case_id for case_id in settings.cases.required if case_id in runner.state.cases]
        share = 1 - policy.SETTINGS_SHARE if settings.search else 1.0
        return Search(runner.state, runner, trials, settings.goal, required, share)

    @cached_property
    def _studies(self) -> BaseStorage:
        name = f"night-{self.record.number}{'' if self.main is self else '-backtest'}.log"
        return open_storage(self.harness.config.state / "optuna" / name)

    @cached_property
    def _guards(self) -> Guards:
        return guards_for(self.harness, self.cases)

    def without_hunks(self, edit: Candidate) -> Iterator[Candidate]:
        return without_hunks(self.harness, self.candidates, self._guards.refusal, self.record.number, edit)

    def setting_trials(self) -> SettingTrials:
        seed = self.record.seed_for("settings")
        return SettingTrials(self._studies, seed, self._parameters.declared, self._parameters.current)

    def edit_for_values(self, values: Mapping[str, Json]) -> Candidate | None:
        return edit_for_values(self.harness, self.candidates, self.record, self._parameters, values)

    def analyze(self, *, with_judge: bool = False, of_edits: bool = False) -> list[Cluster]:
        self.journal.fold()
        models = self.models if with_judge else None
        return analyze(self.harness.config, self.journal.store, models=models, of_edits=of_edits)

    def check_loading(self) -> None:
        """An agent may read its files only for some cases, so this warns, and does not stop the night."""
        editable = self.harness.editable_paths(self.harness.base)
        if self._executor.ignored(self.versions.built(self.search.state.stack), editable):
            self.record.setup = digest(self.record.started_at.isoformat())
            self.progress.note(
                "Warning: the agent has opened no editable file in its copy, so it may be reading your "
                "checkout. Try `climber doctor`. Edits that are dropped tonight may be tried again."
            )

    def propose(self, targets: Sequence[Target]) -> list[Candidate]:
        assert self.proposer
        if self.settings.analyst.model:  # It queries the store.
            self.failures.update(in_full=True)
        stack = self.versions.built(self.search.state.stack).snapshot
        self.proposer.history.tonight = self.search.state.results
        self.proposer.suspects = self.reader.suspects
        edits = self.proposer.propose(targets, stack, self.runner.runs)
        self.save()
        return edits

    def propose_untested_fixes(self) -> None:
        """Edits for the clusters of production runs that no case reproduces."""
        clusters, shown = self.failures.all, self.search.state.results.cases_with
        self.progress.note(f"{counted(len(clusters), 'cluster')} of failures so far.")
        unseen = [cluster for cluster in clusters if not shown(cluster.signatures)]
        if self.proposer and (
            targets := self.proposer.unanswered(unseen, "ingest", policy.MAX_UNTESTED_FIXES)
        ):
            self.propose(targets)
