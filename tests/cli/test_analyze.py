import json
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from climber.cli import main
from tests.analysis.runs import Project, call, run, several


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(*args, code=0):
        result = CliRunner().invoke(main, args, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in args else result.output

    return command


@pytest.fixture
def failures(tmp_path):
    closed = call("refund", "Error: [bold]order\x1b]0;x\x07 is closed")
    Project(tmp_path).add(several(3, closed), [run()], several(2, outcome="pass"))


def test_an_empty_folder_stays_empty(invoke, tmp_path):
    assert "climber ingest PATH" in invoke("analyze")
    assert invoke("clusters", "--json")["clusters"] == []
    assert list(tmp_path.iterdir()) == []


def test_clusters_are_listed_and_shown_as_plain_text(invoke, failures):
    listing = invoke("analyze")
    assert "6 runs: 4 failed, 2 passed, 0 of unknown outcome. 3 runs in 1 cluster." in listing
    first, other = invoke("clusters", "--json")["clusters"]
    assert (first["runs"], other["id"], other["runs"]) == (3, "other", 1)
    shown = invoke("clusters", first["id"][:4])
    assert "3 of 4 failed, 0 of 2 passed" in shown
    assert "[bold]order" in shown
    assert "\x1b" not in listing + shown
    [detail] = invoke("clusters", first["id"], "--limit", "2", "--json")["clusters"]
    assert [found["position"] for found in detail["findings"]] == [2, 2]
    assert "1 run" in invoke("clusters", "other")


def test_muting_records_its_reason(invoke, failures):
    cluster_id = invoke("analyze", "--json")["clusters"][0]["id"]
    assert "muted: a vendor's bug" in invoke("clusters", cluster_id, "--mute", "a vendor's bug")
    assert not invoke("analyze", "--json")["clusters"][0]["actionable"]
    assert invoke("clusters", cluster_id, "--unmute", "--json")["clusters"][0]["actionable"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["clusters", "nope"], "No cluster has an id"),
        (["clusters", ""], "2 clusters have an id"),
        (["clusters", "--mute", "why"], "ID --mute"),
        (["clusters", "c", "--mute", " "], "ID --mute"),
        (["analyze", "--judge"], "There is no judge"),
    ],
)
def test_wrong_usage(invoke, failures, args, message):
    assert message in invoke(*args, code=2)


@pytest.mark.parametrize(("folder", "failed"), [("tau-bench", 116), ("tau2-bench", 87)])
@pytest.mark.slow
def test_most_real_failures_fall_in_named_clusters_and_none_dominates(invoke, shared, folder, failed):
    invoke("ingest", str(shared / "traces" / folder))
    found = invoke("analyze", "--json")["clusters"]
    named = [cluster["runs"] for cluster in found if cluster["id"] != "other"]
    assert sum(cluster["runs"] for cluster in found) == failed
    assert sum(named) >= 0.8 * failed
    assert max(named) <= 0.4 * failed


def test_agent_and_since_narrow_listings_and_shares_are_of_the_agents_runs(invoke, tmp_path):
    closed, now = call("refund", "Error: closed"), datetime.now(UTC)
    Project(tmp_path).add(
        several(3, closed, agent="a", started_at=now - timedelta(days=9)),
        several(2, closed, agent="a", started_at=now),
        several(5, agent="a", outcome="pass", started_at=now),
        several(2, closed),
    )

    def listed(*args):
        return {c["agent"]: (c["runs"], c["share"]) for c in invoke(*args, "--json")["clusters"]}

    assert listed("analyze") == {"a": (5, 0.5), None: (2, 1)}
    assert listed("clusters", "--agent", "") == {None: (2, 1)}
    assert listed("analyze", "--since", "2d") == {"a": (2, 2 / 7)}
    assert "leaves out 2 runs with no time" in invoke("clusters", "--since", "2d")
    [own] = invoke("clusters", "--agent", "a", "--json")["clusters"]
    shown = invoke("clusters", own["id"])
    assert "5 of 5 failed, 0 of 5 passed" in shown
    assert "It has 2 of 7 runs" in shown
    assert len(invoke("clusters", own["id"], "--since", "2d", "--json")["clusters"][0]["findings"]) == 2
    assert 'The agents are: "a", ""' in invoke("clusters", "--agent", "b", code=2)
    assert "no age or date" in invoke("clusters", "--since", "lately", code=2)
