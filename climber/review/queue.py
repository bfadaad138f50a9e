"""What needs a person, and whether a night may start."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from climber.domain.candidate import Candidate
from climber.domain.night import SMALLEST_NIGHT, NightEnding
from climber.review import prose
from climber.review.revisions import open_offer
from climber.review.state import ReviewState
from climber.store import clusters
from climber.store.summaries import sources_of_work
from climber.store.usage import month_left
from climber.util.text import digest, one_line


@dataclass(frozen=True)
class AttentionItem:
    kind: Literal["cluster_back", "review", "stale", "revise", "concern", "night_failed", "not_evaluated"]
    id: str
    summary: str
    command: str  # what to type next


@dataclass(frozen=True)
class Readiness:
    state: Literal["may_run", "must_wait", "needs_person"]
    reason: str
    stop_reason: NightEnding | None = None  # what a night would stop with, at once
    only_gathers: bool = False  # the search has nothing to try, but a winner could do with more evidence


def attention(review: ReviewState) -> list[AttentionItem]:
    """The most urgent first."""
    items = _come_back(review)
    for candidate in review.in_review():
        if stale := review.staleness(candidate):
            summary = f"{candidate.title}. Its evidence is stale: {stale}."
            items.append(AttentionItem("stale", candidate.id, summary, f"climber review {candidate.id}"))
        else:
            summary = f"{candidate.title}. {prose.summary(candidate)}"
            summary += f" {prose.WILL_GATHER}" if review.could_settle(candidate) else ""
            items.append(AttentionItem("review", candidate.id, summary, f"climber review {candidate.id}"))
    if offer := open_offer(review):
        items.append(AttentionItem("revise", offer.winner_id, offer.summary, offer.command))
    for concern in review.concerns:
        if not concern.settled:
            where = f" in cluster {concern.cluster_id}" if concern.cluster_id else ""
            summary = f"A grader or case is in doubt{where}: {one_line(concern.text, 4000)}"
            items.append(
                AttentionItem("concern", concern.id, summary, f'climber reject {concern.id} --reason "TEXT"')
            )
    if review.nights and (last := review.nights[-1]).stop_reason == "failed":
        items.append(
            AttentionItem("night_failed", str(last.number), last.error or "It failed.", "climber doctor")
        )
    for edit in review.candidates.values():
        if edit.state == "open" and edit.kind == "edit" and edit.night is None:
            summary = f"{edit.title}. {prose.summary(edit)}"
            items.append(AttentionItem("not_evaluated", edit.id, summary, f"climber review {edit.id}"))
    return items


def readiness(review: ReviewState) -> Readiness:
    """It does not look for a night that is running: whoever starts one holds the lock already."""
    settings = review.harness.config.settings
    last = next((night for night in reversed(review.nights) if night.kind != "check"), None)
    with review.store.read() as connection:
        left = month_left(connection, settings.month)
    if spent := left.exhausted or ("rollouts are all but" if left.rollouts < SMALLEST_NIGHT else None):
        return Readiness("must_wait", f"This month's {spent} spent; see [month].", "monthly_budget")
    if last and not last.ended_at:
        return Readiness("may_run", f"Night {last.number} is unfinished, and will resume.")
    if winner := awaiting_review(review):
        reason = f"The confirmed winner {winner.id} awaits review: `climber review {winner.id}`."
        return Readiness("needs_person", reason, "awaiting_review")
    if unpushed := _approved_elsewhere(review):
        base = review.harness.base_branch
        reason = f"{unpushed.id} was approved, but its merge is not on {base} here. Push or pull {base}."
        return Readiness("needs_person", reason, "awaiting_review")
    recent = (
        last and last.ended_at and datetime.now(UTC) - last.ended_at < timedelta(settings.night.expiry_days)
    )
    exhausted = last and last.kind == "nightly" and last.stop_reason == "nothing_to_try"
    if last and recent and exhausted and last.inputs == inputs(review):
        if last.winner and (undecided := next(filter(review.could_settle, review.in_review()), None)):
            return Readiness("may_run", f"More evidence could settle {undecided.id}.", only_gathers=True)
        reason = (
            f"Night {last.number} left nothing to try, and no traces, cases, files or settings have changed."
        )
        return Readiness("must_wait", reason, "nothing_to_try")
    return Readiness("may_run", "There may be something to try.")


def awaiting_review(review: ReviewState) -> Candidate | None:
    wins = (c for c in review.in_review() if c.edits and review.accepts(c))
    return next((winner for winner in wins if not review.staleness(winner)), None)


def inputs(review: ReviewState) -> str:
    """Changes with anything that could give a night new work."""
    config = review.harness.config
    with review.store.read() as connection:
        stored = sources_of_work(connection)
    cases, sides = (p.read_bytes() if p.is_file() else b"" for p in (config.cases_path, config.sides_path))
    open_edits = [c.id for c in review.candidates.values() if c.state == "open"]
    return digest(
        review.harness.base.commit,
        config.settings.model_dump(mode="json", exclude_defaults=True, exclude={"share"}),
        hashlib.sha256(cases + sides).hexdigest(),
        stored,
        open_edits,
        len(review.decisions),
    )


def _approved_elsewhere(review: ReviewState) -> Candidate | None:
    """A night would pay to find again what has landed in another clone."""
    harness = review.harness
    since = datetime.now(UTC) - timedelta(harness.config.settings.night.expiry_days)
    for decision in review.decisions:
        candidate, landed = review.candidates.get(decision.candidate_id), decision.landed_commit
        if not (candidate and landed and candidate.state == "approved" and decision.decided_at > since):
            continue
        unchanged = candidate.base_files == harness.base_files
        if unchanged and harness.repository.merge_base(harness.base.commit, landed) != landed:
            return candidate
    return None


def _come_back(review: ReviewState) -> list[AttentionItem]:
    with review.store.read() as connection:
        # Loading the clusters of a large store takes far longer than asking whether any is back.
        is_any = connection.execute("FROM clusters WHERE state = 'back' LIMIT 1").fetchall()
        back = clusters.attention(connection) if is_any else []
    promoted = [
        review.candidates.get(d.candidate_id) for d in reversed(review.decisions) if d.action == "approve"
    ]
    items = []
    for cluster in back:
        fixes = (
            c
            for c in promoted
            if c and c.state == "approved" and cluster.id in {e.cluster_id for e in review.edits_of(c)}
        )
        fix = next(fixes, None)
        summary = f"{cluster.title}. It is back in runs made after {fix.id if fix else 'its fix'} landed."
        command = f"climber rollback {fix.id}" if fix else f"climber clusters {cluster.id}"
        items.append(AttentionItem("cluster_back", cluster.id, summary, command))
    return items
