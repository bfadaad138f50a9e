"""A step's text as a person would read it: commands and code with their line breaks, and not as JSON."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress

from climber.analysis import wording
from climber.domain.run import Step
from climber.util.text import Json, one_line
from climber.util.tracebacks import last_line

_PARSED = 500_000  # characters; longer text is shown as it is
_INLINE = 90  # characters of JSON that stay on one line
_GIST = 140  # characters
_LITERAL = re.compile(r"|true|false|null|-?[\d.]+(e[-+]?\d+)?|[ \t].*|.*[ \t]")
_FENCE = re.compile(r"^[ \t]*```[^`\n]*\n(.*?)\n?^[ \t]*```[ \t]*$\n?", re.MULTILINE | re.DOTALL)


class _Number(str):
    """As it was written, since 1.0 and 1.00 are different arguments."""


class _Object(list[tuple[str, Json]]):
    """Its pairs, so that a name that comes twice shows twice."""


_DECODER = json.JSONDecoder(
    parse_float=_Number, parse_int=_Number, parse_constant=_Number, object_pairs_hook=_Object, strict=False
)


def arguments(text: str) -> list[tuple[str | None, str]]:
    """Each argument's name and value. What is no JSON object comes whole, with no name."""
    match _documents(text):
        case [_Object() as pairs]:
            return [(name, _written(value)) for name, value in pairs]
    return [(None, unpacked(text))]


def unpacked(text: str) -> str:
    """JSON that is long or holds lines of text, as an indented outline. Anything else stays as it is."""
    if len(text) <= _INLINE and "\\n" not in text:
        return text
    return "\n".join(map(_written, _documents(text))) or text


def as_lines(text: str) -> str:
    """A message stays as it was sent, unless it is JSON that holds lines of text."""
    return unpacked(text) if "\\n" in text else text


def complaint(error: str) -> str:
    """The line of an error that says what went wrong."""
    return last_line(error) or wording.gist(error[:_PARSED]) or error[:1000]


def gist(step: Step) -> str:
    """One line for a step: what was asked for or said, and how it ended if that was badly."""
    output = step.output or ""
    if step.original().kind != "tool":
        return one_line(output[:1000], _GIST)
    asked = one_line(" ".join(value[:1000] for _, value in arguments(step.input or "")), _GIST)
    if not step.is_error and asked:
        return asked
    result = complaint(output) if step.is_error else output[:1000]
    return f"{one_line(asked, _GIST // 3)} → {one_line(result, _GIST)}"


def with_code(text: str) -> list[tuple[bool, str]]:
    """The parts of a message, and whether each stood between code fences."""
    parts = _FENCE.split(text)
    return [(bool(at % 2), part.strip("\n")) for at, part in enumerate(parts) if part.strip()] or [
        (False, text)
    ]


def _documents(text: str) -> list[Json]:
    """Python frameworks often record a dict or a list as its repr."""
    if (found := _json_documents(text)) or "\\n" not in text or text[:1] not in "{[" or len(text) > _PARSED:
        return found
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of an escape that Python does not know
        return _json_documents(json.dumps(ast.literal_eval(text)))
    return []


def _json_documents(text: str) -> list[Json]:
    """The JSON values, one or one a line, that are all of the text. Otherwise none."""
    found, rest = [], text.strip() if len(text) <= _PARSED else ""
    while rest.startswith(("{", "[", '"')):
        try:
            value, end = _DECODER.raw_decode(rest)
            _inline(value)  # It raises now if the value nests too deeply to be written.
        except (ValueError, RecursionError):
            return []
        found.append(value)
        rest = rest[end:].lstrip()
    return [] if rest else found


def _written(value: Json) -> str:
    return "\n".join(_lines(value, 0))


def _lines(value: Json, depth: int) -> Iterator[str]:
    if type(value) is str:
        # Quotes tell "1" from 1, and show spaces at the ends.
        yield from [_inline(value)] if _LITERAL.fullmatch(value) else value.split("\n")
        return
    short = _inline(value)
    if not isinstance(value, list) or depth > 20 or (len(short) <= _INLINE and "\\n" not in short):
        yield short
        return
    pairs = [(f"{k}:", v) for k, v in value] if isinstance(value, _Object) else [("-", v) for v in value]
    for name, item in pairs:
        first, *others = _lines(item, depth + 1)
        if name != "-" and (others or (isinstance(item, list) and first != _inline(item))):
            first, others = "", [first, *others]
        yield f"{name} {first}".rstrip()
        yield from (f"  {line}" for line in others)


def _inline(value: Json) -> str:
    if isinstance(value, _Object):
        return "{" + ", ".join(f"{_inline(name)}: {_inline(item)}" for name, item in value) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)
