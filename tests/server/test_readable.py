import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from climber.domain.run import Run, Step
from climber.server.readable import arguments, unpacked, with_code
from climber.server.transcripts import TranscriptView
from climber.util.tracebacks import last_line

WORDS = st.text("abc", min_size=1)
VALUES = st.recursive(
    st.lists(WORDS, min_size=1).map("\n".join) | st.integers() | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner),
    max_leaves=20,
)
RAISED = 'Traceback (most recent call last):\n  File "a.py", line 1\n    go()\n    ^^^^\n'


def leaves(value):
    if isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield from value.split("\n") if isinstance(value, str) else [json.dumps(value)]


@given(VALUES)
def test_unpacked_json_loses_nothing_and_escapes_no_line_break(value):
    shown = unpacked(json.dumps([value]))
    assert "\\n" not in shown and all(leaf in shown for leaf in leaves(value))


def test_arguments_keep_what_a_tool_could_trip_on():
    given = '{"n": 1.50, "n": "1", "pad": " a", "no": "", "run": ["sh", "cd /\\nls"]}'
    assert arguments(given) == [
        ("n", "1.50"), ("n", '"1"'), ("pad", '" a"'), ("no", '""'), ("run", "- sh\n- cd /\n  ls"),
    ]  # fmt: skip


@pytest.mark.parametrize(
    "text", ['{"cut": "a\\nb', "[" * 5000 + "]" * 5000, '{"a": "\\n"} and more', "ls\\n"]
)
def test_what_is_not_whole_json_stays_as_it_is(text):
    assert arguments(text) == [(None, text)]


def test_a_python_dict_is_read_too():
    assert arguments(repr({"code": "if a:\n  b('c')"})) == [("code", "if a:\n  b('c')")]


def test_fenced_code_is_set_apart():
    assert with_code("Run:\n```sh\nls\n  -l\n```\nDone") == [
        (False, "Run:"),
        (True, "ls\n  -l"),
        (False, "Done"),
    ]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (f"<output>\n{RAISED}KeyError: a\n</output>", "KeyError: a"),
        (
            f"{RAISED}KeyError: a\n\nDuring handling:\n\n{RAISED}OSError: b".replace("\n", "\r\n"),
            "OSError: b",
        ),
        (json.dumps({"stderr": f'{RAISED}ValueError: "c"', "code": 1}), 'ValueError: "c"'),
        (RAISED.replace(":\n", ":\nhello\n", 1) + "KeyError: a", "KeyError: a"),
        (RAISED, None),
        ("Error: no\n  traceback\nhere", None),
    ],
)
def test_the_last_line_of_a_traceback(text, line):
    assert last_line(text) == line


def test_an_agent_that_ran_during_a_call_is_inside_it():
    def during(start, end):
        zero = datetime(2026, 1, 1, tzinfo=UTC)
        return {"started_at": zero + timedelta(seconds=start), "ended_at": zero + timedelta(seconds=end)}

    steps = [
        Step("model", output="I will ask.", agent="lead", **during(0, 1)),
        Step("tool", "ask", parent=0, agent="lead", **during(1, 5)),
        Step("user", output="What is it?"),
        Step("model", output="This.", agent="helper", **during(2, 4)),
        Step("model", output="Done.", agent="lead", **during(5, 6)),
    ]
    view = TranscriptView(Run(format="plain", steps=steps), [])
    assert [line.within for line in view.lines] == [(), (), (1,), (1,), ()]
