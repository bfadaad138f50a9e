"""A transcript as rules read it: its calls, their arguments and results, and what was said.

Text is parsed when it is first asked for, and once, however many rules are checked.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property, lru_cache

import msgspec

from climber.domain.run import Step
from climber.util.text import Json

ASK_USER = "(user)"  # stands among the calls for an answer that the agent waited for

_MOST_FIELDS = 400  # of one result, or of one call's arguments
_MOST_CHARACTERS = 20_000  # of one text that is searched for words
_SHORT = 100  # characters below which a text may well recur
_WORD = re.compile(r"\w+(?:['’]\w+)?")  # noqa: RUF001
_DECIMAL = re.compile(r"\.[0-9]")  # far quicker to look for
_NEEDLESS_ZEROS = re.compile(r"\.0+\b|(?<=\.[1-9])0+\b")
_SCALARS = frozenset({str, int, float, bool})
_NAME_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_READS = frozenset(
    """browse calculate cat check count describe fetch find get glob grep inspect list look lookup ls query
    read retrieve search show think view""".split()  # noqa: SIM905
)
_WRITES = frozenset("add create delete in or out remove set update write".split())  # noqa: SIM905

# The values at each path, such as "flights[].date". The first item of a list is also under "[0]".
Leaves = dict[str, list[Json]]


@lru_cache(maxsize=4096)
def is_read_only(tool: str) -> bool:
    """A guess from the verb that the name starts with, since a trace does not say what a call changed."""
    parts = [part.lower() for part in _NAME_PART.findall(re.split(r"__|[./:]", tool)[-1])]
    return bool(parts) and parts[0] in _READS and _WRITES.isdisjoint(parts[1:2])


def plain(value: Json) -> str:
    """The words and numbers of a value, with a space around each, so that `in` matches whole ones."""
    text = str(value)
    return _plain_value(text) if len(text) < _SHORT else _plain(text[:_MOST_CHARACTERS])


def _plain(text: str) -> str:
    if "0" in text and _DECIMAL.search(text):
        text = _NEEDLESS_ZEROS.sub("", text)
    return f" {' '.join(_WORD.findall(text.casefold()))} "


_plain_value = lru_cache(maxsize=20_000)(_plain)


def fields_of(text: str | None, *, firsts: bool = False) -> Leaves:
    """The leaves of the JSON in a text. Any other text is one leaf, with the empty path."""
    try:
        root = msgspec.json.decode(text) if text and text.lstrip()[:1] in ("{", "[") else text
    except (msgspec.DecodeError, ValueError, RecursionError):
        root = text
    if isinstance(root, dict) and len(root) < _MOST_FIELDS and _SCALARS.issuperset(map(type, root.values())):
        return {key: [value] for key, value in root.items()}  # Most arguments are this simple.
    fields: Leaves = {}
    queue = [("", root)] if root else []
    for path, value in queue:
        room = _MOST_FIELDS - len(queue)
        if isinstance(value, dict):
            queue += [(f"{path}.{key}" if path else key, item) for key, item in value.items()][: max(room, 0)]
        elif isinstance(value, list):
            if firsts and value[1:] and room > 0 and "[" not in path:
                queue.append((f"{path}[0]", value[0]))
            queue += [(f"{path}[]", item) for item in value[: max(room, 0)]]
        elif value is not None:
            fields.setdefault(path, []).append(value)
    return fields


class StepIndex:
    def __init__(self, steps: Sequence[Step], *, complete: bool = True) -> None:
        """Unless `complete`, the steps are the start of a run that may go on."""
        # Earlier runs of a session count for what the agent knows and has done, but cannot break a rule.
        self.history = {at for at, step in enumerate(steps) if step.kind == "history"}
        self.steps = steps = [step.original() for step in steps] if self.history else steps
        self.complete = complete
        self.calls: dict[str, list[int]] = {}  # positions, by tool
        self.requests: list[int] = []  # the user's messages
        self.closing: list[int] = []  # the model's turns after its last call
        for at, step in enumerate(steps):
            if step.kind == "tool":
                self.calls.setdefault(step.name or "", []).append(at)
                self.closing = []
            elif step.kind == "model":
                self.closing.append(at)
            elif step.kind == "user":
                if self.requests and self.closing and step.parent is None:  # or an agent wrote it
                    self.calls.setdefault(ASK_USER, []).append(at)
                self.requests.append(at)
        self.last = next((at for at in reversed(range(len(steps))) if steps[at].kind != "grade"), 0)
        self._outputs: dict[str | None, list[int]] = {}
        self._arguments: dict[int, Leaves] = {}
        self._results: dict[int, Leaves] = {}
        self._texts: dict[int, str] = {}

    @cached_property
    def reply(self) -> int | None:
        """The position of the final reply. A run that is not over, or that ends on a call, has none."""
        spoken = (at for at in reversed(self.closing) if self.steps[at].output)
        return next(spoken, None) if self.complete else None

    def outputs(self, tool: str | None, before: int) -> list[int]:
        """Where a tool gave a result or, with no tool, where the user wrote."""
        if (found := self._outputs.get(tool)) is None:
            own = self.requests if tool is None else self.calls.get(tool, ())
            found = self._outputs[tool] = [
                n for n in own if self.steps[n].output and not self.steps[n].is_error
            ]
        return found[: bisect_left(found, before)]

    def arguments(self, at: int) -> Leaves:
        if at not in self._arguments:
            self._arguments[at] = fields_of(self.steps[at].input)
        return self._arguments[at]

    def result(self, at: int) -> Leaves:
        if at not in self._results:
            self._results[at] = fields_of(self.steps[at].output, firsts=True)
        return self._results[at]

    def text(self, at: int) -> str:
        """A message or a result, as `plain` gives it."""
        if at not in self._texts:
            self._texts[at] = plain(self.steps[at].output or "")
        return self._texts[at]
