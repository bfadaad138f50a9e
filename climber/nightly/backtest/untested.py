"""Finds the parts of a change that a backtest does not test, though it tests the rest."""

from collections.abc import Iterator
from itertools import islice

from climber.domain.candidate import Change, File
from climber.evaluation.executors.backtest import BacktestExecutor
from climber.evaluation.shorter_edits import less_each_hunk
from climber.proposals.guards.hunks import is_prose, text_of
from climber.repo import HarnessRepo, Snapshot

_MOST_PARTS = 50  # of one file. Each is a version to read, or to render


def untested_files(harness: HarnessRepo, executor: BacktestExecutor, commit: str) -> list[str]:
    """Those with a change that can be undone, and leave every request as it is. One source file may hold a
    tool's description and its code, so each of its changes is tried."""
    version, found = Snapshot(commit), []
    paths = harness.differing(version)
    for path in paths:
        change = Change(path, harness.read(harness.base, path), harness.read(version, path))
        is_untested = paths[1:] and executor.untestable(version, Snapshot(commit, {path: change.before}))
        # Half a change may not parse, and that says nothing of where it goes.
        undone = (Snapshot(commit, {path: file}) for file in _undone(change))
        if is_untested or any(executor.changes_nothing(version, other) for other in undone):
            found.append(path)
    return found


def _undone(change: Change) -> Iterator[File | None]:
    """The file less each part of the change, apart from blank lines."""
    if not is_prose(change.path):
        lines = _lines(change.after)
        files = (file for _, file in less_each_hunk(change, by_line=True) if file != change.before)
        yield from islice((file for file in files if _lines(file) != lines), _MOST_PARTS)


def _lines(file: File | None) -> list[str]:
    return [line.rstrip() for line in text_of(file).splitlines() if line.strip()]
