import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from climber.evaluation.statistics import detectable, interval, order_effect, saving, widening

differences = st.lists(st.sampled_from([-1.0, -0.5, 0.0, 0.25, 1.0]), min_size=2, max_size=80)


def test_the_lower_end_is_a_t_bound_after_one_more_loss():
    gains = [1.0] * 12 + [0.0] * 20 + [-1.0] * 2
    bound = stats.ttest_1samp([*gains, -1.0], 0).confidence_interval(0.95).low
    assert interval(gains).low == pytest.approx(bound)


@given(differences, st.integers(1, 20))
def test_the_interval_is_scipys_t_bound_with_one_difference_against_it(values, look):
    found = interval(values, look)
    for end, against, side in ((found.low, -1.0, 0), (found.high, 1.0, 1)):
        if len({*values, against}) > 1:
            bound = stats.ttest_1samp([*values, against], 0).confidence_interval(1 - 0.05 / look)[side]
            assert end == pytest.approx(min(1, max(-1, bound)))


@given(differences, st.integers(1, 20))
def test_it_holds_the_gain_mirrors_and_widens_with_each_look(values, look):
    found, later, mirrored = (
        interval(values, look),
        interval(values, look + 1),
        interval([-v for v in values], look),
    )
    assert -1 <= later.low <= found.low <= found.gain <= found.high <= later.high <= 1
    assert mirrored.high == pytest.approx(-found.low)


@pytest.mark.parametrize("cases", [10, 30, 100])
@pytest.mark.parametrize(("win", "chance_of_loss"), [(0.05, 0.05 / 1.05), (1.0, 0.5)])
def test_no_true_gain_is_rarely_confirmed_even_where_losses_are_rare_and_large(cases, win, chance_of_loss):
    nights = [[-1.0] * lost + [win] * (cases - lost) for lost in range(cases + 1)]
    confirmed = [lost for lost, night in enumerate(nights) if interval(night).verdict == "confirmed"]
    assert stats.binom.pmf(confirmed, cases, chance_of_loss).sum() <= 0.05


def test_the_detectable_gain_is_confirmed_about_four_times_in_five():
    rng, gain = random.Random(1), detectable(100)
    flips = [0.05 * (1 - gain), 0.9 * (1 - gain), gain + 0.05 * (1 - gain)]
    nights = [rng.choices([-1.0, 0.0, 1.0], flips, k=100) for _ in range(1000)]
    assert 740 <= sum(interval(night).verdict == "confirmed" for night in nights) <= 900
    assert detectable(4) is None


def test_a_widened_bound_is_crossed_at_most_twice_as_often_however_often_one_looks():
    rng, times = np.random.default_rng(0), np.exp(np.arange(0, 7, 0.05))
    paths = np.cumsum(rng.standard_normal((8000, len(times))) * np.sqrt(np.diff(times, prepend=0)), axis=1)
    bounds = stats.norm.ppf(0.975) * np.array([widening(t) for t in times]) * np.sqrt(times)
    assert 0.025 < (abs(paths) > bounds).any(axis=1).mean() / 2 <= 0.05
    assert (np.diff(bounds / times) < 0).all()  # and the interval narrows at every look


def test_a_saving_needs_more_than_a_few_cases():
    assert saving([(100, 50)] * 3, 1)[1] < 0 < saving([(100, 50)] * 30, 1)[1] < 0.5


def test_an_order_effect_is_found_where_there_is_one_and_seldom_elsewhere():
    rng = random.Random(0)

    def found(gain, warmth):
        firsts = rng.sample([True, False] * 50, 100)
        chances = [(0.4 + warmth * (not first), 0.4 + gain + warmth * first) for first in firsts]
        return order_effect([(rng.random() < b) - (rng.random() < a) for a, b in chances], firsts)

    assert sum(found(0.3, 0) is not None for _ in range(1000)) <= 10
    effects = [found(0.1, 0.4) for _ in range(100)]
    assert None not in effects
    assert sum(effects) / 100 == pytest.approx(0.4, abs=0.03)
