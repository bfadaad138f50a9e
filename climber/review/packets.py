"""A packet: all that a reviewer needs for one candidate. It holds no text of a holdout case."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from climber.domain.candidate import LIVE, Candidate, Decision, Evidence
from climber.domain.night import Night
from climber.domain.rollout import Rollout
from climber.domain.run import Run
from climber.errors import SetupError
from climber.repo.diff_lines import DiffLine, characters_added, parse_diff
from climber.repo.edits import span_of
from climber.repo.repository import GitError
from climber.review import prose
from climber.review.attribution import ChangedCases, attribute_cases
from climber.review.cuts import at_the_cut
from climber.review.revisions import RevisionOffer, is_winner, offer_for, open_offer
from climber.review.state import ReviewState
from climber.store import Connection, holdout
from climber.store.cases import dev_inputs, retire, sync_cases
from climber.store.nights import count_charges, load_case_rollouts
from climber.store.replies import cases_that_fit
from climber.store.runs import load_runs
from climber.store.sealing import split_of_step, unseal
from climber.util.text import counted, one_line

_EXAMPLES = 2  # runs for each cluster
_PAIRS = 20  # of the fixed cases, and of the broken
_MUCH_LONGER, _SENTENCE = 2, 100  # Replies that double, and gain this many characters, get a caution.


@dataclass(frozen=True)
class Failing:
    """A cluster that the candidate is meant to mend."""

    cluster_id: str
    title: str
    cases: int  # dev cases that failed this way
    edits: list[Candidate]
    examples: list[Run]


@dataclass(frozen=True)
class Pair:
    """One dev case, on the base and on the candidate."""

    case_id: str
    before: Run | None
    after: Run | None
    cut: int | None = None  # for a backtest: both have the recorded steps up to here


@dataclass(frozen=True)
class ShownEdit:
    edit: Candidate
    diff: str  # its own lines
    characters: int  # that it adds
    cases: ChangedCases


@dataclass(frozen=True)
class ReviewPacket:
    candidate: Candidate
    opening: str  # one sentence on what changes
    stale: str | None
    failing: list[Failing]
    edits: list[ShownEdit]
    diff: str
    fixed: list[Pair]
    broken: list[Pair]
    cautions: list[str]
    decisions: list[Decision]
    night: Night | None
    rollouts: int  # that its night paid for
    veto: str | None  # why it may not land until a person reopens something
    offer: RevisionOffer | None  # how to go on without a rejected edit
    is_revisable: bool
    left_out: list[ShownEdit]  # for not paying for their length
    is_accepted: bool  # its evidence is enough for an approval with no override
    could_settle: bool  # so a night will gather more
    dev_inputs: dict[str, str]  # of the cases that it fixed or broke, and that are dev now
    gated_in: Candidate | None  # for an edit, the winner that took it to the gate


@dataclass(frozen=True)
class Outline:
    """The little of a packet that the queue shows."""

    changes: str
    lines: list[DiffLine]  # that it adds or, where it adds none, removes
    dev_inputs: dict[str, str]


def outline(review: ReviewState, candidate: Candidate) -> Outline:
    edits, evidence = review.edits_of(candidate), candidate.evidence
    with review.store.read() as connection:
        inputs = dev_inputs(connection, [*candidate.dev_broken, *(evidence.broken if evidence else [])])
    diff = _diff(review, candidate, False)
    lines = [line for file in parse_diff(diff) for line in file.lines if line.text.strip()]
    added, removed = ([line for line in lines if line.kind == kind] for kind in ("added", "removed"))
    return Outline(prose.what_changes(candidate, edits, diff), added or removed, inputs)


def build_packet(review: ReviewState, candidate: Candidate, *, public: bool = False) -> ReviewPacket:
    """A `public` packet's diff shows no text that git stores encrypted."""
    edits = review.edits_of(candidate)
    night = next((night for night in review.nights if night.number == candidate.night), None)
    with review.store.read() as connection:
        holdout.follow(connection, review.harness.config)
        failing = _failing(connection, edits)
        changed = attribute_cases(connection, candidate, edits, review.candidates)
        sides = [
            cases_that_fit(connection, ids[:_PAIRS]) for ids in (candidate.dev_fixed, candidate.dev_broken)
        ]
        pairs = dev_pairs(connection, candidate, [*sides[0], *sides[1]])
        fixed, broken = ([pair for pair in pairs if pair.case_id in ids] for ids in sides)
        rollouts = count_charges(connection, night.number) if night else 0
        gated = [*candidate.evidence.fixed, *candidate.evidence.broken] if candidate.evidence else []
        inputs = dev_inputs(connection, [*candidate.dev_fixed, *candidate.dev_broken, *gated])
    wholes = [whole for whole in review.candidates.values() if whole.evidence and candidate.id in whole.edits]
    decisions = [decision for decision in review.decisions if decision.candidate_id == candidate.id]
    stale, diff, veto = review.staleness(candidate), _diff(review, candidate, public), review.veto(candidate)
    commits = _commits_by_message(review, candidate)
    return ReviewPacket(
        candidate,
        prose.what_changes(candidate, edits, diff),
        stale,
        failing,
        [_shown(review, edit, changed[edit.id], public, commits) for edit in edits],
        diff,
        fixed,
        broken,
        [*(candidate.risks if candidate.kind == "winner" else []), *_cautions(edits, candidate.evidence)],
        decisions,
        night,
        rollouts,
        veto,
        open_offer(review, candidate.id) if candidate.kind == "edit" else offer_for(review, candidate),
        candidate.state in LIVE and len(edits) > 1 and is_winner(review, candidate),
        [_shown(review, edit, ChangedCases(), public, {}) for edit in _left_out(review, candidate, edits)],
        review.accepts(candidate),
        review.could_settle(candidate),
        inputs,
        max(wholes, key=lambda whole: (whole.state == candidate.state, whole.number), default=None),
    )


