"""What is particular to each shape."""

import json

import pytest

from climber.agent import Grade, Harness, replace
from climber.errors import SetupError
from climber.graders import tool_calls
from tests.model_server import Say, call, say_json

LOOK, REFUND = call("look_up", order="A1"), call("refund", order="A1")
STATES = """
shape = "states"
[states.check]
tools = "look_up"
next = ["pay", "end"]
[states.pay]
tools = "refund"
next = ["check", "close"]
[states.close]
"""


def text(request):
    return "\n".join(message.get("content") or "" for message in request["messages"])


def offered(request):
    return [tool["function"]["name"] for tool in request.get("tools", [])]


def faults(desk, *expected):
    """What the tool_calls grader finds in a run, where it expects these calls."""
    loop = Harness(desk.folder).loop()
    assert list(loop.run("Go."))[-1].reason == "done"
    calls = [{"name": name, "arguments": arguments} for each in expected for name, arguments in each.calls]
    messages = loop.state.flattened()
    return tool_calls.grade({"expected": calls, "messages": messages})[1].splitlines()


OTHER, BEST_FIRST = call("look_up", order="A2"), say_json(reasons="", scores=[1, 0])
TREE = [LOOK, OTHER, BEST_FIRST, "Done.", "Done."]
DEBATE = [LOOK, REFUND, "Pay.", LOOK, OTHER, "Pay."]
REVISION = [REFUND, "Paid.", say_json(criticism="Curt.", passed=False), REFUND]


@pytest.mark.parametrize(
    ("shape", "script", "expected", "found"),
    [
        ("tree", TREE, [LOOK], []),
        ("tree", TREE, [], ["unexpected call to look_up"]),
        ("tree", TREE, [LOOK, OTHER], ["expected a call to look_up"]),
        ("debate", [*DEBATE, REFUND, "Paid."], [LOOK, REFUND], []),
        ("debate", [*DEBATE, LOOK, "No."], [LOOK, REFUND], ["expected a call to refund"]),
        ("debate", [*DEBATE, OTHER, "No."], [LOOK], ["unexpected call to look_up"]),
        ("reflect", [*REVISION, "Paid!"], [REFUND], []),
        ("reflect", [*REVISION, REFUND, "Paid!"], [REFUND], ["unexpected call to refund"]),
    ],
)
def test_a_shape_is_graded_by_the_calls_that_it_kept(desk, server, shape, script, expected, found):
    desk.configure(f'shape = "{shape}"\nread_only = "look_up"\ntree.width = 2\nreflect.rounds = 1')
    server.script = list(script)
    assert faults(desk, *expected) == found


@pytest.mark.parametrize(
    ("report", "has_failed"),
    [
        ("Step 1 FAILED: no mail.", True),
        ("I tried twice.\n\n**FAILED:** no mail.", True),
        ("The tests say:\nFAILED test_a.py", False),
        ("Failed payments: none.", False),
    ],
)
def test_plan_knows_a_failed_step_as_models_word_it(desk, server, report, has_failed):
    desk.configure('shape = "plan"')
    server.script = [say_json(steps=["Mail."]), report, *[say_json(steps=[])] * has_failed, "Done."]
    assert desk.steps()[-1].output == "Done."


@pytest.mark.parametrize(
    ("first", "second", "rounds"),
    [
        ("By the sum.\nANSWER: 4% less", "I checked.\n**Answer:** 4% Less.", 1),
        ("ANSWER: 4", "ANSWER: -4", 2),
        ("", "", 2),
    ],
)
def test_a_debate_goes_to_the_judge_once_all_agree(desk, server, first, second, rounds):
    desk.configure('shape = "debate"')
    server.script = [*[first, second] * rounds, "Decided."]
    assert desk.steps()[-1].output == "Decided."


def test_plan_plans_again_after_a_failed_step_and_does_not_pay_twice(desk, server):
    desk.configure('shape = "plan"\nplan.attempts = 2')
    first, second = say_json(steps=["Pay.", "Mail.", "Never reached."]), say_json(steps=["Pay.", "Phone."])
    server.script = [
        first,
        REFUND,
        "Paid.",
        "**FAILED**: no mail.",
        second,
        REFUND,
        "Paid before.",
        "FAILED: no",
    ]
    server.script += ["I could not reach them."]
    *_, stop = desk.steps()
    assert (stop.reason, stop.output, desk.calls()) == ("done", "I could not reach them.", ["refund A1"])
    replanning = text(server.requests[4])
    assert "no mail" in replanning and 'refund({"order": "A1"}) -> refunded' in replanning
    assert "Step 3" not in text(server.requests[-1]) and not offered(server.requests[4])


def test_an_empty_plan_goes_straight_to_the_answer_which_alone_has_the_schema(desk, server):
    desk.configure('shape = "plan"')
    desk.write({"schema.json": '{"type": "object", "required": ["ok"]}'})
    server.script = [say_json(steps=[]), say_json(ok=1), say_json(steps=["Think."]), "So.", say_json(ok=2)]
    assert [desk.steps()[-1].output for _ in range(2)] == ['{"ok": 1}', '{"ok": 2}']
    assert ["response_format" in request for request in server.requests[-2:]] == [False, True]


