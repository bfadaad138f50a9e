"""Labels on the site: a run's form, the queue, and the renaming and merging of clusters."""

from collections.abc import Mapping
from urllib.parse import quote, urlencode

from starlette.exceptions import HTTPException
from starlette.responses import Response

from climber import analysis
from climber.analysis import labelling
from climber.domain.finding import OTHER
from climber.domain.label import Label
from climber.errors import SetupError
from climber.server.site import Visit
from climber.store import Connection, curation, labels, pages
from climber.store.label_queue import REASONS, QueuedRun, queue_runs

_PREVIEWED = 5  # runs of the queue
_SKIPPED = 100  # that an address remembers
_CHOICES = 300  # clusters in a menu


def overview(visit: Visit) -> Response:
    page, scope = visit.number("page"), visit.scope
    with visit.store.read() as connection:
        waiting, queued = queue_runs(connection, _PREVIEWED, scope)
        rows, agreement = labels.list_labels(connection, scope), labels.measure_agreement(connection, scope)
        shown = rows[(page - 1) * pages.PAGE :][: pages.PAGE]
        inputs = labels.load_inputs(connection, [*(r.run_id for r in queued), *(r["run_id"] for r in shown)])
    said = [(found, labelling.describe_agreement(found)) for found in agreement]
    given = {"waiting": waiting, "queued": queued, "agreement": said, "inputs": inputs}
    return visit.page("labels.html", 200, labels=shown, total=len(rows), page=page, **given)


def next_run(visit: Visit) -> Response:
    skipped = visit.query.get("skip", "").split()[-_SKIPPED:]
    with visit.store.read() as connection:
        _, queued = queue_runs(connection, 1, visit.scope, skipped, visit.query.get("first", ""))
    if not queued:
        return visit.go_to("/labels")
    [run] = queued
    state = {
        "queue": run.reason,
        "alike": run.alike,
        "skip": " ".join(skipped),
        "last": visit.query.get("last"),
    }
    return visit.go_to(_address(f"/runs/{quote(run.run_id)}", state))


def run_context(visit: Visit, connection: Connection, run_id: str) -> dict[str, object]:
    """What label.html needs on a run's page."""
    last = visit.query.get("last", "")
    said = labels.load_labels(connection, [run_id, last])
    is_analyzed, agent, _ = curation.placement(connection, run_id)
    label = said.get(run_id, Label(run_id))
    choices = _clusters_of(connection, agent, label.cluster_id) if is_analyzed and visit.token else None
    reason = visit.query.get("queue")
    queued = QueuedRun(run_id, reason, visit.number("alike")) if reason in REASONS else None
    return {"label": label, "cluster_choices": choices, "queued": queued, "last_label": said.get(last)}


def label(visit: Visit) -> Response:
    form = visit.form
    with visit.store.write() as connection:
        done = labelling.label_run(connection, visit.config, visit.path["id"], **_changes(form))
    if form.get("then") == "case":
        return visit.go_to(f"/runs/{quote(done.run_id)}/case")
    state: dict[str, object] = {name: form.get(name) for name in ("queue", "alike", "skip", "page")}
    if form.get("queue") and (outcome := form.get("outcome")):
        turn = "first" if outcome == "none" else "last"  # An undone label's run is served again.
        return visit.go_to(_address("/labels/next", {"skip": form.get("skip"), turn: done.run_id}))
    place = f"#step-{labelling.parse_step(form['mark'])}" if "mark" in form else ""
    return visit.go_to(_address(f"/runs/{quote(done.run_id)}", state) + place)


def cluster_context(visit: Visit, connection: Connection, cluster: Mapping[str, str]) -> dict[str, object]:
    """What curation.html needs on a cluster's page."""
    others = _clusters_of(connection, cluster["agent"]) if visit.token else []
    return {
        "merged": curation.merged_into(connection, cluster["id"]),
        "cluster_choices": [other for other in others if other.id != cluster["id"]],
    }


def rename(visit: Visit) -> Response:
    with visit.store.write() as connection:
        key = labelling.rename_cluster(
            connection, visit.config, visit.path["id"], visit.form.get("title", "")
        )
    return visit.go_to(f"/clusters/{quote(key)}")


def merge(visit: Visit) -> Response:
    if not (into := visit.form.get("into")):
        raise SetupError("Choose the cluster to merge it into.")
    with visit.store.write() as connection:
        key = labelling.merge_clusters(connection, visit.path["id"], into)
    return visit.go_to(f"/clusters/{quote(key)}")


def unmerge(visit: Visit) -> Response:
    key = visit.path["id"]
    with visit.store.write() as connection:
        curation.unmerge(connection, key)
    is_shown = any(cluster.id == key for cluster in analysis.analyze(visit.config, visit.store))
    return visit.go_to(f"/clusters/{quote(key)}" if is_shown else "/clusters")


def _changes(form: Mapping[str, str]) -> labelling.LabelChanges:
    """The form holds the whole label, and the button that was pressed outranks its fields."""
    if "clear" in form:
        return labelling.TAKEN_BACK
    changes: labelling.LabelChanges = {"note": form["note"]} if "note" in form else {}
    match form.get("outcome"):
        case "pass":
            return changes | {"outcome": "pass"}
        case "none":
            return changes | {"outcome": None}
        case "fail":
            changes["outcome"] = "fail"
        case None:
            pass
        case _:
            raise HTTPException(400, 'The outcome should be "pass", "fail" or "none".')
    if (step := form.get("mark", form.get("step"))) is not None:
        changes["position"] = labelling.parse_step(step.strip()) if step.strip() else None
    if "cluster" in form:
        changes["cluster_id"] = form["cluster"] or None
    return changes


def _clusters_of(
    connection: Connection, agent: str | None, also: str | None = None
) -> list[curation.NamedCluster]:
    own = [found for found in curation.load_named(connection) if found.agent == agent and found.id != OTHER]
    return [found for at, found in enumerate(own) if at < _CHOICES or found.id == also]


def _address(path: str, query: Mapping[str, object]) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{path}?{given}" if given else path
