"""Each gets one message, with the cause and the fix, before any rollout is paid for."""

import shutil

import pytest

from climber.config import load_config

ONE_CASE = '{"id": "a", "input": "apples 1", "expected": "ok"}\n'


@pytest.mark.parametrize(
    ("settings", "files", "words"),
    [
        ({"agent": {"persistant": True}}, {}, 'Did you mean "persistent"?'),
        ({"agent": None}, {}, "names no agent"),
        ({"grader": {"kind": "exact"}}, {}, "give exactly one of"),
        ({"agent": {"command": ["no-such-program"]}}, {}, "is not on PATH"),
        ({"agent": {"command": ["sh", "gone.sh"]}}, {}, "gone.sh does not exist"),
        ({"agent": {"command": ["sh", "new.sh"]}}, {"new.sh": ""}, "is not committed"),
        ({"agent": {"command": None, "python": "agent:nothing"}}, {}, "cannot be loaded"),
        ({"harness": {"editable": ["prompts/*"]}}, {}, "matches no file"),
        ({"harness": {"base": "trunk"}}, {}, 'no local branch "trunk"'),
        ({"harness": {"build": ["false"]}}, {}, "the build failed"),
        ({"harness": {"untracked": ["cases.jsonl"]}}, {}, "would give the agent your own cases.jsonl"),
        ({"cases": {"required": ["nope"]}}, {}, "has no such id"),
        ({"night": {"budget": 5}}, {}, "too small to learn anything"),
        ({"search": {"turns": {"file": "a.toml", "range": [1, 5]}}}, {}, "not among the agent's files"),
        ({"search": {"turns": {"file": "a.toml", "range": [5, 1]}}}, {}, "the lower one first"),
        ({}, {"cases.jsonl": ONE_CASE + '{"id": "b"}\n'}, 'cases.jsonl:2: "input" is missing'),
        ({}, {"cases.jsonl": ONE_CASE}, "Too few cases"),
    ],
)
@pytest.mark.slow
def test_a_wrong_set_up(make, run, settings, files, words):
    project = make()
    project.configure(**settings)
    project.write(files)
    message = run(project, "nightly", code=2).stderr
    assert words in message
    assert message.count("\n") == 1
    assert project.requests() == []


def test_a_repository_that_is_not_ready(make, run):
    project = make()
    project.git("config", "--unset", "user.email")
    assert "git config user.email" in run(project, "nightly", code=2).stderr
    shutil.rmtree(project.top / ".git")
    assert "git init" in run(project, "nightly", code=2).stderr
    project.git("init", "-q")
    assert "no commits" in run(project, "nightly", code=2).stderr
    assert project.requests() == []


def test_an_agent_that_always_crashes_is_not_paid_for_all_night(make, run):
    project = make(agent="answer = lambda request: open('.env')")
    assert "untracked" in run(project, "nightly", code=2).stderr
    assert len(project.requests()) <= 12


def test_init_writes_settings_that_work_and_warns_that_tools_run(make, run):
    project = make()
    (project.root / "climber.toml").unlink()
    assert "climber init" in run(project, "nightly", code=2).stderr
    assert "tools really run" in run(project, "init").stderr
    assert load_config(project.root).settings.harness.editable == ["prompt.md"]
    assert "already" in run(project, "init", code=2).stderr
    assert "Ready for" in run(project, "doctor").stdout
    assert len(project.requests()) == 1
