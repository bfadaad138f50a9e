"""What users stored with each release opens whole: the store, a killed night's journal and the logbook.

The project has had four nights: `nightly`, `evaluate BRANCH` twice and `evaluate --check`. Its fifth was
killed in its search, resumed, and killed again at its gate.
"""

import json

import pytest

import climber
from tests.promises import released

pytestmark = pytest.mark.parametrize("version", released.VERSIONS)


@pytest.fixture(autouse=True)
def python_on_the_path(monkeypatch):
    monkeypatch.setenv("PATH", released.PATH)


def assert_views(root, recorded):
    wanted = json.loads(recorded.read_text())
    columns = {view: dict.fromkeys(name for row in rows for name in row) for view, rows in wanted.items()}
    shown = released.read_views(root, columns)
    for view, rows in wanted.items():
        assert len(shown[view]) == len(rows), view
        for row, now in zip(rows, shown[view], strict=True):
            assert {name: now[name] for name in row} == row, view
    return wanted


@pytest.mark.parametrize("killed_in", ["search", "gate"])
def test_every_row_of_every_view_is_as_the_release_showed_it(tmp_path, killed_in, version):
    root, kept = released.unpack(killed_in, tmp_path, version)
    empty = {view for view, rows in assert_views(root, kept / "views.json").items() if not rows}
    assert empty <= {"checks", "diagnoses"}  # Only a judge fills these.


@pytest.mark.parametrize("killed_in", ["search", "gate"])
def test_a_killed_night_resumes_and_runs_no_finished_rollout_again(tmp_path, run, killed_in, version):
    root, kept = released.unpack(killed_in, tmp_path, version)
    released.make_recent(root)
    night = run(root, "nightly", "--json", env={"TALLY": str(tmp_path / "tally")}).json
    assert (night["night"], night["winner"]["verdict"]) == (5, "confirmed")
    before, after = released.read_lines(kept / "asked.jsonl"), released.read_lines(tmp_path / "tally")
    assert after and [request for request in after if request in before and request[0] != "outage"] == []
    kills = 1 if killed_in == "search" else 2  # Each kill cost the rollout that was running.
    assert night["rollouts"] == len(before) + len(after) + kills
    query = """SELECT DISTINCT count(*) FROM rollouts WHERE night = 5 AND purpose = 'gate'
        GROUP BY case_id, "commit"
    """
    assert len(run(root, "sql", query, "--json").json) == 1  # No side ran again under other seeds.


def test_earlier_nights_can_be_reviewed_and_their_decisions_hold(tmp_path, run, version):
    root, kept = released.unpack("search", tmp_path, version)
    views = json.loads((kept / "views.json").read_text())
    listed = run(root, "candidates", "--json").json["candidates"]
    assert {c["id"]: c["state"] for c in listed} == {c["id"]: c["state"] for c in views["candidates"]}
    for gated in (candidate for candidate in views["candidates"] if candidate["verdict"]):
        packet = run(root, "review", gated["id"], "--json").json
        assert (packet["verdict"], packet["gain"]) == (gated["verdict"], pytest.approx(gated["gain"]))
    assert run(root, "status", "--json").json["holdout_looks"] == 3
    assert climber.open(root).study(1).trials
    sides = {case["id"]: case["split"] for case in run(root, "cases", "--json").json["cases"]}
    assert sides == {case["case_id"]: case["split"] for case in views["cases"]}
    again = run(root, "ingest", kept / "traces.jsonl", "--json").json
    assert (again["new_runs"], again["known_runs"]) == (0, 10)
    run(root, "rollback", views["nights"][0]["winner_id"], "--yes")
    assert (root / "prompt.md").read_text() == "know apples\n"


def test_a_clone_syncs_from_the_logbook(tmp_path, run, version):
    _, kept = released.unpack("search", tmp_path, version)
    clone = released.clone_remote(kept, tmp_path)
    run(clone, "sync")
    wanted = assert_views(clone, kept / "clone_views.json")
    assert all(wanted[view] for view in ("nights", "candidates", "decisions"))
    sides = {case["id"]: case["split"] for case in run(clone, "cases", "--json").json["cases"]}
    cases = json.loads((kept / "views.json").read_text())["cases"]
    assert sides == {case["case_id"]: case["split"] for case in cases}  # One of them was retired.
