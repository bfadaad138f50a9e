"""The kinds of wrong argument that belong to no one tool. One sentence in a prompt can mend each of them."""

import re
from typing import Literal

from climber.domain.run import Run
from climber.domain.step_index import plain
from climber.util.text import Json, as_text

MistakeKind = Literal["date", "time", "type", "name", "omission"]

WRONG_ARGUMENTS = "wrong_arguments"
TITLES: dict[MistakeKind, str] = {
    "date": "Writes or works out a date wrongly",
    "time": "Writes a time of day wrongly",
    "type": "Gives a number, or a yes or no, in the wrong form",
    "name": "Shortens a name, or adds to it",
    "omission": "Leaves out an argument that the user gave",
}
DATE, TIME = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d"

_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}
_LONGEST_INITIALS = 4


def signature_of(mistake: MistakeKind) -> str:
    return f"{WRONG_ARGUMENTS}::{mistake}"


def mistake_in(run: Run, wanted: Json, given: Json) -> MistakeKind | None:
    """None where it is simply another value. `given` is None for an argument that was left out."""
    if given is None:
        number = number_in(wanted)
        spelt = [word for n, word in enumerate(_NUMBERS) if n == number]
        return "omission" if any(was_told(run, value, by=("user",)) for value in (wanted, *spelt)) else None
    for mistake, pattern in _CALENDAR:
        if isinstance(wanted, str) and re.fullmatch(pattern, wanted):
            # To pick the wrong one of the dates that the run offers is a fault of that one argument.
            is_choice = re.sub(r"\d", "9", wanted) == re.sub(r"\d", "9", as_text(given)) and was_told(
                run, wanted
            )
            return None if is_choice else mistake
    if any(read(wanted) is not None and read(wanted) == read(given) for read in (number_in, truth_in)):
        return "type"
    if isinstance(wanted, str) and isinstance(given, str):
        return "name" if is_shortened(wanted, given) or is_qualified(wanted, given) else None
    return None


_CALENDAR: list[tuple[MistakeKind, str]] = [
    ("date", rf"{DATE}(?:[T ]{TIME}\S*)?"),
    ("time", rf"{TIME}(?::\d\d)?"),
]


def was_told(run: Run, value: Json, by: tuple[str, ...] = ("user", "tool")) -> bool:
    """Whether these very words came from the user or a tool."""
    steps = (step.original() for step in run.steps)
    said = [as_text(run.input), *(step.output or "" for step in steps if step.kind in by)]
    return bool(plain(value).strip()) and any(plain(value) in plain(text) for text in said)


def number_in(value: Json) -> float | None:
    """The number that a value stands for, whatever its type."""
    text = as_text(value).casefold()
    if re.fullmatch(r"-?(?:0|[1-9][0-9]{0,11})(?:\.[0-9]+)?", text):
        return float(text)
    return _NUMBERS.index(text) if text in _NUMBERS else None


def truth_in(value: Json) -> bool | None:
    return _TRUTHS.get(as_text(value).casefold())


def is_qualified(name: str, given: str) -> bool:
    """As "Lyon, France" is for "Lyon"."""
    return name[:1].isupper() and given.casefold().startswith(f"{name.casefold()},")


def is_shortened(name: str, given: str) -> bool:
    """As "Rio", "Rio de Jan" and "RDJ" are for "Rio de Janeiro"."""
    whole, parts = plain(name).split(), plain(given).split()
    if not (name[:1].isupper() and whole[1:] and parts) or parts == whole or re.search(r"\d", name):
        return False
    letters = "".join(parts)
    if given.isupper() and len(letters) <= _LONGEST_INITIALS:
        return letters.startswith("".join(word[0] for word in whole))
    return set(parts) < set(whole) or (len(parts) == len(whole) and all(map(str.startswith, whole, parts)))
