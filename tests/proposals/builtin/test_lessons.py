import difflib
import json

import pytest

from climber.domain.case import Case
from climber.domain.demands import ArgumentIs, Calls, CallsAtMost
from climber.domain.rule import Condition, Rule
from climber.domain.run import Step
from climber.proposals.briefs import Attempt
from tests.proposals.builtin.briefs import call, misrouted, propose, run

PROMPT = "Help the customer.\n"
TOOLS = json.dumps([{"name": name, "description": "Does it."} for name in ("get_order", "other")], indent=2)
REQUESTS = [
    f"Where is my parcel with the {thing}?" for thing in ("hat", "lamp", "rug", "pan", "desk", "mug", "fan")
]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "prompt.md").write_text(PROMPT)
    (tmp_path / "tools.json").write_text(TOOLS)
    return tmp_path


def description(folder, number=0):
    return (
        json.loads((folder / "tools.json").read_text())[number]["description"]
        .removeprefix("Does it.")
        .strip()
    )


def rule(folder):
    return (folder / "prompt.md").read_text().removeprefix(PROMPT).strip()


def attempts(folder, *args, **options):
    """What is added each time, when every edit is dropped."""
    history, added = [], []
    while (proposal := propose(folder, *args, history=history, **options)).title:
        after = (folder / "prompt.md").read_text() + (folder / "tools.json").read_text()
        diff = "\n".join(difflib.unified_diff((PROMPT + TOOLS).splitlines(), after.splitlines()))
        history.append(Attempt("e", "c1", proposal.title, diff, "dropped", None))
        added.append(description(folder) or rule(folder))
        (folder / "prompt.md").write_text(PROMPT)
        (folder / "tools.json").write_text(TOOLS)
        assert len(added) < 20
    assert proposal.fault
    assert (description(folder), rule(folder)) == ("", "")
    return added


def test_later_attempts_quote_other_requests_then_try_other_edits_then_stop(folder):
    added = attempts(folder, list(map(misrouted, REQUESTS)), quote=True)
    assert [sum(request in text for request in REQUESTS) for text in added] == [3, 3, 0]
    assert sum(request in " ".join(added) for request in REQUESTS) == 6
    assert added[2] == "Where both get_order and other seem to fit a request, prefer get_order."


def test_edits_that_are_kept_are_not_repeated_and_each_stands_alone(folder):
    failures = list(map(misrouted, REQUESTS))
    propose(folder, failures, quote=True)
    first = description(folder)
    propose(folder, failures, quote=True)
    assert description(folder).startswith(f"{first} (asked: ")
    assert max(description(folder).count(request) for request in REQUESTS) == 1


def test_the_requests_quoted_are_typical_and_unlike_each_other(folder):
    failed = [
        "Zebra quartz.",
        "late parcel today",
        "late parcel again",
        "tracking link broken",
        "courier never came",
    ]
    passed = [
        misrouted(text, called="get_order") for text in ("tracking link please", "the courier never rang")
    ]
    propose(folder, list(map(misrouted, failed)), passes=passed, quote=True)
    assert description(folder) == (
        "(asked: late parcel today. tracking link broken. courier never came. tracking link please.)"
    )


@pytest.mark.parametrize(("passed", "quoted"), [(1, 0), (3, 1), (6, 3)])
def test_up_to_half_of_the_requests_that_went_right_are_quoted_too(folder, passed, quoted):
    passes = [misrouted(text, called="get_order") for text in REQUESTS[1 : 1 + passed]]
    propose(
        folder, [misrouted(REQUESTS[0])], passes=[misrouted("Not this one", "other"), *passes], quote=True
    )
    assert sum(request in description(folder) for request in REQUESTS) == 1 + quoted
    assert "Not this" not in description(folder)


@pytest.mark.parametrize(
    "request_",
    [
        {"locale": "a rather long setting that is no request", "question": "Where is it?"},
        [
            {"role": "system", "content": "You are a long preamble."},
            {"role": "user", "content": "Where is it?"},
        ],
        '{"messages": [{"role": "user", "content": [{"type": "text", "text": "Where is it?"}]}]}',
    ],
)
def test_the_request_is_found_in_a_structured_input(folder, request_):
    propose(folder, [misrouted(request_)], quote=True)
    assert description(folder) == "(asked: Where is it?)"


def test_an_extra_call_teaches_the_tool_that_was_due(folder):
    assert propose(folder, [misrouted("Where is it?")], "extra_call", "other", quote=True).tool == "get_order"
    assert description(folder) == "(asked: Where is it?)"


