"""The page of events."""

import re
from dataclasses import dataclass

from starlette.responses import Response

from climber.server.events.queue import Event, EventQueue
from climber.server.site import Visit
from climber.store import pages
from climber.store.event_runs import find_event_runs
from climber.util.masking import Masker

_STATUS = re.compile(r"\b(?:answered|status(?: code)?|Error code|HTTP(?: Error)?|returned):? '?([45]\d\d)\b")
_STATUSES = {401: "the key was refused", 402: "no credit", 403: "not allowed", 429: "too many requests"}
_CAUSES = {
    "Timed out": re.compile(r"was killed after|was silent for|timed out|Timeout", re.IGNORECASE),
    "The server was killed": re.compile(r"The server was killed"),
    "No connection": re.compile(r"cannot be reached|connection was lost|Connect(ion)?\w*Error"),
}


@dataclass(frozen=True)
class ShownEvent:
    event: Event
    run_id: str | None
    is_withheld: bool  # An error's own words may quote the task, so they are shown only outside the holdout.
    cause: str | None
    error: str | None


def events(visit: Visit) -> Response:
    page, scope, settings = visit.number("page"), visit.scope, visit.config.settings
    # A run has the name of its harness's folder as its agent.
    default = (settings.agent and settings.agent.harness) or ""
    agents = {
        name: (visit.config.root / (e.harness or default)).resolve().name
        for name, e in settings.events.items()
    }
    sources = None if scope.agent is None else [name for name in agents if agents[name] == scope.agent]
    queue = EventQueue(visit.config.state)
    total, latest = queue.latest(pages.PAGE, (page - 1) * pages.PAGE, sources, scope.since, scope.until)
    with visit.store.read() as connection:
        runs, withheld = find_event_runs(connection, {event.id: event.task for event in latest})
    masker, shown = Masker(settings.ingest.mask, settings.ingest.mask_emails), []
    for event in latest:
        error, is_withheld = event.result.get("error"), event.id in withheld
        words = masker.text(error) if error and not is_withheld else None
        shown.append(ShownEvent(event, runs.get(event.id), is_withheld, error and _cause(error), words))
    return visit.page("events.html", events=shown, total=total, page=page)


def _cause(error: str) -> str:
    """In a few words, none of which are the error's own."""
    if found := _STATUS.search(error):
        status = int(found[1])
        usual = "a server failed" if status >= 500 else "a request was refused"
        return f"{status}: {_STATUSES.get(status, usual)}"
    return next((words for words, pattern in _CAUSES.items() if pattern.search(error)), "An error")
