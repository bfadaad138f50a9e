"""Keeps a second try from repeating, unawares, what the first one did."""

from collections.abc import Iterable, Sequence

from climber.agent.loop import UNSURE
from climber.agent.nesting import every_tool
from climber.agent.state import LoopState
from climber.agent.steps import Hook, Step, Veto
from climber.agent.tools import Tool
from climber.domain import run
from climber.domain.messages import to_steps
from climber.domain.speakers import REPEAT_WARNING
from climber.models.protocol import ToolCall
from climber.util.text import one_line
from climber.util.values import as_dict


class SideEffects:
    def __init__(self, tools: Sequence[Tool]) -> None:
        known = list(every_tool(tools))
        self._writing = {tool.name for tool in known if not tool.read_only}
        self._earlier: list[LoopState] = []
        self._later: list[LoopState] = []

    def note(self, earlier: Sequence[LoopState]) -> None:
        """These are the loops whose calls are not to be repeated unawares."""
        self._earlier, self._later = list(earlier), []

    def guard(self, state: LoopState) -> Hook:
        """For a later loop. It turns such a call away once, and lets it through if the model insists."""
        self._later.append(state)

        def warn(step: Step) -> None:
            if not (isinstance(step, ToolCall) and step.name in self._writing and self._earlier):
                return
            asked = state.innermost.waiting[0]  # as transcripts have it, before any hook rewrote it
            done = [call for call in _like(asked, _steps(self._earlier)) if _may_have_acted(call)]
            later = _steps(self._later)
            replied = max(at for at, each in enumerate(later) if each.kind == "model")
            if done and not any(REPEAT_WARNING in (c.output or "") for c in _like(asked, later[:replied])):
                raise Veto(
                    f"{REPEAT_WARNING}, with the result: {one_line(done[-1].output, 1000)}\n"
                    "Call it again only if it has to take effect a second time."
                )

        return warn


def calls_text(states: Sequence[LoopState]) -> str:
    calls = (step for step in _steps(states) if step.kind == "tool")
    return "\n".join(f"{c.name}({c.input}) -> {one_line(c.output or '', 2000)}" for c in calls) or "None."


def _steps(states: Iterable[LoopState]) -> list[run.Step]:
    return [step for state in states for step in to_steps(state.flattened())]


def _like(call: ToolCall, steps: Iterable[run.Step]) -> list[run.Step]:
    return [s for s in steps if s.kind == "tool" and (s.name, as_dict(s.input)) == (call.name, call.readable)]


def _may_have_acted(call: run.Step) -> bool:
    return not call.is_error or UNSURE in (call.output or "") or "was withheld" in (call.output or "")
