"""Makes version_N.tar.xz and surface.txt. Run it from the top folder, with the Python of the release:

    RELEASE/.venv/bin/python -P tests/promises/record_release.py

The archives are facts about commits 948e298 (format 1), cd814e6 (format 2) and 2108c0f (format 3), and
surface.txt about the latest of them. Run this once for each release.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import climber
from climber.store.migrations import MIGRATIONS

TOP = Path(__file__).resolve().parents[2]
assert not Path(climber.__file__).is_relative_to(TOP), "Use the Python of a checkout of the release."
sys.path.insert(0, str(TOP))

from tests import projects  # noqa: E402
from tests.commands import cli, git  # noqa: E402
from tests.promises import released, surface  # noqa: E402

AGENT = """
import json, os, sys

for line in sys.stdin:
    request = json.loads(line)
    lines, topic = open("prompt.md").read().splitlines(), request["input"].split()[0]
    if tally := os.environ.get("TALLY"):
        with open(tally, "a+") as file:
            file.seek(0)
            if str(len(file.readlines())) == os.environ.get("KILL_AFTER"):
                os.kill(os.getppid(), 9)
                break
            print(json.dumps([request["case_id"], request["seed"], lines]), file=file)
    if topic == "crash":
        sys.exit(3)
    output = "ok" if f"know {topic}" in lines else f"lost on {topic}"
    reply = {"output": output, "usage": {"input_tokens": 10 * len(lines)}, "cost_usd": 0.001}
    print(json.dumps({"error": "the service is down"} if topic == "outage" else reply), flush=True)
