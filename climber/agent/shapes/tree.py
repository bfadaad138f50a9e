"""`tree`: try several next replies, score them, and go on with the best."""

import json
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Annotated

import msgspec
from pydantic import Field, create_model

from climber.agent.nesting import Answering, NestedLoop
from climber.agent.shapes.roles import Roles
from climber.agent.state import LoopState
from climber.agent.steps import Step, Veto
from climber.agent.tools import Tool
from climber.domain.speakers import DISCARDED, RELAYED
from climber.models.model import Prompt
from climber.models.protocol import Message, Reply, ToolCall

_PROPOSED = "\n\nProposed calls: "  # in a trace, where calls of their own would pass for calls that were made


class _Branch(NestedLoop):
    """One reply, which may be thrown away. So its calls run only if all of them are read-only."""

    def _steps(self, task: Prompt) -> Iterator[Step]:
        state, writing = self.state, {tool.name for tool in self.tools if not tool.read_only}
        while not state.finished:
            if any(call.name in writing for call in state.waiting):
                calls = json.dumps(
                    [[call.name, call.arguments] for call in state.waiting], ensure_ascii=False
                )
                state.transcript[-1] = {"role": "assistant", "content": f"{state.output}{_PROPOSED}{calls}"}
                state.waiting, state.finished = [], True
            elif state.waiting:
                yield from self._answer_call(state.waiting[0])
            elif state.unchecked or (state.transcript and state.transcript[-1]["role"] == "tool"):
                state.finished = True
            else:
                yield from self._take_turn(task)

    def _permitted(self, call: ToolCall) -> Tool:
        if not self._tool(call).read_only:  # A hook has made another call of it.
            raise Veto(f"{call.name} is not read-only, and this is only a trial.")
        return super()._permitted(call)


class _Trunk(NestedLoop):
    """Makes the calls that the chosen branch proposed."""

    def _steps(self, task: Prompt) -> Iterator[Step]:
        state = self.state
        if not state.transcript:
            chosen = state.messages.pop()
            state.add_reply(Reply(chosen.text, chosen.calls, signed=chosen.signed), **{RELAYED: True})
        while state.waiting:
            yield from self._answer_call(state.waiting[0])
        state.finished = True


def answer(roles: Roles) -> Answering:
    trunk: LoopState | None = None
    while True:
        options: dict[str, LoopState] = {}
        for number in range(1, roles.settings.tree.width + 1):
            others = [roles.show("already-tried", option) for option in options]
            hint = "\n\n".join([*others, roles.prompts["branch"]]) if others else ""
            # The task is a message of its own, so that the hint can be left out of what follows.
            start = trunk or LoopState([Message("user", roles.task)])
            branch = yield from roles.work(
                f"branch {number}", hint, after=start, kind=_Branch, mark=DISCARDED
            )
            branch.messages = [each for each in branch.messages if (each.role, each.text) != ("user", hint)]
            options.setdefault(_latest_turn(branch.messages), branch)
        trunk = yield from _best(roles, options, trunk)
        trunk.mark = ""
        if trunk.unchecked:
            return trunk.output
        if trunk.messages[-1].calls:
            trunk = yield from roles.work("trunk", after=trunk, kind=_Trunk)


def proposal_in(text: str) -> Reply:
    """A reply as it was given, from its text in a trace."""
    said, _, calls = text.rpartition(_PROPOSED)
    with suppress(msgspec.DecodeError):
        if _PROPOSED in text:
            return Reply(
                said,
                tuple(ToolCall("", *call) for call in msgspec.json.decode(calls, type=list[tuple[str, str]])),
            )
    return Reply(text)


def _best(
    roles: Roles, options: dict[str, LoopState], trunk: LoopState | None
) -> Generator[Step, None, LoopState]:
    branches = list(options.values())
    if not branches[1:]:
        return branches[0]
    about = f"From 0 to 10, for each of the {len(options)} options, in order."
    scores = Annotated[
        list[float], Field(min_length=len(options), max_length=len(options), description=about)
    ]
    form = create_model("Scores", reasons=(str, ...), scores=(scores, ...))
    shown = {f"option_{number}": option for number, option in enumerate(options, 1)}
    verdict = yield from roles.advise(
        "scorer", form, steps_so_far=_text(trunk.messages[1:] if trunk else []), **shown
    )
    given: list[float] = dict(verdict)["scores"]
    return branches[given.index(max(given))]


def _latest_turn(messages: list[Message]) -> str:
    start = max(at for at, message in enumerate(messages) if message.role == "assistant")
    return _text(messages[start:]) + "\n(These calls have not been made yet.)" * bool(messages[-1].calls)


def _text(messages: list[Message]) -> str:
    lines = []
    for message in messages:
        label = {"tool": "Result", "user": "Note", "assistant": "Says" if message.calls else "Final answer"}
        lines += [f"{label[message.role]}: {message.text}"] if message.text or not message.calls else []
        lines += [f"Calls {call.name}({call.arguments})" for call in message.calls]
    return "\n".join(lines)
