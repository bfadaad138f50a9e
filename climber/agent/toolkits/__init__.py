"""Ready-made tools, of which a harness has those that its `toolkits` names. See docs/parts.md."""

from pathlib import Path

from climber.agent.settings import RunSettings
from climber.agent.toolkits.code import CodeTools, sandbox_for
from climber.agent.toolkits.files import FileTools
from climber.agent.tools import Tool


def open_toolkits(folder: Path, settings: RunSettings, top: Path, loaded_in: Path) -> list[Tool]:
    """For one run in the current folder. `top` is the outermost harness, where `folder` is a sub-agent's."""
    workspace, tools = Path.cwd().resolve(), []
    if "files" in settings.toolkits:
        tools += FileTools(workspace, top).tools()
    if "code" in settings.toolkits:
        tools += CodeTools(workspace, settings.code, sandbox_for(folder, loaded_in)).tools()
    if "web" in settings.toolkits:
        from climber.agent.toolkits.web import WebTools

        tools += WebTools(settings.web).tools()
    if "memory" in settings.toolkits:
        from climber.agent.toolkits.memory import MemoryTools

        tools += MemoryTools(folder, settings.memory).tools()
    return tools
