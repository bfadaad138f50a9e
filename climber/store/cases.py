"""Keeps the store's list of cases, and so its holdout, in step with the case file."""

import json
from contextlib import suppress

from climber.config import Config
from climber.domain.case import Case, holdout_texts, strings_in
from climber.errors import DiskError
from climber.store import clusters
from climber.store.database import AMONG, Connection, Store, insert, listed
from climber.store.drafting import link_sources
from climber.store.sealing import seal_runs
from climber.util.text import as_text, input_key


def sync_cases(config: Config, store: Store, *, required: bool = False) -> list[Case]:
    """Reads the case file into the store. Call it before anything is clustered or shown to a model."""
    if config.settings.backtest and store.path.exists():
        with suppress(DiskError), store.write() as connection:  # Whoever cannot write shows no analyst.
            seal_runs(connection, config)
    if not required and not (config.found and config.cases_path.is_file()):
        return []
    try:
        return _save_cases(config, store)
    except DiskError as error:
        # A store that cannot be written may still be read, if it hides all of today's holdout.
        with store.read() as connection:
            cases = config.load_cases(load_retired(connection))
            ids = {
                case_id
                for (case_id,) in connection.execute("SELECT case_id FROM internal.holdout_cases").fetchall()
            }
            keys = {key for (key,) in connection.execute("FROM internal.holdout_keys").fetchall()}
        if holdout_keys(cases) <= keys and all(case.id in ids for case in cases if case.split == "holdout"):
            return cases
        raise DiskError(
            f"{config.cases_path.name} has holdout cases that the store has yet to hide. {error}"
        ) from error


def _save_cases(config: Config, store: Store) -> list[Case]:
    with store.write() as connection:
        cases = config.load_cases(load_retired(connection))
        _save_holdout(connection, cases)
        connection.execute("DELETE FROM internal.cases")
        columns: dict[str, list[object]] = {
            "case_id": [case.id for case in cases],
            "split": [case.split for case in cases],
            "group": [case.group for case in cases],
            "input": [as_text(case.input) for case in cases],
            "expected": [None if case.expected is None else as_text(case.expected) for case in cases],
            "metadata": [None if case.metadata is None else json.dumps(case.metadata) for case in cases],
        }
        insert(connection, "internal.cases", columns)
        link_sources(connection, cases)
        # Findings and clusters' titles may quote a run that has just joined the holdout.
        query = "SELECT run_id FROM internal.analyzed SEMI JOIN internal.holdout_runs USING (run_id)"
        if moved := [run_id for (run_id,) in connection.execute(query).fetchall()]:
            clusters.forget_runs(connection, moved)
    return cases


def holdout_keys(cases: list[Case]) -> set[str]:
    """The input keys by which a run gives a holdout case away."""
    return set(map(input_key, [*(c.input for c in cases if c.split == "holdout"), *holdout_texts(cases)]))


def _save_holdout(connection: Connection, cases: list[Case]) -> None:
    """What was holdout stays so until a dev case has its id or its input."""
    query = f"""
        CREATE OR REPLACE TABLE internal.former_holdout AS
        SELECT DISTINCT case_id FROM internal.holdout_cases WHERE case_id NOT {AMONG}
    """
    connection.execute(query, [listed(case.id for case in cases)])
    keys = holdout_keys(cases)
    if former := {key for (key,) in connection.execute("FROM internal.holdout_keys").fetchall()} - keys:
        dev = (case.input for case in cases if case.split == "dev")
        keys |= former - {input_key(part) for value in dev for part in (value, *strings_in(value))}
    connection.execute("DELETE FROM internal.holdout_keys")
    insert(connection, "internal.holdout_keys", {"input_key": sorted(keys)})


def dev_inputs(connection: Connection, case_ids: list[str]) -> dict[str, str]:
    """The start of the input of each of these cases that is dev, as one that was retired is.

    A backtest's case is an ingested run, and has its id.
    """
    query = f"""
        SELECT case_id, input[:400] FROM internal.cases
        WHERE case_id {AMONG} AND case_id NOT IN (FROM internal.holdout_cases)
        UNION ALL SELECT run_id, coalesce(input[:400], '') FROM internal.runs
        WHERE run_id {AMONG} AND run_id NOT IN (FROM internal.holdout_runs)
    """
    return dict(connection.execute(query, [listed(case_ids)] * 2).fetchall()) if case_ids else {}


def seen_cases(connection: Connection, cases: list[Case]) -> set[str]:
    """The ids of those that a night has run, an analysis has read, or a person has opened. What another
    clone's night ran is not known here, so after one of those it is all of them."""
    elsewhere = (
        "FROM internal.charges ANTI JOIN internal.rollouts USING (night) WHERE contains(id, '/') LIMIT 1"
    )
    if connection.execute(elsewhere).fetchall():
        return {case.id for case in cases}
    query = """
        SELECT case_id, input_keys FROM internal.runs
        WHERE origin = 'rollout' OR run_id IN (SELECT run_id FROM internal.analyzed)
            OR run_id IN (SELECT run_id FROM internal.run_sides WHERE NOT sealed)
    """
    runs = connection.execute(query).fetchall()
    ids, keys = (
        {case_id for case_id, _ in runs},
        load_retired(connection).union(*(own or () for _, own in runs)),
    )
    return {case.id for case in cases if case.id in ids or input_key(case.input) in keys}


def load_retired(connection: Connection) -> frozenset[str]:
    return frozenset(
        key for (key,) in connection.execute("SELECT input_key FROM internal.retired").fetchall()
    )


def retire(connection: Connection, case: Case) -> None:
    connection.execute("INSERT INTO internal.retired VALUES (?, now())", [input_key(case.input)])
