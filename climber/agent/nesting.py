"""Loops within a loop: what shapes, sub-agents and model-backed functions are all made of.

An inner loop keeps its state inside that of the outer one, and uses up its turns, tokens and time. Whatever
stops it, such as a limit or a pause, stops the whole run. When the run is resumed, the code that started it
runs again: inner loops that had finished give their saved results, and the one that had not goes on.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from climber.agent.loop import Loop
from climber.agent.state import LoopState
from climber.agent.steps import Grade, Hook, Result, Step, Stop
from climber.agent.tools import Tool
from climber.domain.speakers import RELAYED
from climber.errors import ClimberError
from climber.models.model import Prompt
from climber.models.protocol import Reply, Retry, ToolCall
from climber.models.sizes import clip
from climber.util.text import Json, one_line

Answering = Generator[Step, None, str]  # takes steps, and ends with an answer

FORM = "form"  # the grader's name, where a reply is sent back because the code cannot read it

_OUTWARD = (ToolCall, Result, Retry)  # all that an outer loop sees of one that does not speak for it


class FormError(ClimberError):
    """The model keeps replying in a form that cannot be read."""


class Delegate(Tool):
    """A tool that is a loop of its own."""

    tools: Sequence[Tool]  # that loop's

    def carry_out(self, outer: Loop, key: str, call: ToolCall) -> Answering:
        """Keeps that loop's state in the outer one's, under `key`."""
        raise NotImplementedError


@dataclass(kw_only=True)
class NestedLoop(Loop):
    """A loop that may run inside others, and others inside it."""

    outers: Sequence[Loop] = ()
    shape: Callable[["NestedLoop"], Answering] | None = None  # answers in the model's place
    speaks: bool = True  # whether its replies are those of the outer loop's agent

    @classmethod
    def inside(
        cls, outer: Loop, state: LoopState, prompts: Sequence[str], *, speaks: bool = False, **own: Any
    ) -> Self:
        """`own` are the fields in which it differs from the outer loop. Its hooks come before that one's."""
        inherited = {
            "model": outer.model,
            "max_turns": outer.max_turns,
            "person": outer.person,
            "temperature": outer.temperature,
            "max_output_tokens": outer.max_output_tokens,
            # With one seed, two inner loops that are asked the same would always reply the same.
            "seed": None if outer.seed is None else outer.seed + _place(state, outer.state),
            "retry_wait": outer.retry_wait,
            "save": outer.save,
        }
        hooks = [*own.pop("hooks", ()), *(outer.hooks if speaks else map(_outward_only, outer.hooks))]
        state.prompts = state.prompts or list(filter(None, prompts))  # The trace keeps those of the start.
        state.tool_names = [tool.name for tool in own.get("tools", ())]
        system = "\n\n".join(filter(None, prompts))
        fields: dict[str, Any] = inherited | own | {"system": system, "hooks": hooks, "state": state}
        return cls(outers=outer._lineage(), speaks=speaks, **fields)

    def finish(self, task: Prompt) -> Answering:
        """Runs an inner loop to its end, unless it is there. Unlike `run`, it raises whatever stops it."""
        for step in self._steps(task):
            if self.speaks or isinstance(step, _OUTWARD):
                yield step
        if not self.speaks:  # Only hooks of its own see this.
            self._watched([Stop("done", self.state.output, self.turns)])
        state = self.state
        if state.grade and state.grade.grader == FORM:
            problem = state.grade.feedback
            state.failures, state.finished = 0, False  # so that a resumed run asks again
            state.tell(problem)
            raise FormError(
                f"The {state.agent} gave no reply that can be used, in {self.attempts} tries. {problem} "
                f'It said "{one_line(state.output)}".'
            )
        return state.output

    def give_up(self, error: Exception) -> list[Step]:
        """Ends it for good, with its own inner loops. Gives the results of the calls that this cuts off."""
        results = []
        while not self.state.finished:
            state = self.state.innermost
            state.running, state.delegated = state.running or state.delegated is not None, None
            results += self._abandon_calls(error)
            state.finished = True
        return self._watched(results)

    def _lineage(self) -> Sequence[Loop]:
        return (*self.outers, self)

    def _take_turn(self, task: Prompt) -> Iterator[Step]:
        if self.shape is None:
            yield from super()._take_turn(task)
            return
        if not self.state.transcript:
            half = self.room // 2
            self.state.tell(clip(task if isinstance(task, str) else task(half), half))
        self.state.add_reply(Reply((yield from self.shape(self))), **{RELAYED: True})
        self.save()

    def _use(self, tool: Tool, call: ToolCall) -> Answering:
        if not isinstance(tool, Delegate):
            return (yield from super()._use(tool, call))
        self.state.delegated = call
        return (yield from tool.carry_out(self, f"{len(self.state.transcript)} call", call))


def inner_state(outer: Loop, key: str, agent: str) -> LoopState:
    """The saved one under `key`, or a new one."""
    return outer.state.inner.setdefault(key, LoopState(agent=agent, at=len(outer.state.transcript)))


def readable(read: Callable[[str], object]) -> Callable[[str, list[Json]], Grade | None]:
    """A check that sends a reply back with the ValueError that `read` raises for it."""

    def verify(output: str, messages: list[Json]) -> Grade | None:
        try:
            read(output)
        except ValueError as error:
            return Grade(False, f"It cannot be used: {one_line(str(error), 500).rstrip('.')}.", grader=FORM)
        return None

    return verify


def every_tool(tools: Sequence[Tool]) -> Iterator[Tool]:
    """With those of sub-agents."""
    yield from tools
    for tool in tools:
        yield from every_tool(tool.tools) if isinstance(tool, Delegate) else ()


def _place(state: LoopState, outer: LoopState) -> int:
    return next((at for at, each in enumerate(outer.inner.values()) if each is state), 0)


def _outward_only(hook: Hook) -> Hook:
    return lambda step: hook(step) if isinstance(step, _OUTWARD) else None
