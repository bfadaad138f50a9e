"""The labels here are model-labelled: they were written with the tests."""

import csv
import json

import pytest

import climber
from climber.store import Store
from climber.store.journal import open_journal
from tests.commands import cli

KEY = "sk-ant-api03-" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7" * 2


def write_chats(folder, name="chats.jsonl", more=(), **fields):
    def chat(number):
        said = [("user", f"Refund order {number}"), ("assistant", "Done."), *more]
        return {"id": f"t{number}", "messages": [{"role": r, "content": c} for r, c in said], **fields}

    (folder / name).write_text("".join(json.dumps(chat(number)) + "\n" for number in range(3)))
    cli(folder, "ingest", name)


def rows(folder, query):
    return [tuple(row.values()) for row in cli(folder, "sql", query, "--json").json]


def test_a_label_survives_ingests_and_shows_in_sql_exports_and_frames(tmp_path):
    write_chats(tmp_path, score=1)
    note = f"=SUM(A1) '; DROP TABLE runs; leaked {KEY}"
    cli(tmp_path, "label", "t0", "--fail", "--note", note, "--step", 1, "--by", "a model")
    write_chats(tmp_path, "later.jsonl", [("user", "Thanks"), ("assistant", "Bye")], score=1)
    (tmp_path / "scores.jsonl").write_text('{"id": "t0", "score": 1, "feedback": "nice"}\n')
    cli(tmp_path, "ingest", "--scores", "scores.jsonl")
    assert rows(tmp_path, "SELECT outcome, score, feedback FROM runs WHERE source_id = 't0'") == [
        ("fail", 1, "nice")
    ]
    [row] = climber.open(tmp_path).labels().to_dicts()
    assert (row["outcome"], row["trace_outcome"], row["position"]) == ("fail", "pass", 1)
    assert row["note"].startswith("=SUM(A1) '; DROP TABLE runs; leaked ")
    assert KEY not in row["note"]
    cli(tmp_path, "export", "labels", "labels.csv")
    [cells] = csv.DictReader((tmp_path / "labels.csv").read_text("utf-8-sig").splitlines())
    assert cells["note"] == "'" + row["note"]
    assert cli(tmp_path, "export", "chat", "chat.jsonl", "--json").json["rows"] == 2
    assert "own outcomes agree with people on 0 of 1 run" in cli(tmp_path, "labels").stdout
    cli(tmp_path, "label", "t0", "--clear")
    assert rows(tmp_path, "SELECT DISTINCT outcome FROM runs") == [("pass",)]


def test_forget_removes_the_label_and_what_was_taken_from_it(tmp_path):
    write_chats(tmp_path, score=0)
    cli(tmp_path, "label", "t0", "t1", "--note", "Quotes the zanzibar tariff")
    assert "zanzibar" in cli(tmp_path, "clusters").stdout
    cli(tmp_path, "forget", "t0", "t1")
    assert cli(tmp_path, "labels", "--json").json["total"] == 0
    assert b"anzibar" not in (tmp_path / ".climber/climber.duckdb").read_bytes()


def test_a_run_of_the_holdout_is_not_labelled_queued_or_counted(tmp_path):
    write_chats(tmp_path, score=1)
    cli(tmp_path, "label", "t0", "--fail", "--note", "Too curt")
    (tmp_path / "climber.toml").write_text("")
    cases = ({"id": f"c{n}", "input": f"Refund order {n}", "split": "holdout"} for n in (0, 1))
    (tmp_path / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    assert climber.open(tmp_path).labels().is_empty()
    assert "of the holdout" in cli(tmp_path, "label", "t2", "t1", "--pass", code=2).stderr
    assert cli(tmp_path, "labels", "--json").json == {"total": 0, "labels": [], "agreement": []}
    assert cli(tmp_path, "labels", "--queue", "--json").json["total"] == 1
    assert cli(tmp_path, "export", "labels", "labels.csv", "--json").json["rows"] == 0


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (["t0"], "Give any of --pass"),
        (["t0", "--pass", "--fail"], "not both"),
        (["t0", "--pass", "--step", "1"], "passed has no step"),
        (["t0", "--step", "-1"], "is not a step"),
        (["t0", "--note", "x" * 10_001], "Shorten it"),
        (["", "--pass"], "No run has the id"),
    ],
)
def test_a_bad_label_is_explained(tmp_path, given, said):
    write_chats(tmp_path)
    assert said in cli(tmp_path, "label", *given, code=2).stderr


def test_a_label_on_a_rollout_leaves_the_evidence_and_needs_no_journal(finished):
    query = "SELECT run_id FROM rollouts JOIN runs USING (run_id) WHERE split = 'dev' AND outcome = 'pass'"
    packet, scores = cli(finished, "review", finished.winner["id"]).stdout, rows(finished, "FROM rollouts")
    with open_journal(Store(finished.root / ".climber")):
        cli(finished, "label", *(run_id for (run_id,) in rows(finished, query)[:5]), "--fail")
    assert "grader agrees with people on 0 of 5 runs" in cli(finished, "labels").stdout
    assert (cli(finished, "review", finished.winner["id"]).stdout, rows(finished, "FROM rollouts")) == (
        packet,
        scores,
    )


def test_the_analyst_is_shown_the_notes_and_a_merged_cluster_keeps_its_edits(make):
    project = make(cases=0)
    (project.root / "cases.jsonl").unlink()
    write_chats(project.root, score=1)
    write_chats(project.root, "rude.jsonl", [("user", "Why?"), ("assistant", "No.")], score=1, id=None)
    cli(project, "label", "t0", "t1", "--fail", "--note", "It refunds without checking the order")
    [first] = cli(project, "propose", "--json").json["candidates"]
    [brief] = project.briefs()
    assert {(run["score"], run["feedback"]) for run in brief["failures"]} == {
        (0, "A person's note: It refunds without checking the order")
    }
    others = [run_id for (run_id,) in rows(project, "SELECT run_id FROM runs WHERE outcome = 'pass'")]
    cli(project, "label", *others[:2], "--fail", "--note", "Its tone is rude")
    old = brief["cluster"]["id"]
    [new] = (c["id"] for c in cli(project, "clusters", "--json").json["clusters"] if c["id"] != old)
    cli(project, "clusters", old, "--merge-into", new, "--rename", "Careless refunds")
    [shown] = cli(project, "clusters", old, "--json").json["clusters"]
    assert (shown["id"], shown["title"], shown["runs"]) == (new, "Careless refunds", 4)
    [skipped] = cli(project, "propose", old, "--json").json["skipped"]
    assert f"has an edit already, {first['id']}" in skipped["reason"]
