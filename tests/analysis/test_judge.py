import json

import pytest

from climber.config import load_config
from climber.errors import SetupError
from climber.models import ModelError, Models
from climber.models.protocol import Reply, Usage
from tests.analysis.runs import call, run, several
from tests.models.scripted import Scripted
from tests.test_docs import TOP, blocks

SETTINGS = """
[analysis]
judge = "openai:local"
{}
[models."openai:local"]
base_url = "http://localhost:1/v1"
input_price = 0
output_price = 100
max_output_tokens = {}
"""
FAILED = Reply(
    json.dumps({"problem": "Promises a late refund", "step": 0, "failed": True}), usage=Usage(9, 1500)
)
FINE = json.dumps({"failed": False})


def judge(project, script, extra="", longest=2000):
    (project.folder / "climber.toml").write_text(SETTINGS.format(extra, longest))
    provider = Scripted(script)
    models = Models(load_config(project.folder).settings, connect=lambda address: provider)
    return project.analyze(models=models), provider.requests


def test_verdicts_make_a_model_labelled_cluster_and_are_paid_for_once(project):
    project.add(several(3, outcome="unknown"), [run(outcome="pass")])
    [cluster], requests = judge(project, [FAILED, FINE, FAILED])
    assert (cluster.title, cluster.runs, cluster.model_labelled) == ("Promises a late refund", 2, True)
    assert len(requests) == 3
    assert project.sql("SELECT DISTINCT position, model_labelled FROM findings") == [(0, True)]
    assert project.sql("SELECT count(*) FROM runs WHERE outcome = 'unknown'") == [(3,)]
    assert judge(project, [], "slow_turn_seconds = 9") == ([cluster], [])


def test_a_run_that_grew_is_judged_again(project):
    runs = several(2, outcome="unknown")
    project.add(runs)
    judge(project, [FAILED, FAILED])
    runs[0].steps.append(call("refund"))
    project.add(runs[:1])
    found, [request] = judge(project, [FINE])
    assert found == []
    assert "refund({})" in request.messages[0].text


@pytest.mark.parametrize("cap", ["judge_max_usd = 0.4", "judge_max_runs = 2"])
def test_the_judge_stops_at_its_caps(project, cap):
    project.add(several(5, outcome="unknown"))
    [cluster], requests = judge(project, [FAILED] * 5, cap)
    assert cluster.runs == len(requests) == 2


def test_a_judge_that_only_talks_is_given_up_and_earlier_verdicts_are_kept(project):
    project.add(several(9, outcome="unknown"))
    with pytest.raises(ModelError, match="no verdict on 5 runs"):
        judge(project, [FAILED, FAILED, *["Hello!"] * 10], "judge_max_usd = 50")
    assert [cluster.runs for cluster in project.analyze()] == [2]


def test_asking_for_a_judge_that_is_not_set(project):
    with pytest.raises(SetupError, match=r"Set \[analysis\] judge"):
        project.analyze(models=Models(load_config(project.folder).settings))


def test_runs_whose_replies_were_all_cut_off_are_judged_once_the_limit_is_raised(project):
    project.add(several(6, outcome="unknown"))
    with pytest.raises(ModelError, match=r"5 runs in a row.*raise max_output_tokens"):
        judge(project, [Reply(ending="cut_off")] * 5)
    [cluster], requests = judge(project, [FAILED] * 6, "judge_max_usd = 50", longest=16_000)
    assert (cluster.runs, requests[0].max_output_tokens) == (6, 16_000)


def test_the_example_in_the_docs_works_as_written(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    [example] = [block for block in blocks(TOP / "docs/analysis.md", "toml") if "judge =" in block]
    (project.folder / "climber.toml").write_text(example)
    project.add(several(2, outcome="unknown"))
    models = Models(load_config(project.folder).settings, connect=lambda _: Scripted([FAILED] * 2))
    assert [cluster.runs for cluster in project.analyze(models=models)] == [2]
