"""Which failures count against an edit."""

from climber.domain.candidate import Candidate
from climber.domain.finding import Cluster
from climber.domain.rule import RULE
from climber.evaluation.search.results import RolloutResult
from climber.evaluation.search.state import SearchState
from climber.evaluation.search.trimmer import Trimmer

GIVES_UP = "gives up"  # a rule that runs break by chance


def share_broken(*runs):
    """Each run is its case, its edits and its symptom. They follow a base on which a tenth of the cases
    have each of three known faults, and two give up by chance."""
    unused = dict.fromkeys(["base_branch", "base_commit", "base_files", "title"], "")
    edit = Candidate(id="e", kind="edit", state="open", cluster_id="fault 0", **unused)
    base = [(str(case), "", f"fault {case % 10}" if case % 10 < 3 else None) for case in range(40)]
    base += [run for run in base if run[2]] + [(case, "", how) for case in "ab" for how in (GIVES_UP, None)]
    state = SearchState(sorted({run[0] for run in (*base, *runs)}), {"e": edit}, frozenset("e"))
    for case, edits, symptom in (*base, *runs):
        symptoms = frozenset([symptom] if symptom else [])
        result = RolloutResult(
            str(state.results.size), frozenset(edits), case, float(not symptom), not symptom
        )
        result.symptoms, result.kept_rules = symptoms, frozenset([GIVES_UP]) - symptoms
        state.results.add(result)
        if symptom:
            kind = RULE if symptom == GIVES_UP else "feedback"
            state.cluster_of[symptoms] = Cluster(symptom, symptom, kind, None, symptoms, 1)
    trimmer = Trimmer(state, lambda version: version)
    trimmer.weigh()
    return trimmer.unresolved()


def fresh_cases(symptom):
    """Of twenty that the base never ran, five fail twice with the edit."""
    return [(f"n{case}", "e", symptom if case < 5 else None) for case in (*range(20), *range(5))]


def test_the_bases_known_faults_do_not_explain_away_failures_of_another_kind():
    assert share_broken(*fresh_cases(GIVES_UP)) > 0.15


def test_a_failure_unlike_chance_counts_only_where_the_case_has_passed_before():
    assert share_broken(*fresh_cases("unnamed")) < 0.02
    assert share_broken(*[(f"n{case}", "", None) for case in range(5)], *fresh_cases("unnamed")) > 0.15