def open_case(review: ReviewState, candidate: Candidate, case_id: str) -> tuple[Pair, bool]:
    """One case's transcripts, and whether showing them has retired it from the holdout to dev."""
    config = review.harness.config
    with review.store.read() as connection:
        is_recorded = split_of_step(connection, case_id) is not None
    if is_recorded or config.is_backtest:
        return _open_step(review, candidate, case_id)
    case = next(
        (case for case in sync_cases(config, review.store, required=True) if case.id == case_id), None
    )
    if case is None:
        raise SetupError(f'There is no case "{one_line(case_id)}" in {config.cases_path.name}.')
    with review.store.read() as connection:
        [pair] = _pairs(connection, candidate, [case_id], load_case_rollouts(connection, [case_id]))
    if pair.before is None and pair.after is None:
        raise SetupError(f'The case "{one_line(case_id)}" was not run for {candidate.id}.')
    if case.split == "holdout":
        with review.store.write() as connection:
            retire(connection, case)
        sync_cases(config, review.store, required=True)
    return pair, case.split == "holdout"


def _open_step(review: ReviewState, candidate: Candidate, case_id: str) -> tuple[Pair, bool]:
    with review.store.read() as connection:
        [pair] = _pairs(connection, candidate, [case_id], load_case_rollouts(connection, [case_id]))
    if pair.before is None and pair.after is None:
        raise SetupError(f'The case "{one_line(case_id)}" was not run for {candidate.id}.')
    with review.store.write() as connection:
        return pair, unseal(connection, case_id)


def _failing(connection: Connection, edits: list[Candidate]) -> list[Failing]:
    by_cluster = defaultdict(list)
    for edit in edits:
        if edit.cluster_id:
            by_cluster[edit.cluster_id].append(edit)
    wanted = [run_id for own in by_cluster.values() for run_id in own[0].runs[:_EXAMPLES]]
    runs = {run.run_id: run for run in load_runs(connection, holdout.outside_holdout(connection, wanted))}
    found = [
        Failing(
            cluster_id,
            own[-1].cluster_title or cluster_id,
            len({case for edit in own for case in edit.cases}),
            own,
            [runs[run_id] for run_id in own[0].runs[:_EXAMPLES] if run_id in runs],
        )
        for cluster_id, own in by_cluster.items()
    ]
    return sorted(found, key=lambda failing: -failing.cases)


def dev_pairs(connection: Connection, candidate: Candidate, case_ids: list[str]) -> list[Pair]:
    rollouts = load_case_rollouts(connection, case_ids) if case_ids else []
    shown = set(holdout.outside_holdout(connection, [rollout.run_id for rollout in rollouts]))
    rollouts = [rollout for rollout in rollouts if rollout.run_id in shown]
    return _pairs(connection, candidate, case_ids, rollouts)


