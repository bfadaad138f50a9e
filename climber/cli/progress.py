"""A night's progress, on stderr: a bar on a terminal, and plain lines in a log."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from climber.cli.output import note
from climber.domain.night import Progress
from climber.util.interrupts import kept_interrupts
from climber.util.text import printable

_QUIET_SECONDS = 30


class _Lines:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def note(self, text: str) -> None:
        note(text)

    def advance(self, spent: int, budget: int, activity: str) -> None:
        if time.monotonic() - self._last > _QUIET_SECONDS:
            self._last = time.monotonic()
            note(f"{spent:,} of {budget:,} spent ({activity}).")


class _Bar:
    def __init__(self, bar: bars.Progress) -> None:
        self._bar, self._task = bar, bar.add_task("starting", total=None)

    def note(self, text: str) -> None:
        self._bar.console.print(Text(printable(text)))

    def advance(self, spent: int, budget: int, activity: str) -> None:
        self._bar.update(self._task, completed=spent, total=budget, description=activity)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """Within it, SIGTERM and a closed terminal stop the work as cleanly as Ctrl-C does."""
    with kept_interrupts(signal.SIGTERM, signal.SIGHUP), _shown() as progress:
        yield progress


@contextmanager
def _shown() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    columns = [
        bars.TextColumn("{task.description:<9}"),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TextColumn("spent"),
        bars.TimeElapsedColumn(),
    ]
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        yield _Bar(bar)
