"""Which of the repository's files make up the harness, and versions of them."""

import os
import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from climber.config import FILE_NAME, Config
from climber.domain.candidate import EXECUTABLE, REGULAR, SUBMODULE, SYMLINK, Change, File
from climber.errors import SetupError
from climber.repo.links import LinkTarget, follow
from climber.repo.merging import combine
from climber.repo.repository import Repository, TreeEntry
from climber.repo.suite_files import SuiteFiles
from climber.util.globs import covers, matches
from climber.util.text import digest

SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb")
_TRACE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".gz", ".zst", ".parquet", ".eval", ".traj", ".pb")


@dataclass(frozen=True)
class Snapshot:
    """A commit's files, with some of them replaced."""

    commit: str
    replaced: Mapping[str, File | None] = field(default_factory=dict)


class HarnessRepo:
    def __init__(self, config: Config, *, detached: bool = False) -> None:
        """With `detached`, the remote's base branch will do, since a clone made for CI has no local one."""
        if not config.found:
            raise SetupError(f"There is no {FILE_NAME} here or above. Run `climber init` beside the agent.")
        self.config = config
        self.settings = config.settings.harness
        self.repository = Repository(config.root)
        if self.repository.branches() == [""] and not self.repository.resolve("HEAD"):
            raise SetupError(
                "The repository has no commits, and Climber works on committed files. "
                'Commit the agent first: `git add . && git commit -m "Add the agent"`.'
            )
        self.base_branch = self.settings.base or self.repository.default_branch()
        tip = self.repository.tip(self.base_branch)
        if detached and not self.settings.base and self.base_branch not in ("main", "master"):
            tip = None  # The branch that is checked out is the change itself.
        if detached and tip is None:
            names = [self.settings.base] if self.settings.base else ["main", "master"]
            remote = ((name, self.repository.resolve(f"origin/{name}")) for name in names)
            self.base_branch, tip = next((pair for pair in remote if pair[1]), (names[0], None))
        if tip is None:
            raise SetupError(
                f'There is no local branch "{self.base_branch}" to improve. Set [harness] base in '
                f"{FILE_NAME}."
            )
        self.base = Snapshot(tip)
        self._listings: dict[str, dict[str, TreeEntry]] = {}
        self._links: dict[str, dict[str, LinkTarget]] = {}
        self._included: dict[str, dict[str, TreeEntry]] = {}

    def close(self) -> None:
        self.repository.close()

    @cached_property
    def base_files(self) -> str:
        return self.files_key(self.base)

    @cached_property
    def private(self) -> frozenset[str]:
        """climber.toml, the list of sides and the case file, by its name and by what that name links to."""
        cases = self.config.cases_path
        return frozenset({FILE_NAME, *map(self.relative, (cases, cases.resolve(), self.config.sides_path))})

    @cached_property
    def user_scripts(self) -> frozenset[str]:
        """Those of the simulated user, unless the agent's command names them too."""
        user, agent = self.config.settings.user, self.config.settings.agent
        named = (user.named_paths() if user else set()) - (agent.named_paths() if agent else set())
        return frozenset(
            path for path in named if path.endswith(SCRIPTS) and not path.endswith("__init__.py")
        )

    @cached_property
    def suite(self) -> SuiteFiles:
        return SuiteFiles.load(self.config)

    def relative(self, path: Path) -> str:
        return os.path.relpath(path, self.config.root)

    def listing(self, commit: str) -> dict[str, TreeEntry]:
        """The files in the folder of climber.toml, and those outside it that the settings or links name."""
        if commit not in self._listings:
            named, hidden = (
                ["**", *self.settings.include, *self.settings.editable_globs],
                self.settings.hidden,
            )
            listing = self.repository.listing(commit)
            for path, entry in list(listing.items()):
                if entry.mode == SUBMODULE:
                    del listing[path]
                    listing |= self._inside(path, entry, is_needed=matches(path, named))
            links = {path for path, entry in listing.items() if entry.mode == SYMLINK}
            self._links[commit] = {path: self._follow(commit, path, links) for path in links}
            chosen = [path for path in listing if matches(path, named) or covers(path, hidden)]
            self._listings[commit] = self._with_targets(commit, chosen, listing)
        return self._listings[commit]

    def links(self, commit: str) -> dict[str, LinkTarget]:
        """Where each link leads. A place in the repository is relative to climber.toml."""
        self.listing(commit)
        return self._links[commit]

    def _inside(self, path: str, submodule: TreeEntry, *, is_needed: bool) -> dict[str, TreeEntry]:
        try:
            return self.repository.inside(path, submodule)
        except SetupError:
            if is_needed:
                raise
            return {path: submodule}  # It belongs to another part of a monorepo.

    def _follow(self, commit: str, path: str, links: set[str]) -> LinkTarget:
        repository = self.repository

        def read_link(from_top: str) -> str | None:
            name = repository.relative(from_top)
            file = repository.file(commit, name) if name in links else None
            return os.fsdecode(file.data) if file else None

        target = follow(repository.top, repository.from_top(path), read_link)
        return repository.relative(target) if isinstance(target, str) else target

    def _with_targets(
        self, commit: str, paths: list[str], among: dict[str, TreeEntry]
    ) -> dict[str, TreeEntry]:
        """These files, and those that their links lead to, unless they are withheld under the link's name."""
        found, from_top = {path: among[path] for path in paths}, self.repository.from_top
        waiting = [(path, path) for path in paths if among[path].mode == SYMLINK]
        rest = {f"/{from_top(path)}/": path for path in among.keys() - found.keys()} if waiting else {}
        for link, alias in waiting:
            if not isinstance(target := self._links[commit][link], str):
                continue
            start = posixpath.join(posixpath.normpath(f"/{from_top(target)}"), "")
            for whole in [whole for whole in rest if whole.startswith(start)]:
                name = posixpath.normpath(f"{alias}/{whole.removeprefix(start)}")
                if self.is_for_agent(name):
                    path = rest.pop(whole)
                    found[path] = among[path]
                    waiting += [(path, name)] if among[path].mode == SYMLINK else []
        return found

    def is_withheld(self, path: str) -> bool:
        """Whether analysts are kept from a file."""
        return not self.is_for_agent(path) or self.suite.withholds(path)

    def is_for_agent(self, path: str) -> bool:
        """Traces may hold holdout inputs. A suite that runs the agent needs the hidden files too."""
        hidden = [] if self.config.settings.evals else self.settings.hidden
        if path in self.private or path in self.user_scripts or covers(path, [".climber", *hidden]):
            return False
        inboxes = [inbox for inbox in self.config.settings.ingest.paths if posixpath.normpath(inbox) != "."]
        return not (path.endswith(_TRACE_SUFFIXES) and matches(path, inboxes))

    def with_base_suite(self, snapshot: Snapshot) -> Snapshot:
        """The snapshot, with whatever it has changed in the suite undone."""
        undone = {path: self.copy_of(self.base, path) for path in self.suite_changes(snapshot)}
        return Snapshot(snapshot.commit, {**snapshot.replaced, **undone}) if undone else snapshot

    def suite_changes(self, snapshot: Snapshot) -> list[str]:
        return sorted(filter(self.suite.owns, self._changed(snapshot))) if self.config.settings.evals else []

    def paths(self, snapshot: Snapshot) -> list[str]:
        present = {**self.listing(snapshot.commit), **snapshot.replaced}
        return sorted(path for path, file in present.items() if file is not None)

    def editable_paths(self, snapshot: Snapshot) -> list[str]:
        """An edit can change neither a link nor a submodule."""
        commit, editable = snapshot.commit, self.settings.editable_globs
        named = (path for path in self.paths(snapshot) if matches(path, editable))
        own = (
            p for p in named if p not in self.links(commit) and not self.repository.submodule_of(commit, p)
        )
        return [path for path in own if not self.is_withheld(path)]

    def read(self, snapshot: Snapshot, path: str) -> File | None:
        if path in snapshot.replaced:
            return snapshot.replaced[path]
        return self.repository.file(snapshot.commit, path) if path in self.listing(snapshot.commit) else None

    def copy_of(self, snapshot: Snapshot, path: str) -> File | None:
        """What a copy holds at a path. No link in an agent's or an analyst's copy leads out of it."""
        if path in snapshot.replaced or path not in self.links(snapshot.commit):
            return self.read(snapshot, path)
        target, from_top = self.links(snapshot.commit)[path], self.repository.from_top
        if isinstance(target, str):
            way = posixpath.relpath(f"/{from_top(target)}", posixpath.dirname(f"/{from_top(path)}"))
            return File(os.fsencode(way), SYMLINK)
        if target and self.is_withheld(path):
            return File(os.fsencode(target), SYMLINK)
        if target and target.is_dir():
            raise SetupError(
                f"{path} is a link to the folder {target}, outside the repository, so whatever runs in a "
                f'copy could write there. To allow that, add "{path}" to [harness] untracked. If the agent '
                "does not need it, add it to [harness] hidden."
            )
        if target and target.is_file():
            return File(target.read_bytes(), EXECUTABLE if os.access(target, os.X_OK) else REGULAR)
        return None

    def files_key(self, snapshot: Snapshot) -> str:
        """Equal for snapshots that give the agent the same files, whichever commit they are in."""
        if snapshot.commit not in self._included:
            named = [*self.settings.include, *self.settings.editable_globs]
            listing = self.listing(snapshot.commit)
            reached = self._with_targets(snapshot.commit, [p for p in listing if matches(p, named)], listing)
            self._included[snapshot.commit] = {p: e for p, e in reached.items() if self.is_for_agent(p)}
        entry_for = partial(self.repository.entry_for, snapshot.commit)
        replaced = {path: file and entry_for(path, file) for path, file in snapshot.replaced.items()}
        return digest(
            sorted(item for item in {**self._included[snapshot.commit], **replaced}.items() if item[1])
        )

    def differing(self, snapshot: Snapshot) -> list[str]:
        """The agent's files in which it differs from the base."""
        return sorted(path for path in self._changed(snapshot) if not self.is_withheld(path))

    def _changed(self, snapshot: Snapshot) -> set[str]:
        base, own = self.listing(self.base.commit), self.listing(snapshot.commit)
        differing = {path for path in base.keys() | own.keys() if base.get(path) != own.get(path)}
        return differing | snapshot.replaced.keys()

    def growth(self, snapshot: Snapshot) -> int:
        """The bytes that it has more than the base."""
        paths = self.differing(snapshot)
        before, after = (
            sum(len(f.data) for p in paths if (f := self.read(side, p))) for side in (self.base, snapshot)
        )
        return after - before

    def apply(self, snapshot: Snapshot, changes: Iterable[Change]) -> Snapshot | None:
        """The snapshot with an edit made to it, or None where the two conflict."""
        replaced = dict(snapshot.replaced)
        for path, before, after in ((change.path, change.before, change.after) for change in changes):
            now = self.read(snapshot, path)
            if now in (before, after):
                replaced[path] = after
            elif now and after and (data := combine(before.data if before else b"", now.data, after.data)):
                replaced[path] = File(data, now.mode)
            else:
                return None
        return Snapshot(snapshot.commit, replaced)

    def commit(self, snapshot: Snapshot, message: str) -> str:
        if not snapshot.replaced:
            return snapshot.commit
        return self.repository.commit([snapshot.commit], snapshot.replaced, message)
