"""What a packet says of reply length and of near-duplicates."""

import json
import re

import pytest
from msgspec.structs import replace

from climber.domain.candidate import DOES_NOT_PAY
from climber.store import Store
from climber.store.nights import load_candidates, save_candidates
from tests.commands import cli
from tests.projects import TOPICS

PADDING = """
def answer(request):
    return {"output": "I do not know. " * (60 if "pad" in open("prompt.md").read() else 1)}
"""


def test_reply_length_is_shown_where_no_tokens_are_reported(make, tmp_path):
    project = make(agent=PADDING, cases=15)
    project.branch("padded", {"prompt.md": "pad\n"})
    cli(project, "evaluate", "padded")

    packet = cli(project, "review", "--html", tmp_path / "page.html", "--json").json

    assert packet["reply_length"] == {"before": 15, "after": 900}
    for path in (tmp_path / "page.html", project.root / "candidates" / packet["id"] / "packet.md"):
        assert re.search("Reply length.*15 characters.*900 characters", path.read_text())
        assert "60 times as long" in path.read_text()


def test_an_agent_that_never_says_anything_has_no_reply_length(make):
    project = make(agent='answer = lambda request: {"output": ""}', cases=15)
    project.branch("edit", {"prompt.md": "other\n"})
    cli(project, "evaluate", "edit", "--budget", 10)
    packet = cli(project, "review").output
    assert "Seconds" in packet and "Reply length" not in packet


def project_with(make, sides):
    """Each topic is asked in three wordings. `sides` gives their splits, by initial."""
    rows = [
        {"id": f"{topic}{n}", "input": f"{topic} {wording}", "split": {"d": "dev", "h": "holdout"}[side]}
        for topic, own in sides.items()
        for n, (wording, side) in enumerate(zip(("is late", "is late!", "is late, thanks"), own, strict=True))
    ]
    project = make(files={"cases.jsonl": "".join(json.dumps(r | {"expected": "ok"}) + "\n" for r in rows)})
    project.branch("key", {"prompt.md": "".join(f"know {topic}\n" for topic in sides)})
    return project


def test_the_gate_counts_near_duplicates_once_and_leaves_out_those_that_dev_has(make):
    project = project_with(make, {"figs": "dhh", "milk": "ddd", "rice": "hhh", "soup": "hhh"})
    checked = cli(project, "cases", "check", "--json").json
    assert checked["near_duplicates"][0] == ["figs0", "figs1", "figs2"]
    assert (
        "cases.jsonl:1: figs0 has 2 near-duplicates: figs1 (line 2), figs2 (line 3)." in checked["warnings"]
    )

    cli(project, "evaluate", "key")

    evidence = cli(project, "review", "--json").json["evidence"]
    assert (evidence["cases"], evidence["like_dev"], evidence["near_duplicates"]) == (2, 2, 4)
    assert {row["case_id"][:4] for row in project.sql("FROM rollouts")} == {"rice", "soup"}
    assert project.sql("SELECT count(*) AS n FROM cases WHERE split = 'holdout'") == [{"n": 8}]
    said = " ".join(cli(project, "review").stdout.split())
    assert "left out 2 holdout cases with a near-duplicate in dev, and counted 4 near-duplicates" in said


def test_a_holdout_that_only_repeats_dev_confirms_nothing_and_spends_no_look(make, tmp_path):
    project = project_with(make, dict.fromkeys(("figs", "milk", "rice", "soup"), "dhh"))

    night = cli(project, "evaluate", "key", "--json").json

    assert (night["rollouts"], night["winner"]["verdict"]) == (0, "inconclusive")
    assert cli(project, "status", "--json").json["holdout_looks"] == 0
    cli(project, "review", "--html", tmp_path / "page.html")
    assert "every holdout case has a near-duplicate in dev" in (tmp_path / "page.html").read_text()


def test_each_edit_shows_its_lines_and_the_cases_that_it_fixed(first_night, tmp_path):
    packet = cli(first_night, "review", "--html", tmp_path / "page.html", "--json").json
    text, page = cli(first_night, "review").stdout, (tmp_path / "page.html").read_text()

    assert re.fullmatch(r"This adds 2 lines to prompt.md: teach \w+ and \w+\.", packet["summary"])
    assert text.split("\n\n")[1] == packet["summary"] and packet["summary"] in page
    for edit in packet["explanations"]:
        topic = edit["title"].removeprefix("Teach ")
        assert {TOPICS[int(case[1:]) % 4] for case in edit["dev_fixed"]} == {topic}
        assert (edit["dev_broken"], edit["characters"]) == ([], len(f"know {topic}\n"))
        assert re.search(
            rf"{edit['id']}: Teach {topic}\n\n.*\n\n  @@ prompt.md\n  \+know {topic}\n\n- Fixed", text
        )
        assert re.search(rf'id="edit-{edit["id"]}".*?know {topic}.*?{edit["dev_fixed"][0]}', page, re.DOTALL)


@pytest.mark.slow
def test_edits_with_one_title_are_told_apart_down_to_the_merge_commit(make):
    project = make()
    project.commit(
        {"analyst.py": (project.root / "analyst.py").read_text().replace("Teach {topic}", "Add a rule")}
    )
    winner = cli(project, "nightly", "--seed", 1, "--budget", 150, "--json").json["winner"]
    titles = project.git("log", "--reverse", "--format=%s", f"main..{winner['branch']}").split("\n")
    assert titles[0] == "Add a rule" and re.fullmatch(r'Add a rule: "know \w+"', titles[1])

    cli(project, "approve", winner["id"], "--yes")

    body = project.git("log", "-1", "--format=%b")
    assert body.startswith("This adds 2 lines to prompt.md: add a rule") and f"- e2: {titles[1]}" in body


def test_the_trade_of_gain_against_text_is_shown_with_what_did_not_pay(finished, tmp_path):
    with Store(finished.root / ".climber").write() as connection:
        first, second, _ = load_candidates(connection)
        first.dev_gain, second.dev_gain = 0.02, 0.25
        dropped = replace(first, state="dropped", dev_gain=0.001)
        wordy = replace(dropped, id="e4", title="Say more", reason=f"its gain {DOES_NOT_PAY} its length")
        save_candidates(connection, [first, second, wordy, replace(dropped, id="e5", reason="it does harm")])

    packet = cli(finished, "review", "--html", tmp_path / "page.html", "--json").json

    assert [edit["id"] for edit in packet["left_out"]] == ["e4"]
    text = " ".join(cli(finished, "review").stdout.split())
    assert re.search(r"e2 \+25.0 points \+1[12] 1 e1 \+2.0 points \+1[12] 6 ", text)
    for shown in (text, (tmp_path / "page.html").read_text()):
        assert "and no evidence" in shown and "+25.0 points" in shown and "e4: Say more (1" in shown


def test_an_edit_with_no_estimate_of_its_gain_shows_the_cases_that_it_fixed(finished):
    with Store(finished.root / ".climber").write() as connection:
        save_candidates(connection, [replace(c, dev_gain=None) for c in load_candidates(connection)])
    fixed = cli(finished, "review", "--json").json["explanations"][0]["dev_fixed"]
    assert fixed[1:] and re.search(rf"e1 +fixed {len(fixed)} cases +\+", cli(finished, "review").stdout)
