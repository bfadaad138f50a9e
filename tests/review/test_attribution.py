from climber.domain.candidate import Candidate
from climber.review.attribution import ChangedCases, changed_cases
from climber.store.attempts import CaseOutcome


def edit(key, **fields):
    base = {"base_branch": "main", "base_commit": "0", "base_files": "0"}
    return Candidate(id=key, kind="edit", state="stacked", title=key, **base, **fields)


def runs(case, cluster=None, **by_version):
    """`e1_e2="ppf"` is two passes and a failure with those edits."""
    return [
        CaseOutcome(
            case, frozenset(name.split("_")) - {"base"}, mark == "p", cluster if mark == "f" else None
        )
        for name, marks in by_version.items()
        for mark in marks
    ]


def test_a_case_counts_for_the_edit_that_parts_its_passes_from_its_failures():
    outcomes = [
        *runs("first", base="ff", e1="pp", e1_e2="p"),
        *runs("second", e1="ff", e1_e2="ppf"),
        *runs("harmed", base="p", e1="p", e1_e2="ff"),
        *runs("harmed by another", base="p", e1_e9="ff", e1="p"),
        *runs("noise", base="pf", e1="fp"),
    ]
    assert changed_cases(outcomes, [edit("e1"), edit("e2")]) == {
        "e1": ChangedCases(["first"], []),
        "e2": ChangedCases(["second"], ["harmed"]),
    }


def test_edits_that_always_ran_together_share_only_what_they_were_written_for():
    outcomes = [
        *runs("listed", base="f", e1_e2="p"),
        *runs("clustered", "c2", base="f", e1_e2="p"),
        *runs("other", "c7", base="f", e1_e2="p"),
        *runs("harmed", base="p", e1_e2="f"),
        *runs("quoted", base="f", e1="p"),
    ]
    edits = [edit("e1", cases=["listed"], quoted=["quoted"]), edit("e2", cluster_id="c2")]
    assert changed_cases(outcomes, edits) == {
        "e1": ChangedCases(["listed"]),
        "e2": ChangedCases(["clustered"]),
    }


def test_a_pair_shares_the_cases_that_neither_half_fixes_alone():
    outcomes = runs("own", base="f", e1="fff", e2="fff", e1_e2="pp")
    outcomes += [*runs("other", base="f", e1_e2="pp"), *runs("harmed", base="pp", e1_e2="ff")]
    edits = [edit("e1", cases=["own"], needs=["e2"]), edit("e2", cases=["own"], needs=["e1"])]
    assert changed_cases(outcomes, edits) == dict.fromkeys(
        ["e1", "e2"], ChangedCases(["own", "other"], ["harmed"])
    )


def test_an_edit_keeps_a_case_that_a_dropped_edit_fixed_too():
    outcomes = [*runs("own", base="f", e9="pppp", e1="pp"), *runs("not its own", base="f", e9="pp", e1="f")]
    assert changed_cases(outcomes, [edit("e1", cases=["own", "not its own"])]) == {
        "e1": ChangedCases(["own"])
    }
