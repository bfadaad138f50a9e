"""The kinds of value that settings take, each with its check."""

import posixpath
import re
import shlex
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from climber.domain.case_file import COLUMNS
from climber.util.text import fold


def shaped(pattern: str, example: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f'"{value}" should look like "{example}"')
        return value

    return AfterValidator(check)


def valid_regex(value: str) -> str:
    try:
        re.compile(value)
    except re.error as error:
        raise ValueError(f'"{value}" is not a regular expression ({error})') from error
    return value


def split_editable(entry: str) -> tuple[str, str | None]:
    """The glob, and the string in its files where one is named, as in `prompts.py:SYSTEM_PROMPT`."""
    named = re.fullmatch(r"(.+\.\w+):([\w$.]+)", entry)
    return (named[1], named[2]) if named else (entry, None)


def valid_editable(entries: list[str]) -> list[str]:
    for glob, name in map(split_editable, entries):
        if name and not re.search(r"\.(py|[cm]?[jt]s|[jt]sx)$", glob):
            raise ValueError(
                f'"{glob}:{name}" names a string, which works only in Python, JavaScript and TypeScript. '
                f'Give "{glob}", and put the rest of it between climber:freeze and climber:unfreeze'
            )
    return entries


def valid_columns(columns: dict[str, str | list[str]]) -> dict[str, str | list[str]]:
    if unknown := [name for name in columns if name not in COLUMNS]:
        raise ValueError(
            f'"{unknown[0]}" is not one of {", ".join(COLUMNS)}. Put the field first: input = "prompt"'
        )
    return columns


def as_words(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value


def as_ids(value: object) -> object:
    items = value if isinstance(value, list) else [value]
    return [str(item) if isinstance(item, int) else item for item in items]


def as_variable(value: object) -> object:
    if not isinstance(value, str | int | float) or "\0" in str(value):  # The message must not quote it.
        raise ValueError("each value must be text, a number, true or false")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _not_ours(name: str) -> str:
    if name.startswith(("CLIMBER_", "GIT_CEILING")):
        raise ValueError(f"Climber sets {name} itself")
    return name


VariableName = Annotated[str, shaped(r"[A-Za-z_]\w*", "LOG_LEVEL"), AfterValidator(_not_ours)]
Command = Annotated[list[str], BeforeValidator(as_words), Field(min_length=1)]
Strings = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Paths = Annotated[Strings, AfterValidator(lambda paths: [posixpath.normpath(path) for path in paths])]
Function = Annotated[str, shaped(r"[^:\s]+:[\w.]+", "module:function")]
ModelName = Annotated[str, shaped(r"(openai|anthropic):\S+", "openai:NAME or anthropic:NAME")]
Seconds = Annotated[float, Field(gt=0, le=7 * 86400)]
Dollars = Annotated[float, Field(ge=0)]
GraderKind = Annotated[
    Literal["exact", "contains", "regex", "json", "tool_calls", "rubric", "reported"],
    BeforeValidator(lambda value: fold(value) if isinstance(value, str) else value),
]
