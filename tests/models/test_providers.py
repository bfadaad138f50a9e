"""One contract, which all three APIs keep over real HTTP."""

import json
import threading
import time

import pytest
from pydantic import BaseModel

from climber.models import ModelError, Models, Spend
from climber.models.protocol import Message, Request, Retry, Text, ToolCall, ToolSpec, Usage
from climber.models.waiting import Stopped
from tests.model_server import Fail, ModelServer, Raw, Say, say_json, streamed
from tests.models.helpers import APIS, settings_for

HELLO = Request("Be brief.", (Message("user", "Hello"),))
TOOLS = (ToolSpec("add", "Adds.", {"type": "object", "properties": {"a": {"type": "integer"}}}),)


class Answer(BaseModel):
    number: int


@pytest.fixture(params=APIS)
def name(request):
    return request.param


@pytest.fixture
def model(server, name):
    return Models(settings_for(server, input_price=2, cached_price=0.5, output_price=10)).get(name)


@pytest.mark.slow
def test_text_arrives_in_pieces_and_is_priced(server, model):
    server.script = [Say("Good day", usage=(1000, 50, 400))]
    *pieces, reply = model.stream(HELLO)
    assert pieces == [Text("Good"), Text(" day")]
    assert (reply.text, reply.ending, reply.usage) == ("Good day", "done", Usage(1000, 50, 400))
    assert model.spent == Spend(1000, 50, (600 * 2 + 400 * 0.5 + 50 * 10) / 1e6)
    assert "Be brief." in json.dumps(server.requests)


@pytest.mark.parametrize("whole", [False, True])
def test_tool_calls_come_back_whether_or_not_the_server_streams(server, model, whole):
    server.script = [Say("Both.", [("add", {"a": 1}), ("add", {"a": "é"})], whole=whole)]
    *_, reply = model.stream(Request("", HELLO.messages, TOOLS))
    assert [(call.name, call.readable) for call in reply.calls] == [("add", {"a": 1}), ("add", {"a": "é"})]
    assert (reply.text, reply.usage) == ("Both.", Usage(100, 20))


@pytest.mark.parametrize(
    "fault",
    [
        Fail(429),
        Fail(500),
        Fail(529, code="overloaded_error"),
        Say("Half a re", ending="drop"),
        Say("Half a re", ending="error"),
        Raw("<html>A proxy's page</html>", "text/html"),
        Raw("[1, 2", "application/json"),
        Raw('{"choices": 3, "content": 3}', "application/json"),
        Raw("event: message_start\ndata: nonsense\n\n"),
        Raw("event: message_start\ndata: 7\n\n"),
    ],
)
def test_passing_faults_are_retried(server, model, fault):
    server.script = [fault, "Fine"]
    events = list(model.stream(HELLO))
    assert events[-1].text == "Fine"
    assert isinstance(events[-4], Retry)


def test_retries_end_and_requests_turned_away_cost_nothing(server, model):
    server.script = lambda _: Fail(429, "Slow down")
    with pytest.raises(ModelError, match=r"answered 429.*Slow down"):
        model.text("Hello")
    assert (len(server.requests), model.spent) == (3, Spend())


def test_a_reply_that_breaks_off_or_has_no_counts_is_charged_by_estimate(server, model):
    server.script = [Say("word " * 60, ending="drop"), Say("word " * 60, usage=None)]
    model.text("x" * 3000)
    assert 2000 < model.spent.input_tokens < 2200
    assert 200 <= model.spent.output_tokens < 230


def test_retry_after_is_obeyed_unless_it_is_too_long(server, model):
    server.script = [
        Fail(429, headers={"Retry-After": "0.2"}),
        "Fine",
        Fail(429, headers={"Retry-After": "900"}),
    ]
    start = time.monotonic()
    assert model.text("Hello") == "Fine"
    assert time.monotonic() - start >= 0.2
    with pytest.raises(ModelError, match="429"):
        model.text("Hello")
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("answer", "trouble", "words"),
    [
        (Fail(401), "lasting", "_API_KEY"),
        (Fail(404), "lasting", "the model's name"),
        (Fail(429, code="insufficient_quota"), "lasting", "credit"),
        (Fail(400, "small:1b does not support tools"), "no_tools", "tools = false"),
        (Fail(500, "tools param requires --jinja flag"), "no_tools", "tools = false"),
        (Say("It was", ending="cut_off"), "cut_off", "max_output_tokens"),
        (Say("I cannot help.", ending="refused"), "refused", "I cannot help"),
        (Say(ending="refused"), "refused", "refused"),
    ],
)
def test_what_a_retry_cannot_mend_is_named_at_once(server, model, answer, trouble, words):
    server.script = [answer]
    with pytest.raises(ModelError, match=words) as caught:
        model.text("Hello")
    assert (caught.value.trouble, len(server.requests)) == (trouble, 1)


