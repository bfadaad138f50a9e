"""How many recorded requests are rebuilt, and whether the base's are the ones that were sent.

python benchmarks/rebuilding.py TRACES

TRACES is the folder of public traces. What was sent is read here from the raw files, with none of Climber's
readers. Each project is a real repository whose editable files are the recorded system prompts and
tools' descriptions, or the first message of a request that has neither.
"""

import argparse
import json
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from climber.config import load_config
from climber.domain.candidate import File
from climber.evaluation.backtest.requests import Rebuilder
from climber.ingest import ingest
from climber.models.protocol import Request
from climber.repo import HarnessRepo, Snapshot
from climber.store import Store
from climber.store.runs import load_runs

Json = Any
ADDED = " One more rule."


@dataclass
class Sent:
    """One request, as OpenAI's chat messages."""

    messages: list[Json]
    tools: dict[str, str]  # descriptions by name, where the file has them

    @property
    def system(self) -> str:
        return "\n\n".join(m["content"] for m in self.messages if m["role"] == "system")

    def key(self) -> str:
        """A result stands with its call, since ids pair them in whichever order they come."""
        said: list[Json] = []
        by_id = {}
        for message in (m for m in self.messages if m["role"] != "system"):
            calls = message.get("tool_calls") or []
            made = [[call["function"]["name"], parsed(call["function"]["arguments"])] for call in calls]
            by_id |= {call["id"]: one for call, one in zip(calls, made, strict=True)}
            if message["role"] == "tool":  # One tracer gives results other ids than their calls.
                call = by_id.get(message["tool_call_id"]) or next(c for c in said[-1][2] if not c[2:])
                call.append(parsed(message["content"]))
            elif made and said and said[-1][2] and not said[-1][2][0][2:]:  # Responses lists each call apart
                said[-1][2].extend(made)
            else:
                said.append((message["role"], message.get("content") or "", made))
        return json.dumps([self.system, said, self.tools], sort_keys=True)


def parsed(arguments: Json) -> Json:
    try:
        return json.loads(arguments)
    except (TypeError, ValueError):
        return arguments


def key_of(request: Request, with_tools: bool) -> str:
    messages: list[Json] = [{"role": "system", "content": request.system}]
    for one in request.messages:
        calls = [chat_call(call.id, call.name, call.arguments) for call in one.calls]
        messages.append(
            {"role": one.role, "content": one.text, "tool_calls": calls, "tool_call_id": one.call_id}
        )
    return Sent(messages, {tool.name: tool.description for tool in request.tools if with_tools}).key()


def chat_call(call_id: str, name: str, arguments: Json) -> Json:
    return {"id": call_id, "function": {"name": name, "arguments": arguments}}


def tau_bench(path: Path) -> Iterator[Sent]:
    for run in json.loads(path.read_text()):
        yield from (Sent(run["traj"][:n], {}) for n, m in enumerate(run["traj"]) if m["role"] == "assistant")


def attribute_sets(value: Json) -> Iterator[dict[str, Json]]:
    if isinstance(value, dict) and isinstance(found := value.get("attributes"), list):
        yield {pair["key"]: next(iter(pair["value"].values()), None) for pair in found}
    elif isinstance(value, dict) and "attributes" in value:
        yield value["attributes"]
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from attribute_sets(inner)


def numbered(fields: dict[str, Json], prefix: str) -> list[dict[str, Json]]:
    items: dict[int, dict[str, Json]] = {}
    for name, value in fields.items():
        if found := re.fullmatch(rf"{re.escape(prefix)}\.(\d+)\.\w+\.(.+)", name):
            items.setdefault(int(found[1]), {})[found[2]] = value
    return [items[number] for number in sorted(items)]


