"""What the site's pages ask of the store. Nothing here gives, or searches, the text of a holdout run."""

from typing import Any

from climber.domain.finding import OTHER
from climber.store.database import Connection, records
from climber.store.holdout import IS_HOLDOUT_RUN
from climber.store.scope import IN_SCOPE, Scope
from climber.store.sealing import split_of_step

PAGE = 50  # rows

PageRow = dict[str, Any]


def count_runs(connection: Connection) -> PageRow:
    query = f"""
        SELECT count(*) AS runs, count(*) FILTER (outcome = 'fail') AS failed,
            count(*) FILTER ({IS_HOLDOUT_RUN}) AS holdout
        FROM internal.runs
    """
    return records(connection, query)[0]


def count_unanalyzed(connection: Connection) -> int:
    query = f"""
        SELECT count(*) AS runs FROM internal.runs
        ANTI JOIN (FROM internal.analyzed WHERE detectors != '') USING (run_id, stored_at)
        WHERE origin = 'ingest' AND NOT {IS_HOLDOUT_RUN}
    """
    return int(records(connection, query)[0]["runs"])


def split_of(connection: Connection, case_id: str) -> str | None:
    rows = records(connection, "SELECT split FROM cases WHERE case_id = ?", [case_id])
    return rows[0]["split"] if rows else split_of_step(connection, case_id)


def cluster_titles(connection: Connection, scope: Scope) -> dict[str, str]:
    """By id, with the size of each, the largest first."""
    query = f"""
        SELECT id, format('{{}} ({{:,}})', coalesce(name, title, kind)[:70], size)
        FROM internal.clusters SEMI JOIN internal.agent_clusters USING (id) JOIN (
            SELECT cluster_id AS id, count(*) AS size FROM internal.members JOIN {IN_SCOPE} USING (run_id)
            GROUP BY 1
        ) USING (id) ORDER BY id = '{OTHER}', size DESC, id
    """
    return dict(connection.execute(query, scope).fetchall())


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


def improved_agents(connection: Connection) -> list[str]:
    """Those that nights work on: the agent of the rollouts, and of each cluster that has an edit."""
    query = f"""
        SELECT DISTINCT name FROM internal.run_agents WHERE NOT {IS_HOLDOUT_RUN} AND run_id IN (
            SELECT run_id FROM internal.rollouts
            UNION ALL SELECT run_id FROM internal.members SEMI JOIN candidates USING (cluster_id)
        ) ORDER BY name
    """
    return [name for (name,) in connection.execute(query).fetchall()]


def count_rollouts(connection: Connection) -> dict[int, int]:
    return dict(connection.execute("SELECT night, rollouts FROM nights").fetchall())
