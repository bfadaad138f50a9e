"""Writes cases' sides down, and changes no other byte of a case file."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from climber.config import Config
from climber.domain.case import Case, Split
from climber.domain.case_columns import COLUMNS, CaseRow
from climber.domain.case_file import case_rows, load_cases, parse_case
from climber.errors import SetupError
from climber.util.atomic import replacing
from climber.util.encoding import decode
from climber.util.tables import YAML_SUFFIXES, find_header, holds_json
from climber.util.text import fold, input_key

Splice = tuple[int, int, str]  # puts the text in the place of a span

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_BEFORE_KEY, _BEFORE_VALUE = re.compile(r"\s*,?\s*"), re.compile(r"\s*:\s*")


def write_listed(config: Config, cases: list[Case], sides: Mapping[str, Split]) -> None:
    """By a hash of the input, so that the list gives no case away."""
    listed = config.listed_sides() | {input_key(c.input): sides[c.id] for c in cases if c.id in sides}
    document = {side: sorted(key for key in listed if listed[key] == side) for side in ("dev", "holdout")}
    try:
        with replacing(config.sides_path) as draft:
            draft.write_text(json.dumps(document, indent=2) + "\n", "utf-8")
    except OSError as error:
        raise SetupError(f"{config.sides_path} cannot be written: {error.strerror}.") from error


def write_in_place(config: Config, cases: list[Case], sides: Mapping[str, Split]) -> bool:
    """Says whether it did. Another tool's file is left alone, since that tool would read a new field too. So
    is a file that cannot be written, or whose copy would not read back as the same cases."""
    path = config.cases_path
    rows, saved = case_rows(path, columns=config.settings.cases.columns), decode(path.read_bytes())
    is_foreign = path.suffix.lower() in YAML_SUFFIXES or any(row.is_mapped for row in rows)
    if is_foreign or saved is None or path.is_relative_to(config.state) or not os.access(path, os.W_OK):
        return False
    wanted = [sides.get(parse_case(row, path.name)[0].id) for row in rows]
    text = saved.text
    try:
        splices = _in_objects(text, wanted) if holds_json(path, text) else _in_cells(text, rows, wanted)
        with replacing(path) as draft:
            draft.write_bytes(saved.encode(_spliced(text, sorted(splices))))
            if _unsplit(load_cases(draft)) != _unsplit(cases) or not _reads_back(
                case_rows(draft), rows, wanted
            ):
                raise ValueError("it would read differently")
    except (OSError, ValueError, SetupError):
        return False
    return True


def _unsplit(cases: list[Case]) -> str:
    """As text, in which a NaN equals itself."""
    return repr([replace(case, split="dev", line=0) for case in cases])


def _reads_back(after: Sequence[CaseRow], before: Sequence[CaseRow], wanted: list[Split | None]) -> bool:
    def fields(row: CaseRow, side: Split | None = None) -> str:
        own = row.fields | ({"split": side} if side else {})
        return repr(sorted((name, value) for name, value in own.items() if value != ""))

    return [fields(row) for row in after] == [fields(*each) for each in zip(before, wanted, strict=True)]


def _spliced(text: str, splices: list[Splice]) -> str:
    parts, at = [], 0
    for start, end, new in splices:
        parts += [text[at:start], new]
        at = end
    return "".join([*parts, text[at:]])


def _in_objects(text: str, wanted: list[Split | None]) -> Iterator[Splice]:
    """A new member goes last, laid out as the one before it. A blank one is filled in."""
    decoder, at = json.JSONDecoder(), 0

    def past(pattern: re.Pattern[str], start: int) -> str:
        found = pattern.match(text, start)
        assert found
        return found[0]

    for side in wanted:
        at, blank, gap, colon = text.index("{", at) + 1, None, " ", ": "
        while text[at + len(before := past(_BEFORE_KEY, at))] != "}":
            name, at = decoder.raw_decode(text, at + len(before))
            colon = past(_BEFORE_VALUE, at)
            gap = before.rpartition(",")[2] or colon.rpartition(":")[2]
            start, at = at + len(colon), decoder.raw_decode(text, at + len(colon))[1]
            blank = (start, at) if fold(name) == "split" else blank
        if side:
            yield (*blank, f'"{side}"') if blank else (at, at, f',{gap}"split"{colon}"{side}"')


def _in_cells(text: str, rows: Sequence[CaseRow], wanted: list[Split | None]) -> Iterator[Splice]:
    """A new column goes after the last that has a name, and a short row gets the cells that it lacks."""
    lines = list(_LINE.finditer(text))
    top, separator, header = find_header([line[0] for line in lines], "", COLUMNS)
    cell = re.compile(rf' *"(?:[^"]|"")*"|[^{re.escape(separator)}\r\n]*')
    column = header.index("split") if "split" in header else len(header)

    def put(line: int, value: str) -> Splice:
        start = end = lines[line].start()
        for count in range(column + 1):
            if count and not text.startswith(separator, end):
                return end, end, separator * (column + 1 - count) + value
            start = end + bool(count)
            found = cell.match(text, start)
            end = found.end() if found else start
        return start, end, value

    if "split" not in header:  # The header may come again, where files were joined.
        same = (n for n, line in enumerate(lines) if line[0].strip() == lines[top][0].strip())
        yield from (put(line, "split") for line in same)
    yield from (put(row.line - 1, side) for row, side in zip(rows, wanted, strict=True) if side)
