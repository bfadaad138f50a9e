"""Runs a candidate and the base on the same cases, with the same seeds."""

import random
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from climber.domain.candidate import Control, Evidence
from climber.domain.case import Case
from climber.domain.night import Night
from climber.domain.rollout import USER_FAILED, Purpose, Rollout
from climber.errors import OutageError
from climber.evaluation.executors import BuiltVersion
from climber.evaluation.executors.protocol import BuildError
from climber.evaluation.gate import cache_control
from climber.evaluation.gate.plan import REQUIRED_TRIES, running_order
from climber.evaluation.gate.pooling import PooledScores, add_pairs
from climber.evaluation.gate.verdict import compute_evidence, with_limits
from climber.evaluation.rollouts.cache import RolloutRequest
from climber.evaluation.rollouts.pool import RolloutPool
from climber.repo import HarnessRepo, Snapshot
from climber.util.text import one_line

RolloutPair = tuple[Rollout, Rollout]  # the base's, and the candidate's


class PairedComparison:
    """`cases` are all that it may use, and `base_record` is what the base answered on other nights."""

    def __init__(
        self,
        harness: HarnessRepo,
        pool: RolloutPool,
        night: Night,
        cases: list[Case],
        base_record: Sequence[Rollout],
    ) -> None:
        self._harness, self._pool, self._night, self._base_record = harness, pool, night, base_record
        self._cases = {case.id: case for case in cases}
        self._base = BuiltVersion(harness.base, harness.base.commit, harness.base_files)
        self._purpose: Purpose = "check" if night.kind == "check" else "gate"
        self.pairs: list[RolloutPair] = []  # tonight's, once it has run

    def run(
        self,
        commit: str,
        edits: Sequence[str] = (),
        dev_fixed: Sequence[str] = (),
        earlier: Evidence | None = None,
    ) -> Evidence:
        """Carries out the night's plan, and adds to the `earlier` looks at the same files. `dev_fixed` are
        the cases that the search saw the candidate fix."""
        harness, night, snapshot = self._harness, self._night, Snapshot(commit)
        settings = harness.config.settings
        candidate = BuiltVersion(snapshot, commit, harness.files_key(snapshot), tuple(edits))
        self._pool.regrade(self._cases)  # A kill may have come between a reply and its grade.
        required = [self._cases[case_id] for case_id in settings.cases.required if case_id in self._cases]
        failing = self._failing(required, candidate)
        self.pairs = pairs = self._run_plan(candidate, earlier)
        self._pool.outages.require_a_working_side(pairs)
        if earlier and not pairs:  # A cap left no room for any.
            return earlier
        evidence = compute_evidence(pairs, list(self._cases.values()), night, earlier)
        evidence = with_limits(evidence, pairs, settings.goal, harness.growth(snapshot))
        evidence.breaches.extend(f"the required case {one_line(case.id)} fails" for case in failing)
        changed = harness.differing(snapshot)
        evidence = replace(
            evidence,
            unread=changed if self._pool.executor.ignored(candidate, changed) else [],
            method=night.method,
        )
        if evidence.suite and evidence.confirms("suite"):
            control = self._control(evidence, pairs, snapshot, dev_fixed)
            evidence = replace(evidence, control=control or (earlier.control if earlier else None))
            if control and control.explains_gain and evidence.suite:
                suite = replace(evidence.suite, verdict="inconclusive")
                return replace(evidence, verdict="inconclusive", suite=suite, could_settle=False)
        return evidence

    def _run_plan(self, candidate: BuiltVersion, earlier: Evidence | None) -> list[RolloutPair]:
        """A round at a time while no repeat has differed, since a deterministic agent needs few of them."""
        night, scores = self._night, earlier.scores if earlier else {}
        had, cases = {key: case.pairs for key, case in scores.items()}, list(self._cases.values())
        wanted = {key: night.gate_repeats - had.get(key, 0) for key in night.gate_cases}
        rounds = [
            (repeat, [self._cases[key] for key in wanted if repeat < wanted[key]])
            for repeat in range(max(wanted.values(), default=0))
        ]
        pairs: list[RolloutPair] = []
        for at, one in enumerate(rounds):
            pairs += (done := self._run_pairs([one], candidate))
            scores = add_pairs(
                scores, (pair for pair in done if pair[0].score is not None), cases, night.noisy
            )
            so_far = PooledScores(scores, cases, night, earlier.first if earlier else None)
            if so_far.is_exact:
                break
            if not so_far.is_unvaried:
                return pairs + self._run_pairs(rounds[at + 1 :], candidate)
        return pairs

    def _run_pairs(self, rounds: list[tuple[int, list[Case]]], candidate: BuiltVersion) -> list[RolloutPair]:
        """A pair's two rollouts run one after the other, or in one block, so that drift falls on both."""
        night, pairs, ordered = self._night, [], []
        block = self._harness.config.settings.night.block_cases
        for repeat, cases in rounds:
            seeded = [(case, night.seed_for("gate", case.id, repeat)) for case in cases]
            own = [
                [RolloutRequest(v, c, self._purpose, s) for v in (self._base, candidate)] for c, s in seeded
            ]
            ordered += [own[n][not is_base] for n, is_base in running_order(night, len(cases), repeat, block)]
            pairs += own
        self._pool.run(ordered, night.budget, in_turn=True)
        done = (map(self._pool.cache.get, pair) for pair in pairs)
        return [(one, other) for one, other in done if one and other]

    def _failing(self, cases: list[Case], candidate: BuiltVersion) -> list[Case]:
        """The cases that pass in none of their tries. One that cannot be run has not passed."""
        night, pool = self._night, self._pool
        ran: set[str] = set()
        for attempt in range(REQUIRED_TRIES):
            seeds = (night.seed_for("required", case.id, attempt) for case in cases)
            requests = [
                RolloutRequest(candidate, c, self._purpose, s) for c, s in zip(cases, seeds, strict=True)
            ]
            done = list(zip(cases, pool.run(requests, night.budget), strict=True))
            ran |= {case.id for case, rollout in done if not (rollout and rollout.lost_its_user)}
            cases = [case for case, rollout in done if not (rollout and pool.cache.has_passed(rollout))]
        if untried := [case.id for case in cases if case.id not in ran]:
            raise OutageError(
                f"On the required case {one_line(untried[0])}, {USER_FAILED} each time, so there is no "
                "verdict. Run again when that is mended."
            )
        return cases

    def _control(
        self, evidence: Evidence, pairs: list[RolloutPair], candidate: Snapshot, dev_fixed: Sequence[str]
    ) -> Control | None:
        """What a harmless change does, if the base repeats its replies. It uses what the budget has left."""
        harness, night = self._harness, self._night
        on_base = {base.case_id: base for base, _ in pairs}
        fixed = [(self._cases[case_id], on_base[case_id]) for case_id in evidence.fixed if case_id in on_base]
        keys = {case.key for case, _ in fixed}
        earlier = [rollout for rollout in self._base_record if rollout.case_key in keys]
        repeats = cache_control.repeats_itself([*earlier, *(b for b, _ in pairs if b.case_key in keys)])
        if repeats is None:
            run_base = partial(self._run_control, self._base)
            is_exact = evidence.suite is not None and evidence.suite.exact
            repeats = night.deterministic or is_exact or cache_control.repeats_when_asked(run_base, fixed)
        rng = random.Random(night.seed_for("control", night.started_at.isoformat()))
        if not (repeats and (snapshot := cache_control.harmless_change(harness, candidate, rng))):
            return None
        if not earlier:  # Dev cases then tell as much, and spare the holdout.
            failed = (r for r in self._pool.cache if r.files == self._base.files and r.score is not None)
            on_dev = {r.case_id: r for r in failed if r.case_id in dev_fixed and r.case_id in self._cases}
            fixed = [(self._cases[case_id], on_dev[case_id]) for case_id in sorted(on_dev)] or fixed
        commit = harness.commit(snapshot, "Add white space, to test for a cache of replies")
        run_control = partial(self._run_control, BuiltVersion(snapshot, commit, harness.files_key(snapshot)))
        with_room = [case for case in evidence.scores.values() if case.base < case.pairs]
        try:
            return cache_control.try_control(run_control, fixed, len(evidence.fixed) / (len(with_room) + 1))
        except BuildError:  # A build may check the files' layout.
            return None

    def _run_control(self, version: BuiltVersion, cases: Sequence[Case]) -> list[Rollout]:
        night = self._night
        requests = [RolloutRequest(version, c, "control", night.seed_for("control", c.id)) for c in cases]
        return [rollout for rollout in self._pool.run(requests, night.budget) if rollout]
