"""A scripted server on loopback that speaks OpenAI's and Anthropic's protocols.

    with ModelServer(["Hello", Fail(429), call("read_file", path="prompt.md")]) as server:
        ...  # point OPENAI_BASE_URL at server.openai_url, or pass server.env to a subprocess

The script is a list of answers, or a function from the request's body to one.
"""

import json
import os
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments as a dict or as raw text)
    ending: str = "done"  # or cut_off, refused; in mid-reply: drop, error, stall
    usage: tuple | None = (100, 20, 0)  # input, output, and the cached part of the input
    thinking: str | None = None
    whole: bool = False  # as a server that does not stream
    counts: dict = field(default_factory=dict)  # further fields of OpenAI's usage


@dataclass
class Fail:
    status: int
    message: str = "Something went wrong."
    code: str = "error"
    headers: dict = field(default_factory=dict)
    body: object = None  # in the place of the usual one


@dataclass
class Raw:
    body: str
    content_type: str = "text/event-stream"


def call(name, **arguments):
    return Say(calls=[(name, arguments)])


def say_json(**fields):
    return Say(json.dumps(fields))


class ModelServer(ThreadingHTTPServer):
    def __init__(self, script=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script if callable(script) else list(script)
        self.requests, self.headers = [], []
        self.stalled, self.closing, self.lock = threading.Event(), threading.Event(), threading.Lock()
        self.anthropic_url = f"http://127.0.0.1:{self.server_port}"
        self.openai_url = f"{self.anthropic_url}/v1"
        self.variables = {"OPENAI_BASE_URL": self.openai_url, "ANTHROPIC_BASE_URL": self.anthropic_url}

    @property
    def env(self):
        return {name: value for name, value in os.environ.items() if "API_KEY" not in name} | self.variables

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def answer(self, body, headers):
        with self.lock:
            self.requests.append(body)
            self.headers.append(headers)
            if callable(self.script):
                answer = self.script(body)
            else:
                answer = self.script.pop(0) if self.script else Fail(400, "The script has run out.")
            return Say(answer) if isinstance(answer, str) else answer, len(self.requests)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer, number = self.server.answer(body, self.headers)
        try:
            self._send(answer, number, body.get("stream"), self.path.partition("?")[0].rpartition("/")[2])
        except ConnectionError:
            return  # the client gave up

    def _send(self, answer, number, stream, api):
        whole, events = _APIS[api]
        if isinstance(answer, Fail):
            error = {"type": "error", "error": {"type": answer.code, "message": answer.message}}
            self._start(answer.status, "application/json", json.dumps(answer.body or error), answer.headers)
        elif isinstance(answer, Raw):
            self._start(200, answer.content_type, answer.body)
        elif answer.whole or not stream:
            self._start(200, "application/json", json.dumps(whole(answer, number)))
        else:
            self._start(200, "text/event-stream", "")
            self._stream(answer, *events(answer, number))

    def _start(self, status, content_type, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Type": content_type, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def _stream(self, answer, events, closing):
        if answer.ending == "error":
            closing = [{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}]
        for event in events + ([] if answer.ending in ("drop", "stall") else closing):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode())
        if answer.ending == "stall":
            self.server.stalled.set()
            self.server.closing.wait(60)


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def _calls(say, number):
    return [
        (f"call_{number}_{index}", name, arguments if isinstance(arguments, str) else json.dumps(arguments))
        for index, (name, arguments) in enumerate(say.calls)
    ]


def _openai_whole(say, number):
    calls = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for call_id, name, arguments in _calls(say, number)
    ]
    text = {"refusal" if say.ending == "refused" else "content": say.text}
    finish = "length" if say.ending == "cut_off" else "tool_calls" if calls else "stop"
    if say.ending == "refused" and not say.text:
        finish = "content_filter"
    usage = say.usage and {
        "prompt_tokens": say.usage[0],
        "completion_tokens": say.usage[1],
        "prompt_tokens_details": {"cached_tokens": say.usage[2]},
        **say.counts,
    }
    message = {"role": "assistant", **text, "tool_calls": calls or None}
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    return {"model": "scripted", "choices": choices, "usage": usage}


