"""Candidates, the files that they change, and the evidence for them."""

from datetime import UTC, datetime
from typing import Literal

import msgspec

from climber.domain.finding import Cluster
from climber.domain.rollout import Method
from climber.util.text import Json

Verdict = Literal["confirmed", "inconclusive", "worse"]
Accept = Literal["verdict", "suite"]  # the claim that must be confirmed for an approval with no override
Measure = Literal["tokens", "usd", "seconds"]
CandidateState = Literal[
    "open",  # proposed, not yet evaluated
    "refused",  # stopped by a guard, before any rollout
    "dropped",  # evaluated, and not kept
    "stacked",  # kept, as part of a winner
    "in_review",  # has met the gate, and waits for a person
    "superseded",
    "approved",
    "rejected",
    "rolled_back",
]
Action = Literal["approve", "reject", "rollback", "reopen"]

IN_SEARCH: tuple[CandidateState, ...] = ("open", "stacked")  # the next night takes these up
LIVE: tuple[CandidateState, ...] = (*IN_SEARCH, "in_review")
SET_ASIDE: tuple[CandidateState, ...] = ("refused", "dropped", "superseded")  # by Climber, not by a person
VETOED: tuple[CandidateState, ...] = ("rejected", "rolled_back")  # may not land until a person reopens it
DECIDED: tuple[CandidateState, ...] = ("approved", *VETOED)
OUTCOMES: dict[Action, CandidateState] = {
    "approve": "approved",
    "reject": "rejected",
    "rollback": "rolled_back",
}

# Words in the reasons for which an edit that works is dropped.
DOES_NOT_PAY, IS_SPARE = "does not pay for", "the other edits do as well without it"

REGULAR, EXECUTABLE, SYMLINK, SUBMODULE = 0o100644, 0o100755, 0o120000, 0o160000


class File(msgspec.Struct, frozen=True):
    data: bytes
    mode: int = REGULAR  # as git has it


class Change(msgspec.Struct, frozen=True):
    """One file before and after an edit. None means that it is absent."""

    path: str  # relative to climber.toml
    before: File | None
    after: File | None

    @property
    def undone(self) -> "Change":
        return Change(self.path, self.after, self.before)


class Cost(msgspec.Struct, frozen=True):
    """For one rollout. Over several, the means, but the median time."""

    seconds: float | None = None
    tokens: float | None = None
    usd: float | None = None
    characters: float | None = None  # in the reply's output


class Saving(msgspec.Struct, frozen=True):
    """How much less a winner uses, as shares of what the base does."""

    measure: Measure
    share: float
    low: float
    tolerance: float  # the loss of score that still counts as no worse


class Control(msgspec.Struct, frozen=True):
    """What a harmless change to the base did, on cases that the candidate fixed."""

    tried: int
    fixed: int
    explains_gain: bool  # so the gain may come from a cache of replies, and is not confirmed


class CaseScores(msgspec.Struct, frozen=True, array_like=True):
    """One case's pairs of rollouts, as sums that a later look can add to."""

    key: str  # a hash of the case, with what is expected of it
    pairs: int
    base: float
    candidate: float
    squares: float  # of the pairs' differences
    replies: str | None  # a hash of both sides' replies and scores, if no repeat has differed

    @property
    def gain(self) -> float:
        return round((self.candidate - self.base) / self.pairs, 12)

    @property
    def is_clear_loss(self) -> bool:
        """By two standard deviations of the sum, were each pair's sign a toss of a coin."""
        return self.gain < 0 and (self.candidate - self.base) ** 2 >= 4 * self.squares - 1e-9


class FirstLook(msgspec.Struct, frozen=True):
    """How much the first look at a diff knew. The later ones are stricter by how much more they know."""

    cases: int
    pairs: int
    error: float  # the gain's standard error


class SuiteEvidence(msgspec.Struct, frozen=True):
    """The gain on the very cases that were run, where only the agent's noise is random."""

    gain: float
    low: float
    high: float
    verdict: Verdict
    exact: bool = False  # no repeat differed, so the gain is a count


class FaultCount(msgspec.Struct, frozen=True):
    """How many of the gate's runs failed in the way that an edit was written to mend."""

    runs: int  # on each side
    base: int
    candidate: int


