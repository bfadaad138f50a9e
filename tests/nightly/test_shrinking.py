"""What does not pay for its length is gone before the gate."""

import climber

PADDING = """
import json, sys

topic = json.load(sys.stdin)["failures"][0]["input"].split()[0]
lines = open("prompt.md").read()
open("prompt.md", "w").write(f"Think about {topic} with great care.\\n" + lines + f"know {topic}\\n")
"""


def test_a_hunk_that_makes_no_difference_is_taken_out(make, run):
    project = make(cases=90, files={"analyst.py": PADDING})
    winner = run(project, "nightly", "--seed", 1, "--json").json["winner"]
    prompt = project.git("show", f"{winner['commit']}:prompt.md")
    assert sorted(prompt.splitlines()) == ["know apples", "know bread", "know cheese", "know dates"]
    assert (winner["verdict"], "great care" in winner["title"]) == ("confirmed", False)
    trade = climber.open(project.root).study(name="length")
    assert [trial.values[1] for trial in trade.trials][-1] == len("know cheese\nknow dates\n")
    assert len(trade.best_trials) == 2
    assert [sorted(trial.params.values()) for trial in trade.trials] == [[0, 1], [1, 1]]


def test_the_price_of_length_is_a_setting(make, run):
    project = make(cases=60, goal={"characters_per_point": 0.1})
    night = run(project, "nightly", "--seed", 1, "--json").json
    assert night["winner"] is None
    assert any("does not pay for" in edit["reason"] for edit in night["candidates"])
