"""Chooses the clusters to write edits for, and sees that each still shows on the stack."""

from collections.abc import Callable, Collection, Sequence
from statistics import median

from climber.domain.candidate import Target
from climber.domain.finding import UNEXPLAINED, Cluster
from climber.domain.rollout import BASE
from climber.evaluation.search import policy
from climber.evaluation.search.results import Experiment, RolloutJob
from climber.evaluation.search.search import Search
from climber.evaluation.search.state import SearchState
from climber.evaluation.search.symptoms import (
    Symptom,
    as_target,
    recurrence,
    share_of_runs,
    symptom_of,
)

# Whether the analyst should be asked about this cluster, which these cases are failing in.
WorthTrying = Callable[[Cluster, list[str]], bool]


def classify(search: Search) -> None:
    """Reruns failed cases on the base, to tell its own faults from chance and from an edit's harm."""
    state = search.state
    search.dispatcher.drive([_classify(search, c) for c in state.clusters.values() if c.kind != UNEXPLAINED])


def _classify(search: Search, cluster: Cluster) -> Experiment[None]:
    state = search.state
    while state.lasting(cluster) is None:
        reruns = {
            case: sum(not result.is_sample and not result.version for result in state.results.tried(case))
            for case in state.results.cases_with(cluster.signatures)
        }
        # A case that fails in fewer ways is less likely to hide this one.
        cases = sorted(reruns, key=lambda case: (reruns[case], len(state.faults(case))))
        most = 1 if state.results.deterministic else policy.CLEAR_LEAD + 1
        if not cases or reruns[cases[0]] >= most or sum(reruns.values()) >= 2 * policy.ENOUGH_CLEAR_RUNS:
            return
        if not (yield [RolloutJob(BASE, case, "repeat") for case in cases[: search.reruns_at_once]]):
            return


def choose_clusters(search: Search, worth_trying: WorthTrying, done: Collection[str]) -> list[Cluster]:
    """Those to visit next, the most gain for a rollout first. Clusters that are `done` have to wait."""
    state = search.state
    if not search.can_try_more:
        return []
    search.trimmer.weigh()
    lengths = [search.price(frozenset([e])) for e in state.stack if state.edits[e].dev_gain is not None]
    # An edit costs its length, and any harm that the rest of the budget will be too small to find.
    cost = median(lengths or [0.0]) + search.trimmer.risk(search.dispatcher.left)
    # A symptom that mostly goes away by itself is dear to screen, so it waits for the checks on the stack.
    must_wait = state.has_unchecked and not search.dispatcher.samples_behind
    rival = search.trimmer.unresolved() + policy.WORTH_OF_SAMPLING * must_wait
    worth = {}
    for cluster in (cluster for cluster in state.clusters.values() if cluster.id not in done):
        symptom = symptom_of(state, cluster)
        if symptom.first and worth_trying(cluster, list(symptom.first)) and not _is_gone(search, symptom):
            gain, again = share_of_runs(state, symptom) - cost, recurrence(state, symptom)
            rate = gain * again / (1 + len(symptom.own - symptom.kept) / policy.ATTEMPTS_PER_VISIT)
            is_cheap = again >= 0.5 and cluster.kind != UNEXPLAINED and _is_lasting(state, symptom)
            if gain > 0 and (is_cheap or rate > rival):
                worth[cluster] = rate
    ranked = sorted(worth, key=lambda cluster: (-worth[cluster], cluster.id))
    return ranked[: search.clusters_at_once]


def confirm(search: Search, clusters: Sequence[Cluster], worth_trying: WorthTrying) -> list[Target]:
    """Targets for the clusters that still show with the stack as it is."""
    wanted = [c for c in clusters if worth_trying(c, list(symptom_of(search.state, c).first))]
    found = search.dispatcher.drive([_confirm(search, cluster) for cluster in wanted])
    return [as_target(search.state, symptom) for symptom in found if symptom and search.can_try_more]


def _confirm(search: Search, cluster: Cluster) -> Experiment[Symptom | None]:
    state = search.state
    if cluster.kind == UNEXPLAINED:
        yield from _classify(search, cluster)
    for _ in range(policy.ENOUGH_CLEAR_RUNS + 1):
        if _is_gone(search, symptom := symptom_of(state, cluster)):
            return None
        # What is left of a mended fault may be rare, and any edit would then seem to cure it.
        is_known = state.results.deterministic or (not symptom.kept and state.lasting(cluster))
        recurs = is_known or symptom.counts().get(BASE, (0, 0))[0] >= policy.CLEAR_LEAD
        if recurs and any(result.version >= state.stack for result in symptom.showings()):
            return symptom
        cases = symptom.best_cases(BASE, once=False)
        cases.sort(key=lambda case: len(state.results.on(state.stack, case)))
        if not (yield [RolloutJob(state.stack, case, "repeat") for case in cases[: search.reruns_at_once]]):
            break
    return None


def _is_lasting(state: SearchState, symptom: Symptom) -> bool:
    """A fault that the base never gets far enough to show is its own too, if it recurs."""
    if (lasting := state.lasting(symptom.cluster)) is not None:
        return lasting
    results = (result for case in symptom.first for result in state.results.of(case))
    return not any(result.passed for result in results if result.version <= state.stack - symptom.own)


def _is_gone(search: Search, symptom: Symptom) -> bool:
    """Whether it is chance or an edit's harm, or its cases have stopped showing it."""
    state, enough = search.state, policy.ENOUGH_CLEAR_RUNS
    on_base = [result for case in symptom.first for result in state.results.on(BASE, case)]
    is_elsewhere = any(r.passed for r in on_base) and not any(
        r.shows(symptom.cluster.signatures) for r in on_base
    )
    if symptom.is_hidden or (is_elsewhere and not state.lasting(symptom.cluster)):
        return True
    if symptom.cluster.kind == UNEXPLAINED and state.lasting(symptom.cluster) is False:
        return True
    current = [
        shown
        for result, shown in symptom.sightings()
        if result.version >= state.stack and (shown or not symptom.extra(result))
    ]
    enough = min(enough, len(symptom.first)) if state.results.deterministic else enough
    return len(current) >= enough and not any(current[-enough:])
