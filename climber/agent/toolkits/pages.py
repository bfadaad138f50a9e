"""A long text in parts, each of which fits in a tool's result."""

from climber.agent import current
from climber.agent.state import LONGEST_RESULT
from climber.agent.tools import Mistake

_NOTE = 100  # bytes, for the line that says where to go on


def page_of(text: str, offset: int) -> str:
    if not 0 <= offset <= len(text):
        raise Mistake(f"The offset must be from 0 to {len(text)}.")
    loop = current.caller()
    limit = (loop.longest_result if loop else LONGEST_RESULT) - _NOTE
    part = text[offset : offset + limit].encode(errors="replace")[:limit].decode(errors="ignore")
    end = offset + len(part)
    return part + f"\n[{len(text) - end:,} more characters. Call again with offset={end}.]" * (
        end < len(text)
    )
