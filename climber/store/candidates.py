"""The candidates, as the holder of the journal sees them."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Self

import msgspec

from climber.domain.candidate import OUTCOMES, Candidate, CandidateState, Decision
from climber.store import clusters, transitions
from climber.store.curation import load_merges
from climber.store.database import Connection
from climber.store.journal import Journal
from climber.store.nights import add_decision, load_candidates, save_candidates

BRANCH_PREFIX = "climber/"


class CandidateStore:
    def __init__(
        self, journal: Journal, candidates: Iterable[Candidate], branches: Iterable[str] = ()
    ) -> None:
        self.journal = journal
        self.by_id = {candidate.id: candidate for candidate in candidates}
        self._moves: list[tuple[datetime, Candidate, CandidateState, str | None]] = []  # each, and from what
        # Branches can outlive a store, and no name of theirs is ever used again.
        found = (re.match(rf"{BRANCH_PREFIX}[a-z](\d+)", name) for name in branches)
        taken = [int(match[1]) for match in found if match]
        self._last = max([0, *taken, *(candidate.number for candidate in self.by_id.values())])

    @classmethod
    def load(cls, journal: Journal, branches: Iterable[str] = ()) -> Self:
        with journal.store.read() as connection:
            return cls(journal, load_candidates(connection), branches)

    def __getitem__(self, candidate_id: str) -> Candidate:
        return self.by_id[candidate_id]

    def next_id(self, kind: str) -> str:
        self._last += 1
        return f"{kind[0]}{self._last}"

    def save(self, candidate: Candidate) -> None:
        self.by_id[candidate.id] = candidate
        self.journal.add(candidate)

    def move(self, candidate: Candidate, state: CandidateState, reason: str | None = None) -> None:
        """A move that no person made. It raises `IllegalMoveError` unless transitions.py allows it."""
        before = datetime.now(UTC), candidate, candidate.state, candidate.reason
        transitions.move(candidate, state, reason)
        self._moves.append(before)
        self.save(candidate)

    def undo_moves(self, since: datetime) -> None:
        """Puts edits back as they were when an outage began. What a guard refused stays refused."""
        while self._moves and self._moves[-1][0] >= since:
            _, edit, state, reason = self._moves.pop()
            if edit.kind == "edit" and edit.commit:
                transitions.move(edit, state, reason, "outage")
                self.save(edit)

    def record(self, decision: Decision, edits: Iterable[str] | None = None) -> Decision:
        """Stores the decision, and what it does to the candidate, its edits and their clusters, all or none.

        It concerns all of the candidate's edits that are in a state for it, unless `edits` names fewer.
        """
        whole, action = self.by_id[decision.candidate_id], decision.action
        when = transitions.after_last_decision(whole, decision.decided_at)
        decision = msgspec.structs.replace(decision, decided_at=when)
        parts = filter(None, map(self.by_id.get, whole.edits if edits is None else edits))
        moved = [whole, *(part for part in parts if part.state in transitions.TRANSITIONS[action])]
        for each in moved:
            reopened: CandidateState = (
                "in_review" if each.evidence else "open" if each is whole else "stacked"
            )
            transitions.decide(each, OUTCOMES.get(action, reopened), decision.reason, action, when)
        self.journal.fold()
        with self.journal.store.write() as connection:
            save_candidates(connection, moved)
            store_decision(connection, decision, moved)
        return decision

    def follow_merges(self) -> None:
        """Gives the edits of each cluster that a person merged to the one that it was merged into."""
        with self.journal.store.read() as connection:
            merges = load_merges(connection)
        for edit in self.edits():
            if not merges.keys().isdisjoint([edit.cluster_id, *edit.also_fixes]):
                edit.cluster_id = edit.cluster_id and merges.get(edit.cluster_id, edit.cluster_id)
                edit.also_fixes = sorted({merges.get(key, key) for key in edit.also_fixes})
                self.save(edit)

    def edits(self, *states: CandidateState) -> list[Candidate]:
        """In the order they were proposed."""
        return [c for c in self.by_id.values() if c.kind == "edit" and (not states or c.state in states)]


def store_decision(connection: Connection, decision: Decision, decided: Iterable[Candidate]) -> None:
    """A fix dates from its promotion, not from when this clone heard of it."""
    add_decision(connection, decision)
    cluster_ids = [
        key for candidate in decided for key in (candidate.cluster_id, *candidate.also_fixes) if key
    ]
    if decision.action == "approve":
        clusters.mark_fixed(connection, cluster_ids, decision.decided_at)
    elif decision.action == "rollback":
        clusters.reopen(connection, cluster_ids)


def branch_name(candidate_id: str, title: str) -> str:
    """Only letters, digits and hyphens of the title reach git."""
    slug = "-".join(re.findall(r"[a-z0-9]+", title.lower())[:6])[:40].rstrip("-")
    return f"{BRANCH_PREFIX}{candidate_id}-{slug}".rstrip("-")
