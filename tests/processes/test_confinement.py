import re
import sys
import tomllib
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from climber.domain.case import Case
from tests.commands import script
from tests.evaluation.executors.helpers import started
from tests.processes.helpers import needs_bubblewrap
from tests.projects import Project

PRYING = """
import json, sys

request, allowed = json.load(sys.stdin), []
for name, (path, mode) in request["input"].items():
    try:
        open(path.replace("WORKSPACE", request["workspace"]), mode).close()
        allowed.append(name)
    except OSError:
        pass
print(json.dumps({"output": allowed}))
"""


# Like Docker, it gives the command no variable but those that -e names.
ENGINE = """
import os, sys

words, env = sys.argv[sys.argv.index("run") + 1 :], {}
while (word := words.pop(0)) != "my-image":
    if word == "-e":
        name, has_value, value = words.pop(0).partition("=")
        env |= {name: value} if has_value else {name: os.environ[name]} if name in os.environ else {}
    elif word == "-w":
        os.chdir(words.pop(0))
os.execve(words[0], words, env)
"""
TELLING = """
import json, os, sys

for line in sys.stdin:
    print(json.dumps({"output": [os.environ.get(n) for n in ("CLIMBER_ROLLOUT", "OPENAI_API_KEY", "OTHER")]}))
"""


@contextmanager
def with_a_copy(project):
    with ExitStack() as cleanup:
        executor = started(cleanup, project)
        yield executor, executor.make_copy(executor.harness.base)


@needs_bubblewrap
@pytest.mark.parametrize("sandbox", [None, "bubblewrap"])
def test_a_confined_rollout_cannot_read_or_change_the_checkout(tmp_path, sandbox):
    project = Project(tmp_path / "project", files={"agent.py": PRYING}, harness={"untracked": ["data"]})
    project.write({"data/rows": ""})
    project.configure(agent={"persistent": None, "workspace": True, "sandbox": sandbox})
    with with_a_copy(project) as (executor, folder):
        needed = {"copy": ("prompt.md", "a"), "workspace": ("WORKSPACE/new", "w"), "data": ("data/rows", "r")}
        forbidden = {
            "read the cases": (f"{project.root}/cases.jsonl", "r"),
            "change git": (f"{project.root}/.git/config", "a"),
            "change the data": ("data/rows", "a"),
            "write elsewhere": (f"{tmp_path}/stray", "w"),
            "read the grader's copy": (f"{executor.base_copy()}/cases.jsonl", "r"),
        }
        tries = needed | forbidden | {"plant a file": (f"{project.root}/planted", "w")}
        with executor.workspace(Case("c1", tries), 0) as given:
            allowed = set(executor.ask_agent(folder, given).reply["output"]) - {"plant a file"}
    assert allowed == set(needed if sandbox else needed | forbidden)
    assert (project.root / "planted").exists() == (sandbox is None)


def test_a_wrapper_gets_its_placeholders_for_the_build_and_the_agent(tmp_path):
    project = Project(tmp_path / "project", within="deep er", harness={"build": "sh -c 'echo $CWD > built'"})
    wrapper = ["env", "MOUNT={copy}:{copy}", "CWD={cwd}", "SPACES={workspaces}"]
    agent = ["sh", "-c", 'echo "$MOUNT"; echo "$CWD"; echo "$SPACES"; cat built']
    project.configure(agent={"command": agent, "persistent": None, "workspace": True, "sandbox": wrapper})
    with with_a_copy(project) as (executor, folder), executor.workspace(Case("c1", ""), 0) as given:
        lines = executor.ask_agent(folder, given).reply["output"].split("\n")
    workspaces = Path(given["workspace"]).parent
    assert lines == [f"{folder.parent}:{folder.parent}", str(folder), str(workspaces), str(folder)]


def documented_wrappers():
    text = "".join(page.read_text() for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
    found = re.findall(r'sandbox = \[\s*"docker".*?\]', text, re.DOTALL)
    assert found
    return [tomllib.loads(setting)["sandbox"] for setting in sorted(set(found))]


@pytest.mark.parametrize(
    ("wrapper", "key"),
    [
        *((wrapper, "sk-test") for wrapper in documented_wrappers()),
        (["env", "docker", "container", "run", "-i", "my-image"], None),
        (["env", "-i"], None),
    ],
)
def test_a_wrapper_that_clears_the_environment_still_runs_a_rollout(tmp_path, monkeypatch, wrapper, key):
    script(tmp_path / "bin" / "docker", f"#!{sys.executable} -S\n{ENGINE}")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    monkeypatch.setenv("OTHER", "not asked for")
    script(agent := tmp_path / "a=b" / "agent", f"#!{sys.executable} -S\n{TELLING}")
    project = Project(tmp_path / "project", cases=0)
    project.configure(agent={"command": [str(agent)], "persistent": True, "sandbox": wrapper, "timeout": 60})
    with with_a_copy(project) as (executor, folder):
        assert executor.ask_agent(folder, {}).reply == {"output": ["1", key, None]}
    project.configure(agent={"env": {"OTHER": "for ${OPENAI_API_KEY}"}})
    with with_a_copy(project) as (executor, folder):
        assert executor.ask_agent(folder, {}).reply == {"output": ["1", key, "for sk-test"]}
