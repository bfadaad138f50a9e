"""Reads the case file, and puts each case in dev or in the holdout."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec

from climber.domain.case import Case, Split, families
from climber.domain.case_columns import COLUMNS, CaseRow, ColumnMap, look_up, map_row, other_names, parse_cell
from climber.errors import SetupError
from climber.util.nesting import TOO_DEEP, is_too_deep
from climber.util.tables import Row, read_rows
from climber.util.text import Json, as_text, digest, fold, input_key, one_line, read_text

__all__ = ["COLUMNS", "case_rows", "load_cases", "load_sides", "parse_case", "read_cases"]

Sides = Mapping[str, Split]  # by input key, for cases whose own file does not say

_Key = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]+$")]
_HELP = "see docs/cases.md."


def load_cases(
    path: Path,
    retired: frozenset[str] = frozenset(),
    columns: ColumnMap | None = None,
    listed: Sides | None = None,
) -> list[Case]:
    """Reads and splits the cases. Those whose input key is in `retired` have been seen, and are dev."""
    cases, problems = read_cases(case_rows(path, columns=columns), path.name, retired, listed)
    if problems:
        more = f" `climber cases check` lists {len(problems) - 1:,} more." if problems[1:] else ""
        raise SetupError(problems[0] + more)
    return cases


def load_sides(path: Path) -> dict[str, Split]:
    """What `climber cases split` has listed, if anything."""
    try:
        keys = msgspec.json.decode(read_text(path), type=dict[Split, list[_Key]]) if path.is_file() else {}
    except (msgspec.DecodeError, RecursionError) as error:
        raise SetupError(
            f"{path.name} cannot be read ({error}). Restore it from git, since it keeps cases on their sides."
        ) from error
    return {key: side for side in sorted(keys, reverse=True) for key in keys[side]}


def case_rows(
    path: Path, problems: list[str] | None = None, columns: ColumnMap | None = None
) -> list[CaseRow]:
    """A row that cannot be read is an error, or is added to `problems` if that is given."""
    if not path.is_file():
        raise SetupError(f"There is no case file at {path}. Write one, or set [cases] path; {_HELP}")
    named = columns or {}
    refuse = None if problems is None else lambda line, cause: problems.append(f"{path.name}:{line}: {cause}")
    rows = _unwrapped(read_rows(path, COLUMNS, refuse, other_names(named)))
    mapped = [map_row(row, named) for row in rows]
    has = one_line(", ".join(dict.fromkeys(name for row in rows for name in _names(row))), 300)
    for source in named.values() if rows else []:
        for name in [source] if isinstance(source, str) else source:
            if not any(fold(name) in row.fields or look_up(row, name) is not None for row in rows):
                raise SetupError(f'[cases] columns names "{name}", and {path.name} has only: {has}.')
    if rows and not any("input" in row.fields for row in mapped):
        raise SetupError(
            f'{path.name}:{rows[0].line}: "input" is missing, and no other name for it has a value. '
            f"The file has: {has or 'no columns'}. Say which is which under [cases], as in "
            f'columns = {{input = "NAME", expected = "NAME"}}; {_HELP}'
        )
    return mapped


def _unwrapped(rows: list[Row]) -> list[Row]:
    """The rows of a file that is one object, with a list of them inside."""
    if len(rows) == 1 and "input" not in rows[0].fields:
        for items in map(rows[0].fields.get, ("tests", "examples")):
            if isinstance(items, list) and items and all(isinstance(item, dict) for item in items):
                return [Row(rows[0].line, {fold(key): value for key, value in i.items()}) for i in items]
    return rows


def _names(row: Row) -> list[str]:
    """Its columns, and the keys within them."""
    inner = ((name, parse_cell(value, row)) for name, value in row.fields.items())
    return [
        *row.fields,
        *(f"{name}.{key}" for name, value in inner if isinstance(value, dict) for key in value),
    ]


def read_cases(
    rows: Sequence[Row], name: str, retired: frozenset[str] = frozenset(), listed: Sides | None = None
) -> tuple[list[Case], list[str]]:
    """The sound cases with their sides, and what is wrong with the rest."""
    cases: dict[str, Case] = {}
    chosen: dict[str, Split] = {}
    problems = []
    for row in rows:
        try:
            case, split = parse_case(row, name)
        except SetupError as error:
            problems.append(str(error))
            continue
        first = cases.setdefault(case.id, case)
        has_id = row.fields.get("id") not in (None, "")
        if (
            not has_id
            and isinstance(row, CaseRow)
            and row.is_mapped
            and replace(case, line=first.line) != first
        ):
            # Other tools' rows need no ids, and may differ only in columns that the default id leaves out.
            case = replace(case, id=digest(case.input, case.metadata, case.expected)[:10])
            first = cases.setdefault(case.id, case)
        if first is not case and (has_id or replace(case, line=first.line) != first):
            problems.append(
                f'{name}:{row.line}: the id "{one_line(case.id)}" is also on line {first.line}. '
                "Give each case its own."
                if has_id
                else f"{name}:{row.line}: line {first.line} has the same input, and differs in the rest. "
                'Remove one, or give each an "id".'
            )
        elif split and chosen.setdefault(case.id, split) != split:
            problems.append(
                f"{name}:{row.line}: line {first.line} has this case on the other side. Remove one."
            )
    sides: dict[str, Split] = {}
    for family in families(list(cases.values())):
        marked = {chosen[case.id]: case for case in family if case.id in chosen}
        if len(marked) > 1:
            problems.append(
                f"{name}:{marked['holdout'].line}: this holdout case shares its input or group with the dev "
                f"case on line {marked['dev'].line}, so it would not stay unseen. Give both the same split."
            )
        sides |= dict.fromkeys(
            (case.id for case in family), _side(family, max(marked, default=None), retired, listed or {})
        )
    return [replace(case, split=sides[case.id]) for case in cases.values()], problems


def _side(family: list[Case], chosen: Split | None, retired: frozenset[str], listed: Sides) -> Split:
    keys = [input_key(case.input) for case in family]
    if not retired.isdisjoint(keys):
        return "dev"
    if chosen := chosen or min((listed[key] for key in keys if key in listed), default=None):
        return chosen
    # A group goes by its name, so that it keeps its side when it gains a case.
    groups = [digest("group", case.group) for case in family if case.group is not None]
    return "holdout" if int(min(groups or keys), 16) % 3 == 0 else "dev"


def parse_case(row: Row, name: str) -> tuple[Case, Split | None]:
    """A row's case, as dev, and the side that the row asks for."""
    place = f"{name}:{row.line}"
    fields = {key: value for key, value in row.fields.items() if not _is_blank(value, row.from_cells)}
    fields |= {
        key: parse_cell(fields[key], row) for key in ("input", "expected", "metadata") if key in fields
    }
    if deep := next((key for key, value in fields.items() if is_too_deep(value)), None):
        raise SetupError(f'{place}: "{one_line(deep)}" is {TOO_DEEP}. Flatten it.')
    is_fence = isinstance(row, CaseRow) and row.is_mapped and fields.get("input") == "```"
    if is_fence or fields.get("input") is None:
        if any(as_text(value).startswith("```") for value in fields.values()):
            raise SetupError(f"{place}: this is not a case. Remove the Markdown fence (```).")
        raise SetupError(f'{place}: "input" is missing. Each case needs one; {_HELP}')
    splits: dict[str, Split | None] = {"": None, "dev": "dev", "holdout": "holdout"}
    split = fold(as_text(fields.get("split") or ""))
    if split not in splits:
        raise SetupError(f'{place}: "split" is "{one_line(split)}". Use dev or holdout, or leave it out.')
    metadata = fields.get("metadata")
    case_id, group = (None if fields.get(n) in (None, "") else as_text(fields[n]) for n in ("id", "group"))
    case_id = case_id or digest(fields["input"], metadata)[:10]
    if isinstance(row, CaseRow) and row.added and isinstance(metadata, dict | None):
        metadata = row.added | (metadata or {})
    case = Case(case_id, fields["input"], fields.get("expected"), "dev", group, metadata, row.line)
    return case, splits[split]


def _is_blank(value: Json, from_cells: bool) -> bool:
    """An empty cell, or the NaN that a data frame writes in its place."""
    return value == "" if from_cells else isinstance(value, float) and math.isnan(value)
