"""The phases that compare a candidate with the base."""

from msgspec.structs import replace

from climber.domain.candidate import Candidate
from climber.evaluation.gate import plan
from climber.evaluation.gate.candidates import adopt_branch, gated_twin, make_winner, send_to_review
from climber.evaluation.gate.compare import PairedComparison
from climber.nightly.context import NightContext
from climber.sync import clones
from climber.util.text import counted


def forecast(night: NightContext) -> None:
    """Says what the night can hope to show, before it spends anything."""
    for_search = night.search.dispatcher.ceiling if night.record.searches else 0
    if left_out := len(night.duplicates.like_dev):
        night.progress.note(
            f"The gate leaves out {counted(left_out, 'holdout case')} with a near-duplicate in dev. "
            "`climber cases check` names them."
        )
    for line in night.forecast(for_search, night.next_look()):
        night.progress.note(line)


def enter_winner(night: NightContext) -> None:
    """Makes the stack a winner, unless it is empty, or the same files await review or were no better."""
    record, state = night.record, night.search.state
    record.deterministic = state.results.deterministic
    gated = [c for c in night.candidates.by_id.values() if c.state == "in_review" or c.is_no_improvement]
    twin = gated_twin(night.harness, gated, record, night.earlier, night.versions.built(state.stack).files)
    if not state.stack or (twin and not night.options.force):
        return
    if _left_for_pairs(night) < plan.SMALLEST_GATE:
        night.progress.note("Nothing is left for the gate. The edits are kept for the next night.")
        return
    edits, commit = night.versions.ordered(state.stack), night.versions.chain(state.stack)
    winner = make_winner(night.harness, night.candidates, record, edits, commit)
    winner.dev_fixed, winner.dev_broken = state.changed()
    enter(night, winner)


def enter_branch(night: NightContext) -> None:
    record = night.record
    assert record.commit
    recall_determinism(night)
    enter(night, adopt_branch(night.harness, night.candidates, record, night.options.branch, record.commit))


def recall_determinism(night: NightContext) -> None:
    """A night with no search goes by what the last one found."""
    searched = [other for other in night.earlier if other.searches and other.is_like(night.record)]
    night.record.deterministic = bool(searched) and searched[-1].deterministic


def run_gate(night: NightContext) -> None:
    record, harness = night.record, night.harness
    if record.winner is None:
        return
    clones.announce(harness, night.journal, record.number)  # A look counts, even if this machine vanishes.
    winner, cases = night.candidates[record.winner], counted(len(record.gate_cases), "holdout case")
    assert winner.commit
    night.progress.note(f"Gate: {winner.id} against {harness.base_branch} on {cases}.")
    duplicates = night.duplicates
    comparison = PairedComparison(harness, night.pool, record, duplicates.cases, night.base_record)
    winner.evidence = replace(
        night.with_caveats(comparison.run(winner.commit, winner.edits, winner.dev_fixed), winner.commit),
        near_duplicates=duplicates.repeated(record.gate_cases),
        like_dev=len(duplicates.like_dev),
    )
    send_to_review(night.candidates, winner)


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
    record.gate_cases, record.gate_repeats = night.plan_gate(candidate, rollouts)
    record.winner = candidate.id
    record.look = night.next_look() if record.gate_cases else None
    night.candidates.save(candidate)
    night.save()


def _left_for_pairs(night: NightContext) -> int:
    return night.budget.affordable() - night.budget.spent - _for_required(night)


def _for_required(night: NightContext) -> int:
    return plan.REQUIRED_TRIES * len(night.settings.cases.required)
