"""Everything that is wrong with a case file, at once. No message quotes an input."""

import difflib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from climber.config import Config, GraderSettings
from climber.domain.assertions import GRADERS
from climber.domain.case import Case
from climber.domain.case_columns import COLUMNS, CaseRow, ColumnMap, is_known
from climber.domain.case_file import case_rows, read_cases
from climber.domain.near_duplicates import find_near_duplicates
from climber.errors import SetupError
from climber.graders.fitness import unfit
from climber.util.text import counted, digest, input_key, one_line

_AMPLE_HOLDOUT = 100  # independent cases, with which a gain of 0.2 is nearly always confirmed
_NAMED = 4  # of one case's near-duplicates; --json has all


@dataclass(frozen=True)
class Checked:
    cases: list[Case]
    errors: list[str]  # each would stop a night
    warnings: list[str]
    near_duplicates: list[list[Case]] = field(default_factory=list)


def check_file(path: Path, config: Config, retired: frozenset[str], fewest: int) -> Checked:
    """`fewest` is how many cases a night needs on each side."""
    errors: list[str] = []
    grader, columns = config.settings.grader, config.settings.cases.columns
    try:
        rows, listed = case_rows(path, errors, columns), config.listed_sides()
    except SetupError as error:
        return Checked([], [*errors, str(error)], [])
    cases, problems = read_cases(rows, path.name, retired, listed)
    errors += problems
    errors += [f"{path.name}:{case.line}: {wrong}" for case in cases if (wrong := unfit(case, grader))]
    warnings = [*_duplicates(cases, path.name), *_misspelt(rows, path.name, columns)]
    warnings += unchecked_assertions(rows, path.name, grader)
    if not errors and len(rows) > len(cases):
        repeats = counted(len(rows) - len(cases), "row")
        warnings.append(f"{path.name}: {repeats} left out, each the same as an earlier one.")
    if (bare := [case for case in cases if case.expected is None]) and not (grader and grader.kind):
        warnings.append(
            f'{path.name}:{bare[0].line}: "expected" is missing, in {counted(len(bare), "case")} in all. '
            "Most graders need it."
        )
    holdout, near = [case for case in cases if case.split == "holdout"], find_near_duplicates(cases)
    if min(len(holdout), len(cases) - len(holdout)) < fewest:
        errors.append(
            f'Too few cases: each side needs at least {fewest}. Add some, or choose sides with "split".'
        )
    elif (apart := near.independent) < _AMPLE_HOLDOUT:
        warnings.append(
            f"The holdout has {counted(apart, 'independent case')}. It takes about {_AMPLE_HOLDOUT} to "
            "confirm a gain of 20 points on most nights."
        )
    if near.like_dev:
        warnings.append(
            f"The gate leaves out {len(near.like_dev):,} of the {counted(len(holdout), 'holdout case')}, "
            "each with a near-duplicate in dev."
        )
    warnings += [_name_near_duplicates(alike, path.name) for alike in near.sets]
    return Checked(cases, errors, warnings, near.sets)


def _duplicates(cases: list[Case], name: str) -> Iterator[str]:
    same = defaultdict(list)
    for case in cases:
        same[input_key(case.input), digest(case.metadata)].append(case)
    for first, *rest in same.values():
        for case in rest:
            also = "" if case.expected == first.expected else ", and expects something else"
            yield f"{name}:{case.line}: this case has the same input as line {first.line}{also}."


def _name_near_duplicates(alike: list[Case], name: str) -> str:
    first, *rest = alike
    others = ", ".join(f"{one_line(case.id, 40)} (line {case.line})" for case in rest[:_NAMED])
    more = f" and {len(rest) - _NAMED:,} more" if rest[_NAMED:] else ""
    found = counted(len(rest), "near-duplicate")
    return f"{name}:{first.line}: {one_line(first.id, 40)} has {found}: {others}{more}."


def unchecked_assertions(rows: list[CaseRow], name: str, grader: GraderSettings | None) -> list[str]:
    kind = grader and grader.kind
    lines = {t: row.line for row in reversed(rows) for t in row.assertions if kind not in GRADERS.get(t, ())}
    if not (kind and lines):
        return []
    return [
        f"{name}:{min(lines.values())}: the {kind} grader cannot check promptfoo's "
        f"{one_line(', '.join(sorted(lines)))}. To have promptfoo check them, name its config under [evals]."
    ]


def _misspelt(rows: list[CaseRow], name: str, columns: ColumnMap) -> Iterator[str]:
    lines = {
        key: row.line
        for row in reversed(rows)
        for key in row.fields
        if key not in COLUMNS and not (row.is_mapped and is_known(key, columns))
    }
    for key, line in lines.items():
        if close := difflib.get_close_matches(key, COLUMNS, n=1, cutoff=0.66):
            yield f'{name}:{line}: "{one_line(key)}" is not read. Did you mean "{close[0]}"?'
