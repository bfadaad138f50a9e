"""Readers and writers of the store, as real processes."""

import json
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta, timezone

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from climber.errors import ClimberError
from climber.store import Store, database
from climber.store.database import insert

PRELUDE = """
import os, pathlib, signal, sys, time, duckdb
from climber.store import Store, database
store = Store(pathlib.Path(sys.argv[1]))
def add(connection, id): connection.execute("INSERT INTO internal.charges VALUES (?, 1)", [id])
def die(*args, **options): os.kill(os.getpid(), signal.SIGKILL)
def pause(): print("ready", flush=True); input()
"""
OUTSIDE_READER = """
connection = duckdb.connect(store.path, read_only=True)
pause()
print(connection.execute("SELECT string_agg(id, '' ORDER BY id) FROM internal.charges").fetchone()[0])
"""
KILLED_AFTER_COMMIT = """
with store.write() as connection:
    add(connection, "b")
    connection.commit()
    die()
"""


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "it's a földer [1]" / ".climber")
    add(store, "a")
    return store


@pytest.fixture
def start(store):
    """Starts a script, and waits for its `pause()` if it has one."""
    with ExitStack() as stack:

        def start(script):
            command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), store.folder]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            stack.callback(process.kill)
            if "pause()" in script:
                assert process.stdout.readline() == "ready\n"
            return process

        yield start


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(database, "READER_WAIT", 0)
    monkeypatch.setattr(database, "WRITER_WAIT", 0)


def add(store, id):
    with store.write() as connection:
        insert(connection, "internal.charges", {"id": [id], "night": [1]})


def ids(store):
    with store.read() as connection:
        return "".join(
            sorted(id for (id,) in connection.execute("SELECT id FROM internal.charges").fetchall())
        )


def finish(process):
    said = process.communicate("\n", timeout=120)[0]
    assert process.returncode == 0
    return said.strip()


def files(store):
    return sorted(path.name for path in store.folder.glob("climber.*"))


def test_an_outside_reader_keeps_its_snapshot_and_causes_one_copy(store, start, impatient):
    reader = start(OUTSIDE_READER)
    store.path.chmod(0o600)
    before = store.path.stat()
    add(store, "b")
    copied = store.path.stat()
    add(store, "c")
    assert before.st_ino != copied.st_ino == store.path.stat().st_ino
    assert copied.st_mode == before.st_mode
    assert (ids(store), finish(reader), files(store)) == ("abc", "a", ["climber.duckdb"])


@pytest.mark.parametrize("same_process", [False, True])
def test_a_copy_has_what_a_killed_writer_left_in_the_log(store, start, impatient, same_process):
    assert start(KILLED_AFTER_COMMIT).wait() == -signal.SIGKILL
    assert "climber.duckdb.wal" in files(store)
    with ExitStack() as stack:
        if same_process:
            stack.enter_context(duckdb.connect(str(store.path), read_only=True))
        else:
            start(OUTSIDE_READER)
        add(store, "c")
        assert (ids(store), files(store)) == ("abc", ["climber.duckdb"])


@pytest.mark.parametrize(
    "moment",
    [
        "database.shutil.copy = lambda old, new: (new.write_bytes(b'half'), die())",
        "pathlib.Path.replace = die",
        "pathlib.Path.replace = lambda old, new: (os.replace(old, new), die())",
        "add = lambda connection, id, add=add: (add(connection, id), die())",
    ],
)
@pytest.mark.slow
def test_a_kill_at_any_stage_of_a_copy_loses_nothing(store, start, impatient, moment):
    start(KILLED_AFTER_COMMIT).wait()
    start(OUTSIDE_READER)
    killed = start(f"database.READER_WAIT = 0\n{moment}\nwith store.write() as c: add(c, 'x')")
    assert killed.wait() == -signal.SIGKILL
    assert ids(store) == "ab"
    add(store, "c")
    assert (ids(store), files(store)) == ("abc", ["climber.duckdb"])


def test_a_kill_while_the_store_is_made_leaves_none(store, start):
    store.path.unlink()
    assert start("database.migrations.migrate = die\nstore.write().__enter__()").wait() == -signal.SIGKILL
    assert not store.path.exists()
    add(store, "b")
    assert ids(store) == "b"


def test_two_writers_lose_nothing_while_outside_readers_come_and_go(store, start):
    script = """
        database.READER_WAIT = 0
        pause()
        for _ in range(12):
            with store.write() as connection: add(connection, "{}")
    """
    start(OUTSIDE_READER)
    writers = [start(script.format(letter)) for letter in "bc"]
    with ThreadPoolExecutor() as pool, ExitStack() as held:
        ends = [pool.submit(finish, writer) for writer in writers]
        for _ in range(6):
            held.close()
            held.enter_context(store.read(unbounded=True))
            time.sleep(0.1)
        assert [end.result() for end in ends] == ["", ""]
    assert ids(store) == "a" + "b" * 12 + "c" * 12


def test_a_short_reader_of_our_own_is_waited_for_and_causes_no_copy(store, start, impatient):
    reader = start("with store.read(): pause()")
    before = store.path.stat().st_ino
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(add, store, "b")
        time.sleep(0.5)
        waited = not writing.done()
        finish(reader)
        writing.result()
    assert waited and store.path.stat().st_ino == before and ids(store) == "ab"


