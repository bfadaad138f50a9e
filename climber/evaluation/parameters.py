"""Settings that the user opens to search: where each is in its file, and how to change only that."""

import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import PurePosixPath

import yaml

from climber.agent.settings import FILE_NAME, RunSettings, validated
from climber.config import SearchParameter
from climber.domain.candidate import File
from climber.errors import SetupError
from climber.repo import HarnessRepo, Snapshot
from climber.util.encoding import decode, to_text
from climber.util.globs import matches
from climber.util.text import Json, as_text

_PARSERS: dict[str, Callable[[str], Json]] = {
    ".toml": tomllib.loads,
    ".json": json.loads,
    ".yaml": yaml.safe_load,
    ".yml": yaml.safe_load,
}
_SCALAR = r""""(?:[^"\\\n]|\\.)*"|'[^'\n]*'|[^\s,\]}#]+(?:[ ]+[^\s,\]}#]+)*"""


class SearchParameters:
    """Raises SetupError at once for a setting that cannot be found or written."""

    def __init__(self, harness: HarnessRepo) -> None:
        self._harness = harness
        self.declared = harness.config.settings.search
        agent = harness.config.settings.agent
        # Climber's own settings have defaults, so they need not be in their file, nor the file be there.
        self._own_file = (
            posixpath.normpath(f"{agent.harness or '.'}/{FILE_NAME}")
            if agent and agent.harness is not None
            else None
        )
        self.current = {name: self._check(name, parameter) for name, parameter in self.declared.items()}

    def turned(self, values: Mapping[str, Json]) -> Snapshot:
        """The base with these values, and not a byte else changed."""
        files: dict[str, File | None] = {}
        for name, value in values.items():
            parameter = self.declared[name]
            file = files.get(parameter.file) or self._read(parameter.file)
            saved = file and decode(file.data)
            assert file and saved
            key = parameter.key or name
            text = with_value(
                _with_default(saved.text, key) if parameter.file == self._own_file else saved.text,
                _PARSERS[PurePosixPath(parameter.file).suffix.lower()],
                key,
                value,
            )
            if text is None:
                raise SetupError(
                    f"[search.{name}]: the value of {key} in {parameter.file} cannot be "
                    "changed alone. Write it as a plain value, on the same line as its key."
                )
            files[parameter.file] = File(saved.encode(text), file.mode)
        return Snapshot(self._harness.base.commit, files)

    def _check(self, name: str, parameter: SearchParameter) -> Json:
        harness, place, key = self._harness, f"[search.{name}]", parameter.key or name
        file, parse = (
            self._read(parameter.file),
            _PARSERS.get(PurePosixPath(parameter.file).suffix.lower()),
        )
        if parse is None:
            raise SetupError(f"{place}: {parameter.file} is not a .toml, .json or .yaml file.")
        if (
            file is None
            or harness.is_withheld(parameter.file)
            or not matches(parameter.file, harness.settings.include)
        ):
            raise SetupError(
                f"{place}: {parameter.file} is not among the agent's files on {harness.base_branch}. "
                "Commit it, and see that [harness] include has it and hidden does not."
            )
        text, is_own = saved.text if (saved := decode(file.data)) else "", parameter.file == self._own_file
        try:
            holder, last = _place(parse(_with_default(text, key) if is_own else text), key)
        except (ValueError, yaml.YAMLError) as error:
            raise SetupError(f"{place}: {parameter.file} does not parse: {error}") from error
        except LookupError as error:
            raise SetupError(
                f'{place}: {parameter.file} has no "{key}". Give its path in `key`, as "a.b".'
            ) from error
        for value in parameter.choices or parameter.range or []:
            turned = self.turned({name: value}).replaced[parameter.file]
            if is_own and turned:
                validated(parse(to_text(turned.data)), f"{place}: with {as_text(value)}, ")
        return holder[last]

    def _read(self, path: str) -> File | None:
        file = self._harness.read(self._harness.base, path)
        is_absent = not (file or (self._harness.config.root / path).exists())
        return File(b"") if is_absent and path == self._own_file else file


def _with_default(text: str, key: str) -> str:
    """harness.toml, with a line for this setting if it has none. Raises LookupError for an unknown one."""
    with suppress(LookupError):
        _place(tomllib.loads(text), key)
        return text
    holder, last = _place(RunSettings().model_dump(), key)
    # TOML has no null, and an empty string is equal to no value that could be searched.
    value, table = json.dumps("" if holder[last] is None else holder[last]), key.removesuffix(f".{last}")
    newline = "\r\n" if "\r\n" in text else "\n"
    if "." in key and (header := re.search(rf"(?m)^[ \t]*\[\s*{re.escape(table)}\s*\][^\r\n]*", text)):
        return f"{text[: header.end()]}{newline}{last} = {value}{text[header.end() :]}"
    return f"{key} = {value}{newline}{text}"


def with_value(text: str, parse: Callable[[str], Json], key: str, value: Json) -> str | None:
    """Tries each place where the key's last part stands, and keeps the one that the parser confirms.

    Libraries that load and save a whole document change other bytes: ruamel.yaml indents anew, and
    tomlkit moves arrays of tables.
    """
    before = parse(text)
    wanted = json.loads(json.dumps(before, default=str))  # YAML's aliases become copies.
    holder, last = _place(wanted, key)
    if holder[last] == value and isinstance(holder[last], bool) == isinstance(value, bool):
        return text
    holder[last] = value
    written = (
        format(Decimal(repr(value)), "f")
        if isinstance(value, float)
        else json.dumps(value, ensure_ascii=False)
    )
    for match in re.finditer(rf"""{re.escape(last)}["']?\s*[:=]\s*({_SCALAR})""", text):
        changed = text[: match.start(1)] + written + text[match.end(1) :]
        with suppress(ValueError, yaml.YAMLError):
            if json.loads(json.dumps(parse(changed), default=str)) == wanted:
                return changed
    return None


def _place(document: Json, key: str) -> tuple[dict[str, Json], str]:
    """The table that holds a dotted key, and the key's last part. Raises LookupError."""
    if isinstance(document, dict) and key in document:
        return document, key
    first, _, rest = key.partition(".")
    if (
        not rest
        or not isinstance(document, dict | list)
        or (isinstance(document, list) and not first.isdecimal())
    ):
        raise LookupError(key)
    return _place(document[int(first)] if isinstance(document, list) else document[first], rest)
