import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from climber.errors import OutageError
from climber.graders import KINDS


def grade(kind, expected, output=None, messages=None):
    return KINDS[kind][0]({"expected": expected, "output": output, "messages": messages})


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


def said(*calls):
    functions = [{"name": c["name"], "arguments": json.dumps(c["arguments"])} for c in calls]
    made = [{"id": str(n), "type": "function", "function": f} for n, f in enumerate(functions)]
    return [{"role": "assistant", "content": "On it.", "tool_calls": made}]


@pytest.mark.parametrize(
    ("kind", "expected", "passing", "failing"),
    [
        ("exact", "café", ["café", " cafe\u0301\r\n"], ["Café", "café.", "", None]),
        ("exact", 42, [42, 42.0, "42\n"], [43, "42 apples", [42]]),
        ("exact", True, [True, "true"], [1, "yes"]),
        ("exact", "007", ["007"], [7, "7"]),
        ("contains", "New  York", ["to NEW\nyork!", {"city": "New York"}], ["York", None]),
        ("contains", ["refund", 42], ["42 to refund"], ["refund", "42"]),
        ("regex", r"\bA\d{2}$", ["order A12", "order A12\n"], ["order a12", "A123", None]),
        (
            "json",
            {"a": [1], "b": None},
            ['{"b": null, "a": [1.0]}'],
            ['{"a": [1]}', '{"a": [true], "b": null}'],
        ),
        (
            "json",
            '{"a": 1}',
            [{"a": 1}, '```json\n{"a": 1}\n```'],
            ["{'a': 1}", {"a": "1"}, {"a": 1, "b": 2}],
        ),
        ("json", [1, 2], ["[1, 2]"], [[2, 1], [1], "[" * 100_000]),
    ],
)
def test_outputs_that_pass_and_fail(kind, expected, passing, failing):
    assert KINDS[kind][1](expected) is None
    assert [grade(kind, expected, output) for output in passing] == [(1, "")] * len(passing)
    for output in failing:
        score, feedback = grade(kind, expected, output)
        assert score == 0, output
        assert 0 < len(feedback) < 500


def test_feedback_names_the_fault():
    assert grade("exact", "a", "b")[1] == 'expected "a", got "b"'
    assert grade("contains", ["a", "z"], "abc")[1] == 'expected "z" in the output, got "abc"'
    assert grade("json", {"a": [{"b": 1}]}, {"a": [{"b": 2}]})[1] == "expected 1, got 2 at a[0].b"
    assert grade("json", {"a": {"b": 1}}, {"a": {}})[1] == 'missing key "a.b"'


@pytest.mark.parametrize(
    ("kind", "expected", "problem"),
    [
        ("exact", None, "is missing"),
        ("json", None, "is missing"),
        ("contains", ["a", " "], "any output would pass"),
        ("contains", [], "any output would pass"),
        ("regex", "(", "not a regular expression"),
        ("regex", ["a"], "as text"),
        ("tool_calls", "refund", "list of calls"),
        ("tool_calls", [{"name": "refund", "arguments": [1]}], "list of calls"),
    ],
)
def test_an_unusable_expectation_is_named(kind, expected, problem):
    assert problem in KINDS[kind][1](expected)


@pytest.mark.parametrize(
    ("made", "feedback"),
    [
        ([call("mail"), call("refund", order="A1", why="late")], ""),
        ([call("refund", order="A1")], "expected a call to mail"),
        ([call("refund", order="A1"), call("mail"), call("mail")], "unexpected call to mail"),
        ([call("refund", order="B2"), call("mail")], 'refund: argument order should be "A1", got "B2"'),
        ([call("refund"), call("mail")], 'refund: argument order should be "A1", got nothing'),
    ],
)
def test_tool_calls_in_messages_or_as_the_output(made, feedback):
    expected, verdict = [call("refund", order="A1"), {"name": "mail"}], (float(not feedback), feedback)
    assert grade("tool_calls", expected, "Done.", said(*made)) == verdict
    assert grade("tool_calls", expected, made) == verdict


def test_no_calls_are_told_from_no_transcript():
    assert grade("tool_calls", [], "Hello.", said()) == (1, "")
    with pytest.raises(OutageError, match='needs "messages"'):
        grade("tool_calls", [], "Hello.")


CALLS = st.dictionaries(st.sampled_from("xy"), st.integers(0, 1)).map(lambda given: call("f", **given))


@given(st.lists(st.tuples(CALLS, CALLS), max_size=4))
def test_tool_calls_pass_where_some_order_fits(pairs):
    expected = [wanted for wanted, _ in pairs]
    made = [call("f", **extra["arguments"] | wanted["arguments"]) for wanted, extra in reversed(pairs)]
    assert grade("tool_calls", expected, made)[0] == 1
    others = [extra for _, extra in pairs]
    fits = any(
        all(a["arguments"].items() <= b["arguments"].items() for a, b in zip(expected, order, strict=True))
        for order in itertools.permutations(others)
    )
    assert grade("tool_calls", expected, others)[0] == fits


def test_a_reported_score_is_taken_only_if_it_is_one():
    reported = KINDS["reported"][0]
    assert reported({"score": 0.25, "feedback": "close"}) == (0.25, "close")
    assert reported({"score": True, "feedback": None}) == (1, "")
    for score in (None, "1", -0.1, 7, float("nan")):
        with pytest.raises(OutageError, match="from 0 to 1"):
            reported({"score": score})


def test_with_read_only_tools_only_the_calls_that_changed_something_count():
    def score(expected, messages, **setting):
        return KINDS["tool_calls"][0]({"expected": expected, "output": "", "messages": messages, **setting})

    refund, reads = call("refund", order="A1"), {"read_only": ["get_*", "think"]}
    made = said(call("get_order"), call("think"), refund)
    assert score([refund], made)[0] == 0
    assert score([refund], made, **reads) == score([refund, call("get_user")], made, **reads) == (1, "")
    assert score([], made, **reads) == (0, "unexpected call to refund")

    refused = [*said(refund), {"role": "tool", "tool_call_id": "0", "content": "Error: closed"}]
    assert score([refund], refused)[0] == 1
    assert score([refund], refused, **reads) == (0, "expected a call to refund")
    assert score([refund], [*refused, *said(refund)], read_only=[])[0] == 1
