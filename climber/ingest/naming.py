"""A name for the agent of runs whose traces name none, from where they were found."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from climber.ingest.inbox import InboxFile
from climber.util.text import one_line

_ENDINGS = re.compile(r"(\.[a-z]\w{0,7}(\.\d+)?)+$", re.IGNORECASE)
# What differs between the files of one agent: ids, dates, times and counters. A version such as 4.1 stays.
_VARYING = re.compile(
    r"(?<![^\W_])(?<!\d\.)(?!\d\.\d(?!\d))"
    r"(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=[a-f]*\d)[0-9a-f]{8,}|\d[\dTZ]*)(?![^\W_])"
    r"|(?<=[a-z]{3})\d+(?![^\W_])",
    re.IGNORECASE,
)
_GENERIC = re.compile(
    r"(?:(?:trace|run|log|span|data|export|out|output|result|part|chunk|day|session|tmp)s?(?:[-_ .]|$))*",
    re.IGNORECASE,
)


def fallback_name(path: Path, runs: int) -> str | None:
    """The name of a file of several runs, or else of its folder, unless both say nothing of an agent."""
    for name in [_ENDINGS.sub("", path.name)] * (runs > 1) + [path.parent.name]:
        kept = re.sub(r"([-_ .:])[-_ .:]+", r"\1", _VARYING.sub("", name)).strip("-_ .:")
        if not _GENERIC.fullmatch(kept):
            return one_line(kept, 60)
    return None


def fallback_names(entries: Sequence[InboxFile], new: Collection[str]) -> dict[str, str]:
    """By run id, for the files that gave a new run."""
    names: dict[str, str] = {}
    for entry in entries:
        file, is_new = entry.file, not entry.run_ids.isdisjoint(new)
        is_users = file.lasting and ".climber" not in file.path.parts
        if is_new and is_users and (name := fallback_name(file.path, len(entry.run_ids))):
            names |= dict.fromkeys(entry.run_ids, name)
    return names
