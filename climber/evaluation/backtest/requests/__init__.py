"""Rebuilds the request behind a recorded reply, with another version's prompt and tools in it.

`Rebuilder` is the way in, and says how to call it. It reads git, and leaves the rest to pure modules:
`texts` lists the strings of a file, `templates` reads one as a template, `matching` finds that in recorded
text, `locating` chooses among the matches, `conversation` has the messages, and `builder` joins them all.
"""

from climber.evaluation.backtest.requests.conversation import (
    call_positions,
    recorded_reply,
    reply_position,
    reply_positions,
)
from climber.evaluation.backtest.requests.reasons import RebuildError
from climber.evaluation.backtest.requests.rebuilder import Rebuilder

__all__ = [
    "RebuildError",
    "Rebuilder",
    "call_positions",
    "recorded_reply",
    "reply_position",
    "reply_positions",
]
