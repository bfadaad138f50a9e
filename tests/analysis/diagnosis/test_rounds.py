"""The judge on scored failures. The model is scripted: it reads a run's cause off its reply."""

import json
import re

import pytest

from climber.config import load_config
from climber.domain.run import Step
from climber.models import Models
from climber.models.protocol import Reply, Usage
from climber.store import clusters as stored
from climber.store.nights import load_concerns
from tests.analysis.runs import call, run, several
from tests.models.scripted import Scripted

SETTINGS = """
[analysis]
judge = "openai:local"
{}
[models."openai:local"]
base_url = "http://localhost:1/v1"
input_price = 0
output_price = 100
max_output_tokens = 100
"""
CLOSED = call("refund", "Error: order W17 is closed")


def failing(number, cause, *steps, fault="prompt", **fields):
    """A cause is in the system message, which no detector or rule reads."""
    runs = several(number, *steps, **fields)
    for one in runs:
        one.steps.insert(0, Step("system", output=f"CAUSE {cause} BY {fault}"))
    return runs


def task(request):
    return next(name for name in ("same_as", "question", "yes") if name in request.schema["properties"])


def model(request):
    text = request.messages[0].text
    shown = re.search(r"CAUSE (\w+) BY (\w+)", text)
    if task(request) == "yes":
        return {"yes": bool(shown) and f"Does it {shown[1]}?" in text}
    if task(request) == "question":
        return {"question": f"Does it {shown[1]}?"}
    if not shown:
        return {"cause": "", "fault": "prompt"}
    known = re.search(rf"^(\d+)\. Tends to {shown[1]}", text, re.MULTILINE)
    cause = "In other words" if known else f"Tends to {shown[1]}."
    said = {"step": 1, "same_as": known and int(known[1]), "cause": cause, "fault": shown[2]}
    return said | {"explanation": re.search(r"input: (.*)", text)[1]}


def judge(project, extra="", script=model):
    (project.folder / "climber.toml").write_text(SETTINGS.format(extra))

    def replies():
        while True:
            yield Reply(json.dumps(script(provider.requests[-1])), usage=Usage(9, 100))

    provider = Scripted(replies())
    found = project.analyze(models=Models(load_config(project.folder).settings, connect=lambda _: provider))
    return {cluster.title: cluster for cluster in found}, provider.requests


def test_unexplained_failures_cluster_on_their_cause_and_get_a_check_and_are_paid_for_once(project):
    passes = several(6, outcome="pass")
    project.add(failing(4, "guess"), failing(2, "hang", fault="environment"), [run()], passes)
    found, requests = judge(project)
    assert {title: (c.runs, c.fault, c.actionable, c.model_labelled) for title, c in found.items()} == {
        "Tends to guess": (4, "prompt", True, True),
        "Tends to hang": (2, "environment", False, True),
    }
    assert [task(request) for request in requests] == ["same_as"] * 7 + ["question"] + ["yes"] * 4
    assert all("<passed-run" in request.messages[0].text for request in requests[:8])
    assert not any(re.search("outcome|run_id", request.messages[0].text) for request in requests[7:])
    assert project.sql("SELECT question, kept, agreed, tried FROM checks") == [("Does it guess?", True, 4, 4)]
    assert project.sql("SELECT DISTINCT position, model_labelled FROM findings") == [(1, True)]
    assert judge(project, "slow_turn_seconds = 9") == (found, [])
    project.ask(stored.mute, found["Tends to hang"].id, None)
    assert all(cluster.actionable for cluster in project.analyze())


@pytest.mark.parametrize("always", [True, False])
@pytest.mark.slow
def test_a_check_that_disagrees_is_not_kept_until_there_are_twice_the_diagnoses(project, always):
    project.add(failing(3, "guess"), several(4, outcome="pass"))
    judge(project, script=lambda request: {"yes": always} if task(request) == "yes" else model(request))
    assert project.sql("SELECT kept FROM checks") == [(False,)]
    assert judge(project)[1] == []
    project.add(failing(3, "guess"))
    judge(project)
    assert project.sql("SELECT kept FROM checks") == [(True,)]


