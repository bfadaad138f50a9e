"""Turns paired rollouts into evidence: the gain, its interval, the verdict and the costs."""

from collections.abc import Sequence
from statistics import fmean, median

from msgspec.structs import replace

from climber.config import GoalSettings
from climber.domain.candidate import Accept, Cost, Evidence
from climber.domain.case import Case
from climber.domain.night import Night
from climber.domain.rollout import Rollout
from climber.errors import OutageError
from climber.evaluation.costs import over_caps, saved
from climber.evaluation.gate.pooling import PooledScores, add_pairs
from climber.evaluation.rollouts.transcripts import cost_of
from climber.evaluation.statistics import LEVEL, chance_of_at_most, order_effect

_MOST_UNSCORED_SHARE = 0.2  # of the pairs. With more missing, the rest may be unlike the holdout


def compute_evidence(
    pairs: Sequence[tuple[Rollout, Rollout]], cases: list[Case], night: Night, earlier: Evidence | None = None
) -> Evidence:
    """Of tonight's pairs together with those of the `earlier` looks. `cases` has the cases of both."""
    scored = _scored(pairs)
    look, scores = night.look or 1, add_pairs(earlier.scores if earlier else {}, scored, cases, night.noisy)
    pooled = PooledScores(scores, cases, night, earlier.first if earlier else None)
    found, (base_score, score) = pooled.interval, pooled.means
    return Evidence(
        gain=found.gain,
        low=found.low,
        high=found.high,
        verdict=found.verdict,
        look=look,
        level=LEVEL / look,
        cases=len(pooled.groups),
        repeats=max((case.pairs for case in scores.values()), default=night.gate_repeats),
        base_score=base_score,
        score=score,
        fixed=[case_id for case_id, case in scores.items() if case.gain > 0],
        broken=sorted((key for key in scores if scores[key].gain < 0), key=lambda key: scores[key].gain),
        unscored=sum(case_id not in scores for case_id in night.gate_cases),
        base_cost=usual_cost([base for base, _ in scored]),
        cost=usual_cost([winner for _, winner in scored]),
        order_effect=_order_effect(scored),
        suite=pooled.suite,
        faults=earlier.faults if earlier else {},
        could_settle=pooled.could_settle,
        scores=scores,
        first=pooled.first,
        nights=[*(earlier.nights if earlier else []), night.started_at],
    )


def _scored(pairs: Sequence[tuple[Rollout, Rollout]]) -> list[tuple[Rollout, Rollout]]:
    """A pair whose base is unscored is left out. A winner that is unscored alone has failed, unless the base
    was about as often, or it was the simulated user that failed."""
    pairs = [pair for pair in pairs if not pair[0].is_skipped] or pairs
    scored = [pair for pair in pairs if pair[0].score is not None and not pair[1].lost_its_user]
    if len(scored) < (1 - _MOST_UNSCORED_SHARE) * len(pairs):
        error = next(b.error or w.error for b, w in pairs if b.score is None or w.lost_its_user)
        raise OutageError(
            f"{len(pairs) - len(scored)} of the gate's {len(pairs)} pairs of rollouts could not be scored, "
            f"so there is no verdict. The first: {error}. Run again when that is mended."
        )
    pairs = [pair for pair in pairs if not any(rollout.lost_its_user for rollout in pair)]
    lost = [sum(pair[n].score is None and pair[1 - n].score is not None for pair in pairs) for n in (0, 1)]
    if lost[0] and chance_of_at_most(lost[0], sum(lost), 0.5) > LEVEL:
        return [pair for pair in scored if pair[1].score is not None]
    return scored


def with_limits(
    evidence: Evidence, pairs: Sequence[tuple[Rollout, Rollout]], goal: GoalSettings, growth: int
) -> Evidence:
    """Adds what the same rollouts say of cost. A case's repeats are averaged first, as its scores are."""
    by_case: dict[str, list[tuple[Rollout, Rollout]]] = {}
    for pair in pairs:
        by_case.setdefault(pair[0].case_id, []).append(pair)
    costs = [(usual_cost([b for b, _ in own]), usual_cost([w for _, w in own])) for own in by_case.values()]
    breaches = list(over_caps(costs, goal, growth).values())
    # Costs are not pooled, so the j-th look at a diff tests them afresh, at 1/j² of the level.
    saving = saved(costs, goal, evidence.look * len(evidence.nights) ** 2)
    return replace(evidence, saving=saving, breaches=breaches)


def is_regression(evidence: Evidence, accept: Accept) -> bool:
    return evidence.refutes(accept) or bool(evidence.breaches)


def usual_cost(rollouts: Sequence[Rollout]) -> Cost:
    """Time is a median, since a persistent agent's first reply includes its start."""
    costs = [cost_of(rollout) for rollout in rollouts]
    seconds = [cost.seconds for cost in costs if cost.seconds is not None]
    tokens = [cost.tokens for cost in costs if cost.tokens is not None]
    usd = [cost.usd for cost in costs if cost.usd is not None]
    characters = [cost.characters for cost in costs if cost.characters is not None]
    means = (fmean(each) if each else None for each in (tokens, usd, characters))
    return Cost(median(seconds) if seconds else None, *means)


def _order_effect(pairs: Sequence[tuple[Rollout, Rollout]]) -> float | None:
    """Some leaks show only in a case's first pair, such as a cold cache, and others in all."""
    firsts = {pair[0].case_id: pair for pair in reversed(pairs)}.values()
    effects = (
        order_effect(
            [(w.score or 0) - (b.score or 0) for b, w in some], [b.ended_at < w.ended_at for b, w in some]
        )
        for some in (firsts, pairs)
    )
    return next(filter(None, effects), None)
