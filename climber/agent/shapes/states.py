"""`states`: named states, each with its own prompt and tools. The model picks among legal transitions."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from climber.agent.nesting import Answering
from climber.agent.settings import END, FILE_NAME, RunSettings
from climber.agent.shapes.roles import Roles
from climber.agent.tools import Tool
from climber.errors import SetupError
from climber.util.text import one_line

# In the middle of a line it must be in capitals, since an answer may speak of an order's next state.
_CHOICE = re.compile(
    r"(?:^[^\w\n]*_*(?i:next[ _]state)|[*_`]*NEXT[ _]STATE)[*_`]*:[\s*_`\"']*([\w-]*[^\W_])[*_`\"'.]*",
    re.MULTILINE,
)
_GLIMPSE = 300  # characters of a state's prompt, for one who chooses among states


def answer(roles: Roles) -> Answering:
    states, done = roles.settings.states, None
    name, visited = next(iter(states)), set()
    while True:
        legal = states[name].next
        if name in visited:
            roles.begin_again()
        visited.add(name)
        done = yield from roles.work(
            name,
            _instructions(roles, name, legal),
            after=done,
            prompt=roles.prompts[name],
            tools=[tool for tool in roles.tools if tool.name in states[name].tools],
            answers=legal == [END],
            read=partial(_transition, legal),
        )
        if (name := _transition(legal, done.output)) == END:
            return _CHOICE.sub("", done.output).strip()


def check_tools(folder: Path, settings: RunSettings, tools: Sequence[Tool]) -> None:
    known = [tool.name for tool in tools]
    for name, state in settings.states.items():
        if unknown := [tool for tool in state.tools if tool not in known]:
            raise SetupError(
                f'{folder / FILE_NAME}: [states.{name}] names the tool "{unknown[0]}", which the harness '
                f"does not have. The tools are: {', '.join(known) or 'none'}."
            )


def _instructions(roles: Roles, name: str, legal: list[str]) -> str:
    here = f'You are now in the state "{name}". Do its part of the task, and no more.'
    if legal == [END]:
        return f"{here} It is the last, so your reply is the final answer, and names no next state."
    if not legal[1:]:
        return f'{here} Then say what came of it. The state "{legal[0]}" follows.'
    choices = (f"- {other}: {_described(roles, other)}" for other in legal)
    return "\n".join([f"{here} {_how_to_choose(legal)}", *choices])


def _described(roles: Roles, name: str) -> str:
    if name == END:
        return "Nothing more is done, and the rest of your reply is the final answer."
    tools = ", ".join(roles.settings.states[name].tools) or "none"
    return f'Its tools are: {tools}. You will be told there: "{one_line(roles.prompts[name], _GLIMPSE)}"'


def _how_to_choose(legal: list[str]) -> str:
    return f'End your reply with the line "NEXT STATE: NAME", where NAME is one of: {", ".join(legal)}.'


def _transition(legal: list[str], reply: str) -> str:
    """Raises ValueError unless it is legal. Where there is no choice, the reply need not name it."""
    named = _CHOICE.findall(reply)
    if not (named or legal[1:]):
        return legal[0]
    chosen = next((name for name in legal if named and name.lower() == named[-1].lower()), None)
    if chosen is None:
        problem = f'there is no transition from here to "{named[-1]}"' if named else "it names no next state"
        raise ValueError(f"{problem}. {_how_to_choose(legal)}")
    if chosen == END and not _CHOICE.sub("", reply).strip():
        raise ValueError("it has no answer. Give the whole final answer in the same reply, before that line")
    return chosen
