"""Writes and reads runs with their steps."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import polars as pl

from climber.domain.run import Run, Step
from climber.store.columns import VERDICT_FIELDS
from climber.store.database import AMONG, Connection, insert, listed, records
from climber.store.frames import RunFrames, run_from_row
from climber.store.labels import restore_labels


def insert_frame(connection: Connection, table: str, frame: pl.DataFrame) -> None:
    columns: dict[str, Any] = frame.to_dict()
    insert(connection, table, columns)


def put_off_compaction(connection: Connection) -> None:
    """For one of many large writes in a row, each of which would otherwise rewrite the one before."""
    connection.execute("SET max_vacuum_tasks = 0")


def save_runs(connection: Connection, runs: Sequence[Run]) -> None:
    """Stores runs, replacing any that have the same `run_id`."""
    if runs:
        delete_runs(connection, [run.run_id for run in runs])
        add_frames(connection, [RunFrames.of(runs)])
        restore_labels(connection, [run.run_id for run in runs])


def add_frames(connection: Connection, frames: Sequence[RunFrames]) -> None:
    """Stores runs that are not in the store yet."""
    for table in ("runs", "steps") if frames else ():
        joined = pl.concat([getattr(each, table) for each in frames], how="vertical_relaxed")
        insert_frame(connection, f"internal.{table}", joined.drop("row"))


def delete_runs(connection: Connection, run_ids: Sequence[str]) -> None:
    for table in ("internal.runs", "internal.steps") if run_ids else ():
        connection.execute(f"DELETE FROM {table} WHERE run_id {AMONG}", [listed(run_ids)])


def load_runs(connection: Connection, run_ids: Sequence[str], *, rated: bool = True) -> list[Run]:
    """The runs that exist, in the order asked for. Unless `rated`, without scores that came apart."""
    if not run_ids:
        return []
    wanted = [listed(run_ids)]
    runs = {}
    for row in records(connection, f"SELECT * FROM {rows_of('runs')}", wanted):
        own = {} if rated else {name: row[f"own_{name}"] for name in VERDICT_FIELDS}
        runs[row["run_id"]] = run_from_row(row | own)
    columns = ", ".join(Step.__struct_fields__)
    query = f"SELECT run_id, {columns} FROM {rows_of('steps')} ORDER BY position"
    for run_id, *fields in connection.execute(query, wanted).fetchall():
        runs[run_id].steps.append(Step(*fields))
    return [runs[run_id] for run_id in run_ids if run_id in runs]


def rows_of(table: str) -> str:
    """Finding the rows first spares DuckDB from reading the text of all the others."""
    return f"internal.{table} WHERE rowid IN (SELECT rowid FROM internal.{table} WHERE run_id {AMONG})"


def load_input_keys(connection: Connection, run_ids: Collection[str]) -> dict[str, list[str]]:
    query = f"SELECT run_id, input_keys FROM internal.runs WHERE run_id {AMONG}"
    return dict(connection.execute(query, [listed(run_ids)]).fetchall()) if run_ids else {}


def add_input_keys(connection: Connection, keys: Mapping[str, Collection[str]]) -> None:
    """Restores keys that were taken before masking, to runs that were saved from masked text."""
    query = """
        UPDATE internal.runs r SET input_keys = list_sort(list_distinct(r.input_keys || given.keys))
        FROM (SELECT unnest(?::JSON::STRUCT(run_id VARCHAR, keys VARCHAR[])[], recursive := true)) given
        WHERE r.run_id = given.run_id AND NOT list_has_all(r.input_keys, given.keys)
    """
    if keys:
        connection.execute(query, [json.dumps([{"run_id": id, "keys": list(keys[id])} for id in keys])])
