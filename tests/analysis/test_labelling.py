"""The labels here are model-labelled: they were written with the tests."""

import pytest

from climber.analysis import labelling
from climber.config import load_config
from climber.errors import SetupError
from climber.store import clusters, labels
from climber.store.label_queue import queue_runs
from climber.store.rules import agents_to_mine
from tests.analysis.runs import call, run, several
from tests.analysis.test_judge import FAILED, FINE, judge

SOLD_OUT, LOCKED = call("book", "Error: sold out"), call("pay", "Error: card is locked")
NOTE = "It promised a refund that the policy forbids"


def label(project, one, **changes):
    return project.ask(labelling.label_run, load_config(project.folder), one.run_id, "a model", **changes)


def placed(project, one):
    return project.sql(f"SELECT cluster_id, position FROM cluster_runs WHERE run_id = '{one.run_id}'")


def outcome(project, one):
    return project.sql(f"SELECT outcome FROM runs WHERE run_id = '{one.run_id}'")[0][0]


def sizes(found):
    return {cluster.title: cluster.runs for cluster in found}


@pytest.fixture
def two(project):
    """Two clusters, of three runs and of two."""
    project.sold, project.locked = several(3, SOLD_OUT), several(2, LOCKED)
    return project.analyze(project.sold, project.locked, several(3, outcome="pass"))


def test_a_label_outranks_the_score_through_a_new_reading_and_can_be_taken_back(project, two):
    first = project.sold[0]
    label(project, first, outcome="pass")
    assert (outcome(project, first), placed(project, first)) == ("pass", [])
    first.outcome = "unknown"
    project.analyze([first])
    assert (outcome(project, first), placed(project, first)) == ("pass", [])
    label(project, first, **labelling.TAKEN_BACK)
    assert (outcome(project, first), project.sql("FROM labels")) == ("unknown", [])
    assert placed(project, first) == [(two[0].id, 2)]
    project.analyze()
    assert placed(project, first) == [(two[0].id, 2)]


def test_a_run_that_is_failed_joins_a_cluster_at_once(project, two):
    both, bare = run(SOLD_OUT, LOCKED, outcome="pass"), run(outcome="unknown")
    theirs = run(SOLD_OUT, outcome="pass", agent="shop")
    project.analyze([both, bare, theirs], several(9, outcome="pass"))
    label(project, both, position=3)
    assert placed(project, both) == [(two[1].id, 3)]
    for one in (bare, theirs):
        label(project, one, outcome="fail")
    assert project.sql("SELECT kind, runs FROM clusters WHERE id = 'other'") == [("other", 2)]
    for one in (both, bare, theirs):
        label(project, one, **labelling.TAKEN_BACK)
        assert placed(project, one) == []


def test_notes_that_agree_make_a_cluster_and_a_lone_note_moves_nothing(project, two):
    passed = several(3, outcome="pass")
    project.analyze(passed)
    for one in passed:
        label(project, one, outcome="fail", note=NOTE)
    label(project, project.sold[0], note="It should have looked at the seat map first")
    for one in project.locked:
        label(project, one, note="It never offered another way to pay")
    found = project.analyze()
    assert sizes(found) == sizes(two) | {NOTE: 3}
    assert all(cluster.actionable and not cluster.model_labelled for cluster in found)
    assert placed(project, project.sold[0]) == [(two[0].id, 2)]
    assert project.ask(clusters.runs_of, two[0].id)[0] == project.sold[0].run_id


def test_the_marked_step_is_decisive_and_chooses_among_the_findings(project, two):
    both = run(SOLD_OUT, LOCKED)
    project.analyze([both])
    for position, cluster in ((2, two[0]), (3, two[1])):
        label(project, both, position=position)
        project.analyze()
        assert placed(project, both) == [(cluster.id, position)]
    label(project, project.sold[0], position=0)
    assert placed(project, project.sold[0]) == [(two[0].id, 0)]
    project.analyze()
    assert placed(project, project.sold[0]) == [(two[0].id, 0)]
    with pytest.raises(SetupError, match="Its steps are 0 to 4"):
        label(project, both, position=9)


