"""Both intervals keep their level over many looks, whatever the scores are like."""

from dataclasses import replace
from datetime import UTC, datetime

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from climber.domain.candidate import CaseScores
from climber.domain.case import Case
from climber.domain.night import Night
from climber.domain.rollout import SKIPPED, USER_FAILED, Rollout
from climber.errors import OutageError
from climber.evaluation.gate.plan import plan_gate
from climber.evaluation.gate.pooling import PooledScores, can_add_to
from climber.evaluation.gate.verdict import compute_evidence
from climber.review import prose

NOW = datetime(2027, 1, 1, tzinfo=UTC)
KEYS = dict.fromkeys(("base_commit", "base_files", "agent", "grader", "cases"), "")
NIGHT = Night(number=1, kind="nightly", seed=1, budget=600, started_at=NOW, look=1, **KEYS)
CASES = [Case(f"c{n}", f"question {n}", "ok", "holdout") for n in range(40)]
WORLDS = 200


def coins(base, candidate):
    base, candidate = np.array(base)[:, None], np.array(candidate)[:, None]

    def draw(rng, repeats):
        return 1.0 * (rng.random((12, repeats)) < candidate) - (rng.random((12, repeats)) < base)

    return draw, float((candidate - base).mean())


# For twelve cases: how to draw their pairs' differences, and the true gain on them.
AGENTS = {
    "coins": coins([0.5] * 12, [0.5] * 12),
    "mixed": coins([0.05, 0.5, 0.95] * 4, [0.9, 0.5, 0.85] * 4),
    "rare losses": coins([1] * 12, [0.98] * 12),
    "a fix that rare losses cancel": coins([0] + [1] * 11, [1] + [10 / 11] * 11),
    "one noisy case": coins([0.5] + [1] * 11, [0.5] + [1] * 11),
    "skewed": (lambda rng, repeats: np.where(rng.random((12, repeats)) < 0.04 / 1.04, -1, 0.04), 0.0),
    "continuous": (
        lambda rng, repeats: rng.beta(0.3, 3, (12, repeats)) - rng.beta(6, 6, (12, repeats)),
        1 / 11 - 0.5,
    ),
}


def pooled(differences, first=None, cases=CASES):
    """`differences` has a row for each case."""
    scores = {
        case.id: CaseScores("", len(row), 0, sum(row), sum(d * d for d in row), None)
        for case, row in zip(cases, differences, strict=False)
    }
    return PooledScores(scores, cases[: len(scores)], NIGHT, first)


def gate(sides, repeats, night=NIGHT, earlier=None, cases=CASES):
    """The evidence on a deterministic agent. `sides` has each case's score on the base and the candidate."""

    def rollout(case, score):
        named = dict.fromkeys(("run_id", "commit", "files", "base_files", "agent", "case_key"), "")
        fixed = {"night": 1, "purpose": "gate", "edits": [], "seed": 0, "ended_at": NOW, "seconds": 0}
        ending = {"error": score} if isinstance(score, str) else {"score": score}
        return Rollout(**named, **fixed, **ending, case_id=case.id, output_shape="same")

    pairs = [(rollout(c, base), rollout(c, other)) for c, (base, other) in zip(cases, sides, strict=False)]
    return compute_evidence(pairs * repeats, cases, night, earlier)


@pytest.mark.parametrize("name", AGENTS)
def test_the_suites_interval_covers_at_every_look_together(name):
    """To be covered at all looks is to be covered at whichever one a person chooses to stop at."""
    (draw, truth), rng, covered = AGENTS[name], np.random.default_rng(0), 0
    for _ in range(WORLDS):
        rows, start = draw(rng, 40), int(rng.choice([1, 2, 5]))
        first = pooled(rows[:, :start].tolist()).first
        looks = (pooled(rows[:, :repeats].tolist(), first).suite for repeats in (start, 2 * start, 15, 40))
        covered += all(look.low <= truth <= look.high for look in looks)
    assert covered >= 0.95 * WORLDS


def test_a_useless_edit_is_seldom_confirmed_for_new_inputs_as_cases_and_repeats_are_added():
    rng, confirmed = np.random.default_rng(0), 0
    for _ in range(WORLDS):
        rows = 1.0 * (rng.random((40, 12)) < rng.beta(0.5, 0.5, (40, 1))) - (rng.random((40, 12)) < 0.5)
        first = pooled(rows[:13, :2].tolist()).first
        sizes = ((13, 2), (13, 6), (20, 6), (30, 6), (40, 12))
        confirmed += any(pooled(rows[:n, :r].tolist(), first).interval.low > 0 for n, r in sizes)
    assert confirmed <= 0.05 * WORLDS


def test_repeats_narrow_the_suite_and_new_cases_narrow_both():
    def widths(found):
        return found.suite.high - found.suite.low, found.interval.high - found.interval.low

    rows = [[1, 0, 1, 0], [0, 0, 0, 0], [0, -1, 1, 0]] * 4
    once = pooled(rows)
    repeated, added = pooled([row * 2 for row in rows], once.first), pooled(rows * 2, once.first)
    assert widths(repeated)[0] < widths(once)[0] < widths(once)[1] == pytest.approx(widths(repeated)[1])
    assert all(new < old for new, old in zip(widths(added), widths(once), strict=True))


