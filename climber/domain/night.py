"""What is recorded of a night."""

from datetime import datetime
from typing import Literal, Protocol

import msgspec

from climber.domain.rollout import Method
from climber.util.text import Json, digest

# A search with an analyst, a search among the open edits, anyone's branch at the gate, or `evaluate --check`.
NightKind = Literal["nightly", "evaluate", "branch", "check"]
NightEnding = Literal[
    "budget",
    "spending_cap",
    "time_limit",
    "monthly_budget",
    "nothing_to_try",
    "evaluated",
    "untestable",
    "awaiting_review",
    "failed",
    "abandoned",
]

SMALLEST_NIGHT = 18  # rollouts


class Night(msgspec.Struct, kw_only=True):
    number: int
    kind: NightKind
    commit: str | None = None  # the one that is compared with the base, for a branch or a check
    method: Method = "rollouts"
    seed: int
    budget: int
    base_commit: str
    base_files: str
    agent: str  # hashes of what must stay the same for the night to resume
    grader: str
    cases: str
    setup: str | None = None  # a hash of all around the files that decides whether an edit can show a gain
    started_at: datetime
    ended_at: datetime | None = None
    stop_reason: NightEnding | None = None
    error: str | None = None
    model_spend: dict[str, int | float] = {}
    seconds: float = 0  # spent working, which leaves out the time between a kill and the next start
    inputs: str | None = None  # a hash, taken at its end, of all that could give another night work
    deterministic: bool = False  # its search found that a case always scores the same on the same files
    noisy: bool = False  # its search saw a case go differently on the same files
    # Fixed before the gate's first rollout:
    winner: str | None = None
    look: int | None = None
    pools: bool = False  # it adds to earlier looks at the same diff, and so does not count as another
    gate_cases: list[str] = []
    gate_repeats: int = 1  # the pairs that each of those cases will have, with those of the earlier looks
    # Whether its look was the one that confirmed the winner. Formats 1 and 2 do not say.
    confirmed: bool | None = None

    def is_like(self, other: "Night") -> bool:
        """Whether both ran the same agent on the same cases, and graded it the same way."""
        return self.scores_like(other) and self.cases == other.cases

    def scores_like(self, other: "Night") -> bool:
        """Whether a case's scores on the two nights measure the same thing."""
        names = ("method", "base_files", "agent", "grader")
        return all(getattr(self, name) == getattr(other, name) for name in names)

    @property
    def searches(self) -> bool:
        return self.kind in ("nightly", "evaluate")

    def seed_for(self, *parts: Json) -> int:
        """A seed that belongs to this night. It fits 31 bits, which every random number generator takes."""
        return int(digest(self.seed, self.number, *parts), 16) % 2**31


def upgraded_night(fields: dict[str, Json]) -> dict[str, Json]:
    """A night's fields in today's form. In format version 1, `task` held its kind, its commit, or both."""
    if not isinstance(task := fields.get("task"), str):
        return fields
    rest = {name: value for name, value in fields.items() if name != "task"}
    if task in ("nightly", "evaluate"):
        return rest | {"kind": task}
    return rest | {"kind": "check" if task.startswith("check ") else "branch", "commit": task.split()[-1]}


class Concern(msgspec.Struct):
    """An analyst's or the judge's doubt about a grader or a case."""

    id: str
    cluster_id: str  # the one that gets no edits meanwhile; empty for the judge's
    text: str
    raised_at: datetime
    settled: bool = False


class Progress(Protocol):
    def note(self, text: str) -> None: ...

    def advance(self, spent: int, budget: int, activity: str) -> None: ...
