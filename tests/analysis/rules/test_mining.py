import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import fisher_exact

from climber.analysis.rules.mining import mine
from climber.analysis.rules.sample import Example
from climber.analysis.rules.significance import Contrast
from climber.domain.step_index import StepIndex
from tests.analysis.rules.shop import call, order, orders


def mined(runs):
    examples = [Example(StepIndex(r.steps), r.outcome == "fail", r.case_id or r.run_id) for r in runs]
    return [rule.words for rule in mine(None, examples)]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("reserve", "Call reserve before pay, book_crane or wrap."),
        ("crane", 'When get_order gives weight "heavy", call book_crane, and do so before pay or wrap.'),
        ("wrap", 'When the request says "gift", call wrap, and do so before pay.'),
        ("discount", "Do not call discount."),
        ("twice", "Call pay at most once."),
        ("order", "Call pay before ship."),
        ("mode", 'Call pay with mode set to "debit".'),
        ("day", 'Call pay with day in the form "9-9-9".'),
        ("boxes", "Call ship with boxes taken from the request."),
        ("id", "Call ship with order built on a number from the request."),
        ("card", "Call pay with card taken from card in the result of get_order."),
        ("returns", 'Say "returns" in the final reply.'),
        ("promise", 'Do not say "promise" in the final reply.'),
    ],
)
@pytest.mark.slow
def test_each_kind_of_fault_gives_its_one_rule(fault, words):
    assert mined(orders(180, fault)) == [words]


def test_noisy_grades_change_nothing():
    runs, rng = orders(250, "mode", "twice"), random.Random(0)
    for run in runs:
        if rng.random() < 0.07:
            run.outcome = "pass" if run.outcome == "fail" else "fail"
    assert sorted(mined(runs)) == ["Call pay at most once.", 'Call pay with mode set to "debit".']


def test_a_cause_is_found_and_not_its_consequence():
    assert mined(orders(120, "lost")) == ["Call reserve before pay, book_crane or wrap."]


def test_a_read_that_goes_with_a_fault_is_no_cause():
    runs = orders(120, "mode")
    for run in runs:
        if run.outcome == "fail":
            run.steps.insert(1, call("read_manual"))
    assert mined(runs) == ['Call pay with mode set to "debit".']


def test_many_runs_of_one_case_are_no_rule():
    assert mined(orders(80) + [order(1, "discount", case_id=f"case {n % 2}") for n in range(40)]) == []


@pytest.mark.parametrize("seed", range(4))
def test_shuffled_outcomes_give_no_rule(seed):
    runs = orders(120, "mode", "twice", "promise")
    for run, outcome in zip(runs, random.Random(seed).sample([r.outcome for r in runs], 120), strict=True):
        run.outcome = outcome
    assert mined(runs) == []


@given(st.tuples(*[st.integers(0, 60)] * 4))
def test_the_p_value_is_fishers(counts):
    a, b, c, d = counts
    exact = fisher_exact([[a, b], [c, d]], alternative="greater").pvalue if a * d > b * c else 1
    assert np.exp(Contrast(*counts).log_p()) == pytest.approx(exact, rel=1e-6)
