"""Holds the built-in graders to their time-out.

No thread can be stopped in the middle of a regular expression, and none other runs meanwhile. So work that
may take long goes to a process, which can be killed.
"""

import json
import re
import sys
import threading
from pathlib import Path

from climber.config import Program
from climber.errors import OutageError
from climber.graders import host, reported
from climber.processes.children import Children, StoppedError
from climber.processes.programs import Runner
from climber.util.text import Json, one_line

# Within these, a grader that matches no pattern takes well under a second.
_MOST_CHARACTERS, _MOST_ITEMS = 100_000, 50
_SLOW_IN_A_SCHEMA = re.compile(r'"(pattern|uniqueItems|\$ref|\$dynamicRef|\$recursiveRef)')
_IMPORT_ROOT = Path(__file__).parents[2]
_IDLE_PROCESSES = 4


class TimedGrader:
    """One of the built-in kinds, or "schema". Safe to share between threads."""

    def __init__(self, kind: str, timeout: float) -> None:
        self._kind, self._timeout = kind, timeout
        self._lock, self._is_stopped = threading.Lock(), False
        self._started: tuple[Children, Runner] | None = None

    def __call__(self, request: dict[str, Json]) -> tuple[float, str]:
        if self._kind == "reported":
            return reported.grade(request)
        read = ("expected", "output", *(("messages", "read_only") if self._kind == "tool_calls" else ()))
        request = {name: request.get(name) for name in read}
        if self._is_quick(request):
            return host.GRADERS[self._kind](request)
        answer = self._runner().ask(_IMPORT_ROOT, request | {"kind": self._kind})
        if answer.reply:
            return reported.grade(answer.reply)
        if answer.trouble != "timeout":
            raise OutageError(answer.detail)
        fix = "Raise its timeout"
        if self._kind in ("regex", "schema"):
            fix = "A repeat inside a repeat, as in (a+)+, can take for ever: rewrite such a pattern"
        raise OutageError(
            f"the {self._kind} grader gave no score within {self._timeout:g} seconds for "
            f"{one_line(request['expected'])}. {fix}"
        )

    def stop(self) -> None:
        """Ends the grading that is under way, which raises StoppedError."""
        with self._lock:
            self._is_stopped = True
        if self._started:
            self._started[0].stop_all()

    def close(self) -> None:
        self.stop()
        if self._started:
            children, runner = self._started
            runner.release()
            children.close()
            self._started = None

    def _is_quick(self, request: dict[str, Json]) -> bool:
        expected = request["expected"]
        return not (
            self._kind == "regex"
            or (self._kind == "schema" and _SLOW_IN_A_SCHEMA.search(json.dumps(expected)))
            or (isinstance(expected, list) and len(expected) > _MOST_ITEMS)
            or len(json.dumps(request)) > _MOST_CHARACTERS
        )

    def _runner(self) -> Runner:
        with self._lock:
            if self._is_stopped:
                raise StoppedError
            if self._started is None:
                function, children = f"{host.__name__}:grade", Children()
                program = Program(
                    python=function, interpreter=sys.executable, persistent=True, timeout=self._timeout
                )
                self._started = children, Runner("grader", program, _IMPORT_ROOT, children, _IDLE_PROCESSES)
            return self._started[1]
