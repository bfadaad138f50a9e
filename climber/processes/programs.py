"""Asks an agent, grader or simulated user one question: JSON in on stdin, JSON out on stdout."""

import json
import math
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from climber.config import Program
from climber.errors import OutageError, is_out_of_space
from climber.processes.children import Child, Children, Exit, not_started
from climber.processes.replies import find_reply, is_provider_trouble, plain_text
from climber.util.nesting import TOO_DEEP, is_too_deep
from climber.util.text import Json, as_text

Role = Literal["agent", "grader", "render", "user"]
Wrap = Callable[[list[str], Path], list[str]]

_REPLY_KEYS = {"agent": ["output"], "grader": ["score"], "render": ["system"], "user": ["output", "done"]}
ROLLOUT_ENV = {"CLIMBER_ROLLOUT": "1"}
_TEMPORARY_FAILURE = 75  # EX_TEMPFAIL in sysexits.h
_GRACE = 1.0  # seconds for a persistent process to leave once its input has ended
MOST_LEAVING = 16  # processes that were asked to leave, and have yet to be waited for
_QUICK = 0.01  # seconds for a grader's answer
_QUEUE, _FIRST_QUEUE = 0.1, 0.5  # seconds to wait for such a grader, and for one whose speed is not known


@dataclass(frozen=True)
class Answer:
    reply: dict[str, Json] | None
    seconds: float
    trouble: Literal["outage", "crash", "timeout"] | None = None
    detail: str = ""


