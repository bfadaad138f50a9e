"""The runs that an analyst may see: those of the view `internal.visible_runs`, which has no holdout."""

from pathlib import Path

import duckdb

from climber.domain.label import NOTE_PREFIX
from climber.domain.run import Run
from climber.errors import ClimberError
from climber.store.database import Connection
from climber.store.labels import load_labels
from climber.store.runs import load_runs
from climber.util.text import as_text

# The cluster's runs and the others take turns, so that there is something to contrast them with.
_CHOOSE = """
WITH ranked AS (
    SELECT
        run_id,
        list_contains($shown, run_id) AS shown,
        row_number() OVER (
            PARTITION BY run_id IN (SELECT run_id FROM internal.members WHERE cluster_id = $cluster)
            ORDER BY hash(run_id)
        ) AS turn
    FROM internal.visible_runs
), lengths AS (SELECT run_id, count(*) AS steps FROM internal.steps GROUP BY run_id)
SELECT run_id, count(*) OVER () FROM ranked LEFT JOIN lengths USING (run_id)
WINDOW so_far AS (ORDER BY shown DESC, turn, run_id ROWS UNBOUNDED PRECEDING)
QUALIFY shown OR (count(*) OVER so_far <= $runs AND sum(coalesce(steps, 0)) OVER so_far <= $steps)
"""
_CHOSEN = "WHERE run_id IN (SELECT unnest($ids::VARCHAR[]))"
_TABLES = {
    "runs": f"""
        SELECT
            run_id, origin, agent, model, case_id, started_at, outcome, score, stop_reason, input, output,
            expected::VARCHAR AS expected,
            nullif(concat_ws(chr(10), feedback, $${NOTE_PREFIX}$$ || note), '') AS feedback,
            metadata, input_tokens, output_tokens, cost_usd, baseline
        FROM internal.visible_runs LEFT JOIN (SELECT run_id, note FROM internal.labels) USING (run_id)
        {_CHOSEN}""",
    "steps": f"""
        SELECT run_id, position, parent, kind, name, input, output, is_error, stop_reason, agent
        FROM internal.steps {_CHOSEN}""",
    "findings": f"SELECT run_id, kind, position, tool, detail FROM findings {_CHOSEN}",
    "cluster_runs": f"""
        SELECT cluster_id, run_id, cluster_id = $cluster AS is_current FROM internal.members {_CHOSEN}""",
    "cases": "SELECT case_id, input, expected, metadata FROM internal.cases WHERE split = 'dev'",
}


def find_run(connection: Connection, run_id: str) -> Run | None:
    return _first(connection, "run_id = ?", [run_id])


def find_pass_like(connection: Connection, failed: Run) -> Run | None:
    """A run that passed on the same case or input."""
    asked = None if failed.input is None else as_text(failed.input)
    return _first(connection, "outcome = 'pass' AND (case_id = ? OR input = ?)", [failed.case_id, asked])


def write_sample(
    connection: Connection, folder: Path, cluster: str, shown: list[str], most_runs: int, most_steps: int
) -> tuple[int, int]:
    """Writes a Parquet file for each table. Returns how many runs it took, `shown` included, of how many."""
    limits = {"shown": shown, "cluster": cluster, "runs": most_runs, "steps": most_steps}
    chosen = connection.execute(_CHOOSE, limits).fetchall()
    for name, query in _TABLES.items():
        values = {"ids": [run_id for run_id, _ in chosen], "cluster": cluster}
        values = {key: value for key, value in values.items() if f"${key}" in query}
        values["file"] = str(folder / f"{name}.parquet")
        try:
            connection.execute(f"COPY ({query}) TO $file (FORMAT parquet)", values).fetchall()
        except duckdb.IOException as error:
            raise ClimberError(f"The analyst's copy of the runs cannot be written: {error}") from error
    return len(chosen), chosen[0][1] if chosen else 0


def _first(connection: Connection, condition: str, parameters: list[str | None]) -> Run | None:
    query = (
        f"SELECT run_id FROM internal.visible_runs WHERE {condition} ORDER BY baseline DESC, run_id LIMIT 1"
    )
    rows = connection.execute(query, parameters).fetchall()
    if not rows:
        return None
    [run], labels = load_runs(connection, rows[0]), load_labels(connection, rows[0])
    return labels[run.run_id].applied_to(run) if labels else run