def test_an_extra_call_with_none_due_is_ruled_out(folder):
    propose(folder, [run("Thanks!", call("other"), expected=[])], "extra_call", "other", quote=True)
    assert rule(folder) == 'Do not call other for requests such as "Thanks!".'


def test_an_unknown_tool_points_to_the_nearest_real_one(folder):
    propose(folder, [run("Hi", call("get_orders", "Error: unknown tool"))], "unknown_tool", "get_orders")
    assert rule(folder) == "There is no tool named get_orders; call get_order instead."


def test_a_tool_is_described_in_the_words_that_set_its_requests_apart(folder):
    failed = [
        "Where is the parcel for Maria? My order is late.",
        "Tell Maria if my order and parcel are late",
    ]
    cases = [Case(f"c{n}", f"Cancel order {n}", [{"name": "other"}]) for n in range(9)]
    cases += [Case(text, text, [{"name": "get_order"}]) for text in ("parcel courier?", "A courier, please")]
    propose(folder, list(map(misrouted, failed)), dev_cases=cases)
    assert description(folder) == "Typical words: parcel, late, courier."


@pytest.mark.parametrize("quote", [False, True])
@pytest.mark.parametrize(("kind", "tool"), [("missing_call", "get_order"), ("extra_call", "other")])
def test_no_rule_is_keyed_on_one_message_of_a_conversation(folder, kind, tool, quote):
    failures = [misrouted(text) for text in REQUESTS]
    for failure in failures:
        failure.steps[:0] = [Step("user", output=failure.input), Step("user", output="No, something else.")]
    assert "no general rule" in propose(folder, failures, kind, tool, quote=quote).fault


def test_a_call_deep_in_a_run_is_not_put_down_to_the_requests_words(folder):
    failures = [run(text, *[call("other")] * 3, expected=[{"name": "get_order"}]) for text in REQUESTS]
    assert "no general rule" in propose(folder, failures).fault


@pytest.mark.parametrize("kind", ["missing_call", "extra_call", "wrong_output", "feedback", "parting"])
def test_one_customers_failure_teaches_nothing(folder, kind):
    failure = run("Refund Maria", call("other"), expected=[{"name": "get_order"}], feedback="Maria was cross")
    assert "no general rule" in propose(folder, [failure], kind).fault


@pytest.mark.parametrize(
    ("bad", "error", "good", "lesson"),
    [
        (
            {"user": "al", "day": "05/01/2024"},
            "cannot read 05/01/2024",
            [{"user": "bo", "day": "2024-06-30"}],
            "Write day as YYYY-MM-DD.",
        ),
        (
            {"id": "W123"},
            "not found",
            [{"id": f"#W34{n}"} for n in range(3)],
            'Write id as "#W", then 3 digits.',
        ),
        ({}, "zip is required", [{"zip": 10001}], "Always give zip."),
        ({"n": 1, "fast": True}, "unexpected argument fast", [{"n": 2}], "Leave out fast."),
        ({"n": "one"}, "bad call", [{"n": 2}], "Write n as a number."),
        (
            {"size": "huge"},
            "unknown size",
            [{"size": size} for size in ("small", "large") * 2],
            'Give size as one of "large" or "small".',
        ),
        (
            {"n": 1},
            "sign in first",
            [{"n": 2}],
            'get_order can fail with "sign in first", so check for that before you call it.',
        ),
        ({"n": 1}, "not enough seats on flight HAT290", [{"n": 2}], ""),
    ],
)
def test_the_rule_behind_an_error(folder, bad, error, good, lesson):
    failures = [run(text, call("get_order", f"Error: {error}", **bad)) for text in REQUESTS[:2]]
    passes = [run(f"Hi {n}", call("get_order", **arguments)) for n, arguments in enumerate(good)]
    propose(folder, failures, "tool_error", passes=passes)
    assert (description(folder), rule(folder)) == (lesson, "")


def test_an_argument_rule_goes_to_the_prompt_where_no_description_is_editable(folder):
    (folder / "tools.json").unlink()
    failures, passes = [run("Hi", call("get_order", "Error: no id"))], [run("Ho", call("get_order", id=1))]
    assert propose(folder, failures, "invalid_arguments", passes=passes).tool is None
    assert rule(folder) == "Calling get_order: Always give id."


def wrong(key, rows):
    return [
        run(
            asked,
            call("get_order", **{key: given}),
            expected=[{"name": "get_order", "arguments": {key: wanted}}],
        )
        for asked, given, wanted in rows
    ]


