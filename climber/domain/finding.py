"""What analysis hands to the other stages."""

import math
from dataclasses import dataclass
from datetime import date
from typing import Literal, NamedTuple

OTHER = "other"  # the id and kind of the catch-all, which holds failures that share no symptom
PARTING = "parting"  # the kind of finding at which a failed run first differs from the passes of its case
UNEXPLAINED = "unexplained"  # the kind of cluster that a search makes of one case with no finding
INFRASTRUCTURE = "infrastructure"  # the kind of finding that no edit could mend
DIAGNOSIS = "diagnosis"  # the kind of finding that holds a model's word on why a run failed
TOPIC = "topic"  # the kind of cluster whose runs share only what was asked for

FaultOwner = Literal["prompt", "tool", "environment", "user", "case"]
EDITABLE_FAULTS: tuple[FaultOwner, ...] = ("prompt", "tool")
ClusterState = Literal["new", "open", "fixed", "back", "muted"]
Trend = Literal["rising", "steady", "falling"]


@dataclass(frozen=True)
class Finding:
    """One thing that went wrong in a run."""

    run_id: str
    kind: str  # the detector's word for it, such as "tool_error"
    signature: str  # equal for findings that differ only in ids and numbers
    detail: str  # what happened, unmasked
    position: int | None = None  # the step, where there is one
    tool: str | None = None
    title: str = ""  # what a cluster of such findings would be called
    wording: str | None = None  # masked free text; findings whose wordings mean the same share a cluster
    weight: float = 1.0  # how well it explains a failure, judged from this run alone
    main: bool = False  # whether clustering took it for the run's likeliest cause


class Diagnosis(NamedTuple):
    cause: str  # worded so that it fits other runs too
    fault: FaultOwner
    position: int | None
    explanation: str  # of this run


@dataclass(frozen=True)
class Cluster:
    """Failed runs that share a cause."""

    id: str
    title: str
    kind: str
    tool: str | None
    signatures: frozenset[str]  # a run shows this cluster's symptom if it has a finding with one of these
    runs: int
    examples: tuple[str, ...] = ()  # run ids
    actionable: bool = True  # false where no edit should be tried
    state: ClusterState = "new"
    trend: Trend | None = None  # None until its agent has dated runs from two days
    muted_reason: str | None = None
    model_labelled: bool = False  # whether a model put any of its runs here, or named its cause or fault
    agent: str | None = None  # None where its runs name none, and for a catch-all that has several
    cases: int = 1  # distinct ones, among its runs
    cause: str | None = None  # where a model's diagnoses of its runs agree on one
    fault: FaultOwner | None = None  # likewise
    merged: tuple[str, ...] = ()  # the ids of the clusters that a person merged into it

    def is_named_by(self, prefix: str) -> bool:
        return any(key.startswith(prefix.lower()) for key in (self.id, *self.merged))


@dataclass(frozen=True)
class Period:
    first_day: date
    last_day: date
    runs: int  # in one cluster
    total: int  # of its agent

    @property
    def share(self) -> float:
        return self.runs / self.total


@dataclass(frozen=True)
class PeriodComparison:
    before: Period
    last: Period

    @property
    def change(self) -> float:
        return self.last.share - self.before.share

    @property
    def trend(self) -> Trend:
        """By the two-proportion z test with the pooled share, at two standard errors."""
        before, last = self.before, self.last
        pooled = (before.runs + last.runs) / (before.total + last.total)
        error = math.sqrt(pooled * (1 - pooled) * (1 / before.total + 1 / last.total))
        return "steady" if abs(self.change) <= 2 * error else "rising" if self.change > 0 else "falling"
