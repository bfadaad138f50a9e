"""Serves the samples of Inspect tasks. The tasks are loaded once, and each rollout evaluates one sample."""

from __future__ import annotations

import asyncio
import copy
import inspect
import json
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import inspect_ai
from dotenv import load_dotenv
from inspect_ai._eval.loader import load_tasks
from inspect_ai.dataset import MemoryDataset

from climber.graders.evals.hosts.common import HOME, Channel, causes, digest, numbered, plain, relative

GRADES = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
# A retry is Climber's to make, since Inspect would wait out an outage until the rollout timed out.
OPTIONS = {"epochs": 1, "fail_on_error": False, "max_retries": 0, "log_realtime": False}


def describe(task: Any, sample: Any) -> dict[str, Any]:
    """An id that ends in a number may be a position, and the order of choices may be shuffled."""
    asked: Any = sample.input if isinstance(sample.input, str) else [chat_form(each) for each in sample.input]
    targets = [sample.target] if isinstance(sample.target, str) else list(sample.target)
    if sample.choices:
        letters = {chr(ord("A") + at): choice for at, choice in enumerate(sample.choices)}
        asked = {"question": asked, "choices": sorted(sample.choices)}
        targets = [letters.get(target, target) for target in targets]
    is_named = isinstance(sample.id, str) and sample.id and not sample.id[-1].isdigit()
    return {
        "id": f"{task.name}/{sample.id if is_named else digest(asked)}",
        "input": asked,
        "expected": (targets if targets[1:] else "".join(targets)) or None,
    }


def samples_of(tasks: list[Any]) -> dict[str, tuple[Any, Any, dict[str, Any]]]:
    found = [(task, sample, describe(task, sample)) for task in tasks for sample in task.dataset]
    found.sort(key=lambda each: digest([each[2]["expected"], plain(each[1].metadata)]))  # for `numbered`
    return dict(zip(numbered([case["id"] for _, _, case in found]), found))


def files_of(task: Any) -> Iterator[str]:
    """Its dataset and its scorers, where they are files of the project."""
    sources = [getattr(inspect.unwrap(scorer), "__code__", None) for scorer in task.scorer or []]
    for path in filter(None, [task.dataset.location, *(code and code.co_filename for code in sources)]):
        if (HOME / path).is_file() and "-packages/" not in path:
            yield relative(HOME / path)


def chat_form(message: Any) -> dict[str, Any]:
    found = {"role": message.role, "content": message.text}
    if calls := getattr(message, "tool_calls", None):
        found["tool_calls"] = [
            {
                "id": c.id,
                "type": "function",
                "function": {"name": c.function, "arguments": json.dumps(c.arguments)},
            }
            for c in calls
        ]
    if message.role == "tool":
        found["tool_call_id"] = message.tool_call_id
        if message.error:
            found.update(content=message.error.message, is_error=True)
    return found


def grades_in(value: Any) -> Iterator[float]:
    """A value that is no grade, such as a count, is passed over."""
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]:
        try:
            grade = GRADES[str(part).lower()] if str(part).lower() in GRADES else float(part)
        except (TypeError, ValueError):
            continue
        if 0 <= grade <= 1:
            yield grade


