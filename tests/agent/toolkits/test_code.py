import fcntl
import json

import pytest

from tests.model_server import call
from tests.proposals.test_sandbox import has_bubblewrap

OPEN = 'toolkits = ["code"]\n[code]\nneeds_approval = false\n'
# The lock is held for as long as the child lives.
PARENT = """
import fcntl, subprocess, time
lock = open("lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX)
subprocess.Popen(["sleep", "600"], pass_fds=[lock.fileno()])
print("Started")
time.sleep(600)
"""


def test_it_needs_approval_by_default(desk, server):
    desk.configure('toolkits = ["code"]')
    server.script = [call("run_shell", command="echo hi > made"), call("run_python", code="1")]
    run = desk.run(code=1)
    assert (run["stop_reason"], (desk.root / "made").exists()) == ("paused", False)
    assert desk.resume(run, "--approve", code=1)["call"]["name"] == "run_python"
    assert (desk.root / "made").read_text() == "hi\n"


def test_it_gives_what_was_printed_within_bounds_and_no_key(desk, use, monkeypatch):
    desk.configure(f'models."openai:m".api_key_env = "TOKEN"\n{OPEN}')
    for name in ("SOME_API_KEY", "TOKEN"):
        monkeypatch.setenv(name, "hush")
    assert use("run_shell", command='cat; echo "é[$SOME_API_KEY$TOKEN]" $(ls)') == "é[] desk"
    failed = use("run_python", code="print('x' * 10**6); 1 / 0")
    assert "exited with code 1" in failed and failed.endswith("division by zero") and len(failed) < 16_000


@pytest.mark.parametrize("limit", ["{}timeout = 1", "timeout = 1\n{}"], ids=["its own", "the run's"])
def test_a_time_out_kills_what_it_started(desk, server, limit):
    desk.configure(limit.format(OPEN))
    server.script = [call("run_python", code=PARENT), "Done."]
    *steps, stop = desk.steps()
    if limit.startswith("{}"):
        assert any("killed after 1 seconds" in getattr(step, "text", "") for step in steps)
    else:
        assert stop.reason == "timeout"
    with (desk.root / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)


def test_it_runs_under_the_projects_sandbox_but_not_twice_in_a_rollout(desk, use, server, monkeypatch):
    desk.configure(OPEN)
    wrapper = json.dumps(["env", "INSIDE={cwd}"])
    (desk.root / "climber.toml").write_text(f'[agent]\nharness = "desk"\nsandbox = {wrapper}')
    where = 'echo "[$INSIDE][$CLIMBER_ROLLOUT]"'
    assert use("run_shell", command=where) == f"[{desk.root}][]"
    monkeypatch.setenv("CLIMBER_ROLLOUT", "1")
    assert use("run_shell", command=where) == "[][1]"
    monkeypatch.delenv("CLIMBER_ROLLOUT")
    (desk.root / "climber.toml").write_text('[agent]\nharness = "desk"\nsandbox = ["absent-sandbox"]')
    assert '"absent-sandbox" is not on PATH' in desk.cli("run", "desk", "Go", code=2)


@pytest.mark.skipif(
    not has_bubblewrap(), reason="bubblewrap is not installed, or may not make namespaces here"
)
def test_under_bubblewrap_it_writes_only_in_the_workspace(desk, use, monkeypatch):
    desk.configure(OPEN)
    (desk.root / "climber.toml").write_text('[agent]\nharness = "desk"\nsandbox = "bubblewrap"')
    (work := desk.root / "work").mkdir()
    monkeypatch.chdir(work)
    code = "import os; open('made', 'w'); open('../stray', 'w'); print(os.path.exists('../climber.toml'))"
    assert use("run_python", code=code) == "False"
    assert ((work / "made").exists(), (desk.root / "stray").exists()) == (True, False)
