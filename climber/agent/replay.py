"""Feeds a run's recorded model replies to today's tools and hooks, and finds where the two part."""

import os
import sys
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import partial
from itertools import pairwise, zip_longest
from typing import Any

from climber.agent import reports
from climber.agent.assembly import Assembly
from climber.agent.functions import RULES
from climber.agent.harness import Harness
from climber.agent.nesting import FORM, FormError
from climber.agent.shapes.tree import proposal_in
from climber.agent.steps import Grade, Stop, TurnLimitError
from climber.agent.tools import Mistake
from climber.config import ModelSettings, Settings
from climber.domain.messages import to_steps
from climber.domain.run import Step
from climber.domain.speakers import RELAYED, function_of
from climber.models import Model, ModelError, Models
from climber.models.protocol import Reply, Request, Text, ToolCall
from climber.util.text import Json

_MODEL = "openai:recorded"  # Nothing connects to its address.
_RECORDED = Settings(models={_MODEL: ModelSettings(base_url="http://recorded.invalid", context_tokens=10**9)})
_SKIPPED = "It is not run in a replay."


@dataclass(frozen=True)
class Parting:
    turn: int
    tool: str | None  # None for a reply
    arguments: str | None
    recorded: str | None  # None where there is no such step
    replayed: str | None


@dataclass(frozen=True)
class Replay:
    turns: int
    calls: int
    partings: list[Parting]
    skipped: list[str]  # the calls that need approval, by their tool
    crash: str | None  # the error of a tool or hook that stopped it
    outage: str | None  # a passing fault that did


class _RecordedModels(Models):
    """Any model gives the recorded replies in order, and a model-backed function its recorded result."""

    def __init__(self, replies: list[Reply], results: dict[str, str]) -> None:
        super().__init__(_RECORDED, connect=lambda _: self)
        self.left, self._results = deque(replies), results

    def get(self, name: str, *, within: Model | None = None, embeds: bool = False, **_: Any) -> Model:
        if embeds:
            raise Mistake(_SKIPPED)
        return super().get(_MODEL, within=within)

    def stream(self, request: Request) -> Generator[Text | Reply, None, None]:
        if RULES not in request.system:
            if not self.left:
                raise TurnLimitError(None)
            yield self.left.popleft()
        elif request.messages[0].text in self._results:
            yield Reply(self._results[request.messages[0].text])
        else:
            raise Mistake(_SKIPPED)


def replay(harness: Harness, steps: list[Step], replies: list[Reply] | None = None) -> Replay:
    """Tools really run, except those that need approval. `replies` are those from before any hook."""
    replies = replies or _replies(steps)
    models = _RecordedModels(replies, _results(steps))
    task = next((step.output for step in steps if step.kind == "user" and step.output), "")
    grades = deque(
        step for step in steps if step.kind == "grade" and step.parent is not None and step.name != FORM
    )

    def verify(agent: Harness, output: str, messages: list[Json]) -> Grade | None:
        """Graders are not run, since one may be a model. A recording that goes on was sent back."""
        if agent is not harness and not (grades and grades[0].agent and grades[0].input == output):
            return None
        may_pass = agent is not harness or not models.left
        if not grades:
            return None if may_pass else Grade(False)
        step = grades.popleft()
        verdict, _, feedback = (step.output or "").partition(" ")
        return Grade(may_pass and verdict == "Passed.", feedback, grader=step.name or "grader")

    assembly = Assembly(harness, lambda agent: partial(verify, agent), lambda _: Grade(False, _SKIPPED))
    loop = assembly.loop(models.get(_MODEL))
    loop.max_turns, loop.attempts = sys.maxsize, len(replies)
    os.environ["CLIMBER_REPLAY"] = "1"
    try:
        *_, stop = loop.run(task)
        # A run that was cut off may have been resumed.
        while isinstance(stop, Stop) and isinstance(stop.error, ModelError | FormError) and models.left:
            before = loop.turns
            *_, stop = loop.run(task)
            if loop.turns == before:
                break
    finally:
        del os.environ["CLIMBER_REPLAY"]
    assert isinstance(stop, Stop)
    if isinstance(stop.error, KeyboardInterrupt):
        raise stop.error
    replayed = to_steps(loop.state.flattened())
    error = (
        None
        if isinstance(stop.error, ModelError | FormError)
        else reports.explain(stop.error, harness.folder)
    )
    return Replay(
        stop.turns,
        sum(step.kind == "tool" for step in replayed),
        list(_partings(steps, replayed, stopped=error is not None)),
        [step.name or "" for step in replayed if _was_skipped(step)],
        None if reports.is_outage(stop) else error,
        error if reports.is_outage(stop) else None,
    )


def _replies(steps: list[Step]) -> list[Reply]:
    turns: list[tuple[Step, list[ToolCall]]] = []
    for step in steps:
        if step.kind == "model" or (step.kind == "tool" and not turns):
            turns.append((step if step.kind == "model" else Step("model"), []))
        if step.kind == "tool":
            turns[-1][1].append(ToolCall(step.call_id or "", step.name or "", step.input or ""))
    given = (
        (step, calls) for step, calls in turns if step.stop_reason != RELAYED and not _is_functions(step)
    )
    return [
        Reply(step.output or "", tuple(calls)) if calls else proposal_in(step.output or "")
        for step, calls in given
    ]


def _results(steps: list[Step]) -> dict[str, str]:
    """The last reply to each call of a model-backed function."""
    results, asked = {}, ""
    for before, step in pairwise(filter(_is_functions, steps)):
        if before.kind == "system":
            asked = step.output or ""
        elif step.kind == "model":
            results[asked] = step.output or ""
    return results


def _is_functions(step: Step) -> bool:
    return function_of(step.agent) is not None


def _partings(recorded: list[Step], replayed: list[Step], stopped: bool) -> Iterator[Parting]:
    """A hook may add or drop a step, so the two are aligned first."""
    old, new = (
        [step for step in steps if step.kind in ("model", "tool") and not _is_functions(step)]
        for steps in (recorded, replayed)
    )
    matcher = SequenceMatcher(None, list(map(_key, old)), list(map(_key, new)), autojunk=False)
    turn = 0
    for _, start, end, new_start, new_end in matcher.get_opcodes():
        if stopped and new_start == len(new):
            return
        for before, after in zip_longest(old[start:end], new[new_start:new_end]):
            step = after or before
            assert step
            turn += (before or step).kind == "model" and (before or step).stop_reason != RELAYED
            if _shown(before) != _shown(after) and not (after and _was_skipped(after)):
                tool = step.name if step.kind == "tool" else None
                yield Parting(turn, tool, step.input if tool else None, _shown(before), _shown(after))


def _key(step: Step) -> tuple[str | None, str]:
    return (step.name, step.input or "") if step.kind == "tool" else (None, step.output or "")


def _shown(step: Step | None) -> str | None:
    return None if step is None else step.output or ""


def _was_skipped(step: Step) -> bool:
    return step.kind == "tool" and _SKIPPED in (step.output or "")
