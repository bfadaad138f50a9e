"""What a run or a case was asked, and what it should have done."""

from climber.domain.case import Case, strings_in
from climber.domain.messages import content_text
from climber.domain.run import Run
from climber.proposals.builtin.wording import clean, parsed
from climber.util.text import Json, as_text

_REQUEST_KEYS = ("request", "question", "query", "message", "text", "input", "prompt", "task", "instruction")


def user_turns(run: Run) -> list[str]:
    own = (step.original() for step in run.steps if step.parent is None)  # An inner agent's user is an agent.
    said = [step.output for step in own if step.kind == "user" and step.output]
    return max(turns_in(run.input), said, key=len)


def request_of(run: Run) -> str:
    """The user's one message, ready to quote. Empty for a conversation: no one message explains it."""
    turns = user_turns(run)
    return clean(turns[0]) if len(turns) == 1 else ""


def opening_of(run: Run) -> str:
    """All that the user had said when the run began. Empty if they said more during it."""
    given, turns = turns_in(run.input), user_turns(run)
    return "\n".join(turns) if len(turns) <= max(1, len(given)) else ""


def turns_in(value: Json) -> list[str]:
    """The user's messages in an input of any shape."""
    value = parsed(value)
    if isinstance(value, dict):
        value = value.get("messages") or next((value[key] for key in _REQUEST_KEYS if value.get(key)), value)
    if isinstance(value, list):
        asked = [item for item in value if isinstance(item, dict) and item.get("role") == "user"]
        if asked:
            return [text for item in asked if (text := content_text(item.get("content")))]
    text = max(strings_in(value), key=len, default="" if value is None else as_text(value))
    return [text] if text else []


def expected_calls(run: Run | Case) -> dict[str, Json]:
    """The arguments that each expected tool should get."""
    calls = run.expected if isinstance(run.expected, list) else []
    named = (call for call in calls if isinstance(call, dict) and isinstance(call.get("name"), str))
    return {call["name"]: parsed(call.get("arguments")) for call in named}


def called(run: Run, *, errors: bool = True) -> list[str]:
    steps = (step for step in run.steps if step.kind == "tool" and (errors or not step.is_error))
    return [step.name for step in steps if step.name]


def labels_in(value: Json) -> list[str]:
    value = parsed(value)
    items = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, str) and item.strip()]
