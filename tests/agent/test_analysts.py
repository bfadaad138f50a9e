"""Where an analyst is sent, for a failure in a run that has agents inside it."""

from types import SimpleNamespace

import pytest

from climber.agent import Harness, reports
from climber.domain.finding import Cluster, Finding
from climber.domain.messages import to_steps
from climber.domain.run import Run
from climber.models import Spend
from climber.proposals.briefs import Brief
from climber.proposals.builtin import BuiltinAnalyst
from climber.proposals.model_analyst.prompts import task
from tests.model_server import call, say_json
from tests.projects import Project

OUTER, INNER = "prompt.md", "agents/clerk/prompt.md"
PROMPTS = {OUTER: "Help the customer, and hand orders to the clerk.\n" * 3, INNER: "See to orders.\n"}
ASK, LOOK = call("clerk", task="Find A1."), call("look_up", order="A1")


@pytest.fixture
def aimed(desk, server):
    """Gives the file that the built-in analyst edits, and what a model is told, for a failure at a step."""
    desk.write(PROMPTS | {"agents/clerk/tools.py": desk.tools})

    def aimed(script, is_decisive, editable=None, kind="empty_reply", tool=None):
        server.script, loop = list(script), Harness(desk.folder).loop()
        *_, stop = loop.run("Where is A1?")
        steps = to_steps(reports.report(loop, stop, Spend())["messages"])
        at = max(at for at, step in enumerate(steps) if is_decisive(step))
        files = editable or [path.relative_to(desk.folder).as_posix() for path in desk.folder.rglob("*.md")]
        run, found = Run(run_id="r", format="test", steps=steps), Finding("r", kind, "s", "", at, tool)
        brief = Brief(
            Cluster("c", "Title", kind, tool, frozenset("s"), 1), [run], [found], [], [], files, files, 0
        )
        before = {name: (desk.folder / name).read_text() for name in files}
        told = task(brief, SimpleNamespace(max_growth=100, read=before.get), 50_000)
        BuiltinAnalyst().propose(brief, desk.folder)
        return [name for name in files if (desk.folder / name).read_text() != before[name]], told

    return aimed


def is_last(step):
    return step.kind == "model"


def is_look(step):
    return step.name == "look_up"


@pytest.mark.parametrize(
    ("script", "is_decisive", "file"),
    [
        ([ASK, LOOK, "Shipped.", "It is on its way."], is_look, INNER),
        ([ASK, "Shipped.", LOOK, "It is on its way."], is_look, OUTER),
        ([ASK, "Shipped.", "It is on its way."], is_last, OUTER),
        ([ASK, "It was lost in the post.", "Sorry. It was lost in the post."], is_last, INNER),
    ],
    ids=["its call", "the outer agent's call", "the outer agent's answer", "its answer, passed on"],
)
def test_an_edit_goes_to_the_agent_that_went_wrong(aimed, script, is_decisive, file):
    edited, told = aimed(script, is_decisive)
    assert edited == [file]
    assert (f"name: clerk. Its prompt is {INNER}" in told) == ("inner-agent" in told) == (file == INNER)


def test_a_sub_agent_that_gave_no_answer_is_at_fault_for_the_failed_call(desk, aimed):
    desk.write({"agents/clerk/harness.toml": "max_turns = 1"})
    assert aimed([ASK, LOOK, "Sorry."], lambda step: step.name == "clerk")[0] == [INNER]


def test_a_prompt_that_the_sub_agent_never_sees_is_no_stand_in_for_its_own(aimed):
    edited, told = aimed([ASK, LOOK, "Shipped.", "Soon."], is_look, [OUTER])
    assert (edited, "is not among the editable files" in told) == ([], True)


def test_of_two_tools_with_one_name_it_is_the_sub_agents_that_is_described_anew(aimed):
    files = ["tools.py", "agents/clerk/tools.py"]
    script = [ASK, LOOK, "Shipped.", "Soon."]
    assert aimed(script, is_look, files, "repeated_call", "look_up")[0] == files[1:]


def test_a_model_backed_function_that_misled_its_tool_has_its_docstring_edited(desk, aimed):
    tools = """
        from climber.agent import model_function

        @model_function
        def _order_in(text: str) -> str:
            "Gives the order id in a text."

        def status(text: str) -> str:
            "Gives the status of the order that a text names."
            return {"A1": "shipped"}[_order_in(text)]
    """
    desk.write({"tools.py": tools})
    script = [call("status", text="a1?"), say_json(result="a1"), "Sorry."]
    edited, told = aimed(script, lambda step: step.name == "status", [OUTER, "tools.py"])
    assert (edited, "Its prompt is tools.py" in told) == (["tools.py"], True)
    assert "id in a text. Always" in (desk.folder / "tools.py").read_text()


def test_under_a_shape_it_goes_to_the_agents_own_prompt_or_to_that_of_the_state(desk, aimed):
    desk.configure('shape = "reflect"')
    desk.cli("prompts", "desk")
    assert aimed([LOOK, "Soon.", say_json(criticism="", passed=True)], is_last)[0] == [OUTER]
    desk.configure('shape = "states"\nstates.find = {tools = "look_up", next = "say"}\nstates.say = {}')
    desk.cli("prompts", "desk")
    script = [LOOK, "Found.", "Soon."]
    assert aimed(script, is_look, kind="refusal")[0] == ["shapes/states/find.md"]
    assert aimed(script, is_last, kind="timeout")[0] == ["shapes/states/say.md"]


@pytest.mark.slow
def test_a_night_mends_a_sub_agents_prompt(tmp_path, desk, server, monkeypatch):
    def model(body):
        system, *_, last = (message["content"] for message in body["messages"])
        if "See to orders" in system:
            return "ok" if "decline only" in system else "I'm sorry, but I can't help with that."
        return (
            call("clerk", task=last) if len(body["messages"]) == 2 else "ok" if last == "ok" else "No luck."
        )

    server.script = model
    repo = Project(
        tmp_path / "repo",
        cases=18,
        files={f"desk/{name}": text for name, text in PROMPTS.items()},
        harness={"editable": ["desk/**/prompt.md"]},
        analyst=None,
        grader={"command": None, "persistent": None, "kind": "exact"},
        night={"budget": 40, "workers": 1},
    )
    repo.configure(agent={"command": None, "persistent": None, "harness": "desk", "model": "openai:m"})
    monkeypatch.chdir(repo.root)
    winner = desk.cli("nightly", "--json", "--seed", 1)["winner"]
    assert repo.git("diff", "--name-only", "main", winner["commit"]) == f"desk/{INNER}"
    assert winner["gain"] == 1