def _pairs(
    connection: Connection, candidate: Candidate, ids: list[str], rollouts: list[Rollout]
) -> list[Pair]:
    chosen = {case_id: _choose(candidate, case_id, rollouts) for case_id in ids}
    loaded = load_runs(connection, [r.run_id for sides in chosen.values() for r in sides if r])
    runs = {run.run_id: run for run in loaded}
    pairs = []
    for case_id, sides in chosen.items():
        (before, after), cut = at_the_cut(
            connection, sides, [runs.get(r.run_id) if r else None for r in sides]
        )
        pairs.append(Pair(case_id, before, after, cut))
    return pairs


def _choose(candidate: Candidate, case_id: str, rollouts: list[Rollout]) -> list[Rollout | None]:
    """Of each side's rollouts, the one that best shows the difference."""
    own = [r for r in reversed(rollouts) if r.case_id == case_id and r.base_files == candidate.base_files]
    edits = set(candidate.edits or [candidate.id])
    evidence = candidate.evidence
    sign = -1 if case_id in (*candidate.dev_broken, *(evidence.broken if evidence else [])) else 1
    before = min(
        (r for r in own if r.files == r.base_files), key=lambda r: sign * (r.score or 0), default=None
    )
    after = min(
        (r for r in own if r.commit == candidate.commit or not edits.isdisjoint(r.edits)),
        key=lambda r: (r.commit != candidate.commit, len(edits ^ set(r.edits)), -sign * (r.score or 0)),
        default=None,
    )
    return [before, after]


def _diff(review: ReviewState, candidate: Candidate, public: bool) -> str:
    repository = review.harness.repository
    try:
        return repository.diff(*span_of(repository, candidate), public=public) if candidate.commit else ""
    except GitError:  # The branch was deleted, and git has collected its commits.
        return "" if public else "\n".join(edit.diff for edit in review.edits_of(candidate))


def _left_out(review: ReviewState, winner: Candidate, edits: list[Candidate]) -> list[Candidate]:
    """By the nights that made the winner and its edits."""
    nights = {each.night for each in (winner, *edits)} if winner.kind == "winner" else set()
    return [c for c in review.candidates.values() if c.is_too_long and c.night in nights and c not in edits]


def _commits_by_message(review: ReviewState, winner: Candidate) -> dict[str, str]:
    """A winner has a commit for each edit. The edit's own may have, on the same line, the words of an edit
    that the winner lacks."""
    repository = review.harness.repository
    if winner.kind == "winner" and winner.commit:
        with suppress(GitError):
            commits = repository.first_parents(winner.commit, [winner.base_commit])
            by_message = {repository.message(commit): commit for commit in commits}
            return by_message if len(by_message) == len(commits) else {}
    return {}


def _shown(
    review: ReviewState, edit: Candidate, cases: ChangedCases, public: bool, commits: dict[str, str]
) -> ShownEdit:
    diff = "" if public else edit.diff
    if edit.commit:
        with suppress(GitError):
            commit = commits.get(review.harness.repository.message(edit.commit), edit.commit)
            diff = review.harness.repository.diff(f"{commit}^", commit, context=0, public=public)
    return ShownEdit(edit, diff, characters_added(diff), cases)


def _cautions(edits: list[Candidate], evidence: Evidence | None) -> list[str]:
    cautions = []
    if quoted := sorted({case for edit in edits for case in edit.quoted}):
        shown = ", ".join(one_line(case, 40) for case in quoted[:8]) + (" and more" if quoted[8:] else "")
        cautions.append(
            f"It quotes {counted(len(quoted), 'dev case')} ({shown}). Check that their text may ship. "
            "None of them is counted as evidence."
        )
    if untested := [edit.id for edit in edits if edit.untested]:
        cautions.append(
            f"Untested fix: {', '.join(untested)}. No dev case showed whether it mends its cluster, so it "
            "was only checked for harm."
        )
    before, after = (evidence.base_cost.characters, evidence.cost.characters) if evidence else (None, None)
    if before and after and after >= max(_MUCH_LONGER * before, before + _SENTENCE):
        cautions.append(
            f"Its replies are {after / before:,.0f} times as long. Check that the grader does not "
            "reward length."
        )
    return cautions
