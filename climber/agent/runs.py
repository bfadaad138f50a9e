"""A run that outlives its process: saved after each step, resumed by its id, and left as a trace."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import filelock
import msgspec

from climber.agent import reports
from climber.agent.harness import Harness
from climber.agent.state import LoopState
from climber.agent.steps import Grade, Hook, Paused, Person, Stop
from climber.config import Config
from climber.errors import ClimberError, SetupError
from climber.models import Spend
from climber.models.protocol import Reply, ToolCall
from climber.store.database import make_private_folder
from climber.util.atomic import replacing
from climber.util.text import Json, one_line

_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,99}", re.ASCII)
_TRACES = "run-*.jsonl"


class Checkpoint(msgspec.Struct, kw_only=True):
    version: int = 1
    id: str
    harness: str
    workspace: str  # where its tools work
    task: str
    changes: dict[str, Json] = {}  # to harness.toml's settings
    started_at: datetime
    system: str | None = None  # as it was at the start, so that a longer trace is known as the same run
    shape: str = "react"  # as it was at the start, since one shape cannot take up what another has done
    spent: Spend = msgspec.field(default_factory=Spend)
    call: ToolCall | None = None  # the one that waits for approval
    summary: dict[str, Json] | None = None  # of its latest stop
    state: LoopState = msgspec.field(default_factory=LoopState)

    @property
    def question(self) -> ToolCall | Reply | None:
        """What it has paused to ask."""
        is_paused = self.summary and self.summary["stop_reason"] == "paused"
        return (self.call or Reply(self.state.innermost.output)) if is_paused else None


def new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def find(config: Config, name: str, *, by_path: bool = True) -> Path | None:
    """A saved run, by its id or its path."""
    places = [_place(config, name)] if _ID.fullmatch(name) else []
    places += [Path(name)] if by_path else []
    return next(filter(os.path.isfile, places), None)


def load(path: Path) -> Checkpoint:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Checkpoint)
    except (OSError, msgspec.DecodeError) as error:
        raise SetupError(f"{path} is not a run that `climber run` saved: {error}.") from error


@contextmanager
def claim(config: Config, run_id: str) -> Iterator[Path]:
    """The place of a run, which no other process may work on meanwhile."""
    if not _ID.fullmatch(run_id):
        raise SetupError(
            f'"{one_line(run_id)}" cannot be an id. Use up to 100 letters, digits, ".", "_" and "-".'
        )
    path = _place(config, run_id)
    make_private_folder(config.state)
    make_private_folder(path.parent)
    lock = filelock.FileLock(path.with_suffix(".lock"))
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout as error:
        raise ClimberError(f"Another process is working on run {run_id}. Wait for it to stop.") from error
    try:
        yield path
    finally:
        lock.release()


class HarnessRun:
    """Construct it within `claim`."""

    def __init__(self, config: Config, path: Path, saved: Checkpoint) -> None:
        self._config, self._path, self.saved = config, path, saved
        pinned = {"shape": saved.shape} if saved.state.transcript else {}
        self.harness = Harness(saved.harness, **pinned | saved.changes)
        if pinned and self.harness.settings.shape != saved.shape:
            raise SetupError(f"Run {saved.id} has the shape {saved.shape}, and keeps it. Leave out --shape.")
        saved.shape = self.harness.settings.shape
        if not Path(saved.workspace).is_dir():
            raise SetupError(f"{saved.workspace}, where the run's tools work, is not a folder. Create it.")

    def go(self, person: Person | None = None, watch: Hook | None = None) -> dict[str, Json]:
        """Takes the run as far as it can go, and gives the summary that `climber run --json` prints."""
        saved, models = self.saved, self.harness.models(self._config.settings, self.saved.spent)

        def save() -> None:
            saved.spent = models.spent
            _write(self._path, msgspec.json.encode(saved))

        with chdir(saved.workspace):
            loop = self.harness.loop(person=person, models=models)
            loop.hooks = [*loop.hooks, *([watch] if watch else [])]
            loop.state, loop.save = saved.state, save
            saved.system, saved.summary, saved.call = saved.system or loop.system, None, None
            save()
            *_, stop = loop.run(saved.task)
        assert isinstance(stop, Stop)
        if isinstance(stop.error, Paused) and isinstance(stop.error.question, ToolCall):
            saved.call = stop.error.question
        loop.system = saved.system
        report = reports.report(loop, stop, models.spent)
        summary = self._summarize(stop, report)
        if stop.reason != "paused" and saved.state.transcript:
            summary["trace"] = str(self._leave_trace(report, summary, loop.model.name))
        saved.summary = summary
        save()
        return summary

    def remember(self, correction: str) -> None:
        """Keeps it for the agent that is asking, which may be a sub-agent."""
        harness = self.harness
        for state in self.saved.state.at_work:
            if state.delegated:
                harness = harness.agents.get(state.delegated.name, harness)
        harness.remember(correction)

    def _summarize(self, stop: Stop, report: dict[str, Json]) -> dict[str, Json]:
        saved, error = self.saved, reports.explain(stop.error, self.harness.folder)
        verdict: Grade | None = None if saved.state.unchecked else saved.state.grade
        if stop.reason in ("cancelled", "paused") or reports.is_outage(stop):
            verdict = None
        elif stop.reason == "error" and not saved.state.finished:
            verdict = Grade(False, error or "")
        return {
            "id": saved.id,
            "output": stop.output,
            "stop_reason": stop.reason,
            "turns": stop.turns,
            "outcome": "unknown" if verdict is None else "pass" if verdict.passed else "fail",
            "score": verdict and verdict.score,
            "feedback": (verdict and verdict.feedback) or None,
            "error": error,
            "call": saved.call and {"name": saved.call.name, "arguments": saved.call.readable},
            "usage": report["usage"],
            "cost_usd": report["cost_usd"],
            "trace": None,
        }

    def _leave_trace(self, report: dict[str, Json], summary: dict[str, Json], model: str) -> Path:
        saved, verify = self.saved, self.harness.settings.verify
        record = {
            "id": saved.id,
            "agent": self.harness.folder.name,
            "model": model,
            "started_at": saved.started_at,
            "ended_at": datetime.now(UTC),
            "expected": verify and verify.expected,
            **report,
            **{name: summary[name] for name in ("outcome", "score", "feedback", "error")},
        }
        path = _inbox(self._config) / _TRACES.replace("*", saved.id)
        _write(path, msgspec.json.encode({k: v for k, v in record.items() if v is not None}) + b"\n")
        return path


def _place(config: Config, run_id: str) -> Path:
    return config.state / "runs" / f"{run_id}.json"


def _inbox(config: Config) -> Path:
    """The first folder that `climber ingest` reads. Git ignores the traces, and none of the user's files."""
    paths = [config.root / Path(name).expanduser() for name in config.settings.ingest.paths]
    folders = (p for p in paths if p.is_dir() or not (p.exists() or p.suffix or re.search(r"[*?[]", str(p))))
    folder = next(folders, config.root / "traces")
    ignore = folder / ".gitignore"
    lines = ignore.read_bytes().splitlines() if ignore.is_file() else [b"/.gitignore"]
    if not {b"*", f"/{_TRACES}".encode()} & set(lines):
        _write(ignore, b"\n".join([*lines, f"/{_TRACES}\n".encode()]))
    return folder


def _write(path: Path, data: bytes) -> None:
    try:
        with replacing(path) as draft:
            draft.write_bytes(data)
    except OSError as error:
        raise ClimberError(f"{path} cannot be written: {error.strerror}.") from error
