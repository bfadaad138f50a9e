"""The strings and the tool definitions in nested data: JSON, YAML, TOML, or the literals of source code."""

import json
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import yaml

from climber.evaluation.backtest.requests.templates import is_computed
from climber.util.text import Json

_SCHEMAS = ("parameters", "input_schema", "inputSchema")
SEPARATORS = ("\n", "\n\n", "\n- ", "\n* ", " ")  # with which code joins a list of rules
_MAX_VALUES = 100_000  # in one file; YAML's aliases can make a short one hold any number


class FileText(NamedTuple):
    """One string of a file, or a whole file of prose."""

    names: tuple[str, ...]  # the keys, variables and functions on the way to it, outermost first
    value: str
    form: str = ""  # which part of the string it is, or how a list was joined


@dataclass
class FileContents:
    texts: list[FileText] = field(default_factory=list)
    tools: dict[str, dict[str, Json]] = field(default_factory=dict)  # whole definitions, by name
    is_prose: bool = False
    is_valid: bool = True  # in the language that its name implies


class Opaque(NamedTuple):
    """An expression whose value only running it would tell, with the literals inside it."""

    parts: list[Json]


class _TaggedLoader(yaml.SafeLoader):
    """Reads an application's own tags as plain text."""


def _yaml(text: str) -> Json:
    documents = list(yaml.load_all(text, _TaggedLoader))
    return documents[0] if len(documents) == 1 else documents


_TaggedLoader.add_multi_constructor(
    "!", lambda _, __, node: node.value if isinstance(node.value, str) else None
)
LOADERS: dict[str, Callable[[str], Json]] = {
    ".json": json.loads,
    ".jsonl": lambda text: [json.loads(line) for line in text.split("\n") if line.strip()],
    ".toml": tomllib.loads,
    ".yaml": _yaml,
    ".yml": _yaml,
}


def data_contents(data: Json) -> FileContents:
    """A mapping that has a `name` is known by it, so that its place in a list does not matter."""
    found = FileContents()
    waiting: list[tuple[tuple[str, ...], Json]] = [((), data)]
    mappings = []
    for count, (names, value) in enumerate(waiting):
        if count > _MAX_VALUES:
            raise ValueError("it holds too many values")
        if isinstance(value, str):
            found.texts.append(FileText(names, value))
        elif isinstance(value, FileText):
            found.texts.append(value._replace(names=(*names, *value.names)))
        elif isinstance(value, Opaque):
            waiting += [(names, part) for part in value.parts]
        elif isinstance(value, list):
            waiting += [(names, item) for item in value]
            if value and all(isinstance(item, str) for item in value):
                found.texts += [FileText(names, between.join(value), between) for between in SEPARATORS]
        elif isinstance(value, dict):
            name = value.get("name")
            inside = (*names, name) if isinstance(name, str) else names
            waiting += [((*inside, str(key)), item) for key, item in value.items()]
            mappings += [(inside[-1], value)] if inside else []
    for name, fields in mappings:
        if tool := _definition(fields, name):
            found.tools.setdefault(name, tool)
    return found


def _definition(fields: dict[str, Json], name: str) -> dict[str, Json] | None:
    """A tool with a JSON Schema, as any provider or MCP writes it, of which code computes nothing."""
    schema = next((fields[key] for key in _SCHEMAS if isinstance(fields.get(key), dict)), None)
    if schema is None or not (schema.get("type") == "object" or "properties" in schema or not schema):
        return None
    tool = {"name": name, "description": fields.get("description") or "", "parameters": schema}
    try:
        whole: dict[str, Json] = _as_json(tool)
    except ValueError:
        return None
    return whole


def _as_json(value: Json) -> Json:
    """YAML also has dates, and keys that are not text."""
    if isinstance(value, Opaque) or (isinstance(value, str) and is_computed(value)):
        raise ValueError("code computes it")
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)
