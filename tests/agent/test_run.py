"""`climber run`, against a scripted server."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from climber.agent import runs
from climber.agent.unattended import run_unattended
from climber.config import load_config
from climber.errors import ClimberError
from climber.processes import Children
from tests.model_server import Fail, Say, call, streamed

LOOK, REFUND = call("look_up", order="A1"), call("refund", order="A1")
RUN = [sys.executable, "-m", "climber", "run", "desk", "Where is A1?"]


def last_told(server):
    return server.requests[-1]["messages"][-1]["content"]


def test_a_run_needs_no_settings_and_leaves_a_trace(desk, server):
    (desk.folder / "harness.toml").unlink()
    server.script = [LOOK, "It has shipped."]
    done = desk.run("--model", "openai:x", "--max-turns", 5)
    assert (done["output"], done["stop_reason"], done["turns"]) == ("It has shipped.", "done", 2)
    assert len(server.requests[0]["tools"]) == 2
    assert desk.sql("SELECT source_id, input, output, outcome, input_tokens FROM runs") == [
        (done["id"], "Where is A1?", "It has shipped.", "unknown", 200)
    ]
    assert desk.sql("SELECT name, output FROM steps WHERE kind = 'tool'") == [("look_up", "shipped")]


def test_git_sees_nothing_of_a_run_and_all_of_the_users_files(desk, server):
    (desk.root / "traces").mkdir()
    (desk.root / "traces/mine.jsonl").write_text("{}")
    subprocess.run(["git", "init", "-q"], check=True)
    server.script = ["Hello."]
    desk.run()
    seen = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], text=True).split()
    assert seen == ["desk/harness.toml", "desk/prompt.md", "desk/tools.py", "traces/mine.jsonl"]


def test_a_run_at_its_limit_goes_on_with_a_higher_one_and_stays_one_run(desk, server):
    server.script = [LOOK, "Shipped."]
    stopped = desk.run("--max-turns", 1, code=1)
    assert desk.sql("SELECT stop_reason FROM runs") == [("max_turns",)]
    done = desk.resume(stopped, "--max-turns", 2)
    assert (done["turns"], done["usage"]["input_tokens"], desk.calls()) == (2, 200, ["look_up A1"])
    assert desk.sql("SELECT stop_reason FROM runs") == [("done",)]
    assert desk.resume(stopped) == done


def test_caps_on_tokens_and_dollars_hold_across_a_resume(desk, server):
    desk.configure('[models."openai:m"]\ninput_price = 10\noutput_price = 0')
    server.script = lambda _: Say(calls=LOOK.calls, usage=(1000, 10, 0))
    stopped = desk.run("--max-tokens", 5000, code=1)
    assert stopped["stop_reason"] == "max_tokens" and 0 < sum(stopped["usage"].values()) <= 5000
    assert desk.resume(stopped, code=1)["turns"] == stopped["turns"]
    stopped = desk.run("--max-cost", 0.05, code=1)
    assert stopped["stop_reason"] == "max_cost" and 0 < stopped["cost_usd"] <= 0.05


def test_the_time_limit_ends_a_tool_that_hangs(desk, server):
    desk.write({"tools.py": "import time\ndef wait() -> None:\n    time.sleep(600)"})
    server.script = [call("wait"), "Sorry."]
    stopped = desk.run("--timeout", 2, code=1)
    assert stopped["stop_reason"] == "timeout"
    if stopped["turns"]:  # On a slow machine, the time may be up before the tool is called.
        desk.resume(stopped, "--timeout", 60)
        assert "may or may not" in last_told(server)


def test_an_outage_is_no_failure_and_a_bug_in_a_tool_is_one(desk, server):
    desk.write({"tools.py": "def look_up(order: str):\n    return odrer"})
    server.script = [Fail(401), LOOK]
    assert desk.run(code=1)["outcome"] == "unknown"
    crashed = desk.run(code=1)
    assert (crashed["stop_reason"], crashed["outcome"]) == ("error", "fail")
    assert crashed["error"] == "NameError: name 'odrer' is not defined (tools.py, line 2)"
    assert desk.sql("SELECT outcome FROM runs ORDER BY 1") == [("fail",), ("unknown",)]


def test_approval_pauses_and_each_decision_is_for_one_call(desk, server):
    desk.configure('needs_approval = "refund"')
    server.script = [Say(calls=[*LOOK.calls, *REFUND.calls, *REFUND.calls]), "Done.", "Hello."]
    paused = desk.run(code=1)
    assert (paused["stop_reason"], paused["call"]) == (
        "paused",
        {"name": "refund", "arguments": {"order": "A1"}},
    )
    assert desk.resume(paused, code=1) == paused
    assert desk.calls() == ["look_up A1"]
    assert desk.resume(paused, "--approve", code=1)["stop_reason"] == "paused"
    desk.resume(paused, "--reject", "Refund an order\nonly once.", "--remember")
    assert desk.calls() == ["look_up A1", "refund A1"]
    assert "only once" in last_told(server)
    assert "nothing to decide" in desk.cli("run", "--resume", paused["id"], "--approve", code=2)
    desk.run()
    assert "- Refund an order only once." in server.requests[-1]["messages"][0]["content"]


def test_an_approval_does_not_cover_a_call_that_has_changed_since(desk, server):
    desk.configure('needs_approval = "refund"')
    server.script = [REFUND]
    paused = desk.run(code=1)
    hook = """
        from climber.agent import ToolCall, replace
        def other(call: ToolCall):
            return replace(call, arguments='{"order": "A2"}')
    """
    desk.write({"hooks.py": hook})
    assert desk.resume(paused, "--approve", code=1)["call"]["arguments"] == {"order": "A2"}
    assert desk.calls() == []


def test_at_a_terminal_the_reply_streams_and_the_person_is_asked(desk, server):
    desk.configure('needs_approval = "refund"')
    server.script = [REFUND, REFUND, "All \x1b[2Jdone."]
    ours, theirs = pty.openpty()
    with (
        subprocess.Popen(RUN, stdin=theirs, stdout=theirs, stderr=theirs) as child,
        os.fdopen(ours, "r+b", 0) as screen,
    ):
        os.close(theirs)
        screen.write(b"n\nAsk for a reason first.\ny\ny\n")
        shown = b""
        while b"3 turns" not in shown:
            shown += screen.read(4096)
        assert child.wait(60) == 0
    assert shown.count(b"All \\x1b[2Jdone.") == 1
    assert (desk.calls(), (desk.folder / "memory.md").read_text()) == (
        ["refund A1"],
        "- Ask for a reason first.\n",
    )


def test_ctrl_c_in_mid_reply_saves_the_run(desk, server):
    server.script = [LOOK, Say("Well", ending="stall"), "Shipped."]
    with subprocess.Popen([*RUN, "--json"], stdout=subprocess.PIPE, stdin=subprocess.DEVNULL) as child:
        assert server.stalled.wait(60)
        child.send_signal(signal.SIGINT)
        stopped = json.loads(child.communicate(timeout=30)[0])
    assert (child.returncode, stopped["stop_reason"]) == (130, "cancelled")
    assert (desk.resume(stopped)["output"], desk.calls()) == ("Shipped.", ["look_up A1"])


def test_an_unattended_run_that_is_killed_repeats_no_call(desk, server):
    desk.write(
        {"tools.py": desk.tools + "\ndef die():\n    import os\n    _log('die')\n    os.kill(os.getpid(), 9)"}
    )
    server.script = [Say(calls=[*LOOK.calls, ("die", {}), *REFUND.calls]), "Done."]
    with closing(Children()) as children:
        options = {"run_id": "event-1", "root": desk.root, "children": children}
        with pytest.raises(ClimberError):
            run_unattended(desk.folder, "--help me", **options)
        done = run_unattended(desk.folder, "--help me", **options)
    assert (done["output"], desk.calls()) == ("Done.", ["look_up A1", "die", "refund A1"])
    assert "may or may not" in server.requests[-1]["messages"][-2]["content"]
    assert desk.cli("run", "desk", "-", "--id", "event-1", "--json", input="--help me\n") == done
    assert "another harness or task" in desk.cli("run", "desk", "Other", "--id", "event-1", code=2)


def test_two_processes_never_work_on_one_run(desk):
    with runs.claim(load_config(), "one"):
        assert "Another process" in desk.cli("run", "desk", "Hello", "--id", "one", code=1)


def test_examples_are_earlier_turns_and_are_not_in_the_trace(desk, server):
    desk.write({"examples.jsonl": '{"input": "Late!", "output": {"team": "post"}}\n'})
    server.script = ["Fine."]
    desk.run()
    sent = [(message["role"], message["content"]) for message in server.requests[0]["messages"][1:]]
    assert sent == [("user", "Late!"), ("assistant", '{"team": "post"}'), ("user", "Where is A1?")]
    assert desk.sql("SELECT kind FROM steps ORDER BY position") == [("system",), ("user",), ("model",)]


def test_files_are_read_however_they_were_saved(desk, server):
    (desk.folder / "prompt.md").write_bytes("Sei höflich.\r\nImmer.\r\n".encode("utf-16"))
    (desk.folder / "tools.py").write_bytes(b"\xef\xbb\xbffrom beside import tool\r\n__all__ = ['tool']\r\n")
    desk.write({"beside.py": "def tool():\n    return 1"})
    server.script = [call("tool"), "Gut."]
    desk.run()
    assert (server.requests[0]["messages"][0]["content"], last_told(server)) == ("Sei höflich.\nImmer.", "1")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"harness.toml": ""}, "No model is named"),
        ({"harness.toml": "model ="}, "not valid TOML"),
        ({"harness.toml": "max_turn = 3"}, 'Did you mean "max_turns"'),
        ({"harness.toml": "[verify]\nkind = 'exact'\nexpectd = 1"}, 'Did you mean "expected"'),
        ({"harness.toml": "model = 'openai:m'\n[verify]\nkind = 'exact'"}, "expected is missing"),
        ({"harness.toml": "model = 'openai:m'\nmax_cost = 1"}, "price of openai:m is not known"),
        ({"harness.toml": "needs_approval = ['refnd']"}, "The tools are: look_up, refund"),
        ({"tools.py": "def broken(:"}, "SyntaxError"),
        ({"tools.py": "\nimport absent_module"}, "'absent_module' (tools.py, line 2)"),
        ({"tools.py": "class Db: ...\ndef query(db: Db): ..."}, "query in "),
        ({"hooks.py": "def helper(text: str): ..."}, "a helper's name starts with _"),
        ({"examples.jsonl": '{"input": "a"}'}, "examples.jsonl:1"),
        ({"schema.json": '{"type": "objet"}'}, "not a JSON Schema"),
    ],
)
def test_a_wrong_harness_is_refused_with_the_cause(desk, server, files, words):
    desk.write(files)
    assert words in desk.cli("run", "desk", "Hello", code=2)
    assert not server.requests


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["nowhere", "Hello"], "no prompt.md"),
        (["desk"], "Give a harness and a task"),
        (["desk", "Hello", "--model", "gpt"], "should look like"),
        (["desk", "Hello", "--id", "../x"], "cannot be an id"),
        (["desk", "Hello", "--approve"], "--resume RUN"),
        (["--resume", "absent"], "no saved run"),
        (["--resume", "desk/prompt.md"], "not a run that"),
    ],
)
def test_wrong_usage_is_explained(desk, args, words):
    assert words in desk.cli("run", *args, code=2)


def test_the_starter_runs(desk, server):
    desk.cli("init", "--harness")
    assert load_config().settings.agent.harness == "harness"
    server.script = [call("find_order", order_id="A2"), call("cancel_order", order_id="A2")]
    said = desk.cli("run", "harness", "Cancel A2", "--model", "openai:m", code=1)
    assert "packing" in said and "--approve" in said


def test_a_signature_outlives_a_resume_a_hook_and_a_call_with_no_id(desk, server):
    signature = {"google": {"thought_signature": "c2ln"}}
    asked = {
        "id": "",
        "function": {"name": "look_up", "arguments": '{"order": "A1"}'},
        "extra_content": signature,
    }
    delta = {"reasoning_content": "Hm.", "tool_calls": [asked]}
    server.script = [streamed({"choices": [{"delta": delta, "finish_reason": "stop"}]}), "Shipped."]
    hook = "def say(reply: Reply): return replace(reply, text='Looking.')"
    desk.write({"hooks.py": f"from climber.agent import Reply, replace\n{hook}"})
    desk.resume(desk.run("--max-turns", 1, code=1), "--max-turns", 2)
    turn = server.requests[1]["messages"][2]
    assert (turn["content"], turn["reasoning_content"]) == ("Looking.", "Hm.")
    assert turn["tool_calls"][0]["extra_content"] == signature


def test_reasoning_items_outlive_a_resume(desk, server):
    desk.configure('[models."openai:m"]\napi = "responses"')
    server.script = [Say("", [("look_up", {"order": "A1"})], thinking="gAAA"), "Shipped."]
    assert desk.resume(desk.run("--max-turns", 1, code=1), "--max-turns", 2)["output"] == "Shipped."
    _, reasoning, asked, result = server.requests[1]["input"]
    assert (reasoning["encrypted_content"], result["output"]) == ("gAAA", "shipped")
    assert asked["call_id"] == result["call_id"]
