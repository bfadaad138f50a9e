"""Adds rows to a JSON Lines, JSON or CSV file, and leaves what it holds as it was saved."""

import codecs
import csv
import io
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from climber.domain.case_columns import COLUMNS, other_names
from climber.errors import SetupError
from climber.util.atomic import replacing
from climber.util.encoding import decode
from climber.util.tables import YAML_SUFFIXES, find_header, holds_json
from climber.util.text import Json, as_text, fold

Fields = dict[str, Json]

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"[=@]|[+-](?![\d.]+$)")


def append_rows(path: Path, rows: Sequence[Fields], verify: Callable[[Path], object]) -> None:
    """The file is replaced at once, and only if `verify` accepts a copy of the result."""
    data = path.read_bytes() if path.exists() else b""
    if not (saved := decode(data)):
        raise SetupError(f"{path.name} cannot be extended in its present encoding. Save it as UTF-8.")
    text, mark, encoding = saved.text, saved.mark, saved.encoding
    if path.suffix.lower() in YAML_SUFFIXES and not holds_json(path, text):
        raise SetupError(f"{path.name} is YAML, which Climber reads and does not write. Edit it by hand.")
    newline = ending[0] if (ending := re.search("\r\n?|\n", text)) else "\n"
    if not holds_json(path, text) and (text.strip() or path.suffix.lower() in _SEPARATORS):
        mark = mark if data else codecs.BOM_UTF8  # without which Excel takes a new file for another encoding
        text = _with_cells(text, rows, newline, path)
    else:
        text = _with_objects(text, rows, newline, path, escape=not encoding.startswith("utf"))
    try:
        if path.exists():
            path.open("ab").close()  # a rename would get past a read-only file
        with replacing(path) as draft:
            draft.write_bytes(mark + text.encode(encoding))
            verify(draft)
    except UnicodeEncodeError as error:
        raise SetupError(
            f'{path.name} is saved as {encoding}, which has no "{error.object[error.start]}". '
            "Save it as UTF-8, and try again."
        ) from error
    except OSError as error:
        raise SetupError(f"{path} cannot be written: {error.strerror}.") from error


def _with_objects(text: str, rows: Sequence[Fields], newline: str, path: Path, escape: bool) -> str:
    if not text.strip() and path.suffix.lower() == ".json":
        text = f"[{newline}]{newline}"
    if not text.lstrip().startswith("["):
        lines = (json.dumps(row, ensure_ascii=escape) + newline for row in rows)
        return _ended(text, newline) + "".join(lines)
    body = text[: text.rindex("]")].rstrip()
    # The first object shows how the others are laid out.
    first = re.match(r"\s*\[\s*?([ \t]*)\{(?:[\r\n]+\1([ \t]+))?", text)
    margin, indent = first.groups() if first else ("  ", "  ")
    objects = (
        margin + json.dumps(row, ensure_ascii=escape, indent=indent).replace("\n", "\n" + margin)
        for row in rows
    )
    added = ("" if body.endswith(("[", ",")) else ",") + "\n" + ",\n".join(objects)
    return body + added.replace("\n", newline) + text[len(body) :]


def _with_cells(text: str, rows: Sequence[Fields], newline: str, path: Path) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    if not text.strip():
        text = _SEPARATORS[path.suffix.lower()].join(names)
    lines = list(io.StringIO(_ended(text, newline), newline=""))
    at, separator, _ = find_header(lines, path.name, COLUMNS, other_names({}))
    reader = csv.reader(lines[at:], delimiter=separator, skipinitialspace=True)
    records = [(at + reader.line_num - 1, [fold(cell) for cell in cells]) for cells in reader]
    header = records[0][1]
    lacking = [name for name in names if name not in header]
    for last, cells in records:
        if lacking and cells:
            added = lacking if cells == header else [""] * len(lacking)
            body = lines[last].rstrip("\r\n")
            lines[last] = separator.join([body, *added]) + lines[last][len(body) :]
    for row in rows:
        lines.append(separator.join(_cell(row.get(name), separator) for name in header + lacking) + newline)
    return "".join(lines)


def _cell(value: Json, separator: str) -> str:
    text = "" if value is None else as_text(value)
    if _FORMULA.match(text):
        text = " " + text  # a spreadsheet then takes it for text, and Climber strips the space
    plain = text == text.strip() and not any(char in text for char in f'{separator}"\r\n')
    return text if plain else '"' + text.replace('"', '""') + '"'


def _ended(text: str, newline: str) -> str:
    return text if not text or text.endswith(("\n", "\r")) else text + newline
