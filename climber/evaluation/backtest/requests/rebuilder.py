"""Rebuilds recorded requests for versions of the harness in git."""

import threading
from collections.abc import Iterable

from climber.config import split_editable
from climber.domain.candidate import File
from climber.domain.run import Run
from climber.errors import SetupError
from climber.evaluation.backtest.requests.builder import Provenance, RequestBuilder
from climber.evaluation.backtest.requests.conversation import (
    recorded_request,
    reply_position,
    reply_positions,
)
from climber.evaluation.backtest.requests.reasons import RebuildError
from climber.evaluation.backtest.requests.rendering import Renderer
from climber.evaluation.backtest.requests.versions import VersionTexts
from climber.models.protocol import Request
from climber.repo import HarnessRepo, Snapshot
from climber.util.encoding import decode
from climber.util.text import listed

CHANGES_NOTHING = "it changes no recorded request, and a backtest runs no tool."

_MAX_VERSIONS = 256  # that are kept ready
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
        self._versions: dict[object, tuple[VersionTexts, str]] = {}
        self._named = [*(split_editable(entry)[0] for entry in settings.prompt), *settings.tools]
        base = self._files(harness.base)
        if missing := [path for path in self._named if path not in base]:
            raise SetupError(
                f"[backtest] names {listed(missing)}, which {harness.base_branch} does not hold as text. "
                "Commit it, or correct the path."
            )
        self._builder = RequestBuilder(settings, base, {path: self._history(path) for path in base}, runs)
        if empty := [path for path in settings.tools if not self._read(harness.base)[0].of(path).tools]:
            raise SetupError(
                f"[backtest] tools names {listed(empty)}, which holds no tool with a name and a JSON Schema. "
                "If code builds the definitions, set [backtest] render."
            )
        self._renderer = Renderer(harness, settings) if settings.render else None

    def request(self, version: Snapshot, run: Run, position: int) -> Request:
        """For the reply at `position`, or the reply that made the call there. Raises RebuildError, or
        OutageError where the `render` command reports one."""
        reply = reply_position(run, position)
        if reply is None:
            raise RebuildError("the step is not a reply of the model.")
        (texts, files), recorded = self._read(version), recorded_request(run, reply)
        if self._renderer is None:
            return self._builder.request(texts, run, recorded)
        rendered = self._renderer.render(version, files, run, recorded)
        return self._builder.complete(texts, run, recorded, rendered.system, rendered.tools)

    def positions(self, run: Run) -> list[int]:
        """The replies whose request can be rebuilt, and holds something editable."""
        replies = reply_positions(run)
        # In one plain conversation each request holds the one before, so its two ends speak for all.
        is_plain = all(
            s.shown is None and not s.agent and (s.parent is None or s.kind == "tool") for s in run.steps
        )
        if is_plain and not any(self._obstacle_at(run, at) for at in {*replies[:1], *replies[-1:]}):
            return replies
        return [at for at in replies if self._obstacle_at(run, at) is None]

    def obstacle(self, run: Run) -> str | None:
        """Why no step of a run can be asked again. None if one can."""
        reason = None
        for position in reply_positions(run):
            if (reason := self._obstacle_at(run, position)) is None:
                return None
        return reason or "the trace holds no reply of the model."

    def provenance(self, run: Run, position: int) -> Provenance:
        return self._builder.provenance(run, recorded_request(run, position))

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
        return reason or CHANGES_NOTHING

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()

    def _obstacle_at(self, run: Run, position: int) -> str | None:
        try:
            found = self.provenance(run, position)
            if found.files or self._renderer:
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

    def _read(self, version: Snapshot) -> tuple[VersionTexts, str]:
        """With a key that is equal for versions with the same files."""
        with self._lock:
            key = (version.commit, *sorted(version.replaced.items()))
            if key in self._versions:
                self._versions[key] = self._versions.pop(key)
            else:
                self._versions[key] = (
                    self._builder.read(self._files(version)),
                    self._harness.files_key(version),
                )
            if len(self._versions) > _MAX_VERSIONS:
                del self._versions[next(iter(self._versions))]
            return self._versions[key]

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
