"""What holds for every shape, and for a sub-agent of any shape."""

import json
import re
import signal
from pathlib import Path

import msgspec
import pytest

from climber.agent import Grade, Harness, Reply, Result, Stop, ToolCall, Veto, replace
from climber.agent.host import answer
from climber.agent.state import LoopState
from climber.config import Settings
from climber.graders import tool_calls
from tests.model_server import Fail, Say, call, say_json

TASK = "Refund A1."
STATES = """
[states.check]
tools = ["look_up"]
next = ["pay", "end"]
[states.pay]
tools = ["refund"]
"""
ROLES = {
    "react": set(),
    "plan": {"planner", "executor"},
    "reflect": {"author", "critic"},
    "tree": {"branch 1", "branch 2", "scorer", "trunk"},
    "debate": {"solver", "skeptic", "judge"},
    "states": {"check", "pay"},
    "sub-agent": {"clerk"},
    "sub-agent that plans": {"clerk", "clerk/planner", "clerk/executor"},
}


def model(body):
    """Looks the order up, refunds it and says so, as far as its tools and its instructions let it."""
    system, messages = body["messages"][0]["content"], body["messages"][1:]
    last, said = messages[-1]["content"], json.dumps(messages)
    if '"steps"' in system:
        return say_json(steps=["Look it up.", "Pay it back."])
    if '"passed"' in system:
        return say_json(criticism="Name the order.", passed="A1 is refunded" in last)
    if '"scores"' in system:
        return say_json(reasons="The first acts.", scores=[9, 1])
    if "already-tried" in last:
        return "I would rather not."
    offered = [tool["function"]["name"] for tool in body.get("tools", [])]
    made = [each["function"]["name"] for message in messages for each in message.get("tool_calls") or []]
    for name in ("clerk", "look_up", "refund"):
        is_early = name == "refund" and "Step 1:" in said and "Step 2:" not in said
        if name in offered and name not in made and not is_early:
            return call(name, task=TASK) if name == "clerk" else call(name, order="A1")
    if re.search("NEXT STATE: NAME", said) and "refund" not in made:
        return "It can be paid back.\nNEXT STATE: pay"
    return "A1 is refunded." if "Name the order" in said else "Refunded."


@pytest.fixture(params=ROLES)
def shaped(request, desk, server):
    """`desk.settle(own, top)` sets it up, with settings for the tools' harness and for the run."""
    server.script, desk.kind = model, request.param
    home = "agents/clerk/" if desk.kind.startswith("sub-agent") else ""
    shape = {"sub-agent": "react", "sub-agent that plans": "plan"}.get(desk.kind, desk.kind)
    if home:
        desk.write({"tools.py": "", f"{home}prompt.md": "See to orders.", f"{home}tools.py": desk.tools})
    desk.write({f"{home}shapes/states/{name}.md": f"Now {name}." for name in ("check", "pay")})

    def settle(own="", top=""):
        own = f'shape = "{shape}"\nread_only = "look_up"\ntree.width = 2\n{own}\n'
        desk.configure(top if home else f"{own}{top}\n{STATES}")
        desk.write({f"{home}harness.toml": own} if home else {})

    desk.settle, desk.home = settle, home
    settle()
    return desk


def start(desk, *options, code=0):
    return desk.cli("run", "desk", TASK, "--json", *options, code=code)


def refunds(desk):
    return desk.calls().count("refund A1")


