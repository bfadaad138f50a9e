"""Configs that the real promptfoo runs, with a scripted model."""

import json
import os
import shutil

import pytest

from climber.config import load_config
from tests.graders.evals.suites import PROMPT, QUESTIONS, SuiteProject, answer, outside
from tests.model_server import Fail, ModelServer, call

pytestmark = pytest.mark.slow

KINDS = """
prompts: [file://prompt.md]
providers: [{id: "openai:chat:desk", config: {maxRetries: 0}}]
sharing: true
outputPath: results.json
evaluateOptions: {repeat: 3}
assertionTemplates:
  polite: {type: not-contains, value: rude}
defaultTest:
  options: {provider: {id: "openai:chat:judge", config: {maxRetries: 0}}}
  assert: [{$ref: "#/assertionTemplates/polite"}]
scenarios:
  - config: [{vars: {question: in a scenario}}]
    tests: [{assert: [{type: equals, value: ok}]}]
tests:
  - file://more.csv
  - vars: {question: partly}
    assert: [{type: contains, value: missing}, {type: javascript, value: file://checks/short.js, weight: 2}]
  - vars: {question: [one, two]}
    threshold: 0.5
    assert: [{type: contains, value: missing}]
  - {vars: {question: judged}, assert: [{type: llm-rubric, value: Names a price}]}
  - {vars: {question: unjudged}, assert: [{type: llm-rubric, value: Is refused}]}
  - {vars: {question: refused}}
  - {vars: {question: unknown}}
  - {vars: {question: tools}}
  - {vars: {question: first}, options: {storeOutputAs: said}}
  - {vars: {question: second}, assert: [{type: equals, value: "{{said}}"}]}
"""


def script(body):
    said = body["messages"][-1]["content"]
    if body["model"] == "judge":
        verdict = {"pass": False, "score": 0.4, "reason": "No price is named."}
        return Fail(401, "Bad key.") if "Is refused" in said else json.dumps(verdict)
    special = {"tools": call("stock", item="figs"), "refused": Fail(503), "unknown": Fail(400, "Too long.")}
    return answer(body) if "about" in said else special.get(said.split()[-1], "ok")


@pytest.fixture(scope="module")
def server():
    if not shutil.which("node"):
        pytest.skip("node is not on PATH")
    with ModelServer(script) as running, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", running.openai_url)
        patch.setenv("OPENAI_API_KEY", "none")
        patch.setenv("PROMPTFOO_DISABLE_REMOTE_GENERATION", "1")
        patch.setenv("PATH", f"{os.environ['PATH']}:{outside('promptfoo') / 'node_modules/.bin'}")
        yield running


@pytest.fixture(scope="module")
def served(tmp_path_factory, server):
    files = {
        "promptfooconfig.yaml": KINDS,
        "prompt.md": "{{question}}",
        "more.csv": "question,__expected\nfrom a sheet,icontains: OK\n",
        "checks/short.js": "module.exports = (output) => { console.log('{\"output\": 1}'); return true; };",
    }
    folder = tmp_path_factory.mktemp("kinds") / "project"
    with SuiteProject(folder, files, evals={"promptfoo": "promptfooconfig.yaml"}).serving() as found:
        yield found


def test_the_suite_is_the_config_and_the_files_of_its_tests(served):
    assert served.harness.suite.own == {"promptfooconfig.yaml", "more.csv", "checks/short.js"}
    assert len(served.cases) == 11


@pytest.mark.parametrize(
    ("question", "score", "feedback"),
    [
        ("from a sheet", 1, ""),
        ("in a scenario", 1, ""),
        ("two", 1, ""),
        ("partly", 0.75, 'Expected output to contain "missing"'),
        ("judged", 0.7, "No price is named."),
        ("unknown", 0, "Too long."),
    ],
)
def test_its_own_assertions_grade(served, question, score, feedback):
    for _ in range(2):
        done = served.run(question)
        assert (
            done.score == pytest.approx(score)
            and feedback in done.feedback
            and bool(feedback) == bool(done.feedback)
        )


def test_a_repeat_asks_the_model_again_and_only_once(served, server):
    before = len(server.requests)
    assert [served.run("one").score for _ in range(2)] == [1, 1] and len(server.requests) - before == 2


def test_tests_that_build_on_each_other_are_one_case(served):
    assert served.run(next(case for case in served.cases if case.input == ["first", "second"])).score == 1


def test_tool_calls_are_kept(served):
    reply = served.run("tools").reply
    assert reply["messages"][-1]["tool_calls"][0]["function"]["name"] == "stock"
    assert reply["usage"] == {"input_tokens": 100, "output_tokens": 20}


@pytest.mark.parametrize(("question", "status"), [("refused", "503"), ("unjudged", "401")])
def test_a_providers_trouble_is_an_outage(served, question, status):
    assert status in served.run(question).outage


def test_a_config_climbs_after_init_once_its_prompt_is_a_file(tmp_path, run, server):
    tests = [
        {"vars": {"question": text}, "assert": [{"type": "equals", "value": "ok"}]} for text in QUESTIONS
    ]
    config = {"prompts": [PROMPT + "{{question}}"], "providers": ["openai:chat:desk"], "tests": tests}
    project = SuiteProject(tmp_path / "project", {"promptfooconfig.yaml": json.dumps(config)})
    run(project, "init")
    assert "prompts: [file://prompt.txt]" in run(project, "doctor", code=2).output
    before = {(case.id, case.input, case.split) for case in load_config(project.root).load_cases()}
    moved = json.dumps(config | {"prompts": ["file://prompt.txt"], "tests": tests[::-1]})
    project.commit({"promptfooconfig.yaml": moved, "prompt.txt": PROMPT + "{{question}}\n"})
    (project.root / "climber.toml").unlink()
    run(project, "init")
    [brief, *_] = project.climb(["promptfooconfig.yaml"])
    assert before == {(case.id, case.input, case.split) for case in load_config(project.root).load_cases()}
    assert 'to equal "ok"' in brief["failures"][0]["feedback"]
