"""Has the user and the agent take turns, and makes one reply of the whole conversation."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile

from climber.domain.conversation import CARRIED, Scenario
from climber.domain.messages import to_steps
from climber.domain.rollout import USER_FAILED, reported_usage
from climber.domain.run import Step
from climber.errors import OutageError
from climber.evaluation.executors.conversation.users import User
from climber.evaluation.executors.protocol import Execution
from climber.models import Models, Spend
from climber.util.text import Json, as_text


@dataclass
class _Conversation:
    messages: list[Json] = field(default_factory=list)  # the agent's side, with its calls and their results
    said: list[Json] = field(default_factory=list)  # the user's side: only what the two said
    system: list[Json] = field(default_factory=list)
    replies: list[dict[str, Json]] = field(default_factory=list)
    carried: dict[str, Json] = field(default_factory=dict)  # from the latest reply, for the next request
    seconds: float = 0  # of the agent alone
    user_spent: Spend = field(default_factory=Spend)

    def add_user(self, text: str) -> None:
        for side in (self.messages, self.said):
            side.append({"role": "user", "content": text})

    def add_agent(self, reply: dict[str, Json]) -> None:
        given, text = reply.get("messages") or [], "" if reply["output"] is None else as_text(reply["output"])
        system = list(takewhile(lambda message: _first_step(message).kind == "system", given))
        new = _after(given[len(system) :], self.messages)
        if text and not any(step.kind == "model" and step.output for step in to_steps(new)):
            new.append({"role": "assistant", "content": text})
        self.system = system or self.system
        self.messages += new
        self.said.append({"role": "assistant", "content": text})
        self.carried = {CARRIED: reply[CARRIED]} if CARRIED in reply else {}
        self.replies.append({name: value for name, value in reply.items() if name != CARRIED})

    def totals(self) -> list[float | None]:
        """The agent's tokens in, tokens out and dollars. Each is None unless some turn reported it."""
        columns = zip((None,) * 3, *map(reported_usage, self.replies), strict=True)
        known = ([amount for amount in column if amount is not None] for column in columns)
        return [sum(amounts) if amounts else None for amounts in known]

    def as_reply(self, **ending: Json) -> dict[str, Json]:
        (tokens_in, tokens_out, usd), spent = self.totals(), self.user_spent
        return self.replies[-1] | {
            "messages": [*self.system, *self.messages],
            "usage": {"input_tokens": tokens_in, "output_tokens": tokens_out},
            "cost_usd": usd,
            "user": {
                "turns": (len(self.said) + 1) // 2,
                "usage": {"total_tokens": spent.tokens},
                "cost_usd": spent.usd,
            },
            **ending,
        }


def converse(
    scenario: Scenario,
    given: dict[str, Json],
    user: User,
    ask_agent: Callable[[dict[str, Json]], Execution],
    most_turns: int,
    models: Models,
) -> Execution:
    """`given` is what both are told of the case, which is not its input. Raises OutageError."""
    talk, is_lost = _Conversation(), True
    try:
        done = _take_turns(talk, scenario, given, user, ask_agent, most_turns)
        is_lost = done.reply is None
        return done
    finally:
        if is_lost:  # No rollout will report what the agent has cost so far, and the night has paid it.
            models.count(Spend(usd=talk.totals()[2] or 0.0))


def _take_turns(
    talk: _Conversation,
    scenario: Scenario,
    given: dict[str, Json],
    user: User,
    ask_agent: Callable[[dict[str, Json]], Execution],
    most_turns: int,
) -> Execution:
    while True:
        number = len(talk.replies) + 1
        turn = user(scenario, talk.said, given | {"turn": number})
        talk.user_spent += turn.spent
        if not (turn.text or talk.replies):
            raise OutageError(f"{USER_FAILED}: it was done before it had said anything")
        if not turn.text:
            return Execution(talk.seconds, talk.as_reply())
        if number > most_turns:
            return Execution(talk.seconds, talk.as_reply(stop_reason="max_turns"))
        talk.add_user(turn.text)
        asked = {"input": turn.text, "messages": list(talk.messages), "turn": number}
        done = ask_agent(given | asked | talk.carried)
        talk.seconds += done.seconds
        if done.reply is None:  # After a crash, the turns so far show what led to it.
            kept = done.fault and talk.replies and talk.as_reply(output="", failure=done.feedback)
            return replace(done, seconds=talk.seconds, reply=kept or None)
        talk.add_agent(done.reply)
        if turn.done or done.reply.get("failure"):
            return Execution(talk.seconds, talk.as_reply())


def _after(messages: list[Json], sent: list[Json]) -> list[Json]:
    """The new ones. An agent may return only those, or also what it was sent, and in its own wording."""
    if messages[: len(sent)] == sent:
        return messages[len(sent) :]
    for at in reversed(range(len(messages))):
        step = _first_step(messages[at])
        if step.kind == "user" and sent[-1]["content"] in (step.output or ""):
            return messages[at + 1 :]
    return messages


def _first_step(message: Json) -> Step:
    with suppress(ValueError, IndexError):
        return to_steps([message])[0]
    return Step("model")
