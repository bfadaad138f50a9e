"""What the loop yields, and how a hook or a person takes part."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import msgspec

from climber.models.protocol import Reply, Retry, Text, ToolCall

StopReason = Literal["done", "max_turns", "max_tokens", "max_cost", "timeout", "cancelled", "error", "paused"]


@dataclass(frozen=True)
class Result:
    call: ToolCall
    text: str
    is_error: bool = False


@dataclass(frozen=True)
class Grade:
    """One check of an answer. An answer that has not passed goes back to the model with the feedback."""

    passed: bool
    feedback: str = ""
    score: float | None = None
    grader: str = "grader"


@dataclass(frozen=True)
class Stop:
    """The last step of every run. `max_tokens` is a reply that was cut off, or the cap on tokens."""

    reason: StopReason
    output: str  # the last reply's text
    turns: int
    error: BaseException | None = None


Step = Text | Retry | Reply | ToolCall | Result | Grade | Stop
S = TypeVar("S", bound=Step)

# Sees each step before it takes effect. Returns a step of the same type to change it, or None.
Hook = Callable[[Step], Step | None]

# Is shown a call to approve or an answer to grade. None means that nobody is there, and pauses the run.
Person = Callable[[ToolCall | Reply], Grade | None]


class Veto(Exception):
    """Raised by a hook. A call is not run, a reply or result is dropped, and the model is told the reason.

    A piece of text or a retry is just not yielded. A veto of a grade fails it, and a stop is only watched.
    """


class Paused(Exception):
    """The run needs a person, and has none."""

    def __init__(self, question: ToolCall | Reply) -> None:
        wanted = (
            f"approve a call to {question.name}" if isinstance(question, ToolCall) else "grade the answer"
        )
        super().__init__(f"The run needs a person to {wanted}.")
        self.question = question


class TurnLimitError(Exception):
    """A loop has had its `max_turns`. Those of its inner loops count."""

    def __init__(self, loop: object) -> None:
        super().__init__("The run has had all of its turns.")
        self.loop = loop


def consult(person: Person | None, question: ToolCall | Reply) -> Grade:
    verdict = person(question) if person else None
    if verdict is None:
        raise Paused(question)
    return verdict


def replace(step: S, **changes: Any) -> S:
    """A copy of any step, with some fields changed."""
    change: Any = msgspec.structs.replace if isinstance(step, msgspec.Struct) else dataclasses.replace
    changed: S = change(step, **changes)
    return changed
