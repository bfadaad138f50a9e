"""A parcel desk that has only traces, and a scripted model whose faults a line of its prompt mends."""

import json
import re

from tests.model_server import Say, call
from tests.projects import Project, python

PROMPT = "You send parcels for the depot. Today is {day}.\n"
PREFIX, STANDARD, TIMID = "Give ids their prefix.\n", "Ship at standard speed.\n", "Hand over if in doubt.\n"
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "", "parameters": {"type": "object"}}}
    for name in ("find_parcel", "ship", "transfer")
]
ANALYST = f"""
import json, sys
brief = json.load(sys.stdin)
open(BRIEFS, "a").write(json.dumps(brief) + "\\n")
open("prompt.md", "a").write({PREFIX!r} if "find_parcel" in brief["cluster"]["title"] else {STANDARD!r})
"""


def number_in(messages):
    return int(re.search(r"\d+", next(m["content"] for m in messages if m["role"] == "user"))[0])


def model(body):
    """One parcel in three gets an id with no prefix, and one in four goes by express."""
    messages = body["messages"]
    system, number = messages[0]["content"], number_in(messages)
    results = [message["content"] for message in messages if message["role"] == "tool"]
    if not results:
        return call("find_parcel", id=f"P-{number}" if number % 3 or PREFIX in system else str(number))
    if results[1:]:
        return Say("That is all dealt with.")
    if results[0].startswith("Error") or TIMID in system:
        return call("transfer")
    return call("ship", speed="express" if number % 4 == 1 and STANDARD not in system else "standard")


def trace(number, prompt=PROMPT):
    messages = [
        {"role": "system", "content": prompt.replace("{day}", f"day {number % 2}")},
        {"role": "user", "content": f"Please send off my parcel {number}."},
    ]
    while (said := model({"messages": messages})).calls:
        [(name, arguments)], call_id = said.calls, f"c{len(messages)}"
        function = {"name": name, "arguments": json.dumps(arguments)}
        result = "Error: no such parcel" if arguments.get("id", "P").isdigit() else "ok"
        messages.append({"role": "assistant", "tool_calls": [{"id": call_id, "function": function}]})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
    messages.append({"role": "assistant", "content": said.text})
    passed = not re.search("Error|express|transfer", json.dumps(messages))
    return {"id": f"t{number}", "messages": messages, "tools": TOOLS, "score": float(passed)}


def add_traces(project, traces, name="day"):
    project.write({f"traces/{name}.jsonl": "".join(json.dumps(each) + "\n" for each in traces)})


def parcel_desk(folder, traces=range(100, 220), **settings):
    analyst = f"BRIEFS = {f'{folder}.briefs'!r}{ANALYST}"
    files = {"prompt.md": PROMPT, "analyst.py": analyst, "tools.py": "", ".gitignore": "traces/\n"}
    given = {
        "agent": None,
        "grader": None,
        "harness": {"editable": ["prompt.md", "tools.py"]},
        "analyst": {"command": python("analyst.py")},
        "backtest": {"model": "openai:desk"},
    }
    project = Project(folder, files=files)
    project.configure(**given | settings)
    project.git("rm", "-q", "cases.jsonl")
    project.commit({})
    add_traces(project, [trace(each) if isinstance(each, int) else each for each in traces])
    return project
