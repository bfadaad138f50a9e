"""The command that serves a suite's tests. It is a persistent agent that reports its own score."""

import json
import re
import shutil
from importlib import resources
from pathlib import Path

from climber.config import AgentSettings, Config
from climber.errors import SetupError
from climber.processes.programs import find_interpreter

_COMMON = re.compile(r"^from climber\.graders\.evals\.hosts\.common import (?:\([^)]*\)|.*)$", re.MULTILINE)


def suite_program(config: Config) -> AgentSettings:
    """The host travels as text, so that a sandbox or a container needs none of Climber's files."""
    agent, evals = config.settings.agent, config.settings.evals
    assert agent and evals
    python = find_interpreter(agent, config.root)
    given = evals.model_dump(include={"args", "model", "scorers", "task_args"}) | {"paths": evals.paths}
    if evals.tool == "promptfoo":
        given |= {"package": str(find_promptfoo(config.root)), "python": python}
        command = ["node", "-e", _source("promptfoo_host.js")]
    else:
        common = _source("common.py").replace("from __future__ import annotations", "")
        command = [python, "-c", _COMMON.sub(lambda _: common, _source(f"{evals.tool}_host.py"))]
    return agent.model_copy(update={"command": [*command, json.dumps(given, default=str)]})


def find_promptfoo(root: Path) -> Path:
    """Its package: the project's own, the one on PATH, or the latest that npx has fetched."""
    own = [folder / "node_modules/promptfoo" for folder in (root, *root.parents)]
    on_path = Path(program).resolve().parents if (program := shutil.which("promptfoo")) else ()
    fetched = sorted(Path.home().glob(".npm/_npx/*/node_modules/promptfoo"), key=lambda p: -p.stat().st_mtime)
    for folder in (*own, *(folder for folder in on_path if folder.name == "promptfoo"), *fetched):
        if (folder / "package.json").is_file():
            return folder.resolve()
    raise SetupError(
        "[evals] needs promptfoo, which is not installed. Run `npm install --save-dev promptfoo`."
    )


def _source(name: str) -> str:
    return (resources.files("climber.graders.evals.hosts") / name).read_text("utf-8")
