"""Runs and their steps: the one shape that every trace format and every rollout is turned into."""

from datetime import datetime
from typing import Literal

import msgspec

from climber.util.text import Json

Outcome = Literal["pass", "fail", "unknown"]
StepKind = Literal["system", "user", "model", "tool", "grade", "history"]

_FAILED = "error"


class Shown(msgspec.Struct, omit_defaults=True):
    """What one model call was sent. None stands for the usual: every earlier step, or every tool."""

    steps: list[int] | None = None  # positions, in the request's order
    tools: list[str] | None = None


class Step(msgspec.Struct, gc=False):
    """One message, model call, tool call or grade. Its position is its index in `Run.steps`.

    Messages keep their text in `output`. A tool call with its result is one step: `input` holds the
    arguments as they were written (None if absent) and `output` the result (None if none came).

    A step of kind "history" is one that an earlier run took, and that this run was given as context.
    """

    kind: StepKind
    name: str | None = None  # the tool, model or grader
    input: str | None = None
    output: str | None = None
    is_error: bool = False
    parent: int | None = None  # position of the step that caused this one
    call_id: str | None = None
    stop_reason: str | None = None  # why a model's reply ended, in the provider's word
    started_at: datetime | None = None
    ended_at: datetime | None = None
    input_tokens: int | None = None  # cached tokens included
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cost_usd: float | None = None
    agent: str | None = None  # whose reply or call it is
    original_kind: StepKind | None = None  # what a step of history was
    shown: str | None = None  # a `Shown` as JSON, for a reply whose trace holds its request

    def as_history(self) -> "Step":
        """Without its tokens, times and error, which count where it ran. A failure shows in `stop_reason`."""
        if self.kind in ("system", "history"):  # instructions hold for this run too
            return self
        step = Step("history", self.name, self.input, self.output, parent=self.parent, call_id=self.call_id)
        step.agent, step.original_kind = self.agent, self.kind
        step.stop_reason = _FAILED if self.is_error else None
        return step

    def original(self) -> "Step":
        """A step of history as the message or call that it was. Any other step is itself."""
        if self.original_kind is None:
            return self
        failed = self.stop_reason == _FAILED
        return msgspec.structs.replace(
            self, kind=self.original_kind, is_error=failed, stop_reason=None, original_kind=None
        )


class Run(msgspec.Struct, kw_only=True):
    """One execution of an agent."""

    run_id: str = ""
    source_id: str | None = None  # the producer's own id
    format: str
    origin: Literal["ingest", "rollout"] = "ingest"
    agent: str | None = None
    model: str | None = None
    session_id: str | None = None
    case_id: str | None = None
    commit: str | None = None
    metadata: dict[str, Json] = {}
    started_at: datetime | None = None
    ended_at: datetime | None = None
    outcome: Outcome = "unknown"
    score: float | None = None
    stop_reason: str | None = None
    input: Json = None
    output: Json = None
    expected: Json = None  # expected tool calls are a list of {"name", "arguments"}
    feedback: str | None = None
    tools: list[Json] = []  # definitions in OpenAI chat form
    input_tokens: int | None = None  # cached tokens included
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cost_usd: float | None = None
    steps: list[Step] = []
