import os
import signal
import subprocess
import sys
import threading
import time
from datetime import datetime
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from climber.errors import ClimberError
from climber.ingest import pipeline, unpacking, workers
from tests.ingest.helpers import as_lines, chat, query, read_runs, said, span, tool_span, write


def counts(report):
    return report.new_runs, report.known_runs, report.updated_runs


def spoil(path):
    """Leaves size and time as they were, so that only parsing can notice."""
    status = path.stat()
    path.write_bytes(b"{" * status.st_size)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_an_unchanged_file_is_not_parsed_and_nothing_is_written(tmp_path):
    path = write(tmp_path / "in/a.jsonl", chat("Hi", "Hello"))
    read_runs(path.parent, tmp_path)
    spoil(path)
    store = tmp_path / ".climber/climber.duckdb"
    written = store.stat().st_mtime_ns
    report, _ = read_runs(path.parent, tmp_path)
    assert (counts(report), report.files_unchanged, report.rejected) == ((0, 1, 0), 1, 0)
    assert store.stat().st_mtime_ns == written


def test_a_file_that_grew_or_was_renamed(tmp_path):
    path = write(tmp_path / "a.jsonl", chat("One", "1"))
    read_runs(path, tmp_path)
    assert counts(read_runs(write(path, chat("One", "1"), chat("Two", "2")), tmp_path)[0]) == (1, 1, 0)
    assert counts(read_runs(path.rename(tmp_path / "b.jsonl"), tmp_path)[0]) == (0, 2, 0)


def test_a_large_file_that_grew_is_decoded_only_from_where_it_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "CHUNK_BYTES", 1000)
    records = [chat(f"Question {number}", "Yes") for number in range(50)]
    path = write(tmp_path / "a.jsonl", records[0], "broken", *records[1:40])
    assert read_runs(path, tmp_path)[0].rejected == 1
    report, runs = read_runs(write(path, records[0], "broken", *records[1:]), tmp_path)
    assert (counts(report), report.rejected, len(runs)) == ((10, 40, 0), 0, 50)


@pytest.mark.parametrize("fields", [{}, {"id": 1}])
def test_a_run_that_grew_is_completed(tmp_path, fields):
    path = write(tmp_path / "a.jsonl", chat("Hi", "Hello", **fields))
    _, (short,) = read_runs(path, tmp_path)
    report, (run,) = read_runs(write(path, chat("Hi", "Hello", "Bye", "Bye!", score=0, **fields)), tmp_path)
    assert (counts(report), run.run_id, run.output, run.outcome) == ((0, 1, 1), short.run_id, "Bye!", "fail")
    old_copy = write(tmp_path / "b.jsonl", chat("Hi", "Hello", **fields))
    assert read_runs(old_copy, tmp_path)[1] == [run]


def test_a_call_gets_its_result_on_a_later_night(tmp_path):
    call = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "find"}}]}
    messages = [*chat("Hi")["messages"], call, {"role": "tool", "tool_call_id": "c", "content": "Error: no"}]
    read_runs(write(tmp_path / "a.jsonl", {"messages": messages[:2]}), tmp_path)
    _, (run,) = read_runs(write(tmp_path / "a.jsonl", {"messages": messages}), tmp_path)
    assert [(step.output, step.is_error) for step in run.steps[2:]] == [("Error: no", True)]


def test_different_runs_that_share_an_id_are_all_kept(tmp_path):
    talks = [["Hi", "Hello"], ["Hi", "Go away"], ["Renew it", "Done"]]
    for number, talk in enumerate(talks):
        _, runs = read_runs(write(tmp_path / f"{number}.jsonl", chat(*talk, id=1)), tmp_path)
    assert said(runs) == sorted(talks)


def test_the_same_words_at_another_time_or_with_another_grade_are_another_run(tmp_path):
    records = [chat("Hi", "Hello", timestamp=f"2026-03-0{day}T10:00:00Z") for day in (1, 2)]
    records += [chat("Renew it", "Done", score=score) for score in (0, 1)]
    assert counts(read_runs(write(tmp_path / "a.jsonl", *records), tmp_path)[0]) == (4, 0, 0)


def test_an_export_that_spells_times_another_way_adds_nothing(tmp_path):
    exact = datetime.fromisoformat("2026-03-01T10:00:00.123456Z")
    forms = [exact.isoformat(), "2026-03-01T10:00:00.123", "2026-03-01 11:00:00.123+01:00"]
    forms += [exact.timestamp(), int(exact.timestamp() * 1000), str(int(exact.timestamp()) * 10**9)]
    for number, form in enumerate(forms):
        write(tmp_path / f"in/{number}.jsonl", chat("Hi", "Hello", id=1, started_at=form, ended_at=form))
    _, (run,) = read_runs(tmp_path / "in", tmp_path)
    assert abs(run.started_at - exact).total_seconds() < 1