@pytest.mark.parametrize(
    ("key", "rows", "lesson"),
    [
        (
            "day",
            [("On the 8th", "8th", "2019-03-08")],
            'Write day as YYYY-MM-DD ("the 8th" -> "2019-03-08").',
        ),
        ("day", [("Tomorrow", "tomorrow", "2019-03-02")], "Write day as YYYY-MM-DD."),
        ("dob", [("Born 8 May 1990", "8 May 1990", "1990-05-08")], "Write dob as YYYY-MM-DD."),
        (
            "at",
            [("At 7 pm", "7 pm", "19:00")],
            'Write at as HH:MM, on the 24-hour clock ("7 pm" -> "19:00").',
        ),
        (
            "day",
            [(f"March {n}", f"2024-03-0{n}", f"2019-03-0{n}") for n in (1, 2, 3)],
            "Unless the user names a year, day is in 2019.",
        ),
        (
            "city",
            [(asked, "NYC", "New York") for asked in ("To NYC", "NYC, please")],
            'Write city by its standard name ("NYC" -> "New York").',
        ),
        ("city", [("To Rome", "Rome", "FCO"), ("To Oslo", "Oslo", "OSL")], "Write city as capital letters."),
        ("city", [("Fly", "San Diego", "London"), ("Go", "Las Vegas", "Paris")], ""),
        ("card", [("Pay", "voucher_91", "card_1234"), ("Buy", "voucher_55", "card_5678")], ""),
        ("seats", [(f"Trip {n}", "9", "12"[n % 2]) for n in range(4)], ""),
        ("speed", [("By express", "express", "Express")], "Begin speed with a capital letter."),
        ("speed", [("By express", "express", "Express"), ("Slowly", "fast", "slow")], ""),
        ("bags", [("Two bags", 1, 2), ("No bags", 1, 0)], ""),
    ],
)
def test_wrong_arguments_give_a_general_rule_or_none(folder, key, rows, lesson):
    propose(folder, wrong(key, rows), "wrong_arguments")
    assert (description(folder), rule(folder)) == (lesson, "")


def test_corrected_arguments_are_quoted_only_on_request(folder):
    failures = wrong("n", [("A pair", 1, 2)])
    assert attempts(folder, failures, "wrong_arguments", quote=True) == ['For "A pair", n is 2.']


def test_two_tools_may_need_the_same_sentence(folder):
    (folder / "tools.json").write_text(
        TOOLS.replace("Does it.", "Write n as a number.").replace("Write n as a number.", "Does it.", 1)
    )
    propose(folder, wrong("n", [("A pair", "two", 2)]), "wrong_arguments")
    assert description(folder) == "Write n as a number."


@pytest.mark.parametrize(
    ("learnt", "lesson"),
    [
        (Rule(Calls("check_stock", ("ship",), always=False)), "Call check_stock before ship."),
        (
            Rule(ArgumentIs("ship", "by", "value", ('"air"',), wanted=False)),
            'Do not call ship with by set to "air".',
        ),
        (
            Rule(ArgumentIs("ship", "day", "layout", ('"9999-99-99"',))),
            "Calling ship: Write day as YYYY-MM-DD.",
        ),
        (
            Rule(CallsAtMost("ship", 0), conditions=(Condition("says", value="hold"),)),
            'When the request says "hold", do not call ship.',
        ),
        (Rule(CallsAtMost("ship", 0)), ""),
        (Rule(CallsAtMost("ship", 0), conditions=(Condition("says", value="w1234"),)), ""),
        (Rule(ArgumentIs("ship", "id", "value", ('"W1234"',), wanted=False)), ""),
    ],
)
def test_a_learnt_rule_becomes_an_instruction_if_it_is_general(folder, learnt, lesson):
    shipped = call("ship", by="air", day="May 1", id="W1234")
    failures = [run(f"Hold W1234 {n}", Step("user", output="Hold W1234"), shipped) for n in (1, 2)]
    propose(
        folder, failures, "rule", "ship", passes=[run("Go", call("ship", day="2024-05-01"))], learnt=[learnt]
    )
    assert rule(folder) == lesson


