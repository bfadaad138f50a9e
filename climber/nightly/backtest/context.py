"""What the phases of a night work with, where recorded steps take the place of cases."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from statistics import fmean

import msgspec

from climber.config import Settings
from climber.domain.candidate import IN_SEARCH, Candidate, Evidence
from climber.domain.case import Case, Split
from climber.domain.finding import Cluster
from climber.domain.messages import to_steps
from climber.domain.near_duplicates import NearDuplicates
from climber.domain.night import Night
from climber.domain.rollout import BASE, Rollout
from climber.domain.run import Step
from climber.errors import OutageError, SetupError
from climber.evaluation.backtest import selection
from climber.evaluation.backtest.free_arguments import find_free_arguments
from climber.evaluation.backtest.library import Library
from climber.evaluation.backtest.recordings import CHECKABLE
from climber.evaluation.backtest.requests import Rebuilder
from climber.evaluation.backtest_runner import BacktestJobRunner
from climber.evaluation.executors import backtest_executor
from climber.evaluation.executors.backtest import BacktestExecutor
from climber.evaluation.gate import plan
from climber.evaluation.preflight import FEWEST_CASES
from climber.evaluation.rollouts.backtest import BacktestCache, BacktestPool
from climber.evaluation.rollouts.budget import ScreeningBudget
from climber.evaluation.rollouts.cache import RolloutCache, RolloutRequest
from climber.evaluation.rollouts.outages import OutageMonitor
from climber.evaluation.rollouts.pool import RolloutPool
from climber.evaluation.search import policy
from climber.evaluation.search.search import Search
from climber.evaluation.search.trials import Trials
from climber.nightly.backtest.checks import (
    StepClusters,
    asking_judge,
    is_cause,
    load_checks,
    with_own_signatures,
)
from climber.nightly.backtest.untested import untested_files
from climber.nightly.context import NightContext
from climber.repo import Snapshot
from climber.store.runs import load_runs
from climber.store.sealing import newest_runs
from climber.util.text import counted

# The newest are taken, since they are most like tomorrow's. More would slow the search, and few budgets reach
# further.
MOST_DEV_RUNS, MOST_SEALED_RUNS = 1000, 2000
_MOST_REASONS = 3
_CALIBRATION_SHARE = 0.08  # the most of the budget that goes to finding free arguments
# Of the search's budget, where there are rollouts too. They keep the rest, to check the stack on whole runs
# and for the faults that no recorded step shows.
_SCREENING_SHARE = 0.85


class BacktestNight(NightContext):
    _executor: BacktestExecutor
    pool: BacktestPool

    @property
    def only_screens(self) -> bool:
        """For a night of rollouts."""
        return self.main is not self

    def prepare(self) -> None:
        """Reads the recorded runs. Raises SetupError if too few can be asked again."""
        settings, config, record = self.settings, self.harness.config, self.record
        is_judging = bool(settings.analysis.judge) and record.kind == "nightly" and not self.only_screens
        self._stored = self.analyze(with_judge=is_judging and not record.winner)
        with self.journal.store.read() as connection:
            dev_ids = newest_runs(connection, settings.analysis.agent, MOST_DEV_RUNS, sealed=False)
            sealed_ids = newest_runs(connection, settings.analysis.agent, MOST_SEALED_RUNS, sealed=True)
            sealed_ids = list(dict.fromkeys([*sealed_ids, *(record.gate_cases if record.winner else ())]))
            dev = load_runs(connection, dev_ids)
            sealed = load_runs(connection, [] if record.kind == "check" else sealed_ids)
            checks = load_checks(connection, config, self._stored, dev)
        self._rebuilder = Rebuilder(self.harness, dev)
        self.library = library = Library(dev, sealed, checks, self._rebuilder.positions)
        self._executor.load(library, self._rebuilder, asking_judge(config, self.models))
        with self.journal.store.read() as connection:
            self._clusters = with_own_signatures(connection, self._stored, library)
        if self.only_screens:
            rollouts = int(_SCREENING_SHARE * self.main.search.dispatcher.left)
            calls = round(fmean([len(recording.turns) for recording in library.dev] or [1]))
            self.budget = ScreeningBudget(self.main.budget, rollouts, max(1, calls))
            record.budget = self.budget.calls
        self.known_clusters = {cluster.id: cluster for cluster in self._clusters}
        steps = selection.search_cases(library.dev, library.habits) if record.searches else []
        self.cases = [*steps, *self._run_cases(None, "holdout")]
        # The guards keep the text of both holdouts out of edits.
        held_out = [case for case in self.project.cases if case.split == "holdout"]
        self.project = replace(self.project, cases=[*self.cases, *held_out])
        if not self.only_screens and (
            remark := check_enough_runs(settings, library, self._rebuilder, record.kind != "check")
        ):
            self.progress.note(remark)

    def calibrate(self) -> None:
        """The seeds are fixed, so a night that resumes does not pay for this again."""
        base, seed = self.versions.built(BASE), self.record.seed_for("free arguments")
        ceiling = int(_CALIBRATION_SHARE * self.record.budget)

        def ask(cases: list[Case]) -> list[list[Step]]:
            self.pool.outages.add_cases(cases)
            done = self.pool.run([RolloutRequest(base, case, "control", seed) for case in cases], ceiling)
            return [to_steps(r.reply["messages"]) if r and r.reply else [] for r in done]

        self.library.set_free_arguments(find_free_arguments(self.library.dev, ask))
        self.checks = self.library.key

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """While it screens, trouble in its own pool is the main night's to undo."""
        try:
            yield
        except KeyboardInterrupt:
            self.pool.stop()
            raise
        except OutageError:
            self.main.pool.close()
            self.main.pool = self.pool
            raise

    def _new_cache(self, stored: Iterable[Rollout]) -> RolloutCache:
        return BacktestCache(self.journal, self.record, self.settings, stored, self.library)

    def _new_pool(self, workers: int, cache: RolloutCache, outages: OutageMonitor) -> RolloutPool:
        once = self.settings.night.model_copy(update={"retries": 0})  # The executor retries each call.
        return BacktestPool(
            self._executor,
            workers,
            cache,
            self.budget,
            outages,
            self.journal,
            self.record,
            once,
            self.progress,
        )

    @cached_property
    def runner(self) -> BacktestJobRunner:
        runner = BacktestJobRunner(
            self.pool,
            self.versions,
            self.candidates,
            self.record,
            self.cases,
            self.progress,
            self.only_screens,
        )
        runner.load()
        return runner

    @cached_property
    def failures(self) -> StepClusters:
        return StepClusters(self.runner, self._clusters)

    @cached_property
    def search(self) -> Search:
        trials = Trials(self._studies, self.record.seed_for("optuna"))
        return Search(self.runner.state, self.runner, trials, self.settings.goal)

    @property
    def checkable(self) -> list[Cluster]:
        """The clusters that get edits, and that have a step to ask again."""
        return [cluster for cluster in self._clusters if is_cause(cluster) and cluster.state != "muted"]

    @property
    def uncheckable(self) -> list[Cluster]:
        """Those with a cause that no check can see in a new reply, such as a user's complaint."""
        seen = {cluster.id for cluster in self._clusters}
        return [c for c in self._stored if is_cause(c) and c.id not in seen and c.kind not in CHECKABLE]

    def final_clusters(self) -> list[Cluster]:
        """No reply of a backtest is analyzed, so they are as they were."""
        return self._stored

    def propose_untested_fixes(self) -> None:
        self.progress.note(f"{counted(len(self.checkable), 'cluster')} of failures can be backtested.")
        if self.proposer:
            self.propose(self.proposer.unanswered(self.uncheckable, "ingest", policy.MAX_UNTESTED_FIXES))

    def obstacle(self) -> str | None:
        if not self.record.commit:
            return None if self.record.winner else self._nothing_to_search()
        reason = self._executor.untestable(Snapshot(self.record.commit), self.harness.base)
        return reason and f"The change is {reason}. That is no sign that it is harmless."

    def _nothing_to_search(self) -> str | None:
        if self.checkable or self.uncheckable or self.candidates.edits(*IN_SEARCH):
            return None
        runs = [recording.run for recording in self.library.dev]
        if failed := sum(run.outcome == "fail" for run in runs):
            return (
                f"{counted(failed, 'dev run')} failed, but no check can tell a better reply from the "
                "recorded one: no rule was learnt, and no tool's error or `expected` marks the step. Add "
                "more rated traces, give them `expected`, write a detector, or set [analysis] judge. "
                "See docs/backtest.md."
            )
        if all(run.outcome == "unknown" for run in runs):
            return (
                f"None of the {len(runs):,} dev runs is rated, and no fault recurs in them. Give some a "
                "score, write a detector, or set [analysis] judge. See docs/backtest.md."
            )
        return (
            f"None of the {len(runs):,} dev runs failed, so there is nothing to mend. "
            "`climber evaluate BRANCH` still tests a change of your own for harm."
        )

    def forecast(self, for_search: int, look: int) -> list[str]:
        library, calls = self.library, self.record.budget - for_search
        sealed = [case for case in self.cases if case.split == "holdout"]
        drawn = set(self._draw(sealed, calls)[0])
        runs = len({case.group or case.id for case in sealed if case.id in drawn})
        hope = plan.outlook(
            runs, self._look(drawn), "Raise the budget" if len(drawn) < len(sealed) else "Add traces"
        )
        return [
            f"Backtest: {len(library.dev):,} dev and {len(library.sealed):,} sealed runs can be asked again "
            f"of {self._executor.model_name}, in at most {counted(self.record.budget, 'call')}.",
            f"With {counted(runs, 'sealed run')}, {hope}.",
            *self._blind_spots(),
        ]

    def _blind_spots(self) -> Iterator[str]:
        failed = [recording for recording in self.library.dev if recording.run.outcome == "fail"]
        advice = "" if self.settings.analysis.judge else " [analysis] judge can write checks for those."
        if unexplained := sum(recording.is_unexplained for recording in failed):
            yield f"No check sees the fault in {unexplained:,} of {len(failed):,} failed dev runs.{advice}"
        if in_words := sum(bool(recording.missed_in_words) for recording in failed):
            yield (
                f"In {counted(in_words, 'failed dev run')} a text stands where a call was expected. Only "
                f"that call counts as a fix, and no better text does.{advice}"
            )

    def holdout_for(self, candidate: Candidate) -> list[Case]:
        return self._run_cases(candidate, "holdout")

    def plan_gate(self, candidate: Candidate, rollouts: int, had: Mapping[str, int]) -> tuple[list[str], int]:
        cases = {case.id: case for case in self.holdout_for(candidate)}
        order, _ = self._draw(list(cases.values()), sys.maxsize)
        calls = {key: 2 * len(selection.steps_of(cases[key])) for key in order}
        return plan.spread(calls, had, int(rollouts * selection.PLANNED_SHARE))

    def plan_check(self, rollouts: int) -> tuple[list[str], int]:
        return selection.draw_runs(self.duplicates.cases, rollouts, self.record.seed_for("check"))

    def next_look(self) -> int:
        return self._look(set(self.record.gate_cases))

    def same_look(self, earlier: Evidence) -> int:
        """A diff that began on fresh runs may now go on to those that the gates before it have met."""
        runs = {*earlier.scores, *self.record.gate_cases}
        before = (night for night in self._gates if night.started_at < earlier.nights[0])
        shared = (night for night in before if not runs.isdisjoint(night.gate_cases))
        return max(earlier.look, plan.next_look(shared, self.candidates.by_id))

    @property
    def duplicates(self) -> NearDuplicates:
        """The comparison's cases, which depend on what its candidate aims at."""
        winner = self.candidates.by_id.get(self.record.winner or "")
        cases = self._run_cases(winner, "dev" if self.record.kind == "check" else "holdout")
        self.pool.outages.add_cases(cases)
        return NearDuplicates([], cases, frozenset())

    def with_caveats(self, evidence: Evidence, commit: str) -> Evidence:
        return msgspec.structs.replace(evidence, unread=untested_files(self.harness, self._executor, commit))

    def _run_cases(self, candidate: Candidate | None, split: Split) -> list[Case]:
        edits = [self.candidates[key] for key in candidate.edits] if candidate else []
        meant = {key for edit in edits for key in (edit.cluster_id, *edit.also_fixes)}
        aimed = {s for cluster in self._clusters if cluster.id in meant for s in cluster.signatures} or None
        recordings = self.library.dev if split == "dev" else self.library.sealed
        return [selection.run_case(each, self.library.habits, aimed, split) for each in recordings]

    def _draw(self, cases: Sequence[Case], calls: int) -> tuple[list[str], int]:
        used = {run_id for night in self._gates for run_id in night.gate_cases}
        return selection.draw_runs(cases, calls, self.record.seed_for("gate"), used)

    def _look(self, run_ids: set[str]) -> int:
        """Runs that no gate has met are a new holdout, so only the looks that shared one count."""
        shared = (night for night in self._gates if not run_ids.isdisjoint(night.gate_cases))
        return plan.next_look(shared, self.candidates.by_id)

    @property
    def _gates(self) -> list[Night]:
        return [night for night in self.earlier if night.method == "backtest" and night.look]


