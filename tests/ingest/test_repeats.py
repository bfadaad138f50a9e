"""What ran once counts once, and stays readable as history."""

import json

import pytest

from climber.domain.messages import to_messages
from tests.ingest.forms import ANSWERED, ASKED, ERROR, TOOL_RESULT, TOOL_USE, calling, result, said
from tests.ingest.helpers import read_runs, span, write

FIRST_TURN = [ASKED, calling(), result(), ANSWERED]
WHY, BECAUSE = said("user", "Why?"), said("assistant", "It is open.")


def chat_span(trace, number, request, reply, parent=None, **attributes):
    messages = {"input__messages": json.dumps(request), "output__messages": json.dumps([reply])}
    return span(
        trace, number, parent, operation__name="chat", usage__input_tokens="100", **messages, **attributes
    )


def in_turn(tmp_path, files):
    """Ingests each file by itself."""
    for number, records in enumerate(files):
        write(tmp_path / f"in/{number}.jsonl", *records)
        report, runs = read_runs(tmp_path / "in", tmp_path)
        assert not report.rejected
    return runs


def counted(runs):
    calls = [(step.name, step.is_error) for run in runs for step in run.steps if step.kind == "tool"]
    return len(runs), calls, sum(run.input_tokens or 0 for run in runs)


def session_rows(session, messages):
    return [
        {
            "type": message["role"],
            "sessionId": f"{session:08x}-0000-4000-8000-000000000000",
            "uuid": f"{at:08x}-1111-4000-8000-000000000000",
            "timestamp": f"2026-03-02T09:00:0{at}Z",
            "message": message | {"id": f"m{at}", "usage": {"input_tokens": 100}},
        }
        for at, message in enumerate(messages)
    ]


def exchange(request, item):
    response = {"object": "response", "output": [item], "usage": {"input_tokens": 100}}
    return {"request": request, "response": response}


CALL = {"type": "function_call", "call_id": "c1", "name": "refund", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "c1", "output": f"Error: {ERROR}"}
SESSION = [ASKED, said("assistant", [TOOL_USE]), said("user", [TOOL_RESULT]), ANSWERED]
REPEATS = {
    "a trace for each call": (
        [chat_span(1, 1, [ASKED], calling())],
        [chat_span(2, 3, FIRST_TURN[:3], ANSWERED)],
        200,
    ),
    "a record for each turn": (
        [{"id": "t1", "session_id": "s", "messages": FIRST_TURN}],
        [{"id": "t2", "session_id": "s", "messages": [*FIRST_TURN, WHY, BECAUSE]}],
        0,
    ),
    "a forked session": (session_rows(1, SESSION), session_rows(2, [*SESSION, WHY, BECAUSE]), 300),
    "a conversation that the provider keeps": (
        [exchange({"input": ASKED["content"]}, CALL)],
        [exchange({"previous_response_id": "resp_1", "input": [OUTPUT]}, ANSWERED)],
        200,
    ),
}


@pytest.mark.parametrize("order", [1, -1], ids=["in order", "the later first"])
@pytest.mark.parametrize("kind", REPEATS)
@pytest.mark.slow
def test_a_call_that_a_later_run_repeats_counts_once(tmp_path, kind, order):
    *files, tokens = REPEATS[kind]
    runs = in_turn(tmp_path, files[::order])
    assert counted(runs) == (2, [("refund", True)], tokens)
    (later,) = [run for run in runs if any(step.kind == "history" for step in run.steps)]
    assert any(m["role"] == "tool" and ERROR in m["content"] for m in to_messages(later.steps))
    assert counted(read_runs(tmp_path / "in", tmp_path, again=True)[1]) == counted(runs)


def test_runs_that_only_go_alike_both_count(tmp_path):
    trials = [
        {"id": "a", "messages": FIRST_TURN},
        {"id": "b", "messages": [*FIRST_TURN, WHY, BECAUSE]},
        {"id": "c", "messages": FIRST_TURN[:2]},
        {"id": "d", "messages": [result(), ANSWERED]},
    ]
    _, calls, _ = counted(in_turn(tmp_path, [trials]))
    assert calls == [("refund", True), ("refund", True), ("refund", False), (None, True)]


@pytest.mark.parametrize(
    ("call_id", "calls"),
    [
        ("call_Zk31Qm8Lw0Xc72Rb", [("refund", True)]),
        ("[removed from this log]", [("refund", False), (None, True)]),
    ],
)
def test_only_a_real_id_ties_a_result_to_another_run_s_call(tmp_path, call_id, calls):
    records = [
        {"id": "a", "messages": [ASKED, calling(call_id)]},
        {"id": "b", "messages": [result(call_id), ANSWERED]},
    ]
    assert counted(in_turn(tmp_path, [records]))[1] == calls


def test_two_spans_of_a_call_that_the_model_made_once(tmp_path):
    one, twin = (span(1, 3, operation__name="execute_tool", tool__name="refund") for _ in range(2))
    twin["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["spanId"] = "f" * 16
    runs = in_turn(tmp_path, [[chat_span(1, 1, [ASKED], calling()), one, twin]])
    assert counted(runs) == (1, [("refund", False)], 100)
