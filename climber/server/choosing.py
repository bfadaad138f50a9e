"""The agent and the period that a visitor has chosen. The address holds them, and links pass them on."""

from collections.abc import Mapping
from urllib.parse import urlencode

from starlette.exceptions import HTTPException

from climber.errors import SetupError
from climber.store.scope import Scope, parse_scope

CHOICES = ("agent", "since", "until")
PERIODS = {"24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days", "90d": "Last 90 days"}


def read_scope(query: Mapping[str, str]) -> Scope:
    agent, since, until = (query.get(name) for name in CHOICES)
    try:
        return parse_scope(agent, since, until, "In the address, ")
    except SetupError as error:
        raise HTTPException(400, str(error)) from error


def describe_period(query: Mapping[str, str]) -> str:
    since, until = query.get("since"), query.get("until")
    if until:
        return f"{since} to {until}" if since else f"Until {until}"
    return PERIODS.get(since, f"Since {since}") if since else "All time"


def with_choice(address: str, query: Mapping[str, str], **more: object) -> str:
    """The address with the choices of `query`, and with `more`. A value of None takes one away."""
    given = {name: query.get(name) for name in CHOICES} | more
    added = urlencode({name: value for name, value in given.items() if value is not None})
    path, mark, fragment = address.partition("#")
    return f"{path}{'&' if '?' in path else '?'}{added}{mark}{fragment}" if added else address
