"""Which dev cases each edit fixed and broke, read from the search's rollouts. That is no evidence."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from climber.domain.candidate import Candidate
from climber.domain.rollout import EditSet
from climber.store import Connection
from climber.store.attempts import CaseOutcome, load_outcomes

_LEAST_SHIFT = 0.5  # in a case's pass rate. More than this, and the case has changed sides


@dataclass(frozen=True)
class ChangedCases:
    fixed: list[str] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)


def attribute_cases(
    connection: Connection, whole: Candidate, edits: Sequence[Candidate], known: Mapping[str, Candidate]
) -> dict[str, ChangedCases]:
    """By edit. Another clone has no rollouts, and knows only which cases the whole fixed."""
    # An edit that was shortened keeps its title and runs, and most of its rollouts were of the longer one.
    by_title = {(edit.title, *edit.runs): edit.id for edit in edits}
    same = {
        other.id: key
        for other in known.values()
        if other.state == "superseded" and (key := by_title.get((other.title, *other.runs)))
    } | {edit.id: edit.id for edit in edits}
    outcomes = [
        outcome._replace(version=frozenset(same.get(key, key) for key in outcome.version))
        for outcome in load_outcomes(connection, same)
    ]
    if not outcomes:
        return {e.id: ChangedCases([case for case in whole.dev_fixed if case in e.cases]) for e in edits}
    return changed_cases(outcomes, edits)


def changed_cases(outcomes: Sequence[CaseOutcome], edits: Sequence[Candidate]) -> dict[str, ChangedCases]:
    """A case counts for the edit whose presence best parts its passes from its failures. Edits that it
    always ran together cannot be told apart, so it then counts only for those written for its failure.
    Edits that work only together count as one."""
    by_case = defaultdict(list)
    for outcome in outcomes:
        by_case[outcome.case].append(outcome)
    changed = {edit.id: ChangedCases() for edit in edits}
    quoted = {case for edit in edits for case in edit.quoted}
    shown = frozenset(changed)
    groups = {edit.id: shown.intersection([edit.id, *edit.needs]) for edit in edits}
    for case, own in by_case.items():
        if case in quoted or len({outcome.passed for outcome in own}) == 1:
            continue
        ran = frozenset().union(*(outcome.version for outcome in own))
        shifts = {group: _shift(own, group) for group in {groups.get(key, frozenset([key])) for key in ran}}
        most, least = max(shifts.values(), default=0), min(shifts.values(), default=0)
        best, worst = ([key for key in shifts if shifts[key] == shift] for shift in (most, least))
        gains = {key: _shift(own, groups[key], shown) for key in ran & shown}
        clusters = {outcome.cluster_id for outcome in own if outcome.cluster_id}
        for edit in (edit for edit in edits if edit.id in ran):
            is_meant = case in edit.cases or not clusters.isdisjoint([edit.cluster_id, *edit.also_fixes])
            leads = is_meant and _LEAST_SHIFT < gains[edit.id] == max(gains.values())
            if leads or (most > _LEAST_SHIFT and best == [groups[edit.id]]):
                changed[edit.id].fixed.append(case)
            elif least < -_LEAST_SHIFT and worst == [groups[edit.id]] and gains[edit.id] < 0:
                changed[edit.id].broken.append(case)
    return changed


def _shift(outcomes: Sequence[CaseOutcome], edits: EditSet, shown: EditSet | None = None) -> float:
    """One case's pass rate with all of these edits, less that without. 0 unless it ran both ways.

    An edit that is not `shown` may have mended or broken the case too, so its runs count only for want of
    others."""
    rates = []
    for has_all in (True, False):
        side = [outcome for outcome in outcomes if (edits <= outcome.version) == has_all]
        if not side:
            return 0.0
        preferred = [outcome for outcome in side if shown is None or outcome.version <= shown]
        rates.append(fmean(outcome.passed for outcome in preferred or side))
    return rates[0] - rates[1]
