"""What every executor must do. A new one joins the `start` fixture in conftest.py."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from climber.domain.case import Case
from climber.errors import SetupError
from climber.evaluation.executors.protocol import BuildError
from climber.processes.children import StoppedError
from tests.evaluation.executors.helpers import CASE, prepared, roll, version_of
from tests.processes.helpers import until

TROUBLED = """
    import time
    sound = answer

    def answer(request):
        trouble = request["input"]
        if trouble == "hang":
            time.sleep(60)
        assert trouble != "crash"
        return {"error": "the provider is down"} if trouble == "outage" else sound(request)
"""


def test_each_version_runs_its_own_files_and_is_graded(make, start):
    project = make()
    forgetful = project.branch("forgetful", {"prompt.md": "know bread\n"})
    executor, kept = start(project), []
    base, other = prepared(executor), prepared(executor, forgetful)
    passed, failed = executor.run(base, CASE, 7, kept.append), roll(executor, other)
    assert (executor.method, executor.width) == ("rollouts", 2)
    assert (passed.score, passed.reply["output"]) == (1, "ok")
    assert (failed.score, failed.feedback, failed.fault) == (0, "lost on apples", None)
    assert [(done.reply, done.score) for done in kept] == [(passed.reply, None)]
    assert {key: project.requests()[0].get(key) for key in ("seed", "expected")} == {
        "seed": 7,
        "expected": None,
    }
    assert executor.regrade(Case("c1", "apples 1", "lost on apples"), 0, failed.reply).score == 1
    assert len(project.requests()) == 2


def test_a_crash_is_a_zero_and_an_outage_is_none(make, start):
    project = make(agent=TROUBLED)
    project.commit({"grader.py": "raise KeyError('broken')\n"})
    executor = start(project)
    base = prepared(executor)
    crash, outage, ungraded = (
        roll(executor, base, Case("c", asked)) for asked in ("crash", "outage", "apples")
    )
    assert (crash.score, crash.fault) == (0, "crash")
    assert (outage.score, outage.reply, outage.outage) == (None, None, "the provider is down")
    assert (ungraded.score, ungraded.reply["output"]) == (None, "ok")
    assert "the grader failed" in ungraded.outage


def test_a_version_that_does_not_build_costs_no_rollout(make, start):
    project = make(harness={"build": ["test", "!", "-e", "broken"]})
    broken = project.branch("broken", {"broken": ""})
    executor = start(project)
    base, version = version_of(executor), version_of(executor, broken)
    assert executor.obstacle(base, base, []) is None
    assert "the build failed" in executor.obstacle(version, base, [])
    with pytest.raises(BuildError):
        executor.prepare(version)
    assert project.requests() == []


def test_a_missing_program_is_refused_at_the_start(make, start):
    project = make()
    project.configure(agent={"command": ["no-such-program"]})
    with pytest.raises(SetupError, match="is not on PATH"):
        start(project)


def test_keys_follow_the_settings_that_they_stand_for(make, start):
    project = make()
    first = start(project)
    project.configure(grader={"pass_score": 0.5})
    second = start(project)
    assert first.agent_key() == second.agent_key()
    assert first.grader_key() != second.grader_key()


def test_stopping_ends_a_rollout_without_a_score(make, start):
    project = make(agent=TROUBLED)
    executor = start(project)
    with ThreadPoolExecutor(1) as threads:
        rolling = threads.submit(roll, executor, prepared(executor), Case("c", "hang"))
        until(project.requests)
        executor.stop()
        assert isinstance(rolling.exception(), StoppedError)


@pytest.mark.parametrize("start", ["local"], indirect=True)
def test_a_rubric_at_another_reasoning_effort_is_another_grader(make, start):
    project, keys = make(), set()
    project.configure(grader={"command": None, "kind": "rubric", "model": "openai:m"})
    for effort in ("low", "high"):
        model = {"base_url": "http://unused.invalid", "reasoning_effort": effort}
        project.configure(**{'models."openai:m"': model})
        keys.add(start(project).grader_key())
    assert len(keys) == 2