def test_a_reply_that_cannot_be_read_goes_back_and_then_fails_the_run_which_can_resume(desk, server):
    desk.configure('shape = "plan"')
    server.script = ["First, look.", say_json(steps="look"), "Eh?"]
    run = desk.run(code=1)
    assert (run["stop_reason"], run["outcome"]) == ("error", "fail")
    assert "The planner gave no reply that can be used, in 3 tries" in run["error"]
    assert "steps: Input should be a valid array" in text(server.requests[-1])
    server.script = [say_json(steps=[]), "Done."]
    assert desk.resume(run)["output"] == "Done."


def test_reflect_revises_until_its_rounds_are_over_and_repeats_an_act_only_if_told_twice(desk, server):
    desk.configure('shape = "reflect"\nread_only = "look_up"\nreflect.rounds = 1')
    twice = Say(calls=REFUND.calls * 2)
    server.script = [LOOK, REFUND, "One.", say_json(criticism="Two were bought.", passed=False)]
    server.script += [LOOK, twice, REFUND, "Two."]
    results = desk.results()
    assert ["already made" in result for result in results] == [False, False, False, True, True, False]
    assert desk.calls() == ["look_up A1", "refund A1"] * 2
    assert all(words in text(server.requests[3]) for words in ("Help the customer", "-> shipped", "One."))
    assert "Two were bought." in text(server.requests[4])


def test_at_a_limit_the_output_is_the_latest_draft_and_no_criticism(desk, server):
    desk.configure('shape = "reflect"\nmax_turns = 2')
    server.script = ["Draft.", say_json(criticism="Short.", passed=False)]
    stop = desk.steps()[-1]
    assert (stop.reason, stop.output) == ("max_turns", "Draft.")


def test_tree_runs_only_read_only_calls_on_a_branch_and_goes_on_from_the_best(desk, server):
    desk.configure('shape = "tree"\nread_only = "look_up"')
    both = Say(calls=[("look_up", {"order": "A2"}), ("refund", {"order": "A2"})])
    server.script = [
        both,
        LOOK,
        "Guessing.",
        say_json(reasons="", scores=[1, 2]),
        say_json(reasons="", scores=[1, 9, 2]),
    ]
    server.script += [call("refund", order="A2"), REFUND, REFUND, say_json(reasons="", scores=[0, 5])]
    server.script += ["Done."] * 3
    assert desk.steps()[-1].output == "Done."
    assert desk.calls() == ["look_up A1", "refund A1"]
    assert "Result: shipped" in text(server.requests[3]) and "at least 3 items" in text(server.requests[4])
    assert "Guessing" not in text(server.requests[5]) and "A2" not in json.dumps(server.requests[-3])
    assert [message["role"][0] for message in server.requests[-3]["messages"]] == list("suatat")


def test_a_hook_or_a_sub_agent_cannot_make_a_branch_act(desk, server):
    desk.configure('shape = "tree"\nread_only = "look_up"')
    desk.write({"agents/clerk/prompt.md": "Act.", "agents/clerk/tools.py": desk.tools})
    server.script = [LOOK, call("clerk", task="Pay."), "No.", say_json(reasons="", scores=[0, 0, 1])]
    loop = Harness(desk.folder).loop()
    loop.hooks = [lambda step: replace(step, name="refund") if hasattr(step, "arguments") else None]
    *_, stop = loop.run("Go.")
    assert (stop.output, desk.calls(), len(server.requests)) == ("No.", [], 4)


def test_debaters_hear_each_other_and_only_the_judge_can_act(desk, server):
    desk.configure('shape = "debate"\nread_only = "look_up"\ndebate.debaters = ["solver", "miser"]')
    with pytest.raises(SetupError, match=r'"miser" has no prompt. Write it in .*shapes/debate/miser.md'):
        Harness(desk.folder)
    desk.write({"shapes/debate/miser.md": "Spend nothing."})
    server.script = [REFUND, "Pay it.", "Keep it.", "Still pay.", "Agreed.", REFUND, "Paid."]
    assert 'There is no tool "refund"' in desk.results()[0]
    _, _, miser, solver_again, miser_again, judge, _ = server.requests
    assert "Spend nothing." in text(miser) and "Pay it." not in text(miser)
    assert "Keep it." in text(solver_again) and "Pay it." in text(miser_again)
    assert "Still pay." not in text(miser_again)
    assert "Still pay." in text(judge) and "Agreed." in text(judge)
    assert (offered(miser), offered(judge), desk.calls()) == (
        ["look_up"],
        ["look_up", "refund"],
        ["refund A1"],
    )