def test_a_reader_waits_for_our_writer_however_long_it_takes(store, start, impatient):
    writer = start("with store.write() as connection: add(connection, 'b'); pause()")
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(ids, store)
        time.sleep(0.3)
        finish(writer)
        assert reading.result() == "ab"


def test_a_reader_gets_its_turn_between_the_transactions_of_a_long_job(store, start, impatient):
    script = """
        pause()
        while True:
            with store.write() as connection: add(connection, "b"); time.sleep(0.1)
    """
    job = start(script)
    print(file=job.stdin, flush=True)
    while len(ids(store)) < 4:
        assert job.poll() is None


def test_reading_through_climber_keeps_the_lock_of_a_notebooks_own_connection(store, start):
    with duckdb.connect(str(store.path), read_only=True) as own:
        assert ids(store) == "a"
        before = store.path.stat().st_ino
        finish(start("database.READER_WAIT = 0\nwith store.write() as connection: add(connection, 'b')"))
        assert store.path.stat().st_ino != before  # It was not written under the connection.
        assert ids(store) == "ab"
        add(store, "c")
        add(store, "d")
        assert ids(store) == "abcd"
        assert own.execute("SELECT id FROM internal.charges").fetchall() == [("a",)]


def test_an_outside_writer_is_named_and_never_copied_round(store, start, impatient):
    outsider = start("connection = duckdb.connect(store.path); add(connection, 'b'); pause()")
    for attempt in (lambda: add(store, "x"), lambda: ids(store)):
        with pytest.raises(ClimberError, match=f"(?s)read_only=True.*{outsider.pid}"):
            attempt()
    finish(outsider)
    assert ids(store) == "ab"


def test_threads_take_turns(store):
    def work(letter):
        for _ in range(4):
            add(store, letter)
            assert letter in ids(store)

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, "bcd"))
    assert ids(store) == "abbbbccccdddd"


def test_a_read_within_a_read_passes_a_waiting_writer_and_a_write_within_one_is_refused(store):
    with store.read():
        writer = threading.Thread(target=add, args=(store, "b"))
        writer.start()
        time.sleep(0.2)
        assert ids(store) == "a"
        with pytest.raises(RuntimeError, match="has the store open"):
            add(store, "x")
    writer.join()
    assert ids(store) == "ab"


def test_nothing_of_one_use_outlives_it(store):
    state = """
        SELECT current_setting('threads'), current_setting('max_vacuum_tasks'), current_setting('TimeZone'),
            (SELECT count(*) FROM duckdb_tables() WHERE temporary)
    """
    with store.write() as connection:
        before = connection.execute(state).fetchone()
        connection.execute("SET threads = 77; SET max_vacuum_tasks = 0; CREATE TEMP TABLE left_over (a INT)")
    with store.read() as connection:
        assert connection.execute(state).fetchone() == before
    with pytest.raises(KeyError), store.write() as connection:
        connection.execute("DELETE FROM internal.charges")
        raise KeyError
    assert ids(store) == "a"


def test_a_damaged_store_is_named_and_left_alone(store):
    store.path.write_text("not a database\n" * 1000)
    for attempt in (lambda: add(store, "x"), lambda: ids(store)):
        with pytest.raises(ClimberError, match=r"climber\.duckdb is damaged"):
            attempt()
    assert store.path.read_text().startswith("not a database")


def test_reading_where_there_is_no_store_makes_none(tmp_path):
    assert ids(Store(tmp_path / ".climber")) == ""
    assert list(tmp_path.iterdir()) == []


def test_a_path_that_duckdb_would_misread_is_refused(tmp_path):
    with pytest.raises(ClimberError, match="Rename that folder"):
        add(Store(tmp_path / "why?" / ".climber"), "a")
    assert list(tmp_path.iterdir()) == []


ZONES = st.sampled_from([UTC, timezone(timedelta(hours=5, minutes=30))])
ROW = st.tuples(
    st.none() | st.text() | st.sampled_from(["null", '"a"', "{}", "\\u0041", "\0"]),
    st.none() | st.integers(-(2**63), 2**63 - 1),
    st.none() | st.floats(allow_nan=False),
    st.none() | st.booleans(),
    st.none() | st.datetimes(datetime(1990, 1, 1), datetime(2100, 1, 1), timezones=ZONES),
)


def test_a_few_rows_are_stored_as_they_were_given(store):
    @settings(max_examples=40)
    @given(st.lists(ROW, min_size=1, max_size=5))
    def check(rows):
        connection.execute("DELETE FROM t")
        columns = dict(zip(["group", "b", "c", "d", "e"], map(list, zip(*rows, strict=True)), strict=True))
        insert(
            connection, "t", columns | {"j": [json.dumps(row[0]) for row in rows], "f": [None] * len(rows)}
        )
        assert connection.execute("FROM t").fetchall() == [(*row, json.dumps(row[0]), 7) for row in rows]

    with store.write() as connection:
        connection.execute(
            'CREATE TABLE t ("group" TEXT, b BIGINT, c DOUBLE, d BOOL, e TIMESTAMPTZ, j JSON,'
            " f INT DEFAULT 7)"
        )
        check()
