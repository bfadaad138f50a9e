"""Serves one Python function over the JSON protocol.

This runs in the user's interpreter, which may be older and need not have Climber installed.
"""

from __future__ import annotations

import functools
import importlib
import json
import os
import sys
from collections.abc import Callable
from typing import Any


def load(target: str) -> Callable[[Any], Any]:
    module, _, name = target.rpartition(":")
    if module.endswith(".py"):
        folder, _, module = module[:-3].rpartition("/")
        sys.path.insert(0, f"./{folder}")
    sys.path[:0] = [".", "src"]
    function: Any = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    if not callable(function):
        raise TypeError(f"{target} is not a function")
    return function  # type: ignore[no-any-return]


def as_reply(role: str, result: Any) -> Any:
    """A function may return the bare output or score."""
    key = "score" if role == "grader" else "output"
    if role == "user" and isinstance(result, dict) and "done" in result:
        return result
    return result if isinstance(result, dict) and (key in result or "error" in result) else {key: result}


def plain(value: Any) -> Any:
    for method in ("model_dump", "tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    return getattr(value, "__dict__", None) or str(value)


def main() -> None:
    role, target = sys.argv[1:3]
    # The function gets neither pipe, so that what it prints or reads cannot disturb the protocol.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    function, loop = load(target), None
    for line in requests:
        result = function(json.loads(line))
        if hasattr(result, "__await__"):
            # One loop for all requests, since clients that are kept between them belong to it.
            loop = loop or importlib.import_module("asyncio").new_event_loop()
            result = loop.run_until_complete(result)
        print(json.dumps(as_reply(role, result), default=plain), file=replies, flush=True)


if __name__ == "__main__":
    main()
