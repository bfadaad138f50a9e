"""A folder under agents/ is a harness that its parent calls as a tool."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from climber.agent import modules
from climber.agent.loop import UNSURE, Loop
from climber.agent.nesting import Answering, Delegate, NestedLoop, inner_state
from climber.agent.settings import FILE_NAME
from climber.agent.shapes.side_effects import calls_text
from climber.agent.state import LoopState
from climber.agent.steps import TurnLimitError
from climber.agent.tools import Mistake, Tool
from climber.errors import SetupError, SpendingCapError
from climber.models.protocol import ModelError, ToolCall
from climber.models.waiting import Stopped
from climber.util.text import one_line, read_text

FOLDER = "agents"


class SubAgent(Delegate):
    """`open_loop` builds its loop inside an outer one, on a state."""

    def __init__(
        self,
        name: str,
        folder: Path,
        system: str,
        tools: Sequence[Tool],
        open_loop: Callable[[Loop, LoopState], NestedLoop],
    ) -> None:
        def ask(
            task: Annotated[str, Field(description="All that it needs to know. It sees nothing else.")],
        ) -> None: ...

        described = folder / "description.md"
        ask.__doc__ = (described.exists() and read_text(described).strip()) or (
            f"Hands a task to an agent whose instructions begin: {one_line(system, 200)}"
        )
        try:
            super().__init__(ask, name=name, read_only=all(tool.read_only for tool in tools))
        except ValueError as error:
            raise SetupError(
                f"{FOLDER}/{name} cannot be a tool, since {error}. Rename that folder."
            ) from error
        self.tools, self._folder, self._open_loop = tools, folder, open_loop

    def carry_out(self, outer: Loop, key: str, call: ToolCall) -> Answering:
        """A limit of its own ends only this call. The run's limits, like all else, stop the run."""
        [task] = self.check(call.arguments)
        state = inner_state(outer, key, self.name)
        loop, began = self._open_loop(outer, state), time.monotonic() - state.seconds

        def note_use() -> None:
            state.spent, state.seconds = loop.model.spent, time.monotonic() - began

        def save() -> None:
            note_use()
            outer.save()

        loop.save = save
        try:
            with modules.imports_from(self._folder):
                answer = yield from loop.finish(str(task))
        except (TurnLimitError, SpendingCapError, Stopped, ModelError) as error:
            if not self._is_own(error, loop, outer):
                raise
            yield from loop.give_up(error)
            said = f"{self.name} reached a limit of its own before it answered."
            raise Mistake(f"{said} {UNSURE}\nIts calls were:\n{calls_text([state])}") from error
        finally:
            note_use()
        if state.grade and not state.grade.passed:
            raise Mistake(
                f"The answer of {self.name} failed its check. {state.grade.feedback}\n\nIt was: {answer}"
            )
        return answer

    def _is_own(self, error: Exception, loop: Loop, outer: Loop) -> bool:
        if isinstance(error, TurnLimitError):
            return error.loop is loop
        if isinstance(error, ModelError):
            return error.trouble == "cut_off" and loop.max_output_tokens != outer.max_output_tokens
        outer.model.patience.check()
        return isinstance(error, Stopped) or cap_setting(self._folder) in str(error)


def cap_setting(folder: Path) -> str:
    """What messages call a sub-agent's own cap on tokens or dollars."""
    return f"the cap in {folder / FILE_NAME}"


def folders_of(harness: Path) -> list[Path]:
    """Other folders there may be the harness's own Python packages."""
    found = sorted((harness / FOLDER).glob("*/"))
    return [folder for folder in found if (folder / "prompt.md").exists() or (folder / FILE_NAME).exists()]
