"""What one launch of the server shares, and what one request to a page is given."""

import secrets
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, RedirectResponse

from climber import ingest
from climber.config import Config, load_config
from climber.ingest.files import stamp
from climber.server import choosing
from climber.server.rendering import render
from climber.store import Store
from climber.store.agent_names import count_by_agent
from climber.store.cases import sync_cases
from climber.store.scope import Scope


class Site:
    def __init__(self, config: Config) -> None:
        self.root, self.store = config.root, Store(config.state)
        self.token = secrets.token_urlsafe(24)
        self._lock = threading.Lock()
        self._cases_seen: object = None

    @contextmanager
    def turn(self) -> Iterator[Config]:
        """One thread at a time uses the store, under the settings as they are now.

        DuckDB lets no process read and write a file at once, and overlapping readers would keep a night out.
        """
        with self._lock:
            yield load_config(self.root)

    def follow_cases(self, config: Config) -> None:
        """Within a turn: hides what has joined the holdout since the store last saw the cases' sides."""
        stamps = stamp(config.cases_path), stamp(config.sides_path)
        seen = (config.cases_path, stamps, config.settings.cases.columns)
        if seen == self._cases_seen or not self.store.path.exists():
            return
        sync_cases(config, self.store)
        self._cases_seen = seen

    def ingest(self, path: Path) -> ingest.IngestReport:
        with self.turn() as config:
            return ingest.ingest([str(path)], config, self.store)


@dataclass(frozen=True)
class Visit:
    config: Config
    store: Store
    path: Mapping[str, str]
    query: Mapping[str, str]
    form: Mapping[str, str]
    token: str | None  # None for a visitor who may only look
    here: str | None = None  # the page's own path; None for the answer to a form, which no link leads to
    has_old_token: bool = False  # The visitor could change things before the server was last started.

    @property
    def scope(self) -> Scope:
        """The agent and the period that the address chooses."""
        return choosing.read_scope(self.query)

    def page(self, template: str, status: int = 200, **given: object) -> HTMLResponse:
        shared = {"token": self.token, "query": self.query, "form": self.form, "config": self.config}
        given["has_old_token"] = self.has_old_token
        with self.store.read() as connection:
            chooser = {"scope": self.scope, "agents": count_by_agent(connection), "here": self.here}
        return HTMLResponse(render(template, **shared | chooser | given), status)

    def go_to(self, address: str) -> RedirectResponse:
        """Keeps the agent and the period."""
        return go_to(choosing.with_choice(address, self.query))

    def number(self, name: str) -> int:
        """A page's number, from 1."""
        text = self.query.get(name) or "1"
        if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text)):
            raise HTTPException(400, f'"{name}" in the address should be a whole number from 1.')
        return int(text)


def go_to(address: str) -> RedirectResponse:
    return RedirectResponse(address, 303)
