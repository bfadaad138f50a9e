"""Every event that was accepted, and what became of it.

This is SQLite, and not the store, since an event must be saved at once even while a night holds that.
"""

import json
import math
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from climber.errors import ClimberError
from climber.util.text import Json, digest

_DAY = 86400
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS events (
        id TEXT PRIMARY KEY, source TEXT NOT NULL, content TEXT NOT NULL, task TEXT NOT NULL,
        state TEXT NOT NULL, tries INTEGER NOT NULL, accepted REAL NOT NULL, due REAL NOT NULL,
        started REAL, result TEXT NOT NULL
    );
    CREATE INDEX IF NOT EXISTS by_accepted ON events (source, accepted);
    CREATE INDEX IF NOT EXISTS by_started ON events (source, started);
    CREATE INDEX IF NOT EXISTS by_state ON events (source, state);
    CREATE TABLE IF NOT EXISTS schedules (key TEXT PRIMARY KEY, since REAL NOT NULL);
"""

EventState = Literal["waiting", "running", "finished", "failed"]


@dataclass(frozen=True)
class Event:
    id: str  # that of its run, too
    source: str
    content: str  # a hash of what was delivered
    task: str
    state: EventState
    tries: int
    accepted_at: datetime
    result: dict[str, Json]  # what `climber run --json` printed, or only "error"


class QuotaError(ClimberError):
    def __init__(self, source: str, quota: int, wait: float) -> None:
        super().__init__(f"[events.{source}] has had its max_per_day of {quota} in the last 24 hours.")
        self.wait = math.ceil(wait)


class EventQueue:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "events.sqlite"

    def create(self) -> None:
        with self._open() as connection:
            connection.executescript(_SCHEMA)

    def accept(self, source: str, key: str, content: str, task: str, quota: int) -> tuple[Event, bool]:
        """The event with this key, on disk, and whether it is new."""
        event_id, now = f"{source}-{digest(source, key)[:20]}", time.time()
        with self._open() as connection:
            connection.execute("BEGIN IMMEDIATE")
            if known := _events(connection, "WHERE id = ?", event_id):
                return known[0], False
            if wait := _wait(connection, "accepted", source, quota):
                raise QuotaError(source, quota, wait)
            query = "INSERT INTO events VALUES (?, ?, ?, ?, 'waiting', 0, ?, 0, NULL, '{}')"
            connection.execute(query, [event_id, source, content, task, now])
            return _events(connection, "WHERE id = ?", event_id)[0], True

    def take(self, source: str, quota: int) -> Event | None:
        """The oldest event that may run now, which may be one that a kill left running."""
        with self._open() as connection:
            # A backlog from the day before must not double the runs of today.
            has_room = not _wait(connection, "started", source, quota)
            where = """WHERE source = ? AND state IN ('waiting', 'running') AND due <= ?
                AND (? OR started IS NOT NULL) ORDER BY accepted LIMIT 1"""
            for event in _events(connection, where, source, time.time(), has_room):
                query = """UPDATE events SET state = 'running', tries = tries + 1,
                    started = coalesce(started, ?) WHERE id = ?"""
                connection.execute(query, [time.time(), event.id])
                return _events(connection, "WHERE id = ?", event.id)[0]
        return None

    def put_back(self, event: Event, result: dict[str, Json], wait: float, *, counts: bool) -> None:
        query = "UPDATE events SET state = 'waiting', result = ?, due = ?, tries = tries - ? WHERE id = ?"
        with self._open() as connection:
            connection.execute(query, [json.dumps(result), time.time() + wait, not counts, event.id])

    def end(self, event: Event, state: EventState, result: dict[str, Json]) -> None:
        query = "UPDATE events SET state = ?, result = ? WHERE id = ?"
        with self._open() as connection:
            connection.execute(query, [state, json.dumps(result), event.id])

    def find(self, source: str, event_id: str) -> Event | None:
        with self._open() as connection:
            return next(iter(_events(connection, "WHERE source = ? AND id = ?", source, event_id)), None)

    def latest(
        self,
        limit: int,
        offset: int,
        sources: list[str] | None,
        since: datetime | None,
        until: datetime | None,
    ) -> tuple[int, list[Event]]:
        """How many there are of these sources and this period, and some of them, newest first."""
        if not self._path.exists():
            return 0, []
        where = (
            """WHERE (? OR source IN (SELECT value FROM json_each(?))) AND accepted >= ? AND accepted < ?"""
        )
        period = since.timestamp() if since else 0, until.timestamp() if until else math.inf
        chosen = sources is None, json.dumps(sources or []), *period
        with self._open() as connection:
            [(total,)] = connection.execute(f"SELECT count(*) FROM events {where}", chosen)
            page = f"{where} ORDER BY rowid DESC LIMIT ? OFFSET ?"
            return total, _events(connection, page, *chosen, limit, offset)

    def known_since(self, schedule: str) -> datetime:
        """When this schedule was first served."""
        with self._open() as connection:
            connection.execute("INSERT OR IGNORE INTO schedules VALUES (?, ?)", [schedule, time.time()])
            [(since,)] = connection.execute("SELECT since FROM schedules WHERE key = ?", [schedule])
        return datetime.fromtimestamp(since, UTC)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=30)) as connection, connection:
                connection.execute("PRAGMA synchronous = EXTRA")
                yield connection
        except sqlite3.Error as error:
            raise ClimberError(f"{self._path} cannot be used: {error}.") from error


def _events(connection: sqlite3.Connection, clause: str, *parameters: object) -> list[Event]:
    query = f"SELECT id, source, content, task, state, tries, accepted, result FROM events {clause}"
    return [
        Event(id, source, content, task, state, tries, datetime.fromtimestamp(at, UTC), json.loads(result))
        for id, source, content, task, state, tries, at, result in connection.execute(query, parameters)
    ]


def _wait(connection: sqlite3.Connection, column: str, source: str, quota: int) -> float:
    """Seconds until fewer than `quota` events have this time within the last day."""
    query = f"SELECT {column} FROM events WHERE source = ? ORDER BY {column} DESC LIMIT 1 OFFSET ?"
    row = connection.execute(query, [source, quota - 1]).fetchone()
    return max(0.0, float(row[0]) + _DAY - time.time()) if row and row[0] else 0.0
