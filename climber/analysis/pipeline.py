"""One pass of analysis: read the runs that changed, then cluster."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from climber.analysis.by_label import update_label_findings
from climber.analysis.clustering import update_clusters
from climber.analysis.detectors import Detectors
from climber.analysis.rules import update_rules
from climber.config import Config
from climber.domain.finding import OTHER, Cluster, Finding
from climber.store import Connection, Store
from climber.store.agents import count_rollouts_with
from climber.store.clusters import load_clusters
from climber.store.findings import drop_runs, load_outlines, mean_steps, prune, save_findings, survey
from climber.store.replies import in_batches
from climber.store.sealing import seal_runs

if TYPE_CHECKING:
    from climber.models import Models

_OUTLINED_STEPS = 250_000  # in memory at once. Each batch scans all steps, so fewer batches are faster
_WHOLE_STEPS = 50_000
_FEW = 100  # runs that are one batch, however long
_SMALL_STORE = 20 << 20  # bytes below which waking threads costs more than they save


def analyze(
    config: Config, store: Store, *, models: "Models | None" = None, of_edits: bool = False
) -> list[Cluster]:
    """Brings findings and clusters up to date, and returns the named clusters, most important first.

    With `models`, the judge also reads unscored runs and diagnoses failures. With `of_edits`, the clusters
    that only discarded or untested edits caused are returned too, as a night's search needs them.
    """
    detectors = Detectors(config)
    clusters = _update(config, detectors, store, of_edits)
    if models is None:
        return clusters
    from climber.analysis.judge import judge_runs

    judge_runs(config.settings.analysis, store, models, partial(_update, config, detectors, store, of_edits))
    return _update(config, detectors, store, of_edits)


def _update(config: Config, detectors: Detectors, store: Store, of_edits: bool) -> list[Cluster]:
    with store.write() as connection:
        if store.path.stat().st_size < _SMALL_STORE:
            connection.execute("SET threads = 1")
        seal_runs(connection, config)
        unread, gone, replacing = survey(connection, detectors.version)
        if gone:
            drop_runs(connection, gone)
        for batch in _batches(connection, unread, _WHOLE_STEPS if detectors.custom else _OUTLINED_STEPS):
            save_findings(connection, batch, _detect(connection, detectors, batch), replacing=replacing)
        update_label_findings(connection, unread)
        if replacing:
            prune(connection)
        count_rollouts_with(connection, config.settings.analysis.agent)
        update_rules(connection, unread)
        update_clusters(connection)
        return [cluster for cluster in load_clusters(connection, of_edits=of_edits) if cluster.id != OTHER]


def _batches(connection: Connection, run_ids: list[str], steps: int) -> Iterator[list[str]]:
    size = max(_FEW, int(steps / mean_steps(connection))) if len(run_ids) > _FEW else _FEW
    for start in range(0, len(run_ids), size):
        yield from in_batches(connection, run_ids[start : start + size])


def _detect(connection: Connection, detectors: Detectors, run_ids: list[str]) -> list[Finding]:
    if not detectors.custom:
        return detectors.find_all(load_outlines(connection, run_ids, detectors.slow_seconds))
    from climber.store.runs import load_runs  # brings in Polars, which a pass with nothing new can do without

    return detectors.find_all(load_runs(connection, run_ids))