def _openai_events(say, number):
    whole = _openai_whole(say, number)
    deltas = [{"refusal" if say.ending == "refused" else "content": half} for half in _halves(say.text)]
    for index, (call_id, name, arguments) in enumerate(_calls(say, number)):
        deltas.append({"tool_calls": [{"index": index, "id": call_id, "function": {"name": name}}]})
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": h}}]} for h in _halves(arguments)
        ]
    last = {"index": 0, "delta": {}, "finish_reason": whole["choices"][0]["finish_reason"]}
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    return events, [{"choices": [last]}, {"choices": [], "usage": whole["usage"]}, "[DONE]"]


def _anthropic_end(say):
    stop = {"cut_off": "max_tokens", "refused": "refusal"}.get(
        say.ending, "tool_use" if say.calls else "end_turn"
    )
    total, output, cached = say.usage or (0, 0, 0)
    return stop, {"input_tokens": total - cached, "output_tokens": output, "cache_read_input_tokens": cached}


def _anthropic_whole(say, number):
    stop, usage = _anthropic_end(say)
    content = [{"type": "text", "text": say.text}] + [
        {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments)}
        for call_id, name, arguments in _calls(say, number)
    ]
    return {"type": "message", "role": "assistant", "content": content, "stop_reason": stop, "usage": usage}


def _anthropic_events(say, number):
    stop, usage = _anthropic_end(say)
    blocks = []
    if say.thinking:
        thought = {"type": "thinking_delta", "thinking": say.thinking}
        signature = {"type": "signature_delta", "signature": "signed"}
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, [thought, signature]))
    if say.text:
        blocks.append(
            ({"type": "text", "text": ""}, [{"type": "text_delta", "text": h} for h in _halves(say.text)])
        )
    for call_id, name, arguments in _calls(say, number):
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(arguments)]
        blocks.append(({"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas))
    message = {"role": "assistant", "content": [], "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": message}, {"type": "ping"}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    end = {"delta": {"stop_reason": stop}, "usage": {"output_tokens": usage["output_tokens"]}}
    return events, [{"type": "message_delta", **end}, {"type": "message_stop"}]


def _responses_whole(say, number):
    output = []
    if say.thinking:
        output.append(
            {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": say.thinking}
        )
    if say.text:
        part = {"type": "output_text", "text": say.text, "annotations": []}
        part = {"type": "refusal", "refusal": say.text} if say.ending == "refused" else part
        message = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed"}
        output.append({**message, "content": [part], "phase": "commentary" if say.calls else "final_answer"})
    output += [
        {
            "type": "function_call",
            "id": f"fc_{call_id}",
            "call_id": call_id,
            "name": name,
            "arguments": arguments,
        }
        for call_id, name, arguments in _calls(say, number)
    ]
    reason = {"cut_off": "max_output_tokens", "refused": not say.text and "content_filter"}.get(say.ending)
    usage = say.usage and {
        "input_tokens": say.usage[0],
        "output_tokens": say.usage[1],
        "total_tokens": say.usage[0] + say.usage[1],
        "input_tokens_details": {"cached_tokens": say.usage[2]},
        **say.counts,
    }
    end = (
        {"status": "incomplete", "incomplete_details": {"reason": reason}}
        if reason
        else {"status": "completed"}
    )
    return {
        "id": f"resp_{number}",
        "object": "response",
        "error": None,
        "output": output,
        "usage": usage,
        **end,
    }


def _responses_events(say, number):
    whole = _responses_whole(say, number)
    events = [{"type": "response.created", "response": {"status": "in_progress", "output": []}}]
    for index, item in enumerate(whole["output"]):
        begun = {"type": item["type"], "id": item["id"]}
        kind = item["content"][0]["type"] if item["type"] == "message" else "function_call_arguments"
        text = say.text if item["type"] == "message" else item.get("arguments")
        events.append({"type": "response.output_item.added", "output_index": index, "item": begun})
        events += [
            {"type": f"response.{kind}.delta", "output_index": index, "delta": h} for h in _halves(text)
        ]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    return events, [{"type": f"response.{whole['status']}", "response": whole}]


def streamed(*events):
    """These events, as they are."""
    names = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
    return Raw("".join(f"{name}data: {json.dumps(e)}\n\n" for name, e in zip(names, events, strict=True)))


_APIS = {
    "completions": (_openai_whole, _openai_events),
    "responses": (_responses_whole, _responses_events),
    "messages": (_anthropic_whole, _anthropic_events),
}
