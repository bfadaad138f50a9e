"""What follows from a rejection, and what a revision costs, in the words that a person gets beforehand."""

from climber.domain.candidate import DECIDED, Candidate
from climber.review.state import ReviewState
from climber.util.text import counted, listed


def of_rejection(review: ReviewState, candidate: Candidate) -> str:
    """True both before the rejection and after it."""
    parts = [] if candidate.kind == "edit" else review.edits_of(candidate)
    edits = [edit for edit in parts if edit.state != "approved"]
    if candidate.is_rewrite:
        said = "This wording cannot land. The edits behind it are not rejected."
    elif edits:
        said = f"All of its {len(edits):,} edits are" if edits[1:] else "Its edit is"
        said += (
            " rejected with it. A rejected edit cannot land in any winner, and no night proposes it again."
        )
    elif candidate.kind == "edit":
        said = "It cannot land in any winner, and no night proposes it again."
    else:
        said = "It leaves the queue, and cannot be approved."
    holders = [
        whole.id
        for whole in review.candidates.values()
        if candidate.id in whole.edits and whole.evidence and whole.state not in DECIDED
    ]
    if holders:
        said += f" {listed(holders)} cannot be approved with it, but can be revised without it."
    shown = " The analyst is shown your reason." if edits or candidate.kind == "edit" else ""
    return f"{said}{shown} Nothing changes on {candidate.base_branch}."


def of_revision(review: ReviewState, winner: Candidate) -> str:
    budget, evidence = review.harness.config.settings.night.budget, winner.evidence
    each = max(evidence.cost.usd or 0, evidence.base_cost.usd or 0) if evidence else 0
    dollars = f" (about ${each * budget:,.2f})" if each else ""
    return (
        f"That costs up to {counted(budget, 'rollout')}{dollars} and one more look at the holdout, since the "
        "evidence here does not speak for other files. Nothing lands until you approve the result."
    )
