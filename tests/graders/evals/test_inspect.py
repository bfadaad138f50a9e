"""Tasks that the real Inspect runs, with a scripted model."""

import json

import pytest

from tests.graders.evals.suites import PROMPT, QUESTIONS, SuiteProject, answer, outside
from tests.model_server import Fail, ModelServer, Say, call

pytestmark = pytest.mark.slow

MODEL = "openai-api/local/desk"
SIMPLE = """
from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import exact
from inspect_ai.solver import generate, system_message

@task
def desk():
    solver = [system_message("prompt.md"), generate()]
    samples = json_dataset("questions.jsonl", shuffle=True, auto_id=True)
    return Task(dataset=samples, solver=solver, scorer=exact())
"""
KINDS = """
from inspect_ai import Task, task
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.scorer import Score, accuracy, choice, includes, model_graded_qa, scorer
from inspect_ai.solver import generate, multiple_choice, system_message, use_tools
from inspect_ai.tool import ToolError, tool

@tool
def stock():
    async def execute(item: str):
        '''Counts what is left.

        Args:
            item: What to count.
        '''
        raise ToolError(f"{item} is unknown")
    return execute

@scorer(metrics=[accuracy()])
def brevity():
    async def score(state, target):
        if state.input_text == "unscorable":
            raise ValueError("cannot tell")
        return Score(value=0.25, explanation="Too wordy.")
    return score

@task
def graded():
    samples = [Sample(text, target=["fine", "ok"]) for text in ("tools", "refused", "too long", "unscorable")]
    solver = [system_message("prompt.md"), use_tools(stock()), generate(cache=True)]
    scorers = [includes(), brevity(), model_graded_qa(partial_credit=True)]
    return Task(dataset=samples, solver=solver, scorer=scorers, epochs=3)

@task
def quiz():
    samples = MemoryDataset([Sample("Capital of Peru?", id="peru", choices=["Quito", "Lima"], target="B")])
    samples.shuffle_choices()
    return Task(dataset=samples, solver=multiple_choice(), scorer=choice())
"""


def script(body):
    last = body["messages"][-1]
    if "GRADE" in last["content"]:
        return "It is half right.\nGRADE: P"
    if "Peru" in last["content"]:
        return "ANSWER: " + last["content"].partition(") Lima")[0][-1]
    special = {
        "tools": call("stock", item="figs"),
        "refused": Fail(429),
        "too long": Fail(404, "No such model."),
    }
    return answer(body) if "about" in last["content"] else special.get(last["content"], "ok")


def with_total(body):
    said = script(body)
    said = Say(said) if isinstance(said, str) else said
    said.counts = {"total_tokens": 120}
    return said


@pytest.fixture(scope="module")
def server():
    with ModelServer(with_total) as running, pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOCAL_BASE_URL", running.openai_url)
        patch.setenv("LOCAL_API_KEY", "none")
        patch.setenv("VIRTUAL_ENV", str(outside("inspect")))
        patch.delenv("INSPECT_EVAL_MODEL", raising=False)
        yield running


@pytest.fixture(scope="module")
def served(tmp_path_factory, server):
    folder, files = tmp_path_factory.mktemp("kinds") / "project", {"tasks.py": KINDS, "prompt.md": PROMPT}
    with SuiteProject(folder, files, evals={"inspect": "tasks.py", "model": MODEL}).serving() as found:
        yield found


def test_every_scorer_counts_and_the_tool_calls_are_kept(served):
    done = served.run("tools")
    assert done.score == pytest.approx((1 + 0.25 + 0.5) / 3)
    assert done.feedback.startswith("Too wordy.\nIt is half right.")
    messages = done.reply["messages"]
    assert [message["role"] for message in messages] == ["system", "user", "assistant", "tool", "assistant"]
    assert messages[2]["tool_calls"][0]["function"] == {"name": "stock", "arguments": '{"item": "figs"}'}
    assert (messages[3]["content"], messages[3]["is_error"]) == ("figs is unknown", True)
    assert done.reply["usage"] == {"input_tokens": 200, "output_tokens": 40}  # without the grader's call


def test_a_repeat_asks_the_model_again_and_only_once(served, server):
    served.run("tools")
    before = len(server.requests)
    served.run("tools")
    assert len(server.requests) - before == 3


def test_shuffled_choices_are_one_case(served):
    case = served.case("quiz/peru")
    assert (case.input["choices"], case.expected, served.run(case).score) == (["Lima", "Quito"], "Lima", 1)


def test_only_the_agents_own_error_is_a_failure(served):
    assert "429" in served.run("refused").outage and "cannot tell" in served.run("unscorable").outage
    assert (done := served.run("too long")).score == 0 and "No such model" in done.feedback


def test_a_task_climbs_after_init(tmp_path, run, server):
    rows = "".join(json.dumps({"input": question, "target": "ok"}) + "\n" for question in QUESTIONS)
    suite = {"evals/desk.py": SIMPLE, "evals/questions.jsonl": rows}
    project = SuiteProject(tmp_path / "project", {"evals/prompt.md": PROMPT, **suite})
    run(project, "init")
    settings = project.root / "climber.toml"
    settings.write_text(settings.read_text().replace('# model = "openai/NAME"', f'model = "{MODEL}"'))
    [brief, *_] = project.climb(suite)
    assert brief["failures"][0]["messages"][0]["content"] == PROMPT
