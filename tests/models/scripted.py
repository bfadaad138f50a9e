"""A provider that needs no server, since it follows a script."""

import threading
from collections.abc import Generator, Iterable

from climber.errors import ClimberError
from climber.models.protocol import Reply, Request, Text


class Scripted:
    """Gives the replies, or raises the errors, in order. `requests` keeps what it was asked."""

    def __init__(self, script: Iterable[str | Reply | BaseException]) -> None:
        self.requests: list[Request] = []
        self._script = iter(script)
        self._lock = threading.Lock()

    def stream(self, request: Request) -> Generator[Text | Reply, None, None]:
        with self._lock:
            self.requests.append(request)
            line = next(self._script, ClimberError("The script has no more replies."))
        if isinstance(line, BaseException):
            raise line
        reply = Reply(line) if isinstance(line, str) else line
        yield from (Text(reply.text), reply)
