"""Graders that compare the output with what the case expects."""

import json
import re
import unicodedata
from collections.abc import Callable

from climber.domain.case import ANY_OF
from climber.util.nesting import MOST_LEVELS, is_too_deep
from climber.util.text import Json, as_text, fold, one_line

_FENCED = re.compile(r"```(?:json)?+\s*+(.*)```", re.DOTALL | re.IGNORECASE)


def exact(request: dict[str, Json]) -> tuple[float, str]:
    expected, output = request["expected"], request["output"]
    if isinstance(expected, str) and isinstance(output, str):
        same = _trimmed(expected) == _trimmed(output)
    else:
        same = equal(parsed(expected), parsed(output))
    return _verdict(same, f"expected {shown(expected)}, got {shown(output)}")


def contains(request: dict[str, Json]) -> tuple[float, str]:
    output = fold(as_text(request["output"]))
    missing = [part for part in _parts(request["expected"]) if fold(as_text(part)) not in output]
    wanted = " and ".join(map(shown, missing))
    return _verdict(not missing, f"expected {wanted} in the output, got {shown(request['output'])}")


def regex(request: dict[str, Json]) -> tuple[float, str]:
    found = re.search(as_text(request["expected"]), as_text(request["output"]))
    return _verdict(
        bool(found), f"expected a match for {shown(request['expected'])}, got {shown(request['output'])}"
    )


def same_json(request: dict[str, Json]) -> tuple[float, str]:
    expected, output = parsed(request["expected"]), request["output"]
    fenced = _FENCED.fullmatch(output.strip()) if isinstance(output, str) else None
    output = parsed(fenced[1] if fenced else output)
    if isinstance(output, str) and not isinstance(expected, str):
        return 0.0, f"the output is not valid JSON: {shown(output)}"
    difference = _difference(expected, output, "")
    return _verdict(difference is None, difference or "")


def with_alternatives(
    grade: Callable[[dict[str, Json]], tuple[float, str]], check: Callable[[Json], str | None]
) -> tuple[Callable[[dict[str, Json]], tuple[float, str]], Callable[[Json], str | None]]:
    """A grader and its check that also take `{"any_of": [...]}`, and pass any one of those answers."""

    def alternatives(expected: Json) -> list[Json]:
        has_some = isinstance(expected, dict) and list(expected) == [ANY_OF]
        return expected[ANY_OF] if has_some and isinstance(expected[ANY_OF], list) else []

    def grade_any(request: dict[str, Json]) -> tuple[float, str]:
        if not (answers := alternatives(request["expected"])):
            return grade(request)
        if equal(request["expected"], parsed(request["output"])):  # The object itself may be the answer.
            return 1.0, ""
        return max((grade(request | {"expected": answer}) for answer in answers), key=lambda own: own[0])

    return grade_any, lambda expected: next(
        filter(None, map(check, alternatives(expected) or [expected])), None
    )


def check_given(expected: Json) -> str | None:
    return "is missing" if expected is None else None


def check_parts(expected: Json) -> str | None:
    empty = not _parts(expected) or not all(fold(as_text(part)) for part in _parts(expected))
    return check_given(expected) or ("is empty, so any output would pass" if empty else None)


def check_pattern(expected: Json) -> str | None:
    if isinstance(expected, list | dict):
        return "should be a regular expression, as text"
    try:
        re.compile(as_text(expected))
    except (re.error, OverflowError, RecursionError) as error:
        return f"is not a regular expression ({error})"
    return check_parts(expected)


def equal(one: Json, other: Json) -> bool:
    """As JSON values: 1 equals 1.0, but not true."""
    return _difference(one, other, "") is None


def parsed(value: Json) -> Json:
    """The JSON in a string, where it holds some."""
    try:
        found = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value
    is_short = isinstance(value, str) and len(value) <= MOST_LEVELS
    return value if not is_short and is_too_deep(found) else found


def shown(value: Json) -> str:
    return one_line(json.dumps(value, ensure_ascii=False), 200)


def _difference(expected: Json, got: Json, path: str) -> str | None:
    if isinstance(expected, dict) and isinstance(got, dict):
        for problem, keys in (("missing", expected.keys() - got), ("unexpected", got.keys() - expected)):
            if keys:
                return f"{problem} key {shown(f'{path}.{min(keys)}'.lstrip('.'))}"
        inner = (_difference(expected[key], got[key], f"{path}.{key}") for key in expected)
    elif isinstance(expected, list) and isinstance(got, list) and len(expected) == len(got):
        inner = (_difference(item, got[n], f"{path}[{n}]") for n, item in enumerate(expected))
    elif expected == got and isinstance(expected, bool) == isinstance(got, bool):
        return None
    else:
        return f"expected {shown(expected)}, got {shown(got)}" + (f" at {path.lstrip('.')}" if path else "")
    return next(filter(None, inner), None)


def _trimmed(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").strip()


def _parts(expected: Json) -> list[Json]:
    return expected if isinstance(expected, list) else [expected]


def _verdict(passed: bool, feedback: str) -> tuple[float, str]:
    return (1.0, "") if passed else (0.0, feedback)