@pytest.mark.parametrize(
    "said",
    [
        "prompt is too long: 9000 tokens > 4096 maximum",
        "This model's maximum context length is 4096 tokens.",
        "request (9000 tokens) exceeds the available context size (4096 tokens), try increasing it",
    ],
)
def test_a_context_shorter_than_assumed_is_found_and_remembered(server, model, said):
    server.script = lambda body: Fail(400, said) if len(json.dumps(body)) > 12_000 else "Fine"
    assert model.text("start " + "x" * 500_000 + " end") == "Fine"
    assert all(word in json.dumps(server.requests[-1]) for word in ("start", "end", "cut from"))
    before = len(server.requests)
    model.text("y" * 500_000)
    assert len(server.requests) == before + 1


def test_a_schema_is_sent_and_dropped_where_the_server_refuses_it(server, model):
    refusal = Fail(400, "response_format and output_config are not supported")
    server.script = [say_json(number=1), refusal, 'Here:\n```json\n{"number": 2}\n```', say_json(number=3)]
    assert [model.structured("Count", Answer).number for _ in range(3)] == [1, 2, 3]
    sent = [bool(body.keys() & {"response_format", "output_config", "text"}) for body in server.requests]
    assert sent == [True, True, False, False]


def test_a_schema_is_sent_in_the_older_form_to_a_server_that_knows_no_other(server):
    server.script = [Fail(500, "Input should be 'text' or 'json_object'"), say_json(number=1)]
    assert Models(settings_for(server)).get("openai:m").structured("Count", Answer).number == 1
    first, second = (body["response_format"] for body in server.requests)
    assert second == {"type": "json_object", "schema": first["json_schema"]["schema"]}


def test_the_server_can_say_whether_to_retry(server, model):
    server.script = [Fail(400, headers={"x-should-retry": "true"}), "Hello"]
    assert model.text("Hi") == "Hello"
    server.script = [Fail(503, headers={"x-should-retry": "false"}), "Never asked for"]
    with pytest.raises(ModelError, match="answered 503"):
        model.text("Hi")


