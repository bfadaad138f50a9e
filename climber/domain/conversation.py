"""A case of several turns: what its user wants, or what a real user once said."""

from collections.abc import Sequence
from dataclasses import dataclass

from climber.domain.run import Step
from climber.domain.speakers import of_subagents
from climber.util.text import Json, as_text, fold

GOAL, RECORDED = "goal", "recorded_conversation"  # keys of such a case's `input`
CARRIED = "climber_state"  # what a harness's toolkits hand from one turn to the next. It is never stored.
_SPEAKERS = {"user": "user", "human": "user", "assistant": "assistant", "ai": "assistant"}
_UNHEARD = ("system", "developer", "tool", "function")


@dataclass(frozen=True)
class Scenario:
    goal: Json
    recorded: list[Json]  # in OpenAI chat form, with only what the user could see

    @property
    def user_turns(self) -> list[str]:
        return [message["content"] for message in self.recorded if message["role"] == "user"]


def scenario_of(case_input: Json, *, has_user: bool = False) -> Scenario | None:
    """None for a case of one request. Without a simulated user, a goal is an input like any other."""
    fields = _folded(case_input)
    recorded, goal = fields.get(RECORDED), fields.get(GOAL)
    if recorded is None and not (has_user and goal):
        return None
    said = [(_SPEAKERS[role], text) for role, text in _messages(recorded) if role in _SPEAKERS]
    return Scenario(goal or None, _joined(said))


def recording_problem(case_input: Json) -> str | None:
    if not (scenario := scenario_of(case_input)):
        return None
    roles = {role for role, _ in _messages(_folded(case_input)[RECORDED])}
    if scenario.user_turns and roles <= {*_SPEAKERS, *_UNHEARD}:
        return None
    return (
        f'"{RECORDED}" should be a list of messages, such as [{{"role": "user", "content": "Hi"}}], whose '
        "roles are user and assistant"
    )


def dialogue(steps: Sequence[Step]) -> list[Json]:
    """What the user and the agent said to each other, earlier runs of the session included."""
    roles = {"user": "user", "model": "assistant"}
    own = (step.original() for step, inside in zip(steps, of_subagents(steps), strict=True) if not inside)
    return _joined([(roles[step.kind], step.output) for step in own if step.kind in roles])


def said_by(speaker: str, run_input: Json) -> list[str]:
    """What the "user" or the "assistant" says in an input that is a list of messages."""
    return [text for role, text in _messages(run_input) if _SPEAKERS.get(role) == speaker]


def _folded(fields: Json) -> dict[str, Json]:
    return {fold(key): value for key, value in fields.items()} if isinstance(fields, dict) else {}


def _messages(recorded: Json) -> list[tuple[str, str]]:
    messages = map(_folded, recorded if isinstance(recorded, list) else [])
    return [(fold(as_text(message.get("role"))), _text(message.get("content"))) for message in messages]


def _text(content: Json) -> str:
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "\n".join(as_text(text) for text in texts if text is not None)


def _joined(said: Sequence[tuple[str, str | None]]) -> list[Json]:
    """One message for each turn."""
    turns: list[Json] = []
    for role, text in said:
        if not (text and text.strip()):
            continue
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += f"\n\n{text}"
        else:
            turns.append({"role": role, "content": text})
    return turns
