"""Which ingested runs a backtest seals."""

from tests.backtests import add_traces, number_in, parcel_desk, trace
from tests.commands import cli


def sides(project):
    return {row["source_id"]: row["split"] for row in project.sql("SELECT source_id, split FROM runs")}


def test_a_third_are_sealed_with_their_sessions_and_duplicates_and_stay_so(tmp_path):
    first = [trace(n) | {"session_id": f"s{n // 2}"} for n in range(100, 220)]
    project = parcel_desk(tmp_path / "agent", first)
    cli(project, "ingest", "traces")
    before = sides(project)
    assert 24 <= list(before.values()).count("holdout") <= 56
    assert all(before[f"t{n}"] == before[f"t{n + 1}"] for n in range(100, 220, 2))
    add_traces(
        project, [trace(n) | {"id": f"again{n}", "session_id": f"new{n}"} for n in range(100, 130)], "next"
    )
    cli(project, "ingest", "traces")
    after = sides(project)
    assert after.items() >= before.items()
    assert all(after[f"again{n}"] == before[f"t{n}"] for n in range(100, 130))


def test_what_an_analyst_was_shown_stays_dev_and_the_rest_leaves_the_analysis(tmp_path):
    project = parcel_desk(tmp_path / "agent", backtest=None)
    cli(project, "propose", "--limit", 1)
    [brief] = project.briefs()
    shown = {f"t{number_in(run['messages'])}" for run in (*brief["failures"], *brief["passes"])}
    assert len(shown) > 20 and set(sides(project).values()) == {None}
    project.configure(backtest={"model": "openai:desk"})
    cli(project, "analyze")
    sealed = {key for key, split in sides(project).items() if split == "holdout"}
    assert len(sealed) > 10 and sealed.isdisjoint(shown)
    assert project.sql("FROM findings JOIN runs USING (run_id) WHERE split = 'holdout'") == []