def test_a_large_cluster_is_sampled_keeps_its_id_and_takes_in_other_runs_with_its_cause(project):
    [before] = project.analyze(failing(20, "rush", CLOSED, fault="user"), failing(1, "rush", fault="user"))
    found, requests = judge(project)
    [after] = found.values()
    assert (after.id, after.runs, after.cause, after.actionable) == (before.id, 21, "Tends to rush", False)
    assert len(requests) == 4 + 1


def test_a_symptom_with_two_causes_is_split_by_them(project):
    runs = several(12, CLOSED)
    project.add(runs)
    answers = iter([{"cause": cause, "fault": "user"} for cause in ("Asks late", "Gives no id")] * 6)
    found, _ = judge(project, script=lambda _: next(answers))
    assert {title: cluster.runs for title, cluster in found.items()} == {"Asks late": 6, "Gives no id": 6}


def test_a_doubtful_case_is_a_concern_that_stops_no_other_edit(project):
    project.add(failing(1, "misgrade", fault="case", case_id="c7"), failing(2, "guess"))
    found, _ = judge(project)
    [concern] = project.ask(load_concerns)
    assert ("case c7" in concern.text, concern.cluster_id) == (True, "")
    assert [cluster.actionable for cluster in found.values()] == [True]


def test_the_holdout_reaches_no_model_and_takes_with_it_what_was_written_of_it(project):
    def hold_out(*inputs):
        cases = [{"id": text, "input": text, "split": "holdout"} for text in inputs]
        (project.folder / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))

    hold_out("violet")
    own = failing(4, "guess", input="zanzibar")
    project.add(own, failing(3, "guess", input="violet"), several(3, outcome="pass"))
    project.add([run(outcome="pass", input="violet")])
    _, requests = judge(project)
    assert len(requests) > 4
    assert not any("violet" in request.messages[0].text for request in requests)
    hold_out("violet", "zanzibar")
    assert project.analyze() == []
    assert project.sql("SELECT model FROM internal.diagnoses UNION SELECT model FROM internal.checks") == []


def test_work_that_the_dollar_cap_stopped_goes_on_where_it_was(project):
    project.add(failing(4, "guess"), several(4, outcome="pass"))
    passes = [judge(project, "judge_max_usd = 0.035")[1] for _ in range(4)]  # A call costs a cent.
    assert [len(requests) for requests in passes] == [3, 3, 3, 0]
    assert project.sql("SELECT kept FROM checks") == [(True,)]


def test_unscored_runs_and_failures_share_the_cap_on_runs(project):
    project.add(failing(5, "guess", fault="user"), several(5, outcome="unknown"))
    _, requests = judge(
        project, "judge_max_runs = 4", lambda _: {"failed": False, "cause": "", "fault": "user"}
    )
    assert ["failed" in request.schema["properties"] for request in requests] == [True, False] * 2


def test_a_search_is_not_told_of_clusters_that_no_detector_can_see(project):
    rollouts = project.roll_out(failing(2, "guess"))
    project.add(rollouts)
    assert list(judge(project)[0]) == ["Tends to guess"]
    assert set(project.ask(stored.main_clusters, [one.run_id for one in rollouts]).values()) == {"other"}


def test_failures_of_one_topic_are_all_diagnosed_and_leave_it(project):
    runs = [one for n in range(6) for one in failing(1, "guess", fault="user", input=f"parcel late {n} days")]
    others = [run(outcome="pass", input=f"invoice copy number {n}") for n in range(6)]
    assert [cluster.kind for cluster in project.analyze(runs, others)] == ["topic"]
    assert [(c.kind, c.runs) for c in judge(project)[0].values()] == [("diagnosis", 6)]


def test_a_check_is_tried_on_another_causes_run_only_up_to_its_decisive_step(project):
    project.add(failing(4, "guess"), failing(1, "rush", reply="A later slip."), several(4, outcome="pass"))
    texts = [request.messages[0].text for request in judge(project)[1] if task(request) == "yes"]
    [other] = [text for text in texts if "CAUSE rush" in text]
    assert ("only the start" in other, "A later slip." in other) == (True, False)
