"""Short connections to the store. A writer locks out every other process, so none is kept open.

Climber's own commands wait for each other. Any other reader is left with the file that it has open, while
a copy takes that file's place.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import duckdb

from climber.errors import ClimberError, DiskError, SetupError, disk_error
from climber.store import engines, locks, migrations
from climber.store.engines import Connection as Connection
from climber.store.engines import Engine, InUseError
from climber.store.faults import explained, writing_in
from climber.util.text import one_line, storable

# DuckDB converts a list parameter item by item, which is far slower than parsing one string.
AMONG = """IN (SELECT unnest(from_json(?, '["VARCHAR"]')))"""

READER_WAIT = 1.5  # seconds for an outside reader to finish, before the store is copied
WRITER_WAIT = 60.0  # seconds for an outside writer, which nothing can get round
_POLL = 0.02
_FEW = 200  # rows
_SHORT = 2**20  # characters in a column
_MERGED_BYTES = 16 * 2**20
_PLAIN = {str, int, float, bool, datetime, type(None)}
_CHECKPOINT = "import duckdb, sys; duckdb.connect(sys.argv[1]).execute('CHECKPOINT')"

# Each thread's open stores, and whether it is writing. A thread that waited for itself would wait for ever.
_open: dict[tuple[int, Path], bool] = {}


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "climber.duckdb"

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """One transaction: all of it is stored, or none."""
        path = self.path.resolve()
        if "?" in str(path):  # DuckDB takes it for a URL's query, and looks for its log in another folder.
            raise SetupError(f'DuckDB cannot write to {path}, whose path has a "?". Rename that folder.')
        make_private_folder(self.folder)
        with (
            explained(path),
            _entered(path, writing=True),
            engines.borrow(path.parent) as engine,
            locks.writer_lock(path.parent),
        ):
            locks.await_readers(path.parent)
            with ExitStack() as stack:
                with _opening(path):
                    connection = _open_to_write(stack, engine, path)
                migrations.migrate(connection)
                connection.begin()
                yield connection
                _leave_long_replies_unmerged(connection)
                connection.commit()

    @contextmanager
    def read(self, *, unbounded: bool = False) -> Iterator[Connection]:
        """A read-only connection. Where there is no store yet, it sees an empty one.

        Writers wait for it to end, unless it is `unbounded`, as a user's own query is.
        """
        path = self.path.resolve()
        with explained(path), engines.borrow(path.parent) as engine, ExitStack() as stack:
            if not path.exists():
                connection = stack.enter_context(engine.attach(None))
                migrations.migrate(connection)
                yield connection
                return
            with ExitStack() as opening:
                if not stack.enter_context(_entered(path, writing=False)):
                    opening.enter_context(locks.writer_lock(path.parent))
                if not unbounded:
                    stack.enter_context(locks.reading(path.parent))
                stack.callback(locks.restore_read_locks, path)
                with _opening(path):
                    connection = _open_to_read(stack, engine, path)
            if migrations.is_current(connection):
                yield connection
                return
        with self._migrated() as store, store.read(unbounded=unbounded) as connection:
            yield connection

    @contextmanager
    def _migrated(self) -> Iterator["Store"]:
        """This store in today's format or, where it cannot be written, a copy that lasts for the block."""
        with ExitStack() as stack:
            store = self
            try:
                with self.write():
                    pass
            except DiskError:
                path = self.path.resolve()
                with writing_in(Path(tempfile.gettempdir())), locks.writer_lock(path.parent):
                    store = Store(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="climber-"))))
                    shutil.copyfile(path, store.path)
                    if _log(path).exists():
                        shutil.copyfile(_log(path), _log(store.path))
                locks.restore_read_locks(path)
            yield store


def _leave_long_replies_unmerged(connection: Connection) -> None:
    """DuckDB merges small groups of rows at each checkpoint, and reads a group 2,048 rows at a time however
    long they are. Left as they were written, groups are no larger than one batch of the journal."""
    [(size,)] = connection.execute("SELECT coalesce(sum(bytes), 0) FROM internal.long_replies").fetchall()
    if size > _MERGED_BYTES:
        connection.execute("SET max_vacuum_tasks = 0")


def _open_to_read(stack: ExitStack, engine: Engine, path: Path) -> Connection:
    deadline = time.monotonic() + WRITER_WAIT
    while True:
        try:
            return stack.enter_context(engine.attach(path, read_only=True))
        except InUseError as error:
            if error.same_process or time.monotonic() > deadline:
                raise ClimberError(
                    "Another connection has the store open for writing. Close it, and use "
                    f"duckdb.connect(..., read_only=True) or climber.open() in its place. {error}"
                ) from error
            time.sleep(_POLL)


