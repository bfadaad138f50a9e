"""Asks the analyst about a cluster, and acts on its answer."""

import random
from collections import ChainMap, Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from typing import cast

from climber.domain.candidate import IN_SEARCH, Candidate, Target
from climber.domain.case import Case
from climber.domain.finding import Cluster
from climber.domain.night import Concern, Night, NightEnding, Progress
from climber.domain.rule import RULE, Rule
from climber.domain.run import Run
from climber.errors import ClimberError, DiskError, OutageError, SetupError, SpendingCapError
from climber.models import ModelError
from climber.proposals.briefs import Analyst, Brief, DraftRunner, Studied
from climber.proposals.guards import fingerprint
from climber.proposals.history import EditHistory
from climber.proposals.pairing import Pairing
from climber.proposals.protected import check_named_strings, guards_for
from climber.proposals.recording import EditRecorder
from climber.repo import Copies, HarnessRepo, Snapshot
from climber.store.attempts import load_give_ups, save_give_ups
from climber.store.candidates import CandidateStore
from climber.store.checks import kept_question
from climber.store.clusters import load_findings, rules_of, runs_of
from climber.store.diagnoses import load_diagnoses
from climber.store.journal import Journal
from climber.store.labels import load_labels
from climber.store.nights import load_concerns
from climber.store.rules import load_rules
from climber.store.runs import load_runs
from climber.store.sealing import note_shown
from climber.store.summaries import has_ingested_runs
from climber.util.batching import by_bytes
from climber.util.masking import Masker
from climber.util.text import digest, one_line

_FAILURES_IN_A_ROW = 3
_REFUSALS_IN_A_ROW = 3
_REPEATS_IN_A_ROW = 3  # for each different edit that the analyst has written for the cluster
_PRODUCTION_RUNS = 8
_BRIEF_BYTES = 16 * 2**20  # of failures, and of passes


