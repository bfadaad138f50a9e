"""Whether a file still parses, in the language that its name implies."""

import configparser
import json
import re
import tomllib
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath
from xml.parsers import expat

import yaml

from climber.util.encoding import decode
from climber.util.scripts import SCRIPT_GRAMMARS, script_tree
from climber.util.text import Json

FRONT_MATTER = re.compile(r"\A---[ \t]*\r?\n(.*?)^---[ \t]*\r?$", re.DOTALL | re.MULTILINE)


class _RepeatedKeyError(ValueError):
    """Parsers keep one of the two values without a word, so two merged edits could hide each other."""

    def __init__(self) -> None:
        super().__init__("a key is given twice in one mapping")


def problem(path: str, data: bytes) -> str | None:
    """Why the file does not parse. None if it does, or if its language is not one that can be checked."""
    error = _error(path, data)
    return None if error is None else _explain(path, error)


def new_problem(path: str, before: bytes | None, after: bytes) -> str | None:
    """Like `problem`, but silent where the file was as bad before: a template of JSON, say."""
    error = _error(path, after)
    if error is None:
        return None
    earlier = None if before is None else _error(path, before)
    worse = isinstance(earlier, _RepeatedKeyError) and not isinstance(error, _RepeatedKeyError)
    return _explain(path, error) if earlier is None or worse else None


def _error(path: str, data: bytes) -> Exception | None:
    language = _LANGUAGES.get(PurePosixPath(path).suffix.lower())
    if language is None:
        return None
    saved = decode(data)
    if saved is None:
        return ValueError("it is not text")
    try:
        language[1](saved.text)
    except _PARSE_ERRORS as error:
        return error
    return None


def _explain(path: str, error: Exception) -> str:
    language = _LANGUAGES[PurePosixPath(path).suffix.lower()][0]
    match error:
        case SyntaxError() | json.JSONDecodeError():
            why = f"{error.msg} (line {error.lineno})"
        case yaml.MarkedYAMLError(problem_mark=mark) if mark:
            why = f"{error.problem} (line {mark.line + 1})"
        case configparser.Error():
            why = "a line is not a section or a setting, or repeats one"
        case RecursionError() | MemoryError():
            why = "it is nested too deeply"
        case _:
            why = str(error).partition("\n")[0]
    return f"{path} is not valid {language}: {why}"


def _python(text: str) -> None:
    with warnings.catch_warnings(action="ignore"):
        compile(text, "<edit>", "exec", dont_inherit=True)


def _script(suffix: str, text: str) -> None:
    node = script_tree(suffix, text)
    if not node.has_error:
        return
    while inner := next((child for child in node.children if child.has_error), None):
        node = inner
    why = f'"{node.type}" is missing' if node.is_missing else "unexpected text"
    raise ValueError(f"{why} (line {node.start_point.row + 1})")


def _json(text: str) -> None:
    repeats: list[bool] = []

    def note(pairs: list[tuple[str, Json]]) -> None:
        repeats.append(len(dict(pairs)) < len(pairs))

    json.loads(text, object_pairs_hook=note)
    if any(repeats):
        raise _RepeatedKeyError


def _json_lines(text: str) -> None:
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"{error.msg} (line {number})") from error


def _yaml(text: str) -> None:
    # Composing builds no objects, so an application's own tags are fine. libyaml is faster, but deep
    # nesting overflows its stack.
    waiting = list(yaml.compose_all(text, yaml.SafeLoader))
    seen = set()
    while waiting:
        node = waiting.pop()
        if id(node) in seen or not isinstance(node, yaml.CollectionNode):
            continue
        seen.add(id(node))
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
            continue
        keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        if any(count > 1 for key, count in keys.items() if key != "<<"):
            raise _RepeatedKeyError
        waiting += [value for _, value in node.value]


def _front_matter(text: str) -> None:
    if match := FRONT_MATTER.match(text):
        _yaml("\n" + match[1])


def _ini(text: str) -> None:
    configparser.RawConfigParser(allow_no_value=True).read_string(text)


def _xml(text: str) -> None:
    expat.ParserCreate().Parse(text, True)


_PARSE_ERRORS = (
    ValueError,
    SyntaxError,
    RecursionError,
    MemoryError,
    yaml.YAMLError,
    configparser.Error,
    expat.ExpatError,
)
_LANGUAGES: dict[str, tuple[str, Callable[[str], object]]] = {
    ".py": ("Python", _python),
    ".pyi": ("Python", _python),
    ".json": ("JSON", _json),
    ".ipynb": ("JSON", _json),
    ".jsonl": ("JSON Lines", _json_lines),
    ".ndjson": ("JSON Lines", _json_lines),
    ".yaml": ("YAML", _yaml),
    ".yml": ("YAML", _yaml),
    ".toml": ("TOML", tomllib.loads),
    ".md": ("Markdown with front matter", _front_matter),
    ".ini": ("INI", _ini),
    ".cfg": ("INI", _ini),
    ".xml": ("XML", _xml),
    **{
        suffix: ("TypeScript" if "ts" in suffix else "JavaScript", partial(_script, suffix))
        for suffix in SCRIPT_GRAMMARS
    },
}
