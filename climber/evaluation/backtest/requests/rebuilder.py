"""Rebuilds recorded requests for versions of the harness in git."""

import threading
from collections.abc import Iterable
from functools import lru_cache

from climber.config import split_editable
from climber.domain.candidate import File
from climber.domain.run import Run
from climber.errors import SetupError
from climber.evaluation.backtest.requests.builder import Prompts, Provenance, RequestBuilder
from climber.evaluation.backtest.requests.conversation import reply_position, reply_positions
from climber.evaluation.backtest.requests.reasons import RebuildError
from climber.models.protocol import Request
from climber.repo import HarnessRepo, Snapshot
from climber.util.encoding import decode
from climber.util.text import listed

_MAX_HISTORY = 30  # earlier versions of one file that are looked for in traces


class Rebuilder:
    """The request that a recorded step would have sent, had the agent had another version of its files.

        rebuilder = Rebuilder(harness, runs)
        usable = [run for run in runs if rebuilder.obstacle(run) is None]
        for position in rebuilder.positions(run):
            request = rebuilder.request(snapshot, run, position)   # `harness.base` for the base
            before = recorded_reply(run, position)
        rebuilder.close()

    `runs` serve only to infer the tools where neither traces nor files define them. Any thread may call it.
    """

    def __init__(self, harness: HarnessRepo, runs: Iterable[Run] = ()) -> None:
        if (settings := harness.config.settings.backtest) is None:
            raise SetupError('A backtest needs [backtest] model = "openai:NAME" or "anthropic:NAME".')
        self._harness, self._lock = harness, threading.RLock()
        self._named = [*(split_editable(entry)[0] for entry in settings.prompt), *settings.tools]
        base = self._files(harness.base)
        if missing := [path for path in self._named if path not in base]:
            raise SetupError(
                f"[backtest] names {listed(missing)}, which {harness.base_branch} does not hold as text. "
                "Commit it, or correct the path."
            )
        self._builder = RequestBuilder(settings, base, {path: self._history(path) for path in base}, runs)
        self._read = lru_cache(maxsize=256)(self._read_version)

    def request(self, version: Snapshot, run: Run, position: int) -> Request:
        """For the reply at `position`, or the reply that made the call there. Raises RebuildError."""
        reply = reply_position(run, position)
        if reply is None:
            raise RebuildError("the step is not a reply of the model.")
        with self._lock:
            prompts = self._read(version.commit, tuple(sorted(version.replaced.items())))
        return self._builder.request(prompts, run, reply)

    def positions(self, run: Run) -> list[int]:
        """The replies whose request can be rebuilt, and holds something editable."""
        return [at for at in reply_positions(run) if self._obstacle_at(run, at) is None]

    def obstacle(self, run: Run) -> str | None:
        """Why no step of a run can be asked again. None if one can."""
        reason = None
        for position in reply_positions(run):
            if (reason := self._obstacle_at(run, position)) is None:
                return None
        return reason or "the trace holds no reply of the model."

    def provenance(self, run: Run, position: int) -> Provenance:
        return self._builder.provenance(run, position)

    def changes(self, version: Snapshot, run: Run, position: int, against: Snapshot | None = None) -> bool:
        """Whether a version's request differs from the base's, or from that of `against`."""
        other = against or self._harness.base
        return self.request(version, run, position) != self.request(other, run, position)

    def untestable(
        self, version: Snapshot, runs: Iterable[Run], against: Snapshot | None = None
    ) -> str | None:
        """Why a backtest can say nothing of a version, which is no sign that it is harmless. None if it
        changes a request of one of the runs."""
        reason = None
        for run in runs:
            for position in reversed(self.positions(run)):
                try:
                    if self.changes(version, run, position, against):
                        return None
                except RebuildError as error:
                    reason = f"its requests cannot be rebuilt: {error}"
        return reason or "it changes no recorded request, and a backtest runs no tool."

    def close(self) -> None:
        pass

    def _obstacle_at(self, run: Run, position: int) -> str | None:
        try:
            found = self.provenance(run, position)
            if found.files:
                self.request(self._harness.base, run, position)
                return None
        except RebuildError as error:
            return str(error)
        if not found.has_own_prompt:
            return "the trace holds no system prompt. Name its file in [backtest] prompt."
        return (
            "the recorded prompt and tools hold no text of an editable file. Add their file to [harness] "
            "editable, or set [backtest] render if code builds them."
        )

    def _read_version(self, commit: str, replaced: tuple[tuple[str, File | None], ...]) -> Prompts:
        return self._builder.read(self._files(Snapshot(commit, dict(replaced))))

    def _files(self, version: Snapshot) -> dict[str, str]:
        paths = dict.fromkeys([*self._harness.editable_paths(version), *self._named])
        texts = {path: _text(self._harness.read(version, path)) for path in paths}
        return {path: text for path, text in texts.items() if text is not None}

    def _history(self, path: str) -> list[str]:
        repository = self._harness.repository
        commits = repository.first_parents(self._harness.base.commit, [], [path])[-_MAX_HISTORY - 1 : -1]
        return [text for commit in reversed(commits) if (text := _text(repository.file(commit, path)))]


def _text(file: File | None) -> str | None:
    saved = decode(file.data) if file else None
    return saved.text if saved else None