LINES = [
    "# Rules",
    "- Be kind.",
    "- Always offer_voucher first.",
    "- Never call get_order on Sundays.",
    "- Be brief.",
]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("prompt.md", str),
        ("a.json", lambda text: json.dumps({"system": text})),
        ("a.py", 'PROMPT = """\n{}"""\n'.format),
    ],
)
@pytest.mark.parametrize(
    ("kind", "tool", "gone"), [("extra_call", "offer_voucher", 2), ("missing_call", "get_order", 3)]
)
def test_a_suspect_line_is_removed_only_where_cases_can_test_that(tmp_path, name, write, kind, tool, gone):
    (tmp_path / name).write_text(write("\n".join(LINES) + "\n"))
    steps = [call("offer_voucher")] * (kind == "extra_call")
    assert propose(tmp_path, [run("Hi", *steps)], kind, tool).fault
    assert propose(tmp_path, [run("Hi", *steps, origin="rollout")], kind, tool).risks
    assert (tmp_path / name).read_text() == write("\n".join(LINES[:gone] + LINES[gone + 1 :]) + "\n")


def test_a_line_that_a_kept_edit_added_is_no_suspect(tmp_path):
    (tmp_path / "prompt.md").write_text("\n".join(LINES) + "\n")
    kept = Attempt("e1", "c2", "Offer", f"+{LINES[2]}", "stacked", None)
    failures = [run("Hi", call("offer_voucher"), origin="rollout")]
    assert propose(tmp_path, failures, "extra_call", "offer_voucher", history=[kept]).fault


@pytest.mark.parametrize("expected", ["billing", {"category": "billing"}])
def test_a_label_that_is_described_is_taught_like_a_tool(tmp_path, expected):
    (tmp_path / "prompt.md").write_text("Classify.\n- Billing: money\n- Bugs: faults\n")
    output = "bugs" if isinstance(expected, str) else '{"category": "bugs"}'
    proposal = propose(
        tmp_path, [run("Charged twice", expected=expected, output=output)], "wrong_output", None, quote=True
    )
    assert (
        tmp_path / "prompt.md"
    ).read_text() == "Classify.\n- Billing: money (asked: Charged twice.)\n- Bugs: faults\n"
    assert proposal.tool is None


@pytest.mark.parametrize(
    ("expected", "output", "feedback", "lesson"),
    [
        (
            4,
            "The answer is 4.",
            None,
            "Reply with the answer alone, with no other words or punctuation around it.",
        ),
        ("yes", "Yes", None, "Write the answer in lower case."),
        ({"n": 4}, "four", None, 'Reply with one JSON object and nothing else, with exactly the keys "n".'),
        ({"n": 4}, '{"n": 5}', None, 'For "2+2?", the answer is {"n": 4}.'),
        ("4", "5", None, 'For "2+2?", the answer is "4".'),
        ("^4", "5", 'expected a match for "^4", got "5"', 'For "2+2?", the answer should match "^4".'),
    ],
)
def test_a_wrong_answer_gives_a_rule_of_form_or_a_corrected_example(
    folder, expected, output, feedback, lesson
):
    propose(
        folder,
        [run("2+2?", expected=expected, output=output, feedback=feedback)],
        "wrong_output",
        None,
        quote=True,
    )
    assert rule(folder) == lesson


@pytest.mark.parametrize("kind", ["feedback", "a_detector_of_the_users"])
def test_the_commonest_feedback_becomes_a_rule(folder, kind):
    said = ["Too long", "Cite the policy", "Cite the policy", "W1234 is late", "W1234 is late"]
    added = attempts(folder, [run(f"Hi {n}", feedback=text) for n, text in enumerate(said)], kind, None)
    assert [text.partition(": ")[2] for text in added] == ['"Cite the policy".']


@pytest.mark.parametrize(
    ("said", "lesson"),
    [
        (
            "The reply should repeat the order number #10{n}, but was: 'Hi'",
            'should repeat the order number".',
        ),
        ("Prices must name a currency, got 'It costs {n}'", 'again: "Prices must name a currency".'),
        (
            "assert '30 days' in 'No {n}'",
            'When a request mentions "refund", include "30 days" in your reply.',
        ),
        ("'30 days' not found in 'No'", 'When a request mentions "refund", include "30 days" in your reply.'),
        ("assert 'As an AI' not in 'As an AI {n}'", 'Never write "As an AI" in your reply.'),
        ('Expected output to not contain "sorry"', 'Never write "sorry" in your reply.'),
        ("assert 'W1234' in 'No'", None),
        ("assert 'fern{n}' in 'No'", None),
        ("assert 3 == 4", None),
        ("The total should be {n}", None),
    ],
)
@pytest.mark.parametrize("kind", ["feedback", "rule"])
def test_a_tests_message_teaches_what_several_cases_share(folder, kind, said, lesson):
    asked = ["Refund my fern", "A refund for the palm", "I want a refund"]
    failures = [run(text, feedback=said.format(n=n)) for n, text in enumerate(asked)]
    added = attempts(folder, failures, kind, None, passes=[run("Water my fern")])
    assert [text.endswith(lesson) for text in added] == [True] if lesson else not added


