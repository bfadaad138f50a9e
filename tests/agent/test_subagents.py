"""What tests/agent/shapes/test_contract.py does not already hold of a sub-agent."""

import json
from pathlib import Path

import pytest

from climber.agent import Grade, Harness
from climber.domain.messages import to_steps
from climber.domain.run import Run
from climber.errors import SetupError
from climber.evaluation.backtest.requests.conversation import recorded_request, reply_positions
from tests.model_server import Say, call

ASK, REFUND = call("clerk", task="Pay A1 back."), call("refund", order="A1")


@pytest.fixture
def desk(desk):
    desk.write(
        {"tools.py": "", "agents/clerk/prompt.md": "See to orders.", "agents/clerk/tools.py": desk.tools}
    )
    return desk


def test_it_has_its_own_prompt_model_hooks_and_description(desk, server):
    hook = """
        from climber.agent import Reply, replace
        def sign(reply: Reply):
            return replace(reply, text=reply.text + " The clerk.")
    """
    own = {"harness.toml": 'model = "anthropic:small"', "description.md": "Handles money.", "hooks.py": hook}
    desk.write({f"agents/clerk/{name}": text for name, text in own.items()})
    server.script = [call("clerk"), ASK, "Paid.", "All done."]
    invalid, result = desk.results()
    assert "task: Field required" in invalid and result == "Paid. The clerk."
    outer, _, inner, _ = server.requests
    assert outer["tools"][0]["function"]["description"] == "Handles money."
    assert (inner["model"], len(inner["messages"])) == ("small", 1)
    assert "See to orders." in str(inner["system"]) and "Where is" not in str(inner)


@pytest.mark.parametrize(
    ("limit", "reply"),
    [
        ("max_turns = 1", REFUND),
        ("max_tokens = 9000", Say(calls=REFUND.calls, usage=(8000, 1, 0))),
    ],
)
def test_a_limit_of_its_own_ends_only_the_call_and_tells_what_it_did(desk, server, limit, reply):
    desk.write({"agents/clerk/harness.toml": limit})
    server.script = [ASK, reply, "Partly done."]
    result = desk.results()[-1]
    assert "reached a limit of its own" in result and 'refund({"order": "A1"}) -> refunded' in result


@pytest.mark.parametrize(
    ("check", "reply"),
    [
        ("", Say("At length", ending="cut_off")),
        ('verify = {kind = "rubric", model = "openai:judge"}', Say("Paid.", usage=(8900, 1, 0))),
    ],
)
def test_its_own_tokens_also_limit_its_reply_and_its_grader(desk, server, check, reply):
    desk.write({"agents/clerk/harness.toml": f"max_tokens = 9000\n{check}"})
    server.script = [ASK, reply, "Partly done."]
    assert "reached a limit of its own" in desk.results()[-1]
    assert len(server.requests) == 3


def test_a_larger_cap_of_its_own_does_not_stop_a_run_with_a_smaller_one(desk, server):
    desk.write({"agents/clerk/harness.toml": "max_tokens = 40000"})
    server.script = [ASK, "Paid.", "Done."]
    assert desk.run("--max-tokens", 8000)["output"] == "Done."


def test_its_own_caps_hold_across_a_resume(desk, server):
    desk.write({"agents/clerk/harness.toml": 'max_tokens = 9000\nneeds_approval = "refund"'})
    server.script = [ASK, Say(calls=REFUND.calls, usage=(8000, 1, 0)), "Partly done."]
    assert desk.resume(desk.run(code=1), "--approve")["output"] == "Partly done."
    assert "reached a limit of its own" in server.requests[-1]["messages"][-1]["content"]


def test_its_own_time_holds_across_a_resume(desk, server):
    desk.write({"agents/clerk/harness.toml": 'timeout = 600\nneeds_approval = "refund"'})
    server.script = [ASK, REFUND, "Too late."]
    loop = Harness(desk.folder).loop()
    assert list(loop.run("Go."))[-1].reason == "paused"
    assert 0 < loop.state.innermost.seconds < 600
    loop.state.innermost.seconds, loop.person = 600, lambda _: Grade(True)
    assert (list(loop.run("Go."))[-1].output, desk.calls()) == ("Too late.", [])


@pytest.mark.parametrize(("asks", "home"), [("clerk", ""), ("refund", "agents/clerk")])
def test_a_correction_is_kept_for_the_agent_that_asked(desk, server, asks, home):
    desk.configure(f'shape = "reflect"\nneeds_approval = {["clerk"] * (asks == "clerk")}')
    desk.write({"agents/clerk/harness.toml": 'shape = "reflect"\nneeds_approval = "refund"'})
    server.script = [ASK, REFUND]
    desk.resume(desk.run(code=1), "--reject", "Offer a return.", "--remember", "--max-turns", 1, code=1)
    assert list(desk.folder.rglob("memory.md")) == [desk.folder / home / "memory.md"]


