"""What the recorded results say of one cluster: which cases have its symptom, and with which edits."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from climber.domain.candidate import Target
from climber.domain.finding import UNEXPLAINED, Cluster
from climber.domain.mistakes import WRONG_ARGUMENTS
from climber.domain.rollout import BASE, EditSet
from climber.domain.rule import RULE
from climber.evaluation.search import policy
from climber.evaluation.search.effects import RECURRENCES, recurrence_belief
from climber.evaluation.search.results import RolloutResult
from climber.evaluation.search.state import SearchState

Observation = tuple[RolloutResult, bool | None]  # a run, and whether it shows the symptom, if it can tell


@dataclass
class Symptom:
    """A cluster as it stands with the stack's edits for it. Only a case that has shown it can test an edit,
    and the run in which a case first showed it does not count, since it was chosen for that."""

    cluster: Cluster
    own: EditSet  # all the edits that were written for it
    kept: EditSet  # those of them in the stack
    least_survivals: int  # passes in spite of it, to take it that edits have made it harmless
    first: dict[str, RolloutResult] = field(default_factory=dict)  # by case
    later: dict[str, list[Observation]] = field(default_factory=dict)

    def extra(self, result: RolloutResult) -> EditSet:
        """The edits for it that a run had, beyond the stack's."""
        return (result.version & self.own) - self.kept

    def counts(self, among: EditSet = BASE) -> dict[EditSet, tuple[int, int]]:
        """For each set of these edits that has run: how often the symptom showed, and how often not."""
        seen, survived = defaultdict(list), Counter[EditSet]()
        for result, shown in (sighting for sightings in self.later.values() for sighting in sightings):
            if shown is not None and self.extra(result) <= among:
                seen[self.extra(result)].append(shown)
            elif result.passed and self.extra(result) <= among:
                survived[self.extra(result)] += 1
        # Now and then a run passes in spite of the symptom. If they all do, the edits have made it harmless.
        for edits, count in survived.items():
            seen[edits] += [False] * count * (count >= self.least_survivals + 2 * sum(seen[edits]))
        return {edits: (sum(each), len(each) - sum(each)) for edits, each in seen.items()}

    @property
    def is_hidden(self) -> bool:
        """Whether its cases' latest runs have all failed in other ways, so that more would tell nothing."""
        return all(shown is None for _, shown in self.sightings()[-policy.ENOUGH_CLEAR_RUNS - 1 :])

    def sightings(self) -> list[Observation]:
        """All of its cases' runs from the first that showed it, in the order that they ended."""
        firsts: list[Observation] = [(first, True) for first in self.first.values()]
        return sorted(chain(firsts, *self.later.values()), key=lambda sighting: sighting[0].number)

    def showings(self) -> list[RolloutResult]:
        return [result for result, shown in self.sightings() if shown]

    def best_cases(self, edits: EditSet, once: bool) -> list[str]:
        """To try these edits on: first those that have least met them, then those that most often tell, then
        those that have run least, since an edit may mend only some. With `once`, none meets them twice."""

        def rank(case: str) -> tuple[int, int, int, int]:
            later = self.later[case]
            met = sum(self.extra(result) == edits for result, _ in later)
            unsure = sum(shown is None or not (shown or self.extra(result)) for result, shown in later)
            return (
                met,
                unsure,
                sum(bool(self.extra(result)) for result, _ in later),
                len(self.first[case].symptoms),
            )

        return [case for case in sorted(self.first, key=rank) if not (once and rank(case)[0])]


def shows(state: SearchState, result: RolloutResult, cluster: Cluster, first: RolloutResult) -> bool | None:
    """None where the run says nothing either way: it failed for another reason, never reached the step, or
    passed in spite of the symptom."""
    if result.survived & cluster.signatures:
        return None
    if result.passed or (result.score or 0) > (first.score or 0):
        return False
    return _shown_in_failure(state, result, cluster, first)


def _shown_in_failure(
    state: SearchState, result: RolloutResult, cluster: Cluster, first: RolloutResult
) -> bool | None:
    if result.shows(cluster.signatures):
        return True
    if result.crashed or cluster.kind == UNEXPLAINED:
        return None
    if cluster.kind == RULE:
        return False if result.kept_rules & cluster.signatures else None
    if cluster.tool and cluster.tool in first.tools:
        return False if cluster.tool in result.tools else None
    if cluster.kind == WRONG_ARGUMENTS and not cluster.tool:
        return False if first.tools <= result.tools else None
    # A failure that the case never had before is progress.
    others = (r for r in state.results.of(result.case) if r.version != result.version)
    return None if any(r.symptoms == result.symptoms for r in others) else False


