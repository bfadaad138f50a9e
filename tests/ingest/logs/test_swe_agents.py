import json

import pytest

from tests.ingest.helpers import read_runs
from tests.ingest.logs.helpers import LOGS, calls, run_of, runs_in, sample, save, tokens

INSTANCE = "acme__dates-12"
MINI = "mini-swe-agent"


def test_swe_agent_reads_each_step_once_and_no_demonstration(tmp_path):
    run = run_of("swe-agent", tmp_path)
    assert [step.kind for step in run.steps] == ["system", "user"] + ["model", "tool"] * 3
    assert [(name, failed) for name, _, _, failed in calls(run)] == [
        ("pytest", False),
        ("edit", True),
        ("submit", False),
    ]
    assert (run.input, run.case_id, run.outcome) == ("Make the date test pass.", INSTANCE, "fail")
    assert (tokens(run), run.cost_usd, run.stop_reason) == ((230, None, 22), 0.003, "submitted")


def test_swe_agent_with_native_calls(tmp_path):
    log = sample("swe-agent")
    log["history"][3]["tool_calls"] = [
        {"id": "c1", "function": {"name": "bash", "arguments": '{"command": "py'}}
    ]
    log["replay_config"] = json.dumps({"agent": {"model": {"name": "small-1"}}})
    run = run_of("swe-agent", tmp_path, log)
    assert (run.model, calls(run)[0][:3]) == (
        "small-1",
        ("bash", '{"command": "py', "FAILED test_dates.py::test_due"),
    )


def test_mini_passes_by_its_report_whatever_the_exit_codes(tmp_path):
    run = run_of(MINI, tmp_path)
    assert [(output is None, failed) for _, _, output, failed in calls(run)] == [(False, True), (True, False)]
    assert (run.outcome, tokens(run), run.cost_usd) == ("pass", (230, 90, 22), pytest.approx(0.003))
    assert run.output.startswith("diff --git")


@pytest.mark.parametrize("bare", [False, True])
def test_mini_with_commands_in_code_blocks(tmp_path, bare):
    turns = [
        ("system", "Your response must contain exactly ONE bash code block."),
        ("user", "Fix it."),
        ("assistant", "```bash\nls\n```\n```bash\npwd\n```"),
        ("user", "Give one action."),
        ("assistant", "```bash\npytest -q\n```"),
        ("user", "<returncode>1</returncode>"),
    ]
    messages = [{"role": role, "content": text} for role, text in turns]
    run = run_of(MINI, tmp_path, messages if bare else sample(MINI) | {"messages": messages})
    assert calls(run) == [("bash", '{"command": "pytest -q"}', "<returncode>1</returncode>", True)]
    assert [step.kind for step in run.steps] == ["system", "user", "model", "user", "model", "tool"]


def test_mini_on_the_responses_api(tmp_path):
    call = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "bash", "arguments": "{"}
    messages = [
        {"object": "response", "output": [call], "usage": {"input_tokens": 9, "output_tokens": 2}},
        {"type": "function_call_output", "call_id": "c1", "output": "no", "extra": {"returncode": 2}},
    ]
    run = run_of(MINI, tmp_path, sample(MINI) | {"messages": messages})
    assert (calls(run), tokens(run)) == ([("bash", "{", "no", True)], (9, None, 2))


FAILURES = {"FAIL_TO_PASS": {"failure": ["test_due"]}}


@pytest.mark.parametrize(
    ("file", "report", "outcome", "feedback"),
    [
        ("trajs/m.run.json", {"resolved_ids": [INSTANCE]}, "pass", None),
        (
            "trajs/m.run.json",
            {"resolved_ids": [], "empty_patch_ids": [INSTANCE]},
            "fail",
            "The patch is empty.",
        ),
        ("trajs/m.run.json", {"resolved_ids": ["other"]}, "unknown", None),
        (
            "trajs/m.run.json",
            {"resolved_ids": [], "error_ids": [INSTANCE]},
            "unknown",
            "The evaluation of the patch did not finish.",
        ),
        ("other/m.run.json", {"resolved_ids": [INSTANCE]}, "unknown", None),
        ("results/results.json", {"resolved": [INSTANCE], "no_generation": []}, "pass", None),
        (
            f"logs/{INSTANCE}/report.json",
            {INSTANCE: {"resolved": False, "tests_status": FAILURES}},
            "fail",
            "Test still fails: test_due",
        ),
    ],
)
@pytest.mark.slow
def test_a_report_that_arrives_later(tmp_path, file, report, outcome, feedback):
    save(tmp_path / "in/trajs" / INSTANCE / LOGS[MINI], sample(MINI))
    assert [run.outcome for run in runs_in(tmp_path)] == ["unknown"]
    save(tmp_path / "in" / file, report)
    assert [(run.outcome, run.feedback) for run in runs_in(tmp_path)] == [(outcome, feedback)]


def test_of_two_reports_the_models_own_counts(tmp_path):
    save(tmp_path / "in/large-2.night.json", {"resolved_ids": [], "unresolved_ids": [INSTANCE]})
    assert run_of(MINI, tmp_path).outcome == "pass"


def test_reports_that_disagree_are_named(tmp_path):
    save(tmp_path / "in" / LOGS[MINI], sample(MINI))
    save(tmp_path / "in/a.json", {"resolved_ids": [INSTANCE]})
    save(tmp_path / "in/b.json", {"resolved_ids": [], "unresolved_ids": [INSTANCE]})
    report, (run,) = read_runs(tmp_path / "in", tmp_path)
    assert run.outcome == "unknown"
    assert "a.json and b.json disagree" in str(report)
