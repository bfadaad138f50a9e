"""What is recorded of a rollout."""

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

EditSet = frozenset[str]  # the ids of the edits that are applied to the base
BASE: EditSet = frozenset()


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


class Charge(msgspec.Struct):
    """One start of the agent, or call of a backtest. It is recorded first, so the budget outlasts a kill."""

    id: str
    night: int
