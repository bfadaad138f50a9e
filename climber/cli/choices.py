"""The options that narrow a listing to an agent and a period."""

from collections.abc import Callable
from functools import wraps

import click

from climber.store.scope import parse_scope

_OPTIONS = [
    click.option("--agent", metavar="NAME", help='Only this agent. "" is the runs that name none.'),
    click.option(
        "--since", metavar="AGE", help="Only runs since an age such as 7d, or a date such as 2026-01-31."
    ),
    click.option("--until", metavar="AGE", help="Only runs up to this age, or to the end of this date."),
]


def scope_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets them as one argument, `scope`."""

    @wraps(command)
    def with_scope(agent: str | None, since: str | None, until: str | None, **others: object) -> None:
        command(scope=parse_scope(agent, since, until, "--"), **others)

    for option in reversed(_OPTIONS):
        with_scope = option(with_scope)
    return with_scope
