"""The phases that compare a candidate with the base."""

from msgspec.structs import replace

from climber.domain.candidate import Candidate, Evidence
from climber.evaluation.gate import plan
from climber.evaluation.gate.candidates import (
    adopt_branch,
    can_meet_gate_again,
    files_of,
    last_gated,
    last_look,
    make_winner,
    same_diff,
    send_to_review,
)
from climber.evaluation.gate.compare import PairedComparison
from climber.evaluation.gate.pooling import can_add_to
from climber.nightly.context import NightContext
from climber.nightly.faults import count_faults
from climber.repo import Snapshot
from climber.repo.signing import is_signed
from climber.sync import clones
from climber.util.text import counted


def forecast(night: NightContext) -> None:
    """Says what the night can hope to show, before it spends anything."""
    if night.record.pools:
        return
    for_search = night.search.dispatcher.ceiling if night.record.searches else 0
    if left_out := len(night.duplicates.like_dev):
        night.progress.note(
            f"The gate leaves out {counted(left_out, 'holdout case')} with a near-duplicate in dev. "
            "`climber cases check` names them."
        )
    for line in night.forecast(for_search, night.next_look()):
        night.progress.note(line)


def enter_winner(night: NightContext) -> None:
    """Makes the stack a winner, unless it is empty, or the same diff awaits review or was no better. A
    night with no new winner gathers more evidence for an undecided one."""
    record, state = night.record, night.search.state
    record.deterministic, record.noisy = state.results.deterministic, state.results.noisy
    night.known_clusters |= state.clusters
    edits = night.versions.ordered(state.stack)
    for edit in edits:  # Later samples have changed what each is thought to gain.
        night.candidates.save(edit)
    twins = same_diff(night.harness, night.candidates, night.versions.built(state.stack).files, edits)
    twin = last_gated(
        [c for c in twins if c.state == "in_review" or c.is_no_improvement], record, night.earlier
    )
    is_known = twin and (last := last_look(twin, night.earlier)) and last.is_like(record)
    if not edits or (is_known and not night.options.force):
        _enter_undecided(night)
        return
    if _left_for_pairs(night) < plan.SMALLEST_GATE:
        night.progress.note("Nothing is left for the gate. The edits are kept for the next night.")
        return
    commit, repository = night.versions.chain(state.stack), night.harness.repository
    if is_signed(repository, commit):  # A winner from before the key worked could only land unsigned.
        twins = [twin for twin in twins if twin.kind != "winner" or is_signed(repository, str(twin.commit))]
    winner = returning(night, twins) or make_winner(night.harness, night.candidates, record, edits, commit)
    if winner.kind == "winner":
        winner.edits = [edit.id for edit in edits]
        winner.dev_fixed, winner.dev_broken = state.changed()
    enter(night, winner)


def enter_undecided(night: NightContext) -> None:
    """For a night that has nothing to search for."""
    recall_determinism(night)
    _enter_undecided(night)


def _enter_undecided(night: NightContext) -> None:
    """The latest that awaits review, if more repeats or cases that it has not met could settle it."""
    for candidate in reversed(night.candidates.by_id.values()):
        evidence, last = candidate.evidence, last_look(candidate, night.earlier)
        if not (evidence and last and candidate.is_undecided(night.settings.goal.accept)):
            continue
        unseen = {case.id for case in night.holdout_for(candidate)}
        has_new_cases = last.cases != night.record.cases and unseen > evidence.scores.keys()
        if (
            (evidence.could_settle or has_new_cases)
            and _left_for_pairs(night) >= plan.SMALLEST_GATE
            and _earlier_looks(night, candidate)
            and returning(night, [candidate])
        ):
            enter(night, candidate)
            return


def enter_branch(night: NightContext) -> None:
    record, harness, branch = night.record, night.harness, night.options.branch
    assert record.commit
    recall_determinism(night)
    twins = same_diff(harness, night.candidates, harness.files_key(Snapshot(record.commit)), [])
    # Someone's own branch that has been renamed or rewritten must be approved as it is now.
    twins = [c for c in twins if c.kind == "winner" or not c.branch or harness.repository.tip(c.branch)]
    known = returning(night, [c for c in twins if c.branch == branch]) or returning(night, twins)
    enter(night, known or adopt_branch(harness, night.candidates, record, branch, record.commit))


