"""Puts one run together from a harness: its tools, toolkits, sub-agents, shape and verification."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from climber.agent.loop import Loop, Verifier
from climber.agent.nesting import NestedLoop
from climber.agent.settings import FILE_NAME
from climber.agent.shapes import load_shape
from climber.agent.state import LoopState
from climber.agent.steps import Person
from climber.agent.subagents import SubAgent, cap_setting
from climber.agent.toolkits import open_toolkits
from climber.agent.tools import Tool
from climber.errors import SetupError
from climber.models import Model

if TYPE_CHECKING:
    from climber.agent.harness import Harness


@dataclass(frozen=True)
class Assembly:
    """It raises SetupError now, and not in the middle of a run, for whatever a sub-agent lacks."""

    top: "Harness"
    verifier_for: Callable[["Harness"], Verifier | None]
    person: Person | None = None

    def check(self) -> None:
        """All that can be known with no model."""
        self._fields(self.top, self._tools(self.top))

    def loop(self, model: Model) -> Loop:
        self._check_models(self.top, model)
        tools = self._tools(self.top)
        fields = self._fields(self.top, tools)
        return NestedLoop(model, self.top.system, tools, person=self.person, **fields)

    def _tools(self, harness: "Harness") -> list[Tool]:
        """Toolkits are made anew for each run, since they hold its workspace."""
        tools = [
            *harness.tools,
            *open_toolkits(harness.folder, harness.settings, self.top.folder, self.top.loaded_in),
        ]
        for name, agent in harness.agents.items():
            own = self._tools(agent)
            opening = partial(_inner_loop, agent, own, self._fields(agent, own))
            tools.append(SubAgent(name, agent.folder, agent.system, own, opening))
        _mark(harness, tools)
        return tools

    def _fields(self, harness: "Harness", tools: Sequence[Tool]) -> dict[str, Any]:
        """Those that a loop has from its harness, whether or not that is a sub-agent."""
        settings = harness.settings
        fields = {
            "hooks": harness.hooks,
            "max_turns": settings.max_turns,
            "verify": self.verifier_for(harness),
            "attempts": settings.verify and settings.verify.attempts,
            "examples": harness.examples,
            "schema": harness.schema and harness.schema.value,
            "shape": load_shape(harness.folder, settings, tools),
            "temperature": settings.temperature,
            # A call is made only if its longest reply fits under the cap.
            "max_output_tokens": settings.max_tokens and max(settings.max_tokens // 4, 1),
        }
        return {name: value for name, value in fields.items() if value is not None}

    def _check_models(self, harness: "Harness", model: Model) -> None:
        if harness.settings.memory.model and "memory" in harness.settings.toolkits:
            model.catalog.get(harness.settings.memory.model, within=model)
        if (verify := harness.settings.verify) and verify.kind == "rubric" and verify.model:
            model.catalog.get(verify.model, within=model)
        for agent in harness.agents.values():
            self._check_models(agent, _inner_model(agent, model))


def _inner_loop(
    agent: "Harness", tools: Sequence[Tool], fields: dict[str, Any], outer: Loop, state: LoopState
) -> NestedLoop:
    model = _inner_model(agent, outer.model, state.seconds)
    model.accounts[0].spent = state.spent
    loop = NestedLoop.inside(outer, state, [agent.system], model=model, tools=tools, **fields)
    longest = filter(None, (loop.max_output_tokens, outer.max_output_tokens))
    loop.max_output_tokens = min(longest, default=None)
    return loop


def _inner_model(agent: "Harness", outer: Model, seconds_used: float = 0) -> Model:
    settings = agent.settings
    name, *others = [settings.model] if settings.model else [endpoint.name for endpoint in outer.chain]
    return outer.catalog.get(
        name,
        fallback=[*settings.fallback, *others],
        max_usd=settings.max_cost,
        max_tokens=settings.max_tokens,
        cap_setting=cap_setting(agent.folder),
        seconds=(settings.timeout or math.inf) - seconds_used,
        within=outer,
    )


def _mark(harness: "Harness", tools: list[Tool]) -> None:
    """Sets what the settings say of each tool."""
    folder = harness.folder
    by_name = {tool.name: tool for tool in tools}
    if twice := [tool.name for tool in tools if by_name[tool.name] is not tool]:
        raise SetupError(
            f'{folder} has two tools called "{twice[0]}", in tools.py, its toolkits or agents/. Rename one.'
        )
    for mark in ("needs_approval", "read_only"):
        for name in getattr(harness.settings, mark):
            if name not in by_name:
                raise SetupError(
                    f'{mark} names "{name}", which is not in {folder / "tools.py"}. '
                    f"The tools are: {', '.join(by_name) or 'none'}."
                )
            if mark == "read_only" and name in harness.agents and not by_name[name].read_only:
                raise SetupError(
                    f'read_only names the sub-agent "{name}". It is read-only once all of its tools are, '
                    f"so mark those in its own {FILE_NAME}."
                )
            setattr(by_name[name], mark, True)
