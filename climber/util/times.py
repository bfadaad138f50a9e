"""Reads an age or a date, as a person writes it."""

import re
from datetime import UTC, date, datetime, timedelta

from climber.errors import SetupError

_UNITS = {"h": "hours", "d": "days", "w": "weeks"}


def parse_moment(option: str, age: str) -> datetime:
    try:
        if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(h|hours?|d|days?|w|weeks?)?", age.strip().lower()):
            return datetime.now(UTC) - timedelta(**{_UNITS[(match[2] or "d")[0]]: float(match[1])})
        moment = datetime.fromisoformat(age.strip())
    except (ValueError, OverflowError) as error:
        raise SetupError(f'{option} "{age}" is no age or date. Write 30d, 12h, 8w or 2026-01-31.') from error
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def parse_end(option: str, age: str) -> datetime:
    """The first moment after a period that ends there. A date alone takes in the whole of its day."""
    moment = parse_moment(option, age)
    is_day = re.fullmatch(r"\d{4}-\d\d-\d\d", age.strip()) and moment.date() < date.max
    return moment + timedelta(days=1) if is_day else moment