@pytest.mark.parametrize(("passing", "count"), [("Glad to help you", 1), ("Help.", 0)])
def test_a_text_that_replies_must_hold_is_asked_for(folder, passing, count):
    failures = [run(f"Refund my {it}", expected="30 days", output="No") for it in ("fern", "palm")]
    passes = [run("Water my fern", expected="help", output=passing)]
    added = attempts(folder, failures, "wrong_output", None, passes=passes)
    assert added == ['When a request mentions "refund", include "30 days" in your reply.'] * count


@pytest.mark.parametrize(
    ("kind", "part"),
    [
        ("repeated_call", "get_order twice"),
        ("no_result", "wait for its result"),
        ("budget_stop", "few steps"),
    ],
)
def test_rules_of_conduct(folder, kind, part):
    assert part in attempts(folder, [run("Hi")], kind)[0]


def test_a_crash_gets_no_edit(folder):
    proposal = propose(folder, [run("Hi", feedback="Traceback", expected="4")], "crash", None)
    assert (proposal.title, rule(folder)) == (None, "")
    assert proposal.fault


def test_a_longer_list_of_words_has_a_title_that_names_the_tool_and_the_words(folder):
    propose(folder, list(map(misrouted, REQUESTS)))
    proposal = propose(folder, [misrouted("A late courier"), misrouted("The courier is late")])
    assert proposal.title == 'Describe get_order in more words: "courier, late"'
    assert description(folder) == "Typical words: parcel, courier, late."


def skipping(order):
    return [run(text, call("other"), expected=[{"name": name} for name in order]) for text in REQUESTS]


def test_a_skipped_tool_is_asked_for_and_gets_no_routing_advice(folder):
    assert attempts(folder, skipping(["get_order", "other"])) == ["Call get_order as well as other."]


@pytest.mark.parametrize(("step", "word"), [(1, "before"), (-1, "after")])
def test_the_order_of_two_tools_is_that_of_passing_runs_and_not_of_the_expected_calls(folder, step, word):
    passes = [run("Hi", *[call("get_order"), call("other")][::step])]
    propose(folder, skipping(["get_order", "other"]), passes=passes)
    assert rule(folder) == f"Call get_order {word} other."


def test_a_tool_that_some_cases_do_without_is_not_asked_of_all(folder):
    propose(folder, skipping(["get_order", "other"]), dev_cases=[Case("c", "Hi", [{"name": "other"}])])
    assert rule(folder) == "Call get_order as well as other when a request needs both."


@pytest.mark.parametrize(
    ("key", "asked", "given", "wanted", "cases", "lesson"),
    [
        ("speed", "Send it", "Std", "standard", 5, 'Give speed as "standard".'),
        ("speed", "Send it", "Std", "standard", 2, "Write speed in lower case."),
        ("speed", "Send it", "Standard", "standard", 5, "Write speed in lower case."),
        ("user_id", "Send it", "me", "mia", 5, ""),
        ("to", "Send it to Maria", "me", "Maria", 5, ""),
        ("to", "Send it", "me", "Maria", 5, ""),
        ("guest", "I am mia", "me", "mia", 5, ""),
        ("password", "Send it", "me", "hunter", 5, ""),
    ],
)
def test_the_only_right_value_is_named_unless_it_may_be_a_customers(
    folder, key, asked, given, wanted, cases, lesson
):
    propose(folder, wrong(key, [(f"{asked} {n}", given, wanted) for n in range(cases)]), "wrong_arguments")
    assert description(folder) == lesson


@pytest.mark.parametrize(
    ("said", "mark"), [('Reply like {"price": 5}', "'"), ("""Don't say "hi" twice""", "`")]
)
def test_feedback_is_quoted_unaltered(folder, said, mark):
    propose(folder, [run(text, feedback=said) for text in REQUESTS], "feedback", None)
    assert rule(folder) == f"Take care not to earn this feedback again: {mark}{said}{mark}."


def test_a_cluster_that_has_had_an_edit_is_not_said_to_have_no_rule(folder):
    earlier = Attempt("e1", "c1", "Ask first", "+Ask first.", "dropped", None)
    assert "nothing to add" in propose(folder, [run("Hi")], history=[earlier]).fault
