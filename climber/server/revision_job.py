"""`climber revise` in a process of its own, so that the site goes on answering. A file holds its progress."""

import fcntl
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from climber.config import Config, load_config
from climber.errors import ClimberError, disk_error
from climber.store.locks import is_held
from climber.util.atomic import replacing
from climber.util.interrupts import kept_interrupts

_FILE, _LOCK = "revision.json", "revision.lock"
_WRITE_EVERY = 0.5  # seconds


class RevisionJob(msgspec.Struct):
    winner_id: str
    without: list[str]
    state: Literal["running", "finished", "failed", "stopped"] = "running"
    spent: int = 0
    planned: int | None = None  # the rollouts of the gate, once it has chosen its cases
    notes: list[str] = []
    result_id: str | None = None  # the candidate that met the gate
    message: str | None = None  # why it failed, or why no gate was run


def load_job(config: Config) -> RevisionJob | None:
    """The latest. Its process holds the lock for as long as it lives."""
    is_alive = is_held(config.state / _LOCK)
    try:
        job = msgspec.json.decode((config.state / _FILE).read_bytes(), type=RevisionJob)
    except (OSError, msgspec.DecodeError):
        return None
    if job.state == "running" and not is_alive:
        job.state = "stopped"
    return job


def start_job(config: Config, job: RevisionJob) -> None:
    try:
        with (config.state / _LOCK).open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _save(config.state, job)
            command = [sys.executable, "-P", "-m", __name__, str(config.root)]
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, pass_fds=[lock.fileno()]
            )
    except BlockingIOError as error:
        raise ClimberError("Another revision is running. Wait for it to end.") from error
    except OSError as error:
        raise disk_error(error) or ClimberError(f"The revision cannot be started: {error}.") from error

    def wait() -> None:
        with process:
            process.wait()

    threading.Thread(target=wait, daemon=True).start()


class _SavedProgress:
    def __init__(self, folder: Path, job: RevisionJob) -> None:
        self._folder, self._job, self._written = folder, job, 0.0

    def note(self, text: str) -> None:
        self._job.notes.append(text)
        _save(self._folder, self._job)

    def advance(self, spent: int, budget: int, activity: str) -> None:
        self._job.spent = spent
        if activity == "plan":
            self._job.planned = budget
        if time.monotonic() - self._written > _WRITE_EVERY:
            self._written = time.monotonic()
            _save(self._folder, self._job)


def _save(folder: Path, job: RevisionJob) -> None:
    with replacing(folder / _FILE) as draft:
        draft.write_bytes(msgspec.json.encode(job))


def _stop_with_the_server() -> None:
    """The server holds the other end of this process's input, and writes nothing to it."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _run(config: Config) -> None:
    from climber.nightly.context import Options  # slow to import, and of no use to the server
    from climber.nightly.revising import revise

    job = load_job(config)
    assert job
    try:
        with kept_interrupts(signal.SIGTERM, signal.SIGHUP):
            threading.Thread(target=_stop_with_the_server, daemon=True).start()
            report = revise(config, job.winner_id, job.without, Options(), _SavedProgress(config.state, job))
        job.state, job.spent, job.message = "finished", report.rollouts, report.why
        job.result_id = report.winner.id if report.winner else None
    except (ClimberError, OSError) as error:
        job.state, job.message = "failed", str(error)
    _save(config.state, job)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _run(load_config(Path(sys.argv[1])))
