"""The labels here are model-labelled: they were written with the tests."""

import json

import pytest

from climber.util.text import input_key
from tests.analysis.runs import Project, call, several
from tests.server.sites import site_of

MARKUP = '</textarea><script>alert("x")</script>'


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.unrated = several(3, outcome="unknown")
    groups = several(3, call("book", "Error: sold out")), several(2, call("pay", "Error: card is locked"))
    project.root, project.clusters = tmp_path, project.analyze(project.unrated, *groups)
    return project


def follow(site, reply):
    while reply.status == 303:
        reply = site.get(reply.headers["location"].partition("#")[0])
    return reply


def said(project):
    return project.sql("SELECT outcome, note, position, cluster_id FROM labels ORDER BY labelled_at")


def test_a_run_is_marked_moved_passed_and_cleared(project, site):
    address, cluster = f"/runs/{project.unrated[0].run_id}", project.clusters[1]
    page = site.get(address)
    assert site.post(f"{address}/label", outcome="pass").status == 403
    assert not site.send("GET", address).forms and not said(project)

    marked = site.submit(page, "label", note=MARKUP, step="", mark="1", cluster=cluster.id)
    assert marked.headers["location"] == f"{address}#step-1"
    assert said(project) == [("fail", MARKUP, 1, cluster.id)]
    for shown in (site.get(address), site.get("/labels"), site.get(f"/clusters/{cluster.id}")):
        assert MARKUP in shown.text and "<script>alert" not in shown.html

    refused = site.submit(page, "label", note="A long thought", step="7")
    assert (
        refused.status == 409 and "Its steps are 0 to 1" in refused.text and "A long thought" in refused.text
    )
    site.submit(page, "label", outcome="pass", note="Fine", step="1", cluster=cluster.id)
    assert said(project) == [("pass", "Fine", None, None)]
    site.submit(page, "label", clear="1", note="Fine")
    assert said(project) == []


def test_the_queue_moves_on_skips_and_undoes(project, site):
    first = follow(site, site.get("/labels/next"))
    assert "It has no outcome. 2 other unlabelled runs are like it." in first.text
    [action] = first.forms
    second = follow(site, site.submit(first, "label", outcome="pass"))
    assert "You passed the last run" in second.text and len(second.forms) == 2
    third = follow(site, site.get(next(link for link in second.links if "skip=" in link)))
    assert not third.forms.keys() & second.forms.keys()
    undone = follow(site, site.post(action, **second.forms[action]))
    assert list(undone.forms) == [action] and "2 other unlabelled runs are like it" in undone.text
    assert said(project) == []
    assert "No run waits" in follow(site, site.get("/labels/next?agent=another")).text


def test_clusters_are_renamed_merged_and_parted(project, site):
    stays, goes = (f"/clusters/{cluster.id}" for cluster in project.clusters)
    page = follow(site, site.submit(site.get(stays), "rename", title=MARKUP))
    assert MARKUP in page.text and "<script>alert" not in page.html + site.get("/clusters").html
    form = site.get(goes)
    for _ in range(2):
        assert site.submit(form, "merge", into=project.clusters[0].id).headers["location"] == stays
    assert site.get(goes).headers["location"] == stays
    assert project.sql("SELECT title, runs FROM clusters") == [(MARKUP, 5)]
    assert site.submit(site.get(stays), "unmerge").headers["location"] == goes
    assert project.sql("SELECT runs FROM clusters ORDER BY runs") == [(2,), (3,)]


def test_a_case_is_made_from_a_run_once(project, site):
    run = project.unrated[0]
    page = follow(site, site.submit(site.get(f"/runs/{run.run_id}"), "label", note="Too curt", then="case"))
    assert run.input in page.text and said(project) == [(None, "Too curt", None, None)]
    assert "Say what is expected" in site.submit(page, "case", expected=" ").text
    for _ in range(2):
        assert "is a case in cases.jsonl" in follow(site, site.submit(page, "case", expected='["Hi"]')).text
    case = json.loads((project.root / "cases.jsonl").read_text())
    assert (case["input"], case["expected"], case["split"]) == (run.input, ["Hi"], "dev")


def test_a_run_of_the_holdout_takes_no_label_and_makes_no_case(project):
    run = project.unrated[0]
    (project.root / "climber.toml").write_text("")
    (project.root / "cases.jsonl").write_text(json.dumps({"id": "c", "input": run.input, "split": "holdout"}))
    with site_of(project.root) as site:
        assert site.post(f"/runs/{run.run_id}/label", token=site.token, outcome="pass").status == 409
        assert site.get(f"/runs/{run.run_id}/case").status == 404
        page = site.get("/labels")
    assert "7 runs to label" in page.text and run.input not in page.text


def test_a_running_site_hides_a_run_once_the_list_of_sides_holds_its_case_out(project, site):
    run = project.unrated[0]
    (project.root / "climber.toml").write_text("")
    (project.root / "cases.jsonl").write_text(json.dumps({"input": run.input}) + "\n")
    for side, status in (("dev", 200), ("holdout", 403)):
        (project.root / "climber.split.json").write_text(json.dumps({side: [input_key(run.input)]}))
        assert site.get(f"/runs/{run.run_id}").status == status


def test_a_project_with_another_tools_suite_is_not_offered_a_case(project, site):
    address = f"/runs/{project.unrated[0].run_id}"
    assert "Make a case" in site.get(address).text
    (project.root / "climber.toml").write_text('[evals]\npytest = "evals"\n')
    page = site.get(address)
    assert page.status == 200 and "Make a case" not in page.text
