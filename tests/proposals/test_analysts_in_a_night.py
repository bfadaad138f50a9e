"""Analysts through the command line. The model is scripted, and reached over HTTP."""

import json
import re

import pytest

from tests.model_server import Fail, ModelServer, Say, call
from tests.nightly.scripted_analyst import MODEL, is_rewrite
from tests.projects import Project


def tasks(server):
    """The first message of each conversation."""
    return [body["messages"][1]["content"] for body in server.requests if len(body["messages"]) == 2]


def investigator(body):
    """Reads a failed run of the cluster, adds the line that its input calls for, and submits."""
    messages = body["messages"]
    if is_rewrite(body):
        return Say("{}")
    run_id = re.search(r"run_id: (\S+)", messages[1]["content"])[1]
    results = [message["content"] for message in messages if message["role"] == "tool"]
    if not results:
        return call("read_run", run_id=run_id)
    topic = re.search(r"input: (\w+)", results[0])[1]
    if len(results) == 1:
        return call("replace_text", path="prompt.md", old="", new=f"know {topic}")
    cause = f"The prompt says nothing of {topic}."
    return call("submit", title=f"Teach {topic}", cause=cause, evidence=[{"run_id": run_id, "step": 0}])


def test_a_night_with_the_model_analyst_ends_in_a_winner_and_shows_it_no_holdout(tmp_path, climber):
    project = Project(tmp_path / "project", cases=90, analyst=MODEL)
    with ModelServer(investigator) as server:
        night = climber("nightly", "--json", cwd=project.root, env=server.env).json
    winner = night["winner"]
    assert winner["verdict"] == "confirmed"
    lines = project.git("show", f"{winner['branch']}:prompt.md").splitlines()
    assert sorted(lines) == ["know apples", "know bread", "know cheese", "know dates"]
    log = project.git("log", "--format=%B", f"main..{winner['branch']}")
    assert re.search(
        r"Teach dates\n\nCluster: c\w+, .*\nHypothesis: .* of dates.\n\nSeen in run \S+ step 0", log
    )
    assert night["model_spend"]["input_tokens"] == 100 * len(server.requests)

    sent = set(re.findall(r"(?:apples|bread|cheese|dates) \d+", json.dumps(server.requests)))
    cases = project.sql("SELECT input FROM internal.cases WHERE split = 'dev'")
    assert sent
    assert sent <= {case["input"].strip('"') for case in cases}


def test_doubt_about_a_grader_goes_to_a_person_and_into_no_candidate(tmp_path, cli):
    def doubter(body):
        if len(body["messages"]) == 2:
            return call("replace_text", path="prompt.md", old="", new="know cheese")
        return call("raise_concern", concern="The grader wants ok where no answer exists.")

    project = Project(tmp_path / "project", analyst=MODEL)
    with ModelServer(doubter) as server:
        night = cli("nightly", "--json", cwd=project.root, env=server.variables).json
    assert (night["winner"], night["candidates"]) == (None, [])
    assert project.git("for-each-ref", "--format=%(refname:short)") == "main"
    items = cli("status", "--json", cwd=project.root).json["attention"]
    assert {item["kind"] for item in items} == {"concern"}
    assert "where no answer exists" in items[0]["summary"]
    assert len(tasks(server)) == len(items)  # a cluster in doubt is not asked about again


def test_an_analyst_that_fails_every_time_ends_the_night_with_exit_1(tmp_path, cli):
    project = Project(tmp_path / "project", analyst=MODEL | {"tools": False})
    script = [Say("No.", ending="refused"), "Bananas.", "More bananas.", Fail(401, "Incorrect API key.")]
    with ModelServer(script) as server:
        done = cli("nightly", cwd=project.root, env=server.variables, code=1)
    for said in ("refused to answer", "cannot be used", "failed every time", "key in OPENAI_API_KEY"):
        assert said in done.stderr


def test_credit_that_runs_out_stops_the_night_and_the_next_goes_on(tmp_path, cli):
    def broke(body):
        return (
            Fail(400, "Your credit balance is too low.") if len(server.requests) > 3 else investigator(body)
        )

    project = Project(tmp_path / "project", analyst=MODEL)
    with ModelServer(broke) as server:
        assert "credit balance" in cli("nightly", cwd=project.root, env=server.variables, code=1).stderr
        assert len(server.requests) == 4
        assert not project.sql("SELECT 1 FROM candidates WHERE state IN ('refused', 'dropped')")
        server.script = investigator
        assert cli("nightly", "--json", cwd=project.root, env=server.variables).json["winner"]


def test_the_dollar_cap_stops_the_analyst_and_what_it_wrote_still_meets_the_gate(tmp_path, cli):
    def dear(body):
        answer = investigator(body)
        answer.usage = (100, 1000, 0)
        return answer

    # A call costs a dollar, and an edit takes three.
    prices = {"input_price": 0, "output_price": 1000, "max_output_tokens": 1000}
    project = Project(
        tmp_path / "project", analyst=MODEL, models={'"openai:m"': prices}, night={"max_model_usd": 4.5}
    )
    with ModelServer(dear) as server:
        night = cli("nightly", "--json", cwd=project.root, env=server.variables).json
    assert night["stop_reason"] == "spending_cap"
    assert night["model_spend"]["usd"] == len(server.requests) == 4
    assert len(night["candidates"]) == len(night["winner"]["edits"]) == 1


