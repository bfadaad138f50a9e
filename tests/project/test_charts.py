import sys
from datetime import UTC, datetime, timedelta

import pytest
import vl_convert

import climber
from climber.analysis import analyze
from climber.config import load_config
from climber.domain.run import Run, Step
from climber.store import Store
from climber.store.runs import save_runs

pytestmark = pytest.mark.slow


def made(folder, gap, **cost):
    """Four times ten runs. In the n-th ten, n calls of the tool fail."""
    runs = [
        Run(
            run_id=f"{n}-{k}",
            format="chat",
            input=f"request {n} {k}",
            outcome="fail" if k < n else "pass",
            started_at=datetime(2026, 3, 2, tzinfo=UTC) + n * gap,
            steps=[
                Step("tool", "<b>find", "{}", "Error: gone" if k < n else "ok", k < n),
                Step("model", output="hi"),
            ],
            **cost,
        )
        for n in range(1, 5)
        for k in range(10)
    ]
    store = Store(folder / ".climber")
    with store.write() as connection:
        save_runs(connection, runs)
    analyze(load_config(folder), store)
    return climber.open(folder).charts


def drawn(chart):
    """Its rows, and the chart as Vega draws it."""
    spec = chart.to_dict()
    return max(spec["datasets"].values(), key=lambda rows: len(rows[0])), vl_convert.vegalite_to_svg(spec)


def test_runs_of_several_days_are_shown_by_day(tmp_path):
    charts = made(tmp_path, timedelta(days=1), cost_usd=0.25, input_tokens=5)
    rows, picture = drawn(charts.failures())
    assert [(row["period"], row["share"]) for row in rows] == [
        (f"2026-03-0{2 + n}", n / 10) for n in range(1, 5)
    ]
    assert "each day" in picture and "Mar 04" in picture
    rows, picture = drawn(charts.cost())
    assert [row["amount"] for row in rows] == [2.5] * 4 and "Cost in dollars" in picture
    picture = drawn(charts.tool_errors())[1]
    assert "10 of 40 (25.0%)" in picture and "&lt;b&gt;find" in picture


def test_runs_of_one_moment_are_shown_by_cluster_and_by_size(tmp_path):
    charts = made(tmp_path, timedelta(0), input_tokens=70)
    assert "10 of 40 (25.0%)" in drawn(charts.failures())[1]
    assert "No clusters" in drawn(charts.failures("nothing"))[1]
    rows, picture = drawn(charts.cost())
    assert [(row["outcome"], row["runs"]) for row in rows] == [("fail", 10), ("pass", 30)]
    assert rows[0]["low"] <= 70 < rows[0]["high"] and "in tokens" in picture


def test_the_climb_shows_the_gates_figures(night):
    project = climber.open(night)
    ((row,), picture), winner = drawn(project.charts.climb()), project.packet().fields
    assert [row["low"], row["high"]] == winner["interval"]
    assert row["score"] - row["base_score"] == pytest.approx(winner["gain"])
    assert f"Night 1: {winner['id']} (in review)" in picture


def test_charts_of_nothing_say_so_and_without_altair_say_what_to_install(tmp_path, monkeypatch):
    charts = climber.open(tmp_path).charts
    each = (charts.failures, charts.tool_errors, charts.cost, charts.climb)
    assert all("no " in drawn(chart())[0][0]["message"].lower() for chart in each)
    monkeypatch.setitem(sys.modules, "altair", None)
    for chart in each:
        with pytest.raises(climber.ClimberError, match=r"harness-climber\[notebooks\]"):
            chart()


def test_growth_names_the_tool_and_charts_take_a_period(tmp_path):
    charts = made(tmp_path, timedelta(days=7))
    [row], svg = drawn(charts.growth())
    assert (row["share_before"], row["share"]) == (0.3, 0.4) and "3 → 4 runs · &lt;b&gt;find" in svg
    assert "no clusters with dated runs from two days" in drawn(charts.growth(until="2026-03-09"))[1]
    assert "4 of 10" in drawn(charts.tool_errors(since="2026-03-30"))[1]
    assert [row["runs"] for row in drawn(charts.failures(agent="chat", until="2026-03-16"))[0]] == [1, 2]
