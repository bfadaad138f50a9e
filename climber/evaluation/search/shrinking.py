"""Takes out of the stack what does not pay for its length."""

from collections.abc import Callable, Iterable

from climber.domain.candidate import IS_SPARE, Candidate
from climber.domain.rollout import BASE, EditSet
from climber.evaluation.search import policy
from climber.evaluation.search.results import Experiment, RolloutJob, RolloutResult
from climber.evaluation.search.screen import expected_gain, pool_of, weigh
from climber.evaluation.search.search import Search
from climber.evaluation.search.state import SearchState
from climber.evaluation.search.symptoms import Symptom, recurrence, shows, symptom_of

# Gives an edit less each of its hunks in turn, as new edits.
WithoutHunks = Callable[[Candidate], Iterable[Candidate]]


def shrink(search: Search, without_hunks: WithoutHunks) -> None:
    """Drops the edits that gain too little, then those that the rest do without, and then spare hunks."""
    state = search.state
    review(search)
    for edit in _by_length(search, state.stack):
        group = search.group(edit)
        gain = sum(map(state.gain, group))
        if edit in state.stack and gain <= search.price(group):
            search.drop(edit, search.too_long(group, gain))
    drop_spare(search, state.stack)
    waiting = _by_length(search, state.stack)
    while waiting and search.dispatcher.left >= policy.MIN_ROLLOUTS_FOR_AN_EDIT:
        whole = state.edits[waiting.pop(0)]
        if shorter := _replace_by_shorter(search, whole, without_hunks):
            waiting.append(shorter.id)
    review(search, may_drop=False)  # A shorter edit may gain less than the whole did.
    search.trials.record_trade(_trade(search))


def review(search: Search, *, may_drop: bool = True) -> None:
    """Brings each cluster's gain up to date with the later samples, and drops edits that those disprove."""
    state = search.state
    for cluster in state.mended():
        kept = sorted(
            edit for edit in state.fixes(cluster.id) & state.stack if _is_measured(state.edits[edit])
        )
        if not 0 < len(kept) <= policy.MAX_POOL:
            continue
        found, edits = weigh(search, cluster, kept), frozenset(kept)
        if not any(found.symptom.counts(edits)):  # They were screened on runs that this search lacks.
            continue
        before, gain = sum(map(state.gain, kept)), expected_gain(search, found, edits)
        is_disproved = (
            may_drop and found.effects.chance(edits, "help") < 0.5 and not state.results.deterministic
        )
        if is_disproved:  # unless by the runs beside other edits, which their screen counted too
            pool = [*kept, *pool_of(search, symptom_of(state, cluster))][: policy.MAX_POOL]
            is_disproved = weigh(search, cluster, pool).effects.chance(edits, "help") < 0.5
        for edit in kept:
            state.edits[edit].dev_gain = gain * (state.gain(edit) / before if before else 1 / len(kept))
            if is_disproved and edit in state.stack:
                state.edits[edit].may_combine = True
                search.drop(edit, found.record(edits), alone=True)


