"""Rebuilds the request behind a recorded reply, with another version's prompt and tools in it.

`Rebuilder` is the way in, and says how to call it. It reads git, and `rendering` runs the user's command.
The other modules are pure. `texts` lists the strings of a file, and `templates` reads one as a template.
`matching` and `close_matching` find that in recorded text, and `locating` chooses among the matches.
`conversation` has the messages, `tool_sets` the tools, and `builder` joins them all.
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