@given(
    st.lists(
        st.lists(st.sampled_from([-1, -0.25, 0, 0.1, 1]), min_size=1, max_size=6), min_size=1, max_size=30
    )
)
def test_the_suites_interval_holds_the_gain_lies_within_the_other_and_mirrors(rows):
    found, mirrored = pooled(rows), pooled([[-d for d in row] for row in rows]).suite
    assert (
        found.interval.low <= found.suite.low <= found.suite.gain <= found.suite.high <= found.interval.high
    )
    assert mirrored.high == pytest.approx(-found.suite.low)


def test_for_a_deterministic_agent_it_is_a_count():
    sides = [(0, 1)] * 2 + [(1, 0)] + [(1, 1)] * 10
    evidence = gate(sides, 5)
    assert (evidence.verdict, evidence.suite.verdict, evidence.could_settle) == (
        "inconclusive",
        "confirmed",
        False,
    )
    assert [evidence.suite.low, evidence.suite.high] == pytest.approx([1 / 13] * 2)
    assert gate([(1, 0), *sides[2:]], 6).suite.verdict == "worse"
    assert gate(sides[1:], 6).suite.verdict == "inconclusive"


def test_an_agent_that_only_seems_deterministic_gets_no_count():
    sides = [(0, 1)] + [(1, 1)] * 12
    assert gate(sides, 2).suite.verdict == "inconclusive"
    assert gate(sides, 1, msgspec.structs.replace(NIGHT, deterministic=True)).suite.verdict == "inconclusive"
    assert not gate(sides, 9, msgspec.structs.replace(NIGHT, noisy=True)).suite.exact
    flipped = gate([(0, 1), (1, 0), *sides[2:]], 1, earlier=gate(sides, 9))
    assert (flipped.suite.exact, flipped.pairs) == (False, 130)


def test_only_a_drop_that_noise_cannot_explain_is_named():
    sides = [(1, 0), (1, 1), (0, 1)]
    evidence = gate([(1, 0), (1, 0), (0, 1)], 1, earlier=gate(sides, 9))
    assert evidence.broken == ["c0", "c1"]
    assert prose.losses(evidence).endswith("is likely to explain on c0.")
    assert prose.losses(gate(sides, 9)) is None  # A deterministic agent's are all real.


def test_a_group_counts_once_in_both_claims():
    cases = [replace(case, group="one") for case in CASES[:3]] + CASES[3:]
    evidence = gate([(0, 1)] * 3 + [(1, 1)] * 9, 6, cases=cases)
    assert evidence.gain == pytest.approx(evidence.suite.gain) == pytest.approx(0.1)


@pytest.mark.parametrize("change", [{"input": "other"}, {"expected": "no"}, {"metadata": 1}, {"id": "gone"}])
def test_nothing_is_added_once_a_case_has_changed_or_gone(change):
    evidence = gate([(0, 1)] * 12, 1)
    assert can_add_to(evidence, CASES)
    assert not can_add_to(evidence, [replace(CASES[0], **change), *CASES[1:]])


def test_more_repeats_are_wanted_only_where_they_could_settle_something():
    def could_settle(row, repeats):
        return pooled([row * repeats] * 12).could_settle

    assert could_settle([1, 1, -1, 0, 0, 0, 0, 0], 1)
    assert not could_settle([1, -1, 0, 0], 30)
    assert not pooled([[1] * 20] * 2 + [[0] * 20] * 10).could_settle  # Only more cases would tell.


@given(st.lists(st.integers(0, 30), min_size=1, max_size=40), st.integers(6, 3000))
def test_a_plan_fits_the_budget_and_serves_the_least_run_cases_first(counts, rollouts):
    had = {case.id: count for case, count in zip(CASES, counts, strict=False)}
    chosen, repeats = plan_gate(NIGHT, CASES[: len(had)], rollouts, had)
    assert 0 < 2 * sum(repeats - had[key] for key in chosen) <= min(rollouts, 800)
    assert max(had[key] for key in chosen) <= min([had[key] for key in had if key not in chosen], default=99)


@pytest.mark.parametrize(
    ("others", "broken"),
    [([(1, USER_FAILED)], 0), ([(SKIPPED, SKIPPED)] * 20, 0), ([(1, SKIPPED)], 1), ([(1, "a 500")], 1)],
)
def test_the_winner_is_not_blamed_for_the_user_or_for_what_the_base_skips(others, broken):
    evidence = gate([(0, 1)] * 9 + others, 1)
    assert (len(evidence.fixed), len(evidence.broken), evidence.cases) == (9, broken, 9 + broken)


def test_a_user_that_often_fails_leaves_no_verdict():
    with pytest.raises(OutageError, match=f"3 of the gate's 9 pairs .* {USER_FAILED}"):
        gate([(0, 1)] * 6 + [(1, USER_FAILED)] * 3, 1)
