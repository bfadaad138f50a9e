"""What the pages of clusters ask of the store. Nothing here comes from a run of the holdout."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from climber.domain.finding import OTHER
from climber.store.agent_names import names_by_cluster
from climber.store.database import AMONG, Connection, listed, records
from climber.store.growth import tools_behind
from climber.store.holdout import IS_HOLDOUT_RUN, without_text
from climber.store.pages import PageRow
from climber.store.run_search import put_raised_first
from climber.store.scope import IN_SCOPE, Scope
from climber.store.trends import compare_periods

DAYS = 90  # in a chart


@dataclass(frozen=True)
class Day:
    day: date
    failed: int  # in one cluster
    runs: int

    @property
    def share(self) -> float:
        return self.failed / self.runs


def list_clusters(connection: Connection, scope: Scope) -> list[PageRow]:
    """Every cluster, the most important first and the catch-all last. Its figures are of the scope's runs."""
    query = f"""
        WITH chosen AS MATERIALIZED (SELECT run_id, agent FROM {IN_SCOPE})
        SELECT c.* REPLACE (coalesce(n.runs, 0) AS runs), (
            SELECT count(*) FROM chosen WHERE agent IS NOT DISTINCT FROM c.agent OR c.id = '{OTHER}'
        ) AS total
        FROM ({without_text("clusters")}) c LEFT JOIN (
            SELECT cluster_id AS id, count(*) AS runs
            FROM internal.members JOIN chosen USING (run_id) GROUP BY 1
        ) n USING (id)
        ORDER BY id = '{OTHER}', NOT actionable, state != 'back', coalesce(n.runs, 0) DESC, title, id
    """
    agents, compared = names_by_cluster(connection, scope), compare_periods(connection, scope)
    tools, rows = tools_behind(connection, scope), records(connection, query, scope)
    for row in rows:
        periods = compared.get(row["id"])
        row |= {"agents": agents.get(row["id"], []), "tool": tools.get(row["id"]), "periods": periods}
        row |= {"trend": periods and periods.trend, "share": row["runs"] / max(row["total"], 1)}
    return rows


def count_days(connection: Connection, cluster_ids: Sequence[str], scope: Scope) -> dict[str, list[Day]]:
    """For each cluster, the last days on which its agent had dated runs, but for candidates' rollouts."""
    query = f"""
        WITH days AS MATERIALIZED (
            SELECT run_id, agent, make_date((epoch_us(happened_at) // 86400000000)::INTEGER) AS day
            FROM {IN_SCOPE} WHERE baseline AND dated
        ), totals AS (
            SELECT id, day, sum(runs)::BIGINT AS runs
            FROM (SELECT agent, day, count(*) AS runs FROM days GROUP BY ALL) d JOIN internal.clusters c
                ON c.agent IS NOT DISTINCT FROM d.agent OR (id = '{OTHER}' AND c.agent IS NULL)
            WHERE id {AMONG} GROUP BY id, day
            QUALIFY row_number() OVER (PARTITION BY id ORDER BY day DESC) <= {DAYS}
        )
        SELECT id, day, coalesce(failed, 0), runs FROM totals LEFT JOIN (
            SELECT cluster_id AS id, day, count(*) AS failed
            FROM internal.members JOIN days USING (run_id) GROUP BY ALL
        ) USING (id, day) ORDER BY day
    """
    days: dict[str, list[Day]] = {id: [] for id in cluster_ids}
    for id, *day in connection.execute(query, [*scope, listed(cluster_ids)]).fetchall():
        days[id].append(Day(*day))
    # A cluster none of whose runs is dated has no course, whatever else its agent did on those days.
    return {id: found if any(day.failed for day in found) else [] for id, found in days.items()}


def common_details(connection: Connection, cluster_id: str, scope: Scope, most: int) -> list[PageRow]:
    """What the main findings of its runs say, the commonest first, each with a run and a step."""
    query = f"""
        SELECT
            detail[:400] AS detail, count(*) AS runs, min(run_id) AS run_id,
            arg_min(position, run_id) AS position, count(*) OVER () AS wordings
        FROM cluster_runs JOIN {IN_SCOPE} USING (run_id)
        WHERE cluster_id = ? AND detail IS NOT NULL AND NOT {IS_HOLDOUT_RUN}
        GROUP BY 1 ORDER BY runs DESC, 1 LIMIT {most}
    """
    put_raised_first(connection, rows := records(connection, query, [*scope, cluster_id]))
    return rows


def find_contrast(
    connection: Connection, cluster_id: str, scope: Scope, tool: str | None
) -> tuple[str | None, str | None, bool]:
    """One of its runs, a run of the same agent that passed, and whether those two are of one case.

    Failing the same case, the pass is one that calls the tool. It may be from any time.
    """
    query = f"""
        WITH seen AS MATERIALIZED (
            SELECT run_id, name, case_key, outcome, baseline, happened_at
            FROM internal.analyzed JOIN internal.run_agents USING (run_id) WHERE NOT {IS_HOLDOUT_RUN}
        ), passes AS (FROM seen WHERE outcome = 'pass'), failure AS (
            FROM seen SEMI JOIN {IN_SCOPE} USING (run_id)
            WHERE run_id IN (SELECT run_id FROM internal.members WHERE cluster_id = ?)
            ORDER BY (name, case_key) IN (SELECT (name, case_key) FROM passes) DESC, outcome = 'fail' DESC,
                baseline DESC, happened_at DESC, run_id
            LIMIT 1
        )
        SELECT f.run_id, p.run_id, coalesce(f.case_key = p.case_key, false) AS is_same
        FROM failure f LEFT JOIN passes p USING (name)
        ORDER BY is_same DESC, p.run_id IN (SELECT run_id FROM internal.steps WHERE name = ?) DESC,
            p.baseline DESC, abs(epoch(p.happened_at) - epoch(f.happened_at)), p.run_id
        LIMIT 1
    """
    return next(iter(connection.execute(query, [*scope, cluster_id, tool]).fetchall()), (None, None, False))