def test_spans_that_arrive_on_several_nights_make_one_run(tmp_path):
    parts = [tool_span(1, 3, "later"), tool_span(1, 2, "first"), span(1, 1, operation__name="invoke_agent")]
    _, whole = read_runs(write(tmp_path / "once/a.jsonl", *parts), tmp_path / "once")
    for number, part in enumerate([*parts, parts[0]]):
        write(tmp_path / f"in/{number}.json", part)
        report, runs = read_runs(tmp_path / "in", tmp_path)
        assert (report.new_runs, len(runs)) == (number == 0, 1)
    assert runs == whole
    assert [step.output for step in runs[0].steps if step.kind == "tool"] == ["first", "later"]


def test_a_last_line_that_is_still_being_written_is_read_next_time(tmp_path):
    text, path = as_lines([chat("One", "1"), chat("Two", "2")]), tmp_path / "a.jsonl"
    path.write_text(text[:-20])
    report, _ = read_runs(path, tmp_path)
    assert (report.new_runs, report.rejected, [remark.line for remark in report.unfinished]) == (1, 0, [2])
    path.write_text(text)
    assert counts(read_runs(path, tmp_path)[0]) == (1, 1, 0)


@settings(max_examples=6)
@given(
    st.lists(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 4)), max_size=5), min_size=1, max_size=3)
)
def test_snapshots_in_any_order_leave_the_longest_of_each_run(tmp_path_factory, nights):
    root, longest = tmp_path_factory.mktemp("nights"), {}
    for night, snapshots in enumerate(nights):
        talks = [[f"{run}.{turn}" for turn in range(turns)] for run, turns in snapshots]
        _, runs = read_runs(write(root / f"{night}.jsonl", *(chat(*talk, id=1) for talk in talks)), root)
        for talk in talks:
            longest[talk[0]] = max(talk, longest.get(talk[0], []))
        assert said(runs) == sorted(longest.values())


def test_workers_give_what_one_process_gives(tmp_path, monkeypatch):
    records = [chat(f"Question {number % 40}", *["Yes"] * (1 + number // 40)) for number in range(80)]
    path = write(tmp_path / "a.jsonl", *records, "broken")
    alone = read_runs(path, tmp_path / "alone")
    monkeypatch.setattr(unpacking, "CHUNK_BYTES", 500)
    monkeypatch.setattr(workers, "WORTH_WORKERS", 2)
    monkeypatch.setattr(pipeline, "GROUP_STEPS", 70)
    assert read_runs(path, tmp_path / "together") == alone
    assert (alone[0].new_runs, alone[0].rejections[0].line) == (40, 81)


@pytest.mark.parametrize("memory_files", [True, False])
def test_a_worker_that_dies_is_reported_and_the_next_ingest_goes_on(tmp_path, monkeypatch, memory_files):
    path = write(tmp_path / "a.jsonl", *(chat(f"Question {number}", "Yes") for number in range(200)))
    monkeypatch.setattr(unpacking, "CHUNK_BYTES", 500)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    if not memory_files:  # as on macOS
        monkeypatch.delattr(os, "memfd_create", raising=False)
    with monkeypatch.context() as patch, pytest.raises(ClimberError, match="reading traces died"):
        patch.setattr(workers, "WORKER_CODE", "import os; os.read(0, 1)")
        read_runs(path, tmp_path)
    assert counts(read_runs(path, tmp_path)[0]) == (200, 0, 0)


def test_ctrl_c_during_a_query_is_still_an_interrupt(tmp_path, monkeypatch):
    def slow_merge(connection, *_):
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        for _ in range(1000):
            connection.execute("SELECT sum(hash(range)) FROM range(20_000_000)").fetchall()

    path = write(tmp_path / "a.jsonl", chat("Question", "Yes"))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(pipeline, "merge", slow_merge)
            read_runs(path, tmp_path)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert counts(read_runs(path, tmp_path)[0]) == (1, 0, 0)


SMALL_GROUPS = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
from climber.cli import main
from climber.ingest import pipeline, unpacking
pipeline.GROUP_STEPS, unpacking.CHUNK_BYTES = 40, 2000
main()
"""


@pytest.mark.parametrize(("ending", "code"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)])
@pytest.mark.slow
def test_an_ingest_that_is_stopped_leaves_whole_runs_and_no_worker(tmp_path, ending, code):
    path = write(tmp_path / "a.jsonl", *(chat(f"Question {number}", "Yes") for number in range(2000)))
    command = [sys.executable, "-c", SMALL_GROUPS, "ingest", path]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        for tries in count():
            if query(tmp_path, "SELECT count(*) FROM runs") != [(0,)]:
                break
            assert process.poll() is None and tries < 2000, process.stderr.read()
            time.sleep(0.1)
        process.send_signal(ending)
        _, errors = process.communicate(timeout=120)  # workers share stderr, so this waits for them too
    assert (process.returncode, "Traceback" in errors) == (code, False)
    ((stored, steps, known),) = query(
        tmp_path,
        "SELECT count(*), (SELECT count(*) FROM steps), (SELECT count(*) FROM internal.identities) FROM runs",
    )
    assert 0 < stored < 2000
    assert (steps, known) == (2 * stored, stored)
    report, runs = read_runs(path, tmp_path)
    assert (counts(report), len(runs)) == ((2000 - stored, stored, 0), 2000)
