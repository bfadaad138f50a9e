"""What the model had been shown before one of its replies, and that reply, from a run's steps."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from climber.domain.run import Run, Step
from climber.domain.speakers import is_handoff
from climber.evaluation.backtest.requests.reasons import RebuildError
from climber.models.protocol import Message, Reply, ToolCall

_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")  # what both Anthropic and OpenAI accept


class Shown(NamedTuple):
    system: list[str]
    messages: list[Message]


def reply_position(run: Run, position: int) -> int | None:
    """The model's reply that a step is, or that made the call. None for any other step."""
    steps = run.steps
    if not 0 <= position < len(steps) or steps[position].kind not in ("model", "tool"):
        return None
    return position if steps[position].kind == "model" else _turn_of(steps, position)


def reply_positions(run: Run) -> list[int]:
    """Every step at which the model could be asked again. A call that failed has no reply to compare with."""
    found = {reply_position(run, at) for at, step in enumerate(run.steps) if step.kind == "tool"}
    found |= {
        at for at, step in enumerate(run.steps) if step.kind == "model" and step.output and not step.is_error
    }
    return sorted(at for at in found if at is not None)


def call_positions(run: Run, position: int) -> list[int]:
    """The tool steps of the reply at a position."""
    later = range(position, len(run.steps))
    return [at for at in later if run.steps[at].kind == "tool" and _turn_of(run.steps, at) == position]


def recorded_reply(run: Run, position: int) -> Reply:
    step = run.steps[position]
    calls = tuple(_call(run.steps[at], at, set()) for at in call_positions(run, position))
    return Reply((step.output or "") if step.kind == "model" else "", calls)


def shown_before(run: Run, position: int) -> Shown:
    """Each call is followed by its result. Ids are those recorded, unless a provider would refuse them."""
    steps = [step.original() for step in run.steps[: position + 1]]
    threads = _threads(steps)
    own = [at for at in range(position) if threads[at] == threads[position] and steps[at].kind != "grade"]
    turns: dict[int, list[int]] = {}
    for at in own:
        turns.setdefault(_turn_of(steps, at) if steps[at].kind == "tool" else at, []).append(at)
    system = _system(steps, own, position)
    messages: list[Message] = []
    ids: set[str] = set()
    for start, members in turns.items():
        step = steps[start]
        calls = {at: _call(steps[at], at, ids) for at in members if steps[at].kind == "tool"}
        if step.kind == "user" or (step.kind == "system" and start not in system.instructions):
            messages.append(Message("user", step.output or ""))
        elif step.kind != "system" and (calls or (step.output and not step.is_error)):
            text = step.output if step.kind == "model" else None
            messages.append(Message("assistant", text or "", tuple(calls.values())))
            messages += [_result(steps[at], call) for at, call in calls.items()]
    if not messages:
        raise RebuildError("the trace does not hold the messages that the model was sent.")
    return Shown([steps[at].output or "" for at in system.current], messages)


def _turn_of(steps: Sequence[Step], position: int) -> int:
    """A call that no recorded reply made stands for that reply itself."""
    parent = steps[position].parent
    is_reply = parent is not None and 0 <= parent < position and steps[parent].original().kind == "model"
    return parent if parent is not None and is_reply else position


def _threads(steps: list[Step]) -> list[tuple[int, str | None] | None]:
    """For each step, the tool call inside which it ran. Nothing outside that call saw it."""
    threads: list[tuple[int, str | None] | None] = []
    for at, step in enumerate(steps):
        if step.parent is None or not 0 <= step.parent < at:
            threads.append(None)
        elif steps[step.parent].kind == "tool" and not is_handoff(steps[step.parent]):
            threads.append((step.parent, None))
        else:
            threads.append(threads[step.parent])
    return threads


class _SystemSteps(NamedTuple):
    current: list[int]
    instructions: set[int]  # those, and the ones that they replaced


def _system(steps: list[Step], own: list[int], position: int) -> _SystemSteps:
    current = [at for at in own if steps[at].kind == "system"]
    return _SystemSteps(current, set(current))


def _call(step: Step, position: int, taken: set[str]) -> ToolCall:
    call_id = step.call_id or ""
    if call_id in taken or not _CALL_ID.fullmatch(call_id):
        call_id = f"call_at_{position}"
    taken.add(call_id)
    return ToolCall(call_id, step.name or "", step.input or "{}")


def _result(step: Step, call: ToolCall) -> Message:
    if not step.name:
        raise RebuildError("the trace holds a tool's result without the call that asked for it.")
    if step.output is None and not is_handoff(step):
        raise RebuildError("the trace lacks the result of an earlier tool call.")
    return Message("tool", step.output or "", call_id=call.id, is_error=step.is_error)
