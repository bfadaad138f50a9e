"""Runs the user's `render` command, which builds the system prompt and the tools of one version."""

import threading
from collections import Counter
from pathlib import Path

import msgspec

from climber.config import BacktestSettings, Program
from climber.domain.run import Run
from climber.errors import OutageError
from climber.evaluation.backtest.requests.conversation import RecordedRequest
from climber.evaluation.backtest.requests.reasons import RebuildError
from climber.evaluation.backtest.requests.tools import recorded_tools, spec
from climber.models.protocol import ToolSpec
from climber.processes import Children, Runner
from climber.processes.imports import import_variables
from climber.repo import Copies, HarnessRepo, Snapshot
from climber.util.retries import retrying
from climber.util.text import Json, digest, one_line

_MAX_COPIES = 8  # that are kept while nothing runs in them


class Rendered(msgspec.Struct, frozen=True):
    system: str
    tools: tuple[ToolSpec, ...] | None  # None where the command leaves them to the recording


class _RenderReply(msgspec.Struct):
    system: str
    tools: list[dict[str, Json]] | None = None


class Renderer:
    """Asks once for each version and question, in a copy of that version's files. Any thread may call it."""

    def __init__(self, harness: HarnessRepo, settings: BacktestSettings) -> None:
        self._harness, self._lock = harness, threading.Lock()
        self._children, self._copies = Children(), Copies(harness)
        self._children.adopt(self._copies.root)
        program = Program(
            command=settings.render, persistent=settings.render_persistent, timeout=settings.render_timeout
        )
        root, workers = harness.config.root, harness.config.settings.night.workers
        self._runner = Runner("render", program, root, self._children, 2 * workers, None, self._variables)
        self._folders: dict[str, Path | str] = {}  # each version's copy or why it has none, oldest use first
        self._busy: Counter[str] = Counter()
        self._answers: dict[tuple[str, str], Rendered | str] = {}
        self._distinct: dict[str, Rendered] = {}  # so that equal answers are held once

    def render(self, version: Snapshot, files: str, run: Run, recorded: RecordedRequest) -> Rendered:
        """`files` is equal for versions with the same files. Raises RebuildError or OutageError."""
        request = {
            "input": run.input,
            "metadata": run.metadata,
            "started_at": run.started_at and run.started_at.isoformat(),
            "agent": run.agent,
            "system": "\n\n".join(recorded.system) or None,
            "tools": [{"type": "function", "function": tool} for tool in recorded.tools.values()],
        }
        if (key := (files, digest(request))) not in self._answers:
            self._answers[key] = self._ask(version, files, request)
        if isinstance(answer := self._answers[key], str):
            raise RebuildError(answer)
        return answer

    def close(self) -> None:
        self._runner.release()
        self._children.close()
        self._copies.close()

    def _ask(self, version: Snapshot, files: str, request: dict[str, Json]) -> Rendered | str:
        with self._lock:
            folder = self._folders[files] = self._folders.pop(files, "") or self._make(version)
            self._busy[files] += 1
            for old in [one for one in list(self._folders)[:-_MAX_COPIES] if not self._busy[one]]:
                if isinstance(unused := self._folders.pop(old), Path):
                    self._runner.release(unused)
                    self._copies.remove(unused)
        night = self._harness.config.settings.night
        try:
            if isinstance(folder, str):
                return folder
            again = retrying(
                lambda done: getattr(done, "trouble", None) == "outage",
                retries=night.retries,
                first_wait=night.retry_wait,
            )
            answer = again(self._runner.ask, folder, request)
        finally:
            with self._lock:
                self._busy[files] -= 1
        if answer.trouble == "outage":
            raise OutageError(f"[backtest] render reported an outage: {answer.detail}")
        if answer.reply is None:
            return f"[backtest] render failed ({one_line(answer.detail, 300)})."
        try:
            reply = msgspec.convert(answer.reply, _RenderReply)
        except msgspec.ValidationError as error:
            return (
                f'[backtest] render must answer with "system" as text, and any "tools" as a list ({error}).'
            )
        tools = None if reply.tools is None else tuple(map(spec, recorded_tools(reply.tools).values()))
        return self._distinct.setdefault(digest(reply.system, reply.tools), Rendered(reply.system, tools))

    def _make(self, version: Snapshot) -> Path | str:
        folder, settings = self._copies.make(version), self._harness.settings
        if settings.build:
            variables = self._variables(folder)
            ended = self._children.run(settings.build, folder, settings.build_timeout, extra=variables)
            if ended.code:
                self._copies.remove(folder)
                return f"[harness] build failed ({'it timed out' if ended.timed_out else ended.last_words})."
        return folder

    def _variables(self, folder: Path) -> dict[str, str]:
        top = self._harness.repository.top
        return import_variables(top, top / self._harness.repository.prefix, self._copies.top(folder))
