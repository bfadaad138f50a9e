"""The decisions that are made on a candidate's page. Each acts once, however often its form is sent."""

from collections.abc import Callable
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import Response

from climber.domain.candidate import Action, Candidate
from climber.errors import ClimberError
from climber.review import decisions
from climber.review.revisions import plan_revision
from climber.review.state import ReviewState, open_review
from climber.server import reviewing
from climber.server.revision_job import RevisionJob, load_job, start_job
from climber.server.site import Visit
from climber.store.journal import is_busy
from climber.sync import clones
from climber.util.text import digest, storable

_LEAVE_OUT = "without-"  # and an edit's id, as the name of its box
_UNDONE = "The decision was taken back."


def approve(visit: Visit) -> Response:
    def decide(found: Candidate, doubt: str | None) -> None:
        override, reason = (visit.form.get(name, "").strip() or None for name in ("override", "reason"))
        if doubt and visit.form.get("doubt") not in (None, digest(doubt)):
            raise ClimberError(f"Since you opened this page, things have changed: {doubt}. Review it again.")
        if doubt and not override:
            raise ClimberError(f"To approve {found.id} although {doubt}, give a reason.")
        clones.decide(
            visit.config, decisions.approve, found.id, override, reason, _agreed, shown=visit.form["commit"]
        )

    return _decide(visit, "approve", decide)


def reject(visit: Visit) -> Response:
    def decide(found: Candidate, _: str | None) -> None:
        clones.decide(visit.config, decisions.reject, found.id, _reason(visit))

    return _decide(visit, "reject", decide)


def rollback(visit: Visit) -> Response:
    def decide(found: Candidate, _: str | None) -> None:
        clones.decide(visit.config, decisions.rollback, found.id, _reason(visit), _agreed)

    return _decide(visit, "rollback", decide)


def reopen(visit: Visit) -> Response:
    def decide(found: Candidate, _: str | None) -> None:
        clones.decide(visit.config, decisions.reopen, found.id, _typed(visit) or _UNDONE)

    return _decide(visit, "reopen", decide)


def dismiss(visit: Visit) -> Response:
    with open_review(visit.config) as review:
        concern = next((concern for concern in review.concerns if concern.id == visit.path["id"]), None)
    if concern is None:
        raise HTTPException(404, "No such doubt is waiting.")
    if not concern.settled:
        clones.decide(visit.config, decisions.reject, concern.id, _reason(visit))
    return visit.go_to("/")


def revise(visit: Visit) -> Response:
    """Starts the work, and leads to the page of its progress."""
    without = sorted(name.removeprefix(_LEAVE_OUT) for name in visit.form if name.startswith(_LEAVE_OUT))
    try:
        with open_review(visit.config) as review:
            found, job = reviewing.find_candidate(review, visit), load_job(visit.config)
            is_same = job and (job.winner_id, job.without) == (found.id, without)
            if not (job and is_same and (job.state == "running" or job.result_id)):
                _check_shown(visit, found)
                if not without:
                    raise ClimberError("Tick the box of each edit to leave out.")
                if is_busy(review.store) or (job and job.state == "running"):
                    raise ClimberError("A night or a revision is already running. Wait for it to end.")
                plan_revision(review, found.id, without)
                start_job(visit.config, RevisionJob(found.id, without))
    except ClimberError as error:
        return reviewing.candidate(visit, str(error))
    return visit.go_to(f"/candidates/{quote(found.id)}/revision")


def revision(visit: Visit) -> Response:
    with open_review(visit.config) as review:
        found, job = reviewing.find_candidate(review, visit), load_job(visit.config)
    if job is None or job.winner_id != found.id:
        return visit.go_to(f"/candidates/{quote(found.id)}")
    return visit.page(
        "revision.html", candidate=found, job=job, result=review.candidates.get(job.result_id or "")
    )


def _decide(visit: Visit, action: Action, decide: Callable[[Candidate, str | None], object]) -> Response:
    """A refusal is shown on the candidate's page, with what was typed."""
    with open_review(visit.config) as review:
        found = reviewing.find_candidate(review, visit)
        # No reason lifts a veto.
        doubt = None if review.veto(found) else decisions.doubt_about(review, found)
    try:
        _check_shown(visit, found)
        if not _is_repeat(visit, review, found, action):
            decide(found, doubt)
    except ClimberError as error:
        return reviewing.candidate(visit, str(error))
    return visit.go_to(f"/candidates/{quote(found.id)}")


def _is_repeat(visit: Visit, review: ReviewState, found: Candidate, action: Action) -> bool:
    """Whether this very form made the candidate's last decision, as the second click of two has."""
    last = next((made for made in reversed(review.decisions) if made.candidate_id == found.id), None)
    if last is None or (last.action, last.decided_at) != (action, found.decided_at):
        return False
    return _typed(visit) in ("", last.reason)


def _check_shown(visit: Visit, found: Candidate) -> None:
    if visit.form.get("commit") != (found.commit or ""):
        raise ClimberError(f"{found.id} is not at the commit that you were shown. Review it again.")


def _typed(visit: Visit) -> str:
    return storable(visit.form.get("override", "").strip() or visit.form.get("reason", "").strip())


def _reason(visit: Visit) -> str:
    if not (reason := _typed(visit)):
        raise ClimberError("Give a reason, for whoever reads the record later.")
    return reason


def _agreed(question: str) -> None:
    """Sending the form was the answer."""