def check_enough_runs(settings: Settings, library: Library, rebuilder: Rebuilder, needs_sealed: bool) -> str:
    """Raises SetupError unless there are. Says which runs are left out, if any are."""
    dev, sealed = len(library.dev), len(library.sealed)
    if not (dev or sealed or library.left_out):
        raise SetupError(
            "A backtest needs traces, and the store has none. Put them in "
            f"{', '.join(settings.ingest.paths) or '[ingest] paths'}, or run `climber ingest PATH`."
        )
    reasons = Counter(map(rebuilder.obstacle, library.left_out))
    said = " ".join(f"{counted(n, 'run')}: {why}" for why, n in reasons.most_common(_MOST_REASONS))
    if not (dev or sealed):
        raise SetupError(f"No recorded run can be asked again. {said} See docs/backtest-requests.md.")
    if (min(dev, sealed) if needs_sealed else dev) < FEWEST_CASES:
        raise SetupError(
            f"Too few traces: {dev:,} dev and {sealed:,} sealed runs can be asked again, and each side "
            f"needs at least {FEWEST_CASES}. A third of the sessions are sealed, but none that an "
            f"analyst has been shown. Add traces: it takes about 300 to confirm a large gain. {said}".strip()
        )
    return said and f"Some runs cannot be asked again, and are left out. {said}"


def screening_night(night: NightContext) -> BacktestNight:
    """The same night, with backtests for rollouts. It shares the budget, and is not recorded by itself."""
    options = night.options
    executor = backtest_executor(night.harness, options.workers, options.scheduler, night.progress)
    keys = {"method": executor.method, "agent": executor.agent_key(), "grader": executor.grader_key()}
    record = msgspec.structs.replace(night.record, **keys)
    screening = BacktestNight(night.project, options, record, [], executor, night.models, night.budget)
    screening.main = night
    return screening
