"""How a run went, in the words of a trace and of an agent's reply."""

from pathlib import Path

import msgspec

from climber.agent.loop import Loop
from climber.agent.modules import locate
from climber.agent.nesting import every_tool
from climber.agent.steps import Paused, Stop
from climber.agent.tools import Tool, is_passing
from climber.domain.speakers import OFFERED
from climber.errors import ClimberError
from climber.models import ModelError, Spend
from climber.models.faults import is_denial
from climber.models.protocol import MissingKeyError
from climber.util.text import Json, storable


def report(loop: Loop, stop: Stop, spent: Spend) -> dict[str, Json]:
    known: dict[str, Tool] = {}
    for tool in every_tool(loop.tools):
        known.setdefault(tool.name, tool)
    tools = [{"type": "function", "function": msgspec.structs.asdict(tool.spec)} for tool in known.values()]
    own = {OFFERED: [tool.name for tool in loop.tools]} if len(known) > len(loop.tools) else {}
    return {
        "output": stop.output,
        "stop_reason": stop.reason,
        "messages": [{"role": "system", "content": loop.system, **own}, *loop.state.flattened()],
        "tools": tools,
        "usage": {"input_tokens": spent.input_tokens, "output_tokens": spent.output_tokens},
        "cost_usd": spent.usd or None,
    }


def explain(error: BaseException | None, folder: Path) -> str | None:
    if error is None or isinstance(error, KeyboardInterrupt):
        return None
    return storable(str(error)) if isinstance(error, ClimberError | Paused) else locate(error, folder)


def is_outage(stop: Stop) -> bool:
    """Whether the run says nothing about the harness. A prompt too long for the model does say something."""
    if isinstance(stop.error, ModelError):
        return stop.error.trouble not in ("overflow", "refused", "cut_off")
    if stop.reason != "error" or stop.error is None:
        return False
    return is_passing(stop.error) or _is_providers_fault(stop.error)


def _is_providers_fault(error: BaseException) -> bool:
    """A tool or a hook may call a model too. From any other service, a 403 may be the agent's own doing."""
    if type(error).__module__.partition(".")[0] not in ("openai", "anthropic"):
        return isinstance(error, MissingKeyError)
    status = getattr(error, "status_code", None)
    in_mid_reply = status == 200 or type(error).__name__ == "APIError"
    return in_mid_reply or is_denial(status, str(error))
