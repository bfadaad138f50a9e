"""Promotions and rollbacks that were made with plain git or a pull request, and are recorded afterwards."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache

from climber.domain.candidate import LIVE, SET_ASIDE, Action, Candidate, Decision
from climber.repo import HarnessRepo, Repository
from climber.repo.edits import find_veto, held_edits, is_exact_undo, own_changes, shows, with_rewritten
from climber.repo.landing import holds
from climber.repo.repository import GitError
from climber.store.candidates import CandidateStore
from climber.store.nights import load_decisions


def take_in_merges(harness: HarnessRepo, candidates: CandidateStore) -> None:
    """Records the merges and reverts that git shows, and sets aside what may no longer land."""
    with candidates.journal.store.read() as connection:
        decisions = load_decisions(connection)
    history = BaseHistory(harness, candidates.by_id, decisions)
    while found := next(history.unrecorded(), None):
        decision, edits = found
        candidates[decision.candidate_id].edits = edits
        decisions.append(candidates.record(decision))
    supersede_vetoed(harness.repository, candidates)


def supersede_vetoed(repository: Repository, candidates: CandidateStore) -> None:
    """Nobody is asked to review, and no night builds on, what holds a rejected or rolled-back edit."""
    for candidate in candidates.by_id.values():
        if candidate.state in LIVE and (veto := find_veto(repository, candidate, candidates.by_id)):
            reason = f"it holds {veto.id}, which was {veto.state.replace('_', ' ')}"
            candidates.move(candidate, "superseded", reason)
    candidates.journal.fold()


class BaseHistory:
    """Searches the base branch's commits for the ones that brought a candidate in, or took it out."""

    def __init__(self, harness: HarnessRepo, known: dict[str, Candidate], decisions: list[Decision]) -> None:
        self._harness, self._repository = harness, harness.repository
        self._known, self._decisions = known, decisions
        self._merged_since = cache(self._list_merged)

    def unrecorded(self) -> Iterator[tuple[Decision, list[str]]]:
        """Each with the edits that it concerns. Winners come before their edits, and the live ones first."""
        moved = (c for c in self._known.values() if c.commit and c.base_commit != self._harness.base.commit)
        for candidate in sorted(moved, key=lambda c: (c.kind == "edit", c.state not in LIVE, -c.number)):
            with suppress(GitError):  # Its commits are not in this clone.
                yield from (self._reverts if candidate.state == "approved" else self._merges)(candidate)

    def _merges(self, candidate: Candidate) -> Iterator[tuple[Decision, list[str]]]:
        repository = self._repository
        is_ancestor = not candidate.landings and candidate.commit in self._merged_since(candidate.base_commit)
        if candidate.state in SET_ASIDE and not (is_ancestor or candidate.evidence):
            return  # There are too many of these to look for their text.
        changes, explained = own_changes(repository, candidate), {d.landed_commit for d in self._decisions}
        edits = [self._known[key] for key in candidate.edits if key in self._known]
        parts = [candidate] if candidate.kind == "edit" else edits
        for commit in self._commits(candidate):
            if commit in explained and candidate.state not in LIVE:
                continue
            if shows(repository, commit, changes) and not shows(repository, f"{commit}^", changes):
                yield self._decision(candidate, "approve", commit), candidate.edits
            elif is_ancestor and commit not in explained and (side := self._side_with(candidate, commit)):
                # Its branch was merged with further commits, which may have reworded or reverted edits.
                held = with_rewritten(held_edits(repository, f"{commit}^", side, parts))
                if held or not parts:
                    yield self._decision(candidate, "approve", commit), held if edits else []

    def _reverts(self, candidate: Candidate) -> Iterator[tuple[Decision, list[str]]]:
        """A later rewording is no rollback, and nor is another promotion."""
        repository, changes = self._repository, own_changes(self._repository, candidate)
        promotions = {d.landed_commit for d in self._decisions if d.action == "approve"}
        for commit in self._commits(candidate):
            if commit in promotions or shows(repository, commit, changes):
                continue
            if shows(repository, f"{commit}^", changes) and (
                is_exact_undo(repository, commit, changes)
                or holds(repository, commit, [change.undone for change in changes])
            ):
                yield self._decision(candidate, "rollback", commit), candidate.edits

    def _commits(self, candidate: Candidate) -> list[str]:
        """Those that change its files, since it was made and since it last landed or was rolled back."""
        wholes = {c.id for c in self._known.values() if candidate.id in (c.id, *c.edits)}
        seen = [d.landed_commit for d in self._decisions if d.landed_commit and d.candidate_id in wholes]
        paths = [change.path for change in own_changes(self._repository, candidate)]
        return self._repository.first_parents(
            self._harness.base.commit, [candidate.base_commit, *seen], paths
        )

    def _side_with(self, candidate: Candidate, merge: str) -> str | None:
        """The second parent of the merge that made the candidate's commit an ancestor."""
        sides, own = [f"{merge}^1", f"{merge}^2"], str(candidate.commit)
        first, second = (self._repository.merge_base(side, own) == own for side in sides)
        return sides[1] if second and not first else None

    def _list_merged(self, since: str) -> set[str]:
        return set(self._repository.git("rev-list", f"{since}..{self._harness.base.commit}").split())

    def _decision(self, candidate: Candidate, action: Action, commit: str) -> Decision:
        who, when = self._repository.git("show", "-s", "--format=%cn <%ce>%n%cI", commit).split("\n")[-2:]
        done = "merged into" if action == "approve" else "reverted on"
        evidence, accept = candidate.evidence, self._harness.config.settings.goal.accept
        is_win = candidate.state == "in_review" and evidence and evidence.is_accepted(accept)
        return Decision(
            candidate_id=candidate.id,
            action=action,
            decided_by=who,
            decided_at=datetime.fromisoformat(when),
            reason=f"{done} {self._harness.base_branch} with git, as {commit[:10]}",
            overridden=action == "approve" and not is_win,
            commit=candidate.commit,
            landed_commit=commit,
        )
