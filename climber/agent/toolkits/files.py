"""`files`: read, write, list and search, inside the workspace only."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from climber.agent.toolkits.pages import page_of
from climber.agent.tools import Mistake, Tool
from climber.util.atomic import replacing
from climber.util.encoding import to_text
from climber.util.text import one_line, storable

# Whoever can write in these can have code run, or change a saved run. They also hold other runs' text.
_CLOSED = (".git", ".climber")
# What a harness consists of, for where it shares its folder with the agent's work.
_HARNESS = re.compile(
    r"(prompt|memory)\.md|(tools|hooks)\.py|schema\.json|(examples|memories)\.jsonl|agents|shapes"
)
_LARGEST = 10 * 2**20  # bytes
_MOST_LINES = 200


class FileTools:
    def __init__(self, workspace: Path, harness: Path) -> None:
        self._root, self._harness = workspace, harness

    def tools(self) -> list[Tool]:
        reading = (self.read_file, self.list_files, self.search_files)
        return [*(Tool(function, read_only=True) for function in reading), Tool(self.write_file)]

    def read_file(self, path: str, offset: int = 0) -> str:
        """Reads a text file in the workspace. A long one comes in parts, from the character `offset`."""
        with _explained(path):
            return page_of(_text(self._inside(path)), offset) or "The file is empty."

    def write_file(self, path: str, text: str) -> str:
        """Creates a file in the workspace, with its folders, or replaces all of its text."""
        with _explained(path):
            file = self._inside(path)
            if self._is_own(file):
                raise Mistake(f"{one_line(path)} is among the agent's own files, which it may not change.")
            if path.endswith("/") or (file.exists() and not file.is_file()):
                raise Mistake(
                    f'"{one_line(path)}" is not a file. Name a file, and its folders are made for it.'
                )
            with replacing(file) as draft:  # which also leaves a hard link's other names as they are
                draft.write_bytes(storable(text).encode())
        return f"Wrote {file.relative_to(self._root)}."

    def list_files(self, path: str = ".") -> str:
        """Lists a folder of the workspace. The name of a folder ends with a slash."""
        with _explained(path):
            entries = sorted(filter(self._may_open, self._inside(path).iterdir()))
            names = (f"{entry.relative_to(self._root)}{'/' * entry.is_dir()}" for entry in entries)
            return _listed(names) or "The folder is empty."

    def search_files(self, text: str, path: str = ".") -> str:
        """Finds the lines that hold this text, in any letter case, in a file or folder of the workspace."""
        with _explained(path):
            (start := self._inside(path)).stat()
            return _listed(self._matches(text.lower(), start)) or "No line holds that text."

    def _matches(self, wanted: str, start: Path) -> Iterator[str]:
        for file in self._walk(start) if start.is_dir() else [start]:
            with suppress(OSError, Mistake):
                for number, line in enumerate(_text(file).split("\n"), 1):
                    if (at := line.lower().find(wanted)) >= 0:
                        shown = one_line(line[max(at - 80, 0) :], 200)
                        yield f"{file.relative_to(self._root)}:{number}: {shown}"

    def _walk(self, start: Path) -> Iterator[Path]:
        for folder, folders, files in os.walk(start):  # It follows no link to a folder.
            folders[:] = sorted(name for name in folders if name.lower() not in _CLOSED)
            yield from filter(self._may_open, (Path(folder, name) for name in sorted(files)))

    def _inside(self, path: str) -> Path:
        """With every link followed, so that what is checked is what is opened."""
        if not self._may_open(self._root / path):
            raise Mistake(
                f"{one_line(path)} is out of reach. Give a path inside the workspace, and not in "
                f"{' or '.join(_CLOSED)}."
            )
        return Path(os.path.realpath(self._root / path))

    def _may_open(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        # At a loop of links, `realpath` gives up, and leaves the links in the rest of the path as they are.
        if not real.is_relative_to(self._root) or any(map(os.path.islink, (real, *real.parents))):
            return False
        return not any(part.lower() in _CLOSED for part in real.relative_to(self._root).parts)

    def _is_own(self, file: Path) -> bool:
        """The harness and climber.toml say what the agent may do."""
        if file.name.lower() in ("climber.toml", "harness.toml"):
            return True
        for place in (file, *file.parents):
            if place.parent.exists() and place.parent.samefile(self._harness):
                is_shared = self._root.is_relative_to(self._harness)
                return not is_shared or _HARNESS.fullmatch(place.name.lower()) is not None
        return False


def _text(file: Path) -> str:
    if file.exists() and not file.is_file():  # A pipe would never end.
        raise Mistake(f"{file.name} is not a file. Use list_files for a folder.")
    if file.stat().st_size > _LARGEST:
        raise Mistake(f"{file.name} is larger than {_LARGEST // 2**20} MiB, so it cannot be read.")
    if "\0" in (text := to_text(file.read_bytes())):
        raise Mistake(f"{file.name} is not text.")
    return text


def _listed(lines: Iterable[str]) -> str:
    first = list(islice(lines, _MOST_LINES + 1))
    more = ["There are more. Search for a longer text, or in a narrower path."] if first[_MOST_LINES:] else []
    return "\n".join([*first[:_MOST_LINES], *more])


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Mistake(f"{one_line(path)} cannot be used: {error.strerror}.") from error
