"""Python's tracebacks, which say last what went wrong."""

import re

TRACEBACK = "Traceback (most recent call last):"


def last_line(text: str) -> str | None:
    """What was raised, in the last traceback of the text, which may itself be inside a JSON string."""
    _, found, after = text.rpartition(TRACEBACK)
    if after.startswith("\\n"):
        after = re.sub(r'\\(["\\n])|".*', _unescaped, after, flags=re.DOTALL)
    lines = [line for line in after.splitlines()[1:] if line.strip()] if found else []
    return next((line.strip() for line in lines[1:] if _indent(line) < _indent(lines[0])), None)


def _unescaped(match: re.Match[str]) -> str:
    return "\n" if match[1] == "n" else match[1] or ""


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
