"""Approve, reject, roll back and reopen. Only these move the base branch, and only a person calls them."""

from collections.abc import Callable
from datetime import UTC, datetime

from climber.domain.candidate import VETOED, Action, Candidate, Decision
from climber.errors import ClimberError, SetupError
from climber.repo.edits import changes_of, find_veto, span_of
from climber.repo.landing import commit_change, holds, landed
from climber.review import prose
from climber.review.blocks import Items, as_plain
from climber.review.state import ReviewState
from climber.store import transitions
from climber.store.candidates import CandidateStore
from climber.store.nights import add_decision, load_decisions, save_concerns
from climber.util.text import one_line, storable

# Is told what is about to happen, and raises to stop it.
Confirm = Callable[[str], None]


def approve(
    review: ReviewState,
    candidates: CandidateStore,
    name: str,
    override: str | None,
    reason: str | None,
    confirm: Confirm,
    shown: str | None = None,
) -> Decision:
    """Lands exactly the commit that was evaluated, with a merge commit, unless another was `shown`."""
    override, reason = _reason(override, "--override"), _reason(reason, "--reason")
    harness, candidate = review.harness, review.find(name)
    if shown not in (None, candidate.commit):
        raise ClimberError(f"{candidate.id} is not at the commit that you were shown. Review it again.")
    doubt = _check_approvable(review, candidate, override)
    assert candidate.commit
    why = override or reason or prose.summary(candidate)
    confirm(f"Merge {candidate.id} ({candidate.commit[:10]}) into {harness.base_branch}?")
    message = [
        f"Merge {candidate.id}: {one_line(candidate.title, 100)}\n",
        f"{_described(review, candidate)}\n",
        prose.summary(candidate),
        *([f"Approved although {doubt}: {override}"] if doubt else filter(None, [override or reason])),
        f"\nEvaluated-commit: {candidate.commit}" if candidate.evidence else "",
    ]
    repository, parents = harness.repository, [harness.base.commit, candidate.commit]
    commit = commit_change(repository, parents, *span_of(repository, candidate), "\n".join(message))
    return _land(review, candidates, _decision(review, candidate, "approve", why, doubt is not None, commit))


def reject(review: ReviewState, candidates: CandidateStore, name: str, reason: str) -> Decision:
    """Turns down a candidate, or an analyst's doubt about a grader or case."""
    why = _reason(reason, "--reason")
    assert why
    if concern := next((c for c in review.concerns if c.id == name and not c.settled), None):
        who = review.harness.repository.identity()
        decision, concern.settled = Decision(name, "reject", who, datetime.now(UTC), why), True
        with review.store.write() as connection:
            save_concerns(connection, [concern])
            add_decision(connection, decision)
        return decision
    candidate = review.find(name)
    if candidate.state == "approved":
        whole = review.decided_with(candidate)
        raise SetupError(f"{candidate.id} has landed. Undo that with `climber rollback {whole.id}`.")
    if candidate.state in VETOED or not candidate.commit:
        raise SetupError(f"{candidate.id} is already {prose.state(candidate)}.")
    # To turn down a rewrite's wording is not to turn down the edits behind it.
    return candidates.record(
        _decision(review, candidate, "reject", why), [] if candidate.is_rewrite else None
    )


def rollback(
    review: ReviewState, candidates: CandidateStore, name: str, reason: str | None, confirm: Confirm
) -> Decision:
    """Adds a commit that takes the candidate's changes out again. Later changes stay."""
    why = _reason(reason, "--reason") or "no reason was given"
    harness, candidate = review.harness, review.find(name)
    if candidate.state != "approved":
        raise SetupError(f"{candidate.id} is {prose.state(candidate)}, so there is nothing to roll back.")
    if (whole := review.decided_with(candidate)) is not candidate:
        raise SetupError(f"{candidate.id} landed as part of {whole.id}. Use `climber rollback {whole.id}`.")
    undone = [change.undone for change in changes_of(harness.repository, candidate)]
    if holds(harness.repository, harness.base.commit, undone):
        raise SetupError(
            f"{harness.base_branch} does not have {candidate.id}'s changes, so there is nothing to undo. "
            f"If it was approved in another clone, pull {harness.base_branch} first."
        )
    confirm(f"Revert {candidate.id} on {harness.base_branch}?")
    message = f"Roll back {candidate.id}: {one_line(candidate.title, 56)}\n\nReason: {why}"
    fork, own = span_of(harness.repository, candidate)
    commit = commit_change(harness.repository, [harness.base.commit], own, fork, message)
    return _land(review, candidates, _decision(review, candidate, "rollback", why, landing=commit))