class Runner:
    """Runs one program in any copy, from any thread, and keeps persistent ones up between requests."""

    def __init__(
        self,
        role: Role,
        program: Program,
        root: Path,
        children: Children,
        most_idle: int,
        wrap: Wrap | None = None,
        variables: Callable[[Path], dict[str, str]] = lambda _: {},
    ) -> None:
        self.command = command_line(role, program, root)
        self._role, self._program, self._children, self._most_idle = role, program, children, most_idle
        self._keys = _REPLY_KEYS[role]
        self._wrap: Wrap = wrap or (lambda command, _: command)
        self._variables: Callable[[Path], dict[str, str]] = lambda folder: ROLLOUT_ENV | variables(folder)
        self._idle: list[tuple[Path, Child]] = []
        self._dismissed: list[Child] = []
        self._lock = threading.Condition()
        self._asking, self._fastest = 0, math.inf  # requests under way, and seconds for a warm answer

    def ask(self, folder: Path, request: dict[str, Json]) -> Answer:
        data, started = json.dumps(request).encode() + b"\n", time.monotonic()
        try:
            ended = (self._ask_persistent if self._program.persistent else self.run_once)(folder, data)
        except OutageError as error:
            self.release()  # Idle processes may hold what a retry needs.
            return Answer(None, time.monotonic() - started, "outage", str(error))
        return self._read(ended, time.monotonic() - started)

    def run_once(self, folder: Path, data: bytes) -> Exit:
        return self._children.run(
            self._wrap(self.command, folder), folder, self._program.timeout, data, self._variables(folder)
        )

    def release(self, folder: Path | None = None) -> None:
        """Stops the idle processes in one copy, or in all."""
        with self._lock:
            leaving = [pair for pair in self._idle if folder in (None, pair[0])]
            self._idle = [pair for pair in self._idle if pair not in leaving]
            dismissed, self._dismissed = self._dismissed, []
        for _, child in leaving:
            child.dismiss()
        deadline = time.monotonic() + _GRACE
        for child in [*dismissed, *(child for _, child in leaving)]:
            child.stop(max(0, deadline - time.monotonic()))

    def _ask_persistent(self, folder: Path, data: bytes) -> Exit:
        kept = self._take(folder)
        try:
            child = kept or self._children.start(
                self._wrap(self.command, folder), folder, self._variables(folder)
            )
            asked = time.monotonic()
            ended = child.exchange(data, self._program.timeout, self._is_reply)
        except OSError as error:
            return not_started(self.command, error)
        finally:
            with self._lock:
                self._asking -= 1
        if kept:
            self._fastest = min(self._fastest, time.monotonic() - asked)
        if kept and ended.code == 0 and not ended.stdout.strip():
            return self._ask_persistent(folder, data)  # It was already leaving, and never saw the request.
        reply = find_reply(ended.stdout, self._keys) if ended.code is None else None
        if reply is None or reply.keys().isdisjoint(self._keys):
            # If that error was only a log line, its reply is still to come and would answer the wrong case.
            child.stop()
            return ended
        self._keep(folder, child)
        return ended

    def _keep(self, folder: Path, child: Child) -> None:
        """One too many is asked to leave, and is waited for only after several more have been."""
        overdue = []
        with self._lock:
            self._idle.append((folder, child))
            self._lock.notify()
            if len(self._idle) > self._most_idle:
                self._dismissed.append(self._idle.pop(0)[1])
                self._dismissed[-1].dismiss()
                overdue, self._dismissed = self._dismissed[:-MOST_LEAVING], self._dismissed[-MOST_LEAVING:]
        for gone in overdue:
            gone.stop(_GRACE)

    def _take(self, folder: Path) -> Child | None:
        with self._lock:
            self._asking += 1
            # Many rollouts can end together, and one quick grader serves them before another could start.
            if self._role == "grader" and self._asking > 1 and not _QUICK < self._fastest < math.inf:
                self._lock.wait_for(lambda: self._idle, _QUEUE if self._fastest <= _QUICK else _FIRST_QUEUE)
            at = next((n for n, (place, _) in enumerate(self._idle) if place == folder), None)
            child = None if at is None else self._idle.pop(at)[1]
        if child and not child.is_running():
            child.stop()
            return None
        if child:
            child.forget_output()
        return child

    def _is_reply(self, line: bytes) -> bool:
        return find_reply(line.decode("utf-8-sig", "replace"), self._keys) is not None

    def _read(self, ended: Exit, seconds: float) -> Answer:
        if ended.timed_out:
            return Answer(None, seconds, "timeout", f"no reply within {self._program.timeout:g} seconds")
        reply = find_reply(ended.stdout, self._keys)
        if reply and any(map(is_too_deep, reply.values())):
            return Answer(None, seconds, "crash", f"its reply is {TOO_DEEP}")
        if reply and reply.get("error") and reply.get(self._keys[0]) in (None, ""):
            return Answer(None, seconds, "outage", as_text(reply["error"])[:500])
        if ended.code:
            passing = ended.code == _TEMPORARY_FAILURE or is_provider_trouble(ended.stderr or ended.stdout)
            passing = passing or is_out_of_space(ended.last_words)
            return Answer(
                None, seconds, "outage" if passing else "crash", f"exit code {ended.code}: {ended.last_words}"
            )
        if reply is not None:
            return Answer(reply, seconds)
        if self._role in ("agent", "user") and not self._program.persistent:
            return Answer({"output": plain_text(ended.stdout)}, seconds)
        detail = f'it gave no JSON object with "{self._keys[0]}": {ended.last_words}'
        return Answer(None, seconds, "outage" if is_provider_trouble(ended.stderr) else "crash", detail)


def command_line(role: Role, program: Program, root: Path) -> list[str]:
    if program.command:
        return program.command
    host = Path(__file__).with_name("function_host.py").read_text("utf-8")
    return [find_interpreter(program, root), "-c", host, role, str(program.python)]


def find_interpreter(program: Program, root: Path) -> str:
    """The user's Python, which need not be the one that Climber is installed in."""
    if program.interpreter:
        return str(root / program.interpreter) if "/" in program.interpreter else program.interpreter
    homes = [root / ".venv", root / "venv", *map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX"))]
    found = (str(python) for home in homes if home and (python := Path(home, "bin", "python")).exists())
    return next(found, shutil.which("python3") or sys.executable)