class Evidence(msgspec.Struct, frozen=True):
    """What the gate found, over all of its looks at one diff."""

    gain: float
    low: float
    high: float
    verdict: Verdict
    look: int  # different diffs, counted from the last confirmed winner
    level: float  # the chance of error on each side
    cases: int  # independent ones: a group counts once
    repeats: int
    base_score: float
    score: float
    fixed: list[str]
    broken: list[str]
    unscored: int  # cases left out because the base has no score for them
    base_cost: Cost
    cost: Cost
    more_cases: int | None = None  # an estimate that only formats 1 and 2 made
    saving: Saving | None = None
    breaches: list[str] = []  # required cases that fail, and caps on cost that it passes
    near_duplicates: int = 0  # of the cases that were run, those counted together with another
    like_dev: int = 0  # holdout cases left out because dev has a near-duplicate
    order_effect: float | None = None  # what a rollout gains by running second, if that is beyond chance
    control: Control | None = None  # tried only where the base repeats its replies exactly
    unread: list[str] = []  # the changed files, if the agent opened none of them in its copy
    method: Method = "rollouts"  # A backtest's cases are recorded runs, and `unread` reach no request
    suite: SuiteEvidence | None = None  # formats 1 and 2 have none
    faults: dict[str, FaultCount] = {}  # by cluster
    could_settle: bool = False  # more repeats of the same cases may well decide a verdict that is open
    # What a later look needs, to add to this:
    scores: dict[str, CaseScores] = {}  # by case
    first: FirstLook | None = None
    checks: str = ""  # a hash of what graded it, where that is learnt anew each night
    nights: list[datetime] = []  # when each night that looked was started

    @property
    def pairs(self) -> int:
        return sum(case.pairs for case in self.scores.values())

    @property
    def suite_verdict(self) -> Verdict | None:
        return self.suite.verdict if self.suite else None

    def confirms(self, accept: Accept) -> bool:
        return self.verdict == "confirmed" or (accept == "suite" and self.suite_verdict == "confirmed")

    def refutes(self, accept: Accept) -> bool:
        return self.verdict == "worse" or (accept == "suite" and self.suite_verdict == "worse")

    def is_accepted(self, accept: Accept) -> bool:
        """Whether it is enough for an approval with no override."""
        return (self.confirms(accept) or self.is_cheaper) and not self.breaches

    @property
    def strength(self) -> tuple[bool, bool]:
        """Orders evidence by the strongest claim that it confirms."""
        return self.wins, self.is_accepted("suite")

    @property
    def is_cheaper(self) -> bool:
        """Shown to be no worse, and to cost less."""
        if self.control and self.control.explains_gain:
            return False
        return self.saving is not None and self.saving.low > 0 and self.low > -self.saving.tolerance

    @property
    def wins(self) -> bool:
        return self.is_accepted("verdict")


class Candidate(msgspec.Struct, kw_only=True):
    id: str
    kind: Literal["edit", "winner", "branch"]  # one edit, a stack of them, or anyone's branch
    state: CandidateState
    title: str
    branch: str | None = None
    commit: str | None = None
    base_branch: str
    base_commit: str
    base_files: str  # a hash of the base's files under `include`
    night: int | None = None
    reason: str | None = None  # why it is in this state
    decided_at: datetime | None = None  # when a person last moved it
    landings: int = 0  # how often it was approved or rolled back
    # For an edit:
    rationale: str | None = None
    risks: list[str] = []  # what its analyst thinks that it could break
    doubts: list[str] = []  # its analyst's, about single cases or their grades
    cluster_id: str | None = None
    also_fixes: list[str] = []  # other clusters in which an analyst found the same cause
    cluster_title: str | None = None
    tool: str | None = None  # set where the edit changes only this tool's description
    fingerprint: str | None = None  # equal for edits that add and remove the same text
    diff: str = ""
    cases: list[str] = []  # dev cases that were failing in its cluster
    runs: list[str] = []  # failed runs that its analyst was shown
    quoted: list[str] = []  # dev cases whose input it contains
    untested: bool = False  # no case reproduces its cluster
    dev_gain: float | None = None  # the score that the search saw it add. That is no evidence
    needs: list[str] = []  # the edits that it was kept together with, since it does not work without them
    may_combine: bool = False  # it was dropped for no fault of its own, and may yet help beside another edit
    setup: str | None = None  # that of the night that last judged it
    values: dict[str, Json] = {}  # for an edit that sets searched settings, by their names
    # For a winner or a branch:
    edits: list[str] = []  # An edit has these too if it is a rewrite: the edits that it words as one change
    dev_fixed: list[str] = []
    dev_broken: list[str] = []
    evidence: Evidence | None = None

    def __post_init__(self) -> None:
        # Records of format 1 have no count, and could be approved and rolled back only once.
        self.landings = self.landings or {"approved": 1, "rolled_back": 2}.get(self.state, 0)

    @property
    def standing(self) -> tuple[int, datetime, bool]:
        """Orders two clones' records of it: first what happened to the base branch, then the last word."""
        return self.landings, self.decided_at or datetime.min.replace(tzinfo=UTC), self.state in DECIDED

    @property
    def is_no_improvement(self) -> bool:
        """A winner whose gate left a person nothing to decide."""
        return self.kind == "winner" and self.state == "dropped"

    def was_gated_on(self, night_start: datetime) -> bool:
        return self.evidence is not None and night_start in self.evidence.nights

    def is_undecided(self, accept: Accept) -> bool:
        """It awaits review, and what stands between it and an approval is a lack of evidence."""
        evidence = self.evidence
        if evidence is None or self.state != "in_review" or evidence.breaches:
            return False
        return not (evidence.is_accepted(accept) or evidence.refutes("suite"))

    @property
    def is_too_long(self) -> bool:
        """An edit that worked, but was dropped because it adds too little for its length."""
        is_for_length = any(words in (self.reason or "") for words in (DOES_NOT_PAY, IS_SPARE))
        return self.state == "dropped" and is_for_length

    @property
    def is_rewrite(self) -> bool:
        return self.kind == "edit" and bool(self.edits)

    @property
    def number(self) -> int:
        """Ids are a letter for the kind and a number that counts up."""
        return int(self.id[1:])


class Target(msgspec.Struct, frozen=True):
    """A cluster to write an edit for, with the ids of the runs to show its analyst."""

    cluster: Cluster
    failures: list[str]
    passes: list[str]
    cases: list[str]  # dev cases that fail this way; none for a cluster seen only in production


class Decision(msgspec.Struct, frozen=True):
    candidate_id: str
    action: Action
    decided_by: str
    decided_at: datetime
    reason: str
    overridden: bool = False
    commit: str | None = None  # the one that was evaluated
    landed_commit: str | None = None  # what the decision added to the base branch
