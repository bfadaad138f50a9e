"""People's labels on runs. A label's outcome stands in internal.runs, over whatever the run came with."""

from collections.abc import Sequence
from dataclasses import astuple, fields

from climber.domain.label import LABEL, Agreement, Label
from climber.store.database import AMONG, Connection, listed, records
from climber.store.scope import ALL_RUNS, Scope
from climber.util.text import Json, storable

_FIELDS = ", ".join(field.name for field in fields(Label))
# A source for a FROM clause, which takes a Scope's fields. Unlike IN_SCOPE, it has unanalyzed runs too.
RUNS_IN_SCOPE = """(
    SELECT run_id
    FROM internal.runs JOIN internal.run_agents USING (run_id),
        (SELECT ?::VARCHAR AS chosen, ?::TIMESTAMPTZ AS since, ?::TIMESTAMPTZ AS until)
    WHERE (chosen IS NULL OR chosen IN (name, coalesce(own_name, '')))
        AND (since IS NULL OR coalesce(started_at, ended_at) >= since)
        AND (until IS NULL OR coalesce(started_at, ended_at) < until)
)"""
_IN_SCOPE = f"labels SEMI JOIN {RUNS_IN_SCOPE} USING (run_id)"
_GLIMPSE = 400  # characters of a run's input


def load_labels(connection: Connection, run_ids: Sequence[str] | None = None) -> dict[str, Label]:
    """By run id, those of these runs or of all. None is of the holdout."""
    if not has_labels(connection):  # The view is slow to plan.
        return {}
    where, ids = ("", []) if run_ids is None else (f"WHERE run_id {AMONG}", [listed(run_ids)])
    rows = connection.execute(f"SELECT {_FIELDS} FROM labels {where}", ids).fetchall()
    return {row[0]: Label(*row) for row in rows}


def has_labels(connection: Connection) -> bool:
    return bool(connection.execute("SELECT 1 FROM internal.labels LIMIT 1").fetchall())


def list_labels(connection: Connection, scope: Scope = ALL_RUNS) -> list[dict[str, Json]]:
    """The newest first."""
    return records(connection, f"FROM {_IN_SCOPE} ORDER BY labelled_at DESC, run_id", scope)


def load_inputs(connection: Connection, run_ids: Sequence[str]) -> dict[str, str | None]:
    """By run id, the start of its input. By rowid, DuckDB unpacks the text of these rows alone."""
    query = f"""
        SELECT run_id, input[:{_GLIMPSE}] FROM internal.runs
        WHERE rowid IN (SELECT rowid FROM internal.runs WHERE run_id {AMONG})
    """
    return dict(connection.execute(query, [listed(run_ids)]).fetchall())


def find_run_ids(connection: Connection, name: str) -> list[str]:
    """The runs that have this run id, or else this producer's id, or else a run id that starts so."""
    query = """
        SELECT run_id FROM internal.runs WHERE starts_with(run_id, $1) OR source_id = $1
        QUALIFY rank() OVER (ORDER BY run_id = $1 DESC, source_id IS NOT DISTINCT FROM $1 DESC) = 1 ORDER BY 1
    """
    return [run_id for (run_id,) in connection.execute(query, [storable(name)]).fetchall()]


def describe_runs(connection: Connection, run_ids: Sequence[str]) -> dict[str, tuple[str, int, int | None]]:
    """By run id: its outcome, how many steps it has, and the position of the model's last turn."""
    query = f"""
        SELECT run_id, outcome, count(position), max(position) FILTER (kind = 'model')
        FROM internal.runs LEFT JOIN internal.steps USING (run_id) WHERE run_id {AMONG} GROUP BY ALL
    """
    return {row[0]: row[1:] for row in connection.execute(query, [listed(run_ids)]).fetchall()}


def save_label(connection: Connection, label: Label, queue_group: str | None) -> None:
    """Replaces the run's label. An empty one takes it back. The next analysis reads the run again."""
    run = [label.run_id]
    query = """
        INSERT INTO internal.labels BY NAME
        SELECT
            run_id, '' AS labelled_by, now() AS labelled_at, outcome AS trace_outcome, $2 AS queue_group,
            CASE failed WHEN true THEN 'fail' WHEN false THEN 'pass' END AS judge_outcome,
            if(failed IS NULL, NULL, v.model) AS judge_model
        FROM internal.runs ANTI JOIN internal.labels USING (run_id)
        LEFT JOIN internal.verdicts v USING (run_id) WHERE run_id = $1
    """
    connection.execute(query, [*run, queue_group])
    query = f"UPDATE internal.labels SET ({_FIELDS}) = ($1, $2, $3, $4, $5, $6, $7) WHERE run_id = $1"
    connection.execute(query, astuple(label))
    for table, also in (("runs", ""), ("analyzed", ", detectors = ''")):
        query = f"""
            UPDATE internal.{table} t SET outcome = coalesce(l.outcome, trace_outcome){also}
            FROM internal.labels l WHERE t.run_id = l.run_id AND l.run_id = ?
        """
        connection.execute(query, run)
    # One label is too small a share of the runs for rules to be mined again otherwise.
    query = """
        UPDATE internal.minings m SET rated = NULL FROM internal.analyzed a
        WHERE a.agent IS NOT DISTINCT FROM m.agent AND run_id = ?
    """
    connection.execute(query, run)
    if label.is_empty:
        connection.execute("DELETE FROM internal.labels WHERE run_id = ?", run)


def restore_labels(connection: Connection, run_ids: Sequence[str]) -> None:
    """For runs that have just been stored anew, with their own outcomes."""
    if has_labels(connection):
        for change in (
            "internal.labels l SET trace_outcome = r.outcome FROM internal.runs r WHERE",
            "internal.runs r SET outcome = l.outcome FROM internal.labels l WHERE l.outcome != r.outcome AND",
        ):
            connection.execute(f"UPDATE {change} r.run_id = l.run_id AND l.run_id {AMONG}", [listed(run_ids)])


def drop_label_findings(connection: Connection, run_ids: Sequence[str]) -> None:
    query = f"DELETE FROM internal.findings WHERE kind = '{LABEL}' AND run_id {AMONG}"
    connection.execute(query, [listed(run_ids)])


def load_label_findings(connection: Connection) -> dict[str, tuple[str, str]]:
    """By run id, the signature of its label's finding, and that signature's symptom."""
    query = f"""
        SELECT run_id, signature, cluster_id FROM internal.findings JOIN internal.symptoms USING (signature)
        WHERE kind = '{LABEL}'
    """
    return {row[0]: row[1:] for row in connection.execute(query).fetchall()}


def measure_agreement(connection: Connection, scope: Scope = ALL_RUNS) -> list[Agreement]:
    """For each judge, for the traces' own outcomes, and for the grader of rollouts."""
    query = f"""
        WITH own AS (FROM {_IN_SCOPE} WHERE outcome IS NOT NULL)
        SELECT source, model, count(*), count(*) FILTER (said = outcome),
            count(*) FILTER (said = 'pass' AND outcome = 'fail'),
            count(*) FILTER (said = 'fail' AND outcome = 'pass')
        FROM (
            SELECT 'judge' AS source, judge_model AS model, judge_outcome AS said, outcome FROM own
            UNION ALL SELECT if(origin = 'ingest', 'trace', 'grader'), NULL, trace_outcome, outcome FROM own
        )
        WHERE said != 'unknown' GROUP BY source, model ORDER BY source != 'judge', source, model
    """
    return [Agreement(*row) for row in connection.execute(query, scope).fetchall()]