@pytest.mark.slow
def test_it_acts_once_and_its_trace_ingests_and_replays_with_its_structure(shaped, server):
    done = start(shaped)
    assert (done["stop_reason"], refunds(shaped)) == ("done", 1)
    assert done["output"] in ("Refunded.", "A1 is refunded.")
    assert (done["turns"], done["usage"]["input_tokens"]) == (
        len(server.requests),
        100 * len(server.requests),
    )
    assert shaped.sql("SELECT input, output FROM runs") == [(TASK, done["output"])]
    query = "SELECT position, parent, kind, name, agent, output FROM steps ORDER BY position"
    steps = [tuple(row.values()) for row in shaped.cli("sql", query, "--json")]
    assert {agent for *_, agent, _ in steps} - {None, "desk"} == ROLES[shaped.kind]
    made = [name for _, _, kind, name, *_ in steps if kind == "tool" and name != "clerk"]
    assert made == [line.split()[0] for line in shaped.calls()]
    for position, parent, kind, _, agent, _ in steps:
        if kind == "tool":
            assert steps[parent][2:5:2] == ("model", agent)
        elif agent in ROLES[shaped.kind]:
            assert parent < position
            assert steps[parent][2:4] == (("tool", "clerk") if agent == "clerk" else ("user", None))
    shaped.cli("analyze")
    assert shaped.cli("sql", "SELECT kind FROM findings", "--json") == []
    needed = [{"name": name} for name in ["look_up", "refund"] + ["clerk"] * bool(shaped.home)]
    assert tool_calls.grade(json.loads(Path(done["trace"]).read_text()) | {"expected": needed}) == (1, "")

    asked = len(server.requests)
    assert shaped.cli("replay", done["id"], "--json")["same"]
    (shaped.root / f".climber/runs/{done['id']}.json").unlink()
    assert shaped.cli("replay", done["id"], "--harness", "desk", "--json")["same"]
    assert len(server.requests) == asked


@pytest.mark.slow
def test_it_stops_after_any_number_of_turns_and_goes_on_as_one_run(shaped, server):
    whole = shaped.steps(TASK)[-1].turns
    (shaped.root / "calls.log").unlink()
    server.requests.clear()
    run = start(shaped, "--max-turns", 1, code=1)
    for turns in range(1, whole):
        assert (run["stop_reason"], run["turns"], len(server.requests)) == ("max_turns", turns, turns)
        if turns in (2, whole - 1):
            shaped.cli("ingest")
        run = shaped.resume(run, "--max-turns", turns + 1, code=int(turns + 1 < whole))
    assert (run["stop_reason"], len(server.requests), refunds(shaped)) == ("done", whole, 1)
    assert shaped.sql("SELECT stop_reason FROM runs") == [("done",)]


@pytest.mark.parametrize(
    ("reason", "top", "trouble"),
    [
        ("max_tokens", "max_tokens = 40_000", Say("Long.", usage=(39_000, 1, 0), calls=[("none", {})])),
        ("max_tokens", "", Say("Cut", ending="cut_off")),
        (
            "max_cost",
            'max_cost = 1.0\nmodels."openai:m" = {input_price = 1, output_price = 1}',
            Say("Dear.", usage=(999_999, 1, 0), calls=[("none", {})]),
        ),
        ("error", "", Fail(401)),
        ("timeout", "timeout = 0.3", Say("Sl", ending="stall")),
    ],
    ids=["tokens", "cut off", "dollars", "provider", "time"],
)
def test_it_stops_for_the_same_reasons(shaped, server, reason, top, trouble):
    shaped.settle(top=top)
    server.script = lambda body: trouble if len(server.requests) == 2 else model(body)
    stop = shaped.steps(TASK)[-1]
    assert (stop.reason, len(server.requests) <= 2) == (reason, True)


def test_ctrl_c_in_a_tool_cancels_it_and_that_call_is_not_made_again(shaped, server):
    interrupted = shaped.tools.replace('return "refunded"', "raise KeyboardInterrupt")
    shaped.write({f"{shaped.home}tools.py": interrupted})
    run = start(shaped, code=130)
    assert (run["stop_reason"], refunds(shaped)) == ("cancelled", 1)
    assert (shaped.resume(run)["stop_reason"], refunds(shaped)) == ("done", 1)
    assert "may or may not have taken effect" in json.dumps(server.requests)


def test_another_thread_can_cancel_it(shaped, server):
    harness = Harness(shaped.folder)
    models = harness.models()
    server.script = lambda body: (len(server.requests) == 2 and models.cancel()) or model(body)
    *_, stop = harness.loop(models=models).run(TASK)
    assert (stop.reason, len(server.requests)) == ("cancelled", 2)


