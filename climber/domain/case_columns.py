"""Which of a row's columns make its case, in Climber's own files and in other tools' datasets."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from climber.domain.assertions import assertions_in, expected_by
from climber.domain.case import ANY_OF
from climber.util.tables import OtherNames, Row
from climber.util.text import Json, as_text, fold, storable

COLUMNS = ("id", "input", "expected", "split", "group", "metadata")

ColumnMap = Mapping[str, str | list[str]]  # for a field of a case, the columns that it is made of

_INPUTS = ("question", "inputs", "vars")
_ANSWERS = ("answer", "target", "outputs")
# LangSmith's CSV and data frames have a column for each key of `inputs` and `outputs`.
_FLATTENED = re.compile(r"(input|output)s?[._](.+)")
_PROMPTFOO_COLUMN = re.compile(r"__expected\d*")


@dataclass(frozen=True)
class CaseRow(Row):
    """A row, with what its other columns give under Climber's own names."""

    added: dict[str, Json] = field(default_factory=dict)  # more metadata, which a default id leaves out
    is_mapped: bool = False  # whether any column but Climber's own was read
    assertions: tuple[str, ...] = ()  # the types of those that promptfoo would check


def other_names(columns: ColumnMap) -> OtherNames:
    return OtherNames({"input"}, lambda name: is_known(name, columns))


def is_known(name: str, columns: ColumnMap) -> bool:
    """Whether a spreadsheet's row that has this cell may be its header."""
    named = [fold(each) for names in columns.values() for each in _listed(names)]
    return (
        name in (*COLUMNS, *_INPUTS, *_ANSWERS, *named)
        or any(each.startswith(f"{name}.") for each in named)
        or bool(_FLATTENED.fullmatch(name) or _PROMPTFOO_COLUMN.fullmatch(name))
    )


def map_row(row: Row, columns: ColumnMap) -> CaseRow:
    """Climber's own columns win over those that it only recognizes, and `columns` wins over both."""
    given = {key: value for key, value in row.fields.items() if not (row.from_cells and value == "")}
    found, assertions = _recognized(given, row)
    added = {"choices": parse_cell(given["choices"], row)} if given.get("choices") else {}
    for name, source in columns.items():
        values = {each: value for each in _listed(source) if (value := look_up(row, each)) is not None}
        if name == "metadata":
            added |= values
        elif values:
            found[name] = values[source] if isinstance(source, str) else values
        elif name not in given:
            found.pop(name, None)
    if (
        "input" in found
        and "split" not in found
        and fold(as_text(given.get("split"))) not in ("dev", "holdout")
    ):
        found["split"] = None  # "train" and "test" speak of a model's training.
    if row.from_cells:
        found = {name: "" if value is None else as_text(value) for name, value in found.items()}
    return CaseRow(row.line, row.fields | found, row.from_cells, added, bool(found or added), assertions)


def look_up(row: Row, column: str) -> Json:
    """A column by its name, or a key within one by its dotted path. None, if the row lacks it."""
    if fold(column) in row.fields:
        value = row.fields[fold(column)]
        return None if row.from_cells and value == "" else parse_cell(value, row)
    top, *path = column.split(".")
    value = parse_cell(row.fields.get(fold(top)), row)
    for key in path:
        value = {fold(k): v for k, v in value.items()}.get(fold(key)) if isinstance(value, dict) else None
    return value


def parse_cell(value: Json, row: Row) -> Json:
    """The JSON object or array that a spreadsheet's cell holds. Any other value stays as it is."""
    if row.from_cells and isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(storable(json.dumps(json.loads(value), ensure_ascii=False)))
    return value


def _recognized(given: dict[str, Json], row: Row) -> tuple[dict[str, Json], tuple[str, ...]]:
    """The `input` and `expected` that a row has under other tools' names, and its types of assertion."""
    found: dict[str, Json] = {}
    is_own = given.get("input") is not None
    is_promptfoo = any(map(_PROMPTFOO_COLUMN.fullmatch, row.fields))
    if not is_own and (asked := _variables(row) if is_promptfoo else _asked(given)) is not None:
        found["input"] = asked
    if given.get("expected") is not None:
        return found, ()
    if assertions := assertions_in(given) if is_promptfoo or "vars" in given else []:
        return found | {"expected": expected_by(assertions)}, tuple(kind for kind, _ in assertions)
    # Beside `input`, a column named "answer" may well hold what some agent said.
    name = next((n for n in (["target"] if is_own else _ANSWERS) if given.get(n) is not None), None)
    value = parse_cell(given[name], row) if name else None if is_own else _flattened(given, "output") or None
    if name == "target" and isinstance(value, list):  # Inspect accepts any one of them.
        value = value[0] if len(value) == 1 else {ANY_OF: value} if value else None
    elif name in ("outputs", None) and isinstance(value, dict) and len(value) == 1:
        [value] = value.values()
    return found if value is None else found | {"expected": value}, ()


def _variables(row: Row) -> dict[str, Json] | None:
    """Every column of promptfoo's CSV is one, unless its name begins with two underscores."""
    found = {k: v for k, v in row.fields.items() if k and not k.startswith("__") and k not in COLUMNS}
    return found if any(found.values()) else None


def _asked(given: dict[str, Json]) -> Json:
    """A `vars` that is text names a file, which only promptfoo would read."""
    usable = (name for name in _INPUTS if name != "vars" or not isinstance(given.get(name), str))
    options = [*map(given.get, usable), _flattened(given, "input")]
    return next((value for value in options if value not in (None, {})), None)


def _flattened(given: dict[str, Json], side: str) -> dict[str, Json]:
    matches = ((_FLATTENED.fullmatch(name), value) for name, value in given.items())
    return {match[2]: value for match, value in matches if match and match[1] == side}


def _listed(names: str | list[str]) -> list[str]:
    return [names] if isinstance(names, str) else names
