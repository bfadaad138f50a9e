"""Tries a version by asking the model again at recorded steps. No agent and no tool runs."""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Protocol

import msgspec

from climber.config import ModelSettings
from climber.domain.case import Case
from climber.domain.messages import to_messages
from climber.domain.rollout import Method, Rollout
from climber.domain.run import Run, Step
from climber.errors import OutageError, SetupError
from climber.evaluation.backtest.asking import Attempted, ModelCaller
from climber.evaluation.backtest.checking import AskJudge, AskModel, StepResult
from climber.evaluation.backtest.library import Library
from climber.evaluation.backtest.requests import Rebuilder, RebuildError
from climber.evaluation.backtest.requests.rebuilder import CHANGES_NOTHING
from climber.evaluation.backtest.selection import steps_of
from climber.evaluation.executors.protocol import BuiltVersion, Execution
from climber.models import Models
from climber.models.protocol import Message, Reply, Request, ToolCall, Usage
from climber.models.spending import priced
from climber.models.waiting import Stopped
from climber.processes.children import StoppedError
from climber.repo import HarnessRepo, Snapshot
from climber.util.retries import retrying
from climber.util.text import Json, digest

UNTESTABLE = "untestable"

_REVISION = 3  # of the checks. Raise it when they change, so that stored replies are checked again.


class OutOfCallsError(Exception):
    """The budget ended in the middle of a case, which therefore has not been run."""


class Caller(Protocol):
    """Where the model is called from."""

    def start(self) -> int:
        """Returns how many calls to make at once."""

    def attempt(self, request: Request) -> Attempted: ...

    def stop(self) -> None: ...

    def close(self) -> None: ...


class LocalCaller:
    def __init__(self, harness: HarnessRepo, workers: int) -> None:
        self._settings, self._workers = harness.config.settings, workers
        self._caller: ModelCaller | None = None

    def start(self) -> int:
        self._caller = ModelCaller(self._settings)
        return self._workers

    def attempt(self, request: Request) -> Attempted:
        assert self._caller
        return self._caller.attempt(request)

    def stop(self) -> None:
        if self._caller:
            self._caller.stop()

    def close(self) -> None:
        self.stop()


@dataclass
class _Transcript:
    """All that the models said in one rollout, in order, from which it can be checked again."""

    replies: list[Reply] = field(default_factory=list)
    answers: list[bool | None] = field(default_factory=list)
    calls: int = 0


