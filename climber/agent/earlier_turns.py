"""Lets a loop go on with a conversation whose earlier turns another process ran."""

from climber.agent.loop import Loop
from climber.domain.speakers import RELAYED
from climber.models.protocol import Message, ToolCall
from climber.models.sizes import clip
from climber.util.text import Json

_OWN_KEYS = {"role", "content", "tool_calls", "tool_call_id", "is_error", "grade", RELAYED}


def take_up(loop: Loop, messages: list[Json]) -> None:
    """`messages` are the loop's own transcript so far, and end with the user's new turn."""
    loop.state.transcript = list(messages)
    loop.state.messages = [_message(m, loop.longest_result) for m in messages if m.keys() <= _OWN_KEYS]


def _message(written: dict[str, Json], longest_result: int) -> Message:
    text = written["content"] or ""
    if written["role"] == "tool":
        failed = bool(written.get("is_error"))
        return Message("tool", clip(text, longest_result), call_id=written["tool_call_id"], is_error=failed)
    calls = (ToolCall(call["id"], **call["function"]) for call in written.get("tool_calls", ()))
    return Message(written["role"], text, tuple(calls))