def openinference(path: Path) -> Iterator[Sent]:
    for fields in attribute_sets(json.loads(path.read_text())):
        messages = [
            {
                "role": one["role"],
                "content": one.get("content") or "\n".join(c["text"] for c in numbered(one, "contents")),
                "tool_call_id": one.get("tool_call_id"),
                "tool_calls": [
                    chat_call(call["id"], call["function.name"], call.get("function.arguments", "{}"))
                    for call in numbered(one, "tool_calls")
                ],
            }
            for one in numbered(fields, "llm.input_messages")
        ]
        schemas = [json.loads(tool["json_schema"]) for tool in numbered(fields, "llm.tools")]
        tools = [schema.get("function", schema) for schema in schemas]
        if messages:
            yield Sent(messages, {tool["name"]: tool["description"] for tool in tools})


def otel_genai(path: Path) -> Iterator[Sent]:
    """Spans of OpenTelemetry's GenAI conventions that hold a model call's messages as `parts`."""
    for fields in attribute_sets(json.loads(path.read_text())):
        if fields.get("gen_ai.operation.name") != "chat" or "parts" not in fields.get(
            "gen_ai.input.messages", ""
        ):
            continue
        system = {"role": "system", "parts": parsed(fields.get("gen_ai.system_instructions")) or []}
        messages: list[Json] = []
        for turn in [system, *parsed(fields["gen_ai.input.messages"])]:
            parts = turn["parts"]
            for part in (part for part in parts if part["type"] == "tool_call_response"):
                result = part.get("response", part.get("result"))
                messages.append({"role": "tool", "content": result, "tool_call_id": part["id"]})
            made = (part for part in parts if part["type"] == "tool_call")
            calls = [chat_call(part["id"], part["name"], part.get("arguments") or {}) for part in made]
            said = "\n".join(part["content"] for part in parts if part["type"] == "text")
            messages += [{"role": turn["role"], "content": said, "tool_calls": calls}] * bool(said or calls)
        tools = [tool.get("function", tool) for tool in parsed(fields.get("gen_ai.tool.definitions")) or []]
        yield Sent(messages, {tool["name"]: tool.get("description") or "" for tool in tools})


def anthropic(path: Path) -> Iterator[Sent]:
    """Each request of the log, and the earlier ones that its history shows."""
    text = path.read_text()
    for body in [json.loads(text)] if path.suffix == ".json" else map(json.loads, text.splitlines()):
        tools = {
            tool["name"]: tool["description"] for tool in body.get("tools", []) if "input_schema" in tool
        }
        messages = [{"role": "system", "content": block["text"]} for block in body.get("system", [])]
        for turn in body["messages"]:
            if turn["role"] == "assistant":
                yield Sent(list(messages), tools)
            blocks = turn["content"]
            blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
            results = [block for block in blocks if block["type"] == "tool_result"]
            messages += [
                {"role": "tool", "content": b["content"], "tool_call_id": b["tool_use_id"]} for b in results
            ]
            uses = [block for block in blocks if block["type"] == "tool_use"]
            calls = [chat_call(use["id"], use["name"], use["input"]) for use in uses]
            said = "".join(block["text"] for block in blocks if block["type"] == "text")
            messages += [{"role": turn["role"], "content": said, "tool_calls": calls}] * bool(said or calls)


def as_anthropic_log(tau: Path, log: Path) -> Path:
    """The same conversations as bodies of Anthropic's Messages API, since few real ones are public."""
    bodies = []
    for number, run in enumerate(json.loads(tau.read_text())):
        system, *rest = run["traj"]
        turns, open_id = [], ""
        for at, message in enumerate(rest):
            blocks = [{"type": "text", "text": message["content"]}] if message.get("content") else []
            if message["role"] == "tool":
                blocks = [{"type": "tool_result", "tool_use_id": open_id, "content": message["content"]}]
            for call in message.get("tool_calls") or []:
                open_id, name = f"toolu_{number}_{at}", call["function"]["name"]
                given = json.loads(call["function"]["arguments"])
                blocks.append({"type": "tool_use", "id": open_id, "name": name, "input": given})
            turns.append(
                {"role": "assistant" if message["role"] == "assistant" else "user", "content": blocks}
            )
        prompt = [{"type": "text", "text": system["content"]}]
        bodies.append({"model": "claude", "max_tokens": 1024, "system": prompt, "messages": turns})
    log.write_text("".join(json.dumps(body) + "\n" for body in bodies))
    return log


