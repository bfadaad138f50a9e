import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir
from pathlib import Path

import dask
import pytest
from click.testing import CliRunner

from climber.cli import main
from climber.errors import ClimberError
from climber.evaluation.executors.dask import client, transfer
from climber.evaluation.executors.protocol import BuildError
from tests import backtests
from tests.commands import cli
from tests.evaluation.executors.helpers import CASE, prepared, roll, started
from tests.model_server import ModelServer
from tests.processes.helpers import needs_bubblewrap, until
from tests.projects import GRADER, Project, python

pytestmark = pytest.mark.slow

BETTER = {"prompt.md": "know apples\nknow bread\nknow cheese\nknow dates\n"}

# Once, on a worker that the test has marked, it says so and hangs, with a child.
HANG = """
def hang(role):
    import os, subprocess, time
    mark = os.path.join(os.environ["WORKER_HOME"], role)
    try:
        os.rename(mark, mark + "-taken")
    except OSError:
        return
    subprocess.Popen(["sleep", "600"])
    open(mark + "-hanging", "w").close()
    time.sleep(600)
"""
HANGING_AGENT = (
    HANG + "\nplain = answer\ndef answer(request):\n    hang('agent')\n    return plain(request)\n"
)


@pytest.fixture
def workers(cluster):
    """Two workers, which every test must leave clean."""
    while len(cluster.workers) < 2:
        cluster.add()
    yield list(cluster.workers)
    for worker in cluster.workers:
        assert (worker.files(), worker.processes()) == ([], [])


