"""Reads clusters and their findings, and changes a cluster's state."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from climber.domain.finding import DIAGNOSIS, OTHER, Cluster, Finding
from climber.domain.label import LABEL
from climber.domain.rule import with_rules
from climber.store.curation import load_merges
from climber.store.database import AMONG, Connection, listed, records
from climber.store.findings import drop_runs, prune
from climber.store.scope import ALL_RUNS, IN_SCOPE, Scope
from climber.store.trends import compare_periods

_EXAMPLES = 3


def load_clusters(
    connection: Connection, scope: Scope = ALL_RUNS, *, of_edits: bool = False, only: str | None = None
) -> list[Cluster]:
    """Every cluster that has runs in the scope, most important first. The catch-all, if any, is last.

    Those that only rollouts of edits which were not kept have shown are left out, unless `of_edits`.
    `only` is the id of the one cluster that is wanted.
    """
    signatures: dict[str, set[str]] = defaultdict(set)
    examples: dict[str, list[list[str]]] = defaultdict(list)
    sizes: Counter[str] = Counter()
    query = f"""
        SELECT coalesce(merged_into, id), signature, NULL, 0
        FROM internal.symptoms JOIN internal.clusters ON cluster_id = coalesce(symptom, id)
        UNION ALL
        SELECT
            cluster_id, signature, min_by([(NOT baseline)::VARCHAR, run_id], (NOT baseline, run_id), ?),
            count(*)
        FROM internal.members JOIN {IN_SCOPE} USING (run_id) GROUP BY ALL
    """
    query = f"FROM ({query}) found(id) WHERE id = coalesce(?, id)"
    for cluster_id, signature, runs, size in connection.execute(query, [_EXAMPLES, *scope, only]).fetchall():
        signatures[cluster_id].update(filter(None, [signature]))
        examples[cluster_id] += runs or []
        sizes[cluster_id] += size
    signatures[OTHER].clear()
    query = f"""
        SELECT cluster_id, count(DISTINCT case_key) FROM internal.members JOIN {IN_SCOPE} USING (run_id)
        GROUP BY cluster_id
    """
    cases = dict(connection.execute(query, scope).fetchall())
    merges = load_merges(connection)
    view = "internal.all_clusters" if of_edits else "clusters"
    query = f"SELECT * EXCLUDE (runs, first_seen, last_seen, fixed_at) FROM {view}"
    clusters = [
        Cluster(
            **row,
            runs=sizes[row["id"]],
            cases=cases[row["id"]],
            signatures=with_rules(signatures[row["id"]]),
            examples=tuple(run_id for _, run_id in sorted(examples[row["id"]])[:_EXAMPLES]),
            merged=tuple(sorted(key for key, target in merges.items() if target == row["id"])),
        )
        for row in records(connection, query)
        if sizes[row["id"]]
    ]
    if scope != ALL_RUNS:
        trends = {key: compared.trend for key, compared in compare_periods(connection, scope).items()}
        clusters = [
            replace(c, trend=trends.get(c.id), agent=c.agent or scope.agent or None) for c in clusters
        ]
    return sorted(
        clusters, key=lambda c: (c.id == OTHER, not c.actionable, c.state != "back", -c.runs, c.title, c.id)
    )


def attention(connection: Connection) -> list[Cluster]:
    """The clusters that came back after a fix."""
    return [cluster for cluster in load_clusters(connection) if cluster.state == "back"]


def main_clusters(connection: Connection, run_ids: Iterable[str]) -> dict[str, str]:
    """The cluster in which detectors put each of these runs that has one, which may be the catch-all."""
    query = f"""
        SELECT run_id, if(split_part(signature, ':', 1) IN ('{DIAGNOSIS}', '{LABEL}'), '{OTHER}', cluster_id)
        FROM internal.members WHERE run_id {AMONG}
    """
    return dict(connection.execute(query, [listed(run_ids)]).fetchall())


def runs_of(
    connection: Connection,
    cluster_id: str,
    origin: str | None = None,
    limit: int = 50,
    scope: Scope = ALL_RUNS,
) -> list[str]:
    """A cluster's runs: those with a person's note, and then the newest of each case before any second."""
    query = f"""
        SELECT run_id FROM internal.members JOIN {IN_SCOPE} USING (run_id)
        WHERE cluster_id = ? AND origin = coalesce(?, origin)
            AND run_id IN (SELECT run_id FROM internal.visible_runs)
        ORDER BY
            run_id NOT IN (SELECT run_id FROM internal.findings WHERE kind = '{LABEL}'),
            row_number() OVER (PARTITION BY case_key ORDER BY happened_at DESC, run_id),
            happened_at DESC, run_id
        LIMIT ?
    """
    return [run_id for (run_id,) in connection.execute(query, [*scope, cluster_id, origin, limit]).fetchall()]


def load_findings(connection: Connection, run_ids: Iterable[str]) -> list[Finding]:
    """The findings of these runs, each run's main one first."""
    query = f"""
        SELECT f.*, m.run_id IS NOT NULL AS main
        FROM internal.shown_findings f LEFT JOIN internal.members m USING (run_id, signature)
        WHERE run_id {AMONG} ORDER BY run_id, main DESC, position, signature
    """
    return [Finding(**row) for row in records(connection, query, [listed(run_ids)])]


