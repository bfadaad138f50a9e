"""Conversations in any provider's form: Climber's plain format, and requests with their responses."""

from collections.abc import Iterator
from functools import partial

from climber.domain.messages.finding import request_messages
from climber.domain.messages.plain import plain_steps
from climber.domain.messages.reading import read_messages
from climber.domain.messages.records import ChatMessage
from climber.domain.messages.steps import steps_of
from climber.domain.run import Outcome, Run, Step
from climber.ingest import released
from climber.ingest.formats import conversations
from climber.ingest.formats.spans.model_calls import tools_of
from climber.ingest.formats.usage import count_tokens
from climber.ingest.reading import ChatRun, Item, RecordFormat, Source
from climber.util.text import Json
from climber.util.values import (
    as_bool,
    as_dict,
    as_float,
    as_id,
    as_list,
    as_score,
    as_str,
    as_time,
    dig,
    first,
)

_ID = ("id", "run_id", "trace_id", "custom_id", "instance_id")
_SESSION = ("session_id", "conversation_id", "thread_id")
_SCORE = ("score", "reward")
_VERDICT = ("outcome", "passed", "success", "resolved")
_LOGGED_AT = ("timestamp", "created_at", "created", "time")
_TIMES = ("started_at", "start_time", "ended_at", "end_time", *_LOGGED_AT)
_REQUEST = ("request", "request_body", "body")
_RESPONSE = ("response", "response_body", "completion")
_OWN_FIELDS = {
    *(*_ID, *_SESSION, *_SCORE, *_TIMES, *_REQUEST, *_RESPONSE),
    *("messages", "feedback", "input", "output", "expected", "case_id", "agent", "model", "commit"),
    *("tools", "functions", "usage", "cost_usd", "metadata", "stop_reason", "choices"),
}


def read_conversation(record: dict[str, Json], format: str) -> ChatRun:
    request, response = _request(record) or {}, _response(record)
    items = conversations.listed(request) or []
    if not items and ("messages" in request or not response):
        raise ValueError('"messages" is empty or is not a list. Give a list of {"role", "content"}')
    replies = conversations.replies_in(response)
    steps = _steps(request, items, replies)
    run = describe(Run(format=format, steps=steps), record)
    if "messages" not in record:
        run.agent = run.agent or as_str(first(record, "appName", "app_name"))
        run.input, run.output = (None if isinstance(v, list | dict) else v for v in (run.input, run.output))
        run.metadata = {key: value for key, value in run.metadata.items() if key not in conversations.HOLDERS}
    named = first(response, "model", "modelVersion", "model_version") or first(request, "model", "modelId")
    run.model = run.model or as_str(named)
    run.tools = _tools(request)
    run.metadata |= {name: request[name] for name in ("temperature", "response_format") if name in request}
    if previous := request.get("previous_response_id"):
        run.metadata["previous_response_id"] = previous
    if reply := next((step for step in reversed(steps) if step.kind == "model" and replies), None):
        conversations.describe_reply(reply, response)
        if reply.input_tokens is not None:  # it is of one call; the run's is the sum over its snapshots
            run.input_tokens = run.output_tokens = run.cached_tokens = None
    return ChatRun(run, partial(released.chat_steps, request, response))


def _steps(request: dict[str, Json], items: list[Json], replies: list[ChatMessage]) -> list[Step]:
    if (
        replies and items and replies[-1].fields == items[-1]
    ):  # it was added to the list before both were logged
        items = items[: -len(replies)]
    system = conversations.with_system(request, [])
    if items and not system and (steps := plain_steps([*items, *(reply.fields for reply in replies)])):
        return steps
    # A response that was logged alone has no request, and one of a batch may have its prompt as text.
    asked = read_messages(items) if items else request_messages(first(request, "input", "contents"))
    return steps_of([*system, *asked, *replies], conversations.describe_reply)


