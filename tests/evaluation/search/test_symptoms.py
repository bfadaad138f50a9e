"""What a cluster's recorded runs are taken to show."""

import pytest

from climber.domain.candidate import Candidate
from climber.domain.finding import Cluster
from climber.evaluation.search.results import RolloutResult
from climber.evaluation.search.state import SearchState
from climber.evaluation.search.symptoms import share_of_runs, symptom_of

FAULT = Cluster("fault", "fault", "feedback", None, frozenset(["fault"]), 1)


def state_after(*runs, stack=()):
    """Each run is its case, its edits and its symptom. The edit "fix" was written for the fault."""
    unused = dict.fromkeys(["base_branch", "base_commit", "base_files", "title"], "")
    edits = {
        name: Candidate(id=name, kind="edit", state="open", cluster_id=cluster, **unused)
        for name, cluster in {"fix": "fault", "other": "elsewhere"}.items()
    }
    state = SearchState(["a", "b"], edits, frozenset(stack))
    for number, (case, version, symptom) in enumerate(runs):
        symptoms = frozenset([symptom] if symptom else [])
        result = RolloutResult(
            str(number), frozenset(version), case, float(not symptom), not symptom, symptoms
        )
        state.results.add(result)
    return state


def test_clear_runs_still_count_once_an_edit_that_ran_beside_the_fix_is_dropped():
    clear = ("a", ["fix", "other"], None)
    state = state_after(("a", [], "fault"), clear, clear, clear, stack=["fix"])
    assert state.lasting(FAULT) is None
    symptom = symptom_of(state, FAULT, kept=frozenset())
    assert symptom.counts(frozenset(["fix"])) == {frozenset(["fix"]): (0, 3)}


def test_a_symptom_that_came_only_with_a_dropped_edit_is_not_the_cases_own():
    assert symptom_of(state_after(("a", [], None), ("a", ["other"], "fault")), FAULT).first == {}


def test_a_fault_that_another_hides_on_the_base_is_lasting_once_it_recurs_on_the_stack():
    hidden = [("a", [], "fault"), ("a", [], "elsewhere"), ("a", [], "elsewhere")]
    again = ("a", ["other"], "fault")
    assert state_after(*hidden, again).lasting(FAULT) is None
    assert state_after(*hidden, again, again).lasting(FAULT) is True


def test_recurring_only_with_an_edit_does_not_make_a_fault_the_bases_own():
    assert state_after(("a", [], "elsewhere"), *[("a", ["other"], "fault")] * 4).lasting(FAULT) is None


def test_a_symptom_that_recurs_in_runs_which_pass_in_spite_of_it_is_lasting():
    state = state_after(("a", [], "fault"), ("a", [], None), ("a", [], None))
    assert state.lasting(FAULT) is None
    for result in state.results.of("a")[1:]:
        result.survived = FAULT.signatures
    assert state.lasting(FAULT) is True


def test_runs_that_end_before_a_faults_step_do_not_make_it_seem_rare():
    late = Cluster("fault", "fault", "tool_error", "notify", FAULT.signatures, 1)
    reaching = [(f"r{n}", [], "fault" if n % 2 else None) for n in range(10)]
    shares = []
    for ended_early in (0, 20):
        state = state_after(*reaching, *[(f"e{n}", [], "elsewhere") for n in range(ended_early)])
        for result in state.results:
            result.tools = frozenset(["notify"] if result.case.startswith("r") else [])
        shares.append(share_of_runs(state, symptom_of(state, late)))
    assert shares[0] == shares[1] > 0.2


@pytest.mark.parametrize("score", [0.4, 0.5, 0.6])
def test_a_rare_fault_stays_small_where_no_run_passes_whatever_the_others_score(score):
    late = Cluster("fault", "fault", "tool_error", "notify", FAULT.signatures, 1)
    state = state_after(*[(str(n), [], "fault" if n < 2 else "elsewhere") for n in range(60)])
    for result in state.results:
        result.score, result.tools = (
            (0.5, frozenset(["notify"])) if result.case in ("0", "1") else (score, frozenset())
        )
    assert share_of_runs(state, symptom_of(state, late)) == pytest.approx(2 * 2 / 64)


@pytest.mark.parametrize(("repeats", "clear"), [(0, 0), (17, 2)])
def test_two_passes_in_spite_of_a_symptom_count_only_where_the_agent_is_deterministic(repeats, clear):
    failing = [(case, [], "fault") for case in "ab" + "a" * repeats]
    state = state_after(*failing, ("a", ["fix"], None), ("b", ["fix"], None))
    for result in (result for result in state.results if result.passed):
        result.survived = FAULT.signatures
    assert symptom_of(state, FAULT).counts(frozenset(["fix"]))[frozenset(["fix"])] == (0, clear)


@pytest.mark.parametrize(("with_fix", "cluster"), [("second", "fault"), (None, "second")])
def test_an_edit_keeps_its_cluster_if_it_removed_that_symptom_and_left_the_runs_other_one(with_fix, cluster):
    second = Cluster("second", "second", "feedback", None, frozenset(["second"]), 1)
    state = state_after(("a", [], "fault"), ("a", ["fix"], with_fix), stack=["fix"])
    state.edits["fix"].runs = ["0"]
    state.results.of("a")[0].symptoms = frozenset(["fault", "second"])
    state.learn_clusters({"0": FAULT, "1": second})

    state.learn_clusters({"0": second, "1": second})

    assert state.edits["fix"].cluster_id == cluster and cluster in state.clusters
