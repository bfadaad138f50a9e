"""A few runs from some trace files, read quickly and stored nowhere."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from climber.domain.run import Run
from climber.ingest import files, inbox
from climber.ingest.batches import Rules, read_pieces
from climber.store.identities import FileState

_MAX_TASKS = 3  # of a few megabytes each


def sample_runs(paths: Sequence[str], base: Path, most: int) -> list[Run]:
    """From the start of the newest files. Whatever is no trace is passed over."""
    rules, runs = Rules(1.0, (), False), list[Run]()
    with ExitStack() as stack:
        found = sorted(files.find(paths, base, stack)[0], key=lambda file: -file.path.stat().st_mtime)
        entries = [inbox.InboxFile(file, FileState(rules.key, ""), None) for file in found]
        for _, task in zip(range(_MAX_TASKS), inbox.tasks(entries), strict=False):
            runs += read_pieces(task, rules).frames.to_runs().values()
            if len(runs) >= most:
                break
    return runs[:: len(runs) // most or 1][:most]
