"""Settings, schedules, folders and the quota, without running a harness."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from climber.config import load_config
from climber.errors import SetupError
from climber.server.events.queue import QuotaError
from climber.server.events.sources import BODY_BYTES, Folder, Schedule, load_sources


@pytest.fixture
def source_of(tmp_path):
    for name in ("harness", "drop", ".climber"):
        (tmp_path / name).mkdir()
    (tmp_path / "harness" / "prompt.md").write_text("Help.")

    def make(settings, head='[events.job]\nharness = "harness"'):
        (tmp_path / "climber.toml").write_text(f"{head}\n{settings}\n")
        [source] = load_sources(load_config(tmp_path))
        source.queue.create()
        return source

    return make


def tasks(source):
    return [event.task for event in reversed(source.queue.latest(100, 0, None, None, None)[1])]


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ("", "exactly one of secret_env, cron, folder"),
        ('cron = "0 6 * * *"\nfolder = "drop"', "exactly one of"),
        ('foldr = "drop"', r'job foldr is not a setting. Did you mean "folder"'),
        ('secret_env = "NOT_SET_ANYWHERE"', "set the variable NOT_SET_ANYWHERE"),
        ('folder = "absent"', "is not a folder"),
        ('cron = "0 6 * * *"', 'task = "TEXT"'),
        ('cron = "61 * * * *"\ntask = "Go"', "Bad minute"),
        ('cron = "0 6 30 2 *"\ntask = "Go"', "is no schedule"),
        ('cron = "0 6 * * *"\ntask = "Go"\ntimezone = "Mars/Base"', "not a time zone"),
        ('cron = "0 6 * * *"\ntask = "Read {path}"', "only a folder's task"),
    ],
)
def test_wrong_settings_are_explained(source_of, settings, advice):
    with pytest.raises(SetupError, match=advice):
        source_of(settings)


def test_the_harness_is_that_of_the_agent_unless_named(source_of):
    assert (
        source_of('folder = "drop"', '[agent]\nharness = "harness"\n[events.job]').harness.name == "harness"
    )
    with pytest.raises(SetupError, match="names no harness"):
        source_of('folder = "drop"', "[events.job]")
    with pytest.raises(SetupError, match='should look like "new-ticket"'):
        source_of('folder = "drop"', '[events."../up"]')


def test_a_schedule_runs_each_time_once_and_catches_up_with_one(source_of):
    source = source_of('cron = "0 6 * * *"\ntimezone = "Asia/Tokyo"\ntask = "Report at {time}"')
    schedule = Schedule(source, pytest.fail)
    schedule.look()
    assert tasks(source) == []  # times before it was set up

    six = datetime(2100, 1, 1, 21, tzinfo=UTC)
    for late in (-1, 0, 1, 3600):
        schedule.look(six + timedelta(seconds=late))
    Schedule(source, pytest.fail).look(six + timedelta(hours=2))
    Schedule(source, pytest.fail).look(six + timedelta(days=5, hours=2))
    assert tasks(source) == [f"Report at 2100-01-0{day}T06:00:00+09:00" for day in (1, 2, 7)]


def test_a_file_runs_once_when_it_is_whole(source_of, tmp_path):
    source, notes = source_of('folder = "drop"\ntask = "{path}: {body} {other}"'), []
    folder, drop = Folder(source, notes.append), tmp_path / "drop"
    for name in (".hidden", "b.txt.part"):
        (drop / name).write_text("Not yet")
    (drop / "empty.txt").touch()
    (drop / "large.txt").write_bytes(b"x" * (BODY_BYTES + 1))
    (drop / "a.txt").write_text("Ha")
    folder.look()
    (drop / "a.txt").write_text("Hallå {path}", "utf-16")
    folder.look()
    assert tasks(source) == []
    folder.look()
    assert tasks(source) == ["drop/a.txt: Hallå {path} {other}"]
    assert len(notes) == 1 and "large.txt starts no run" in notes[0]

    (drop / "a.txt").touch()
    (drop / "b.txt.part").rename(drop / "b.txt")
    restarted = Folder(source, notes.append)
    restarted.look()
    restarted.look()
    assert tasks(source)[1:] == ["drop/b.txt: Not yet {other}"]


def test_files_past_the_quota_wait_in_their_folder(source_of, tmp_path):
    source, notes = source_of('folder = "drop"\npattern = "*.md"\nmax_per_day = 2'), []
    for name in ("0.pdf", "1.md", "2.md", "3.md"):
        (tmp_path / "drop" / name).write_text(name)
    folder = Folder(source, notes.append)
    for _ in range(4):
        folder.look()
    assert tasks(source) == ["1.md", "2.md"] and len(notes) == 1 and "max_per_day" in notes[0]


def test_the_quota_holds_under_a_rush_and_with_a_backlog(source_of, monkeypatch):
    source = source_of('folder = "drop"\nmax_per_day = 3')

    def deliver(number):
        with suppress(QuotaError):
            return source.accept(str(number), "", body="Go")[1]

    with ThreadPoolExecutor(8) as pool:
        assert sum(map(bool, pool.map(deliver, [n // 2 for n in range(20)]))) == 3

    def run_all():
        count = 0
        while event := source.queue.take("job", 3):
            source.queue.end(event, "finished", {})
            count += 1
        return count

    today = time.time()
    monkeypatch.setattr(time, "time", lambda: today + 86_401)
    assert deliver(100) and run_all() == 3
    monkeypatch.setattr(time, "time", lambda: today + 2 * 86_401)
    assert run_all() == 1


def test_the_manuals_example_loads(source_of, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "events.md").read_text()
    (tmp_path / "climber.toml").write_text(manual.split("```toml")[1].split("```")[0])
    (tmp_path / "incoming").mkdir()
    monkeypatch.setenv("TICKET_SECRET", "0" * 40)
    assert [source.name for source in load_sources(load_config(tmp_path))] == ["ticket", "report", "invoices"]
