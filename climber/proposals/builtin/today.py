"""Works out what day it is for the cases, from phrases such as "tomorrow" and the dates that they give."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta

from climber.domain.case import strings_in
from climber.domain.mistakes import DATE
from climber.util.text import Json

WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]

_FEWEST_CASES = 3
_AGREEMENT = 0.8  # of the cases. Not all, since a user may say "today" of something else
_OFFSETS = {"day after tomorrow": 2, "day before yesterday": -2, "tomorrow": 1, "yesterday": -1}
_OFFSETS |= {"today": 0, "tonight": 0}
_DAY = f"({'|'.join(WEEKDAYS)})".lower()
_WEEKDAY = re.compile(rf"\b(this|next|last) {_DAY}\b|\b{_DAY},? (?:of )?(this|next|last) week\b")
# How many days after today the day that such a phrase names may be. People differ on "next Friday".
_AHEAD = {"this": range(7), "next": range(1, 14), "last": range(-13, 0)}


@dataclass(frozen=True)
class Clue:
    """What one case says of today."""

    days: frozenset[date]  # those that it allows
    dates: frozenset[date]  # its right values
    ran_on: date | None


def clue_in(said: str, arguments: Json, ran_on: date | None) -> Clue:
    """`arguments` are the right ones for what the user `said`."""
    text, dates = " ".join(said.casefold().split()), frozenset(_dates_in(arguments))
    offsets = [_OFFSETS[found] for found in re.findall(rf"\b({'|'.join(_OFFSETS)})\b", text)]
    offsets += [int(count) for count in re.findall(r"\bin ([0-9]{1,2}) days\b", text)]
    allowed = [{day - timedelta(offset) for day in dates} for offset in offsets]
    if re.search(r"\bthis month\b", text):
        near = ((day, day + timedelta(n)) for day in dates for n in range(-30, 31))
        allowed.append({other for day, other in near if other.month == day.month})
    for which, name, later_name, week in _WEEKDAY.findall(text):
        meant = {day for day in dates if WEEKDAYS[day.weekday()].lower() == (name or later_name)}
        allowed += [{day - timedelta(n) for day in meant for n in _AHEAD[which or week]}] if meant else []
    days = set.intersection(*allowed) if allowed else set()
    return Clue(frozenset(days), dates, ran_on)


def possible_days(clues: list[Clue]) -> list[date]:
    """The days on which nearly all the cases agree. There are none where each case has its own today."""
    votes, voters = Counter(day for clue in clues for day in clue.days), sum(bool(c.days) for c in clues)
    most = max(votes.values(), default=0)
    if most < max(_FEWEST_CASES, _AGREEMENT * voters):
        return []
    days = sorted(day for day, count in votes.items() if count == most)
    # Where no case asks about a time before these days, requests look ahead, and none is for the past.
    earliest = min(day for clue in clues for day in clue.dates)
    return [day for day in days if day <= earliest] or days


def follows_the_clock(clues: list[Clue]) -> bool:
    """Whether today is the day on which each run took place, so that no fixed date would stay right."""
    fits = [
        any(clue.ran_on + timedelta(zone) in clue.days for zone in (-1, 0, 1))
        for clue in clues
        if clue.days and clue.ran_on
    ]
    return 2 * sum(fits) > len(fits)


def written(day: date) -> str:
    return f"{WEEKDAYS[day.weekday()]} {day}"


def _dates_in(arguments: Json) -> Iterator[date]:
    for text in strings_in(arguments):
        with suppress(ValueError):
            if re.match(DATE, text) and 1 < (day := date.fromisoformat(text[:10])).year < date.max.year:
                yield day
