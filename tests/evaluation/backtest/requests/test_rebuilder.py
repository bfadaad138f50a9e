import json
from contextlib import closing, contextmanager

import pytest

from climber.config import load_config
from climber.domain.candidate import File
from climber.domain.messages import to_steps
from climber.domain.run import Run, Step
from climber.errors import OutageError, SetupError
from climber.evaluation.backtest.requests import Rebuilder, RebuildError, recorded_reply
from climber.ingest import ingest
from climber.models import Models
from climber.repo import HarnessRepo, Snapshot
from climber.store import Store
from climber.store.runs import load_runs
from tests.model_server import ModelServer
from tests.projects import python

PROMPT = "You send parcels for the depot. Today is {day}.\n"
SYSTEM = {"role": "system", "content": PROMPT.format(day="Monday")}
USER, DONE = {"role": "user", "content": "Send both."}, {"role": "assistant", "content": "Done."}
RENDER = """
import json, os, sys
for line in sys.stdin:
    asked, text = json.loads(line), open("prompt.md").read()
    open(LOG, "a").write(os.getcwd() + "\\n")
    if "crash" in text or "busy" in text:
        sys.exit(75 if "busy" in text else "no such template")
    print(json.dumps({"level": "info", "msg": "rendering"}))
    tools = [{"name": "ship", "description": os.environ["CLIMBER_ROLLOUT"], "input_schema": {}}]
    system = 5 if "number" in text else text.upper() + asked["metadata"]["shop"]
    print(json.dumps({"system": system, "tools": tools}), flush=True)
"""


