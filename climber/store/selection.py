"""The rows that an export takes. `choose` picks the runs first, and none is of the holdout."""

from climber.store.database import Connection
from climber.store.holdout import IS_HOLDOUT_CASE, IS_HOLDOUT_RUN
from climber.store.queries import explaining_errors, read_only

OF_RUNS = ("runs", "steps", "findings", "cluster_runs", "rollouts", "labels")
QUERIES = {
    **{view: f"FROM {view} WHERE run_id IN (FROM chosen)" for view in OF_RUNS},
    "cases": f"FROM cases WHERE NOT {IS_HOLDOUT_CASE}",
    "clusters": "FROM clusters",
    # An edit may speak of a case that has since moved to the holdout. A winner's title repeats it.
    "candidates": """
        WITH telling AS (
            SELECT id FROM internal.candidates
            WHERE list_has_any((body -> 'runs')::VARCHAR[], (SELECT list(run_id) FROM internal.holdout_runs))
            OR list_has_any((body -> 'quoted')::VARCHAR[], (SELECT list(case_id) FROM internal.holdout_cases))
        )
        SELECT c.* REPLACE (
            if(told OR repeats, NULL, title) AS title, if(told, NULL, branch) AS branch,
            if(told, NULL, rationale) AS rationale, if(told, NULL, reason) AS reason
        )
        FROM candidates c JOIN (
            SELECT id, id IN (FROM telling) AS told,
                list_has_any((body -> 'edits')::VARCHAR[], (SELECT list(id) FROM telling)) AS repeats
            FROM internal.candidates
        ) USING (id)
    """,
    "decisions": "FROM decisions",
    "nights": "FROM nights",
}


def choose(connection: Connection, where: str | None) -> int:
    """Makes the temporary table `chosen`, and returns how many runs the holdout kept out of it."""
    with explaining_errors():
        query = read_only(connection, f"SELECT run_id FROM runs WHERE (\n{where or 'true'}\n)")
        connection.execute(f"CREATE TEMP TABLE chosen AS {query}")
    return int(connection.execute(f"DELETE FROM chosen WHERE {IS_HOLDOUT_RUN}").fetchall()[0][0])


def passes(connection: Connection) -> list[str]:
    """The chosen runs that passed, the oldest first."""
    query = """
        SELECT run_id FROM internal.visible_runs WHERE outcome = 'pass' AND run_id IN (FROM chosen)
        ORDER BY coalesce(started_at, stored_at), run_id
    """
    return [run_id for (run_id,) in connection.execute(query).fetchall()]


def by_input(connection: Connection) -> list[tuple[list[str], list[str]]]:
    """For each input on which a chosen run failed: its passes, the newest first, and its failures."""
    query = """
        SELECT
            coalesce(list(run_id ORDER BY stored_at DESC, run_id) FILTER (outcome = 'pass'), []),
            list(run_id ORDER BY run_id) FILTER (outcome = 'fail') AS failures
        FROM internal.visible_runs WHERE run_id IN (FROM chosen)
        GROUP BY case_id, input, expected HAVING failures IS NOT NULL ORDER BY failures[1]
    """
    return connection.execute(query).fetchall()
