"""Runs as columns: the form in which they pass between processes and into the store.

Each Polars expression costs as much as hundreds of values do, so few are used.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from hashlib import blake2b
from itertools import chain, repeat
from json.encoder import encode_basestring_ascii
from operator import attrgetter, iadd, or_
from typing import Any, Self

import msgspec
import polars as pl

from climber.masking import Masker
from climber.records import Run, Step
from climber.text import Json, as_text, fold, input_key, storable

RUN_FIELDS = [name for name in Run.__struct_fields__ if name != "steps"]
VERDICT_FIELDS = ("outcome", "score", "feedback")

_JSON_FIELDS = ("metadata", "expected", "tools")
_ANY_FIELDS = ("input", "output")  # text as it is, any other value as JSON
_OFTEN_REPEATED = ("output", "tools")  # system prompts and tool definitions
_LONG = 500  # characters
# Printable ASCII in lower case. Zero stands for what JSON escapes, and for what may begin JSON.
_FOLDED = bytes(c if 32 <= c < 127 and c not in b'"\\{[' else 0 for c in range(256)).lower()
# The case id stays, since it is what keeps a run of a holdout case out of sight.
_NEVER_MASKED = {"run_id", "format", "origin", "outcome", "own_outcome", "kind", "case_id"}
_TYPES: dict[str, Any] = {
    **dict.fromkeys(("started_at", "ended_at"), pl.Datetime("us", "UTC")),
    **dict.fromkeys(("input_tokens", "output_tokens", "cached_tokens"), pl.Int64),
    **dict.fromkeys(("score", "cost_usd"), pl.Float64),
    **dict.fromkeys(("is_error", "input_is_json", "output_is_json"), pl.Boolean),
    "parent": pl.Int32,
}


@dataclass(frozen=True)
class RunFrames:
    runs: pl.DataFrame
    steps: pl.DataFrame  # its column "row" is the place of each step's run in `runs`, as first built

    @classmethod
    def of(cls, runs: Sequence[Run]) -> Self:
        return cls(_run_frame(runs), _step_frame(runs))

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
    for name in (*_JSON_FIELDS, *(name for name in _ANY_FIELDS if row[f"{name}_is_json"])):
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
        is_json = columns.get(f"{column.name}_is_json", column.name in _JSON_FIELDS)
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
        (text, kind): _dumped(masker.value(json.loads(text))) if kind else masker.text(text)
        for text, kind in set(texts)
    }
    return column.clone().scatter(places, [masked[text] for text in texts])


def _run_frame(runs: Sequence[Run]) -> pl.DataFrame:
    columns = {name: list(map(attrgetter(name), runs)) for name in RUN_FIELDS}
    for name in _JSON_FIELDS:
        columns[name] = [None if value is None else _dumped(value) for value in columns[name]]
    for name in _ANY_FIELDS:
        columns[f"{name}_is_json"] = [not isinstance(value, str | None) for value in columns[name]]
        columns[name] = [None if value is None else as_text(value) for value in columns[name]]
    built = {name: _column(name, values) for name, values in columns.items()}
    # Splitting is much quicker than building a list for each row.
    keys = pl.Series("input_keys", [" ".join(_input_keys(run)) for run in runs], pl.String).str.split(" ")
    own = (built[name].alias(f"own_{name}") for name in VERDICT_FIELDS)
    return pl.DataFrame([*built.values(), keys, *own]).with_row_index("row")


def _step_frame(runs: Sequence[Run]) -> pl.DataFrame:
    names, steps = Step.__struct_fields__, chain.from_iterable(run.steps for run in runs)
    values: list[object] = reduce(iadd, map(msgspec.structs.astuple, steps), [])  # quicker than chain
    counts = [len(run.steps) for run in runs]
    rows = pl.Series("row", list(chain.from_iterable(map(repeat, range(len(runs)), counts))), pl.UInt32)
    return pl.DataFrame(
        [
            *(_column(name, values[at :: len(names)]) for at, name in enumerate(names)),
            rows,
            _column("run_id", [run.run_id for run in runs]).gather(rows),
            pl.Series("position", list(chain.from_iterable(map(range, counts))), pl.Int32),
        ]
    )


def _column(name: str, values: Sequence[object]) -> pl.Series:
    kind = _TYPES.get(name, pl.String)
    if values and values[0] is None and values.count(None) == len(values):
        return pl.Series(name, [None], pl.Null).new_from_index(0, len(values))  # this type takes no room
    try:
        return _shared_texts(name, values) if name in _OFTEN_REPEATED else pl.Series(name, values, kind)
    except (TypeError, UnicodeError, OverflowError):
        if kind != pl.String:
            return pl.Series(name, values, kind, strict=False)
        return pl.Series(name, [None if v is None else storable(as_text(v)) for v in values], kind)


def _shared_texts(name: str, texts: Sequence[Any]) -> pl.Series:
    """Long texts that are equal point at the same bytes, which are then held and sent between processes once.

    Each is compared only with the last of its length, since hashing them would cost more than it saves.
    """
    distinct, order = list(texts), list(range(len(texts)))
    last: dict[int, int] = {}
    for at in [at for at, text in enumerate(texts) if text and len(text) > _LONG]:
        twin = last.get(length := len(texts[at]))
        if twin is not None and texts[twin] == texts[at]:
            distinct[at], order[at] = None, twin
        else:
            last[length] = at
    return pl.Series(name, distinct, pl.String).gather(pl.Series(order, dtype=pl.UInt32))


def _dumped(value: Json) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except (UnicodeError, TypeError):
        return storable(json.dumps(value, ensure_ascii=False))


def _input_keys(run: Run) -> list[str]:
    asked = {step.output for step in run.steps if step.kind == "user"} if run.origin == "ingest" else set()
    others = [text for text in asked if text != run.input]
    return sorted(set(map(_input_key, [run.input, *others])))


def _input_key(value: Json) -> str:
    """`input_key`, with shorter ways for plain text, which is nearly every message."""
    if not isinstance(value, str):
        return input_key(value)
    if value.isascii() and 0 not in (line := value.encode().translate(_FOLDED)) and "  " not in value:
        encoded = b'["%b"]' % line.strip()
    elif value.lstrip().startswith(("{", "[")):
        return input_key(value)
    else:
        encoded = f"[{encode_basestring_ascii(fold(value))}]".encode()
    return blake2b(encoded, digest_size=16).hexdigest()
