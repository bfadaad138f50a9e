"""The pages of clusters, runs and events. They need no repository."""

from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, Response

from climber import analysis
from climber.domain.run import Run
from climber.server import labelling, transcripts
from climber.server.site import Visit, go_to
from climber.store import Connection, pages
from climber.store import clusters as stored
from climber.store.curation import load_merges
from climber.store.holdout import outside_holdout
from climber.store.runs import load_runs
from climber.util.text import one_line, storable


def clusters(visit: Visit) -> Response:
    page = visit.number("page")
    with visit.store.read() as connection:
        found = pages.list_clusters(connection)
        shown = found[(page - 1) * pages.PAGE :][: pages.PAGE]
        days = pages.count_days(connection, [cluster["id"] for cluster in shown])
        outcomes, unread = stored.count_outcomes(connection), pages.count_unanalyzed(connection)
    return visit.page(
        "clusters.html",
        clusters=shown,
        total=len(found),
        page=page,
        days=days,
        outcomes=outcomes,
        unread=unread,
    )


def cluster(visit: Visit) -> Response:
    page = visit.number("page")
    with visit.store.read() as connection:
        if merged_into := load_merges(connection).get(visit.path["id"]):
            return visit.go_to(f"/clusters/{quote(merged_into)}")
        found = _cluster(connection, visit.path["id"])
        curating = labelling.cluster_context(visit, connection, found)
        total, rows = pages.find_runs(connection, {"cluster": found["id"]}, page)
        [days] = pages.count_days(connection, [found["id"]]).values()
        edits = pages.edits_for(connection, found["id"])
    return visit.page(
        "cluster.html", cluster=found, runs=rows, total=total, page=page, days=days, edits=edits, **curating
    )


def analyze(visit: Visit) -> Response:
    analysis.analyze(visit.config, visit.store)
    return go_to("/clusters")


def mute(visit: Visit) -> Response:
    if not (reason := visit.form.get("reason", "").strip()):
        raise HTTPException(400, "Nothing was changed. Say why this cluster should get no edits.")
    return _set_muted(visit, storable(reason))


def unmute(visit: Visit) -> Response:
    return _set_muted(visit, None)


def runs(visit: Visit) -> Response:
    page = visit.number("page")
    with visit.store.read() as connection:
        total, rows = pages.find_runs(connection, visit.query, page)
        counts = pages.count_runs(connection)
    return visit.page("runs.html", runs=rows, total=total, page=page, counts=counts)


def run(visit: Visit) -> Response:
    with visit.store.read() as connection:
        found = _run(connection, visit.path["id"])
        findings = stored.load_findings(connection, [found.run_id])
        its_cluster = pages.cluster_of(connection, found.run_id)
        label = labelling.run_context(visit, connection, found.run_id)
    page = visit.number("page")
    return visit.page(
        "run.html",
        transcript=transcripts.TranscriptView(found, findings),
        cluster=its_cluster,
        page=page,
        **label,
    )


def step(visit: Visit) -> Response:
    """The whole of a step that its page cuts short."""
    with visit.store.read() as connection:
        steps = {
            str(position): step for position, step in enumerate(_run(connection, visit.path["id"]).steps)
        }
    if (found := steps.get(visit.path["position"])) is None:
        raise HTTPException(404, "This run has no such step.")
    return PlainTextResponse("\n\n".join(filter(None, [found.input, found.output])))


def _set_muted(visit: Visit, reason: str | None) -> Response:
    with visit.store.read() as connection:
        cluster_id = _cluster(connection, visit.path["id"])["id"]
    with visit.store.write() as connection:
        stored.mute(connection, cluster_id, reason)
    return go_to(f"/clusters/{quote(cluster_id)}")


def _cluster(connection: Connection, cluster_id: str) -> pages.PageRow:
    for found in pages.list_clusters(connection):
        if found["id"] == cluster_id:
            return found
    raise HTTPException(404, f'No cluster with the id "{one_line(cluster_id)}" has any runs.')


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
