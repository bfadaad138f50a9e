"""The shapes of a run, beside the plain loop. Each is a function of `Roles`. See docs/shapes.md."""

from collections.abc import Callable, Sequence
from pathlib import Path

from climber.agent.nesting import Answering, NestedLoop
from climber.agent.settings import RunSettings
from climber.agent.shapes import debate, plan, reflect, states, tree
from climber.agent.shapes.prompt_files import read_prompts
from climber.agent.shapes.roles import Roles
from climber.agent.tools import Tool

_SHAPES: dict[str, Callable[[Roles], Answering]] = {
    "plan": plan.answer,
    "reflect": reflect.answer,
    "tree": tree.answer,
    "debate": debate.answer,
    "states": states.answer,
}


def load_shape(
    folder: Path, settings: RunSettings, tools: Sequence[Tool]
) -> Callable[[NestedLoop], Answering] | None:
    """None for `react`, which is the loop itself."""
    if settings.shape == "react":
        return None
    if settings.shape == "states":
        states.check_tools(folder, settings, tools)
    prompts = read_prompts(folder, settings)
    return lambda loop: _SHAPES[settings.shape](Roles(loop, settings, prompts))
