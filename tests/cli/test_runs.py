"""Finding runs from the command line and from Python, which share the site's search."""

import json
from datetime import UTC, date, datetime

import pytest
from click.testing import CliRunner

import climber
from climber.cli import main
from tests.analysis.runs import Project, call, run, several


def day(number):
    return datetime(2026, 3, number, 12, tzinfo=UTC)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    (folder / "climber.toml").write_text('[harness]\neditable = ["p.md"]\n')
    full, locked = call("book", "Error: not enough Seats"), call("refund", "Error: locked")
    Project(folder).analyze(
        [run(full, run_id=f"new{n}", agent="desk", started_at=day(20)) for n in range(9)],
        [run(full, call("book"), run_id="old", agent="desk", started_at=day(12))],
        several(4, locked, agent="desk", started_at=day(12)),
        several(5, call("find"), agent="desk", outcome="pass", started_at=day(12)),
        [run(call("find", city="Zürich", off="50%"), run_id="other", agent="shop", outcome="pass")],
        [run(full, call("secret"), run_id="hidden", agent="unseen", input="withheld")],
    )
    # It joins the holdout after the store last saw the case file.
    (folder / "cases.jsonl").write_text('{"id": "c", "input": "withheld", "split": "holdout"}\n')
    return folder


@pytest.fixture
def runs(folder, monkeypatch):
    monkeypatch.chdir(folder)

    def invoke(*args, code=0):
        result = CliRunner().invoke(main, ["runs", *args, "--json"], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output if code else json.loads(result.stdout)

    return invoke


@pytest.mark.parametrize(
    ("filters", "total"),
    [
        ({"text": "NOT ENOUGH seats"}, 10),
        ({"text": "zürich"}, 1),
        ({"text": "ÜRICH"}, 1),
        ({"text": "örich"}, 0),
        ({"text": "%"}, 1),
        ({"text": "_"}, 0),
        ({"text": "' OR true --"}, 0),
        ({"text": "NEW3"}, 1),
        ({"agent": "desk", "outcome": "pass"}, 5),
        ({"tool": "book", "until": "2026-03-12"}, 1),
        ({"since": "2026-03-13"}, 9),
        ({"error": "any"}, 14),
        ({"error": "LOCKED"}, 4),
        ({"error": "any", "tool": "find"}, 0),
        ({"error": "none", "tool": "find"}, 6),
        *(({"text": text}, 0) for text in ("secret", "withheld", "hidden", "unseen")),
        ({"tool": "secret"}, 0),
    ],
)
@pytest.mark.slow
def test_filters(runs, folder, filters, total):
    flags = [f"--{name}={value}" if name != "text" else value for name, value in filters.items()]
    assert runs(*flags)["total"] == climber.open(folder).runs(**filters).height == total


def test_a_match_says_where_it_is_and_runs_can_be_sorted(runs):
    first = runs("enough", "--sort", "steps")["runs"][0]
    assert first["run_id"] == "old"
    assert first["match"] == {"place": "book", "position": 2, "text": "Error: not enough Seats"}
    assert runs("--cluster", first["cluster_id"][:6], "--sort", "oldest")["runs"][0]["run_id"] == "old"
    assert 'The agents are: "desk", "shop".' in runs("--agent", "unseen", code=2)
    assert "at most 500 characters" in runs("x" * 501, code=2)


def test_which_failure_grew_and_which_tool_is_behind_it(folder):
    project = climber.open(folder)
    columns = ("tool", "runs_before", "runs", "change", "trend", "first_day")
    assert project.growth().select(columns).rows() == [
        ("book", 1, 9, 0.9, "rising", date(2026, 3, 14)),
        ("refund", 4, 0, -0.4, "falling", date(2026, 3, 14)),
    ]
    assert project.growth(agent="shop").is_empty()
    assert project.clusters(until=date(2026, 3, 12)).select("tool", "runs").rows() == [
        ("refund", 4),
        ("book", 1),
    ]
    with pytest.raises(climber.ClimberError, match="whole number"):
        project.growth(0)
