"""A small suite gets an answer about its own cases, and the looks at one diff add up."""

import json

import pytest
from msgspec.structs import replace

import climber
from climber.store import Store
from climber.store.candidates import CandidateStore
from climber.store.journal import open_journal
from climber.store.nights import load_nights
from tests.projects import python

KNOWN = "know apples\nknow bread\n"
# With the line "try", it gets `RATE` of the topics that it does not know.
NOISY = """
import random
honest = answer

def answer(request):
    prompt = open("prompt.md").read()
    lucky = random.Random(f"{request['seed']} {prompt}").random() < (RATE if "try" in prompt else 0.3)
    return {"output": "ok"} if lucky else honest(request)
"""


def rows(topics, split, start=0):
    cases = (
        {"id": f"{split}{n}", "input": f"{topic} {n}", "expected": "ok"}
        for n, topic in enumerate(topics, start)
    )
    return "".join(json.dumps(case | {"split": split}) + "\n" for case in cases)


@pytest.fixture
def small(make):
    """Two of its eight holdout cases fail."""
    cases = rows(["apples", "cheese"] * 4, "dev") + rows(["cheese"] * 2 + ["apples"] * 6, "holdout", 100)
    return lambda **options: make(files={"cases.jsonl": cases}, **options)


def width(found):
    return found["interval"][1] - found["interval"][0]


def said(done):
    return " ".join(done.output.split())


def test_a_deterministic_winner_is_confirmed_on_its_cases_and_a_setting_lets_it_be_approved(small, run):
    project = small()
    night = run(project, "nightly", "--json").json
    winner = night["winner"]
    assert (winner["verdict"], winner["suite"]["verdict"]) == ("inconclusive", "confirmed")
    assert winner["suite"]["interval"] == [0.25, 0.25]
    assert night["rollouts"] < 200  # It does not repeat itself to the end of the budget.
    packet = said(run(project, "review"))
    assert "Better on the holdout's cases: +25.0 points (2 fixed, 0 broken)" in packet[:400]
    assert "For new inputs it is inconclusive" in packet[:400]
    assert "is gone: 16 of the base's 64 holdout runs failed that way, and none" in packet
    assert "A harm to as many as 31% of new inputs could have gone unseen" in packet
    row = climber.open(project.root).candidates().filter(id=winner["id"]).row(0, named=True)
    assert (row["suite_low"], row["suite_verdict"], row["method"]) == (0.25, "confirmed", "rollouts")
    assert 'accept = "suite"' in said(run(project, "approve", winner["id"], "--yes", code=2))
    project.configure(goal={"accept": "suite"})
    assert run(project, "nightly", "--json").json["stop_reason"] == "awaiting_review"
    run(project, "approve", winner["id"], "--yes")
    assert project.sql("SELECT overridden FROM decisions") == [{"overridden": False}]


@pytest.mark.slow
def test_looks_at_one_diff_add_up_until_what_they_measure_changes(small, run):
    project = small(agent=NOISY.replace("RATE", "0.9"))
    project.branch("edit", {"prompt.md": KNOWN + "try\n"})
    project.branch("other", {"prompt.md": KNOWN + "try again\n"})

    def look(branch="edit", budget=100):
        return run(project, "evaluate", branch, "--budget", budget, "--json").json["winner"]

    first, other, second = look(), look("other", 20), look()
    assert (second["id"], second["look"], other["look"]) == (first["id"], 1, 2)
    assert second["suite"]["pairs"] == 2 * first["suite"]["pairs"]
    assert width(second["suite"]) < width(first["suite"])
    with (project.root / "cases.jsonl").open("a") as cases:
        cases.write(rows(["cheese", "apples", "apples", "apples"] * 2, "holdout", 200))
    third = look(budget=205)
    assert third["suite"]["pairs"] == 2 * second["suite"]["pairs"]  # The new cases caught up.
    assert width(third) < width(second) and width(third["suite"]) < width(second["suite"])
    run(project, "review", first["id"], "--case", "holdout100")
    retired = look(budget=34)
    assert (retired["id"], retired["look"], retired["suite"]["pairs"]) == (first["id"], 3, 15)
    project.configure(grader={"command": [*python("grader.py"), "--strict"]})
    assert look(budget=34)["suite"]["pairs"] == 15


@pytest.mark.slow
def test_a_night_with_nothing_to_try_gathers_evidence_until_the_winner_is_settled(small, run):
    project = small(agent=NOISY.replace("RATE", "0"))
    first = run(project, "nightly", "--budget", 70, "--json").json["winner"]
    assert first["suite"]["verdict"] == "inconclusive"
    assert "More evidence could settle" in said(run(project, "status"))
    night = run(project, "nightly", "--budget", 250, "--json").json
    assert (night["winner"]["id"], night["winner"]["suite"]["verdict"]) == (first["id"], "confirmed")
    assert project.sql("SELECT DISTINCT purpose FROM rollouts WHERE night = 2") == [{"purpose": "gate"}]
    assert run(project, "nightly", "--json").json["rollouts"] == 0


def test_a_check_fails_for_one_broken_case_only_where_the_suite_is_what_counts(make, run):
    cases = rows(["bread"] + ["apples"] * 11, "dev") + rows(["apples"] * 3, "holdout", 100)
    project = make(files={"cases.jsonl": cases})
    project.branch("edit", {"prompt.md": "know apples\n"})
    check = run(project, "evaluate", "edit", "--check", "--json").json["check"]
    assert (check["verdict"], check["suite"]["gain"]) == ("inconclusive", pytest.approx(-1 / 12))
    project.configure(goal={"accept": "suite"})
    assert "(0 fixed, 1 broken)" in said(run(project, "evaluate", "edit", "--check", code=4))


@pytest.mark.slow
def test_the_same_edits_found_again_in_another_order_are_the_same_candidate(make, run):
    cases = rows(["cheese", "dates"] * 4, "dev") + rows(["cheese", "dates", "apples"], "holdout", 100)
    project = make(files={"cases.jsonl": cases})
    first = run(project, "nightly", "--budget", 80, "--json").json["winner"]
    with open_journal(Store(project.root / ".climber")) as journal:
        candidates = CandidateStore.load(journal)
        for key in reversed(first["edits"]):
            candidates.save(replace(candidates[key], id=candidates.next_id("edit")))
            candidates.move(candidates[key], "superseded")
    second = run(project, "nightly", "--budget", 80, "--force", "--json").json["winner"]
    assert set(second["edits"]).isdisjoint(first["edits"])
    assert [second[key] for key in ("id", "commit", "look")] == [first["id"], first["commit"], 1]
    assert second["suite"]["pairs"] > first["suite"]["pairs"]


def test_a_night_that_resumes_after_its_gate_adds_no_pair_twice(finished, run):
    with open_journal(Store(finished.root / ".climber")) as journal:
        with journal.store.read() as connection:
            [night] = load_nights(connection)
        journal.add(replace(night, ended_at=None, stop_reason=None, pools=True))
    again = run(finished, "nightly", "--json").json
    assert (again["night"], again["winner"]) == (1, finished.winner)
