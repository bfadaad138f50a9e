import random

import numpy as np
import pytest

from climber.evaluation.search.effects import RECURRENCES, EditEffects

EDITS = ["a", "b", "c", "d"]
EVEN = np.ones(len(RECURRENCES)) / len(RECURRENCES)


def effects(counts):
    return EditEffects(EDITS, {frozenset(edits): pair for edits, pair in counts.items()}, EVEN, bool, 3)


@pytest.mark.parametrize("cure", ["a", "d", "bc", "ad"])
def test_the_smallest_cure_is_found_from_runs_of_random_sets(cure):
    rng, counts = random.Random(cure), {}
    for _ in range(120):
        edits = "".join(edit for edit in EDITS if rng.random() < 0.5)
        is_shown = rng.random() < (0.04 if set(cure) <= set(edits) else 0.8)
        shown, clear = counts.get(edits, (0, 0))
        counts[edits] = shown + is_shown, clear + (not is_shown)
    assert effects(counts).ranked("cure")[0] == frozenset(cure)


def test_clear_runs_prove_nothing_of_a_symptom_that_seldom_recurs():
    assert effects({"": (5, 1), "a": (0, 4)}).reaches(frozenset("a"), "cure")
    assert not effects({"": (0, 8), "a": (0, 4)}).reaches(frozenset("a"), "help")


def test_a_set_that_has_run_only_beside_others_is_not_yet_known_to_work():
    found = effects({"": (6, 0), "bcd": (6, 0), "abcd": (0, 9), "ab": (0, 9), "ac": (0, 9), "ad": (0, 9)})
    assert found.seems_to_reach(frozenset("a"), "cure")
    assert not found.reaches(frozenset("a"), "cure")


def test_a_new_edit_runs_with_those_that_failed_but_not_with_one_that_would_blur_its_result():
    def next_after(counts):
        counts = {frozenset(edits): pair for edits, pair in counts.items()}
        return EditEffects(["a", "b"], counts, EVEN, bool, 3).next_to_run("cure")

    assert next_after({"": (4, 0), "a": (3, 0)}) == {"a", "b"}
    assert next_after({"": (8, 0), "a": (5, 6)}) == {"b"}
