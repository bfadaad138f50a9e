"""What the model had been sent before one of its replies, and that reply, from a run's steps."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from climber.domain.messages.payloads import MEDIA
from climber.domain.run import Run, Shown, Step
from climber.domain.speakers import RELAYED, is_handoff, of_subagents
from climber.evaluation.backtest.requests.reasons import RebuildError
from climber.evaluation.backtest.requests.tools import ToolFields, recorded_tools
from climber.models.protocol import Message, Reply, ToolCall

_MEDIA = frozenset(MEDIA.values())
_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")  # what both Anthropic and OpenAI accept


class RecordedRequest(NamedTuple):
    system: list[str]
    messages: list[Message]
    tools: dict[str, ToolFields]
    is_nested: bool  # it is a sub-agent's, made inside a tool call


def reply_position(run: Run, position: int) -> int | None:
    """The model's reply that a step is, or that made the call. None for any other step."""
    steps = run.steps
    if not 0 <= position < len(steps) or steps[position].kind not in ("model", "tool"):
        return None
    return _turn_of(steps, position)


def reply_positions(run: Run) -> list[int]:
    """Every step at which the model could be asked again. A call that failed has no reply to compare with."""
    spoken = (at for at, step in enumerate(run.steps) if step.kind == "tool" or _is_said(step))
    return sorted({_turn_of(run.steps, at) for at in spoken})


def call_positions(run: Run, position: int) -> list[int]:
    """The tool steps of the reply at a position."""
    later = range(position, len(run.steps))
    return [at for at in later if run.steps[at].kind == "tool" and _turn_of(run.steps, at) == position]


def recorded_reply(run: Run, position: int) -> Reply:
    step = run.steps[position]
    calls = tuple(_call(run.steps[at], at, set()) for at in call_positions(run, position))
    return Reply((step.output or "") if step.kind == "model" else "", calls)


def recorded_request(run: Run, position: int) -> RecordedRequest:
    """Each call is followed by its result. Ids are those recorded, unless a provider would refuse them."""
    steps = [step.original() for step in run.steps]
    if any(step.stop_reason == RELAYED for step in steps):
        raise RebuildError("the run had a shape, and its trace does not say what each role was sent.")
    shown = msgspec.json.decode(noted, type=Shown) if (noted := steps[position].shown) else Shown()
    sent = _in_sight(steps, position) if shown.steps is None else shown.steps
    # Instructions that come before the first reply are the system prompt, even after the user's first words.
    first_reply = next((n for n, at in enumerate(sent) if steps[at].kind in ("model", "tool")), len(sent))
    system = [at for at in sent[:first_reply] if steps[at].kind == "system"]
    turns: dict[int, list[int]] = {}
    for at in (at for at in sent if at not in system):
        turns.setdefault(_turn_of(steps, at), []).append(at)
    messages: list[Message] = []
    ids: set[str] = set()
    for start, members in turns.items():
        step = steps[start]
        calls = {at: _call(steps[at], at, ids) for at in members if steps[at].kind == "tool"}
        text = step.output if start in members and _is_said(step) else None
        if step.kind in ("user", "system"):
            messages.append(Message("user" if step.kind == "user" else "system", step.output or ""))
        elif calls or text:
            messages.append(Message("assistant", text or "", tuple(calls.values())))
            messages += [_result(steps[at], call) for at, call in calls.items()]
    if not messages:
        raise RebuildError("the trace does not hold the messages that the model was sent.")
    if any(not _MEDIA.isdisjoint(m.text.split("\n")) for m in messages if m.role == "user"):
        raise RebuildError("the user sent an image, a sound or a file, and traces are stored without those.")
    tools, is_nested = recorded_tools(run.tools), list(of_subagents(steps))[position]
    offered = tools if shown.tools is None else {name: tools[name] for name in shown.tools if name in tools}
    return RecordedRequest([steps[at].output or "" for at in system], messages, offered, is_nested)


def _is_said(step: Step) -> bool:
    return step.kind == "model" and bool(step.output) and not step.is_error


def _turn_of(steps: Sequence[Step], position: int) -> int:
    """The reply that made a call. A call that no recorded reply made stands for that reply itself."""
    parent = steps[position].parent
    if steps[position].kind != "tool" or parent is None or not 0 <= parent < position:
        return position
    return parent if steps[parent].kind == "model" else position


def _in_sight(steps: list[Step], position: int) -> list[int]:
    """The earlier steps of the same conversation. An agent that took it over has its own instructions."""
    threads: list[int | None] = []  # for each step, the tool call inside which it ran
    for at, step in enumerate(steps[: position + 1]):
        if step.parent is None or not 0 <= step.parent < at:
            threads.append(None)
        else:
            is_inside = steps[step.parent].kind == "tool" and not is_handoff(steps[step.parent])
            threads.append(step.parent if is_inside else threads[step.parent])
    own = [at for at in range(position + 1) if threads[at] == threads[position] and steps[at].kind != "grade"]
    instructions: dict[str | None, list[int]] = {}  # the system messages before each agent's first reply
    waiting: list[int] = []
    for at in own:
        if steps[at].kind == "system":
            waiting.append(at)
        elif steps[at].kind == "model" or at == position:
            if waiting and not (instructions and steps[at].agent is None):
                instructions.setdefault(steps[at].agent, waiting)
            waiting = []
    if len(instructions) < 2:
        return own[:-1]
    current = instructions.get(steps[position].agent) or next(reversed(instructions.values()))
    return [*current, *(at for at in own[:-1] if not any(at in each for each in instructions.values()))]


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
