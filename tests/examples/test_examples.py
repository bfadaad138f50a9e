"""Nights on the examples. Only the model is scripted, and it goes by what it is sent."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.model_server import Fail, call

pytestmark = pytest.mark.slow


def desk(body):
    """Takes "stop" for a cancellation only once that tool's description has the word."""
    tools = {tool["function"]["name"]: tool["function"]["description"] for tool in body["tools"]}
    said = " ".join(str(message["content"]) for message in body["messages"] if message["role"] != "system")
    # Looplet sends one message, with the task among its own sections.
    request = re.search(r"goal: (.*)", said)[1] if "done" in tools else body["messages"][1]["content"]
    order = re.search(r"A\d+", request)[0]
    if "being packed" in said or "cancelled" in said:
        return call("done", summary=f"Seen to {order}.") if "done" in tools else f"Seen to {order}."
    cancels = "stop" in request.lower() and "stop" in tools["cancel_order"].lower()
    return call("cancel_order" if cancels else "find_order", order_id=order)


@pytest.mark.parametrize(
    ("name", "edited"),
    [
        ("langchain", "tools.py"),
        ("openai-agents", "tools.py"),
        ("looplet", "desk.cartridge/tools/cancel_order/tool.yaml"),
    ],
)
def test_a_night_mends_a_tools_description(example, name, edited):
    project = example(name, desk)
    winner, changed = project.night(budget=48)
    assert changed == [edited]
    assert winner["gain"] == pytest.approx(4 / 6)  # the holdout's four cancellations

    run, steps = project.transcript("fail")
    order = re.search(r"A\d+", run["input"])[0]
    assert [kind for kind, *_ in steps] == ["system", "user", "model", "tool", "model", "grade"]
    _, tool, arguments, result = steps[3]
    assert (tool, json.loads(arguments)) == ("find_order", {"order_id": order})
    assert "being packed" in result
    assert f"Seen to {order}." in run["output"]
    assert (run["input_tokens"], run["output_tokens"]) == (200, 40)


def curt(body):
    system, request, *rest = (message["content"] for message in body["messages"])
    order = re.search(r"A\d+", request)[0]
    if not rest:
        return call("find_order", order_id=order)
    return f"{order} is being packed." if "order id" in system else "It is being packed."


needs_node = pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")


@needs_node
def test_a_node_suites_feedback_mends_the_prompt(example):
    project = example("node", curt)
    winner, changed = project.night(budget=32)
    assert (changed, winner["gain"]) == (["prompt.md"], 0.5)

    run, steps = project.transcript("fail")
    assert (run["score"], run["feedback"]) == (0.5, "The answer does not name the order id.")
    assert [name for kind, name, *_ in steps if kind == "tool"] == ["find_order"]


def coder(body):
    """Always claims success, and returns None only where AGENTS.md asks for that."""
    system, task, *rest = (message["content"] for message in body["messages"])
    assert system.endswith("Files: stats.py"), "the tests must not be in the agent's workspace"
    if not rest:
        return call("read_file", path="stats.py")
    if len(rest) == 2:
        empty = "None" if "should give None" in system else "0"
        return call("write_file", path="stats.py", text=f"{rest[1].rstrip()} if values else {empty}\n")
    return f"Done: {task}"


def test_a_repositorys_tests_mend_agents_md(example):
    project = example("coding-agent", coder)
    winner, changed = project.night(budget=18)
    assert (changed, winner["gain"]) == (["AGENTS.md"], 1)

    run, steps = project.transcript("fail")
    assert "an empty list should give None" in run["feedback"]
    assert [name for kind, name, *_ in steps if kind == "tool"] == ["read_file", "write_file"]


@pytest.mark.parametrize("name", ["coding-agent", pytest.param("node", marks=needs_node)])
def test_an_outage_is_not_a_failed_case(example, name):
    project = example(name, lambda body: Fail(503))
    with (project.root / "climber.toml").open("a") as settings:
        settings.write("[night]\nretries = 0\n")
    project.climber("nightly", "--workers", 1, code=1)
    assert project.climber("sql", "SELECT DISTINCT outcome FROM runs") == [{"outcome": "unknown"}]


def test_the_few_shot_analyst_adds_corrections_that_become_chat_turns(example):
    asked = []
    project = example("few-shot", lambda body: asked.append(body) or '"login"')
    failures = [{"input": "From production", "expected": None}]
    failures += [{"input": f"Locked out, día {n}", "expected": "login"} for n in range(3)]
    brief, examples = json.dumps({"failures": failures}), project.root / "harness/examples.jsonl"
    for lines in (2, 3, 3):  # two at a time, and none twice
        subprocess.run([sys.executable, "analyst.py"], cwd=project.root, input=brief, text=True, check=True)
        assert len(examples.read_bytes().splitlines()) == lines

    assert project.climber("run", "harness", "I cannot sign in.")["output"] == '"login"'
    turns = [(message["role"], message["content"]) for message in asked[0]["messages"][1:-1]]
    assert turns[::2] == [("user", f"Locked out, día {n}") for n in range(3)]
    assert turns[1::2] == [("assistant", '"login"')] * 3