def _open_to_write(stack: ExitStack, engine: Engine, path: Path) -> Connection:
    for leftover in (_spare(path), _log(_spare(path))):
        leftover.unlink(missing_ok=True)
    if not path.exists():
        # It is made aside, since a kill would leave half a header, which DuckDB refuses to open.
        _log(path).unlink(missing_ok=True)
        with _written_aside(engine, path) as connection:
            migrations.migrate(connection)
    deadline = time.monotonic() + READER_WAIT
    while True:
        try:
            return stack.enter_context(engine.attach(path))
        except InUseError as error:
            same_process = error.same_process
        if not same_process and time.monotonic() < deadline:
            time.sleep(_POLL)
            continue
        stack.callback(locks.restore_read_locks, path)
        if not same_process or _log(path).exists():
            # The copy is exact, so a log that a killed writer left fits it too, and stays where it is.
            _copy(engine, path).replace(path)
        if same_process:
            # DuckDB lets no process write to a path at which it has a file open, even one since replaced.
            if _log(path).exists():
                subprocess.run([sys.executable, "-c", _CHECKPOINT, path], check=True, capture_output=True)
            _copy(engine, path)
            return stack.enter_context(_written_aside(engine, path))


def _copy(engine: Engine, path: Path) -> Path:
    with ExitStack() as stack:
        _open_to_read(stack, engine, path)  # keeps any outside writer away
        try:
            shutil.copy(path, _spare(path))
            with _spare(path).open("rb") as copy:
                os.fsync(copy.fileno())
        except BaseException:
            _spare(path).unlink(missing_ok=True)
            raise
    return _spare(path)


@contextmanager
def _written_aside(engine: Engine, path: Path) -> Iterator[Connection]:
    with engine.attach(_spare(path)) as connection:
        yield connection
        connection.execute("CHECKPOINT")
    _spare(path).replace(path)


def _spare(path: Path) -> Path:
    return path.with_name(f"{path.name}.copy")


def _log(path: Path) -> Path:
    return path.with_name(f"{path.name}.wal")


@contextmanager
def _entered(path: Path, writing: bool) -> Iterator[bool]:
    """Whether this thread is reading the store already."""
    key = (threading.get_ident(), path)
    if key in _open:
        if writing or _open[key]:
            raise RuntimeError("This thread has the store open. Use that connection, or close it first.")
        yield True
        return
    _open[key] = writing
    try:
        yield False
    finally:
        del _open[key]


@contextmanager
def _opening(path: Path) -> Iterator[None]:
    try:
        with writing_in(path.parent):
            yield
    except (duckdb.Error, subprocess.CalledProcessError) as error:
        raise ClimberError(f"The store {path} cannot be opened: {one_line(str(error), 500)}") from error


def make_private_folder(folder: Path) -> None:
    """A folder that git ignores, since what Climber writes holds private text."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        ignore = folder / ".gitignore"
        if not (ignore.exists() and ignore.stat().st_size):  # A full disk leaves it empty.
            ignore.write_text("*\n")
    except OSError as error:
        other = SetupError(f"{folder} cannot be written: {error.strerror}. Use a folder that can.")
        raise disk_error(error, folder) or other from error


def listed(values: Iterable[str]) -> str:
    """The parameter that `AMONG` takes."""
    return json.dumps(list(values))


def records(
    connection: Connection, query: str, parameters: Sequence[object] | Mapping[str, object] = ()
) -> list[dict[str, Any]]:
    """A query's rows, by column name."""
    cursor = connection.execute(query, parameters)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def insert(connection: Connection, table: str, columns: Mapping[str, Sequence[object]]) -> None:
    """Loads whole columns at once, which is far faster than a statement for each row."""
    if all(map(_is_short_and_plain, columns.values())):
        _insert_as_json(connection, table, columns)
        return
    import polars

    frame = polars.DataFrame(dict(columns), strict=False)
    if frame.height:
        # DuckDB cannot read a column with no type, which is what one of only nulls has.
        connection.register("incoming", ArrowStream(frame.drop(polars.selectors.by_dtype(polars.Null))))
        connection.execute(f"INSERT INTO {table} BY NAME SELECT * FROM incoming")
        connection.unregister("incoming")


def _is_short_and_plain(values: Sequence[object]) -> bool:
    few = isinstance(values, list | range) and len(values) <= _FEW and _PLAIN.issuperset(map(type, values))
    return few and sum(len(value) for value in values if isinstance(value, str)) <= _SHORT


def _insert_as_json(connection: Connection, table: str, columns: Mapping[str, Sequence[object]]) -> None:
    """For a few rows this takes half the time of a frame, and Polars need not be imported."""
    given = {name: values for name, values in columns.items() if any(v is not None for v in values)}
    rows = [
        {name: storable(str(value)) for name, value in zip(given, row, strict=True) if value is not None}
        for row in zip(*given.values(), strict=True)
    ]
    if rows:
        shape = json.dumps([dict.fromkeys(given, "VARCHAR")])
        source = f"SELECT unnest(from_json(?, '{shape}'), recursive := true)"
        connection.execute(f"INSERT INTO {table} BY NAME {source}", [json.dumps(rows)])


class ArrowStream:
    """Hides whose frame it is from DuckDB or Polars, either of which might then ask for pyarrow."""

    def __init__(self, frame: Any) -> None:
        self.__arrow_c_stream__ = frame.__arrow_c_stream__
