"""The pages of runs. They need no repository."""

from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, Response

from climber.domain.run import Run
from climber.errors import SetupError
from climber.server import labelling
from climber.server.outlines import outline
from climber.server.site import Visit
from climber.server.titles import add_titles
from climber.server.transcripts import TranscriptView
from climber.store import Connection, pages, run_search
from climber.store.clusters import load_findings
from climber.store.holdout import outside_holdout
from climber.store.run_search import RunFilter
from climber.store.runs import load_runs
from climber.util.phrases import phrase_pattern
from climber.util.text import one_line

_ERRORS = 15  # that the filter offers


def runs(visit: Visit) -> Response:
    scope, wanted = visit.scope, read_filter(visit)
    with visit.store.read() as connection:
        listing = list_runs(visit, connection, wanted)
        choices = {
            "tools": run_search.list_tools(connection, scope),
            "errors": run_search.common_errors(connection, scope, _ERRORS),
            "clusters": pages.cluster_titles(connection, scope),
        }
        counts = pages.count_runs(connection) | {"undated": run_search.count_undated(connection, scope)}
    return visit.page("runs.html", 200, counts=counts, **listing, **choices)


def read_filter(visit: Visit) -> RunFilter:
    query = visit.query
    given = {name: query.get(name, "").strip() or None for name in ("outcome", "origin", "error", "cluster")}
    try:
        return RunFilter(
            visit.scope, query.get("q"), tool=query.get("tool"), sort=query.get("sort", "newest"), **given
        )
    except SetupError as error:
        raise HTTPException(400, str(error)) from error


def list_runs(visit: Visit, connection: Connection, wanted: RunFilter) -> dict[str, object]:
    """What the table of runs needs."""
    page = visit.number("page")
    total, run_ids = run_search.find_runs(connection, wanted, pages.PAGE, (page - 1) * pages.PAGE)
    rows = run_search.describe_runs(connection, run_ids, wanted)
    add_titles(rows)
    return {"runs": rows, "total": total, "page": page}


def run(visit: Visit) -> Response:
    page, text = visit.number("page"), (read_filter(visit).text or "").strip()
    with visit.store.read() as connection:
        found = _run(connection, visit.path["id"])
        findings = load_findings(connection, [found.run_id])
        [row] = run_search.describe_runs(connection, [found.run_id], RunFilter())
        given = labelling.run_context(visit, connection, found.run_id)
        given |= {"cluster": pages.cluster_of(connection, found.run_id), "summary": row, "page": page}
    transcript = TranscriptView(found, findings, pattern := phrase_pattern(text) if text else None)
    given |= {"transcript": transcript, "outline": outline(transcript, page), "pattern": pattern}
    return visit.page("run.html", 200, **given)


def step(visit: Visit) -> Response:
    """The whole of a step that its page cuts short."""
    with visit.store.read() as connection:
        steps = {
            str(position): step for position, step in enumerate(_run(connection, visit.path["id"]).steps)
        }
    if (found := steps.get(visit.path["position"])) is None:
        raise HTTPException(404, "This run has no such step.")
    return PlainTextResponse("\n\n".join(filter(None, [found.input, found.output])))


def _run(connection: Connection, run_id: str) -> Run:
    if not outside_holdout(connection, [run_id]):
        raise HTTPException(
            403,
            "This run is of a holdout case, which stays unseen. A candidate's page can open the case, and "
            "that retires it to dev.",
        )
    for found in load_runs(connection, [run_id]):
        return found
    raise HTTPException(404, f'There is no run "{one_line(run_id)}".')