def asks(*ids):
    calls = [{"id": one, "function": {"name": "ship", "arguments": json.dumps({"n": one})}} for one in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(call_id):
    return {"role": "tool", "tool_call_id": call_id, "content": f"sent {call_id}"}


def run_of(*messages, **fields):
    return Run(format="plain", steps=to_steps(list(messages)), **fields)


def ingested(project, trace):
    project.write({"traces/one.json": json.dumps(trace)})
    ingest(["traces"], config := load_config(project.root), store := Store(config.state))
    with store.read() as connection:
        [run] = load_runs(connection, connection.execute("SELECT run_id FROM runs").fetchone())
    return run


@pytest.fixture
def depot(make):
    def made(files=None, **backtest):
        files = {"prompt.md": PROMPT, "tools.py": "def ship(n):\n    return n\n"} | (files or {})
        editable = [name for name in files if name != "render.py"]
        return make(files=files, harness={"editable": editable}, backtest={"model": "openai:m", **backtest})

    return made


@contextmanager
def rebuilding(project):
    """Gives the rebuilder, and a function from changed files to a version."""
    with closing(HarnessRepo(load_config(project.root))) as harness, closing(Rebuilder(harness)) as rebuilder:
        yield (
            rebuilder,
            lambda files: Snapshot(harness.base.commit, {name: File(files[name].encode()) for name in files}),
        )


def test_both_providers_get_parallel_calls_with_their_ids_and_results(depot, monkeypatch):
    reminder = {"role": "system", "content": "Be quick."}
    said = [
        SYSTEM,
        USER,
        asks("a", "b.1"),
        result("b.1"),
        result("a"),
        asks("a"),
        result("a"),
        reminder,
        DONE,
    ]
    run = run_of(*said)
    with rebuilding(project := depot()) as (rebuilder, version), ModelServer(["Hi", "Hi"]) as server:
        assert rebuilder.positions(run) == [2, 5, 8]
        assert [call.arguments for call in recorded_reply(run, 2).calls] == ['{"n": "a"}', '{"n": "b.1"}']
        assert rebuilder.request(version({}), run, 4) == rebuilder.request(version({}), run, 2)
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        for name in ("openai:m", "anthropic:m"):
            model = Models(load_config(project.root).settings).get(name)
            list(model.stream(rebuilder.request(version({}), run, 8)))
    chat, turns = (body["messages"] for body in server.requests)
    assert " ".join(m["role"] for m in chat) == "system user assistant tool tool assistant tool system"
    made = {
        c["id"]: json.loads(c["function"]["arguments"])["n"] for m in chat for c in m.get("tool_calls", [])
    }
    assert {m["tool_call_id"]: m["content"] for m in chat if m["role"] == "tool"} == {
        call_id: f"sent {n}" for call_id, n in made.items()
    }
    assert list(made) == ["a", "call_at_4", "call_at_6"]
    blocks = [[block.get("id") or block.get("tool_use_id") for block in turn["content"]] for turn in turns]
    assert blocks == [[None], ["a", "call_at_4"], ["a", "call_at_4"], ["call_at_6"], ["call_at_6", None]]


def test_an_edit_that_changes_no_request_is_untestable(depot):
    runs = [run_of(SYSTEM, USER, asks("a"), result("a"), DONE)]
    with rebuilding(depot()) as (rebuilder, version):
        assert "no tool" in rebuilder.untestable(version({"tools.py": "def ship(n):\n    return 0\n"}), runs)
        assert "`city`" in rebuilder.untestable(version({"prompt.md": PROMPT + "{city}"}), runs)
        assert rebuilder.untestable(version({"prompt.md": PROMPT + "Be kind."}), runs) is None


def test_each_run_that_cannot_be_rebuilt_has_a_reason(depot):
    reasons = {
        "no system prompt": run_of(USER, DONE),
        "no text of an editable file": run_of({"role": "system", "content": "You write poems."}, USER, DONE),
        "an image": run_of(SYSTEM, {"role": "user", "content": [{"type": "image_url"}]}, DONE),
        "no reply": run_of(SYSTEM, USER),
        "does not hold the messages": run_of(SYSTEM, DONE),
    }
    with rebuilding(depot()) as (rebuilder, version):
        assert [words for words, run in reasons.items() if words not in rebuilder.obstacle(run)] == []
        unanswered = run_of(SYSTEM, USER, asks("a"), USER, DONE)
        assert rebuilder.positions(unanswered) == [2]
        with pytest.raises(RebuildError, match="lacks the result"):
            rebuilder.request(version({}), unanswered, 5)


def test_the_recorded_temperature_and_reply_schema_are_asked_for_again(depot):
    schema = {"type": "object", "properties": {}}
    shape = {"type": "json_schema", "json_schema": {"name": "r", "strict": True, "schema": schema}}
    body = {"messages": [SYSTEM, USER], "temperature": 0, "response_format": shape}
    run = ingested(project := depot(), {"request": body, "response": {"choices": [{"message": DONE}]}})
    with rebuilding(project) as (rebuilder, version):
        request = rebuilder.request(version({}), run, 2)
    assert (request.temperature, request.schema) == (0, schema)


def test_git_history_shows_what_an_older_run_was_sent(depot):
    project = depot()
    project.commit({"prompt.md": "Date: {day}. Something else altogether.\n"})
    with rebuilding(project) as (rebuilder, version):
        run = run_of(SYSTEM, USER, DONE)
        assert rebuilder.request(version({}), run, 2).system == "Date: Monday. Something else altogether.\n"
        assert rebuilder.provenance(run, 2).files == {"prompt.md": "older"}


@pytest.mark.parametrize(("setting", "words"), [("prompt", "does not hold"), ("tools", "holds no tool")])
def test_a_named_file_must_hold_what_it_is_named_for(depot, setting, words):
    project = depot(**{setting: "lost.md" if setting == "prompt" else "tools.py"})
    with pytest.raises(SetupError, match=words), rebuilding(project):
        pass


def test_an_agent_that_took_over_has_its_own_prompt_and_a_sub_agent_its_own_conversation(depot):
    steps = [
        Step("system", output="You sort requests."),
        Step("user", output="Send it."),
        Step("model", agent="sorter"),
        Step("tool", "transfer_to_depot", "{}", "ok", parent=2),
        Step("system", output=SYSTEM["content"]),
        Step("model", agent="depot", parent=3),
        Step("tool", "ask_clerk", "{}", "Shelf 4.", parent=5),
        Step("system", output=PROMPT.format(day="Friday"), parent=6),
        Step("user", output="Where is it?", parent=6),
        Step("model", output="Shelf 4.", agent="clerk", parent=6),
        Step("model", output="Sent.", agent="depot", parent=3),
    ]
    run = Run(format="plain", steps=steps)
    with rebuilding(depot()) as (rebuilder, version):
        assert rebuilder.positions(run) == [5, 9, 10]
        inner, outer = (rebuilder.request(version({}), run, at) for at in (9, 10))
    assert ("Friday" in inner.system, [m.text for m in inner.messages]) == (True, ["Where is it?"])
    assert outer.system == SYSTEM["content"]
    assert [m.text for m in outer.messages] == ["Send it.", "", "ok", "", "Shelf 4."]


def test_spans_keep_what_each_call_was_sent(depot):
    def span(number, tool, *messages):
        fields = {
            "openinference.span.kind": "LLM",
            "llm.tools.0.tool.json_schema": json.dumps({"name": tool}),
        }
        for kind, said in (("input", messages[:-1]), ("output", messages[-1:])):
            for n, message in enumerate(said):
                fields |= {f"llm.{kind}_messages.{n}.message.{key}": text for key, text in message.items()}
        times = {"start_time": 1.7e9 + 2 * number, "end_time": 1.7e9 + 2 * number + 1}
        return {
            "trace_id": "a" * 32,
            "span_id": f"{number:016}",
            "name": "llm",
            "attributes": fields,
            **times,
        }

    planner = [{"role": "system", "content": "You plan."}, {"role": "user", "content": "Plan it."}]
    spans = [
        span(1, "think", *planner, {"role": "assistant", "content": "A plan."}),
        span(2, "ship", SYSTEM, USER, DONE),
    ]
    run = ingested(project := depot(), spans)
    with rebuilding(project) as (rebuilder, version):
        request = rebuilder.request(version({}), run, *rebuilder.positions(run))
    assert (request.system, [m.text for m in request.messages]) == (SYSTEM["content"], [USER["content"]])
    assert [tool.name for tool in request.tools] == ["ship"]


@pytest.mark.parametrize("persistent", [False, True])
def test_render_builds_each_version_in_its_own_copy(depot, tmp_path, persistent):
    script = f"LOG = {str(tmp_path / 'log')!r}{RENDER}"
    project = depot({"render.py": script}, render=python("render.py"), render_persistent=persistent)
    run = run_of(USER, asks("a"), result("a"), DONE, metadata={"shop": "X"})
    with rebuilding(project) as (rebuilder, version):
        assert rebuilder.positions(run) == [1, 3]
        request = rebuilder.request(version({"prompt.md": "new "}), run, 3)
        assert (request.system, request.tools[0].description, len(request.messages)) == ("NEW X", "1", 3)
        assert rebuilder.untestable(version({"tools.py": ""}), [run])
        folders = (tmp_path / "log").read_text().split()
        assert len(set(folders)) == len(folders) == 3 and str(project.root) not in folders
        for text, words in (("crash", "no such template"), ("number", '"system" as text')):
            with pytest.raises(RebuildError, match=words):
                rebuilder.request(version({"prompt.md": text}), run, 3)
        with pytest.raises(OutageError):
            rebuilder.request(version({"prompt.md": "busy"}), run, 3)
