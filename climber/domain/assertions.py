"""What promptfoo's assertions expect of an answer, as far as one of Climber's graders could check it."""

import csv
import re

from climber.domain.case import ANY_OF
from climber.util.text import Json, as_text

Assertion = tuple[str, Json]  # its type and its value

# For each type that a built-in grader can stand in for, those graders.
GRADERS = {
    "equals": ("exact", "json"),
    "regex": ("regex",),
    **dict.fromkeys((f"{i}contains{n}" for i in ("", "i") for n in ("", "-all", "-any")), ("contains",)),
    **dict.fromkeys(("llm-rubric", "factuality", "model-graded-closedqa"), ("rubric",)),
}
# A cell is `type: value` or `type(threshold): value`. With no such start, it is the answer itself.
_CELL = re.compile(
    r"((?:not-)?(?:i?contains|is|model-graded|context|answer|rouge|similar|perplexity)(?:-[a-z-]+)?"
    r"|(?:not-)?(?:equals|regex|starts-with|levenshtein|webhook|javascript|python|ruby|llm-rubric|factuality"
    r"|g-eval|classifier|moderation|latency|cost|bleu|word-count|finish-reason)|fn|eval|grade|file)"
    r"(?:\([\d.]+\))?(?::(.*))?",
    re.DOTALL,
)
_SPELLINGS = {"grade": "llm-rubric", "fn": "javascript", "eval": "javascript"}
_ORDINARY_WORDS = ("is", "answer", "context", "model-graded", "rouge")  # which only begin a type


def assertions_in(fields: dict[str, Json]) -> list[Assertion]:
    """Those of a test's `assert`, or of its `__expected` cells."""
    listed = fields["assert"] if isinstance(fields.get("assert"), list) else []
    cells = [as_text(value) for name, value in fields.items() if re.fullmatch(r"__expected\d*", name)]
    own = [(as_text(each.get("type")), each.get("value")) for each in listed if isinstance(each, dict)]
    return [*own, *map(_from_cell, cells)]


def expected_by(assertions: list[Assertion]) -> Json:
    """The value of the strictest that a built-in grader could check. All that must be contained count."""
    usable = [(kind, value) for kind, value in assertions if kind in GRADERS and value not in (None, "", [])]
    usable = [(kind, value) for kind, value in usable if not as_text(value).startswith("file://")]
    if not usable:
        return None
    kind, value = min(usable, key=lambda assertion: list(GRADERS).index(assertion[0]))
    if "contains" not in kind:
        return value
    parts = [
        part
        for kind, value in usable
        if "contains" in kind and not kind.endswith("-any")
        for part in (_items(value) if kind.endswith("-all") else [value])
    ]
    return {ANY_OF: _items(value)} if not parts else parts if parts[1:] else parts[0]


def _from_cell(cell: str) -> Assertion:
    found = _CELL.fullmatch(cell)
    if not found or found[1] in _ORDINARY_WORDS or (found[2] is None and "-" not in cell and "(" not in cell):
        return "equals", cell
    if found[1] == "file":
        return ("file", cell) if cell.startswith("file://") else ("equals", cell)
    return _SPELLINGS.get(found[1], found[1]), (found[2] or "").strip()


def _items(value: Json) -> list[Json]:
    if isinstance(value, list):
        return value
    return [
        item.strip()
        for item in next(csv.reader([" ".join(as_text(value).splitlines())], skipinitialspace=True))
    ]