def test_an_approval_reaches_the_person_and_is_asked_once(shaped, server):
    shaped.settle('needs_approval = "refund"')
    run = start(shaped, code=1)
    assert (run["stop_reason"], run["call"]["name"], refunds(shaped)) == ("paused", "refund", 0)
    done = shaped.resume(run, "--approve")
    assert (done["stop_reason"], done["turns"], refunds(shaped)) == ("done", len(server.requests), 1)
    assert "turned this call down. Too late." in "".join(
        shaped.results(TASK, person=lambda _: Grade(False, "Too late."))
    )
    assert refunds(shaped) == 1


def test_the_outer_hooks_see_every_call_and_every_step_that_is_yielded(shaped):
    seen = []

    def hook(step):
        seen.append(type(step))
        if isinstance(step, ToolCall) and step.name == "refund":
            raise Veto("No refunds today.")
        return replace(step, text="hidden") if isinstance(step, Result) and step.text == "shipped" else None

    loop = Harness(shaped.folder).loop()
    loop.hooks = [hook]
    steps = list(loop.run(TASK))
    results = {step.text for step in steps if isinstance(step, Result)}
    assert (refunds(shaped), {"hidden", "Not run: No refunds today."} <= results) == (0, True)
    assert [kind for kind in seen if kind is not ToolCall] == [
        type(s) for s in steps if type(s) is not ToolCall
    ]
    assert not any(step.text.startswith("{") for step in steps if isinstance(step, Reply))
    assert seen.count(Stop) == 1


def test_after_a_kill_at_any_moment_no_call_is_repeated(shaped, server):
    harness, moments = Harness(shaped.folder), {}
    loop = harness.loop(models=(models := harness.models()))
    loop.save = lambda: moments.setdefault(msgspec.json.encode(loop.state), shaped.calls())
    *_, whole = loop.run(TASK)
    calls = shaped.calls()
    for saved, before in moments.items():
        (shaped.root / "calls.log").write_text("".join(f"{line}\n" for line in before))
        server.requests.clear()
        again = harness.loop(models=models)
        again.state = msgspec.json.decode(saved, type=LoopState)
        turns, was_running = again.turns, again.state.innermost.running
        *_, stop = again.run(TASK)
        assert (stop, turns + len(server.requests)) == (whole, whole.turns)
        assert len(shaped.calls()) == len(calls) - was_running


@pytest.mark.parametrize("shaped", ["plan", "reflect", "tree", "debate", "states"], indirect=True)
def test_a_second_try_after_verification_is_warned_of_what_the_first_did(shaped, server):
    shaped.settle(top='verify = {kind = "contains", expected = "never", attempts = 2}')
    run = start(shaped, code=1)
    assert (run["stop_reason"], run["outcome"], refunds(shaped)) == ("done", "fail", 1)
    assert "This call was already made in this run, with the result: refunded" in json.dumps(server.requests)
    assert "did not pass its check" in json.dumps(server.requests[-1])


def test_a_later_turn_of_a_conversation_knows_the_earlier_ones(shaped, server):
    first = answer(shaped.folder, None, Settings(), 300, {"input": TASK, "seed": 1})
    messages, asked = [*first["messages"][1:], {"role": "user", "content": "And A2?"}], len(server.requests)
    request = {"input": "And A2?", "seed": 1, "turn": 2, "messages": messages}
    second = answer(shaped.folder, None, Settings(), 300, request)
    assert (second["stop_reason"], second["messages"][1 : len(messages) + 1]) == ("done", messages)
    told = json.dumps(server.requests[asked])
    assert all(
        words in told for words in (TASK, first["output"], "And A2?", "clerk" if shaped.home else "shipped")
    )


@pytest.mark.slow
@pytest.mark.parametrize("shaped", ["tree", "sub-agent that plans"], indirect=True)
def test_a_process_that_is_killed_in_a_tool_resumes(shaped, climber):
    killing = shaped.tools.replace('return "refunded"', "import os; os.kill(os.getpid(), 9)")
    shaped.write({f"{shaped.home}tools.py": killing})
    climber("run", "desk", TASK, "--id", "x", cwd=shaped.root, code=-signal.SIGKILL)
    assert (start(shaped, "--id", "x")["stop_reason"], refunds(shaped)) == ("done", 1)
