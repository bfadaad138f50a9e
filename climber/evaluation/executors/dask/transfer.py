"""The files that travel to workers: packed on the client, and read as a harness on a worker."""

import hashlib
import io
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from climber.config import AnalystSettings, Config, GraderSettings, Settings
from climber.domain.candidate import File
from climber.errors import SetupError
from climber.processes.variables import agent_variables
from climber.repo import HarnessRepo, Repository, Snapshot
from climber.repo.repository import TreeEntry
from climber.util.globs import covers, matches

SIZE_LIMIT = 256 * 2**20  # bytes, of one version with its untracked files
UNTRACKED = "untracked.tar"
BATCH_BYTES = 4 * 2**20  # Everything passes through the scheduler's memory.

Pieces = list[tuple[str, int, bytes]]  # a file, an offset in it, and what goes there


@dataclass(frozen=True)
class Manifest:
    snapshot: Snapshot
    listing: dict[str, TreeEntry]


@dataclass(frozen=True)
class WorkerSetup:
    """What a worker knows of the project."""

    settings: Settings
    prefix: str
    base_branch: str
    private: frozenset[str]
    base: Manifest
    checkout: Path  # A worker on the client's machine must not import from it.


class Transfer:
    """Git is read on the thread that packs. Any thread may send."""

    def __init__(self, harness: HarnessRepo, borrowed: list[str]) -> None:
        self._harness, self._borrowed = harness, borrowed
        settings = harness.config.settings
        assert settings.agent and settings.grader
        # A model that plays the user is called by the client.
        user = None if settings.user and settings.user.model else settings.user
        # Only a workspace's setup and the grader's and user's programs run in the copy with withheld files.
        self._sends_withheld = bool(settings.agent.setup or not settings.grader.kind or user)
        self._contents = {UNTRACKED: self._pack_untracked()}
        self._packed: dict[tuple[str, TreeEntry], TreeEntry | None] = {}
        # The analyst and the built-in graders stay with the client, and so does any key that they need.
        grader = GraderSettings(kind="exact") if settings.grader.kind else settings.grader
        agent = settings.agent.model_copy(update={"env": agent_variables(settings)})
        own = {"agent": agent, "grader": grader, "user": user, "analyst": AnalystSettings()}
        self.plan = WorkerSetup(
            settings.model_copy(update=own),
            harness.repository.prefix,
            harness.base_branch,
            harness.private,
            self.pack(harness.base),
            harness.repository.top,
        )

    def pack(self, snapshot: Snapshot) -> Manifest:
        harness = self._harness
        withheld = self._sends_withheld and snapshot.commit == harness.base.commit
        listing, size = {}, len(self._contents[UNTRACKED])
        for path, entry in harness.listing(snapshot.commit).items():
            if not (withheld or harness.is_for_agent(path)) or matches(path, self._borrowed):
                continue
            if (path, entry) not in self._packed:
                self._packed[path, entry] = self._add(harness.copy_of(Snapshot(snapshot.commit), path))
            if packed := self._packed[path, entry]:
                listing[path] = packed
                _check_size(size := size + len(self._contents[packed.sha]), path)
        return Manifest(snapshot, listing)

    def _add(self, file: File | None) -> TreeEntry | None:
        """It is named by what a copy holds, which is not always what git stores."""
        if file is None:
            return None
        name = hashlib.sha256(file.data).hexdigest()
        self._contents.setdefault(name, file.data)
        return TreeEntry(file.mode, name)

    def batches(self, names: Iterable[str]) -> Iterator[Pieces]:
        batch: Pieces = []
        size = 0
        for name in names:
            data = self._contents[name]
            for start in range(0, len(data) or 1, BATCH_BYTES):
                batch.append((name, start, data[start : start + BATCH_BYTES]))
                if (size := size + len(batch[-1][2])) >= BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
        if batch:
            yield batch

    def _pack_untracked(self) -> bytes:
        harness, packed = self._harness, io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:

            def admit(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
                name = harness.repository.relative(member.name)
                if not self._sends_withheld and covers(name, harness.settings.hidden):
                    return None
                _check_size(packed.tell() + member.size, member.name)
                return member

            for path in self._borrowed:
                source = harness.config.root / path
                inside = any(str(parent) in self._borrowed for parent in Path(path).parents)
                if source.exists() and not inside and (self._sends_withheld or not harness.is_withheld(path)):
                    archive.add(source.resolve(), harness.repository.from_top(path), filter=admit)
        return packed.getvalue()


class Delivery(Repository):
    """Stands in for git on a worker: files by their hashes, in a folder."""

    def __init__(self, top: Path, folder: Path) -> None:
        self.top, self.folder = top, folder
        self.listings: dict[str, dict[str, TreeEntry]] = {}

    def receive(self, pieces: Pieces) -> None:
        for name, start, data in pieces:
            with (self.folder / name).open("ab" if start else "wb") as file:
                file.write(data)

    def file(self, commit: str, path: str) -> File:
        entry = self.listings[commit][path]
        return File((self.folder / entry.sha).read_bytes(), entry.mode)


class DeliveredHarness(HarnessRepo):
    """Its checkout holds the untracked files alone."""

    repository: Delivery

    def __init__(self, plan: WorkerSetup, delivery: Delivery) -> None:
        checkout = delivery.folder / "checkout"
        (checkout / plan.prefix).mkdir(parents=True)
        with tarfile.open(delivery.folder / UNTRACKED) as archive:
            # Links are kept as they are. The client runs code here anyway.
            archive.extraction_filter = lambda member, _: member
            archive.extractall(checkout)
        (delivery.folder / UNTRACKED).unlink()
        delivery.prefix = plan.prefix
        self.config, self.settings = Config(checkout / plan.prefix, plan.settings), plan.settings.harness
        self.repository, self.private = delivery, plan.private
        self.base_branch, self.base = plan.base_branch, self.learn(plan.base)

    def learn(self, version: Manifest) -> Snapshot:
        self.repository.listings[version.snapshot.commit] = version.listing
        return version.snapshot

    def listing(self, commit: str) -> dict[str, TreeEntry]:
        return self.repository.listings[commit]

    def copy_of(self, snapshot: Snapshot, path: str) -> File | None:
        return self.read(snapshot, path)  # The client has followed the links.


def _check_size(size: int, path: str) -> None:
    if size > SIZE_LIMIT:
        raise SetupError(
            f"Workers are sent at most {SIZE_LIMIT // 2**20} MiB of files, and {path} takes the agent's past "
            "that. Put large data and packages on the workers, and keep them out of the agent's folder and "
            "of [harness] untracked; see docs/scaling.md."
        )