class BacktestExecutor:
    """Give it its runs with `load`, after `start`. A case's first call is charged by whoever runs it, and
    each further one by `charge`, which says whether the budget allows it."""

    method: Method = "backtest"
    can_regrade = True

    def __init__(self, harness: HarnessRepo, caller: Caller) -> None:
        self._harness, self._caller, self._settings = harness, caller, harness.config.settings
        assert self._settings.backtest
        self.model_name = self._settings.backtest.model
        self._prices = self._settings.models.get(self.model_name, ModelSettings())
        self._stopped = threading.Event()
        self._rebuilder: Rebuilder | None = None
        self.charge: Callable[[], bool] = lambda: True

    def agent_key(self) -> str:
        assert self._settings.backtest
        how = self._prices.model_dump(include={"base_url", "api", "reasoning_effort", "max_output_tokens"})
        return digest(self._settings.backtest.model_dump(mode="json", exclude_defaults=True), how)

    def grader_key(self) -> str:
        return digest(self.method, _REVISION, self._settings.analysis.detectors)

    def start(self, models: Models) -> int:
        night, prices = self._settings.night, (self._prices.input_price, self._prices.output_price)
        caps = {"[night] max_usd": night.max_usd, "[night] max_model_usd": night.max_model_usd}
        for name, cap in (caps | {"[month] max_usd": self._settings.month.max_usd}).items():
            if cap is not None and None in prices:
                raise SetupError(
                    f"{name} is in dollars, and the price of {self.model_name} is not known. Add "
                    f'input_price and output_price under [models."{self.model_name}"], in dollars a million '
                    "tokens (0 if it is free)."
                )
        return self._caller.start()

    def load(self, library: Library, rebuilder: Rebuilder, judge: AskJudge) -> None:
        self.library, self._rebuilder, self._judge = library, rebuilder, judge

    def untestable(self, version: Snapshot, against: Snapshot) -> str | None:
        """Why a backtest can say nothing of what differs between two versions, if it cannot."""
        assert self._rebuilder
        reason = self._rebuilder.untestable(version, self._varied_runs, against)
        return reason and f"{UNTESTABLE} by backtest: {reason.rstrip('.')}"

    def changes_nothing(self, version: Snapshot, against: Snapshot) -> bool:
        """Whether both versions can be rebuilt, and send the same requests."""
        assert self._rebuilder
        return self._rebuilder.untestable(version, self._varied_runs, against) == CHANGES_NOTHING

    @cached_property
    def _varied_runs(self) -> list[Run]:
        """One for each set of tools that were called, first, so that an edit to any of them is soon met."""
        runs = [recording.run for recording in (*self.library.dev, *self.library.sealed)]
        kinds = {(run.agent, *sorted({step.name or "" for step in run.steps})): run for run in runs}
        return list({run.run_id: run for run in (*kinds.values(), *runs)}.values())

    def run(
        self, version: BuiltVersion, case: Case, seed: int, before_grading: Callable[[Execution], None]
    ) -> Execution:
        started, said, run = time.monotonic(), _Transcript(), self.library.recording(case).run

        def asking_at(position: int) -> AskModel:
            assert self._rebuilder
            request = self._rebuilder.request(version.snapshot, run, position)
            return lambda steps: self._ask(_continued(request, steps, digest(seed, position)), said)

        def judge(question: str, transcript: Run) -> bool | None:
            self._charge(said)
            said.answers.append(self._judge(question, transcript))
            return said.answers[-1]

        try:
            return self._replay(case, asking_at, judge, said, started)
        except RebuildError as error:
            return Execution(0, None, "crash", 0.0, f"The request cannot be rebuilt: {error}")
        except OutageError as error:
            return Execution(time.monotonic() - started, outage=str(error))
        except Stopped as error:
            raise StoppedError from error

    def regrade(self, case: Case, seed: int, reply: dict[str, Json]) -> Execution:
        """With today's checks. It has no score if they would need a reply that was never asked for."""
        said = msgspec.convert(reply["said"], _Transcript)
        replies, answers = iter(said.replies), iter(said.answers)
        try:
            return self._replay(case, lambda _: lambda _: next(replies), lambda *_: next(answers), said, None)
        except StopIteration:
            return Execution()

    def _replay(
        self,
        case: Case,
        asking_at: Callable[[int], AskModel],
        judge: AskJudge,
        said: _Transcript,
        started: float | None,
    ) -> Execution:
        """Steps go in order, so that each request starts as the last did. The first failure ends the case."""
        result, asked, mended = StepResult([], []), [], []
        shown: dict[str, Json] = {}
        for position in steps_of(case):
            check = self.library.check(case.metadata["run"], position)
            result = check.replay(asking_at(position), judge)
            asked.append((position, to_messages(result.steps)))
            shown = {"position": position, "messages": asked[-1][1], "steps": asked}
            mended += result.mended
            if result.findings:
                shown |= {"findings": list(map(asdict, result.findings)), "mended": mended}
                shown |= {"kept": check.kept_rules(result.steps)}
                break
        usage = [reply.usage or Usage(0, 0) for reply in said.replies]
        reply = shown | {
            "output": "\n".join(line for reply in said.replies for line in _lines(reply)),
            "said": msgspec.to_builtins(said),
            "calls": said.calls,
            "checks": self.library.key,
            "usage": {
                name: sum(getattr(u, name) for u in usage) for name in ("input_tokens", "output_tokens")
            },
        }
        if self._prices.input_price is not None or self._prices.output_price is not None:
            reply["cost_usd"] = math.fsum(priced(each, self._prices).usd for each in usage)
        feedback = " ".join(f.detail for f in result.findings) if shown else "No check can see why it failed."
        seconds = 0 if started is None else time.monotonic() - started
        return Execution(seconds, reply, None, float(bool(shown) and not result.findings), feedback)

    def _ask(self, request: Request, said: _Transcript) -> Reply:
        def attempt() -> Attempted:
            self._charge(said)
            return self._caller.attempt(request)

        night = self._settings.night
        attempted = retrying(
            lambda done: isinstance(done, Attempted) and done.may_pass,
            retries=night.retries,
            first_wait=night.retry_wait,
            asked_wait=lambda done: done.wait,
            sleep=self._stopped.wait,
        )(attempt)
        if attempted.reply is None:
            raise OutageError(attempted.error)
        said.replies.append(reply := msgspec.structs.replace(attempted.reply, signed=()))
        return reply

    def _charge(self, said: _Transcript) -> None:
        if self._stopped.is_set():
            raise StoppedError
        if said.calls and not self.charge():
            raise OutOfCallsError
        said.calls += 1

    def prepare(self, version: BuiltVersion) -> None:
        """A request is rebuilt when it is needed."""

    def obstacle(
        self, version: BuiltVersion, base: BuiltVersion, passes: Iterable[tuple[Case, Rollout]]
    ) -> str | None:
        return None if version.files == base.files else self.untestable(version.snapshot, base.snapshot)

    def ignored(self, version: BuiltVersion, paths: Collection[str]) -> bool:
        return False

    def release(self, in_use: Collection[str]) -> None:
        """It holds no copies."""

    def stop(self) -> None:
        self._stopped.set()
        self._caller.stop()

    def close(self) -> None:
        self._caller.close()
        if self._rebuilder:
            self._rebuilder.close()


def _continued(request: Request, steps: Sequence[Step], salt: str) -> Request:
    """The seed differs for each repeat and each call, or a server that heeds it would never vary."""
    messages = list(request.messages)
    for at, step in enumerate(steps):
        if step.kind == "model":
            own = next((n for n in range(at + 1, len(steps)) if steps[n].kind == "model"), len(steps))
            calls = (ToolCall(s.call_id or "", s.name or "", s.input or "{}") for s in steps[at + 1 : own])
            messages.append(Message("assistant", step.output or "", tuple(calls)))
        else:
            messages.append(Message("tool", step.output or "", call_id=step.call_id, is_error=step.is_error))
    seed = (int(salt, 16) + len(steps)) % 2**31
    return msgspec.structs.replace(request, messages=tuple(messages), seed=seed)


def _lines(reply: Reply) -> Iterator[str]:
    yield from filter(None, [reply.text])
    yield from (f"{call.name}({call.arguments})" for call in reply.calls)
