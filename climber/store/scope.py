"""The part of the analyzed runs that a listing is narrowed to."""

from datetime import datetime
from typing import NamedTuple

# A source for a FROM clause. It takes a Scope's three fields as its parameters.
IN_SCOPE = """(
    SELECT a.*
    FROM internal.analyzed a, (SELECT ?::VARCHAR AS name, ?::TIMESTAMPTZ AS since, ?::TIMESTAMPTZ AS until)
    WHERE (name IS NULL OR coalesce(agent, '') = name)
        AND (since IS NULL OR (dated AND happened_at >= since))
        AND (until IS NULL OR (dated AND happened_at < until))
)"""


class Scope(NamedTuple):
    agent: str | None = None  # the empty name is that of the runs that name no agent
    since: datetime | None = None  # a run with no time of its own is in no period
    until: datetime | None = None  # the first moment after the period


ALL_RUNS = Scope()