def run(project, *args, code=0):
    with chdir(project.root):
        done = CliRunner().invoke(main, [*args, "--json"], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return " ".join(done.stderr.split()) if code else json.loads(done.stdout)


@pytest.fixture
def launch(cluster):
    with ExitStack() as cleanup:

        def start(project, *args):
            command = [sys.executable, "-m", "climber", *args, "--json", "--scheduler", cluster.address]
            night = subprocess.Popen(
                command,
                cwd=project.root,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                # A shell's background jobs inherit a deafness to Ctrl-C.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
            )
            cleanup.enter_context(night)
            cleanup.callback(night.kill)
            return night

        yield start


@pytest.fixture
def connect(cluster):
    with ExitStack() as cleanup:
        yield lambda project: started(cleanup, project, cluster.address)


def test_the_cluster_gives_the_verdict_of_one_machine(tmp_path, cluster, workers):
    noting = f"""
    with open({str(tmp_path / "starts")!r}, "a") as starts:
        print(os.environ.get("WORKER_HOME", ""), file=starts)
    """
    here, there = Project(tmp_path / "here"), Project(tmp_path / "there", agent=noting)
    for project in (here, there):
        project.branch("better", BETTER)
    gate = ["evaluate", "better", "--seed", "1", "--budget", "40"]
    local, night = run(here, *gate), run(there, *gate, "--scheduler", cluster.address)
    assert night["winner"]["interval"] == local["winner"]["interval"]
    assert night["rollouts"] == local["rollouts"] == len(there.requests())
    starts = (tmp_path / "starts").read_text().splitlines()
    assert set(starts) == {str(worker.home) for worker in workers}
    assert len(starts) <= 8 < night["rollouts"]  # at most one for each thread and version


def test_workers_need_nothing_from_the_clients_disk(tmp_path, workers, connect, monkeypatch):
    agent = """
import glob, json, os, sys
request = json.load(sys.stdin)
open(request["workspace"] + "/work", "a").write(" and done")
files = {path: open(path).read() for path in glob.glob("**", recursive=True, include_hidden=True)
         if os.path.isfile(path)}
print(json.dumps({"output": files, "cwd": os.getcwd(), "shared": open("../shared.md").read()}))
"""
    grader = """
import json, sys
work = open(json.load(sys.stdin)["workspace"] + "/work").read()
print(json.dumps({"score": 1, "feedback": f"{work}, {open('answers.txt').read()}"}))
"""
    project = Project(
        tmp_path / "project",
        within="deep",
        files={"agent.py": agent, "grader.py": grader, "answers.txt": "42", "../shared.md": "above"},
        harness={
            "hidden": ["answers.txt", "grader.py"],
            "include": ["**", "../shared.md"],
            "untracked": [".env", "data"],
            "build": ["cp", "prompt.md", "built.md"],
        },
        grader={"persistent": None},
    )
    setup = ["sh", "-c", 'printf "set up" > "$CLIMBER_WORKSPACE/work"']
    project.configure(agent={"persistent": None, "workspace": True, "setup": setup})
    project.commit({})
    better = project.branch("better", BETTER)
    broken = project.branch("broken", {"built.md/prompt.md/in-the-way": ""})
    project.write({".env": "KEY=1", "data/rows.txt": "row\n" * 3000})
    monkeypatch.setattr(transfer, "BATCH_BYTES", 8000)
    executor = connect(project)
    version = prepared(executor, better)
    with pytest.raises(BuildError, match="the build failed: cp"):
        prepared(executor, broken)
    shutil.rmtree(project.top)

    with executor.workspace(CASE, 0):  # While one worker is busy, the other gets the rollout.
        rollouts = [roll(executor, version)]
    rollouts.append(roll(executor, version))
    assert executor.width == 4
    homes = {next(w.home for w in workers if w.home in Path(a.reply["cwd"]).parents) for a in rollouts}
    assert len(homes) == 2
    for answer in rollouts:
        files = answer.reply["output"]
        assert set(files) == {"agent.py", "analyst.py", "prompt.md", "built.md", ".env", "data/rows.txt"}
        assert (files["built.md"], files["data/rows.txt"]) == (BETTER["prompt.md"], "row\n" * 3000)
        assert (files[".env"], answer.reply["shared"], (answer.score, answer.feedback)) == (
            "KEY=1",
            "above",
            (1, "set up and done, 42"),
        )


def test_answers_stay_at_home_with_a_built_in_grader(tmp_path, workers, connect):
    executor = connect(Project(tmp_path / "project", grader={"command": None, "kind": "exact"}))
    assert roll(executor, prepared(executor)).score == 1
    sent = b"".join(path.read_bytes() for worker in workers for path in worker.files() if path.is_file())
    assert b"know bread" in sent
    assert b'"id": "c59"' not in sent


@needs_bubblewrap
def test_the_sandbox_hides_the_graders_copy_on_a_worker(tmp_path, workers, connect):
    agent = """
import glob, os
print(len(glob.glob(os.environ["WORKER_HOME"] + "/tmp/**/cases.jsonl", recursive=True)))
"""
    project, seen = Project(tmp_path / "project", files={"agent.py": agent}), []
    for sandbox in ("bubblewrap", None):
        project.configure(agent={"persistent": None, "sandbox": sandbox})
        executor = connect(project)
        seen.append(roll(executor, prepared(executor)).reply["output"])
    assert seen == ["0", "2"]


def test_a_time_out_kills_the_process_group(tmp_path, workers, connect):
    project = Project(tmp_path / "project")
    project.configure(agent={"command": ["sh", "-c", "sleep 600 & sleep 600"], "timeout": 0.5})
    executor = connect(project)
    assert roll(executor, prepared(executor)).fault == "timeout"
    until(lambda: not any(p.name() == "sleep" for worker in workers for p in worker.processes()), 10)


@pytest.mark.parametrize(("sign", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_workers_are_left_clean_when_the_client_is_stopped(tmp_path, workers, launch, sign, code):
    project = Project(tmp_path / "project", cases=24, agent=HANGING_AGENT)
    project.branch("better", BETTER)
    home = workers[0].home
    (home / "agent-hanging").unlink(missing_ok=True)
    (home / "agent").touch()
    night = launch(project, "evaluate", "better")
    until(lambda: (home / "agent-hanging").exists() or night.poll() is not None)
    assert not workers[0].is_clean()
    night.send_signal(sign)
    _, err = night.communicate(timeout=100)
    assert (night.returncode, "Traceback" in err) == (code, False), err
    if sign == signal.SIGKILL:
        until(lambda: all(worker.is_clean() for worker in workers))


def test_a_program_that_workers_lack_is_refused(tmp_path, cluster, workers, monkeypatch):
    (tmp_path / "only-here").symlink_to(sys.executable)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    project = Project(tmp_path / "project")
    project.configure(agent={"command": ["only-here", *python("agent.py")[1:]]})
    said = run(project, "nightly", "--scheduler", cluster.address, code=2)
    assert "On the worker tcp://127.0.0.1:" in said
    assert '"only-here" is not on PATH' in said


def run_and_kill(cluster, role, project, *args):
    """Kills a worker while the program with that role is at work on it."""
    victim = cluster.workers[-1]
    (victim.home / f"{role}-hanging").unlink(missing_ok=True)
    (victim.home / role).touch()
    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(
            lambda: until((victim.home / f"{role}-hanging").exists) and cluster.remove(victim)
        )
        night = run(project, *args, "--scheduler", cluster.address)
        killing.result()
    until(lambda: not victim.processes() and not any(path.is_file() for path in victim.files()))
    zeros = project.sql("SELECT feedback FROM runs WHERE score = 0")
    assert all(row["feedback"].startswith("lost on ") for row in zeros)
    return night


def test_a_night_outlives_a_worker_and_pays_for_each_start(tmp_path, cluster, workers):
    # The hang comes in mid-night, on the first version that has an edit.
    agent = HANGING_AGENT.replace(
        "hang('agent')", "open('prompt.md').read().count('know') > 2 and hang('agent')"
    )
    project = Project(tmp_path / "project", cases=24, agent=agent)
    night = run_and_kill(cluster, "agent", project, "nightly", "--seed", "1", "--budget", "100")
    assert len(project.sql("SELECT * FROM rollouts")) < len(project.requests()) <= night["rollouts"] <= 100
    assert None not in [row["score"] for row in project.sql("SELECT score FROM rollouts")]
    prompt = project.git("show", f"{night['winner']['commit']}:prompt.md")
    assert sorted(prompt.split("\n")) == BETTER["prompt.md"].splitlines()
    assert night["winner"]["gain"] > 0


def test_a_lost_workspace_that_cannot_be_retried_is_no_zero_at_the_gate(tmp_path, cluster, workers):
    grader = HANG + GRADER.replace(
        "    passed =", "    request['output'] == 'best' and hang('grader')\n    passed ="
    )
    project = Project(tmp_path / "project", files={"grader.py": grader}, night={"retries": 0})
    project.write({"cases.jsonl": (project.root / "cases.jsonl").read_text().replace('"ok"', '"best"')})
    project.configure(agent={"workspace": True})
    project.commit({"prompt.md": ""})
    project.branch(
        "better", BETTER | {"agent.py": (project.root / "agent.py").read_text().replace('"ok"', '"best"')}
    )
    night = run_and_kill(cluster, "grader", project, "evaluate", "better", "--budget", "30")
    assert len(project.sql("SELECT * FROM rollouts WHERE score IS NOT NULL")) < night["rollouts"] <= 30
    assert night["winner"]["gain"] == 1


def test_dask_cannot_run_a_lost_rollout_again_by_itself(tmp_path, cluster, connect, monkeypatch):
    """The worst case: the worker is back at its address before the client has seen it go."""
    monkeypatch.setattr(client, "POLL_SECONDS", 600)
    monkeypatch.setattr(client, "WORKER_WAIT_SECONDS", 0)
    project = Project(tmp_path / "project", agent=HANGING_AGENT)
    victim, *others = cluster.workers or [cluster.add()]
    for other in others:
        cluster.remove(other)
    executor = connect(project)
    with executor.cluster.lend() as worker:
        address = worker.address
    (victim.home / "agent-hanging").unlink(missing_ok=True)
    (victim.home / "agent").touch()
    version = prepared(executor)
    with ThreadPoolExecutor(1) as pool:
        rolling = pool.submit(roll, executor, version)
        until((victim.home / "agent-hanging").exists)
        cluster.remove(victim)
        reborn = cluster.add(options=["--worker-port", address.rpartition(":")[2]])
        assert rolling.result().worker_lost
    assert len(project.requests()) == 1
    with pytest.raises(ClimberError, match="has had no worker"):
        roll(executor, version)

    until(reborn.is_clean)
    for newcomer in executor.cluster.list_new_workers():
        executor.cluster.admit_late(newcomer)
    assert roll(executor, version).score == 1


def test_unfit_clusters_are_refused_before_any_rollout(tmp_path, cluster):
    project = Project(tmp_path / "project")
    for worker in list(cluster.workers):
        cluster.remove(worker)
    assert "has no workers" in run(project, "nightly", "--scheduler", cluster.address, code=2)

    (older := tmp_path / "older" / "harness_climber-0.0.1.dist-info").mkdir(parents=True)
    (older / "METADATA").write_text("Name: harness-climber\nVersion: 0.0.1\n")
    unfit = {"It has Climber 0.0.1": {"env": {"PYTHONPATH": str(older.parent)}}, "imported": {"bare": True}}
    for problem, how in unfit.items():
        worker = cluster.add(**how)
        said = run(project, "nightly", "--scheduler", cluster.address, code=2)
        cluster.remove(worker)
        assert problem in said
        assert "Install 'harness-climber[dask]==" in said
    assert project.requests() == []


def test_what_is_wrong_on_the_client_is_said_plainly(tmp_path, monkeypatch):
    project = Project(tmp_path / "project", harness={"untracked": ["weights"]})
    project.write({"weights": ""})
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        deaf.bind(("127.0.0.1", 0))
        night = ["nightly", "--scheduler", f"tcp://127.0.0.1:{deaf.getsockname()[1]}"]
        assert "No Dask scheduler answers" in run(project, *night, code=2)
        assert "--scheduler is empty" in run(project, "nightly", "--scheduler", "", code=2)
        os.truncate(project.root / "weights", transfer.SIZE_LIMIT + 1)
        assert "at most 256 MiB of files, and weights" in run(project, *night, code=2)
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "pip install 'harness-climber[dask]'" in run(project, *night, code=2)


def test_a_backtests_calls_are_made_on_the_workers(tmp_path, workers, cluster):
    with ModelServer(backtests.model) as server:
        model = {'models."openai:desk"': {"base_url": server.openai_url}}
        project = backtests.parcel_desk(tmp_path / "desk", range(100, 160), **model)
        project.branch("prefix", {"prompt.md": backtests.PROMPT + backtests.PREFIX + backtests.STANDARD})
        done = cli(project, "evaluate", "prefix", "--budget", 80, "--json", "--scheduler", cluster.address)
    assert "Dask: 2 workers" in done.stderr
    assert done.json["winner"]["gain"] > 0.2 and len(server.requests) == done.json["rollouts"] <= 80
