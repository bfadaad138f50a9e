"""Python's tracebacks, which say last what went wrong."""

import re
from itertools import dropwhile

TRACEBACK = "Traceback (most recent call last):"


def last_line(text: str) -> str | None:
    """What was raised, in the last traceback of the text, which may itself be inside a JSON string."""
    _, found, after = text.rpartition(TRACEBACK)
    if after.startswith("\\n"):
        after = re.sub(r'\\(["\\n])|".*', _unescaped, after, flags=re.DOTALL)
    # Other output may have come between the heading and the first frame.
    lines = list(
        dropwhile(lambda line: not line.lstrip().startswith("File "), after.splitlines() if found else [])
    )
    return next((line.strip() for line in lines if line.strip() and _indent(line) < _indent(lines[0])), None)


def _unescaped(match: re.Match[str]) -> str:
    return "\n" if match[1] == "n" else match[1] or ""


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
