"""Counts and digests of what is stored, for reports and charts. They hold no text of a run."""

from collections.abc import Iterable

from climber.store.database import AMONG, Connection, listed
from climber.store.scope import IN_SCOPE

# Sources for a FROM clause. Rollouts of candidates are not baseline: they say nothing of the agent as it is.
BASELINE_RUNS = f"(FROM {IN_SCOPE} WHERE baseline)"  # It takes a Scope as its parameters.
GATE_SCORES = """(
    SELECT
        id, number,
        (body ->> '$.evidence.base_score')::DOUBLE AS base_score,
        (body ->> '$.evidence.score')::DOUBLE AS score,
        body ->> '$.evidence.method' AS gate_method
    FROM internal.candidates
)"""


def count_by_format(connection: Connection, run_ids: Iterable[str]) -> list[tuple[str, str, int, float]]:
    """For each format and outcome among these runs, how many have it, and their best score."""
    query = f"""
        SELECT format, outcome, count(*), coalesce(max(score), 0) FROM internal.runs WHERE run_id {AMONG}
        GROUP BY ALL ORDER BY ALL
    """
    return connection.execute(query, [listed(run_ids)]).fetchall()


def has_ingested_runs(connection: Connection) -> bool:
    return bool(connection.execute("SELECT 1 FROM internal.runs WHERE origin = 'ingest' LIMIT 1").fetchall())


def sources_of_work(connection: Connection) -> list[tuple[object, ...]]:
    """A value that changes with the failed production runs, labels, retired cases and muted clusters."""
    query = """SELECT
        (SELECT [count(*), bit_xor(hash(run_id, outcome, score, feedback))] FROM internal.runs
            WHERE origin = 'ingest' AND outcome != 'pass'),
        (SELECT count(*) FROM internal.retired),
        (SELECT list(id ORDER BY id) FROM internal.clusters WHERE muted_reason IS NOT NULL)"""
    said = """
        SELECT hash(run_id, labelled_at) FROM internal.labels
        UNION ALL SELECT hash(id, merged_into) FROM internal.clusters WHERE merged_into IS NOT NULL ORDER BY 1
    """
    return [*connection.execute(query).fetchall(), *connection.execute(said).fetchall()]
