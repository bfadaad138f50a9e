"""What a comparison will run. All of it is fixed before any result is seen."""

import random
from collections.abc import Iterable, Mapping
from itertools import accumulate

from climber.domain.candidate import Accept, Candidate
from climber.domain.case import Case, families
from climber.domain.night import Night
from climber.evaluation.gate.cache_control import MOST_CONTROLS
from climber.evaluation.gate.pooling import UNVARIED_PAIRS
from climber.evaluation.statistics import detectable
from climber.util.text import counted

SMALLEST_GATE = 6  # rollouts: three pairs, the fewest that give an interval any meaning
REQUIRED_TRIES = 2  # of a required case, so that one chance failure is no veto

_BUDGET_SHARE = 0.25  # set aside for the gate: at the default budget, about 60 pairs
_RETRY_SHARE = 0.03  # of the gate's rollouts, left for retries so that an outage cuts no case off
_MOST_REPEATS = 3  # beyond which the differences between cases outweigh the noise within one
_ENOUGH_GATE_PAIRS = 400  # A small suite gets more repeats, up to this, which measures it to about 5 points.
_PAIRS_TO_COUNT = 2 * UNVARIED_PAIRS  # enough to run any small suite until it shows itself deterministic
_ENOUGH_CHECK_PAIRS = 100  # a check runs on every push, so it repeats cases only up to this many pairs
_LARGE_GAIN = 0.25  # Few edits gain more.
_SMALLEST_USEFUL_SEARCH = 60  # rollouts: one sample and a few screens


def reserve(budget: int, holdout: int, deterministic: bool) -> int:
    """The rollouts that are set aside for the gate before the search gets any."""
    usable = 2 * (max(holdout, _PAIRS_TO_COUNT) if deterministic else _most_pairs(holdout))
    share = min(max(int(budget * _BUDGET_SHARE), SMALLEST_GATE), usable)
    return min(budget, share + int(share * _RETRY_SHARE) + 2)


def plan_gate(
    night: Night, holdout: list[Case], rollouts: int, had: Mapping[str, int]
) -> tuple[list[str], int]:
    """The cases to run, and the pairs that each will then have. `had` has the pairs of earlier looks, by
    case, and those with the fewest go first."""
    for_retries = int(rollouts * _RETRY_SHARE / (1 + _RETRY_SHARE)) + 2
    pairs = max(rollouts - for_retries, min(rollouts, SMALLEST_GATE)) // 2
    groups = families(holdout, by_metadata=True)
    random.Random(night.seed_for("gate")).shuffle(groups)
    # One case of every group comes before a second of any, since each group counts once.
    ranked = sorted((n, at, case.id) for at, group in enumerate(groups) for n, case in enumerate(group))
    kept_back = MOST_CONTROLS // 2 if night.deterministic else 0
    return spread({case_id: 1 for _, _, case_id in ranked}, had, pairs, kept_back)


def spread(
    costs: Mapping[str, int], had: Mapping[str, int], budget: int, kept_back: int = 0
) -> tuple[list[str], int]:
    """Brings all cases to as many pairs as the budget allows, or as many cases as it allows to one pair
    more than the fewest. `costs` has the price of a pair, by case, in the order to take them. What is
    `kept_back` may buy a case its first pair of the night, but no repeat."""

    def fits(repeats: int) -> bool:
        wanted = {key: max(0, repeats - had.get(key, 0)) for key in costs}
        is_useful = sum(wanted.values()) <= _most_pairs(len(costs))
        return is_useful and sum(costs[key] * count for key, count in wanted.items()) <= budget - kept_back

    repeats = 1 + min((had.get(key, 0) for key in costs), default=0)
    while costs and fits(repeats + 1):
        repeats += 1
    behind = [key for key in costs if had.get(key, 0) < repeats]
    totals = accumulate(costs[key] for key in behind)
    return [key for key, total in zip(behind, totals, strict=True) if total <= budget] or behind[:1], repeats


def _most_pairs(holdout: int) -> int:
    """For one look, however much of the budget is idle."""
    return max(holdout * _MOST_REPEATS, _ENOUGH_GATE_PAIRS)


def plan_check(night: Night, dev: list[Case], rollouts: int, accept: Accept) -> tuple[list[str], int]:
    """The cases, and the repeats of each: as many as a gate's, where the result rests on the suite."""
    ids = [case.id for case in dev]
    random.Random(night.seed_for("check")).shuffle(ids)
    pairs = rollouts // 2
    most = _most_pairs(len(ids)) if accept == "suite" else min(_MOST_REPEATS * len(ids), _ENOUGH_CHECK_PAIRS)
    return ids[:pairs], max(1, min(pairs, most) // len(ids))


def base_goes_first(night: Night, cases: int, repeat: int) -> list[bool]:
    """For each case. A rollout may leave something behind, such as a warm cache or a used-up order, so the
    order is drawn at random. Each side goes first equally often, which takes out part of the noise."""
    rng = random.Random(night.seed_for("order", repeat))
    return rng.sample([True, False] * ((cases + 1) // 2), cases)


def running_order(night: Night, cases: int, repeat: int, block: int) -> list[tuple[int, bool]]:
    """A round's rollouts: each as the number of its case, and whether it is the base's.

    In a block, one side runs the cases that it meets first, the other runs them all, and the first runs the
    rest. So versions change twice a block, and each case keeps the order that was drawn for it. The side in
    the middle is drawn too, so that a passing trouble favours neither.
    """
    firsts, order = base_goes_first(night, cases, repeat), []
    rng = random.Random(night.seed_for("blocks", repeat))
    for start in range(0, cases, block):
        own, outer = range(start, min(start + block, cases)), rng.random() < 0.5
        early, late = ([n for n in own if (firsts[n] == outer) == is_early] for is_early in (True, False))
        order += [(n, outer) for n in early] + [(n, not outer) for n in (*early, *late)]
        order += [(n, outer) for n in late]
    return order


def next_look(earlier: Iterable[Night], candidates: Mapping[str, Candidate]) -> int:
    """Which diff the next new one is at the holdout, counted from the last confirmed winner."""
    look, seen = 1, set()
    for night in (night for night in earlier if night.look):
        # A night in another clone may have told of its look, and vanished before its winner.
        evidence = candidates[night.winner].evidence if night.winner else None
        is_old_win = evidence and not evidence.nights and evidence.verdict == "confirmed"
        look = 1 if night.confirmed or is_old_win else look + (not (night.pools and night.winner in seen))
        seen.add(night.winner)
    return look


def forecast(night: Night, holdout: list[Case], for_search: int, look: int) -> list[str]:
    """What the gate will be able to detect, and whether the search has room."""
    every = len(families(holdout, by_metadata=True))
    used = min(every, (night.budget - for_search) // 2)
    cases = counted(used, "holdout case") + (f" of {every:,}" if used < every else "")
    lines = [f"With {cases}, {outlook(used, look, 'Raise the budget' if used < every else 'Add cases')}."]
    if used and used == every and (detectable(used, look) or 1) > _LARGE_GAIN:
        lines.append("Repeats can show a smaller gain on those cases themselves.")
    if night.searches and for_search < _SMALLEST_USEFUL_SEARCH:
        lines.append(
            f"A budget of {night.budget} leaves {for_search} rollouts for the search: too small to learn "
            "much."
        )
    return lines


def outlook(cases: int, look: int, advice: str) -> str:
    if gain := detectable(cases, look):
        return f"the gate is likely to confirm a gain of {gain * 100:.0f} points or more (look {look})"
    return f"no gain can be confirmed. {advice}"
