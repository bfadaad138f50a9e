"""`code`: Python and shell commands, in the workspace and under the project's sandbox."""

import os
import shutil
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from climber.agent import current
from climber.agent.settings import CodeSettings
from climber.agent.state import LONGEST_RESULT
from climber.agent.tools import Mistake, Tool
from climber.config import AgentSettings, load_config
from climber.errors import SetupError
from climber.models.sizes import clip_all
from climber.models.waiting import Patience
from climber.processes import Children
from climber.processes.programs import ROLLOUT_ENV
from climber.processes.sandbox import Sandbox
from climber.util.text import storable

_FRAME = 200  # bytes, for the words around what was printed


class Confinement(NamedTuple):
    settings: AgentSettings
    project: Path


def sandbox_for(folder: Path, loaded_in: Path) -> Confinement | None:
    """`[agent] sandbox`, from the climber.toml above the harness, or else from one above `loaded_in`."""
    if ROLLOUT_ENV.items() <= os.environ.items():  # The whole harness is in it already.
        return None
    for config in map(load_config, (folder, loaded_in)):
        if (agent := config.settings.agent) and agent.sandbox:
            program = "bwrap" if agent.sandbox == "bubblewrap" else agent.sandbox[0]
            if "/" not in program and not shutil.which(program):
                raise SetupError(
                    f'[agent] sandbox: "{program}" is not on PATH. Install it, or give its path.'
                )
            return Confinement(agent, config.root)
    return None


class CodeTools:
    def __init__(self, workspace: Path, settings: CodeSettings, sandbox: Confinement | None) -> None:
        self._workspace, self._settings, self._sandbox = workspace, settings, sandbox

    def tools(self) -> list[Tool]:
        functions = (self.run_python, self.run_shell)
        return [Tool(function, needs_approval=self._settings.needs_approval) for function in functions]

    def run_python(self, code: str) -> str:
        """Runs a Python program in the workspace, and gives what it prints. Only files last between calls."""
        is_elsewhere = self._sandbox and self._sandbox.settings.sandbox != "bubblewrap"  # as in a container
        python = self._settings.python or ("python3" if is_elsewhere else sys.executable)
        return self._run([python, "-"], storable(code).encode())

    def run_shell(self, command: str) -> str:
        """Runs an `sh` command in the workspace, and gives what it prints. Only files last between calls."""
        return self._run(["sh", "-c", storable(command)], b"")

    def _run(self, command: list[str], data: bytes) -> str:
        loop = current.caller()
        named = loop.model.catalog.key_variables if loop else []
        # What it prints goes into the trace, so it gets no provider's key to print.
        variables = {name: "" for name in os.environ if name.endswith("_API_KEY") or name in named}
        variables["GIT_CEILING_DIRECTORIES"] = os.environ.get("GIT_CEILING_DIRECTORIES", "")
        patience = loop.model.patience if loop else Patience()
        timeout = min(self._settings.timeout, patience.deadline - time.monotonic())
        with closing(Children()) as children, tempfile.TemporaryDirectory() as scratch:
            ended = children.run(
                self._confined(command, Path(scratch)), self._workspace, timeout, data, variables
            )
        room = (loop.longest_result if loop else LONGEST_RESULT) - _FRAME
        out, err = clip_all([ended.stdout.rstrip(), ended.stderr.rstrip()], room)
        printed = "\n".join(filter(None, [out, err and f"Standard error:\n{err}"])) or "It printed nothing."
        if ended.timed_out:
            patience.check()
            raise Mistake(
                f"It was killed after {timeout:g} seconds, with all that it had started.\n{printed}"
            )
        if ended.code:
            raise Mistake(f"It exited with code {ended.code}.\n{printed}")
        return printed

    def _confined(self, command: list[str], scratch: Path) -> list[str]:
        if self._sandbox is None:
            return command
        (settings, project), workspace = self._sandbox, self._workspace
        sandbox = Sandbox(settings, scratch, workspace, [project], [Path(sys.prefix)])
        return sandbox.confine(command, workspace, workspace, {})