def measure(paths: list[Path], sent: list[Sent]) -> dict[str, int]:
    """A request is `changed` if a sentence added to every editable text is all that differs in it."""
    prompts = sorted(
        {one.system or one.messages[0]["content"] for one in sent if one.system or not one.tools}
    )
    descriptions = sorted({text for one in sent for text in one.tools.values()})

    def files(added: str) -> dict[str, str]:
        named = {f"prompt{n}.md": text.rstrip() + added + "\n" for n, text in enumerate(prompts)}
        return named | {"tools.json": json.dumps({n: text + added for n, text in enumerate(descriptions)})}

    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        settings = '[harness]\neditable = ["*.md", "tools.json"]\n[backtest]\nmodel = "openai:m"\n'
        for name, text in (files("") | {"climber.toml": settings}).items():
            (root / name).write_text(text)
        for args in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-qm", "Add the harness"]):
            subprocess.run(["git", "-c", "user.name=B", "-c", "user.email=b@b", *args], cwd=root, check=True)
        config = load_config(root)
        ingest([str(path.resolve()) for path in paths], config, store := Store(config.state))
        with store.read() as connection:
            runs = load_runs(connection, [row[0] for row in connection.execute("FROM runs").fetchall()])
        counts, wanted = Counter({"runs": len(runs), "requests": len(sent)}), Counter(map(Sent.key, sent))
        with closing(HarnessRepo(config)) as harness, closing(Rebuilder(harness, runs)) as rebuilder:
            replaced = {name: File(text.encode()) for name, text in files(ADDED).items()}
            for run in runs:
                counts["rebuilt runs"] += rebuilder.obstacle(run) is None
                for position in rebuilder.positions(run):
                    base = rebuilder.request(harness.base, run, position)
                    edited = rebuilder.request(Snapshot(harness.base.commit, replaced), run, position)
                    found = key_of(base, bool(run.tools))
                    counts["as sent"] += wanted[found] > 0
                    wanted[found] -= 1
                    after = key_of(edited, bool(run.tools))
                    counts["changed"] += after != found and after.replace(ADDED, "") == found
                    counts["rebuilt requests"] += 1
    return counts


SPAN_FORMATS = [
    ("OpenTelemetry GenAI", otel_genai, "otel-genai/span-dumps/*/*.json"),
    ("OpenInference", openinference, "openinference/*/*.json"),
]


def results(traces: Path) -> Iterator[tuple[str, dict[str, int]]]:
    tau = traces / "tau-bench/sierra/gpt-4o-airline.json"
    yield "tau-bench", measure([tau], list(tau_bench(tau)))
    for name, read, glob in SPAN_FORMATS:
        spans = [path for path in sorted(traces.glob(glob)) if any(read(path))]
        yield name, measure(spans, [one for path in spans for one in read(path)])
    logs = sorted(traces.glob("anthropic-messages/*/*CallsRequest/*-request.json"))
    logs += sorted(traces.glob("anthropic-messages/*/*CallRequest/*-request.json"))
    yield "Anthropic", measure(logs, [one for path in logs for one in anthropic(path)])
    with tempfile.TemporaryDirectory() as folder:
        log = as_anthropic_log(tau, Path(folder) / "log.jsonl")
        yield "tau-bench as Anthropic's", measure([log], list(anthropic(log)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path)
    for name, counts in results(parser.parse_args().traces):
        print(f"{name}: " + ", ".join(f"{count:,} {what}" for what, count in counts.items()), flush=True)


if __name__ == "__main__":
    main()