"""
SETTINGS = """
[harness]
editable = ["prompt.md"]
[agent]
command = ["python3", "-S", "agent.py"]
persistent = true
[grader]
command = ["python3", "-S", "grader.py"]
persistent = true
[analyst]
command = ["python3", "-S", "analyst.py"]
[night]
budget = 200
workers = 1
retry_wait = 0
"""


def lines_of(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def cases(*topics):
    rows = [{"id": f"{t}-{n}", "input": f"{t} {n}", "expected": "ok"} for t in topics for n in range(16)]
    return lines_of(rows)


def trace(number):
    tool, problem = (
        ("refund", "Error: the order is closed") if number % 2 else ("find", "Error: no such user")
    )
    call = {"id": "c", "type": "function", "function": {"name": tool, "arguments": f'{{"id": {number}}}'}}
    messages = [
        {"role": "user", "content": f"apples order {number}, s'il vous plaît"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": problem if number < 8 else "done"},
        {"role": "assistant", "content": "That is all."},
    ]
    return {"id": f"t{number}", "messages": messages, "score": int(number >= 8)}


def shipment(number):
    """A third of them fail, by a wrong argument that only a learnt rule finds."""
    arguments = json.dumps({"order": number, "speed": "standard" if number % 3 else "express"})
    call = {"id": "c", "type": "function", "function": {"name": "ship", "arguments": arguments}}
    messages = [
        {"role": "user", "content": f"Ship order {number}."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "done"},
    ]
    return {"id": f"s{number}", "agent": "depot", "messages": messages, "score": min(number % 3, 1)}


def commit(root, files, branch=None):
    if branch:
        git(root, "switch", "-q", "-c", branch)
    for name, text in files.items():
        with (root / name).open("a") as file:
            file.write(text)
    git(root, "add", "-A")
    git(root, "commit", "-q", "-m", "Change the agent")
    git(root, "switch", "-q", "main")


def live_through_four_nights(root):
    git(root, "init", "-q", "-b", "main")
    released.sign_in(root)
    odd = [{"id": name, "input": name, "split": "dev", "group": name} for name in ("crash", "outage")]
    files = {"agent.py": AGENT, "grader.py": projects.GRADER, "climber.toml": SETTINGS}
    files |= {"analyst.py": "import os\nBRIEFS = os.devnull" + projects.ANALYST}
    files |= {"prompt.md": "know apples\n", "cases.jsonl": cases("apples", "bread", "cheese") + lines_of(odd)}
    commit(root, files)
    # From standard input, since the store keeps the path of a file.
    cli(root, "ingest", "-", input=lines_of(map(trace, range(10))))
    cli(root, "ingest", "-", input=(TOP / "traces/otlp/renewal.jsonl").read_text())
    cli(root, "ingest", "-", input=lines_of(map(shipment, range(90))))
    (root.parent / "scores.csv").write_text("id,score,feedback\nt9,0,The tone is curt.\n")
    cli(root, "ingest", "--scores", "../scores.csv")
    cli(
        root, "label", "t8", "--fail", "--note", "It never says what it did.", "--step", 1, "--by", "Reviewer"
    )
    cli(root, "clusters", cli(root, "analyze", "--json").json["clusters"][0]["id"], "--mute", "It is known.")
    winner = cli(root, "nightly", "--seed", 1, "--json").json["winner"]["id"]
    [opened] = cli(root, "sql", "SELECT min(case_id) AS id FROM cases WHERE split = 'holdout'", "--json").json
    cli(root, "review", winner, "--case", opened["id"])
    cli(root, "approve", winner, "--yes", "--override", "It is plainly right.")
    for branch in ("polite", "brief"):
        commit(root, {"prompt.md": f"be {branch}\n"}, branch)
    polite, brief = (
        cli(root, "evaluate", name, "--json").json["winner"]["id"] for name in ("polite", "brief")
    )
    cli(root, "reject", polite, "--reason", "It changes nothing.")
    cli(root, "approve", brief, "--yes", "--override", "It does no harm.")
    cli(root, "rollback", brief, "--yes", "--reason", "It did harm.")
    commit(root, {"agent.py": "# A remark.\n"}, "remark")
    cli(root, "evaluate", "remark", "--check", "--budget", 40)
    commit(root, {"cases.jsonl": cases("dates", "eggs", "figs")})


def lasting_views(open_copy):
    """The views, less the cells that say when they were read, such as when a journal was stored."""
    one, other = (
        released.read_views(root, released.view_columns(root)) for root in (open_copy(), open_copy())
    )
    return {
        view: [{k: v for k, v in a.items() if b[k] == v} for a, b in zip(rows, other[view], strict=True)]
        for view, rows in one.items()
    }


def keep_logbook(root, kept, scratch):
    git(root, "clone", "-q", "--bare", "--single-branch", ".", scratch / "remote.git")
    git(root, "remote", "add", "origin", scratch / "remote.git")
    cli(root, "sync")
    git(root, "remote", "remove", "origin")
    git(scratch / "remote.git", "bundle", "create", "-q", kept / "remote.bundle", "--all")

    def synced():
        clone = released.clone_remote(kept, Path(tempfile.mkdtemp(dir=scratch)))
        cli(clone, "sync")
        return clone

    (kept / "clone_views.json").write_text(json.dumps(lasting_views(synced)))


def kill_and_keep(root, kept, scratch, after):
    env = os.environ | {"TALLY": str(scratch / "tally"), "KILL_AFTER": str(after)}
    command = [sys.executable, "-m", "climber", "nightly", "--seed", "2"]
    assert subprocess.run(command, cwd=root, env=env).returncode == -9
    assert '["Rollout"' in (root / ".climber/journal.jsonl").read_text()
    shutil.copy(scratch / "tally", kept / "asked.jsonl")
    shutil.copytree(root / ".climber", kept / "state")
    git(root, "bundle", "create", "-q", kept / "repository.bundle", "--all")
    views = lasting_views(lambda: copy_of(root, scratch))
    (kept / "views.json").write_text(json.dumps(views))
    return {rollout["purpose"] for rollout in views["rollouts"] if rollout["night"] == 5}


def copy_of(root, scratch):
    return shutil.copytree(root, Path(tempfile.mkdtemp(dir=scratch), "agent"))


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def record(scratch):
    root, search, gate = (scratch / name for name in ("agent", "search", "gate"))
    for folder in (root, search, gate):
        folder.mkdir()
    live_through_four_nights(root)
    (search / "traces.jsonl").write_text(lines_of(map(trace, range(10))))
    keep_logbook(root, search, scratch)
    assert "gate" not in kill_and_keep(root, search, scratch, 12)
    trial = copy_of(root, scratch)
    cli(trial, "nightly", env={"TALLY": str(trial.parent / "tally")})
    assert "gate" in kill_and_keep(root, gate, scratch, len(released.read_lines(trial.parent / "tally")))
    with tarfile.open(released.archive_of(len(MIGRATIONS)), "w:xz", preset=9) as archive:
        for folder in (search, gate):
            archive.add(folder, folder.name, filter=without_owner)


if __name__ == "__main__":
    os.environ |= {"PATH": released.PATH, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        if "--surface-only" not in sys.argv:
            record(Path(first))
        facts = surface.declared() | surface.printed(Path(second)) | surface.printed_by_demo(Path(second))
        surface.RELEASED.write_text("".join(f"{fact}\n" for fact in sorted(facts)))
