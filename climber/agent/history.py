"""Cuts a conversation to fit, keeping each tool call with its result."""

from collections.abc import Sequence

from msgspec.structs import replace

from climber.models.protocol import SOURCE, Message
from climber.models.sizes import clip_all, size
from climber.util.text import Json

_REMOVED = "[Removed to save room. Call the tool again if you need it.]"
_FRAMING = 40  # bytes for a role and the marks around a message or a call
_TARGET = 0.7  # cutting more than is needed lets the next turns reuse the provider's cache


def weight(messages: list[Message]) -> int:
    return sum(
        _FRAMING
        + size(message.text)
        + sum(_FRAMING + size(call.name) + size(call.arguments) for call in message.calls)
        + sum(size(block) for block in message.signed)
        for message in messages
    )


def unbound(signed: tuple[Json, ...]) -> tuple[Json, ...]:
    """The blocks that a provider still takes, and may insist on, once the conversation has changed."""
    return tuple(block for block in signed if SOURCE in block)


def handed_on(messages: Sequence[Message], *, has_tools: bool) -> list[Message]:
    """For another loop to go on from. Some providers refuse calls in a request that defines no tools."""
    if has_tools:
        return [replace(message, signed=unbound(message.signed)) for message in messages]
    return [
        Message("user", f"The call returned: {message.text}")
        if message.role == "tool"
        else Message(
            message.role,
            "\n".join([message.text, *(f"I call {c.name}({c.arguments})" for c in message.calls)]).strip(),
        )
        for message in messages
    ]


def as_turns(examples: Sequence[tuple[str, str]], limit: int) -> list[Message]:
    """As many as fit, the latest first: a correction is added at the end."""
    turns: list[Message] = []
    for asked, answer in reversed(examples):
        pair = [Message("user", asked), Message("assistant", answer)]
        if weight(pair) <= limit:
            turns[:0] = pair
            limit -= weight(pair)
    return turns


def fit(messages: list[Message], limit: int) -> list[Message]:
    """Old results go first, then old turns. The first message, which is the task, and the last turn stay."""
    if weight(messages) <= limit:
        return messages
    task, *rest = (replace(message, signed=unbound(message.signed)) for message in messages)
    turns: list[list[Message]] = []
    for message in rest:
        if message.role == "assistant" or not turns:
            turns.append([])
        turns[-1].append(message)
    excess = weight([task]) + sum(map(weight, turns)) - limit * _TARGET
    for turn in turns[:-1]:
        for at, message in enumerate(turn):
            if excess > 0 and message.role == "tool" and size(message.text) > len(_REMOVED):
                excess -= size(message.text) - len(_REMOVED)
                turn[at] = replace(message, text=_REMOVED)
    while excess > 0 and len(turns) > 1:
        excess -= weight(turns.pop(0))
    return _squeezed([task, *(message for turn in turns for message in turn)], limit)


def _squeezed(messages: list[Message], limit: int) -> list[Message]:
    if weight(messages) <= limit:
        return messages
    messages = [replace(m, calls=tuple(replace(call, arguments="{}") for call in m.calls)) for m in messages]
    if _bare(messages) > limit // 2:
        messages = [replace(message, signed=()) for message in messages]
    if _bare(messages) > limit // 2:
        messages = messages[:1]
    texts = clip_all([message.text for message in messages], limit - _bare(messages))
    return [replace(message, text=text) for message, text in zip(messages, texts, strict=True)]


def _bare(messages: list[Message]) -> int:
    return weight([replace(message, text="") for message in messages])
