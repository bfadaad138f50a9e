"""The pages of clusters. They need no repository."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import Response

from climber import analysis
from climber.domain.finding import OTHER
from climber.server import labelling
from climber.server.browsing import list_runs, read_filter
from climber.server.site import Visit
from climber.server.transcripts import TranscriptView
from climber.store import Connection, cluster_pages, pages, run_search
from climber.store import clusters as stored
from climber.store.checks import kept_question
from climber.store.curation import load_merges
from climber.store.pages import PageRow
from climber.store.runs import load_runs
from climber.store.scope import ALL_RUNS, Scope
from climber.util.text import listed, one_line, storable

_DETAILS = 3
# Each sorts the highest value first, and leaves ties in the order of importance.
_SORTS: dict[str, Callable[[PageRow], float]] = {
    "importance": lambda row: 0,
    "runs": lambda row: row["runs"],
    "share": lambda row: row["share"],
    "growth": lambda row: row["periods"].change if row["periods"] else -1,
}


def clusters(visit: Visit) -> Response:
    page, scope, sort = visit.number("page"), visit.scope, visit.query.get("sort", "importance")
    if sort not in _SORTS:
        choices = listed(list(_SORTS), "or")
        raise HTTPException(400, f'Clusters cannot be sorted by "{one_line(sort)}". Choose {choices}.')
    with visit.store.read() as connection:
        found = [row for row in cluster_pages.list_clusters(connection, scope) if row["runs"]]
        states = Counter(row["state"] for row in found if row["id"] != OTHER)
        if state := visit.query.get("state"):
            found = [row for row in found if row["state"] == state and row["id"] != OTHER]
        found.sort(key=lambda row: (row["id"] == OTHER, -_SORTS[sort](row)))
        shown = found[(page - 1) * pages.PAGE :][: pages.PAGE]
        given = {
            "days": cluster_pages.count_days(connection, [row["id"] for row in shown], scope),
            "outcomes": stored.count_outcomes(connection, scope),
            "unread": pages.count_unanalyzed(connection),
            "undated": run_search.count_undated(connection, scope),
        }
    return visit.page(
        "clusters.html", 200, clusters=shown, total=len(found), page=page, states=states, **given
    )


def cluster(visit: Visit) -> Response:
    scope = visit.scope
    with visit.store.read() as connection:
        if merged_into := load_merges(connection).get(visit.path["id"]):
            return visit.go_to(f"/clusters/{quote(merged_into)}")
        found = _cluster(connection, visit.path["id"], scope)
        given = list_runs(visit, connection, replace(read_filter(visit), cluster=found["id"]))
        [days] = cluster_pages.count_days(connection, [found["id"]], scope).values()
        given |= {"days": days, "edits": pages.edits_for(connection, found["id"])}
        given |= labelling.cluster_context(visit, connection, found)
        given["account"] = (
            _account(connection, found, scope) if found["runs"] and found["id"] != OTHER else None
        )
    return visit.page("cluster.html", 200, cluster=found, **given)


def analyze(visit: Visit) -> Response:
    analysis.analyze(visit.config, visit.store)
    return visit.go_to("/clusters")


def mute(visit: Visit) -> Response:
    if not (reason := visit.form.get("reason", "").strip()):
        raise HTTPException(400, "Nothing was changed. Say why this cluster should get no edits.")
    return _set_muted(visit, storable(reason))


def unmute(visit: Visit) -> Response:
    return _set_muted(visit, None)


def _account(connection: Connection, row: PageRow, scope: Scope) -> dict[str, object]:
    """Why its runs fail, how well that tells them from the passes, and one of each to compare."""
    own = scope if scope.agent is not None else scope._replace(agent=row["agent"] or "")
    [record] = stored.load_clusters(connection, only=row["id"])
    failed, passed, is_same = cluster_pages.find_contrast(connection, row["id"], scope, row["tool"])
    findings = stored.load_findings(connection, filter(None, [failed, passed]))
    views = {
        run.run_id: TranscriptView(run, [finding for finding in findings if finding.run_id == run.run_id])
        for run in load_runs(connection, list(filter(None, [failed, passed])))
    }
    return {
        "rules": stored.rules_of(connection, record),
        "check": kept_question(connection, row["id"]),
        "details": cluster_pages.common_details(connection, row["id"], scope, _DETAILS),
        "seen": stored.count_symptom(connection, record, own),
        "outcomes": stored.count_outcomes(connection, own),
        "failed": views.get(failed or ""),
        "passed": views.get(passed or ""),
        "is_same_case": is_same,
    }


def _set_muted(visit: Visit, reason: str | None) -> Response:
    with visit.store.read() as connection:
        cluster_id = _cluster(connection, visit.path["id"], ALL_RUNS)["id"]
    with visit.store.write() as connection:
        stored.mute(connection, cluster_id, reason)
    return visit.go_to(f"/clusters/{quote(cluster_id)}")


def _cluster(connection: Connection, cluster_id: str, scope: Scope) -> PageRow:
    for found in cluster_pages.list_clusters(connection, scope):
        if found["id"] == cluster_id:
            return found
    raise HTTPException(404, f'No cluster with the id "{one_line(cluster_id)}" has any runs.')
