"""Ratings that arrive apart from their runs. Each waits for its run, and is then bound to it for good."""

import hashlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

from climber.store.database import AMONG, Connection, insert, listed
from climber.store.labels import restore_labels


class Rating(NamedTuple):
    alias: str
    name: str
    score: float | None
    passed: bool | None
    by_threshold: bool
    feedback: str | None


def alias_of(id: str) -> str:
    """MD5, because SQL can work it out too."""
    return hashlib.md5(id.encode(errors="replace"), usedforsecurity=False).hexdigest()


def add_ratings(connection: Connection, ratings: Sequence[Rating]) -> None:
    if not ratings:
        return
    (start,) = connection.execute("SELECT coalesce(max(arrival), 0) + 1 FROM internal.scores").fetchall()[0]
    columns: dict[str, Sequence[object]] = dict(zip(Rating._fields, zip(*ratings, strict=True), strict=True))
    insert(connection, "internal.scores", columns | {"arrival": range(start, start + len(ratings))})


def bind_ratings(connection: Connection, preferred: Collection[str]) -> dict[str, list[str]]:
    """Finds the runs of ratings that wait. Gives the aliases that fit several runs, with those runs.

    Where an id fits several, those in `preferred` are meant.
    """
    if not waiting_ratings(connection):
        return {}
    fits = f"""
        CREATE OR REPLACE TEMP TABLE fits AS
        WITH names AS (
            SELECT unnest([md5(run_id), alias]) AS alias, run_id, 0 AS rank FROM internal.identities
            UNION ALL SELECT unnest([md5(trace_id), md5(span_id)]), run_id, 1 FROM internal.spans
        ), best AS (
            SELECT alias, run_id
            FROM names JOIN (SELECT run_id, forgotten FROM internal.identities) USING (run_id)
            WHERE alias IN (SELECT alias FROM internal.scores WHERE run_id IS NULL)
            QUALIFY rank() OVER (PARTITION BY alias ORDER BY rank, run_id {AMONG} DESC, forgotten) = 1
        )
        SELECT alias, list_sort(list(DISTINCT run_id)) AS run_ids FROM best GROUP BY alias
    """
    connection.execute(fits, [listed(preferred)])
    connection.execute("""
        UPDATE internal.scores s SET run_id = run_ids[1] FROM fits
        WHERE s.run_id IS NULL AND s.alias = fits.alias AND len(run_ids) = 1;
        DELETE FROM internal.scores WHERE run_id IN (SELECT run_id FROM internal.identities WHERE forgotten);
        -- A later remark with no score does not take the place of a score.
        DELETE FROM internal.scores WHERE arrival NOT IN (
            SELECT max(arrival) FROM internal.scores GROUP BY coalesce(run_id, alias), name, passed IS NULL
        )
    """)
    return dict(connection.execute("SELECT alias, run_ids FROM fits WHERE len(run_ids) > 1").fetchall())


def drop_waiting(connection: Connection, aliases: Collection[str]) -> None:
    connection.execute(
        f"DELETE FROM internal.scores WHERE run_id IS NULL AND alias {AMONG}", [listed(aliases)]
    )


def waiting_ratings(connection: Connection) -> int:
    query = "SELECT count(*) FROM internal.scores WHERE run_id IS NULL"
    return int(connection.execute(query).fetchall()[0][0])


def is_settled(connection: Connection, pass_score: float) -> bool:
    """Whether every rating has its run, and the verdict that this threshold gives."""
    query = "FROM internal.scores WHERE run_id IS NULL OR (by_threshold AND passed != (score >= ?)) LIMIT 1"
    return not connection.execute(query, [pass_score]).fetchall()


def set_threshold(connection: Connection, pass_score: float) -> None:
    query = "UPDATE internal.scores SET passed = NOT passed WHERE by_threshold AND passed != (score >= ?)"
    connection.execute(query, [pass_score])


def apply_ratings(connection: Connection) -> list[str]:
    """Sets each rated run's score, outcome and feedback. Gives the runs that changed."""
    connection.execute("""
        CREATE OR REPLACE TEMP TABLE rated AS
        WITH latest AS (
            SELECT
                run_id, name, arg_max_null(feedback, arrival) AS feedback,
                arg_max_null(score, arrival) FILTER (passed IS NOT NULL) AS score,
                arg_max(passed, arrival) AS passed
            FROM internal.scores WHERE run_id IS NOT NULL GROUP BY run_id, name
        ), combined AS (
            SELECT run_id, min(score) AS score, bool_and(passed) AS passed,
                string_agg(feedback, chr(10) ORDER BY name) AS feedback
            FROM latest GROUP BY run_id
        )
        SELECT
            run_id,
            CASE WHEN passed IS NULL THEN own_score ELSE c.score END AS new_score,
            CASE passed WHEN true THEN 'pass' WHEN false THEN 'fail' ELSE own_outcome END AS new_outcome,
            CASE WHEN contains(own_feedback, c.feedback) THEN own_feedback
                ELSE nullif(concat_ws(chr(10), own_feedback, c.feedback), '') END AS new_feedback
        FROM combined c JOIN internal.runs r USING (run_id) LEFT JOIN internal.labels USING (run_id)
        WHERE (r.score, coalesce(trace_outcome, r.outcome), r.feedback)
            IS DISTINCT FROM (new_score, new_outcome, new_feedback);

        UPDATE internal.runs r
        SET score = new_score, outcome = new_outcome, feedback = new_feedback, stored_at = now()
        FROM rated WHERE r.run_id = rated.run_id
    """)
    changed = [run_id for (run_id,) in connection.execute("SELECT run_id FROM rated").fetchall()]
    restore_labels(connection, changed)
    return changed
