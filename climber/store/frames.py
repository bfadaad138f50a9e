"""Runs as frames: the form in which they are masked, and pass between processes and into the store."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import repeat
from operator import or_
from typing import Any, Self

import polars as pl

from climber.domain.run import Run, Step
from climber.store.columns import ANY_FIELDS, JSON_FIELDS, RUN_FIELDS, Columns, dumped
from climber.util.masking import Masker

# The case id stays, since it is what keeps a run of a holdout case out of sight.
_NEVER_MASKED = {"run_id", "format", "origin", "outcome", "own_outcome", "kind", "original_kind", "case_id"}
_NEVER_MASKED |= {"shown"}  # positions, and the names of tools


@dataclass(frozen=True)
class RunFrames:
    runs: pl.DataFrame
    steps: pl.DataFrame  # its column "row" is the place of each step's run in `runs`, as first built

    @classmethod
    def of(cls, runs: Sequence[Run]) -> Self:
        columns = Columns()
        for run in runs:
            columns.add(run)
        return cls(*columns.frames())

    def only(self, rows: Sequence[int]) -> Self:
        wanted = pl.col("row").is_in(rows)
        return type(self)(self.runs.filter(wanted), self.steps.filter(wanted))

    def masked(self, masker: Masker) -> Self:
        texts = pl.concat([*_maskable(self.runs), *_maskable(self.steps), pl.Series(dtype=pl.String)])
        suspects = _suspects(texts.unique(), masker)
        if suspects.is_empty() and not masker.own:
            return self
        return type(self)(*(_masked_frame(frame, masker, suspects) for frame in (self.runs, self.steps)))

    def to_runs(self) -> dict[int, Run]:
        """By row."""
        runs = {row["row"]: run_from_row(row) for row in self.runs.iter_rows(named=True)}
        for row, *fields in self.steps.select("row", *Step.__struct_fields__).iter_rows():
            runs[row].steps.append(Step(*fields))
        return runs


def run_from_row(row: Mapping[str, Any]) -> Run:
    fields = {name: row[name] for name in RUN_FIELDS}
    for name in (*JSON_FIELDS, *(name for name in ANY_FIELDS if row[f"{name}_is_json"])):
        fields[name] = None if row[name] is None else json.loads(row[name])
    return Run(**fields)


def masked_column(column: pl.Series, masker: Masker, is_json: pl.Series | bool) -> pl.Series:
    return _masked_column(column, masker, is_json, _suspects(column, masker))


def _suspects(texts: pl.Series, masker: Masker) -> pl.Series:
    """Polars finds the few values that may hold a secret, many times faster than Python could."""
    picked = reduce(or_, map(texts.str.contains, masker.hints))
    if picked.any():
        places = picked.arg_true()
        picked.scatter(places, texts.gather(places).str.contains(masker.clue))
    for pattern in masker.own:
        found = [bool(text and pattern.search(text)) for text in texts.to_list()]
        picked |= pl.Series(found, dtype=pl.Boolean)
    return texts.filter(picked)


def _maskable(frame: pl.DataFrame) -> list[pl.Series]:
    return [column for column in frame if column.dtype == pl.String and column.name not in _NEVER_MASKED]


def _masked_frame(frame: pl.DataFrame, masker: Masker, suspects: pl.Series) -> pl.DataFrame:
    columns = frame.to_dict()
    for column in _maskable(frame):
        is_json = columns.get(f"{column.name}_is_json", column.name in JSON_FIELDS)
        columns[column.name] = _masked_column(column, masker, is_json, suspects)
    return pl.DataFrame(columns)


def _masked_column(
    column: pl.Series, masker: Masker, is_json: pl.Series | bool, suspects: pl.Series
) -> pl.Series:
    picked = column.is_in(suspects.implode())
    if masker.own:  # escapes can hide a match in JSON, so all of that is picked
        picked |= column.is_not_null() & is_json
    if not picked.any():
        return column
    places = picked.arg_true()
    kinds = repeat(is_json) if isinstance(is_json, bool) else is_json.gather(places)
    texts = list(zip(column.gather(places), kinds, strict=False))
    masked = {
        (text, kind): dumped(masker.value(json.loads(text))) if kind else masker.text(text)
        for text, kind in set(texts)
    }
    return column.clone().scatter(places, [masked[text] for text in texts])
