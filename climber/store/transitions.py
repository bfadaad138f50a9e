"""The one table of how a candidate's state may change. Nothing else assigns to `Candidate.state`."""

from datetime import datetime, timedelta
from typing import Literal

from climber.domain.candidate import (
    DECIDED,
    IN_SEARCH,
    LIVE,
    SET_ASIDE,
    VETOED,
    Action,
    Candidate,
    CandidateState,
)
from climber.errors import ClimberError

Cause = Action | Literal["evaluation", "outage"]

# For each cause, the states that a candidate may be in, and those that it may then take.
TRANSITIONS: dict[Cause, dict[CandidateState, tuple[CandidateState, ...]]] = {
    "evaluation": {
        "open": ("open", "stacked", "in_review", *SET_ASIDE),
        "stacked": ("stacked", *SET_ASIDE),
        "in_review": ("in_review", "superseded", "dropped"),
        "refused": SET_ASIDE,
        # The search takes an edit back when nothing did better, and a resumed night finishes its gate.
        # A later look at a winner may overturn the first, either way.
        "dropped": ("stacked", "in_review", *SET_ASIDE),
        "superseded": ("stacked", "in_review", *SET_ASIDE),
    },
    # What a search did after an outage began is undone.
    "outage": dict.fromkeys((*IN_SEARCH, *SET_ASIDE), (*IN_SEARCH, *SET_ASIDE)),
    # `climber approve` refuses what is vetoed, but a merge made with git is a fact, and is recorded.
    "approve": dict.fromkeys((*LIVE, *SET_ASIDE, *VETOED), ("approved",)),
    "reject": dict.fromkeys((*LIVE, *SET_ASIDE), ("rejected",)),
    "rollback": {"approved": ("rolled_back",)},
    "reopen": {**dict.fromkeys(VETOED, LIVE), "superseded": ("in_review",), "dropped": ("open",)},
}


class IllegalMoveError(ClimberError):
    """The table has no such change of state."""


def move(
    candidate: Candidate, state: CandidateState, reason: str | None, cause: Cause = "evaluation"
) -> None:
    if state not in TRANSITIONS[cause].get(candidate.state, ()):
        now, wanted = (name.replace("_", " ") for name in (candidate.state, state))
        raise IllegalMoveError(f"{candidate.id} is {now}, so it cannot become {wanted} by {cause}.")
    candidate.state, candidate.reason = state, reason


def decide(candidate: Candidate, state: CandidateState, reason: str, action: Action, when: datetime) -> None:
    """A move that a person made. It is dated and counted, so that clones can tell which word is the last."""
    move(candidate, state, reason, action)
    candidate.decided_at = after_last_decision(candidate, when)
    candidate.landings += action in ("approve", "rollback")


def after_last_decision(candidate: Candidate, when: datetime) -> datetime:
    """`when`, or later if need be: clocks differ between machines, and git keeps only whole seconds."""
    return max(when, candidate.decided_at + timedelta(microseconds=1)) if candidate.decided_at else when


def follow(own: Candidate, theirs: Candidate) -> None:
    """Takes the state that another clone's record has. Only a later decision can undo a decision."""
    if theirs.standing > own.standing:
        # Decisions lead from any state to any other, and several may have been made since the last sync.
        own.state, own.reason = theirs.state, theirs.reason
        own.landings, own.decided_at, own.edits = theirs.landings, theirs.decided_at, theirs.edits
    elif own.state not in DECIDED or own.state != theirs.state:
        move(own, theirs.state, theirs.reason)
