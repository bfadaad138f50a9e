"""`debate`: several prompts answer, see each other's answers, and a judge decides."""

from climber.agent.nesting import Answering
from climber.agent.shapes.roles import Roles, described
from climber.agent.state import LoopState

_WITHHELD = (
    "Only a judge can call these tools, once it has heard you. Say which calls it should make, if any:"
)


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
                after=heard.get(name),
                prompt=roles.prompts[name],
                tools=reading,
                answers=False,
            )
    answers = [roles.show(f"answer-of-{name}", state.output) for name, state in said.items()]
    evidence = roles.show("calls-of-the-debaters", roles.calls) if reading else ""
    return (yield from roles.work("judge", evidence, *answers, roles.prompts["judge"])).output
