"""The cheap first question about a cluster's edits: on its own cases, which of them remove the symptom?"""

from collections.abc import Sequence
from dataclasses import dataclass

from climber.domain.finding import Cluster
from climber.domain.rollout import BASE, EditSet
from climber.evaluation.search import policy
from climber.evaluation.search.effects import Aim, EditEffects
from climber.evaluation.search.results import Experiment, RolloutJob
from climber.evaluation.search.search import Search
from climber.evaluation.search.symptoms import Symptom, recurrence_prior, share_of_runs, symptom_of
from climber.util.text import counted


@dataclass(frozen=True)
class Screening:
    symptom: Symptom
    effects: EditEffects
    best: EditSet = BASE  # the smallest set that reaches the aim, if one does
    was_cut_off: bool = False  # by rollouts that could not be scored

    def record(self, edits: EditSet) -> str:
        """What was seen with these edits, whatever others ran beside them."""
        counts = [pair for version, pair in self.symptom.counts(self.symptom.own).items() if edits <= version]
        shown, clear = sum(pair[0] for pair in counts), sum(pair[1] for pair in counts)
        if not shown + clear:
            return "its cases failed in other ways, or could not be scored"
        if edits <= self.best:
            return f"the symptom was gone in {clear} of {counted(shown + clear, 'rollout')} on its own cases"
        return f"the symptom remained in {shown} of {counted(shown + clear, 'rollout')} on its own cases"


def pool_of(search: Search, symptom: Symptom) -> list[str]:
    """The cluster's edits that may yet help, alone or with another. If there are too many, those that have
    failed most often go."""
    state, counts = search.state, symptom.counts(symptom.own)
    waiting = [state.edits[edit] for edit in symptom.own - symptom.kept]
    usable = [e for e in waiting if e.state == "open" or (e.state == "dropped" and e.may_combine)]

    def promise(edit: str) -> float:
        met = [pair for version, pair in counts.items() if edit in version]
        return (sum(clear for _, clear in met) + 1) / (sum(map(sum, met)) + 1)

    ranked = sorted(usable, key=lambda edit: (-promise(edit.id), -edit.number))
    return [edit.id for edit in ranked if search.can_add(frozenset([edit.id]))][: policy.MAX_POOL]


def weigh(search: Search, cluster: Cluster, pool: Sequence[str]) -> Screening:
    """What the results so far say of these edits, beside the stack's other edits for the cluster."""
    state = search.state
    symptom = symptom_of(state, cluster, kept=(state.fixes(cluster.id) & state.stack).difference(pool))
    quoted = {case for edit in pool for case in search.state.edits[edit].quoted}
    for case in quoted & symptom.first.keys():
        del symptom.first[case], symptom.later[case]
    counts, prior = symptom.counts(frozenset(pool)), recurrence_prior(search.state)
    least = 1 if search.state.results.deterministic else policy.ENOUGH_CLEAR_RUNS - 1
    return Screening(symptom, EditEffects(pool, counts, prior, search.can_add, least))


def screen(
    search: Search, cluster: Cluster, aim: Aim, step: int, *, is_patient: bool
) -> Experiment[Screening]:
    """Runs trials, `step` rollouts at a time, until a smallest set of edits is known or none is likely."""
    state, spent, unscored = search.state, 0, 0
    pool = pool_of(search, symptom_of(state, cluster))
    found = weigh(search, cluster, pool)
    # An edit that only helps takes more runs to see. With no noise, each case is a question of its own.
    most = policy.MAX_SCREEN_ROLLOUTS * (1 if aim == "cure" else 2)
    least = policy.UNLIKELY / (1 if aim == "cure" else 10 if is_patient or not state.results.noisy else 2)
    is_over = not pool
    while not is_over and _is_open(found.effects, aim, least):
        trial, chosen = search.trials.ask_screen(state.stack, found.effects, aim, least)
        while True:
            cases = found.symptom.best_cases(chosen, once=state.results.deterministic)[:step]
            results = yield [RolloutJob(state.stack | chosen, case, "screen") for case in cases]
            spent, unscored = spent + len(results), unscored + sum(r.score is None for r in results)
            found = weigh(search, cluster, pool)
            is_over = not results or unscored > 1 or spent >= most or found.symptom.is_hidden
            chance = found.effects.chance(chosen, aim)
            if (
                is_over
                or not trial.goes_on(chance, spent)
                or chance >= policy.SURE
                or found.effects.next_to_run(aim) != chosen
            ):
                break
        trial.finish(chance)
    likely = (edits for edits in found.effects.ranked(aim) if found.effects.reaches(edits, aim))
    best = _without_spare(search, found, next(filter(search.can_add, likely), BASE))
    return Screening(found.symptom, found.effects, best, unscored > 1 or 0 < unscored == spent)


def _without_spare(search: Search, found: Screening, edits: EditSet) -> EditSet:
    """A screen may end before it knows whether a pair needs both its edits. One is taken alone if that is
    likelier than not to do as much."""
    chance, parts = found.effects.chance, [frozenset([edit]) for edit in sorted(edits) if len(edits) > 1]
    aim: Aim = "cure" if chance(edits, "cure") > 0.5 else "help"
    part = max(filter(search.can_add, parts), key=lambda part: chance(part, aim), default=edits)
    return part if chance(part, aim) > max(0.5, chance(edits, aim) / 2) else edits


def _is_open(effects: EditEffects, aim: Aim, least: float) -> bool:
    """Whether some set may reach the aim, and the likeliest is not yet known to, or may have a spare edit."""
    if effects.chance(effects.edits, aim) < least:
        return False
    best = effects.ranked(aim)[0]
    parts = [frozenset([edit]) for edit in best] if len(best) > 1 else []
    is_minimal = all(effects.chance(part, aim) < policy.UNLIKELY for part in parts)
    return not (is_minimal and effects.reaches(best, aim))


def expected_gain(search: Search, found: Screening, edits: EditSet) -> float:
    return share_of_runs(search.state, found.symptom) * found.effects.removed(edits)
