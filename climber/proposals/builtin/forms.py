"""What the right values of an argument have in common, and the wrong ones lack."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from climber.domain.mistakes import DATE, TIME
from climber.proposals.builtin.wording import has_identifier, quote
from climber.util.text import Json, counted, listed

MOST_VALUES = 12
_CALENDAR = {
    DATE: "as YYYY-MM-DD",
    TIME: "as HH:MM, on the 24-hour clock",
    rf"{TIME}:\d\d": "as HH:MM:SS, on the 24-hour clock",
    rf"{DATE}T{TIME}": "as YYYY-MM-DDTHH:MM",
    rf"{DATE} {TIME}": "as YYYY-MM-DD HH:MM",
    rf"{DATE}T{TIME}:\d\d": "as YYYY-MM-DDTHH:MM:SS",
    rf"{DATE}T{TIME}:\d\dZ": "as YYYY-MM-DDTHH:MM:SSZ",
}
_TYPES = {bool: "true or false", int: "a number", float: "a number", list: "a list", dict: "an object"}
_PIECE = re.compile(
    r"(?P<digit>[0-9]+)|(?P<capital>[A-Z]+)|(?P<small>[a-z]+)|(?P<mark>[^\w\s]|_)|(?P<other>.)", re.DOTALL
)
_KINDS = {
    "digit": ("digit", "[0-9]"),
    "capital": ("capital letter", "[A-Z]"),
    "small": ("small letter", "[a-z]"),
}


class ValueForm(NamedTuple):
    words: str  # they follow "Write NAME"
    fits: Callable[[Json], bool]


def form_of(right: list[Json], wrong: list[Json], *, layouts: bool = True) -> ValueForm | None:
    """The plainest form that every right value has, and that most of the wrong ones lack."""
    for form in _forms(right, layouts) if right else []:
        if all(map(form.fits, right)) and 2 * sum(map(form.fits, wrong)) < len(wrong):
            return form
    return None


def calendar_form(value: Json) -> str | None:
    """In words, if it is a date or a time in a standard form."""
    text = value if isinstance(value, str) else ""
    return next((words for pattern, words in _CALENDAR.items() if re.fullmatch(pattern, text)), None)


def is_label(value: str) -> bool:
    return len(value) <= 40 and not (value.isdigit() or has_identifier(value))


def shared_year(right: list[Json], wrong: list[Json]) -> str | None:
    """The year of every right date, where most of the wrong dates are in another."""
    dates, given = (
        {v for v in values if isinstance(v, str) and re.match(DATE, v)} for values in (right, wrong)
    )
    years = {date[:4] for date in dates}
    if len(years) == 1 and len(dates) > 2 and 2 * sum(date[:4] not in years for date in given) > len(wrong):
        return years.pop()
    return None


def choices_of(right: list[Json], wrong: list[Json]) -> list[str]:
    """The few values that are right, where most of the wrong ones are not among them.

    `right` has one value a case. The share that were seen once estimates the chance that the next is new
    (Good-Turing), so a set is taken as whole only where none was.
    """
    counts = Counter(value for value in right if isinstance(value, str))
    if not 1 < len(counts) <= MOST_VALUES or counts.total() < len(right) or min(counts.values()) < 2:
        return []
    if not all(map(is_label, counts)):
        return []
    return sorted(counts) if 2 * sum(value in right for value in wrong) < len(wrong) else []


def _forms(right: list[Json], layouts: bool) -> Iterator[ValueForm]:
    kind = _TYPES.get(type(right[0]))
    if kind:
        yield ValueForm(f"as {kind}", lambda value: _TYPES.get(type(value)) == kind)
        return
    yield from (_matching(words, pattern) for pattern, words in _CALENDAR.items())
    yield _matching("as a string of digits alone", r"\d+")
    yield ValueForm("as a string", lambda value: isinstance(value, str))
    if layouts and all(isinstance(value, str) for value in right):
        yield from _layout(sorted(set(right)))
        yield ValueForm("in lower case", lambda value: value == str(value).lower())


def _layout(values: list[str]) -> Iterator[ValueForm]:
    """That of a code or an id, such as "#W" and 7 digits. No digit of any one value is repeated."""
    rows = [list(_PIECE.finditer(value[:60])) for value in values]
    shapes = {tuple(piece.lastgroup for piece in row) for row in rows}
    if len(values) < 2 or len(shapes) > 1 or not 0 < len(shape := shapes.pop()) <= 7 or "other" in shape:
        return
    if set(shape) <= {"small", "capital"} and shape != ("capital",):  # These are words or names.
        return
    parts: list[str] = []
    pattern = ""
    for kind, column in zip(shape, zip(*rows, strict=True), strict=True):
        texts, lengths = {piece[0] for piece in column}, {len(piece[0]) for piece in column}
        # Small letters that only two values share may be a customer's name.
        if len(texts) == 1 and kind != "digit" and (kind != "small" or len(values) > 2):
            text = texts.pop()
            pattern += re.escape(text)
            parts.append(f'{parts.pop()[:-1]}{text}"' if parts and parts[-1].endswith('"') else f'"{text}"')
        elif kind in _KINDS:
            noun, letters = _KINDS[kind]
            length = lengths.pop() if len(lengths) == 1 and len(values) > 2 else None
            pattern += letters + (f"{{{length}}}" if length else "+")
            parts.append(counted(length, noun) if length else f"{noun}s")
        else:
            return
    yield _matching(f"as {', then '.join(parts)}", pattern)


def _matching(words: str, pattern: str) -> ValueForm:
    return ValueForm(words, lambda value: isinstance(value, str) and bool(re.fullmatch(pattern, value)))


def one_of(choices: list[str]) -> str:
    return f"as one of {listed([quote(choice) for choice in choices], 'or')}"