def test_the_key_is_sent_and_never_shown(server, name, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-made-up-for-this-test\n")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "not-for-models")
    server.script = [Fail(401, "sk-made-up-for-this-test is wrong")]
    with pytest.raises(ModelError, match=r"\[key\] is wrong.*MY_KEY"):
        Models(settings_for(server, api_key_env="MY_KEY")).get(name).text("Hello")
    assert "sk-made-up-for-this-test" in str(server.headers[0])


def test_a_server_that_has_stopped_is_named(name):
    with ModelServer() as server:
        model = Models(settings_for(server)).get(name)
    with pytest.raises(ModelError, match=f"{server.server_port}.* cannot be reached"):
        model.text("Hello")
    assert model.spent == Spend()


def test_a_silent_server_times_out(server, name):
    server.script = [Say("Hm", ending="stall")]
    with pytest.raises(ModelError, match=r"silent for 0\.3 s"):
        Models(settings_for(server, {"retries": 0}, timeout=0.3)).get(name).text("Hello")


def test_cancelling_ends_a_call_in_mid_reply(server, name):
    server.script = [Say("Hm", ending="stall")]
    models = Models(settings_for(server))
    threading.Thread(target=lambda: server.stalled.wait(30) and models.cancel()).start()
    with pytest.raises(Stopped, match="cancelled"):
        models.get(name).text("Hello")
    assert models.spent.input_tokens > 0


def test_the_chain_falls_back_and_rests_the_model_that_failed(server):
    server.script = lambda body: Fail(503) if "stream_options" in body else "From the second"
    model = Models(settings_for(server)).get("openai:m", fallback=["anthropic:m"])
    assert [model.text("Hello"), model.text("Hello")] == ["From the second"] * 2
    assert ["stream_options" in body for body in server.requests] == [True, True, True, False, False]
    server.script = lambda _: Fail(401)
    with pytest.raises(ModelError, match=r"anthropic:m .* Then openai:m"):
        model.text("Hello")


def test_openai_parameters_follow_what_the_server_accepts(server):
    server.script = [
        Fail(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        Fail(400, "Unsupported value: 'temperature' does not support 0 with this model."),
        say_json(number=1),
    ]
    Models(settings_for(server)).get("openai:m").structured(
        "Count", Answer, temperature=0, max_output_tokens=9
    )
    assert server.requests[0]["max_tokens"] == server.requests[2]["max_completion_tokens"] == 9
    assert not server.requests[2].keys() & {"max_tokens", "temperature"}


def test_openai_calls_that_share_an_index_stay_apart(server):
    parts = [{"index": 0, "id": f"c{a}", "function": {"name": "add", "arguments": {"a": a}}} for a in (1, 2)]
    chunk = {"choices": [{"delta": {"tool_calls": parts}, "finish_reason": "stop"}]}
    server.script = [Raw(f"data: {json.dumps(chunk)}\n\n")]
    *_, reply = Models(settings_for(server)).get("openai:m").stream(HELLO)
    assert [call.readable for call in reply.calls] == [{"a": 1}, {"a": 2}]


def test_anthropic_gets_its_thinking_back_and_all_results_in_one_turn(server):
    server.script = [Say("", [("add", {"a": 1}), ("add", '{"a": ')], thinking="Let me see."), "Done"]
    model = Models(settings_for(server)).get("anthropic:m")
    *_, reply = model.stream(Request("", HELLO.messages, TOOLS))
    results = [Message("tool", "2", call_id=call.id) for call in reply.calls]
    turn = Message("assistant", reply.text, reply.calls, signed=reply.signed)
    list(model.stream(Request("", (*HELLO.messages, turn, *results), TOOLS)))
    _, assistant, user = server.requests[1]["messages"]
    assert assistant["content"][0] == {"type": "thinking", "thinking": "Let me see.", "signature": "signed"}
    assert [block["input"] for block in assistant["content"][1:]] == [{"a": 1}, {}]
    assert [block["tool_use_id"] for block in user["content"]] == [call.id for call in reply.calls]
    assert "cache_control" in user["content"][-1]


def test_arguments_that_are_not_json_are_never_sent_back(server, model):
    server.script = ["Fine"]
    turn = Message("assistant", "", (ToolCall("c", "add", '{"a": oops'),))
    list(model.stream(Request("", (*HELLO.messages, turn, Message("tool", "Error", call_id="c")), TOOLS)))
    assert "oops" not in json.dumps(server.requests)


def gemini_quota(quota, delay):
    details = [
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": quota}]},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay},
    ]
    error = {"code": 429, "message": "Over the quota.", "status": "RESOURCE_EXHAUSTED", "details": details}
    return Fail(429, body=[{"error": error}])


def in_mid_reply(**error):
    return streamed({"type": "error", "error": {"message": "It stopped.", **error}})


@pytest.mark.parametrize(
    ("answer", "wait"),
    [
        (gemini_quota("RequestsPerMinute", "34s"), 34),
        (Fail(429, "Rate limit reached. Please try again in 1m2.5s. See the guide."), 62.5),
        (Fail(429, "Please try again in 120ms."), 0.12),
        (Fail(429, "Please retry after 6 seconds."), 6),
        (Fail(429, "Please retry in 9s.", headers={"Retry-After": "3"}), 3),
        (Fail(429, "Try again in a while."), None),
    ],
)
def test_a_delay_is_read_from_the_body(server, name, answer, wait):
    server.script = [answer]
    with pytest.raises(ModelError) as caught:
        Models(settings_for(server, {"retries": 0})).get(name).text("Hello")
    assert (caught.value.__cause__.wait, caught.value.trouble) == (wait, "passing")


def test_a_wait_that_would_outlast_the_time_is_an_outage_and_no_time_out(server, name):
    server.script = [gemini_quota("RequestsPerMinute", "90s")]
    with pytest.raises(ModelError, match='429: "Over the quota'):
        Models(settings_for(server)).get(name, seconds=60).text("Hello")


@pytest.mark.parametrize(
    "answer",
    [
        Fail(401),
        Fail(402),
        Fail(403, "This key may not use a context window of that size."),
        Fail(400, "Your credit balance is too low to use this API.", "invalid_request_error"),
        Fail(400, "You have reached your specified workspace API usage limits.", "invalid_request_error"),
        Fail(400, "API key not valid. Pass another."),
        Fail(429, code="project_spend_limit_exceeded"),
        Fail(429, code="enforced_spend_limit_reached"),
        gemini_quota("GenerateRequestsPerDayPerProjectPerModel", "20s"),
        in_mid_reply(type="insufficient_quota"),
        in_mid_reply(type="authentication_error"),
        in_mid_reply(code=402),
    ],
)
def test_a_dead_key_or_account_is_not_retried(server, model, answer):
    server.script = [answer]
    with pytest.raises(ModelError, match=r"Check the (key|account)") as caught:
        model.text("Hello")
    assert (caught.value.trouble, caught.value.denied, len(server.requests)) == ("lasting", True, 1)


@pytest.mark.parametrize(
    ("name", "sent"),
    [
        ("openai:m", {"reasoning_effort": "low"}),
        ("openai:responses", {"reasoning": {"effort": "low"}}),
        ("anthropic:m", {"output_config": {"effort": "low"}}),
    ],
)
def test_the_reasoning_effort_is_sent_and_never_dropped_in_silence(server, name, sent):
    server.script = ["Fine", Fail(400, "reasoning_effort, or output_config.effort, is not supported.")]
    model = Models(settings_for(server, reasoning_effort="low")).get(name)
    assert model.text("Hello") == "Fine"
    assert sent.items() <= server.requests[0].items()
    with pytest.raises(ModelError, match=r"not supported.*Check the settings"):
        model.structured("Count", Answer)
