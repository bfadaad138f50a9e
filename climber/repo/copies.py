"""Copies of the harness, outside the repository, for agents, graders and analysts to work in."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from climber.config import Config
from climber.domain.candidate import EXECUTABLE, REGULAR, SUBMODULE, SYMLINK, Change, File
from climber.errors import SetupError
from climber.repo.harness import HarnessRepo, Snapshot
from climber.util.globs import matches
from climber.util.text import digest

OWNER = ".climber-owner"
_BY_PRODUCTS = ["**/__pycache__", "**/.DS_Store", "**/.*_cache/**"]


class Copies:
    def __init__(self, harness: HarnessRepo, root: Path | None = None) -> None:
        """Without a `root`, it claims a temporary folder outside the repository."""
        self._harness = harness
        self._searched: dict[str, bool] = {}
        if root:
            self.root = root
            return
        top = harness.repository.top
        places = [Path(place).resolve() for place in (tempfile.gettempdir(), "/tmp", "/var/tmp")]
        outside = [place for place in places if place.is_dir() and not place.is_relative_to(top)]
        if not outside:
            raise SetupError("Copies must live outside the repository. Set TMPDIR to a folder that does.")
        self.root = Path(tempfile.mkdtemp(prefix="climber-", dir=outside[0]))
        claim(self.root, harness.config)

    def make(
        self, snapshot: Snapshot, *, withheld: bool = False, untracked: bool = True, suite: bool = False
    ) -> Path:
        """Returns the folder that stands for that of climber.toml. Only graders get `withheld` files, and
        only rollouts get the `suite` of [evals]."""
        harness = self._harness
        folder = self.new_folder() / harness.repository.prefix
        folder.mkdir(parents=True, exist_ok=True)
        borrowed = self.borrowed() if untracked else []
        for path in harness.paths(snapshot):
            is_given = harness.is_for_agent(path) if suite else withheld or not harness.is_withheld(path)
            wanted = is_given and not matches(path, borrowed)
            if wanted and (file := harness.copy_of(snapshot, path)):
                _write(Path(os.path.normpath(folder / path)), file)
        for path in borrowed if withheld or suite else self.without_hidden(borrowed):
            _borrow(harness.config.root / path, Path(os.path.normpath(folder / path)))
        return folder

    def borrowed(self) -> list[str]:
        """What `untracked` names in the checkout."""
        root, patterns = self._harness.config.root, self._harness.settings.untracked
        return sorted({self._harness.relative(path) for pattern in patterns for path in root.glob(pattern)})

    def without_hidden(self, borrowed: list[str]) -> Iterator[str]:
        """A folder that holds something hidden cannot be linked whole, so its other entries stand for it."""
        for path in borrowed:
            if self._harness.is_withheld(path):
                continue
            if self._holds_hidden(path):
                entries = (self._harness.config.root / path).iterdir()
                yield from self.without_hidden(sorted(f"{path}/{entry.name}" for entry in entries))
            else:
                yield path

    def _holds_hidden(self, path: str) -> bool:
        """Each folder is searched once, since it may be as large as a virtual environment."""
        root, hidden = self._harness.config.root, self._harness.settings.hidden
        if any(own.startswith(f"{path}/") for own in self._harness.suite.own):
            return True
        if hidden and path not in self._searched:
            inside = (Path(at, name) for at, *names in os.walk(root / path) for name in chain(*names))
            self._searched[path] = any(matches(self._harness.relative(each), hidden) for each in inside)
        return self._searched.get(path, False)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="", dir=self.root))

    def top(self, folder: Path) -> Path:
        """The folder that holds the whole copy."""
        return self.root / folder.relative_to(self.root).parts[0]

    def changes(self, snapshot: Snapshot, folder: Path) -> list[Change]:
        """How a copy now differs from the snapshot that it was made from."""
        harness, passed_over = self._harness, [*self.borrowed(), *_BY_PRODUCTS]
        given = {path for path in harness.paths(snapshot) if not harness.is_withheld(path)}
        changes = []
        for path in sorted(given | set(_walk(self.top(folder), folder))):
            if matches(path, passed_over):
                continue
            before = harness.copy_of(snapshot, path) if path in given else None
            after = read_file(Path(os.path.normpath(folder / path)))
            if before == after or (before and before.mode == SUBMODULE):
                continue
            # The guards refuse a change to a link or a submodule, and know those by their modes.
            submodule = harness.repository.submodule_of(snapshot.commit, path)
            if submodule or (before and path in harness.links(snapshot.commit)):
                before = harness.repository.file(snapshot.commit, submodule or path)
            changes.append(Change(path, before, after))
        return changes

    def remove(self, folder: Path) -> None:
        shutil.rmtree(self.top(folder), ignore_errors=True)

    def close(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)


def claim(copies: Path, config: Config) -> None:
    """Marks a folder of copies as this project's and this process's, for `climber gc`."""
    (copies / OWNER).write_text(f"{digest(str(config.root))} {os.getpid()}")


def _write(path: Path, file: File) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if file.mode == SYMLINK:
        path.symlink_to(os.fsdecode(file.data))
    elif file.mode == SUBMODULE:
        path.mkdir()
    else:
        path.write_bytes(file.data)
        path.chmod(0o755 if file.mode == EXECUTABLE else 0o644)


def read_file(path: Path) -> File | None:
    if path.is_symlink():
        return File(os.fsencode(path.readlink()), SYMLINK)
    if not path.is_file():
        return None
    return File(path.read_bytes(), EXECUTABLE if path.stat().st_mode & 0o100 else REGULAR)


def _borrow(source: Path, target: Path) -> None:
    """Files are copied. Folders are linked: they are large, and a virtual environment cannot be moved."""
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        target.symlink_to(source)
    elif source.is_file():
        shutil.copy2(source, target)


def _walk(top: Path, relative_to: Path) -> Iterator[str]:
    for entry in top.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            if entry.name != ".git":
                yield from _walk(entry, relative_to)
        else:
            yield os.path.relpath(entry, relative_to)
