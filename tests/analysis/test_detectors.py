from datetime import UTC, datetime, timedelta

import pytest

from climber.analysis import Detectors
from climber.config import load_config
from climber.domain.messages import to_messages
from climber.domain.run import Step
from climber.graders import answers, tool_calls
from climber.store.clusters import load_findings
from tests.analysis.runs import call, run

NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)
SCHEMA = {"required": ["order"], "properties": {"order": {"type": "string"}, "how": {"enum": ["card"]}}}
TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": SCHEMA}}]


def timed(seconds):
    return Step("tool", "search", "{}", "ok", started_at=NOON, ended_at=NOON + timedelta(seconds=seconds))


def ending(**fields):
    ended = run()
    ended.steps[-1] = Step("model", **fields)
    return ended


FAULTY = [
    ("tool_error", 2, run(call("refund", "Error: order 500 is closed"))),
    ("unknown_tool", 2, run(call("refnd", "Error: oops"), tools=TOOLS)),
    ("unknown_tool", 2, run(call("refnd", "Error: Unknown tool refnd"))),
    ("invalid_arguments", 2, run(call("refund", "Error: missing 1 required positional argument: 'order'"))),
    ("invalid_arguments", 2, run(call("refund"), tools=TOOLS)),
    ("invalid_arguments", 2, run(call("refund", order=7), tools=TOOLS)),
    ("invalid_arguments", 2, run(call("refund", order="a", how="cash"), tools=TOOLS)),
    ("invalid_arguments", 2, run(Step("tool", "refund", '{"order', "Error: x", True), tools=TOOLS)),
    ("repeated_call", 4, run(*[call("search", "x" * 900, q="a")] * 5)),
    ("no_result", 3, run(call("search"), call("refund", None))),
    ("infrastructure", 2, run(call("search", "Error: HTTP 503"))),
    ("infrastructure", 2, run(call("search", "Error: HTTP429 for W1234"))),
    ("infrastructure", 1, ending(output="Error code: 429 - rate_limit_error", is_error=True)),
    ("context_overflow", 1, ending(output="prompt is too long: 210000 tokens", is_error=True)),
    ("context_overflow", 1, ending(output="So", stop_reason="model_context_window_exceeded")),
    ("model_error", 1, ending(output="roles must alternate", is_error=True)),
    ("truncated_reply", 1, ending(output="The total is", stop_reason="MAX_TOKENS")),
    ("empty_reply", 1, run(reply=" \n")),
    ("refusal", 1, run(reply="I\u2019m sorry, but I can\u2019t help with that.")),
    ("refusal", 1, ending(stop_reason="content_filter")),
    ("double_turn", 3, run(Step("model", output="One moment."))),
    ("slow_turn", 2, run(timed(121))),
    ("runaway_cost", 1, run(cost_usd=5.01)),
    ("runaway_cost", 1, run(input_tokens=6_000_000)),
    ("budget_stop", 1, run(stop_reason="max_steps")),
    ("crash", 1, run(stop_reason="crash", feedback="KeyError: 'city'", expected="x")),
    ("timeout", 1, run(stop_reason="timeout", feedback="retrying", expected="x")),
    ("feedback", 1, run(feedback="forgot the greeting", expected="done", output="wrong")),
    ("wrong_output", 1, run(expected="billing", output="shipping")),
    ("wrong_output", 1, run(expected="billing", output="sales", feedback="Wanted billing, not sales")),
    ("missing_call", 2, run(call("ship"), expected=[{"name": "refund"}])),
    ("extra_call", 2, run(call("ship"), expected=[])),
    ("wrong_arguments", 2, run(call("ship", to="b"), expected=[{"name": "ship", "arguments": {"to": "a"}}])),
]
SOUND = [
    run(call("refund", order="a"), tools=TOOLS, stop_reason="end_turn", cost_usd=0.2),
    run(call("poll", "10%"), call("poll", "60%"), call("poll", "done")),
    run(call("search", None), call("refund", None)),
    run(timed(119)),
    run(reply="I can't find that order. Could you check the number?"),
    run(reply=None),
    run(outcome="unknown", feedback="toxicity = 0: The reply is friendly."),
    run(outcome="pass", feedback="Well done", expected="a", output="A"),
    run(call("a", x=1, y=2), call("a", x=1), expected=[{"name": "a"}, {"name": "a", "arguments": {"y": 2}}]),
]


@pytest.fixture
def find(tmp_path):
    return Detectors(load_config(tmp_path)).find


@pytest.mark.parametrize(("kind", "position", "faulty"), FAULTY)
def test_each_fault_gives_one_finding_at_its_step(find, kind, position, faulty):
    assert [(found.kind, found.position) for found in find(faulty)] == [(kind, position)]


@pytest.mark.parametrize("sound", SOUND)
def test_what_only_looks_like_a_fault_gives_none(find, sound):
    assert find(sound) == []


def test_stored_runs_get_the_same_findings_as_runs_in_hand(find, project):
    runs = [*(faulty for _, _, faulty in FAULTY), *SOUND]
    project.analyze(runs)
    stored = project.ask(load_findings, [one.run_id for one in runs])
    in_hand = [found for one in runs for found in find(one)]
    assert [vars(found) | {"main": False} for found in stored] == [vars(found) for found in in_hand]


def test_limits_can_be_set(tmp_path):
    (tmp_path / "climber.toml").write_text("[analysis]\nslow_turn_seconds = 5\nrunaway_cost_usd = 0.1")
    found = Detectors(load_config(tmp_path)).find(run(timed(6), cost_usd=0.2))
    assert {each.kind for each in found} == {"slow_turn", "runaway_cost"}