def test_a_moved_run_stays_and_does_not_lend_its_symptom(project, two):
    label(project, project.sold[0], cluster_id=two[1].id[:6])
    assert placed(project, project.sold[0])[0][0] == two[1].id
    found = {cluster.id: cluster for cluster in project.analyze(several(1, SOLD_OUT))}
    assert [found[cluster.id].runs for cluster in two] == [3, 3]
    assert not found[two[1].id].signatures & two[0].signatures
    label(project, project.sold[0], cluster_id=None)
    assert placed(project, project.sold[0]) == [(two[0].id, 2)]
    assert [cluster.runs for cluster in project.analyze()] == [4, 2]


def test_a_name_and_a_merge_last_and_can_be_undone(project, two):
    stays, goes = two
    project.ask(labelling.rename_cluster, load_config(project.folder), stays.id, "Cannot  finish\na sale")
    for _ in range(2):
        assert project.ask(labelling.merge_clusters, goes.id, stays.id) == stays.id
    assert project.sql("SELECT id, title, runs FROM clusters") == [(stays.id, "Cannot finish a sale", 5)]
    [merged] = project.analyze(several(2, LOCKED))
    assert (merged.title, merged.runs, merged.merged) == ("Cannot finish a sale", 7, (goes.id,))
    assert merged.signatures == stays.signatures | goes.signatures
    assert project.ask(labelling.find_cluster, goes.id).id == stays.id
    project.ask(clusters.mark_fixed, [goes.id])
    assert project.analyze()[0].state == "fixed"
    assert project.analyze(several(2, LOCKED))[0].state == "back"
    project.ask(labelling.unmerge_cluster, goes.id)
    assert {c.id: c.runs for c in project.analyze()} == {stays.id: 3, goes.id: 6}


def test_clusters_of_two_agents_are_not_mixed(project, two):
    theirs = next(c for c in project.analyze(several(2, LOCKED, agent="shop")) if c.agent)
    with pytest.raises(SetupError, match="one agent's runs"):
        project.ask(labelling.merge_clusters, theirs.id, two[0].id)
    with pytest.raises(SetupError, match="one agent's runs"):
        label(project, project.sold[0], cluster_id=theirs.id)
    with pytest.raises(SetupError, match="into itself"):
        project.ask(labelling.merge_clusters, theirs.id, theirs.id)


def test_one_label_has_the_rules_mined_again(project, two):
    project.analyze(several(20, outcome="pass"))
    assert project.ask(agents_to_mine, 0.2, 1000) == []
    label(project, project.sold[0], outcome="pass")
    assert project.ask(agents_to_mine, 0.2, 1000) == [None]


def test_a_label_outranks_the_judge_whose_blind_verdict_is_counted(project):
    runs = several(4, outcome="unknown")
    project.add(runs)
    label(project, runs[0], outcome="pass", note=NOTE)
    [cluster], requests = judge(project, [FAILED] * 4)
    assert cluster.runs == 3
    assert len(requests) == 4
    assert not any(NOTE in request.messages[0].text for request in requests)
    label(project, runs[1], outcome="fail")
    [agreement] = project.ask(labels.measure_agreement)
    assert "on 1 of 2 runs (50%)" in labelling.describe_agreement(agreement)
    label(project, runs[1], outcome="pass")
    runs[1].steps.append(call("refund"))
    project.add(runs[1:2])
    judge(project, [FINE])
    assert project.ask(labels.measure_agreement) == [("judge", "openai:local", 2, 0, 0, 2)]
    assert project.sql(f"FROM findings WHERE run_id = '{runs[0].run_id}'") == []
    label(project, runs[0], **labelling.TAKEN_BACK)
    found, requests = judge(project, [])
    assert (found[0].runs, requests) == (3, [])


def test_the_queue_shares_labels_among_groups_and_puts_scored_runs_last(project):
    unrated, unexplained = several(16, outcome="unknown"), several(5, input="why")
    project.analyze(unrated, unexplained, several(30, outcome="pass"))
    total, queued = project.ask(queue_runs, 100)
    assert total == 51
    assert [one.reason for one in queued[:3]] == ["unrated", "unexplained", "unrated"]
    assert {one.reason for one in queued[21:]} == {"scored"}
    assert queued[0].why == "It has no outcome. 15 other unlabelled runs are like it."
    assert project.ask(queue_runs, 1, skipped=[queued[0].run_id])[1] == queued[1:2]
    label(project, queued[0], outcome="pass")
    total, [first] = project.ask(queue_runs, 1)
    assert (total, first) == (50, queued[1])
