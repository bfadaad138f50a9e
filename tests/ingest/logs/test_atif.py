import pytest

from tests.ingest.logs.helpers import calls, outline, place, run_of, runs_in, sample, save, tokens

NAME = "atif"
TRIAL = "in/fix-dates__a1B2c3D"


def trajectory(*steps, **fields):
    return {"schema_version": "ATIF-v1.7", "agent": {"name": "shell-agent"}, "steps": list(steps), **fields}


def said(source, message, **fields):
    return {"source": source, "message": message, **fields}


def test_a_reply_split_over_steps_is_one_model_step(tmp_path):
    run = run_of(NAME, tmp_path)
    assert [(step.kind, step.parent) for step in run.steps] == [
        ("user", None),
        ("model", None),
        ("tool", 1),
        ("model", None),
    ]
    assert calls(run) == [("Bash", '{"command": "pytest -q"}', "FAILED test_dates.py::test_due", True)]
    assert (tokens(run), run.cost_usd) == ((230, 90, 22), pytest.approx(0.003))
    assert (run.case_id, run.outcome, run.stop_reason, run.model) == (
        "fix-dates",
        "fail",
        "end_turn",
        "small-1",
    )


@pytest.mark.parametrize(
    ("file", "text", "outcome"),
    [
        ("verifier/reward.txt", "\ufeff1.0\r\n", "pass"),
        ("verifier/reward.json", '{"reward": 1, "style": 0.2}', "pass"),
        ("verifier/reward.json", '{"tests": 1, "style": 0}', "fail"),
        ("verifier/reward.json", '{"reward": NaN, "style": 1}', "unknown"),
        ("result.json", '{"verifier_result": {"rewards": {"reward": null, "style": 1}}}', "unknown"),
        ("result.json", '{"verifier_result": {"rewards": {"reward": 1.0}}}', "pass"),
    ],
)
@pytest.mark.slow
def test_a_reward_that_arrives_later(tmp_path, file, text, outcome):
    save(tmp_path / TRIAL / "agent/trajectory.json", sample(NAME))
    assert [run.outcome for run in runs_in(tmp_path)] == ["unknown"]
    save(tmp_path / TRIAL / file, text)
    assert [run.outcome for run in runs_in(tmp_path)] == [outcome]


def test_the_trial_says_what_went_wrong(tmp_path):
    failure = {"exception_type": "AgentTimeoutError", "exception_message": "Timed out."}
    tests = [{"name": "test_due", "status": "failed"}, {"name": "test_zone", "status": "passed"}]
    save(tmp_path / TRIAL / "result.json", {"exception_info": failure})
    save(tmp_path / TRIAL / "config.json", {"task": {"path": "tasks/fix-dates-and-zones"}})
    save(tmp_path / TRIAL / "verifier/ctrf.json", {"results": {"tests": tests}})
    run = run_of(NAME, tmp_path)
    assert (run.case_id, run.stop_reason) == ("fix-dates-and-zones", "AgentTimeoutError")
    assert run.feedback == "Timed out.\nTest failed: test_due"


def test_two_trials_that_did_the_same_are_both_kept(tmp_path):
    place(NAME, tmp_path)
    save(tmp_path / "in/fix-dates__z9Y8x7W/agent/trajectory.json", sample(NAME))
    assert sorted(run.outcome for run in runs_in(tmp_path)) == ["fail", "unknown"]


@pytest.mark.parametrize("agent", ["claude-code", "codex", "mini-swe-agent"])
def test_the_agents_own_log_beside_the_trajectory_is_the_same_run(tmp_path, agent):
    log = sample(agent)
    save(tmp_path / TRIAL / "agent/sessions" / ("log.jsonl" if isinstance(log, list) else "log.json"), log)
    save(tmp_path / TRIAL / "config.json", {"trial_name": "fix-dates__a1B2c3D"})
    assert runs_in(tmp_path) == []
    save(tmp_path / TRIAL / "result.json", {})
    run = run_of(NAME, tmp_path)
    assert (run.format, run.case_id, run.outcome) == (NAME, "fix-dates", "fail")


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_without_a_trajectory_the_agents_own_log_takes_the_reward(tmp_path, agent):
    save(tmp_path / TRIAL / "agent/log.jsonl", sample(agent))
    save(tmp_path / TRIAL / "verifier/reward.txt", "1")
    assert [(run.format, run.case_id, run.outcome) for run in runs_in(tmp_path)] == [
        (agent, "fix-dates", "pass")
    ]


def test_continuations_and_sub_agents_join_the_run_without_their_copied_context(tmp_path):
    copied = said("user", "Fix it.", is_copied_context=True)
    ref = {"subagent_trajectory_ref": [{"trajectory_path": "trajectory.summary.json"}]}
    main = trajectory(
        said("user", "Fix it."),
        said("system", "Handing over.", observation={"results": [ref]}),
        continued_trajectory_ref="trajectory.cont-1.json",
    )
    last = trajectory(copied, said("agent", "Done."), continued_trajectory_ref="trajectory.json")
    save(tmp_path / TRIAL / "agent/trajectory.summary.json", trajectory(copied, said("agent", "So far.")))
    save(
        tmp_path / TRIAL / "agent/trajectory.cont-1.json",
        last | {"final_metrics": {"total_prompt_tokens": 70}},
    )
    run = run_of(NAME, tmp_path, main)
    assert outline(run) == [
        ("user", None, "Fix it."),
        ("system", None, "Handing over."),
        ("model", 1, "So far."),
        ("model", None, "Done."),
    ]
    assert run.input_tokens == 70


def test_an_embedded_sub_agent_hangs_from_its_call(tmp_path):
    result = {"source_call_id": "c", "content": "Found.", "subagent_trajectory_ref": [{"trajectory_id": "k"}]}
    call = {"tool_call_id": "c", "function_name": "delegate", "arguments": {}}
    main = trajectory(
        said("agent", "Asking.", tool_calls=[call], observation={"results": [result]}),
        subagent_trajectories=[trajectory(said("agent", "In dates.py."), trajectory_id="k")],
    )
    run = run_of(NAME, tmp_path, main)
    assert outline(run) == [("model", None, "Asking."), ("tool", 0, "Found."), ("model", 1, "In dates.py.")]
    assert run.output == "Asking."


def test_results_without_a_call_id(tmp_path):
    keys = [{"tool_call_id": key, "function_name": "keys", "arguments": {}} for key in "ab"]
    main = trajectory(
        said("agent", "{", observation={"results": [{"content": "Not JSON."}]}),
        said("agent", "Typing.", tool_calls=keys, observation={"results": [{"content": "$ ls"}]}),
    )
    assert outline(run_of(NAME, tmp_path, main))[1:] == [
        ("user", None, "Not JSON."),
        ("model", None, "Typing."),
        ("tool", 2, ""),
        ("tool", 2, "$ ls"),
    ]
