"""Splits ingested runs for a backtest: a third are sealed as its holdout, and the rest are dev.

Runs that share a session, a case or an input are one family, and stay on one side. A run that has been in
sight stays dev, and so does its family.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from climber.config import Config
from climber.store import clusters
from climber.store.database import AMONG, Connection, insert, listed
from climber.util.text import digest, storable

_SEALED_ONE_IN = 3
_GREETING = 20  # characters. A shorter first message says too little to make two runs the same
_MOST_SESSIONS = 20  # An input that more sessions have is a button or a template, and would join them all.
_SHORTEST_QUOTE, _MOST_QUOTED = 20, 3  # a text that is this long, and in so few runs, gives them away
_NEW = "origin = 'ingest' AND run_id NOT IN (SELECT run_id FROM internal.run_sides)"
_KEYS = f"""
    SELECT
        run_id, sealed, 'session ' || nullif(session_id, '') AS session, 'case ' || nullif(case_id, ''),
        CASE
            WHEN length(input) >= {_GREETING}
                THEN 'input ' || md5(regexp_replace(lower(nfc_normalize(trim(input))), '\\s+', ' ', 'g'))
            WHEN session IS NULL AND input != '' THEN 'said ' || md5(array_to_string(input_keys, ' '))
        END
    FROM internal.runs LEFT JOIN internal.run_sides USING (run_id) WHERE origin = 'ingest'
"""


class _Member(NamedTuple):
    run_id: str
    sealed: bool | None  # None until it has a side
    keys: list[str]


def seal_runs(connection: Connection, config: Config) -> None:
    """Gives each new run its side. Call it before anything is clustered or shown to a model."""
    if config.settings.backtest is None:
        if config.found:
            connection.execute("DELETE FROM internal.run_sides WHERE sealed")
        return
    if not connection.execute(f"SELECT 1 FROM internal.runs WHERE {_NEW} LIMIT 1").fetchall():
        return
    sides: dict[str, bool] = {}
    for family in _families(_members(connection)):
        known = {member.sealed for member in family} - {None}
        first = min(key for member in family for key in member.keys)
        sealed = all(known) if known else int(digest(first), 16) % _SEALED_ONE_IN == 0
        sides |= {member.run_id: sealed for member in family if member.sealed != sealed}
    _save(connection, sides)
    # Rules, findings and clusters' titles may come from a run that has just been sealed.
    query = "SELECT run_id FROM internal.analyzed JOIN internal.run_sides USING (run_id) WHERE sealed"
    if moved := [run_id for (run_id,) in connection.execute(query).fetchall()]:
        clusters.forget_runs(connection, moved)


def note_shown(connection: Connection, run_ids: Collection[str], texts: Collection[str] = ()) -> None:
    """Keeps on dev the runs that an analyst was shown, and those whose id or words are among these texts."""
    query = f"""
        INSERT INTO internal.run_sides SELECT run_id, false FROM internal.runs WHERE {_NEW} AND (
            run_id {AMONG} OR run_id IN (
                SELECT unnest(list(DISTINCT run_id))
                FROM (SELECT run_id, unnest([input, output]) AS text FROM internal.steps)
                WHERE left(text, 200) {AMONG} GROUP BY text HAVING count(DISTINCT run_id) <= {_MOST_QUOTED}
            )
        )
    """
    quotes = (text[:200] for text in texts if len(text) >= _SHORTEST_QUOTE)
    connection.execute(query, [listed([*run_ids, *(text[:200] for text in texts)]), listed(quotes)])


def unseal(connection: Connection, run_id: str) -> bool:
    """For a run that a person has opened: its family is dev from then on. Says whether it was sealed."""
    if not connection.execute("FROM internal.run_sides WHERE sealed AND run_id = ?", [run_id]).fetchall():
        return False
    families = ([member.run_id for member in family] for family in _families(_members(connection)))
    _save(connection, dict.fromkeys(next((ids for ids in families if run_id in ids), [run_id]), False))
    return True


def split_of_step(connection: Connection, case_id: str) -> str | None:
    """For a case that a backtest has run."""
    query = """SELECT if(bool_or(run_id IN (FROM internal.holdout_runs)), 'holdout', 'dev')
        FROM internal.rollouts WHERE method = 'backtest' AND case_id = ? HAVING count(*) > 0"""
    return next((split for (split,) in connection.execute(query, [storable(case_id)]).fetchall()), None)


def sides_key(connection: Connection) -> list[tuple[int, int]]:
    """A value that changes with the runs on either side, and with their ratings."""
    query = """SELECT count(*), bit_xor(md5_number_lower(concat_ws(' ', run_id, sealed, outcome)))
        FROM internal.run_sides JOIN internal.runs USING (run_id)"""
    return connection.execute(query).fetchall()


def newest_runs(connection: Connection, agent: str | None, most: int, *, sealed: bool) -> list[str]:
    """Those that a backtest may ask again, of any agent unless one is named. Dev runs include the base's
    rollouts on dev cases."""
    source = (
        "internal.runs WHERE run_id IN (SELECT run_id FROM internal.run_sides WHERE sealed)"
        if sealed
        else "internal.visible_runs WHERE baseline"
    )
    query = f"""
        SELECT run_id FROM {source} AND ($1 IS NULL OR agent = $1 OR origin = 'rollout')
        ORDER BY coalesce(started_at, ended_at, stored_at) DESC, md5(run_id) LIMIT $2
    """
    return [run_id for (run_id,) in connection.execute(query, [agent, most]).fetchall()]


def _members(connection: Connection) -> list[_Member]:
    rows = connection.execute(_KEYS).fetchall()
    sessions = Counter(asked for _, asked in {(row[2], row[4]) for row in rows if row[2]})
    members = []
    for run_id, sealed, session, case, asked in rows:
        keys = filter(None, [session, case, None if session and sessions[asked] > _MOST_SESSIONS else asked])
        members.append(_Member(run_id, sealed, list(keys) or [f"run {run_id}"]))
    return members


def _families(members: Iterable[_Member]) -> Iterator[list[_Member]]:
    by_key = defaultdict(list)
    for member in members:
        for key in member.keys:
            by_key[key].append(member)
    while by_key:
        family, waiting = {}, by_key.popitem()[1]
        for member in waiting:
            if member.run_id not in family:
                family[member.run_id] = member
                waiting += [other for key in member.keys for other in by_key.pop(key, ())]
        yield list(family.values())


def _save(connection: Connection, sides: dict[str, bool]) -> None:
    connection.execute(f"DELETE FROM internal.run_sides WHERE run_id {AMONG}", [listed(sides)])
    insert(connection, "internal.run_sides", {"run_id": list(sides), "sealed": list(sides.values())})
