"""What the site's pages ask of the store. Nothing here gives, or searches, the text of a holdout run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from climber.domain.finding import OTHER
from climber.store.database import AMONG, Connection, listed, records
from climber.store.holdout import IS_HOLDOUT_RUN, without_text

PAGE = 50  # rows
_DAYS = 30
_FILTERS = {
    "outcome": "outcome = $outcome",
    "origin": "origin = $origin",
    "cluster": "run_id IN (SELECT run_id FROM internal.members WHERE cluster_id = $cluster)",
    "q": """($q IN (run_id, source_id, case_id, session_id, agent) OR contains(lower(input), lower($q))
        OR contains(lower(output), lower($q)) OR contains(lower(feedback), lower($q)))""",
}

PageRow = dict[str, Any]


@dataclass(frozen=True)
class Day:
    day: date
    failed: int  # in one cluster
    runs: int

    @property
    def share(self) -> float:
        return self.failed / self.runs


def count_runs(connection: Connection) -> PageRow:
    query = f"""
        SELECT count(*) AS runs, count(*) FILTER (outcome = 'fail') AS failed,
            count(*) FILTER ({IS_HOLDOUT_RUN}) AS holdout
        FROM internal.runs
    """
    return records(connection, query)[0]


def count_by_agent(connection: Connection) -> dict[str, int]:
    """How many runs each agent has, the busiest first. The empty name is that of the runs that name none."""
    query = f"""
        SELECT coalesce(r.agent, a.agent, ''), count(*)
        FROM internal.runs r LEFT JOIN internal.analyzed a USING (run_id)
        WHERE NOT {IS_HOLDOUT_RUN} GROUP BY 1 ORDER BY 2 DESC, 1
    """
    return dict(connection.execute(query).fetchall())


def count_unanalyzed(connection: Connection) -> int:
    query = f"""
        SELECT count(*) AS runs FROM internal.runs
        ANTI JOIN (FROM internal.analyzed WHERE detectors != '') USING (run_id, stored_at)
        WHERE origin = 'ingest' AND NOT {IS_HOLDOUT_RUN}
    """
    return int(records(connection, query)[0]["runs"])


def split_of(connection: Connection, case_id: str) -> str | None:
    rows = records(connection, "SELECT split FROM cases WHERE case_id = ?", [case_id])
    return rows[0]["split"] if rows else None


def find_runs(connection: Connection, wanted: Mapping[str, str], page: int) -> tuple[int, list[PageRow]]:
    """How many runs match, and one page of them, newest first."""
    given = {name: wanted[name].strip() for name in _FILTERS if wanted.get(name, "").strip()}
    where = " AND ".join([f"NOT {IS_HOLDOUT_RUN}", *(_FILTERS[name] for name in given)])
    query = f"""
        WITH found AS MATERIALIZED (
            SELECT run_id, coalesce(started_at, stored_at) AS happened FROM internal.runs WHERE {where}
        )
        SELECT (SELECT count(*) FROM found), list(run_id ORDER BY happened DESC, run_id)
        FROM (FROM found ORDER BY happened DESC, run_id LIMIT {PAGE} OFFSET {(page - 1) * PAGE})
    """
    [(total, run_ids)] = connection.execute(query, given).fetchall()
    return total, _describe_runs(connection, run_ids or [])


def list_clusters(connection: Connection) -> list[PageRow]:
    """The most important first, and the catch-all last."""
    order = "id = ?, NOT actionable, state != 'back', runs DESC, title, id"
    return records(connection, f"{without_text('clusters')} ORDER BY {order}", [OTHER])


def count_days(connection: Connection, cluster_ids: Sequence[str]) -> dict[str, list[Day]]:
    """For each cluster, the last days on which its agent had dated runs, but for candidates' rollouts."""
    query = f"""
        WITH days AS (
            SELECT run_id, agent, make_date((epoch_us(happened_at) // 86400000000)::INTEGER) AS day
            FROM internal.analyzed WHERE baseline AND dated
        ), totals AS (
            SELECT id, day, sum(runs)::BIGINT AS runs
            FROM (SELECT agent, day, count(*) AS runs FROM days GROUP BY ALL) d JOIN internal.clusters c
                ON c.agent IS NOT DISTINCT FROM d.agent OR (id = '{OTHER}' AND c.agent IS NULL)
            WHERE id {AMONG} GROUP BY id, day
            QUALIFY row_number() OVER (PARTITION BY id ORDER BY day DESC) <= {_DAYS}
        )
        SELECT id, day, coalesce(failed, 0), runs FROM totals LEFT JOIN (
            SELECT cluster_id AS id, day, count(*) AS failed
            FROM internal.members JOIN days USING (run_id) GROUP BY ALL
        ) USING (id, day) ORDER BY day
    """
    days: dict[str, list[Day]] = {id: [] for id in cluster_ids}
    for id, *day in connection.execute(query, [listed(cluster_ids)]).fetchall():
        days[id].append(Day(*day))
    return days


def cluster_of(connection: Connection, run_id: str) -> PageRow | None:
    query = """
        SELECT id, coalesce(name, title, kind) AS title
        FROM internal.members JOIN internal.clusters ON id = cluster_id
        WHERE run_id = ? AND id IN (SELECT id FROM internal.agent_clusters)
    """
    return next(iter(records(connection, query, [run_id])), None)


def edits_for(connection: Connection, cluster_id: str) -> list[PageRow]:
    query = """
        SELECT id, state, title, reason FROM candidates
        WHERE cluster_id = $1 OR cluster_id IN (SELECT id FROM internal.clusters WHERE merged_into = $1)
        ORDER BY id[2:]::INTEGER DESC
    """
    return records(connection, query, [cluster_id])


def count_rollouts(connection: Connection) -> dict[int, int]:
    return dict(connection.execute("SELECT night, rollouts FROM nights").fetchall())


def _describe_runs(connection: Connection, run_ids: list[str]) -> list[PageRow]:
    # By rowid, DuckDB unpacks the text of these rows alone.
    query = f"""
        SELECT run_id, format, origin, agent, case_id, started_at, outcome, input[:400] AS input
        FROM internal.runs WHERE rowid IN (SELECT rowid FROM internal.runs WHERE run_id {AMONG})
    """
    rows = {row["run_id"]: row for row in records(connection, query, [listed(run_ids)])}
    query = f"SELECT run_id, position, detail[:400] AS detail FROM cluster_runs WHERE run_id {AMONG}"
    for row in records(connection, query, [listed(run_ids)]):
        rows[row["run_id"]] |= row
    return [{"position": None, "detail": None} | rows[run_id] for run_id in run_ids]
