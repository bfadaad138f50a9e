"""The candidates that meet the gate, and what becomes of them and of their rivals afterwards."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from climber.domain.candidate import DECIDED, Accept, Candidate, Evidence
from climber.domain.night import Night
from climber.repo import HarnessRepo, Snapshot
from climber.repo.edits import adopt_edits
from climber.repo.repository import GitError
from climber.repo.titles import title_of
from climber.store.candidates import CandidateStore, branch_name


def new_candidate(
    harness: HarnessRepo,
    candidates: CandidateStore,
    night: Night,
    kind: Literal["edit", "winner", "branch"],
    title: str,
    commit: str,
) -> Candidate:
    return Candidate(
        id=candidates.next_id(kind),
        kind=kind,
        state="open",
        title=title,
        commit=commit,
        base_branch=harness.base_branch,
        base_commit=harness.base.commit,
        base_files=harness.base_files,
        night=night.number,
    )


def make_winner(
    harness: HarnessRepo, candidates: CandidateStore, night: Night, edits: list[Candidate], commit: str
) -> Candidate:
    """`commit` ends a chain with one commit for each edit. It gets a branch."""
    winner = new_candidate(harness, candidates, night, "winner", title_of(edits), commit)
    winner.branch, winner.edits = branch_name(winner.id, f"night {night.number}"), [edit.id for edit in edits]
    harness.repository.create_branch(winner.branch, commit)
    return winner


def adopt_branch(
    harness: HarnessRepo, candidates: CandidateStore, night: Night, branch: str | None, commit: str
) -> Candidate:
    """Anyone's commit as a candidate."""
    title = harness.repository.message(commit).split("\n")[0]
    candidate = new_candidate(harness, candidates, night, "branch", title, commit)
    candidate.branch = branch
    adopt_edits(harness.repository, candidate, candidates.by_id)
    return candidate


def gated_twin(
    harness: HarnessRepo, among: Iterable[Candidate], night: Night, earlier: Iterable[Night], files: str
) -> Candidate | None:
    """The candidate that last took these very files to the gate, if that was on a night like this one."""
    nights = list(earlier)
    twin = last_gated((c for c in among if c.evidence and files_of(harness, c) == files), night, nights)
    return twin if twin and (last := last_look(twin, nights)) and last.is_like(night) else None


def same_diff(
    harness: HarnessRepo, candidates: CandidateStore, files: str, edits: list[Candidate]
) -> list[Candidate]:
    """Those that took these files to the gate on this base, or the same edits in another order."""
    wanted = Counter(edit.fingerprint for edit in edits)

    def has_the_edits(other: Candidate) -> bool:
        own = Counter(candidates[key].fingerprint for key in other.edits if key in candidates.by_id)
        return other.kind == "winner" and None not in own and own == wanted

    gated = (c for c in candidates.by_id.values() if c.evidence and c.base_files == harness.base_files)
    return [c for c in gated if has_the_edits(c) or files_of(harness, c) == files]


def last_look(candidate: Candidate, nights: Iterable[Night]) -> Night | None:
    """The night that its evidence is from."""
    if candidate.evidence and (starts := candidate.evidence.nights):
        return next((night for night in nights if night.started_at == starts[-1]), None)
    return next((night for night in nights if candidate.evidence and night.number == candidate.night), None)


def last_gated(among: Iterable[Candidate], night: Night, earlier: list[Night]) -> Candidate | None:
    """Of those whose scores can be compared with tonight's."""
    looks = ((last_look(candidate, earlier), candidate) for candidate in among)
    alike = [(last.number, candidate) for last, candidate in looks if last and last.scores_like(night)]
    return max(alike, key=lambda each: each[0])[1] if alike else None


def can_meet_gate_again(harness: HarnessRepo, candidate: Candidate) -> bool:
    """Under its own id. What a person has decided, or added to, stays as it is."""
    tip = harness.repository.tip(candidate.branch) if candidate.branch else None
    is_here = files_of(harness, candidate) is not None
    return is_here and candidate.state not in DECIDED and tip in (None, candidate.commit)


def send_to_review(candidates: CandidateStore, gated: Candidate, accept: Accept) -> None:
    """A winner that shows no improvement is dropped instead."""
    assert gated.evidence
    for other in candidates.by_id.values():
        same = other.branch == gated.branch if gated.branch else other.commit == gated.commit
        # A confirmed winner gives way only to another, or to new evidence about its own branch.
        outranks = other.evidence and other.evidence.strength > gated.evidence.strength
        gives_way = same or (other.kind == gated.kind == "winner" and not outranks)
        if other.state == "in_review" and other is not gated and gives_way:
            candidates.move(other, "superseded", f"{gated.id} replaces it")
    is_reopened = gated.state == "in_review" and gated.decided_at
    if is_reopened or _needs_a_person(candidates, gated, gated.evidence):
        candidates.move(gated, "in_review")
    else:
        candidates.move(gated, "dropped", "no improvement found")
    if gated.evidence.refutes(accept) and gated.kind == "winner":
        waiting = (c for c in candidates.by_id.values() if c.state == "in_review")
        cleared = {key for c in waiting if c.evidence and c.evidence.is_accepted(accept) for key in c.edits}
        for edit in (candidates[key] for key in gated.edits if key not in cleared):
            if edit.state not in DECIDED:
                candidates.move(edit, "dropped", f"it was part of {gated.id}, which was worse")


def _needs_a_person(candidates: CandidateStore, gated: Candidate, evidence: Evidence) -> bool:
    """Someone's own branch always does, and so does a fix that no case could have shown to work."""
    may_be_better = bool(evidence.fixed) and round(evidence.gain, 9) >= 0
    is_untested = any(candidates[edit].untested for edit in gated.edits)
    return gated.kind != "winner" or may_be_better or evidence.is_cheaper or is_untested


def files_of(harness: HarnessRepo, candidate: Candidate) -> str | None:
    try:
        return harness.files_key(Snapshot(str(candidate.commit)))
    except GitError:  # Its commit is no longer in this clone.
        return None
