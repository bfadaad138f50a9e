"""`climber revise`, and how rejecting one edit of a winner leads to it."""

import shlex

import pytest

from climber.evaluation.gate.compare import PairedComparison
from climber.store import Store
from climber.store.nights import load_candidates, save_candidates
from tests.commands import cli

SMALL = ("--budget", 60)
ONE_FAULT_HIDES_ANOTHER = """
def answer(request):
    needed = {"cheese": ["cheese"], "dates": ["cheese", "dates"]}.get(request["input"].split()[0], [])
    missing = [topic for topic in needed if topic not in open("prompt.md").read()]
    return {"output": f"lost on {missing[0]}" if missing else "ok"}
"""
ON_ONE_LINE = """
text = open("prompt.md").read()
rule = "Offer dates." if "cheese" in text else "Sell cheese."
open("prompt.md", "w").write(text.replace("shop.", f"shop. {rule}"))
"""


def states(project):
    return {c["id"]: c["state"] for c in cli(project, "candidates", "--json").json["candidates"]}


def attention(project):
    return [(i["kind"], i["id"], i["command"]) for i in cli(project, "status", "--json").json["attention"]]


def topic_of(project, edit):
    return cli(project, "review", edit, "--json").json["title"].split()[-1]


@pytest.mark.slow
def test_rejecting_an_edit_offers_the_rest_which_then_lands_alone(finished, tmp_path):
    command, gone, kept = "climber revise w3 --without e1", topic_of(finished, "e1"), topic_of(finished, "e2")

    assert command in cli(finished, "reject", "e1", "--reason", "Not this").stdout
    assert attention(finished) == [("revise", "w3", command)]
    for name in ("w3", "e1"):
        assert command in cli(finished, "review", name).stdout
    cli(finished, "review", "w3", "--html", tmp_path / "page.html")
    assert command in (tmp_path / "page.html").read_text()

    night = cli(finished, *shlex.split(command)[1:], *SMALL, "--json").json

    winner = night["winner"]
    assert night.keys() == finished.night.keys() and 0 < night["rollouts"] <= 60
    assert (winner["kind"], winner["edits"], winner["title"]) == ("winner", ["e2"], f"Teach {kept}")
    assert finished.git("log", "--format=%s", f"main..{winner['branch']}") == f"Teach {kept}"
    assert cli(finished, "status", "--json").json["holdout_looks"] == 2
    assert attention(finished) == [("review", "w4", "climber review w4")]
    assert "It is w3 without e1." in cli(finished, "review").stdout
    cli(finished, "approve", "w4", "--yes", "--override", "It is enough")
    prompt = finished.git("show", "main:prompt.md")
    assert kept in prompt and gone not in prompt
    assert states(finished) == {"e1": "rejected", "e2": "approved", "w3": "superseded", "w4": "approved"}
    assert attention(finished) == []


def test_the_offer_ends_when_the_winner_is_rejected_or_the_edit_reopened(finished):
    said = cli(finished, "reject", "e2", "--reason", "Not this", "--json").json
    assert said["next"] == "climber revise w3 --without e2"
    assert said["next"] in cli(finished, "review", code=2).stderr
    assert "--without e1 e2" not in cli(finished, "revise", "w3", "--without", "e1", code=2).stderr
    cli(finished, "reopen", "e2", "--reason", "After all")
    assert [kind for kind, *_ in attention(finished)] == ["review"]
    cli(finished, "reject", "e2", "--reason", "Not this")
    assert cli(finished, "reject", "w3", "--reason", "Nor the rest", "--json").json["next"] is None
    assert attention(finished) == []
    assert "climber reopen w3" in cli(finished, "revise", "w3", "--without", "e2", code=2).stderr


def test_it_builds_on_todays_base_warns_of_a_parted_pair_and_spends_one_look(finished):
    with Store(finished.root / ".climber").write() as connection:
        [second] = [c for c in load_candidates(connection) if c.id == "e2"]
        second.needs = ["e1"]
        save_candidates(connection, [second])
    base = finished.commit({"prompt.md": "be kind\nknow apples\nknow bread\n"})

    done = cli(finished, "revise", "W3", "--without", "E1", "--budget", 20, "--json")

    assert finished.git("rev-parse", done.json["winner"]["commit"] + "^") == base
    packet = cli(finished, "review", "w4", "--json").json
    assert "e2 worked only together with e1" in done.stderr
    assert "e2 worked only together with e1" in packet["cautions"][0] and packet["stale"] is None
    again = cli(finished, "revise", "w3", "--without", "e1", "--json").json
    assert (again["rollouts"], again["winner"]["id"]) == (0, "w4") and "--force" in again["reason"]


def test_an_edit_that_is_left_out_is_not_carried_to_the_next_night(finished):
    cli(finished, "revise", "w3", "--without", "e1", "--budget", 20)
    assert {"e1": "dropped", "e2": "stacked", "w3": "in_review"}.items() <= states(finished).items()


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["w3"], "--without"),
        (["w3", "--without", " "], "names no edit"),
        (["w3", "--without", "e9"], "Its edits are e1 and e2"),
        (["w3", "--without", "e1", "e2"], "climber reject w3"),
        (["w3", "--without", "e1,e2"], "No edit of w3 would be left"),
        (["w3", "--without", "e1", "--without", "e2"], "No edit of w3 would be left"),
        (["e1", "--without", "e1"], "climber revise w3 --without e1"),
        (["w9", "--without", "e1"], "There is no candidate"),
    ],
)
def test_a_revision_that_cannot_be_made_costs_nothing(finished, args, words):
    assert words in cli(finished, "revise", *args, code=2).stderr
    assert cli(finished, "status", "--json").json["last_night"]["number"] == 1


def test_an_edit_whose_text_is_gone_from_the_base_is_named(finished):
    finished.git("rm", "-q", "prompt.md")
    finished.configure(harness={"editable": ["*.md"]})
    finished.commit({"other.md": "know apples\n"})
    assert "e2 cannot be made to main" in cli(finished, "revise", "w3", "--without", "e1", code=2).stderr


def test_a_stopped_revision_goes_on_with_the_same_winner_and_look(finished, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(PairedComparison, "run", interrupt)
        cli(finished, "revise", "w3", "--without", "e1", "--budget", 20, code=130)

    night = cli(finished, "revise", "w3", "--without", "e1", "--json").json

    assert (night["night"], night["winner"]["id"]) == (2, "w4") and night["rollouts"] <= 20


def test_a_revisions_packet_shows_no_word_of_the_edit_that_was_left_out(make):
    project = make(
        agent=ONE_FAULT_HIDES_ANOTHER,
        files={"prompt.md": "Run a shop. Be kind.\n", "analyst.py": ON_ONE_LINE},
    )
    cli(project, "nightly", "--budget", 200, "--workers", 1)
    assert "Sell cheese." in project.git("show", cli(project, "review", "e2", "--json").json["commit"])

    cli(project, "revise", "w3", "--without", "e1", *SMALL)

    changed = cli(project, "review", "w4").stdout.partition("What changed")[2].partition("Is it better")[0]
    assert "Offer dates." in changed and "Sell cheese." not in changed