def rules_of(connection: Connection, cluster: Cluster) -> list[str]:
    """In words, the learnt rules that the cluster's runs break, the best supported first."""
    query = f"SELECT words FROM internal.rules WHERE signature {AMONG} ORDER BY rank"
    return [words for (words,) in connection.execute(query, [listed(cluster.signatures)]).fetchall()]


def count_agents(connection: Connection, scope: Scope = ALL_RUNS) -> dict[str | None, int]:
    """How many analyzed runs each agent has, the busiest first."""
    query = f"SELECT agent, count(*) FROM {IN_SCOPE} GROUP BY agent ORDER BY 2 DESC, 1"
    return dict(connection.execute(query, scope).fetchall())


def count_outcomes(connection: Connection, scope: Scope = ALL_RUNS) -> dict[str, int]:
    """How many analyzed runs have each outcome."""
    return _count(connection, "true", [*scope])


def count_symptom(connection: Connection, cluster: Cluster, scope: Scope = ALL_RUNS) -> dict[str, int]:
    """How many runs of each outcome show the cluster's symptom, as their main finding or not."""
    # A cluster of one way to break a rule also names the rule, whose other breaches are not its symptom.
    own = {s for s in cluster.signatures if len(with_rules([s])) > 1} or cluster.signatures
    shows = f"run_id IN (SELECT run_id FROM internal.findings WHERE signature {AMONG})"
    return _count(connection, shows, [*scope, listed(own)])


def _count(connection: Connection, where: str, parameters: list[object]) -> dict[str, int]:
    query = f"SELECT outcome, count(*) FROM {IN_SCOPE} WHERE {where} GROUP BY outcome"
    return {"fail": 0, "pass": 0, "unknown": 0} | dict(connection.execute(query, parameters).fetchall())


def forget_runs(connection: Connection, run_ids: Iterable[str]) -> None:
    """Removes all that analysis took from these runs, titles included."""
    drop_runs(connection, list(run_ids))
    prune(connection)


def mark_fixed(connection: Connection, cluster_ids: Iterable[str], when: datetime | None = None) -> None:
    """Records a fix, also for a lone failure whose cluster has yet to form."""
    ids = listed(_with_merges(connection, cluster_ids) - {OTHER})
    query = """
        INSERT INTO internal.clusters (id)
        SELECT unnest(from_json(?, '["VARCHAR"]')) EXCEPT SELECT id FROM internal.clusters
    """
    connection.execute(query, [ids])
    query = f"UPDATE internal.clusters SET fixed_at = coalesce(?::TIMESTAMPTZ, now()) WHERE id {AMONG}"
    connection.execute(query, [when, ids])


def reopen(connection: Connection, cluster_ids: Iterable[str]) -> None:
    ids = listed(_with_merges(connection, cluster_ids))
    connection.execute(f"UPDATE internal.clusters SET fixed_at = NULL WHERE id {AMONG}", [ids])


def _with_merges(connection: Connection, cluster_ids: Iterable[str]) -> set[str]:
    """These clusters, and those that they were merged into."""
    merges = load_merges(connection)
    return {each for key in cluster_ids for each in (key, merges.get(key, key))}


def mute(connection: Connection, cluster_id: str, reason: str | None) -> None:
    """Mutes a cluster or, with no reason, unmutes it, which also overrules a diagnosis that stops edits."""
    query = """
        UPDATE internal.clusters SET overruled = true WHERE id = ? AND muted_reason IS NULL
            AND id IN (SELECT id FROM internal.cluster_causes WHERE fault NOT IN ('prompt', 'tool'))
    """
    if reason is None:
        connection.execute(query, [cluster_id])
    connection.execute("UPDATE internal.clusters SET muted_reason = ? WHERE id = ?", [reason, cluster_id])
