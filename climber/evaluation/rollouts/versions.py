"""Turns a set of edits into files."""

from collections.abc import Callable
from functools import cache

from climber.domain.candidate import Candidate, Change
from climber.domain.rollout import EditSet
from climber.evaluation.executors import BuiltVersion
from climber.repo import HarnessRepo, Snapshot
from climber.repo.signing import Signer
from climber.store.candidates import CandidateStore

# Says why a file does not parse, given its path and bytes.
Syntax = Callable[[str, bytes], str | None]


class Versions:
    """Edits are always applied in the order they were proposed, so a set of them names one version."""

    def __init__(self, harness: HarnessRepo, candidates: CandidateStore, syntax: Syntax) -> None:
        self._harness, self._candidates, self._syntax = harness, candidates, syntax
        self._snapshots: dict[tuple[str, ...], Snapshot | None] = {(): harness.base}
        self._changes = cache(self._read_changes)
        self.built, self.growth = cache(self._built), cache(self._growth)

    def ordered(self, version: EditSet) -> list[Candidate]:
        return sorted((self._candidates[edit] for edit in version), key=lambda edit: edit.number)

    def snapshot(self, version: EditSet) -> Snapshot | None:
        """None where the edits conflict."""
        ids = tuple(edit.id for edit in self.ordered(version))
        known = next(n for n in range(len(ids), -1, -1) if ids[:n] in self._snapshots)
        snapshot = self._snapshots[ids[:known]]
        for n in range(known, len(ids)):
            snapshot = self._snapshots[ids[: n + 1]] = snapshot and self._apply(snapshot, ids[n])
        return snapshot

    def workable(self, version: EditSet) -> EditSet:
        """The version less any edit that conflicts with earlier ones, or builds on one that is absent."""
        if self.snapshot(version):
            return version
        kept: EditSet = frozenset()
        for edit in self.ordered(version):
            if self.snapshot(kept | {edit.id}):
                kept |= {edit.id}
        return kept

    def chain(self, version: EditSet) -> str:
        """The base with one commit for each edit."""
        repository, commit = self._harness.repository, self._harness.base.commit
        applied: EditSet = frozenset()
        signer = Signer(repository)
        for edit in self.ordered(version):
            applied |= {edit.id}
            snapshot = self.snapshot(applied)
            assert snapshot and edit.commit
            files = {change.path: snapshot.replaced[change.path] for change in self._changes(edit.id)}
            commit = signer.sign_unattended(
                repository.commit([commit], files, repository.message(edit.commit))
            )
        return commit

    def _built(self, version: EditSet) -> BuiltVersion:
        snapshot = self.snapshot(version)
        assert snapshot
        files = self._harness.files_key(snapshot)
        return BuiltVersion(snapshot, self._commit(version), files, tuple(sorted(version)))

    def _growth(self, version: EditSet) -> int:
        """The bytes that it adds to the harness."""
        snapshot = self.snapshot(self.workable(version))
        assert snapshot
        return self._harness.growth(snapshot)

    def _commit(self, version: EditSet) -> str:
        if version and (first := self.ordered(version)[0]).commit and len(version) == 1:
            alone = self.snapshot(version)
            if alone and self._harness.files_key(alone) == self._harness.files_key(Snapshot(first.commit)):
                return first.commit
        snapshot = self.snapshot(version)
        assert snapshot
        return self._harness.commit(snapshot, "Apply " + ", ".join(edit.id for edit in self.ordered(version)))

    def _apply(self, snapshot: Snapshot, edit_id: str) -> Snapshot | None:
        changes = self._changes(edit_id)
        result = self._harness.apply(snapshot, changes)
        for change in changes if result else []:
            merged = result and result.replaced[change.path]
            # Two edits that each parse may not parse together.
            if merged and change.after and merged != change.after:
                was_fine = not self._syntax(change.path, change.after.data)
                if was_fine and self._syntax(change.path, merged.data):
                    return None
        return result

    def _read_changes(self, edit_id: str) -> list[Change]:
        commit = self._candidates[edit_id].commit
        assert commit
        return self._harness.repository.changes(f"{commit}^", commit)