def dated(number, day, result):
    function = {"name": "book", "arguments": json.dumps({"day": day})}
    messages = [
        {"role": "user", "content": f"Book room {number}"},
        {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "1", "content": result},
        {"role": "assistant", "content": "That is all."},
    ]
    return json.dumps({"id": number, "messages": messages, "score": int(result == "Booked.")})


def test_traces_alone_give_a_branch_that_is_not_evaluated_and_a_rejected_edit_stays_out(tmp_path, cli):
    project = Project(tmp_path / "project", files={"prompt.md": "- book: Books a room.\n"})
    project.configure(agent=None, grader=None, analyst=None)
    project.git("rm", "-q", "cases.jsonl", "agent.py", "grader.py")
    project.commit({})
    runs = [dated(n, f"5/{n + 1}", "Error: not a date") for n in range(4)]
    project.write({"traces/runs.jsonl": "\n".join([*runs, dated(9, "2027-05-09", "Booked.")])})

    [edit] = cli("propose", "--json", cwd=project.root).json["candidates"]
    taught = project.git("show", f"{edit['branch']}:prompt.md")
    assert taught == "- book: Books a room. Write day as YYYY-MM-DD."
    assert (edit["state"], edit["verdict"]) == ("open", None)
    [item] = cli("status", "--json", cwd=project.root).json["attention"]
    assert (item["kind"], item["id"]) == ("not_evaluated", edit["id"])

    cli("reject", edit["id"], "--reason", "Any form is fine", cwd=project.root)
    project.configure(analyst={"command": ["sh", "-c", 'echo "$0" > prompt.md', taught]})
    [again] = cli("propose", "--json", cwd=project.root).json["candidates"]
    assert (again["state"], again["branch"]) == ("refused", None)
    assert "was rejected: Any form is fine" in again["reason"]


def shipping(number, tools):
    messages = [
        {"role": "system", "content": "Ship what is ordered."},
        {"role": "user", "content": f"Send {number}"},
    ]
    for at, tool in enumerate(tools):
        call = {"id": str(at), "type": "function", "function": {"name": tool, "arguments": "{}"}}
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": str(at), "content": "ok"},
        ]
    messages.append({"role": "assistant", "content": "Done."})
    return json.dumps({"id": number, "messages": messages, "score": int(tools != ["ship"])})


def test_a_rule_learnt_from_traces_is_written_into_a_named_string(tmp_path, cli):
    source = 'MAX_REFUND = 100\nROUTER_SYSTEM_PROMPT = "Choose a desk."\nTEXT = "Ship what is ordered."\n'
    project = Project(tmp_path / "project", files={"prompts.py": source})
    project.configure(harness={"editable": ["prompts.py:TEXT"]}, analyst=None)
    runs = [shipping(n, [["ship"], ["check_stock", "ship"], ["track"]][n % 3]) for n in range(60)]
    project.write({"traces/runs.jsonl": "\n".join(runs)})
    [edit] = cli("propose", "--json", cwd=project.root).json["candidates"]
    taught = source.replace("ordered.", "ordered. Call check_stock before ship.")
    assert project.git("show", f"{edit['branch']}:prompts.py") == taught.strip()


SHIPPER = """
def answer(request):
    is_told = 'speed set to "standard"' in open("prompt.md").read()
    speed = "standard" if is_told or int(request["input"].split()[1]) % 3 else "express"
    function = {"name": "ship", "arguments": json.dumps({"speed": speed})}
    messages = [
        {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "1", "content": "ok"},
    ]
    return {"output": speed, "messages": [*messages, {"role": "assistant", "content": "Done."}]}
"""
SILENT_GRADER = """
import json, sys
for line in sys.stdin:
    print(json.dumps({"score": int(json.loads(line)["output"] == "standard")}), flush=True)
"""


def test_a_rule_that_a_night_only_suspects_becomes_an_instruction(tmp_path, cli):
    cases = "".join(json.dumps({"id": f"c{n}", "input": f"Send {n}"}) + "\n" for n in range(24))
    files = {"grader.py": SILENT_GRADER, "cases.jsonl": cases}
    project = Project(tmp_path / "project", files=files, agent=SHIPPER, analyst=None)
    night = cli("nightly", "--json", "--seed", "1", "--workers", "1", cwd=project.root).json
    assert 'speed set to "standard"' in project.git("show", f"{night['winner']['branch']}:prompt.md")


@pytest.mark.parametrize(("lines", "asked"), [("AAAAAAAAAA", 4), ("AAABBBABCC", 10)])
def test_only_an_analyst_that_does_not_vary_loses_its_attempts(tmp_path, cli, monkeypatch, lines, asked):
    # In a longer night, each new failing case starts that count again.
    monkeypatch.setattr("climber.proposals.proposer._REFUSALS_IN_A_ROW", 99)
    script = f"""
with open({str(tmp_path / "project.briefs")!r}, "a+") as asked, open("prompt.md", "a") as prompt:
    print(1, file=asked)
    asked.seek(0)
    print("Mind rule", {lines!r}[len(asked.readlines()) - 1] + ".", file=prompt)
"""
    files = {"analyst.py": script, "prompt.md": "know apples\nknow bread\nknow cheese\n"}
    project = Project(tmp_path / "project", files=files, night={"attempts": 10})
    cli("nightly", "--seed", "1", "--workers", "1", cwd=project.root)
    assert len(project.briefs()) == asked