def reopen(review: ReviewState, candidates: CandidateStore, name: str, reason: str) -> Decision:
    """Takes back a rejection, a rollback or a drop. It lands nothing, and an edit's own rejection stands."""
    why, candidate, repository = _reason(reason, "--reason"), review.find(name), review.harness.repository
    assert why
    if (candidate.kind, candidate.state) == ("edit", "dropped") and not review.staleness(candidate):
        return candidates.record(_decision(review, candidate, "reopen", why), [])
    if candidate.state not in VETOED:
        others = review.veto(candidate) or "Only a rejection, a rollback or a dropped edit can be taken back."
        raise SetupError(f"{candidate.id} is {candidate.state.replace('_', ' ')}. {others}")
    parts = (edit for edit in review.edits_of(candidate) if edit.state in VETOED and edit is not candidate)
    edits = [edit.id for edit in parts if review.decided_with(edit) is not edit]
    gated = (c for c in reversed(candidates.by_id.values()) if c.evidence and c.state != "approved")
    vetoes = ((c, find_veto(repository, c, review.candidates)) for c in gated)
    latest = next((c for c, veto in vetoes if veto and veto.id in (candidate.id, *edits)), None)
    decision = candidates.record(_decision(review, candidate, "reopen", why), edits)
    # The winner that was set aside because of the rejection awaits review again.
    if latest and latest.state == "superseded" and not find_veto(repository, latest, candidates.by_id):
        transitions.decide(latest, "in_review", f"{candidate.id} was reopened", "reopen", decision.decided_at)
        candidates.save(latest)
    return decision


def doubt_about(review: ReviewState, candidate: Candidate) -> str | None:
    """Why approving this candidate would need an override, if it would."""
    evidence = candidate.evidence
    if stale := review.staleness(candidate):
        return f"its evidence is stale: {stale}" if evidence else f"it is stale: {stale}"
    if evidence is None:
        return "it has not met the gate"
    if evidence.breaches:
        return "; ".join(evidence.breaches)
    if not review.accepts(candidate):
        if review.accept == "suite" and evidence.suite:
            return (
                f"its verdict is {evidence.verdict}, and on the holdout's own cases {evidence.suite.verdict}"
            )
        return f"its verdict is {evidence.verdict}"
    return None if candidate.state == "in_review" else f"it is {prose.state(candidate)}"


def _described(review: ReviewState, candidate: Candidate) -> str:
    """What it changes, for the merge commit. The remote sees that, so it is made from the public diff."""
    repository, edits = review.harness.repository, review.edits_of(candidate)
    diff = repository.diff(*span_of(repository, candidate), context=0, public=True)
    titles = Items([f"{edit.id}: {edit.title}" for edit in edits] if edits[1:] else [])
    return as_plain([prose.what_changes(candidate, edits, diff), titles], width=72)


def _check_approvable(review: ReviewState, candidate: Candidate, override: str | None) -> str | None:
    if veto := review.veto(candidate):
        raise SetupError(veto)
    if candidate.state == "approved" or not candidate.commit:
        raise SetupError(f"{candidate.id} cannot be approved: it is {prose.state(candidate)}.")
    again = f"`climber evaluate {candidate.id}`"
    if not review.harness.repository.resolve(candidate.commit):
        raise ClimberError(f"{candidate.id}'s commit is not in this repository. Fetch {candidate.branch}.")
    if review.has_moved(candidate):
        raise ClimberError(
            f"{candidate.id} is stale: {review.staleness(candidate)}, and only the commit that Climber has "
            f"seen can be approved. Evaluate the branch as it is now: {again}."
        )
    doubt = doubt_about(review, candidate)
    if doubt and not override:
        fresh = f"For new evidence, merge {review.harness.base_branch} into its branch and run {again}. "
        way = fresh if review.staleness(candidate) else ""
        if (
            not (way or review.accepts(candidate))
            and candidate.evidence
            and candidate.evidence.is_accepted("suite")
        ):
            way = f"{prose.HOW_TO_ACCEPT_SUITE} "
        raise SetupError(
            f"{candidate.id} was not approved, since {doubt}. {way}"
            'To approve it anyway, add --override "REASON".'
        )
    return doubt


def _land(review: ReviewState, candidates: CandidateStore, decision: Decision) -> Decision:
    """Moves the base branch and records the decision: both, or neither."""
    harness, commit = review.harness, str(decision.landed_commit)
    with landed(harness.repository, harness.base_branch, harness.base.commit, commit):
        try:
            return candidates.record(decision)
        except (ClimberError, OSError, KeyboardInterrupt):  # It may have failed after storing the decision.
            with review.store.read() as connection:
                stored = [each for each in load_decisions(connection) if each.landed_commit == commit]
            if not stored:
                raise
            return stored[0]


def _decision(
    review: ReviewState,
    candidate: Candidate,
    action: Action,
    why: str,
    overridden: bool = False,
    landing: str | None = None,
) -> Decision:
    who = review.harness.repository.identity()
    return Decision(candidate.id, action, who, datetime.now(UTC), why, overridden, candidate.commit, landing)


def _reason(text: str | None, flag: str) -> str | None:
    if text is not None and not text.strip():
        raise SetupError(f"{flag} is empty. Say why, for whoever reads the record later.")
    return text and storable(text.strip())
