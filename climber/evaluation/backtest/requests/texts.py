"""The pieces of text and the tool definitions that a version's editable files hold."""

import json
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

import yaml

from climber.util.text import Json

_FRONT_MATTER = re.compile(r"\A---[ \t]*\r?\n.*?^---[ \t]*\r?$", re.DOTALL | re.MULTILINE)
_SCHEMAS = ("parameters", "input_schema", "inputSchema")
_SEPARATORS = ("\n", "\n\n", "\n- ", "\n* ", " ")  # with which code joins a list of rules
_MIN_SIMILARITY = 0.5  # for a string to count as another one, edited and under a new name
_MAX_VALUES = 100_000  # in one data file; YAML's aliases can make a short file hold any number


class Text(NamedTuple):
    """One string of a file, or a whole file of prose."""

    names: tuple[str, ...]  # the keys, variables and functions on the way to it, outermost first
    value: str
    form: str = ""  # which part of the string it is, or how a list was joined


@dataclass
class Contents:
    texts: list[Text] = field(default_factory=list)
    tools: dict[str, dict[str, Json]] = field(default_factory=dict)  # whole definitions, by name
    is_prose: bool = False


@lru_cache(maxsize=512)
def contents_of(path: str, source: str) -> Contents:
    """Raises ValueError where code does not parse. Data that does not may be a template, so it is prose."""
    suffix = PurePosixPath(path).suffix.lower()
    try:
        if suffix in _LOADERS and isinstance(data := _LOADERS[suffix](source), dict | list):
            found = data_contents(data)
            return Contents([*found.texts, Text((), source, "file")], found.tools)
    except (ValueError, yaml.YAMLError, RecursionError):
        pass
    body = _FRONT_MATTER.sub("", source)
    return Contents([Text((), source), Text((), body, "body")], is_prose=True)


class _Loader(yaml.SafeLoader):
    """Reads an application's own tags as plain text."""


_Loader.add_multi_constructor("!", lambda _, __, node: node.value if isinstance(node.value, str) else None)
_LOADERS = {
    ".json": json.loads,
    ".jsonl": lambda text: [json.loads(line) for line in text.split("\n") if line.strip()],
    ".toml": tomllib.loads,
    **dict.fromkeys((".yaml", ".yml"), lambda text: _only(list(yaml.load_all(text, _Loader)))),
}


def _only(documents: list[Json]) -> Json:
    return documents[0] if len(documents) == 1 else documents


def data_contents(data: Json) -> Contents:
    """A mapping that has a `name` is known by it, so that its place in a list does not matter."""
    found = Contents()
    waiting: list[tuple[tuple[str, ...], Json]] = [((), data)]
    for count, (names, value) in enumerate(waiting):
        if count > _MAX_VALUES:
            raise ValueError("it holds too many values")
        if isinstance(value, str):
            found.texts.append(Text(names, value))
        elif isinstance(value, list):
            waiting += [(names, item) for item in value]
            if len(value) > 1 and all(isinstance(item, str) for item in value):
                found.texts += [Text(names, between.join(value), between) for between in _SEPARATORS]
        elif isinstance(value, dict):
            name = value.get("name")
            inside = (*names, name) if isinstance(name, str) else names
            waiting += [((*inside, str(key)), item) for key, item in value.items()]
            if inside and (tool := definition(value, inside[-1])):
                found.tools.setdefault(inside[-1], tool)
    return found


def definition(fields: dict[str, Json], name: str) -> dict[str, Json] | None:
    """A tool with a JSON Schema, as any provider or MCP writes it."""
    schema = next((fields[key] for key in _SCHEMAS if isinstance(fields.get(key), dict)), None)
    if schema is None or not (schema.get("type") == "object" or "properties" in schema or not schema):
        return None
    try:
        schema = json.loads(json.dumps(schema, default=str))  # YAML has dates, and keys that are not text
    except (TypeError, ValueError):
        return None
    return {"name": name, "description": fields.get("description") or "", "parameters": schema}


def counterparts(base: list[Text], other: list[Text]) -> list[str | None]:
    """What each of the base's strings is in another version of the file. None where it is gone."""
    found: list[str | None] = [None] * len(base)
    spare: dict[Text, int] = {}
    for text in other:
        spare[text] = spare.get(text, 0) + 1
    for number, text in enumerate(base):
        if spare.get(text):
            found[number], spare[text] = text.value, spare[text] - 1
    new = [text for text, left in spare.items() if left]
    pairs = sorted(_likely_pairs({n: text for n, text in enumerate(base) if found[n] is None}, new))
    for _, number, text in reversed(pairs):
        if found[number] is None and spare[text]:
            found[number], spare[text] = text.value, spare[text] - 1
    return found


def _likely_pairs(old: dict[int, Text], new: list[Text]) -> Iterator[tuple[float, int, Text]]:
    for number, before in old.items():
        for after in (text for text in new if text.form == before.form):
            alike = SequenceMatcher(None, before.value.split(), after.value.split()).quick_ratio()
            if before.names == after.names or alike >= _MIN_SIMILARITY:
                yield (before.names == after.names) + alike, number, after
