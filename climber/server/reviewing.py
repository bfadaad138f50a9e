"""The pages of the queue, the candidates and the history."""

from contextlib import ExitStack
from datetime import datetime

from starlette.exceptions import HTTPException
from starlette.responses import Response

from climber.domain.candidate import Candidate
from climber.errors import SetupError
from climber.review import packets
from climber.review.queue import AttentionItem, Readiness, attention, readiness
from climber.review.state import ReviewState, open_review
from climber.server.packet_page import packet_context
from climber.server.revision_job import load_job
from climber.server.site import Visit
from climber.server.transcripts import compare
from climber.store import pages
from climber.store.agent_names import names_by_cluster
from climber.store.journal import is_busy
from climber.store.nights import load_candidates, load_decisions, load_nights
from climber.store.run_search import RunFilter, count_runs
from climber.store.scope import ALL_RUNS, Scope
from climber.util.text import one_line

_OF_CANDIDATES = ("review", "stale", "not_evaluated")
_CARDS = 10  # that say what their candidate changes. Each asks git for a diff.


def queue(visit: Visit) -> Response:
    with visit.store.read() as connection:
        counts = pages.count_runs(connection)
        if visit.scope != ALL_RUNS:
            counts = count_runs(connection, RunFilter(visit.scope))
    with ExitStack() as stack:
        try:
            review = stack.enter_context(open_review(visit.config))
        except SetupError as error:
            return visit.page("queue.html", counts=counts, review=None, items=[], job=None, why=str(error))
        everything = attention(review)
        items = _of_agent(visit, everything)
        ready = Readiness("must_wait", "A night is running.") if is_busy(review.store) else readiness(review)
        waiting = [review.candidates[item.id] for item in items if item.kind in _OF_CANDIDATES]
        cards = {candidate.id: packets.outline(review, candidate) for candidate in waiting[:_CARDS]}
    given = {"job": load_job(visit.config), "elsewhere": len(everything) - len(items)}
    return visit.page(
        "queue.html", 200, counts=counts, review=review, items=items, ready=ready, cards=cards, **given
    )


def candidates(visit: Visit) -> Response:
    if elsewhere := _for_other_agents(visit, "Candidates"):
        return elsewhere
    page, found = visit.number("page"), _candidates(visit)
    with visit.store.read() as connection:
        started = {night.number: night.started_at for night in load_nights(connection)}
    found = [candidate for candidate in found if _in_period(visit, started.get(candidate.night or 0))]
    if state := visit.query.get("state"):
        found = [candidate for candidate in found if candidate.state == state]
    found.sort(key=lambda candidate: (candidate.state != "in_review", -candidate.number))
    shown = found[(page - 1) * pages.PAGE :][: pages.PAGE]
    return visit.page("candidates.html", candidates=shown, total=len(found), page=page)


def history(visit: Visit) -> Response:
    if elsewhere := _for_other_agents(visit, "History"):
        return elsewhere
    found = {candidate.id: candidate for candidate in _candidates(visit)}
    with visit.store.read() as connection:
        nights, decided = load_nights(connection), load_decisions(connection)
        rollouts = pages.count_rollouts(connection)
    earlier = {night.number for night in nights if not _in_period(visit, night.started_at)}
    nights = [night for night in nights if night.number not in earlier]
    decided = [decision for decision in decided if _in_period(visit, decision.decided_at)]
    gated = [c for c in found.values() if c.evidence and c.night not in earlier]
    gated.sort(key=lambda c: (c.night or 0, c.number))
    return visit.page(
        "history.html", nights=nights, candidates=found, gated=gated, decisions=decided, rollouts=rollouts
    )


def candidate(visit: Visit, refusal: str | None = None) -> Response:
    with open_review(visit.config) as review:
        context = packet_context(review, packets.build_packet(review, find_candidate(review, visit)))
    return visit.page(
        "candidate.html", 409 if refusal else 200, **context, refusal=refusal, job=load_job(visit.config)
    )


def case(visit: Visit) -> Response:
    """A dev case's transcripts. For a holdout case, only the question whether to retire it."""
    case_id = visit.query.get("id", "")
    with open_review(visit.config) as review, review.store.read() as connection:
        found, split = find_candidate(review, visit), pages.split_of(connection, case_id)
        if split is None:
            raise HTTPException(404, f'There is no case "{one_line(case_id)}" in the case file.')
        pairs = packets.dev_pairs(connection, found, [case_id] if split == "dev" else [])
        compared = next(iter(compare(connection, pairs)), None)
    return visit.page("case.html", candidate=found, case_id=case_id, compared=compared, retired=False)


def retire(visit: Visit) -> Response:
    with open_review(visit.config) as review:
        found = find_candidate(review, visit)
        pair, retired = packets.open_case(review, found, visit.query.get("id", ""))
    with visit.store.read() as connection:
        [compared] = compare(connection, [pair])
    return visit.page("case.html", candidate=found, case_id=pair.case_id, compared=compared, retired=retired)


def _candidates(visit: Visit) -> list[Candidate]:
    try:
        with open_review(visit.config) as review:
            return list(review.candidates.values())
    except SetupError:  # No repository, which the queue explains.
        with visit.store.read() as connection:
            return load_candidates(connection)


def find_candidate(review: ReviewState, visit: Visit) -> Candidate:
    try:
        return review.find(visit.path["id"])
    except SetupError as error:
        raise HTTPException(404, str(error)) from error


def _of_agent(visit: Visit, items: list[AttentionItem]) -> list[AttentionItem]:
    """A cluster is of its runs' agent, and all else is of those that nights work on. No period applies."""
    if (agent := visit.scope.agent) is None or not items:
        return items
    with visit.store.read() as connection:
        improved, own = pages.improved_agents(connection), names_by_cluster(connection, Scope(agent))
    is_improved = not improved or agent in improved
    return [item for item in items if (item.id in own if item.kind == "cluster_back" else is_improved)]


def _for_other_agents(visit: Visit, section: str) -> Response | None:
    """A page that says so, where the chosen agent is not one that nights work on."""
    if visit.scope.agent is None:
        return None
    with visit.store.read() as connection:
        improved = pages.improved_agents(connection)
    if not improved or visit.scope.agent in improved:
        return None
    return visit.page("other_agents.html", section=section, improved=improved)


def _in_period(visit: Visit, moment: datetime | None) -> bool:
    """What has no time, as an edit that no night has tried, is in every period."""
    _, since, until = visit.scope
    return moment is None or ((not since or moment >= since) and (not until or moment < until))
