"""Lets a harness's own code, such as a tool, find the run that called it."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from climber.util.text import Json

if TYPE_CHECKING:
    from climber.agent.loop import Loop

_caller: ContextVar["Loop | None"] = ContextVar("caller", default=None)
_on_main_thread: list["Loop"] = []  # for the threads that a tool starts, since they inherit no context


@contextmanager
def serving(loop: "Loop") -> Iterator[None]:
    stack = _on_main_thread if threading.current_thread() is threading.main_thread() else []
    token = _caller.set(loop)
    stack.append(loop)
    try:
        yield
    finally:
        stack.pop()
        _caller.reset(token)


def caller() -> "Loop | None":
    return _caller.get() or next(iter(_on_main_thread[-1:]), None)


def kept() -> dict[str, Json]:
    """Where a toolkit keeps what must last for the whole run: across a resume, and from turn to turn."""
    loop = caller()
    return loop.outermost.state.kept if loop else {}


def is_trial() -> bool:
    """Whether this is a rollout or a replay, from which no later run may learn."""
    return bool(os.environ.get("CLIMBER_ROLLOUT") or os.environ.get("CLIMBER_REPLAY"))