class Proposer:
    def __init__(
        self,
        harness: HarnessRepo,
        journal: Journal,
        candidates: CandidateStore,
        cases: list[Case],
        analyst: Analyst,
        copies: Copies,
        progress: Progress,
        night: Night | None = None,
        seed: int = 0,
    ) -> None:
        self._harness, self._journal, self._candidates = harness, journal, candidates
        self._analyst, self._copies, self._progress = analyst, copies, progress
        self._night = night.number if night else None
        self._seed = night.seed if night else seed
        check_named_strings(harness)
        self._dev_cases = [case for case in cases if case.split == "dev"]
        self._guards = guards_for(harness, cases)
        settings = harness.config.settings.ingest
        self._masker = Masker(settings.mask, settings.mask_emails)
        self._recorder = EditRecorder(harness, candidates, self._guards, self._masker, progress, night)
        self._fruitless: Counter[tuple[str, frozenset[str]]] = Counter()
        self._written: dict[str, set[str]] = defaultdict(set)  # by cluster, the fingerprints of its edits
        self._repeats: Counter[str] = Counter()  # by cluster, in a row
        analysts = harness.config.settings.analyst
        self._is_builtin = not (analysts.model or analysts.command)
        self._errors: list[str] = []  # since the analyst last answered
        self._has_answered = False
        self._production: dict[str, list[str]] = {}  # by cluster
        self._loaded: dict[str, Studied] = {}
        self._is_capped = False
        self.drafts: DraftRunner | None = None  # only in a night
        self.suspects: Sequence[Rule] = ()  # a night's rules that are not proven, and so not stored
        self.history, self._pairing = EditHistory(journal.store, candidates), Pairing(journal.store)
        self._faults: dict[str, set[str]] = defaultdict(set)  # by cluster, why there was no edit tonight
        self._shown: set[str] = set()
        self._given_up: set[str] = set()
        with journal.store.read() as connection:
            self._give_ups, self._labels = load_give_ups(connection), load_labels(connection)
            self._has_production = has_ingested_runs(connection)
            self._concerns = {concern.cluster_id: concern for concern in load_concerns(connection)}

    def is_worth_trying(self, cluster: Cluster, cases: list[str]) -> bool:
        return self._obstacle(cluster, cases) is None

    def why_no_edit(self, cluster: Cluster) -> str | None:
        """None where the analyst could be asked about the cluster, and has not been."""
        if faults := self._faults[cluster.id]:
            return " ".join(sorted(faults))
        if cluster.state == "fixed":
            return "An approved edit has fixed it."
        if edit := self._in_hand().get(cluster.id):
            return f"It has an edit already, {edit.id}. Test that with `climber evaluate`, or reject it."
        if reason := self._obstacle(cluster, []):
            return reason
        return (
            "The analyst was asked, and wrote no edit." if self._fruitless[cluster.id, frozenset()] else None
        )

    def _obstacle(self, cluster: Cluster, cases: list[str]) -> str | None:
        tonight = [
            e for e in self._candidates.edits() if (e.cluster_id, e.night) == (cluster.id, self._night)
        ]
        concern, tries = self._concerns.get(cluster.id), len(tonight) + len(self._faults[cluster.id])
        if cluster.state == "muted":
            return f"It is muted: {cluster.muted_reason}"
        if not cluster.actionable:
            return "Its runs share no cause, or one that lies outside the agent's prompts and tools."
        if self._is_capped:
            return "The spending cap is reached."
        if concern and not concern.settled:
            return f"The analyst's concern about it, {concern.id}, is open. See `climber status`."
        if cluster.id in self._given_up or (
            self._night is not None and tries >= self._harness.config.settings.night.attempts
        ):
            return "The analyst has no attempts left."
        if self._fruitless[cluster.id, frozenset(cases)] >= _REFUSALS_IN_A_ROW:
            return "The analyst's last attempts gave no edit."
        return "Another cluster's edit is meant to mend it too." if self.history.is_covered(cluster) else None

    def unanswered(self, clusters: Sequence[Cluster], origin: str | None, most: int) -> list[Target]:
        """Targets for those clusters with runs of this origin that have no edit in hand."""
        in_hand = self._in_hand()
        targets: list[Target] = []
        if origin == "ingest" and not self._has_production:
            return targets
        with self._journal.store.read() as connection:
            for cluster in clusters:
                wanted = cluster.id not in in_hand and cluster.state != "fixed" and len(targets) < most
                if (
                    wanted
                    and self.is_worth_trying(cluster, [])
                    and (runs := runs_of(connection, cluster.id, origin, 24))
                ):
                    targets.append(Target(cluster, runs, [], []))
        return targets

    def _in_hand(self) -> dict[str | None, Candidate]:
        live = [e for e in self._candidates.edits(*IN_SEARCH) if e.base_files == self._harness.base_files]
        tonight = [edit for edit in self._candidates.edits() if self._night and edit.night == self._night]
        return {edit.cluster_id: edit for edit in (*tonight, *live)}

    def propose(
        self, targets: Sequence[Target], stack: Snapshot, at_hand: Mapping[str, Studied] | None = None
    ) -> list[Candidate]:
        """The edits that passed the guards. The analyst works on `stack`: the base with the edits so far.
        Runs that are `at_hand` need not be in the store yet."""
        runs = ChainMap(cast("dict[str, Studied]", at_hand or {}), self._loaded)  # which is only read
        self._load(targets, runs)
        edits = []
        for target in targets:
            run_ids = list(dict.fromkeys([*target.failures, *self._production.get(target.cluster.id, [])]))
            brief = self._brief(target, run_ids, runs, stack)
            edit = None if self._is_capped or not brief.failures else self._ask(target, brief, stack)
            if edit and edit.state == "open":
                edits.append(edit)
            else:
                self._fruitless[target.cluster.id, frozenset(target.cases)] += 1
        return edits

    def finish(self) -> NightEnding | None:
        """Raises if the analyst never answered. Returns the limit that stopped it, if one did."""
        if self._errors and not self._has_answered:
            raise ClimberError(
                f"The analyst failed every time, last with: {self._errors[-1]}. Check [analyst]."
            )
        return "spending_cap" if self._is_capped else None

    def _load(self, targets: Sequence[Target], known: Mapping[str, Studied]) -> None:
        """Reads each cluster's production runs, once, and any other run that is not known."""
        unread = {target.cluster.id for target in targets} - self._production.keys()
        wanted = {run_id for t in targets for run_id in (*t.failures, *t.passes) if run_id not in known}
        unread = unread if self._has_production else set()
        if not (unread or wanted):
            return
        with self._journal.store.read() as connection:
            for key in unread:
                self._production[key] = runs_of(connection, key, "ingest", _PRODUCTION_RUNS)
                wanted.update(self._production[key])
            self._loaded.update({run.run_id: (run, []) for run in load_runs(connection, sorted(wanted))})
            for finding in load_findings(connection, wanted):
                self._loaded[finding.run_id][1].append(finding)

    def _brief(
        self,
        target: Target,
        run_ids: list[str],
        runs: Mapping[str, Studied],
        stack: Snapshot,
    ) -> Brief:
        cluster = target.cluster
        attempt = sum(edit.cluster_id == cluster.id for edit in self._candidates.edits())
        tries = self._fruitless[cluster.id, frozenset(target.cases)]
        seed = int(digest(self._seed, self._night, cluster.id, attempt, tries), 16) % 2**31
        failures = self._as_labelled(_that_fit(run_ids, runs), "fail")
        random.Random(seed).shuffle(failures)
        brief = Brief(
            cluster=cluster,
            failures=failures,
            findings=[
                f for run in failures for f in runs[run.run_id][1] if f.signature in cluster.signatures
            ],
            passes=self._as_labelled(_that_fit(target.passes, runs), "pass"),
            history=self.history.attempts(cluster),
            editable=self._harness.settings.editable,
            files=self._harness.editable_paths(stack),
            seed=seed,
            gave_up=self._give_ups.get(cluster.id),
        )

        def study(wanted: Sequence[str]) -> list[Studied]:
            self._load([Target(cluster, list(wanted), [], [])], runs)
            return [runs[run_id] for run_id in wanted if run_id in runs]

        suspects = [rule for rule in self.suspects if rule.signature in cluster.signatures]
        if self._is_builtin:  # It reads no more than this.
            brief = replace(brief, dev_cases=self._dev_cases)
            if cluster.kind in (RULE, "tool_error", "invalid_arguments"):
                with self._journal.store.read() as connection:
                    stored = chain.from_iterable(load_rules(connection).values())
                # A cluster that is not stored yet names no agent.
                own = (r for r in stored if r.agent == cluster.agent or r.signature in cluster.signatures)
                brief = replace(brief, learnt=[*own, *suspects])
            return brief if brief.passes else self._pairing.pair(brief, study)
        cases = [*(str(run.case_id) for run in failures if run.case_id in target.cases), *target.cases]
        if self.drafts and self.drafts.can_run(cases):
            brief = replace(brief, run_draft=partial(self.drafts.run, stack, cases))
        if cluster.model_labelled or cluster.kind == RULE:
            with self._journal.store.read() as connection:
                rules = rules_of(connection, cluster) or [rule.words for rule in suspects]
                check = kept_question(connection, cluster.id)
                brief = replace(
                    brief, rules=rules, check=check, diagnoses=load_diagnoses(connection, run_ids)
                )
        return replace(self._pairing.pair(brief, study), history=self.history.detailed(brief, study))

    def _as_labelled(self, runs: list[Run], outcome: str) -> list[Run]:
        """With people's notes, and without those that a person gave the other outcome."""
        said = [
            self._labels[run.run_id].applied_to(run) if run.run_id in self._labels else run for run in runs
        ]
        return [run for run in said if run.run_id not in self._labels or run.outcome in (outcome, "unknown")]

    def _ask(self, target: Target, brief: Brief, stack: Snapshot) -> Candidate | None:
        # Only a command needs the user's environment. No model is shown their .env.
        folder = self._copies.make(stack, untracked=self._harness.config.settings.analyst.command is not None)
        self._note_shown(brief)
        try:
            proposal = self._analyst.propose(brief, folder)
            changes = self._copies.changes(stack, folder)
        except SpendingCapError as error:
            self._is_capped = True
            self._progress.note(f"No more edits tonight: {error}")
            return None
        except (SetupError, DiskError):
            raise
        except ClimberError as error:
            if isinstance(error, OutageError) and not isinstance(error, ModelError):  # of a draft's rollouts
                raise
            self._errors.append(one_line(self._masker.text(str(error)), 500))
            self._progress.note(f"The analyst failed: {self._errors[-1]}")
            if is_persistent := len(self._errors) >= _FAILURES_IN_A_ROW:
                self.finish()
            if isinstance(error, ModelError) and (
                error.denied or (is_persistent and error.trouble == "passing")
            ):
                raise OutageError(
                    f"The analyst cannot reach its model. {self._errors[-1]} Then run again: the edits and "
                    "rollouts so far are kept."
                ) from error
            return None
        finally:
            self._copies.remove(folder)
        self._errors, self._has_answered = [], True
        if proposal.concern:
            self._raise_concern(target.cluster, proposal.concern)
            return None
        if proposal.same_cause_as:
            self._share_cause(brief, proposal.same_cause_as)
            return None
        self._note_fault(target.cluster, proposal.fault, proposal.gave_up)
        if proposal.fault:
            return None
        edit = self._recorder.record(target, brief, proposal, changes, stack)
        if not self._is_builtin:  # which costs nothing to ask, and may learn more from further cases
            self._count_repeats(target.cluster, fingerprint(changes), edit)
        return edit

    def _count_repeats(self, cluster: Cluster, mark: str, edit: Candidate | None) -> None:
        """An analyst that varies repeats itself by chance, and more often the more that it has written."""
        written = self._written[cluster.id]
        is_repeat = mark in written and not (edit and edit.state == "open")
        self._repeats[cluster.id] = self._repeats[cluster.id] + 1 if is_repeat else 0
        written.add(mark)
        if (count := self._repeats[cluster.id]) >= _REPEATS_IN_A_ROW * len(written):
            self._note_fault(cluster, f"The analyst repeated itself {count} times in a row.", True)

    def _note_shown(self, brief: Brief) -> None:
        """So that a backtest that is set up later does not take these runs for its holdout."""
        runs = (*brief.failures, *brief.passes, *brief.pairs.values())
        new = {run.run_id for run in runs if run.origin == "ingest"} - self._shown
        if new and not self._harness.config.settings.backtest:
            with self._journal.store.write() as connection:
                note_shown(connection, new)
            self._shown |= new

    def _share_cause(self, brief: Brief, name: str) -> None:
        cluster = brief.cluster
        if edit_id := brief.edit_with_same_cause(name):
            self.history.share_cause(cluster, edit_id)
            self._note_fault(cluster, None, False)
            self._progress.note(f"  {cluster.id} has the cause that {edit_id} is meant to mend.")
        else:
            fault = f'The analyst named "{one_line(name)}" as the same cause, but no such edit could mend it.'
            self._note_fault(cluster, fault, False)

    def _note_fault(self, cluster: Cluster, fault: str | None, is_final: bool) -> None:
        """Where there is no edit there is no candidate, so the reason stays with the cluster."""
        if fault := fault and one_line(self._masker.text(fault), 2000):
            if self._night and not any(fault in known for known in self._faults.values()):
                self._progress.note(f"  No edit for {cluster.id}. {fault}")
            self._faults[cluster.id].add(fault)
            self._given_up |= {cluster.id} if is_final else set()
        if fault != self._give_ups.get(cluster.id):
            with self._journal.store.write() as connection:
                save_give_ups(connection, {cluster.id: fault})
                self._give_ups = load_give_ups(connection)

    def _raise_concern(self, cluster: Cluster, text: str) -> None:
        concern = Concern(
            f"q{digest(cluster.id)[:6]}", cluster.id, self._masker.text(text), datetime.now(UTC)
        )
        self._concerns[cluster.id] = concern
        self._journal.add(concern)


def _that_fit(run_ids: Sequence[str], runs: Mapping[str, Studied]) -> list[Run]:
    def size(run: Run) -> int:
        return sum(len(step.input or "") + len(step.output or "") for step in run.steps)

    return next(by_bytes((runs[run_id][0] for run_id in run_ids if run_id in runs), size, _BRIEF_BYTES), [])
