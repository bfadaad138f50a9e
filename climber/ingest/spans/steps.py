"""A trace as a transcript: each reply, then its calls, then any sub-agent that ran inside one of them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from climber.domain.messages import is_error_text
from climber.domain.messages.finding import reply_messages, request_messages
from climber.domain.messages.payloads import unwrapped
from climber.domain.messages.records import ChatMessage
from climber.domain.run import Step
from climber.ingest.spans.conversation import Conversation, ConversationEntry
from climber.ingest.spans.operation import Operation
from climber.ingest.spans.shown import note_requests, tool_names
from climber.ingest.spans.speakers import Speakers
from climber.ingest.spans.trace import Trace, covers, interval


class TraceSteps(NamedTuple):
    steps: list[Step]
    replies: list[Step]  # those that the user may have seen: not history, and from inside no tool call


def trace_steps(trace: Trace) -> TraceSteps:
    inside: defaultdict[str | None, list[Operation]] = defaultdict(list)
    for operation in trace.operations:
        caller = trace.caller(operation)
        inside[caller.id if caller else None].append(operation)
    steps: list[Step] = []
    speakers, outermost = Speakers(trace), _converse(trace, inside[None])
    conversations, positions = [outermost], dict[ConversationEntry, int]()
    # A stack, not recursion: sub-agents may nest to any depth.
    pending: list[tuple[ConversationEntry, int | None]] = [(entry, None) for entry in reversed(outermost)]
    while pending:
        entry, entry_parent = pending.pop()
        positions |= {one: at for at, one in enumerate((entry, *entry.calls), len(steps))}
        placed = list(_place(entry, entry_parent, steps, speakers))
        for span, position in reversed(placed):
            # What else runs inside a tool, such as a retriever, is no conversation.
            nested = inside.pop(span.id, [])
            if any(operation.kind in ("model", "tool", "agent") for operation in nested):
                conversations.append(_converse(trace, nested))
                pending += [(e, position) for e in reversed(conversations[-1])]
    all_tools = {name for op in trace.operations if op.kind == "model" for name in tool_names(op)}
    for conversation in conversations:
        note_requests(conversation, positions, steps, all_tools)
    return TraceSteps(steps, [e.step for e in outermost if e.step.kind == "model" and not e.is_history])


def enclosing(trace: Trace, operations: list[Operation]) -> list[Operation]:
    """Those that last through all the calls among them, outermost first. Times outlive lost parents."""
    calls = [operation for operation in operations if operation.kind in ("model", "tool")]
    around = [
        operation
        for operation in operations
        if operation.kind == "trace"
        or (operation.kind in ("agent", "chain") and all(covers(operation, call) for call in calls))
    ]
    return sorted(around, key=lambda op: (op.kind != "trace", trace.depth[op.id], op.kind != "agent"))


def _place(
    entry: ConversationEntry, parent: int | None, steps: list[Step], speakers: Speakers
) -> Iterator[tuple[Operation, int]]:
    """Appends a message and its calls, and gives each tool span with the position of its step."""
    position, source = len(steps), entry.span or entry.during
    if source and parent is None:
        parent = speakers.parent_of(source)
    if source and entry.step.kind in ("model", "tool") and not entry.is_history:
        entry.step.agent = speakers.name_of(source, entry.step.agent)
    for placed in (entry, *entry.calls):
        step, span = placed.step, placed.span
        step.parent, step.agent = parent if placed is entry else position, entry.step.agent
        if step.kind == "tool":
            if span and step.output is None:
                step.output = span.error or ("" if span.ended_at else None)
            step.is_error |= is_error_text(step.output)
        steps.append(step.as_history() if placed.is_history else step)
        if span and step.kind == "tool":
            yield span, len(steps) - 1
    if source:
        speakers.note(source, len(steps) - 1)


def _converse(trace: Trace, operations: list[Operation]) -> list[ConversationEntry]:
    conversation = Conversation()
    requests = {op.id: request_messages(op.input, op.system) for op in operations if op.kind == "model"}
    around = enclosing(trace, operations)
    replies: list[ChatMessage] = []
    roles = {message.role for messages in requests.values() for message in messages}
    if "system" not in roles:
        conversation.hear(request_messages(None, next((op.system for op in around if op.system), None)))
    if "user" not in roles:
        asked = next((op for op in around if op.input is not None), None)
        conversation.hear(request_messages(unwrapped(asked.input), asked.system) if asked else [])
    if not requests:
        conversation.begin()
        replies = next((reply_messages(op.output) for op in around if op.output is not None), [])
        # Where an agent's span holds its whole conversation, its tool spans belong to the calls in it.
        if any(message.calls for message in replies):
            conversation.hear(replies)
            replies = []
    # With times cut to milliseconds, calls can tie: the shorter history is then the earlier call.
    ordered = sorted(
        operations, key=lambda op: (interval(op), op.kind != "model", len(requests.get(op.id, ())))
    )
    first_call = next((op for op in ordered if op.kind in ("model", "tool")), None)
    for operation in ordered:
        conversation.reading = operation
        if operation.kind == "model":
            conversation.hear(requests[operation.id])
            if operation is first_call:
                conversation.begin()
            conversation.reply(operation, reply_messages(operation.output))
        elif operation.kind != "trace" and operation.name:
            conversation.run(operation)
    conversation.reading = None
    conversation.hear(replies)
    return conversation.entries
