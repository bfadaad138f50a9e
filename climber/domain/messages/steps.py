"""Messages to steps, and steps back to OpenAI's chat form."""

from collections.abc import Callable, Iterable
from itertools import groupby

import msgspec
from msgspec.structs import replace

from climber.domain.messages.failures import is_error_text
from climber.domain.messages.plain import plain_steps
from climber.domain.messages.reading import read_messages
from climber.domain.messages.records import UNIQUE_CALL_IDS, ChatCall, ChatMessage, ChatResult
from climber.domain.run import Shown, Step
from climber.domain.speakers import ADVISORY, AGENT_PATH, DISCARDED, OFFERED, REPLY_MARKS, link_handoffs
from climber.util.text import Json, as_text
from climber.util.values import as_str, dig

DescribeReply = Callable[[Step, dict[str, Json]], None]

_DEEPEST = 50  # agents within agents


def to_steps(messages: list[Json]) -> list[Step]:
    """Raises ValueError, naming the message, where one is in no form that the reader knows."""
    return plain_steps(messages) or steps_of(read_messages(messages))


def steps_of(
    messages: Iterable[ChatMessage], describe: DescribeReply | None = None, depth: int = 0
) -> list[Step]:
    """`describe` gets each reply with the message that it was written as."""
    inner: list[ChatMessage] = []  # of agents that this one has set to work, until it goes on itself
    steps: list[Step] = []
    waiting: list[Step] = []
    reply: int | None = None  # the model step that may take further items
    named, shown = False, None
    made: set[str | None] = set()  # the ids of the calls so far
    for message in messages:
        if message.fields and AGENT_PATH in message.fields and _path(message)[depth:]:
            inner.append(message)
            continue
        if inner:
            _nest(inner, steps, waiting, describe, depth)
        if message.role != "model":
            if message.role == "system" and isinstance(names := dig(message.fields, OFFERED), list):
                shown = msgspec.json.encode(Shown(tools=list(map(as_text, names)))).decode()
            for result in message.results:
                _answer(result, steps, waiting, message.fields)
            if message.role != "tool" and (message.text or not message.results):
                steps.append(Step(message.role, None, None, message.text))
            reply = None
            continue
        if reply is None or not message.is_item or message.text:
            if message.calls and message.calls[0].id in made and _is_rewritten(message, steps, waiting):
                continue
            reply = len(steps)
            steps.append(step := Step("model", None, None, message.text))
            step.shown = shown
            if message.agent:
                step.agent, named = message.agent, True
            if describe and message.fields:
                describe(step, message.fields)
            if message.fields:
                marks = (mark for mark in REPLY_MARKS if message.fields.get(mark) is True)
                step.stop_reason = next(marks, step.stop_reason)
        if message.calls:
            start, agent = len(steps), steps[reply].agent
            for call in message.calls:
                if not (waiting and _is_among(call, waiting)):
                    steps.append(step := Step("tool", call.name, call.arguments, None, False, reply, call.id))
                    step.agent = agent
                    made.add(call.id)
            at = sum(step.parent == reply for step in waiting) if waiting else 0
            waiting[at:at] = steps[start:]
        elif message.fields and "grade" in message.fields and isinstance(message.fields["grade"], dict):
            steps.append(_grade(message.fields["grade"], message.text, reply))
        for result in message.results:
            _answer(result, steps, waiting)
    if named:
        link_handoffs(steps)
    if inner:
        _nest(inner, steps, waiting, describe, depth)
    return steps


def _path(message: ChatMessage) -> list[str]:
    path = message.fields[AGENT_PATH]
    return list(map(as_text, path[:_DEEPEST])) if isinstance(path, list) else []


def _nest(
    inner: list[ChatMessage],
    steps: list[Step],
    waiting: list[Step],
    describe: DescribeReply | None,
    depth: int,
) -> None:
    """Moves `inner` to the steps: under the call that waits for its result, or else the latest request."""
    own = [at for at, step in enumerate(steps) if step.parent is None]
    causes = [at for at, step in enumerate(steps) if waiting and step is waiting[0]]
    causes = causes or [at for at in own if steps[at].kind == "user"] or own
    for path, group in groupby(inner, lambda message: _path(message)[: depth + 1]):
        start = len(steps)
        for step in steps_of(group, describe, depth + 1):
            step.parent = max(causes, default=None) if step.parent is None else start + step.parent
            step.agent = step.agent or "/".join(path)
            steps.append(step)
    inner.clear()


def to_messages(steps: list[Step]) -> list[Json]:
    """History is among them, as the messages that it was."""
    messages: list[Json] = []
    turn: Json = None
    for position, step in enumerate(map(Step.original, steps)):
        if step.kind == "tool":
            if turn is None:
                messages.append(turn := {"role": "assistant", "content": None})
            call_id = step.call_id or f"call_{position}"
            function = {"name": step.name, "arguments": step.input}
            turn.setdefault("tool_calls", []).append(
                {"id": call_id, "type": "function", "function": function}
            )
            if step.output is not None:
                messages.append({"role": "tool", "tool_call_id": call_id, "content": step.output})
                if step.is_error and not is_error_text(step.output):
                    messages[-1]["is_error"] = True
        elif step.kind == "model":
            messages.append(turn := {"role": "assistant", "content": step.output})
            if step.stop_reason in (DISCARDED, ADVISORY):
                turn[step.stop_reason] = True
        elif step.kind != "grade":
            messages.append({"role": step.kind, "content": step.output})
            turn = None
    return messages


def _is_rewritten(message: ChatMessage, steps: list[Step], waiting: list[Step]) -> bool:
    """Whether it only writes a reply's calls again. That reply then gets its text, if it had none."""
    if waiting and all(_is_among(call, waiting) for call in message.calls):
        reply = steps[waiting[0].parent or 0]
        reply.output = reply.output or message.text
        return message.text in (None, reply.output)
    if not (message.calls[0].id or "").startswith(UNIQUE_CALL_IDS):
        return False
    return all(_is_among(call, steps) for call in message.calls)


def _is_among(call: ChatCall, steps: list[Step]) -> bool:
    """A call that is written again before its result has come is a copy."""
    if not call.id or call.arguments is None:
        return False
    return any((s.call_id, s.name, s.input) == (call.id, call.name, call.arguments) for s in steps)


def _grade(grade: dict[str, Json], answer: str | None, parent: int) -> Step:
    verdict = "Passed." if grade.get("passed") else "Failed."
    said = f"{verdict} {as_text(grade.get('feedback') or '')}".strip()
    return Step("grade", as_str(grade.get("grader")), answer, said, parent=parent)


def _answer(result: ChatResult, steps: list[Step], waiting: list[Step], fields: Json = None) -> None:
    """Call ids may repeat within a run, so a result goes to the latest turn that still waits for it."""
    for at, step in enumerate(waiting):
        if step.call_id == result.id if result.id and step.call_id else result.name in (None, step.name):
            del waiting[at]
            break
    else:
        if result.id and any(s.call_id == result.id and s.output == result.text for s in steps):
            return  # it was written twice
        if result.id and result.id == dig(fields, "id"):  # that was the message's own id, and not its call's
            _answer(replace(result, id=None), steps, waiting)
            return
        steps.append(step := Step("tool", result.name, call_id=result.id))
    step.output = result.text
    step.is_error = is_error_text(result.text) if result.failed is None else result.failed
