"""Reads rows from the files that people and spreadsheets write: JSON Lines, JSON, YAML and CSV."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from climber.errors import SetupError
from climber.util.nesting import TOO_DEEP
from climber.util.syntax_hints import syntax_advice
from climber.util.text import Json, fold, read_text, storable

YAML_SUFFIXES = (".yaml", ".yml")
_SEPARATORS = ",;\t|"
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_LINE_END = re.compile("\r\n?")
_HEADER_WITHIN = 30  # rows
_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff\x1a]*")


@dataclass(frozen=True)
class Row:
    line: int
    fields: dict[str, Json]  # by column name, in lower case
    from_cells: bool = False  # every value is text, as a spreadsheet wrote it


Refuse = Callable[[int, str], None]  # gets a bad row's line, and its cause and fix


@dataclass(frozen=True)
class OtherNames:
    """For a header that lacks one of the `needed` names. If none is known, it is the first full row."""

    needed: set[str]
    knows: Callable[[str], bool]


def read_rows(
    path: Path, columns: Collection[str], refuse: Refuse | None = None, others: OtherNames | None = None
) -> list[Row]:
    """The file's rows. `columns` are the names by which a CSV file's header is recognized.

    A bad row raises SetupError, unless `refuse` is given: then that hears of it, and the rest are read.
    """

    def stop(line: int, cause: str) -> None:
        raise SetupError(f"{path.name}:{line}: {cause}")

    if path.suffix.lower() in _WORKBOOKS:
        raise SetupError(f"{path.name} is a workbook, which Climber does not read. Save the sheet as CSV.")
    text = read_text(path).removesuffix("\x1a")
    if not text.strip():
        return []
    if holds_json(path, text):
        return list(_records(_json_records(_LINE_END.sub("\n", text), refuse or stop), refuse or stop))
    if path.suffix.lower() in YAML_SUFFIXES:
        from climber.util.yaml_rows import yaml_records  # slow to import

        return list(_records(yaml_records(text, path.name), refuse or stop))
    return list(_csv_rows(text, path.name, columns, refuse or stop, others))


def holds_json(path: Path, text: str) -> bool:
    suffix = path.suffix.lower()
    return suffix in (".json", ".jsonl", ".ndjson") or bool(re.match(r'\s*(\{|\[\s*[{\]"])', text))


def _records(records: Iterator[tuple[int, Json]], refuse: Refuse) -> Iterator[Row]:
    for line, record in records:
        if isinstance(record, dict):
            yield Row(line, {fold(key): value for key, value in record.items()})
        else:
            refuse(line, "this is not a JSON object. Write each row as {...}.")


def _json_records(text: str, refuse: Refuse) -> Iterator[tuple[int, Json]]:
    """Values one after another, or in one array, each with its line."""
    start, end = 0, len(text.rstrip())
    if text.lstrip().startswith("[") and text[end - 1] == "]":
        start, end = text.index("[") + 1, end - 1
    decoder, line, counted_to = json.JSONDecoder(), 1, 0
    while (gap := _BETWEEN_RECORDS.match(text, start)) and (at := gap.end()) < end:
        line += text.count("\n", counted_to, at)
        counted_to = at
        try:
            record, start = decoder.raw_decode(text, at)
            record = json.loads(storable(json.dumps(record, ensure_ascii=False)))
        except (ValueError, RecursionError) as error:
            refuse(line, _json_fault(error))
            # The next row begins a line, and is indented no further than this one.
            indent = at - text.rfind("\n", 0, at) - 1
            following = re.compile(rf"\n[ \t]{{0,{indent}}}(?=\{{)").search(text, at)
            start = following.end() if following else end
            continue
        yield line, record


def _json_fault(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        where = f"line {error.lineno}, column {error.colno}"
        advice = syntax_advice(error.doc[error.pos - error.colno + 1 : error.pos + 200].partition("\n")[0])
        return f"not valid JSON: {error.msg.removesuffix(' at')} ({where}). {advice}"
    if isinstance(error, RecursionError):
        return f"the JSON is {TOO_DEEP}. Flatten it."
    return "a number in this row is too long. Put quotes around it."


def _csv_rows(
    text: str, name: str, columns: Collection[str], refuse: Refuse, others: OtherNames | None
) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = list(io.StringIO(text, newline=""))
    at, separator, header = find_header(lines, name, columns, others)
    reader = csv.reader(lines[at + 1 :], delimiter=separator, strict=True, skipinitialspace=True)
    line = at + 2
    try:
        for cells in reader:
            cells = [_LINE_END.sub("\n", cell.strip()) for cell in cells]
            if any(cells[len(header) :]):
                fix = f"Put quotes around any text that holds {separator!r}."
                refuse(line, f"this row has more cells than the header. {fix}")
            elif any(cells) and [fold(cell) for cell in cells[: len(header)]] != header:
                yield Row(line, dict(zip(header, cells, strict=False)), from_cells=True)
            line = at + 2 + reader.line_num
    except csv.Error as error:  # after a stray quote, no row can be told from the next
        raise SetupError(f"{name}:{line}: not valid CSV: {error}. Check this row's quotes.") from error


def find_header(
    lines: list[str], name: str, columns: Collection[str], others: OtherNames | None = None
) -> tuple[int, str, list[str]]:
    """The line and separator that give the most known column names; titles above it are skipped."""
    options = [
        (
            at,
            separator,
            [fold(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))],
        )
        for at, line in enumerate(lines[:_HEADER_WITHIN])
        for separator in _SEPARATORS
    ]
    at, separator, header = max(options, key=lambda option: len(set(option[2]) & set(columns)))
    known = [cell for cell in header if cell in columns]
    if others and not others.needed <= set(known):
        at, separator, header = max(options, key=lambda option: len(set(filter(others.knows, option[2]))))
        if not (known := list(filter(others.knows, header))):
            at, separator, header = max(options, key=lambda option: min(2, sum(map(bool, option[2]))))
    if not (known or (others and any(header))):
        raise SetupError(f"{name}: no header row was found. Name the columns: {', '.join(columns)}.")
    if twice := [cell for cell in known if known.count(cell) > 1]:
        raise SetupError(f'{name}:{at + 1}: two columns are named "{twice[0]}". Rename one.')
    while not header[-1]:
        header.pop()
    return at, separator, header
