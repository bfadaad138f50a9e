"""Nothing paid for is lost."""

import json
import signal
import subprocess
import sys
from collections import Counter

import pytest

from tests.processes.helpers import is_dead, until

STALLING = """
    import time
    sound = answer

    def answer(request):
        if len(open(TALLY).readlines()) >= {} and not os.path.exists(TALLY + ".go"):
            open(TALLY + ".pid", "a").write(f"{{os.getpid()}} ")
            time.sleep(120)
        return sound(request)
"""


@pytest.mark.parametrize(("stall_at", "sent", "code"), [(30, signal.SIGKILL, -9), (80, signal.SIGTERM, 130)])
@pytest.mark.slow
def test_a_stopped_night_resumes_and_pays_for_nothing_twice(make, run, tmp_path, stall_at, sent, code):
    project = make(agent=STALLING.format(stall_at), cases=90, night={"workers": 1})
    command = [sys.executable, "-m", "climber", "nightly"]
    with subprocess.Popen(
        command, cwd=project.root, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as night:
        try:
            pid = tmp_path / "agent.tally.pid"
            until(lambda: night.poll() is not None or (pid.exists() and pid.read_text()))
            assert "already running" in run(project, "nightly", code=1).stderr
            assert run(project, "status", "--json").json["nightly"]["state"] == "must_wait"
        finally:
            night.send_signal(sent)
    assert night.returncode == code
    until(lambda: is_dead(pid.read_text()))
    assert run(project, "sql", "SELECT count(*) AS n FROM rollouts", "--json").json == [{"n": stall_at - 1}]
    (tmp_path / "agent.tally.go").touch()
    resumed = run(project, "nightly", "--json").json
    assert (resumed["night"], resumed["winner"]["verdict"]) == (1, "confirmed")
    asked = [json.dumps(request) for request in project.requests()]
    assert resumed["rollouts"] == len(asked)
    assert {request for request, times in Counter(asked).items() if times > 1} <= {asked[stall_at - 1]}
    assert project.git("fsck", "--no-dangling") == ""


def test_a_changed_grader_grades_stored_outputs_again_and_scores_never_mix(finished, run):
    finished.configure(grader={"command": None, "persistent": None, "kind": "regex"})
    cases = (finished.root / "cases.jsonl").read_text()
    finished.write({"cases.jsonl": cases.replace('"ok"', '"ok|lost on cheese"')})
    night = run(finished, "nightly", "--force", "--json")
    assert "stored outputs again" in night.stderr
    searched = "FROM rollouts JOIN runs USING (run_id) WHERE purpose != 'gate'"
    assert len({row["grader"] for row in finished.sql(searched)}) == 1
    assert {row["outcome"] for row in finished.sql(f"{searched} AND output = 'lost on cheese'")} == {"pass"}


def sampled(project, night):
    return len(project.sql(f"FROM rollouts WHERE night = {night} AND purpose = 'sample'"))


@pytest.mark.parametrize(("expiry_days", "pays_again"), [(7, False), (0, True)])
def test_the_search_pays_for_unchanged_files_once_until_they_expire(finished, run, expiry_days, pays_again):
    finished.configure(night={"expiry_days": expiry_days})
    run(finished, "nightly", "--force")
    assert sampled(finished, 1) > 0
    assert (sampled(finished, 2) > 0) == pays_again