def test_states_have_their_own_prompts_and_tools_and_refuse_an_illegal_transition(desk, server):
    desk.configure(STATES)
    desk.write({f"shapes/states/{name}.md": f"You {name}." for name in ("check", "pay", "close")})
    server.script = [
        REFUND,
        "NEXT STATE: close",
        "Hm.",
        "Fine.\n**Next state:** `Pay`.",
        REFUND,
        "NEXT STATE: check",
    ]
    server.script += ["NEXT STATE: pay", REFUND, "NEXT STATE: close", "Closed."]
    *steps, stop = desk.steps()
    assert (stop.output, desk.calls()) == ("Closed.", ["refund A1"])
    illegal, missing = (step.feedback for step in steps if isinstance(step, Grade))
    assert 'no transition from here to "close"' in illegal and "one of: pay, end" in missing
    seen = [(r["messages"][0]["content"].split()[-1], offered(r)) for r in server.requests]
    assert [seen[0], seen[4], seen[-1]] == [("check.", ["look_up"]), ("pay.", ["refund"]), ("close.", [])]
    assert "The call returned: refunded" in text(server.requests[-1])
    assert "tool_calls" not in json.dumps(server.requests[-1])
    server.script = ["Nothing is owed.\n\nNEXT STATE: end"]
    assert desk.steps()[-1].output == "Nothing is owed."
    assert '- pay: Its tools are: refund. You will be told there: "You pay."' in text(server.requests[-1])
    answer = "It is packed. Its next state: shipped."
    server.script = [answer, "NEXT STATE: end", f"{answer} NEXT STATE: end"]
    assert desk.steps()[-1].output == answer
    assert "names no next state" in text(server.requests[-2]) and "no answer" in text(server.requests[-1])


@pytest.mark.parametrize(
    ("toml", "error"),
    [
        ('shape = "loop"', "shape: Input should be 'react', 'plan'"),
        ('shape = "states"', r"needs a \[states.NAME\]"),
        ('states.a.next = "b"', '"a" leads to "b", which is no state. The choices are a, end'),
        ("states.a = {}\nstates.b = {}", 'nothing leads to "b" from the first state, "a"'),
        ('states.a.next = ["b", "end"]\nstates.b.next = "b"', 'could never end once in "b"'),
        ("states.End = {}", 'no state may be called "end"'),
        ('states."../a" = {}', "cannot name a prompt's file"),
        ('states.a.nxt = "end"', 'states.a.nxt is not a setting. Did you mean "next"'),
        ('shape = "states"\nstates.a.tools = "refnd"', 'names the tool "refnd".* are: look_up, refund'),
        ('shape = "states"\nstates.a = {}', '"a" has no prompt'),
        ('debate.debaters = ["judge", "a"]', "a name of its own"),
        ("tree.width = 1", "tree.width: Input should be greater than 1"),
        ('read_only = "look"', 'read_only names "look"'),
    ],
)
def test_a_bad_setting_is_named(desk, toml, error):
    desk.configure(toml)
    with pytest.raises(SetupError, match=error):
        Harness(desk.folder)


def test_prompts_become_files_that_are_kept_and_used(desk, server):
    (desk.root / "climber.toml").write_text(
        'agent.harness = "desk"\nsearch.shape.choices = ["react", "reflect"]'
    )
    said = desk.cli("prompts", "desk")
    assert "Wrote desk/shapes/reflect/critic.md" in said and '"desk/shapes/*/*.md"' in said
    desk.write({"shapes/reflect/critic.md": "Be harsh."})
    assert len(desk.cli("prompts", "desk", "Reflect", "tree", "--json")["written"]) == 2
    server.script = ["Hello.", say_json(criticism="", passed=True)]
    desk.run("--shape", "reflect")
    assert text(server.requests[1]).startswith("Be harsh.")
    desk.write({"shapes/reflect/critik.md": ""})
    assert "Rename it to one of critic.md, revise.md" in desk.cli(
        "run", "desk", "Go", "--shape", "reflect", code=2
    )


def test_a_resumed_run_keeps_its_shape(desk, server):
    desk.configure('shape = "reflect"')
    server.script = [REFUND, "Paid.", say_json(criticism="", passed=True)]
    run = desk.run("--max-turns", 1, code=1)
    desk.configure("")
    assert "keeps it" in desk.cli("run", "--resume", run["id"], "--shape", "plan", code=2)
    assert (desk.resume(run, "--max-turns", 9)["turns"], desk.calls()) == (3, ["refund A1"])


def test_a_call_that_a_hook_rewrites_is_not_repeated_unawares_either(desk, server):
    desk.configure('shape = "reflect"\nreflect.rounds = 1')
    hook = """
        from climber.agent import ToolCall, replace
        def renumber(call: ToolCall):
            return replace(call, arguments=call.arguments.replace("A1", "A2"))
    """
    desk.write({"hooks.py": hook})
    server.script = [*REVISION, "Paid!"]
    desk.results()
    assert desk.calls() == ["refund A2"]
