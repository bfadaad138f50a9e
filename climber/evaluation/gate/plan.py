"""What a comparison will run. All of it is fixed before any result is seen."""

import random
from collections.abc import Iterable, Mapping

from climber.domain.candidate import Candidate
from climber.domain.case import Case, families
from climber.domain.night import Night
from climber.evaluation.statistics import detectable
from climber.util.text import counted

SMALLEST_GATE = 6  # rollouts: three pairs, the fewest that give an interval any meaning
REQUIRED_TRIES = 2  # of a required case, so that one chance failure is no veto

_BUDGET_SHARE = 0.25  # set aside for the gate: at the default budget, about 60 pairs
_RETRY_SHARE = 0.03  # of the gate's rollouts, left for retries so that an outage cuts no case off
_MOST_REPEATS = 3  # beyond which the differences between cases outweigh the noise within one
_ENOUGH_CHECK_PAIRS = 100  # a check runs on every push, so it repeats cases only up to this many pairs
_SMALLEST_USEFUL_SEARCH = 60  # rollouts: one sample and a few screens


def reserve(budget: int, holdout: int, deterministic: bool) -> int:
    """The rollouts that are set aside for the gate before the search gets any."""
    usable = 2 * holdout * (1 if deterministic else _MOST_REPEATS)
    share = min(max(int(budget * _BUDGET_SHARE), SMALLEST_GATE), usable)
    return min(budget, share + int(share * _RETRY_SHARE) + 2)


def plan_gate(night: Night, holdout: list[Case], rollouts: int) -> tuple[list[str], int]:
    """The cases, and the repeats of each."""
    for_retries = int(rollouts * _RETRY_SHARE / (1 + _RETRY_SHARE)) + 2
    pairs = max(rollouts - for_retries, min(rollouts, SMALLEST_GATE)) // 2
    groups = families(holdout, by_metadata=True)
    random.Random(night.seed_for("gate")).shuffle(groups)
    # One case of every group comes before a second of any, since each group counts once.
    ranked = sorted((n, at, case.id) for at, group in enumerate(groups) for n, case in enumerate(group))
    chosen = [case_id for _, _, case_id in ranked[:pairs]]
    return chosen, 1 if night.deterministic else max(1, min(_MOST_REPEATS, pairs // (len(chosen) or 1)))


def plan_check(night: Night, dev: list[Case], rollouts: int) -> tuple[list[str], int]:
    """The cases, and the repeats of each."""
    ids = [case.id for case in dev]
    random.Random(night.seed_for("check")).shuffle(ids)
    pairs = rollouts // 2
    return ids[:pairs], max(1, min(_MOST_REPEATS, min(pairs, _ENOUGH_CHECK_PAIRS) // len(ids)))


def base_goes_first(night: Night, cases: int, repeat: int) -> list[bool]:
    """For each case. A rollout may leave something behind, such as a warm cache or a used-up order, so the
    order is drawn at random. Each side goes first equally often, which takes out part of the noise."""
    rng = random.Random(night.seed_for("order", repeat))
    return rng.sample([True, False] * ((cases + 1) // 2), cases)


def next_look(earlier: Iterable[Night], candidates: Mapping[str, Candidate]) -> int:
    """Which look at the holdout the next one is, counted from the last confirmed winner."""
    look = 1
    for night in earlier:
        if night.look:
            # A night in another clone may have told of its look, and vanished before its winner.
            evidence = candidates[night.winner].evidence if night.winner else None
            look = 1 if evidence and evidence.verdict == "confirmed" else look + 1
    return look


def forecast(night: Night, holdout: list[Case], for_search: int, look: int) -> list[str]:
    """What the gate will be able to detect, and whether the search has room."""
    every = len(families(holdout, by_metadata=True))
    used = min(every, (night.budget - for_search) // 2)
    cases = counted(used, "holdout case") + (f" of {every:,}" if used < every else "")
    lines = [f"With {cases}, {outlook(used, look, 'Raise the budget' if used < every else 'Add cases')}."]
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
