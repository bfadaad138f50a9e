"""All that a reviewer looks at: the candidates as they stand against the repository today."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Self

from climber.config import Config
from climber.domain.candidate import DECIDED, OUTCOMES, Accept, Candidate, Decision
from climber.domain.night import Concern, Night
from climber.errors import DiskError, SetupError
from climber.repo import HarnessRepo
from climber.repo.edits import find_veto
from climber.review import prose
from climber.review.promotions import BaseHistory, take_in_merges
from climber.store import Store
from climber.store.candidates import CandidateStore
from climber.store.journal import BusyError, open_journal, recover
from climber.store.nights import load_candidates, load_concerns, load_decisions, load_nights
from climber.util.text import one_line


@dataclass(frozen=True)
class ReviewState:
    harness: HarnessRepo
    store: Store
    candidates: dict[str, Candidate]
    decisions: list[Decision]
    concerns: list[Concern]
    nights: list[Night]

    @classmethod
    def load(cls, harness: HarnessRepo, store: Store) -> Self:
        with store.read() as connection:
            candidates = {candidate.id: candidate for candidate in load_candidates(connection)}
            rest = load_decisions(connection), load_concerns(connection), load_nights(connection)
        return cls(harness, store, candidates, *rest)

    def find(self, name: str) -> Candidate:
        """By its id, or the latest on a branch."""
        on_branch = [candidate for candidate in self.candidates.values() if candidate.branch == name]
        if found := self.candidates.get(name.lower()) or next(reversed(on_branch), None):
            return found
        raise SetupError(f'There is no candidate "{one_line(name)}". List them with `climber candidates`.')

    def edits_of(self, candidate: Candidate) -> list[Candidate]:
        if candidate.kind == "edit":
            return [candidate]
        return [self.candidates[edit] for edit in candidate.edits if edit in self.candidates]

    def in_review(self) -> list[Candidate]:
        """The strongest evidence first, then the newest."""
        waiting = [candidate for candidate in self.candidates.values() if candidate.state == "in_review"]
        return sorted(waiting, key=lambda c: (c.evidence.strength if c.evidence else (), c.number))[::-1]

    @property
    def accept(self) -> Accept:
        return self.harness.config.settings.goal.accept

    def accepts(self, candidate: Candidate) -> bool:
        """Whether its evidence is enough for an approval with no override, by today's settings."""
        return candidate.evidence is not None and candidate.evidence.is_accepted(self.accept)

    def could_settle(self, candidate: Candidate) -> bool:
        """Whether it is undecided, and worth more of a night's budget."""
        is_worth_it = candidate.evidence is not None and candidate.evidence.could_settle
        return is_worth_it and candidate.is_undecided(self.accept) and not self.staleness(candidate)

    def decided_with(self, candidate: Candidate) -> Candidate:
        """The candidate that a person named: this one, or the winner that took it into its present state."""
        own = [decision for decision in self.decisions if decision.candidate_id == candidate.id]
        if own and OUTCOMES.get(own[-1].action) == candidate.state:
            return candidate
        wholes = (c for c in reversed(self.candidates.values()) if candidate.id in c.edits)
        return next((whole for whole in wholes if whole.state == candidate.state), candidate)

    def veto(self, candidate: Candidate) -> str | None:
        """Why it may not land whatever its evidence, if a person has said so, and how to take that back."""
        found = candidate.state != "approved" and find_veto(
            self.harness.repository, candidate, self.candidates
        )
        if not found:
            return None
        what = "it" if found is candidate else f"it holds {found.id}, which"
        named = found if found is candidate else self.decided_with(found)
        return (
            f"{candidate.id} cannot be approved: {what} was {prose.state(found)}. To take that back, run "
            f'`climber reopen {named.id} --reason "TEXT"`.'
        )

    def has_moved(self, candidate: Candidate) -> bool:
        tip = self.harness.repository.tip(candidate.branch) if candidate.branch else None
        return tip not in (None, candidate.commit)

    def staleness(self, candidate: Candidate) -> str | None:
        """Why what was found no longer speaks for what would land, if it does not."""
        if candidate.state in DECIDED or not candidate.commit:
            return None
        if self.has_moved(candidate):
            return f"{candidate.branch} has changed since {candidate.commit[:10]}"
        if candidate.base_files != self.harness.base_files:
            return (
                f"the agent's files on {self.harness.base_branch} have changed since "
                f"{candidate.base_commit[:10]}"
            )
        return None


@contextmanager
def open_review(config: Config) -> Iterator[ReviewState]:
    """First takes in what a killed night left, and any merge or revert that was made without Climber."""
    store = Store(config.state)
    with closing(HarnessRepo(config)) as harness:
        recover(store)
        review = ReviewState.load(harness, store)
        if any(BaseHistory(harness, review.candidates, review.decisions).unrecorded()):
            with suppress(BusyError, DiskError), open_journal(store, wait=0) as journal:
                take_in_merges(harness, CandidateStore.load(journal))
            review = ReviewState.load(harness, store)
        yield review