def result_of(sample: Any, scorers: list[str]) -> dict[str, Any]:
    marks = [getattr(event, "type", None) in ("scorer", "scorers") for event in sample.events]
    # What follows is the scorers' work, and a grading model's calls are not the agent's.
    calls = [e for e in sample.events[: marks.index(True) if any(marks) else None] if e.event == "model"]
    spent = [call.output.usage for call in calls if call.output.usage]
    tools = {tool.name: tool for call in calls for tool in call.tools}
    output, written = sample.output.completion, sum(each.output_tokens for each in spent)
    reply = {
        "output": output,
        "messages": [chat_form(message) for message in sample.messages],
        "tools": [
            {
                "type": "function",
                "function": tool.model_dump(include={"name", "description", "parameters"}, exclude_none=True),
            }
            for tool in tools.values()
        ],
        "usage": {"input_tokens": sum(e.total_tokens for e in spent) - written, "output_tokens": written},
        "cost_usd": sum(getattr(each, "total_cost", None) or 0 for each in spent) or None,
        "stop_reason": sample.limit and f"{sample.limit.type}_limit",
    }
    if sample.error:
        # The message may be only a wrapper's, and the traceback's unindented lines name every cause.
        raised = [line for line in sample.error.traceback.splitlines() if line[:1].strip()]
        last = sample.error.traceback.rpartition("Traceback (most recent call last):")[2].splitlines()
        start = next((at for at, line in enumerate(last) if line[:1].strip()), len(last))
        problem = " ".join(" ".join(last[start:]).split())[:2000] or sample.error.message
        if any(marks):
            return {"error": f"a scorer failed: {problem}"}
        return {
            **reply,
            "score": 0,
            "feedback": problem,
            "raised": "\n".join([*raised, sample.error.message]),
        }
    scores = {name: score for name, score in (sample.scores or {}).items() if name in scorers or not scorers}
    grades = {name: own for name, score in scores.items() if (own := list(grades_in(score.value)))}
    lost = [name for name, score in scores.items() if score.value != score.value]  # NaN stands for unscored.
    if lost or not grades or set(scorers) - set(grades):
        given = {name: score.value for name, score in (sample.scores or {}).items()}
        return {"error": f"a grade from 0 to 1 is missing. The task's scorers gave {given}"}
    means = {name: sum(own) / len(own) for name, own in grades.items()}
    notes = [note(name, scores[name], output) for name, mean in means.items() if mean < 1]
    return {**reply, "score": sum(means.values()) / len(means), "feedback": "\n".join(filter(None, notes))}


def note(name: str, score: Any, output: str) -> str:
    """The simple scorers give the whole reply as their explanation."""
    if isinstance(score.value, dict):
        low = [key for key, value in score.value.items() if min(grades_in(value), default=1) < 1]
        return " ".join(filter(None, [f"{name} failed {', '.join(low)}.", score.explanation]))
    return str(score.explanation) if score.explanation and score.explanation != output else ""


async def run(task: Any, sample: Any, settings: dict[str, Any]) -> dict[str, Any]:
    alone, options = copy.copy(task), dict(OPTIONS)
    alone.dataset = MemoryDataset([copy.deepcopy(sample)], task.dataset.name, task.dataset.location)
    if settings["model"]:
        alone.model = None
    if "ctl_server" in inspect.signature(inspect_ai.eval_async).parameters:
        options["ctl_server"] = False
    with tempfile.TemporaryDirectory() as folder:
        os.environ["INSPECT_CACHE_DIR"] = folder  # A cached reply is no fresh rollout.
        [log] = await inspect_ai.eval_async(alone, log_dir=folder, **options)
        if not log.samples:
            return {"error": f"Inspect ran no sample: {log.error.message if log.error else log.status}"}
        return result_of(log.samples[0], settings["scorers"])


def main() -> None:
    channel = Channel()
    settings = channel.settings
    load_dotenv(HOME / ".env")
    os.environ["INSPECT_DISPLAY"] = "none"
    if settings["model"]:
        os.environ["INSPECT_EVAL_MODEL"] = settings["model"]
    try:
        tasks = load_tasks(settings["paths"], settings["task_args"])
    except Exception as error:
        channel.fail(f"the task does not load: {causes(error)[0]}", "\n".join(causes(error)))
        return
    if not os.environ.get("INSPECT_EVAL_MODEL") and not all(task.model for task in tasks):
        channel.fail('the task names no model. Add one under [evals], as in model = "openai/NAME"', "")
        return
    samples = samples_of(tasks)
    loop = asyncio.new_event_loop()  # One for all requests, since a task's clients belong to it.
    while request := channel.request():
        if "list" in request:
            cases = [{**samples[case_id][2], "id": case_id} for case_id in sorted(samples)]
            channel.reply(
                {"output": {"cases": cases, "files": [p for task in tasks for p in files_of(task)]}}
            )
        elif request["case_id"] in samples:
            task, sample, _ = samples[request["case_id"]]
            channel.reply(loop.run_until_complete(run(task, sample, settings)))
        else:
            channel.lacks(request["case_id"])


if __name__ == "__main__":
    main()