def returning(night: NightContext, twins: list[Candidate]) -> Candidate | None:
    """The one of these to take to the gate again, so that one diff keeps one id. It gets its branch back."""
    repository = night.harness.repository
    usable = [twin for twin in twins if can_meet_gate_again(night.harness, twin)]
    found = last_gated(usable, night.record, night.earlier) or next(reversed(usable), None)
    if found and found.kind == "winner" and found.branch and not repository.tip(found.branch):
        repository.create_branch(found.branch, str(found.commit))
    return found


def recall_determinism(night: NightContext) -> None:
    """A night with no search goes by what the last one found."""
    record = night.record
    if searched := [other for other in night.earlier if other.searches and other.is_like(record)]:
        record.deterministic, record.noisy = searched[-1].deterministic, searched[-1].noisy


def run_gate(night: NightContext) -> None:
    record, harness, accept = night.record, night.harness, night.settings.goal.accept
    if record.winner is None:
        return
    clones.announce(harness, night.journal, record.number)  # A look counts, even if this machine vanishes.
    winner = night.candidates[record.winner]
    if not winner.was_gated_on(record.started_at):  # or it was, just before a kill
        earlier = _earlier_looks(night, winner) if record.pools else None
        evidence = _compare(night, winner, earlier)
        record.confirmed = evidence.confirms(accept) and not (earlier and earlier.confirms(accept))
        night.save()
        winner.evidence = evidence
    send_to_review(night.candidates, winner, accept)


def _compare(night: NightContext, winner: Candidate, earlier: Evidence | None) -> Evidence:
    record, harness, duplicates = night.record, night.harness, night.duplicates
    assert winner.commit
    cases = counted(len(record.gate_cases), "holdout case")
    adding = f", adding to its {counted(len(earlier.nights), 'earlier look')}" if earlier else ""
    night.progress.note(f"Gate: {winner.id} against {harness.base_branch} on {cases}{adding}.")
    comparison = PairedComparison(harness, night.pool, record, duplicates.cases, night.base_record)
    evidence = comparison.run(winner.commit, winner.edits, winner.dev_fixed, earlier)
    has_cases_left = len(evidence.scores) + evidence.unscored < len(duplicates.unseen)
    return replace(
        night.with_caveats(evidence, winner.commit),
        checks=night.checks,
        near_duplicates=duplicates.repeated([*evidence.scores, *record.gate_cases]),
        like_dev=len(duplicates.like_dev),
        faults=count_faults(night, winner, comparison.pairs, evidence.faults),
        could_settle=evidence.could_settle or (has_cases_left and evidence.gain > 0 >= evidence.low),
    )


def _earlier_looks(night: NightContext, candidate: Candidate) -> Evidence | None:
    """The evidence for the very same files, if tonight's pairs may be added to it."""
    twins = same_diff(night.harness, night.candidates, files_of(night.harness, candidate) or "", [])
    twin = last_gated(twins, night.record, night.earlier)
    evidence = twin.evidence if twin else None
    is_alike = (
        evidence and evidence.checks == night.checks and can_add_to(evidence, night.holdout_for(candidate))
    )
    return evidence if is_alike else None


def run_check(night: NightContext) -> None:
    """The gate's comparison on dev cases, so that it spends no look at the holdout."""
    record, dev = night.record, [case for case in night.duplicates.cases if case.split == "dev"]
    assert record.commit
    record.gate_cases, record.gate_repeats = night.plan_check(record.budget - _for_required(night))
    comparison = PairedComparison(night.harness, night.pool, record, dev, night.base_record)
    night.check = night.with_caveats(comparison.run(record.commit), record.commit)


def enter(night: NightContext, candidate: Candidate) -> None:
    """Fixes the cases and counts the look, before any result is seen."""
    record, rollouts = night.record, max(2, _left_for_pairs(night))
    earlier = _earlier_looks(night, candidate)
    had = {case_id: case.pairs for case_id, case in earlier.scores.items()} if earlier else {}
    record.gate_cases, record.gate_repeats = night.plan_gate(candidate, rollouts, had)
    record.winner, record.pools = candidate.id, earlier is not None
    look = night.same_look(earlier) if earlier else night.next_look()
    record.look = look if record.gate_cases else None
    if candidate.evidence and not earlier:
        night.progress.note(
            f"The evidence for {candidate.id} starts afresh, since its earlier looks cannot be added to. "
            "See docs/evaluation.md."
        )
    night.candidates.save(candidate)
    night.save()


def _left_for_pairs(night: NightContext) -> int:
    return night.budget.affordable() - night.budget.spent - _for_required(night)


def _for_required(night: NightContext) -> int:
    return plan.REQUIRED_TRIES * len(night.settings.cases.required)
