"""Removes runs, and everything that was taken from them, for good."""

from collections.abc import Collection
from datetime import datetime

import duckdb

from climber.errors import ClimberError
from climber.store import clusters
from climber.store.database import AMONG, Connection, Store, listed
from climber.store.runs import delete_runs
from climber.store.scores import alias_of
from climber.util.text import storable


def runs_named(connection: Connection, id: str) -> list[str]:
    """The runs that have this run id or producer's id."""
    query = """
        SELECT run_id FROM internal.identities WHERE alias = $2 AND NOT forgotten
        UNION SELECT run_id FROM internal.runs WHERE run_id = $1
        UNION SELECT run_id FROM internal.rollouts WHERE run_id = $1 ORDER BY 1
    """
    return [run_id for (run_id,) in connection.execute(query, [storable(id), alias_of(id)]).fetchall()]


def runs_before(connection: Connection, moment: datetime) -> list[str]:
    """A run that has no time of its own goes by when it was stored."""
    query = """
        SELECT run_id FROM internal.runs WHERE coalesce(ended_at, started_at, stored_at) < $1
        UNION SELECT run_id FROM internal.rollouts WHERE ended_at < $1 ORDER BY 1
    """
    return [run_id for (run_id,) in connection.execute(query, [moment]).fetchall()]


def forget_runs(store: Store, run_ids: Collection[str], before: datetime | None = None) -> None:
    """Spans and scores that have had no run since `before` go too. The caller holds the journal, or a
    night could write a rollout back."""
    with store.write() as connection:
        query = f"SELECT run_id FROM internal.runs WHERE format = 'backtest' AND (metadata ->> 'run') {AMONG}"
        replies = connection.execute(query, [listed(run_ids)]).fetchall()  # They may quote their runs.
        run_ids = [*run_ids, *(run_id for (run_id,) in replies)]
        clusters.forget_runs(connection, run_ids)
        delete_runs(connection, list(run_ids))
        ids = listed(run_ids)
        connection.execute(f"UPDATE internal.identities SET forgotten = true WHERE run_id {AMONG}", [ids])
        for table in ("internal.rollouts", "internal.labels", "internal.agent_names"):
            connection.execute(f"DELETE FROM {table} WHERE run_id {AMONG}", [ids])
        connection.execute(
            "DELETE FROM internal.long_replies WHERE run_id NOT IN (SELECT run_id FROM internal.rollouts)"
        )
        for table in ("internal.spans", "internal.scores"):
            stray = "stored_at < ? AND coalesce(run_id, '') NOT IN (SELECT run_id FROM internal.runs)"
            connection.execute(f"DELETE FROM {table} WHERE run_id {AMONG} OR ({stray})", [ids, before])
    _rewrite(store)


def _rewrite(store: Store) -> None:
    """DuckDB leaves deleted text in its file until the space is needed, so the rest moves to a new file."""
    copy = store.path.resolve().with_suffix(".new")
    # While this reader is open no other process can write, so the copy misses nothing.
    with store.read() as connection:
        for leftover in (copy, copy.with_suffix(".new.wal")):
            leftover.unlink(missing_ok=True)
        ((current,),) = connection.execute("SELECT current_database()").fetchall()
        quoted = str(copy).replace("'", "''")
        try:
            connection.execute(f"""
                ATTACH '{quoted}' AS rewritten (TYPE duckdb);
                COPY FROM DATABASE "{current}" TO rewritten; DETACH rewritten
            """)
        except duckdb.Error as error:
            raise ClimberError(
                f"The runs are removed, but their text may remain in unused parts of {store.path}, which "
                f"could not be rewritten: {error}. Mend that; any later `forget` rewrites it."
            ) from error
        copy.chmod(store.path.stat().st_mode)
        copy.replace(store.path.resolve())
        store.path.with_name(f"{store.path.name}.wal").unlink(missing_ok=True)  # the copy has its rows