def symptom_of(state: SearchState, cluster: Cluster, *, kept: EditSet | None = None) -> Symptom:
    own, quoted = state.fixes(cluster.id), state.quoted()
    least = 1 if state.results.deterministic else policy.ENOUGH_CLEAR_RUNS - 1
    symptom = Symptom(cluster, own, own & state.stack if kept is None else kept, least)
    is_own = state.lasting(cluster)
    for case in state.results.cases_with(cluster.signatures):
        runs = [result for result in state.results.of(case) if symptom.kept <= result.version]
        if not is_own:  # Where the base is not known for it, a discarded edit may have been the cause.
            runs = [r for r in runs if r.version <= state.stack | own or not r.shows(cluster.signatures)]
        showing = (result for result in runs if result.shows(cluster.signatures))
        if case not in quoted and (first := next(showing, None)):
            symptom.first[case] = first
            symptom.later[case] = [
                (r, shows(state, r, cluster, first)) for r in runs[runs.index(first) + 1 :]
            ]
    return symptom


def recurrence_prior(state: SearchState) -> np.ndarray:
    """A fault mostly belongs to its cases, and an agent that has yet to flip a case probably never does."""
    prior = 0.5 + RECURRENCES
    if not state.results.noisy:
        prior[-1] = 1e6 if state.results.deterministic else 1 + state.results.recurrences**2
    return np.asarray(prior / prior.sum())


def recurrence(state: SearchState, symptom: Symptom) -> float:
    """How often one of its cases is expected to show it again, with no further edit."""
    return float(
        recurrence_belief(*symptom.counts().get(BASE, (0, 0)), recurrence_prior(state)) @ RECURRENCES
    )


def share_of_runs(state: SearchState, symptom: Symptom) -> float:
    """How much of the score it costs. Only samples count, since other runs were chosen for having failed.
    Those in which another fault hid it do not, or a fault at a late step would seem rare."""
    cluster = symptom.cluster
    first = None if cluster.kind == UNEXPLAINED else next(iter(symptom.first.values()), None)

    def tally(edits: EditSet) -> tuple[int, float]:
        samples = [result for result in state.results.samples if result.version & symptom.own == edits]
        failed = (result for result in samples if result.failed)
        hidden = sum(_shown_in_failure(state, r, cluster, first) is None for r in failed) if first else 0
        could_show = max(len(samples) - hidden, len(samples) / policy.MAX_HIDING_FACTOR)
        return sum(result.shows(cluster.signatures) for result in samples), could_show

    (shown, runs), otherwise = tally(BASE), state.results.passing_share
    share = otherwise * max(shown, 0.5) / (runs + 1)
    if symptom.kept:  # Until enough samples have these edits, what their screens found stands in for them.
        left = max(0.0, share - sum(map(state.gain, symptom.kept)))
        shown, runs = tally(symptom.kept)
        return (otherwise * shown + left * policy.SAMPLE_CASES) / (runs + policy.SAMPLE_CASES)
    if symptom.cluster.kind == UNEXPLAINED:  # It is one case of many, which have fewer causes than that.
        share *= sum(cluster.kind == UNEXPLAINED for cluster in state.clusters.values()) ** 0.5
    return share


def as_target(state: SearchState, symptom: Symptom) -> Target:
    """Failures on the stack, and older ones only if they show no other cluster's symptom, which may have been
    mended since. Passes to contrast are of the same cases first, then of the same tool."""
    cluster = symptom.cluster
    others = frozenset[str]().union(*(c.signatures for c in state.clusters.values() if c.id != cluster.id))
    mended = frozenset[str]().union(*(c.signatures for c in state.mended() if c.id != cluster.id))
    showings = sorted(symptom.showings(), key=lambda r: (r.version >= state.stack, not symptom.extra(r)))
    latest = {r.case: r for r in showings if r.version >= state.stack or not r.shows(mended)}
    failures = sorted(latest.values(), key=lambda r: (len(r.symptoms & others), not r.version >= state.stack))
    same = (result for case in symptom.first for result in state.results.of(case))
    standing = [result for case in state.cases for result in state.current(case)[:1]]
    alike = (result for result in standing if cluster.tool in result.tools)
    passes = {result.case: result.run_id for result in (*same, *alike, *standing) if result.passed}
    return Target(
        cluster,
        [result.run_id for result in failures[: 2 * policy.RUNS_SHOWN]],
        list(passes.values())[: policy.RUNS_SHOWN],
        list(symptom.first),
    )