def test_its_own_time_out_ends_a_tool_that_hangs_two_levels_down(desk, server):
    hanging = "import time\ndef wait():\n    time.sleep(60)"
    desk.write({"agents/clerk/harness.toml": "timeout = 1", "agents/clerk/agents/aide/prompt.md": "Wait."})
    desk.write({"agents/clerk/agents/aide/tools.py": hanging})
    calls = {"Help the customer.": ASK, "See to orders.": call("aide", task="Go."), "Wait.": call("wait")}
    server.script = lambda body: "Sorry." if body["messages"][2:] else calls[body["messages"][0]["content"]]
    assert "clerk reached a limit of its own" in desk.results()[-1]


def test_its_check_is_its_own_and_replays(desk, server):
    desk.write({"agents/clerk/harness.toml": 'verify = {kind = "contains", expected = "A1", attempts = 2}'})
    server.script = [ASK, "Paid.", "Paid A1.", ASK, "No.", "Never.", "Half done."]
    run = desk.run()
    passed, failed = (
        message["content"] for message in server.requests[-1]["messages"] if message["role"] == "tool"
    )
    assert (passed, "failed its check" in failed, run["outcome"]) == ("Paid A1.", True, "unknown")
    assert desk.cli("replay", run["id"], "--json")["same"]


def test_a_person_can_approve_the_hand_over_and_grade_its_answer(desk, server):
    desk.configure('needs_approval = "clerk"')
    desk.write({"agents/clerk/harness.toml": 'verify.kind = "person"'})
    server.script = [ASK, "Paid.", "Done."]
    run = desk.resume(desk.run(code=1), "--approve", code=1)
    assert "grade the answer" in run["error"]
    assert desk.resume(run, "--approve")["output"] == "Done."


def test_each_harness_imports_its_own_modules_even_late(desk, server):
    for home in ("", "agents/clerk/"):
        late = "def who():\n    import helper\n    helper.calls += 1\n    return helper.NAME, helper.calls"
        desk.write({f"{home}tools.py": late, f"{home}helper.py": f"NAME = '{home}'\ncalls = 0"})
    server.script = [call("who"), ASK, call("who"), "Me.", call("who"), "Done."]
    assert desk.results() == ['["", 1]', '["agents/clerk/", 1]', "Me.", '["", 2]']


def test_depth_is_limited_even_through_a_link(desk):
    desk.write({"agents/clerk/agents/aide/prompt.md": "Help.", "agents/library/code.py": ""})
    assert list(Harness(desk.folder).agents["clerk"].agents) == ["aide"]
    with pytest.raises(SetupError, match="agents/aide is nested too deep"):
        Harness(desk.folder, max_depth=1)
    (desk.folder / "agents/again").symlink_to(desk.folder)
    with pytest.raises(SetupError, match="nested too deep"):
        Harness(desk.folder, max_depth=5)


@pytest.mark.parametrize(
    ("files", "error"),
    [
        ({"tools.py": "def clerk(): ..."}, 'two tools called "clerk"'),
        ({"agents/my clerk/prompt.md": ""}, "agents/my clerk cannot be a tool"),
        ({"agents/aide/harness.toml": ""}, "aide is not a harness: it has no prompt.md"),
        ({"harness.toml": 'model = "openai:m"\nread_only = "clerk"'}, "read-only once all of its tools are"),
        ({"agents/clerk/harness.toml": "max_cost = 1.0"}, "the price of openai:m is not known"),
    ],
)
def test_a_fault_is_named_before_the_run_starts(desk, files, error):
    desk.write(files)
    with pytest.raises(SetupError, match=error):
        Harness(desk.folder).loop()


def test_a_backtest_rebuilds_what_each_agent_was_sent(desk, server):
    server.script = [ASK, REFUND, "Paid.", "Done."]
    trace = json.loads(Path(desk.run()["trace"]).read_text())
    run = Run(format="plain", steps=to_steps(trace["messages"]), tools=trace["tools"])
    for position, sent in zip(reply_positions(run), server.requests, strict=True):
        system, messages, tools, *_ = recorded_request(run, position)
        assert [*system, *(m.text for m in messages)] == [m["content"] or "" for m in sent["messages"]]
        assert list(tools) == [tool["function"]["name"] for tool in sent["tools"]]
