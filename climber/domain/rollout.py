"""What is recorded of a rollout."""

import math
from collections.abc import Mapping
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec

from climber.util.text import Json

# A "control" rollout tests the set-up, and not an edit: for an outage, or for a cache of replies.
# A "try" runs an analyst's draft.
Purpose = Literal[
    "sample",
    "repeat",
    "screen",
    "batch",
    "trim",
    "try",
    "rewrite",
    "settings",
    "required",
    "check",
    "gate",
    "control",
]
Method = Literal["rollouts", "backtest"]  # how a score was got. Scores of two methods are never compared
Fault = Literal["crash", "timeout"]  # of the agent itself, so the case has failed

# How a rollout's `error` begins, where the cause is known not to be the agent.
USER_FAILED, SKIPPED = "the simulated user failed", "the test skipped itself"

EditSet = frozenset[str]  # the ids of the edits that are applied to the base
BASE: EditSet = frozenset()


def unit(method: Method) -> str:
    """What a night's budget counts."""
    return "model call" if method == "backtest" else "rollout"


class RolloutKey(NamedTuple):
    """All that decides how a rollout goes. No rollout is paid for twice under one key."""

    method: Method
    files: str
    agent: str
    case_key: str
    seed: int


class Rollout(msgspec.Struct, kw_only=True):
    """One case, run once on one version of the harness."""

    run_id: str  # also the id of its transcript
    night: int
    purpose: Purpose
    method: Method = "rollouts"
    commit: str
    files: str
    base_files: str
    edits: list[str]  # what was applied to the base
    agent: str
    case_id: str
    case_key: str
    seed: int
    ended_at: datetime
    seconds: float
    reply: Mapping[str, Json] | None = None
    long_fields: list[str] = []  # of the reply. The store keeps them apart, and loads a rollout without them
    output_key: str | None = None  # a hash of the reply's output
    output_shape: str | None = None  # the same, but blind to numbers and ids
    masked: bool = False  # a secret was taken out of the reply, so it cannot be graded again
    fault: Fault | None = None
    error: str | None = None  # the outage that left it unscored
    grader: str = ""
    expected_key: str = ""
    score: float | None = None
    feedback: str = ""

    @property
    def key(self) -> RolloutKey:
        return RolloutKey(self.method, self.files, self.agent, self.case_key, self.seed)

    @property
    def is_skipped(self) -> bool:
        return (self.error or "").startswith(SKIPPED)

    @property
    def lost_its_user(self) -> bool:
        return (self.error or "").startswith(USER_FAILED)


class Charge(msgspec.Struct):
    """One start of the agent, or call of a backtest. It is recorded first, so the budget outlasts a kill."""

    id: str
    night: int


def reported_usage(reply: Mapping[str, Json]) -> tuple[int | None, int | None, float | None]:
    """Tokens in, tokens out and dollars, where a program's reply gives them."""
    counts = reply["usage"] if isinstance(reply.get("usage"), dict) else {}
    tokens_in = _amount(counts.get("input_tokens", counts.get("prompt_tokens")))
    tokens_out = _amount(counts.get("output_tokens", counts.get("completion_tokens")))
    if tokens_in is None and tokens_out is None:
        tokens_in = _amount(counts.get("total_tokens"))
    whole_in, whole_out = (None if tokens is None else int(tokens) for tokens in (tokens_in, tokens_out))
    return whole_in, whole_out, _amount(reply.get("cost_usd"))


def _amount(value: Json) -> float | None:
    try:
        amount = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return amount if math.isfinite(amount) and 0 <= amount < 1e15 else None
