"""Keeps the holdout out of sight. The view `internal.holdout_runs` is the one rule of what that is.

A run is of the holdout if it has a holdout case's id or input. A holdout case stays one when it leaves the
case file, until it returns as dev. `cases.sync_cases` stores what the rule needs, and `follow` gives the
same to a connection that only reads.
"""

import functools
import json
from collections.abc import Sequence
from pathlib import Path

from climber.config import Config
from climber.domain.case_file import load_cases
from climber.errors import SetupError
from climber.store.cases import holdout_keys, load_retired
from climber.store.database import AMONG, Connection, listed

IS_HOLDOUT_RUN = "run_id IN (FROM internal.holdout_runs)"
IS_HOLDOUT_CASE = "case_id IN (FROM internal.holdout_cases)"
# A title quotes the findings that have its signature.
_QUOTES_HOLDOUT = f"""id IN (
    SELECT id FROM internal.clusters JOIN internal.findings ON signature = title_signature
    GROUP BY id HAVING bool_and({IS_HOLDOUT_RUN})
)"""

# For each view with text of runs or cases: its rows that are of the holdout, and that text.
_TEXT = {
    "runs": (IS_HOLDOUT_RUN, ("input", "output", "expected", "feedback", "metadata", "tools")),
    "steps": (IS_HOLDOUT_RUN, ("name", "input", "output")),
    "findings": (IS_HOLDOUT_RUN, ("tool", "detail", "signature")),
    "cluster_runs": (IS_HOLDOUT_RUN, ("detail",)),
    "rollouts": (IS_HOLDOUT_RUN, ("error",)),
    "cases": (IS_HOLDOUT_CASE, ("input", "expected", "metadata")),
    "clusters": (_QUOTES_HOLDOUT, ("title", "tool", "cause")),
    "diagnoses": (IS_HOLDOUT_RUN, ("cause", "explanation")),
}


def follow(connection: Connection, config: Config) -> SetupError | None:
    """Has this connection also withhold what has joined the holdout since the store last saw the case file.

    It writes nothing. If the file cannot be read, the holdout stays as it was, and the reason is returned.
    """
    path = config.cases_path
    if config.found and path.is_file():
        try:
            stamp, columns = (path.stat().st_mtime_ns, path.stat().st_size), config.settings.cases.columns
            given = json.dumps([columns, config.listed_sides()])
            ids, keys = _read(path, stamp, load_retired(connection), given)
        except SetupError as error:
            return error
        connection.execute("SET VARIABLE holdout_ids = ?", [ids])
        connection.execute("SET VARIABLE holdout_keys = ?", [keys])
    return None


def without_text(view: str) -> str:
    """A query for all the view's rows, with null for the holdout's text, or a cluster's kind as title."""
    if view not in _TEXT:
        return f"FROM {view}"
    is_holdout, columns = _TEXT[view]
    blanked = ", ".join(f"if(withheld, {'kind' if n == 'title' else 'NULL'}, {n}) AS {n}" for n in columns)
    marked = f"SELECT *, {is_holdout} AS withheld FROM {view}"
    return f"SELECT * EXCLUDE (withheld) REPLACE ({blanked}) FROM ({marked})"


def outside_holdout(connection: Connection, run_ids: Sequence[str]) -> list[str]:
    """Those of these runs that may be shown, in the same order."""
    query = f"FROM internal.holdout_runs WHERE run_id {AMONG}"
    hidden = set(connection.execute(query, [listed(run_ids)]).fetchall()) if run_ids else set()
    return [run_id for run_id in run_ids if (run_id,) not in hidden]


@functools.lru_cache(maxsize=4)
def _read(path: Path, stamp: tuple[int, int], retired: frozenset[str], given: str) -> tuple[str, str]:
    cases = load_cases(path, retired, *json.loads(given))
    return listed(case.id for case in cases if case.split == "holdout"), listed(holdout_keys(cases))
