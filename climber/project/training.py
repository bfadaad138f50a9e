"""Runs as examples to train on, in the forms that OpenAI's fine-tuning and Hugging Face's TRL read."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from climber.domain.messages import to_messages
from climber.domain.run import Run, Step
from climber.domain.speakers import RELAYED, of_subagents
from climber.util.text import Json, as_text

Trainer = Literal["openai", "trl"]


@dataclass(frozen=True)
class TrainingConversation:
    system: list[Json]  # the messages that open it
    turns: list[Json]  # the rest, which ends with the assistant's
    tools: list[Json]


def conversation(run: Run) -> TrainingConversation | None:
    """None where a trainer would refuse it: nothing was asked or answered, or a call is not whole."""
    steps = _own_steps(run.steps)
    if any(step.stop_reason == RELAYED for step in steps):  # A shape's roles had no one conversation.
        return None
    if not any(step.kind == "user" for step in steps) and run.input is not None:
        opening = next((at for at, step in enumerate(steps) if step.kind != "system"), len(steps))
        steps.insert(opening, Step("user", output=as_text(run.input)))
    if not any(step.kind in ("model", "tool") for step in steps) and run.output is not None:
        steps.append(Step("model", output=as_text(run.output)))
    messages = [m for m in to_messages(steps) if m["content"] or m["role"] == "tool" or "tool_calls" in m]
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()
    if not any(message["role"] == "user" for message in messages) or not _number_calls(messages):
        return None
    opening = next(at for at, message in enumerate(messages) if message["role"] != "system")
    tools = [tool for tool in run.tools if isinstance(tool, dict) and isinstance(tool.get("function"), dict)]
    return TrainingConversation(messages[:opening], messages[opening:], tools)


def chat_example(passed: TrainingConversation, trainer: Trainer) -> Json:
    messages = [*passed.system, *passed.turns]
    return {"messages": _for_trl(messages) if trainer == "trl" else messages, **_tools(passed)}


def pair_example(
    passes: Sequence[TrainingConversation], failed: TrainingConversation, trainer: Trainer
) -> Json:
    """A failure against the pass that goes along with it for longest, from where the two part.

    None if they never part at a reply of the assistant's. System prompts and tools may differ, as they do
    between a base and a candidate: the example has those of the pass.
    """
    forks = [(at, passed) for passed in passes if (at := _fork(passed.turns, failed.turns))]
    if not forks:
        return None
    at, passed = max(forks, key=lambda fork: fork[0])
    prompt = [*passed.system, *passed.turns[:at]]
    if trainer == "trl":
        sides = {"prompt": prompt, "chosen": passed.turns[at:], "rejected": failed.turns[at:]}
        return {**{name: _for_trl(messages) for name, messages in sides.items()}, **_tools(passed)}
    return {
        "input": {"messages": prompt, **_tools(passed)},
        "preferred_output": [passed.turns[at]],
        "non_preferred_output": [failed.turns[at]],
    }


def _own_steps(steps: list[Step]) -> list[Step]:
    """Without those of sub-agents, which hang below a tool call and which the agent never saw.

    History stays, since the replies make no sense without it.
    """
    return [step.original() for step, inside in zip(steps, of_subagents(steps), strict=True) if not inside]


def _number_calls(messages: list[Json]) -> bool:
    """Gives calls ids in order, so that equal conversations are equal. False if a call is not whole."""
    count, waiting = 0, list[tuple[str, str]]()
    for message in messages:
        if message["role"] == "tool":
            message.pop("is_error", None)
            if not waiting or waiting[0][0] != message["tool_call_id"]:
                return False
            message["tool_call_id"] = waiting.pop(0)[1]
        elif waiting:
            return False
        for call in message.get("tool_calls", []):
            function = call["function"]
            try:
                arguments = json.loads(function["arguments"] or "{}")
                function["arguments"] = json.dumps(arguments, ensure_ascii=False, allow_nan=False)
            except (ValueError, RecursionError):
                return False
            if not function["name"] or not isinstance(arguments, dict):
                return False
            count += 1
            waiting.append((call["id"], f"call{count:05}"))  # Mistral's templates take only nine characters.
            call["id"] = waiting[-1][1]
    return True


def _fork(passed: list[Json], failed: list[Json]) -> int | None:
    for at, (good, bad) in enumerate(zip(passed, failed, strict=False)):
        if _for_trl([good]) != _for_trl([bad]):  # with arguments as values, in which order does not count
            return at if good["role"] == bad["role"] == "assistant" else None
    return None


def _for_trl(messages: list[Json]) -> list[Json]:
    """Chat templates take arguments as an object, a tool's name with its result, and no null content."""
    names: dict[str, str] = {}
    converted = []
    for message in messages:
        message = {**message, "content": message["content"] or ""}
        if calls := message.get("tool_calls"):
            names.update({call["id"]: call["function"]["name"] for call in calls})
            message["tool_calls"] = [
                {
                    **call,
                    "function": {**call["function"], "arguments": json.loads(call["function"]["arguments"])},
                }
                for call in calls
            ]
        if message.get("tool_call_id") in names:
            message["name"] = names[message["tool_call_id"]]
        converted.append(message)
    return converted


def _tools(passed: TrainingConversation) -> dict[str, Json]:
    return {"tools": passed.tools} if passed.tools else {}