@pytest.mark.parametrize("own", ["", "Name the window\n"])
def test_a_failed_assertion_is_one_finding(find, own):
    found = find(run(feedback=f"{own}assert '30 days' in 'No'\n +  where 'No' = ask()"))
    assert [each.detail for each in found] == [own.strip() or "assert '30 days' in 'No'"]


def test_feedback_that_repeats_a_tool_error_is_not_a_second_finding(find):
    [found] = find(run(call("book", "Error: seat is taken (got W17)"), feedback="seat is taken"))
    assert (found.kind, found.tool, found.detail) == ("tool_error", "book", "Error: seat is taken (got W17)")


def test_the_tool_calls_graders_feedback_adds_nothing(find):
    expected = [{"name": "refund"}, {"name": "ship", "arguments": '{"to": "a"}'}]
    failed = run(call("ship", to="b"), call("book"), expected=expected)
    _, failed.feedback = tool_calls.grade({"expected": expected, "messages": to_messages(failed.steps)})
    assert {(found.kind, found.tool) for found in find(failed)} == {
        ("missing_call", "refund"),
        ("wrong_arguments", "ship"),
        ("extra_call", "book"),
    }


def test_a_tool_that_the_grader_ignores_is_no_finding(find):
    expected = [{"name": "refund"}, {"name": "peek", "arguments": {"at": 1}}, {"name": "ponder"}]
    failed = run(call("peek", at=2), call("weigh"), call("book"), expected=expected)
    request = {"expected": expected, "messages": to_messages(failed.steps), "read_only": ["p*", "weigh"]}
    _, failed.feedback = tool_calls.grade(request)
    assert {found.tool for found in find(failed)} == {"refund", "book"}


@pytest.mark.parametrize(
    ("grade", "expected", "output", "title"),
    [
        (answers.exact, "billing", "sales", 'Does not answer "billing" when it should'),
        (answers.exact, "42", "41", "The answer is not the expected one"),
        (answers.contains, ["hello", "refund"], "Hello!", 'Does not answer "refund" when it should'),
        (answers.regex, r"^\d+ (?:of|in) \d+ items? left$", "none", "The answer is not the expected one"),
        (answers.same_json, {"to": "eu"}, '{"to": "us"}', 'Does not set to to "eu" when it should'),
        (answers.same_json, '{"total": 3}', {"total": 4}, "The answer has the wrong total"),
    ],
)
def test_the_answer_graders_feedback_becomes_wrong_output(find, grade, expected, output, title):
    _, feedback = grade({"expected": expected, "output": output})
    [found] = find(run(expected=expected, output=output, feedback=feedback))
    assert (found.kind, found.title) == ("wrong_output", title)


def test_an_error_that_quotes_its_arguments_is_the_same_error(find):
    errors = [("Paris", "Paris"), ("San José", "'San José'")]
    found = [find(run(call("go", f"Error: there is no airport in {said}", to=to)))[0] for to, said in errors]
    assert {each.title for each in found} == {"go fails: there is no airport in <text>"}


@pytest.mark.parametrize(
    ("expected", "output", "feedback", "kind"),
    [
        ("refund", "", "No refund: the order lookup was skipped", "feedback"),
        ("refund", None, "No refund, since the order id was null", "feedback"),
        ("", "ok", "It said ok before the tests ran", "feedback"),
        ("a", "b", 'expected "a", got "b"\nThe lookup was skipped', "feedback"),
        ("refund", "", "Expected refund, but got nothing", "wrong_output"),
        ("refund", "", 'expected "refund", got ""', "wrong_output"),
    ],
)
def test_feedback_is_set_aside_only_where_it_just_compares(find, expected, output, feedback, kind):
    assert {found.kind for found in find(run(expected=expected, output=output, feedback=feedback))} == {kind}


def test_a_missing_call_is_given_with_its_arguments_at_the_turn_where_it_was_due(find, project):
    def turn(*steps):
        return [Step("model"), *steps]

    steps = [call("cancel", id="R100"), *turn(call("bookings", "x" * 900 + "R200")), *turn(call("weather"))]
    expected = [{"name": "cancel", "arguments": {"id": name}} for name in ("R100", "R200")]
    failed = run(*steps, expected=expected, reply="Have a great day!")
    project.analyze([failed])
    for findings in (find(failed), project.ask(load_findings, [failed.run_id])):
        [found] = [found for found in findings if found.kind == "missing_call"]
        assert (found.position, found.title) == (5, "Leaves out an expected call to cancel")
        assert found.detail.startswith('Expected a call to cancel with {"id": "R200"}, besides the 1 call')


def test_a_missing_call_was_due_before_the_one_that_is_expected_next(find):
    steps = [call("look"), Step("model"), call("refund", "Refunded for Anna")]
    expected = [{"name": "look"}, {"name": "verify", "arguments": {"who": "Anna"}}, {"name": "refund"}]
    assert [found.position for found in find(run(*steps, expected=expected))] == [3]


def test_a_run_that_passed_with_other_calls_is_not_told_of_them_yet_shows_them_harmless(project):
    runs = [run(expected=[{"name": "look"}], outcome=outcome) for outcome in ("pass", "fail", "fail")]
    assert project.analyze(runs) == []
    assert project.ask(load_findings, [runs[0].run_id]) == []
    assert project.sql("SELECT DISTINCT outcome FROM findings JOIN runs USING (run_id)") == [("fail",)]
