"""Edits that carry over meet the guards again, since the cases and settings may have changed."""

from climber.domain.candidate import IN_SEARCH
from climber.domain.case import Case
from climber.proposals.protected import guards_for
from climber.repo import HarnessRepo
from climber.repo.repository import GitError
from climber.store.candidates import CandidateStore


def guard_again(harness: HarnessRepo, candidates: CandidateStore, cases: list[Case]) -> None:
    if not (edits := candidates.edits(*IN_SEARCH)):
        return
    guards = guards_for(harness, cases)
    for edit in edits:
        try:
            changes = harness.repository.changes(f"{edit.commit}^", str(edit.commit))
        except GitError:
            candidates.move(edit, "superseded", "its commit is no longer in the repository")
            continue
        if refusal := None if edit.values else guards.refusal(changes):
            candidates.move(edit, "refused", refusal)
        else:
            edit.quoted = guards.quoted(changes)
