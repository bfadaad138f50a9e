"""A harness under `climber nightly`."""

import re
from contextlib import ExitStack

import pytest

from climber.agent.host import answer
from climber.config import Settings
from climber.domain.case import Case
from tests.evaluation.executors.helpers import prepared, roll, started
from tests.model_server import Fail, Say, call
from tests.projects import Project

TOOLS = '''
import os
from pathlib import Path

assert os.environ["IN_SANDBOX"]
STOCK = {"apples": "ok", "bread": "ok", "cheese": "ok"}
_calls = []

def stock(topic: str) -> str:
    """Looks a topic up."""
    _calls.append(topic)
    assert len(_calls) == 1, "another case has left its state here"
    Path("answer.txt").write_text(STOCK.get(topic, "unknown"))
    return "Written."

def wipe() -> str:
    return "Wiped."
'''
# Every reply says "Done.", so only the file can tell a pass from a failure.
GRADER = """
import json, pathlib, sys

for line in sys.stdin:
    file = pathlib.Path(json.loads(line)["workspace"], "answer.txt")
    found = file.read_text() if file.exists() else "nothing"
    print(json.dumps({"score": int(found == "ok"), "feedback": f"The file says {found}"}), flush=True)
"""
ANALYST = """
import json, pathlib, sys

tried = len(json.load(sys.stdin)["history"])
edits = ["import absent_module", "STOCK = None", "STOCK['dates'] = 'ok'"]
with open("desk/tools.py", "a") as tools:
    tools.write(edits[min(tried, 2)] + "\\n")
print(json.dumps({"title": f"Edit {tried}"}))
"""


def model(body):
    last = body["messages"][-1]
    return "Done." if last["role"] == "tool" else call("stock", topic=last["content"].split()[0])


def project(folder, files=None, **settings):
    files = {
        "desk/prompt.md": "Look it up.",
        "desk/tools.py": TOOLS,
        "desk/harness.toml": 'model = "openai:m"\nneeds_approval = ["wipe"]',
        "grader.py": GRADER,
        "analyst.py": ANALYST,
        **(files or {}),
    }
    made = Project(
        folder / "repo", cases=16, files=files, harness={"editable": ["desk/tools.py"]}, **settings
    )
    made.configure(agent={"command": None, "persistent": None, "harness": "desk", "workspace": True})
    made.configure(agent={"sandbox": ["env", "IN_SANDBOX=1"]})
    return made


@pytest.mark.slow
def test_a_night_mends_a_tool_and_pays_nothing_for_edits_that_crash(tmp_path, server, desk, monkeypatch):
    server.script = model
    repo = project(tmp_path, night={"budget": 32, "workers": 1})
    monkeypatch.chdir(repo.root)
    night = desk.cli("nightly", "--json", "--seed", 1)
    outcomes = repo.sql(
        f"""SELECT DISTINCT outcome FROM runs WHERE "commit" = '{night["winner"]["commit"]}'"""
    )
    assert outcomes == [{"outcome": "pass"}]
    assert repo.git("show", f"{night['winner']['commit']}:desk/tools.py").endswith("STOCK['dates'] = 'ok'")
    unloadable, crashing = repo.sql("SELECT id, reason FROM candidates WHERE state = 'refused' ORDER BY id")
    assert "does not load" in unloadable["reason"] and "absent_module" in unloadable["reason"]
    assert re.search(r"replay .* crashed: AttributeError.*tools.py, line 13", crashing["reason"])
    assert len(server.requests) == 2 * night["rollouts"]
    assert not repo.sql("SELECT 1 FROM runs WHERE feedback NOT LIKE 'The file says%'")
    [held] = repo.sql("SELECT run_id FROM runs WHERE split = 'holdout' LIMIT 1")
    assert "stays unseen" in desk.cli("replay", held["run_id"], code=2)


def test_a_pause_fails_its_case_and_an_outage_is_left_unscored(tmp_path, server):
    repo = project(tmp_path, grader={"command": None, "kind": "tool_calls"}, night={"retries": 0})
    case = Case("c", "apples", [{"name": "wipe"}])
    server.script = [call("wipe"), Fail(503), Say("No.", ending="refused")]
    with ExitStack() as cleanup:
        executor = started(cleanup, repo)
        paused, refused_by_server, refusal = (roll(executor, prepared(executor), case, 7) for _ in range(3))
    assert (paused.score, paused.feedback) == (0, "The run needs a person to approve a call to wipe.")
    assert (refused_by_server.score, "503" in refused_by_server.outage) == (None, True)
    assert "refused to answer" in refusal.reply["failure"]
    assert server.requests[0]["seed"] == 7


@pytest.mark.slow
def test_a_providers_fault_is_an_outage_wherever_the_harness_meets_it(tmp_path, server):
    tools = "import openai\ndef ask() -> str:\n    return openai.OpenAI(api_key='k').responses.create()"
    toml = 'model = "openai:m"\n[verify]\nkind = "rubric"\nmodel = "openai:m"'
    files = {"desk/tools.py": tools, "desk/harness.toml": toml}
    repo = project(tmp_path, files, grader={"command": None, "kind": "exact"}, night={"retries": 0})
    no_credit = Fail(400, "Your credit balance is too low.")
    scripts = {
        "credit balance": [no_credit],
        "broke off": [Say("Half", ending="error")],
        "AuthenticationError": [call("ask"), Fail(401)],
        "answered 402": ["An answer.", Fail(402)],
        "cut off": ["An answer.", Say("{", ending="cut_off")],
    }
    with ExitStack() as cleanup:
        executor = started(cleanup, repo)
        for cause, server.script in scripts.items():
            done = roll(executor, prepared(executor), Case("c", "apples", "An answer."))
            assert (done.score, cause in done.outage) == (None, True)


def test_time_lost_to_a_rate_limit_and_a_missing_key_are_outages(desk, server):
    settings, request = Settings(), {"input": "Hello", "seed": 1}
    server.script = [Fail(429, "Please try again in 100s.")]
    assert "try again in 100s" in answer(desk.folder, None, settings, 0.01, request)["error"]
    desk.configure('[models."openai:m"]\napi_key_env = "ABSENT_KEY"')
    assert "ABSENT_KEY is not set" in answer(desk.folder, None, settings, 300, request)["error"]


def test_a_harness_that_cannot_run_is_refused_before_any_rollout(tmp_path, server, desk, monkeypatch):
    repo = project(tmp_path, {"desk/harness.toml": ""})
    monkeypatch.chdir(repo.root)
    assert "No model is named" in desk.cli("nightly", code=2)
    assert not server.requests
