"""`debate`: several prompts answer, see each other's answers, and a judge decides."""

import re

from climber.agent.nesting import Answering
from climber.agent.shapes.roles import Roles, described
from climber.agent.state import LoopState
from climber.domain.speakers import ADVISORY
from climber.util.text import fold

_WITHHELD = (
    "Only a judge can call these tools, once it has heard you. Say which calls it should make, if any:"
)
_FORM = 'End with the line "ANSWER: ...", which gives your conclusion alone, in as few words as you can.'
_CONCLUSION = re.compile(r"^\W*(?:final )?answer[*_`]*:", re.IGNORECASE | re.MULTILINE)


def answer(roles: Roles) -> Answering:
    """Debaters only look things up. The judge alone acts, so that nothing is done once for each of them."""
    reading = [tool for tool in roles.tools if tool.read_only]
    withheld = [tool for tool in roles.tools if not tool.read_only]
    note = f"{_WITHHELD}\n{described(withheld)}" if withheld else ""
    said: dict[str, LoopState] = {}
    for _ in range(roles.settings.debate.rounds):
        heard = dict(said)
        for name in roles.settings.debate.debaters:
            others = [
                roles.show(f"answer-of-{other}", heard[other].output) for other in heard if other != name
            ]
            request = [*others, roles.prompts["rebuttal"]] if heard else [note]
            said[name] = yield from roles.work(
                name,
                *request,
                _FORM,
                after=heard.get(name),
                prompt=roles.prompts[name],
                tools=reading,
                answers=False,
                mark=ADVISORY,
            )
        first, *rest = (_conclusion(state.output) for state in said.values())
        if first and all(other == first for other in rest):
            break
    answers = [roles.show(f"answer-of-{name}", state.output) for name, state in said.items()]
    evidence = roles.show("calls-of-the-debaters", roles.calls) if reading else ""
    return (yield from roles.work("judge", evidence, *answers, roles.prompts["judge"])).output


def _conclusion(reply: str) -> str:
    """The whole reply, where it names none."""
    return fold(_CONCLUSION.split(reply)[-1]).lstrip("*_`\"' ").rstrip("*_`\"' .")