def drop_spare(search: Search, edits: EditSet) -> None:
    """Leaves each out in turn, the longest first. It is spare if its cases do as well without it."""
    state, waiting = search.state, _by_length(search, edits)
    while waiting := [edit for edit in waiting if _can_go(search, edit)]:
        tried = waiting[: max(1, search.dispatcher.width // policy.ENOUGH_CLEAR_RUNS)]
        tests = [_does_as_well(search, state.edits[edit], state.stack - {edit}) for edit in tried]
        found = zip(tried, search.dispatcher.drive(tests), strict=True)
        spare = [edit for edit, is_spare in found if is_spare]
        # Two edits may each be spare only while the other stays, so all but the first are tried again.
        waiting = spare[1:] + waiting[len(tried) :]
        if spare:
            state.edits[spare[0]].may_combine = True
            search.drop(spare[0], IS_SPARE, alone=True)


def _can_go(search: Search, edit: str) -> bool:
    rest = search.state.stack - {edit}
    return edit in search.state.stack and search.runner.workable(rest) == rest


def _replace_by_shorter(search: Search, whole: Candidate, without_hunks: WithoutHunks) -> Candidate | None:
    state, runner = search.state, search.runner
    for shorter in without_hunks(whole):
        version = state.stack - {whole.id} | {shorter.id}
        can_run = runner.workable(version) == version and not runner.obstacle(version)
        if can_run and search.dispatcher.drive([_does_as_well(search, whole, version)])[0]:
            runner.move(whole, "superseded", f"{shorter.id} is shorter, and does about as well")
            runner.move(shorter, "stacked", f"it is {whole.id} less a hunk that did not pay for its length")
            state.stack = version
            search.replace_partner(whole.id, shorter.id)
            search.report(shorter)
            return shorter
        runner.move(shorter, "superseded", f"{whole.id} needs the hunk that this lacks")
    return None


def _does_as_well(search: Search, edit: Candidate, version: EditSet) -> Experiment[bool]:
    """Whether the edit's own cases show its symptom no more often on this version than on the stack, give
    or take what the text that it saves is worth.

    It is a sequential test between that rate and a worse one. Doubt keeps the edit, since a spare one costs
    only its length.
    """
    state, cluster = search.state, search.state.clusters.get(edit.cluster_id or "")
    if cluster is None or search.dispatcher.left < policy.ENOUGH_CLEAR_RUNS:
        return False
    symptom = symptom_of(state, cluster, kept=BASE)
    cases = [case for case in symptom.best_cases(BASE, once=False) if case in edit.cases]
    # The cases that the other edits were written for show what this one left, and so cannot tell.
    later = {case for other in version & symptom.own for case in state.edits[other].cases}
    cases.sort(key=later.__contains__)
    is_exact, kept = state.results.deterministic, symptom.own & state.stack
    planned = (cases if is_exact else cases * policy.MAX_SCREEN_ROLLOUTS)[: policy.MAX_SCREEN_ROLLOUTS]
    shown, clear = symptom.counts(kept).get(kept, (0, 0))
    usual, bare = (shown + 0.2) / (shown + clear + 2), recurrence(state, symptom)
    worse = max(usual, bare if usual > bare / 3 else bare / 2)  # Without it, a cure may still be half one.
    saving, gain = search.saving(version), sum(map(state.gain, kept))
    affordable = min(saving / gain, policy.SURE) if gain else 0  # as a share of what the edits gain
    usual += affordable * max(0, bare - usual)
    worse = max(worse, min(bare, usual + bare / 4)) if affordable else worse
    trial, odds, chance, spent, relapses = search.trials.ask("leave out", version), 1.0, 0.5, 0, 0
    while spent < len(planned) and (is_exact or chance < policy.SURE_TO_HELP):
        step = planned[spent : spent + min(search.dispatcher.width, policy.ENOUGH_CLEAR_RUNS)]
        results = yield [RolloutJob(version, case, "screen") for case in step]
        for result in results:
            if (seen := _relapses(state, result, symptom, edit)) is not None:
                odds *= (1 if is_exact else usual / worse) if seen else (1 - usual) / (1 - worse)
                relapses += seen
        if is_exact:  # Each case is then a fact, and not a draw.
            odds *= relapses <= affordable * len(planned)
        chance, spent = odds / (1 + odds), spent + len(step)
        if not (trial.goes_on(chance, spent) and results):
            break
    trial.finish(chance)
    return chance > 0.5 and spent == len(planned) if is_exact else chance >= policy.SURE_TO_HELP


def _relapses(state: SearchState, result: RolloutResult, symptom: Symptom, edit: Candidate) -> bool | None:
    """A case that passed with the edit, and now fails in another way, is no sign that it is spare."""
    seen = shows(state, result, symptom.cluster, symptom.first[result.case])
    if (
        not seen
        and result.failed
        and any(r.passed for r in state.results.of(result.case) if edit.id in r.version)
    ):
        return None if state.results.noisy else True
    return seen


def _is_measured(edit: Candidate) -> bool:
    """Whether a screen found what it gains. Batches, settings and untested fixes are judged in other ways."""
    return edit.dev_gain is not None and not (edit.values or edit.untested)


def _by_length(search: Search, edits: EditSet) -> list[str]:
    """Those that a screen has measured, the longest first."""
    measured = (edit for edit in edits if _is_measured(search.state.edits[edit]))
    return sorted(measured, key=lambda edit: (-search.length(frozenset([edit])), edit))


def _trade(search: Search) -> list[tuple[EditSet, float, int]]:
    """The stack as it would be with ever more of its edits, those that gain most for their length first."""
    state = search.state
    together = frozenset(edit for edit in state.stack if state.edits[edit].dev_gain is None)
    if len(together) <= policy.MAX_POOL:  # More than that were tested as batches, and count as one.
        together = BASE
    groups = {search.group(edit) for edit in state.stack - together} | {together} - {BASE}
    rates = {group: sum(map(state.gain, group)) / max(1, search.length(group)) for group in groups}
    versions = [BASE]
    for group in sorted(groups, key=lambda group: (-rates[group], sorted(group))):
        versions.append(versions[-1] | group)
    return [
        (version, sum(map(state.gain, version)), search.runner.growth(version)) for version in versions[1:]
    ]
