"""The part of the analyzed runs that a listing is narrowed to."""

from datetime import date, datetime
from typing import NamedTuple

from climber.util.text import storable
from climber.util.times import parse_end, parse_moment

# A source for a FROM clause. It takes a Scope's three fields as its parameters.
IN_SCOPE = """(
    SELECT a.*
    FROM internal.analyzed a, (SELECT ?::VARCHAR AS name, ?::TIMESTAMPTZ AS since, ?::TIMESTAMPTZ AS until)
    WHERE (name IS NULL OR coalesce(agent, '') = name
            OR (run_id, name) IN (SELECT (run_id, name) FROM internal.run_agents WHERE own_name IS NULL))
        AND (since IS NULL OR (dated AND happened_at >= since))
        AND (until IS NULL OR (dated AND happened_at < until))
)"""

Moment = str | date | None  # an age such as "7d", a date or a time


class Scope(NamedTuple):
    agent: str | None = None  # the empty name is that of the runs that name no agent
    since: datetime | None = None  # a run with no time of its own is in no period
    until: datetime | None = None  # the first moment after the period


ALL_RUNS = Scope()


def parse_scope(agent: str | None, since: Moment, until: Moment, prefix: str = "") -> Scope:
    """An error names the option with `prefix` before it."""
    return Scope(
        agent and storable(agent),
        None if since is None else parse_moment(f"{prefix}since", str(since)),
        None if until is None else parse_end(f"{prefix}until", str(until)),
    )
