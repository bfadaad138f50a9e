"""Which agent took each step, in a run of several."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from climber.domain.run import Shown, Step

AGENT_PATH = "agent_path"  # on a message of an inner agent: the names of those around it, then its own
OFFERED = "tool_names"  # on a system message, where its agent has only some of the run's tools
RELAYED = "relayed"  # marks a reply that no model was asked for, since it repeats an inner agent's
DISCARDED = "discarded"  # marks the messages of a branch that the run did not go on from
ADVISORY = "advisory"  # marks those of an agent that only advises the one that acts, as a debater does
REPLY_MARKS = (RELAYED, DISCARDED, ADVISORY)  # The first that a reply has is its step's `stop_reason`.
REPEAT_WARNING = "This call was already made in this run"  # and a second try is not let to make it unawares

_HANDOFF = re.compile(r"(?:transfer|handoff|delegate)_(?:back_)?to_", re.IGNORECASE)


def is_handoff(step: Step) -> bool:
    """A call that passes the conversation itself to another agent, as frameworks name such tools."""
    return step.kind == "tool" and _HANDOFF.match(step.name or "") is not None


def link_handoffs(steps: list[Step]) -> None:
    """Makes a handoff the parent of the replies of the agent that took over, until it hands back."""
    chain: dict[str, int | None] = {}  # the agents that are waiting, and last the one that speaks
    handoff = None
    for position, step in enumerate(steps):
        if is_handoff(step):
            handoff = position
        elif step.kind == "model" and step.agent:
            if step.agent not in chain and handoff is None:
                chain.clear()
            step.parent = chain.setdefault(step.agent, handoff if chain else None)
            while next(reversed(chain)) != step.agent:
                chain.popitem()
            handoff = None


def of_subagents(steps: Sequence[Step]) -> Iterator[bool]:
    """For each step, whether it ran inside a tool call, where the agent that made the call never saw it."""
    within: list[bool] = []
    for step in steps:
        inside = False
        if step.parent is not None and 0 <= step.parent < len(within):
            above = steps[step.parent].original()
            inside = within[step.parent] or (above.kind == "tool" and not is_handoff(above))
        within.append(inside)
        yield inside


def kept_calls(steps: Sequence[Step]) -> Iterator[tuple[int, bool]]:
    """The position of each call that the run answers for, and whether it was only an adviser's look-up."""
    for position, step in enumerate(steps):
        if step.kind != "tool" or (step.is_error and REPEAT_WARNING in (step.output or "")):
            continue
        reply = steps[step.parent] if step.parent is not None and 0 <= step.parent < position else step
        if reply.stop_reason == ADVISORY:
            offered = msgspec.json.decode(reply.shown, type=Shown).tools if reply.shown else None
            if offered is None or step.name in offered:
                yield position, True
        elif reply.stop_reason != DISCARDED:
            yield position, False


def prompt_of(steps: Sequence[Step], position: int) -> Step | None:
    """The system prompt under which a step was taken. An inner agent's has a parent, as its replies do."""
    step = steps[position]
    while step.kind in ("tool", "grade") and step.parent is not None and 0 <= step.parent < position:
        step = steps[position := step.parent]
    prompts = [each for each in steps[: position + 1] if each.kind == "system" and each.output]
    own = [each for each in prompts if each.parent == step.parent]
    return (own or prompts)[-1] if prompts else None


def function_of(agent: str | None) -> str | None:
    """The name of a model-backed function, where the agent is one."""
    return agent.rpartition("/")[2].removesuffix("()") if agent and agent.endswith("()") else None
