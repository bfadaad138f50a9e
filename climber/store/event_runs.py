"""The runs that events have left."""

from collections.abc import Mapping

from climber.store.database import AMONG, Connection, listed
from climber.store.holdout import IS_HOLDOUT_RUN
from climber.util.text import input_key


def find_event_runs(connection: Connection, tasks: Mapping[str, str]) -> tuple[dict[str, str], set[str]]:
    """Takes each event's task by its id. Gives their run ids, and the events that are of the holdout."""
    if not tasks:
        return {}, set()
    query = f"SELECT source_id, run_id, {IS_HOLDOUT_RUN} FROM internal.runs WHERE source_id {AMONG}"
    rows = connection.execute(f"{query} ORDER BY stored_at", [listed(tasks)]).fetchall()
    keys = {key for (key,) in connection.execute("FROM internal.holdout_keys").fetchall()}
    withheld = {key for key, _, is_holdout in rows if is_holdout}
    withheld |= {key for key, task in tasks.items() if keys and input_key(task) in keys}
    return {key: run_id for key, run_id, _ in rows if key not in withheld}, withheld
