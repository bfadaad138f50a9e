"""An agent's loop, and the harness folder that it can run from. See docs/harness.md."""

from climber.agent.functions import model_function
from climber.agent.harness import Harness, open_model
from climber.agent.loop import Loop
from climber.agent.steps import Grade, Result, Step, Stop, Veto, replace
from climber.agent.tools import Mistake, Tool
from climber.models.protocol import Reply, Retry, Text, ToolCall

__all__ = [
    "Grade",
    "Harness",
    "Loop",
    "Mistake",
    "Reply",
    "Result",
    "Retry",
    "Step",
    "Stop",
    "Text",
    "Tool",
    "ToolCall",
    "Veto",
    "model_function",
    "open_model",
    "replace",
]
