"""The holdout stays unseen, and search scores are not evidence."""

import json
import re
from collections import Counter

from climber.domain.case_file import load_cases


def holdout_of(project):
    return {
        case.id: case.input for case in load_cases(project.root / "cases.jsonl") if case.split == "holdout"
    }


def mentions(text, inputs):
    return [asked for asked in inputs if re.search(rf"{asked}\b", text, re.IGNORECASE)]


def test_only_the_gate_runs_the_holdout_and_it_runs_fresh_pairs(finished):
    holdout = holdout_of(finished)
    rollouts = finished.sql("FROM rollouts")
    assert {r["purpose"] == "gate" for r in rollouts if r["case_id"] in holdout} == {True}
    gate = [r for r in rollouts if r["purpose"] == "gate"]
    assert {r["case_id"] for r in gate} == set(holdout)
    assert set(Counter((r["case_id"], r["seed"]) for r in gate).values()) == {2}
    assert {r["commit"] for r in gate} == {finished.base, finished.winner["commit"]}
    failing = sum(asked.startswith(("cheese", "dates")) for asked in holdout.values())
    assert finished.winner["gain"] == failing / len(holdout)


def test_no_analyst_cluster_or_packet_has_holdout_text(finished, run):
    holdout = holdout_of(finished).values()
    assert finished.shown
    assert not mentions(json.dumps(finished.shown), holdout)
    assert not finished.sql("FROM cluster_runs JOIN runs USING (run_id) WHERE split = 'holdout'")
    packet = "".join(path.read_text() for path in (finished.root / "candidates").rglob("*.*"))
    assert "cheese" in packet
    assert not mentions(packet + run(finished, "review").stdout, holdout)
    assert finished.git("status", "--porcelain") == ""


def test_a_production_run_cannot_give_a_holdout_case_away(make, run):
    project = make(cases=30)
    (one, _), (_, asked), *_ = holdout_of(project).items()

    def failed(text, feedback, **more):
        messages = [{"role": "user", "content": text}, {"role": "assistant", "content": "no"}]
        return json.dumps({"messages": messages, "score": 0, "feedback": feedback, **more}) + "\n"

    runs = [failed(f"figs {n}", "secret by id", id=f"a{n}", case_id=one) for n in range(3)]
    runs += [failed(f"  {asked.upper()} ", "secret by input", id=f"b{n}") for n in range(3)]
    runs += [failed(f"grapes {n}", "the shop has no grapes", id=f"c{n}") for n in range(3)]
    project.write({"traces/today.jsonl": "".join(runs)})
    night = run(project, "nightly", "--json").json
    seen = json.dumps([project.briefs(), night["clusters"]])
    assert "no grapes" in seen
    assert "secret" not in seen
    assert "Untested fix" in run(project, "review").stdout


def test_copies_hold_no_git_cases_or_hidden_files_but_the_graders_does(make, run, tmp_path):
    look = (
        "import os; print(*(os.path.join(d, n) for d, ds, ns in os.walk('.') for n in ds + ns), "
        "file=open({!r}, 'a'))\n"
    )
    project = make(
        cases=30, harness={"hidden": ["evals/**"], "untracked": [".env"]}, files={".gitignore": ".env\n"}
    )
    scripts = {
        name: look.format(str(tmp_path / name)) + (project.root / name).read_text()
        for name in ("agent.py", "analyst.py", "grader.py")
    }
    project.commit(scripts | {"evals/answers.txt": "ok\n", ".env": "KEY=1\n"})
    run(project, "nightly")
    agent, analyst, grader = (set((tmp_path / name).read_text().split()) for name in scripts)
    assert {"./prompt.md", "./.env"} <= agent
    assert not (agent | analyst) & {"./.git", "./cases.jsonl", "./evals/answers.txt", "./.climber"}
    assert "./evals/answers.txt" in grader


def test_opening_a_holdout_transcript_retires_the_case(finished, run):
    case, asked = next(iter(holdout_of(finished).items()))
    shown = run(finished, "review", finished.winner["id"], "--case", case)
    assert asked in shown.stdout
    assert "it is a dev case" in shown.stderr
    assert finished.sql(f"SELECT split FROM cases WHERE case_id = '{case}'") == [{"split": "dev"}]


def test_a_gain_on_dev_alone_is_not_confirmed_and_the_same_diff_is_one_look(make, run):
    project = make(cases=60)
    dev = [case.input for case in load_cases(project.root / "cases.jsonl") if case.split == "dev"]
    memorizing = f"""
honest = answer
answer = lambda request: honest(request if request["input"] in {dev!r} else {{"input": "apples"}})
"""
    project.commit(
        {
            "agent.py": (project.root / "agent.py")
            .read_text()
            .replace("\nif __name__", memorizing + "\nif __name__")
        }
    )
    first = run(project, "nightly", "--seed", 1, "--json").json["winner"]
    assert (first["gain"], first["verdict"], first["look"]) == (0, "inconclusive", 1)
    change, verdict = run(project, "review").stdout.split("\n\n")[1:3]
    assert change.startswith("This adds 2 lines to prompt.md")
    assert verdict.startswith("No improvement found: +0.0")
    second = run(project, "nightly", "--seed", 1, "--force", "--json").json["winner"]
    assert (second["id"], second["look"], second["interval"]) == (first["id"], 1, first["interval"])
    seeds = project.sql(
        "SELECT case_id, seed, count(DISTINCT night) AS n FROM rollouts WHERE purpose = 'gate' GROUP BY ALL"
    )
    assert {row["n"] for row in seeds} == {1}
    assert run(project, "status", "--json").json["holdout_looks"] == 2


def test_the_packet_answers_in_order(finished, run):
    packet = run(finished, "review").stdout
    headings = ["What was failing", "What changed", "Is it better?", "What got worse", "What it costs"]
    places = [packet.index(f"\n{heading}\n") for heading in headings]
    assert places == sorted(places)
    assert "lost on cheese" in packet[places[0] : places[1]]
    assert "+know cheese" in packet[places[1] : places[2]]
    assert re.search(r"Tokens +20 +40 +\+100%", packet)
