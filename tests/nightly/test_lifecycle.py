"""One kind of night must not disturb another."""

import pytest

from climber.store import Store
from climber.store.journal import open_journal
from climber.store.nights import load_nights

KILLING = """
    sound = answer

    def answer(request):
        if len(open(TALLY).readlines()) == 10:
            os.kill(os.getppid(), 9)
        return sound(request)
"""


def leave_unfinished(project, **fields):
    """As if the last night had been killed before its gate."""
    with open_journal(Store(project.root / ".climber")) as journal:
        with journal.store.read() as connection:
            night = load_nights(connection)[-1]
        for name, value in (dict.fromkeys(["ended_at", "stop_reason", "winner", "look"]) | fields).items():
            setattr(night, name, value)
        journal.add(night)


def test_a_check_leaves_an_interrupted_night_to_be_resumed(make, run, climber):
    project = make(agent=KILLING, cases=30, night={"workers": 1})
    project.branch("comment", {"notes.txt": "harmless\n"})
    climber("nightly", cwd=project.root, code=-9)
    assert run(project, "evaluate", "comment", "--check", "--budget", 8, "--json").json["night"] == 2
    assert "will resume" in run(project, "status", "--json").json["nightly"]["reason"]
    resumed = run(project, "nightly", "--json").json
    assert (resumed["night"], len(resumed["winner"]["edits"])) == (1, 2)
    assert [night["kind"] for night in project.sql("FROM nights ORDER BY night")] == ["nightly", "check"]


@pytest.mark.parametrize("flags", [["--check"], []])
def test_another_graders_comparison_keeps_the_clusters_and_builds_no_search(finished, run, flags):
    before = finished.sql("SELECT id, runs FROM clusters ORDER BY id")
    finished.commit({"docs/readme.txt": "The base has moved, and the grader's copy with it.\n"})
    finished.branch("comment", {"notes.txt": "harmless\n"})
    assert "stored outputs again" not in run(finished, "evaluate", "comment", "--budget", 8, *flags).stderr
    run(finished, "analyze")
    assert len(finished.sql("SELECT DISTINCT grader FROM rollouts")) == 2
    assert finished.sql("SELECT id, runs FROM clusters ORDER BY id") == before != []
    assert [path.name for path in (finished.root / ".climber/optuna").iterdir()] == ["night-1.log"]


@pytest.mark.parametrize(("seed", "night", "usd"), [(1, 1, 3), (2, 2, 0)])
def test_model_spend_stays_with_the_night_that_spent_it(finished, run, seed, night, usd):
    leave_unfinished(finished, model_spend={"input_tokens": 100, "output_tokens": 10, "usd": 3})
    done = run(finished, "nightly", "--seed", seed, "--json")
    assert (done.json["night"], done.json["model_spend"]["usd"]) == (night, usd)
    assert ("Night 1 was unfinished, and will not resume" in done.stderr) == (night == 2)


def test_files_that_have_met_the_gate_take_another_look_only_by_force(finished, run):
    winner = finished.winner
    assert run(finished, "nightly", "--force", "--json").json["winner"]["id"] == winner["id"]
    finished.git("branch", "copy", winner["branch"])
    for name in ("copy", winner["commit"]):
        again = run(finished, "evaluate", name, "--json").json
        assert (again["rollouts"], again["winner"]["id"]) == (0, winner["id"])
        assert "--force" in again["reason"]
    assert run(finished, "status", "--json").json["holdout_looks"] == 2
    forced = run(finished, "evaluate", "copy", "--force", "--budget", 8, "--json").json
    assert forced["rollouts"] and forced["winner"]["id"] == winner["id"]
    assert run(finished, "status", "--json").json["holdout_looks"] == 3
