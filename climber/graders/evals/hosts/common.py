"""What the Python hosts share. Its text takes the place of their import of it."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import json
import os
import sys
from collections import Counter
from pathlib import Path, PurePath
from typing import Any

HOME = Path.cwd()


class Channel:
    """The suite gets neither pipe, so that what it prints or reads cannot disturb the protocol."""

    def __init__(self) -> None:
        self.settings = json.loads(sys.argv.pop())
        self._requests, self._replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._pending: Any = None

    def request(self) -> Any:
        """The one that has yet to be answered, or None at the end of the input."""
        if self._pending is None and (line := self._requests.readline()):
            self._pending = json.loads(line)
        return self._pending

    def reply(self, answer: dict[str, Any]) -> None:
        print(json.dumps(answer, default=plain), file=self._replies, flush=True)
        self._pending = None

    def fail(self, message: str, raised: str) -> None:
        """For a suite that does not load. That fails a test, and is an error in a listing."""
        if request := self.request():
            failed = {"output": message, "score": 0, "feedback": message, "raised": raised}
            self.reply({"error": message} if "list" in request else failed)

    def lacks(self, case_id: str) -> None:
        advice = "Its inputs must be the same each time that the suite loads"
        self.reply({"error": f"the suite no longer has the test {case_id}. {advice}"})


def plain(value: Any, depth: int = 8) -> Any:
    """Any object as JSON that is the same in every process and every copy."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, (str, PurePath)):
        return str(value).replace(f"{HOME}/", "")
    if value is None or isinstance(value, (int, float)):
        return value if value == value else None  # JSON has no NaN.
    if not depth or (callable(value) and hasattr(value, "__name__")):
        return getattr(value, "__name__", type(value).__name__)
    if isinstance(value, dict):
        return {str(plain(key, 1)): plain(item, depth - 1) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)) and not hasattr(value, "_asdict"):
        items = [plain(item, depth - 1) for item in value]
        return items if isinstance(value, (list, tuple)) else sorted(items, key=json.dumps)
    if dataclasses.is_dataclass(value):
        return plain({field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, depth)
    fields = value._asdict() if isinstance(value, tuple) else getattr(value, "__dict__", {})  # type: ignore[attr-defined]
    if public := {name: item for name, item in fields.items() if not name.startswith("_")}:
        return plain(public, depth)
    return type(value).__name__ if " at 0x" in str(value) else str(value)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def numbered(names: list[str]) -> list[str]:
    """Tests that are alike in everything are told apart by a count."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return distinct


def relative(path: Any) -> str:
    return os.path.relpath(path, HOME)


def causes(error: BaseException | None) -> list[str]:
    """The error, and those that led to it or that it holds."""
    found, waiting = [], [error] if error else []
    for each in waiting:
        kind = type(each)
        found.append(f"{kind.__module__}.{kind.__name__}: {each}".replace("builtins.", "", 1))
        inner = [each.__cause__ or each.__context__, *getattr(each, "exceptions", ())]
        waiting += [one for one in inner if isinstance(one, BaseException) and one not in waiting]
    return found