def describe(run: Run, record: dict[str, Json]) -> Run:
    """Sets what the plain format says of a run, beside its messages."""
    run.source_id, run.session_id = as_id(first(record, *_ID)), as_id(first(record, *_SESSION))
    run.case_id, run.commit = as_id(record.get("case_id")), as_str(record.get("commit"))
    run.agent, run.model = as_str(record.get("agent")), as_str(record.get("model"))
    run.input, run.output, run.expected = record.get("input"), record.get("output"), record.get("expected")
    run.score, run.outcome = as_score(first(record, *_SCORE)), _verdict(record)
    run.feedback, run.stop_reason = as_str(record.get("feedback")), as_str(record.get("stop_reason"))
    run.started_at = as_time(first(record, "started_at", "start_time"))
    # Each snapshot of a conversation is logged at another time, so that time cannot be its start.
    run.ended_at = as_time(first(record, "ended_at", "end_time", *_LOGGED_AT))
    run.cost_usd = as_float(record.get("cost_usd"))
    if usage := as_dict(record.get("usage")):
        count_tokens(run, usage)
        run.cost_usd = as_float(first(usage, "cost_usd", "cost")) if run.cost_usd is None else run.cost_usd
    extras = {key: value for key, value in record.items() if key not in _OWN_FIELDS}
    unread_times = {key: record[key] for key in _TIMES if record.get(key) and not as_time(record[key])}
    run.metadata = unread_times | extras | as_dict(record.get("metadata"))
    return run


def _request(record: dict[str, Json]) -> dict[str, Json] | None:
    if "messages" in record or conversations.listed(record):
        return record
    request = as_dict(first(record, *_REQUEST) or dig(record, "input", "inputBodyJson"))
    request = as_dict(request.get("body")) or request
    if "messages" in request or conversations.listed(request):
        return request
    return request or record if conversations.is_response(_response(record)) else None


def _response(record: dict[str, Json]) -> dict[str, Json]:
    if "choices" in record or conversations.is_response(record):
        return record
    given = first(record, *_RESPONSE) or dig(record, "output", "outputBodyJson")
    response = as_dict(given)
    if "role" in response:
        return {"choices": [{"message": response}]}
    is_text = isinstance(given, str) and given and not {"choices", "body", "error"} & response.keys()
    if is_text and not conversations.is_response(response):
        return {"choices": [{"message": {"role": "assistant", "content": given}}]}
    if "messages" not in record and isinstance(dig(record, "output", 0), dict):
        return {"output": record["output"]}  # beside its input, as the Responses API names them
    return as_dict(response.get("body")) or response


def _tools(request: dict[str, Json]) -> list[Json]:
    tools = [*as_list(request.get("tools")), *as_list(request.get("functions"))]
    if all(isinstance(tool, dict) and "function" in tool for tool in tools) and "toolConfig" not in request:
        return tools
    return tools_of([*tools, *as_list(dig(request, "toolConfig", "tools"))]) or []


def _verdict(record: dict[str, Json]) -> Outcome:
    passed = as_bool(first(record, *_VERDICT))
    return "unknown" if passed is None else "pass" if passed else "fail"


def _lowered(record: dict[str, Json]) -> dict[str, Json]:
    return {key.strip().lower(): value for key, value in record.items()}


def _is_plain(record: dict[str, Json]) -> bool:
    fields = _lowered(record)
    return "messages" in fields and not fields.keys().isdisjoint(("id", "score", "feedback", "case_id"))


def _read_plain(record: dict[str, Json], source: Source) -> Iterator[Item]:
    known = {key: value for key, value in _lowered(record).items() if key in _OWN_FIELDS}
    others = {key: value for key, value in record.items() if key.strip().lower() not in known}
    yield read_conversation(known | others, "plain")


def _read_chat(record: dict[str, Json], source: Source) -> Iterator[Item]:
    yield read_conversation(record, "openai-chat")


FORMATS = [
    RecordFormat("plain", _is_plain, _read_plain),
    RecordFormat("openai-chat", lambda record: _request(record) is not None, _read_chat),
]
