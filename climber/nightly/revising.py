"""`climber revise`: a winner less some of its edits, taken to the gate as a night of its own."""

from collections.abc import Sequence
from functools import partial

from climber.config import Config
from climber.domain.night import Progress
from climber.errors import SetupError
from climber.evaluation.gate.candidates import gated_twin, make_winner, same_diff
from climber.evaluation.rollouts.versions import Versions
from climber.nightly.commands import already_gated
from climber.nightly.context import NightContext, Options
from climber.nightly.gating import enter, forecast, recall_determinism, returning, run_gate
from climber.nightly.lifecycle import plan_night, run_night
from climber.nightly.phases import Phase
from climber.nightly.project import LockedProject, open_project
from climber.nightly.report import NightReport
from climber.proposals import syntax
from climber.proposals.protected import guards_for
from climber.repo import Snapshot
from climber.repo.edits import own_changes
from climber.review.attribution import attribute_cases
from climber.review.revisions import Revision, plan_revision
from climber.review.state import ReviewState
from climber.util.text import listed


def revise(
    config: Config, name: str, without: Sequence[str], options: Options, progress: Progress
) -> NightReport:
    with open_project(config, progress) as project:
        harness, review = project.harness, ReviewState.load(project.harness, project.journal.store)
        revision = plan_revision(review, name, without)
        commit = _build(project, revision)
        for warning in revision.warnings:
            progress.note(f"Warning: {warning}")
        night = plan_night(project, "branch", options, commit)
        known, files = project.candidates.by_id.values(), harness.files_key(Snapshot(commit))
        twin = gated_twin(harness, known, night.record, night.earlier, files)
        if twin and not (options.force or night.record.winner):
            return already_gated(twin)
        entering: list[Phase] = [] if night.record.winner else [partial(_enter, revision), forecast]
        return run_night(night, [*entering, _tell_size, run_gate, partial(_drop_left_out, revision)])


def _build(project: LockedProject, revision: Revision) -> str:
    """The revision's commit. If its gate was stopped, that is the same one as before."""
    harness, winner, ids = project.harness, revision.winner, [edit.id for edit in revision.kept]
    guards = guards_for(harness, project.cases)
    for edit in revision.kept:  # The cases and settings may have changed since they were written.
        if refusal := None if edit.values else guards.refusal(own_changes(harness.repository, edit)):
            raise SetupError(f"{edit.id} no longer passes the guards. {refusal} Leave it out too.")
    versions, stack = Versions(harness, project.candidates, syntax.problem), frozenset(ids)
    if broken := sorted(stack - versions.workable(stack)):
        raise SetupError(f"With {listed(broken)}, a file would not parse. Leave that out too.")
    if (files := versions.built(stack).files) == harness.base_files:
        raise SetupError(f"What is left of {winner.id} changes nothing on {harness.base_branch}.")
    for other in project.candidates.by_id.values():
        is_same = (other.kind, other.state, other.edits) == ("winner", "open", ids)
        if is_same and other.commit and harness.files_key(Snapshot(other.commit)) == files:
            return other.commit
    return versions.chain(stack)


def _enter(revision: Revision, night: NightContext) -> None:
    assert night.record.commit
    old, left_out = revision.winner, {edit.id for edit in revision.left_out}
    kept = [night.candidates[edit.id] for edit in revision.kept]
    recall_determinism(night)
    files = night.harness.files_key(Snapshot(night.record.commit))
    if known := returning(night, same_diff(night.harness, night.candidates, files, kept)):
        enter(night, known)
        return
    winner = make_winner(night.harness, night.candidates, night.record, kept, night.record.commit)
    winner.rationale = f"It is {old.id} without {listed([edit.id for edit in revision.left_out])}."
    winner.risks = revision.warnings
    # No dev case has run on these very files, so it takes over what the search saw of the edits that stay.
    with night.journal.store.read() as connection:
        seen = attribute_cases(connection, old, [*revision.kept, *revision.left_out], night.candidates.by_id)
    fixed = {case for edit in kept for case in seen[edit.id].fixed}
    mended = {case for key in left_out for case in seen[key].broken}
    winner.dev_fixed = [case for case in old.dev_fixed if case in fixed]
    winner.dev_broken = [case for case in old.dev_broken if case not in mended]
    enter(night, winner)


def _tell_size(night: NightContext) -> None:
    """The gate is all that a revision runs, and may need far less than the budget."""
    record = night.record
    night.progress.advance(night.budget.spent, 2 * len(record.gate_cases) * record.gate_repeats, "plan")


def _drop_left_out(revision: Revision, night: NightContext) -> None:
    """Or the next night would put them back."""
    for edit in (night.candidates[edit.id] for edit in revision.left_out):
        if edit.state == "stacked":
            night.candidates.move(edit, "dropped", f"a person left it out of {night.record.winner}")
