import json
from contextlib import ExitStack

import pytest

from climber.analysis.case_tools.drafts import draft_run
from climber.config import load_config
from climber.domain.case_file import load_cases
from climber.domain.messages import to_messages
from climber.domain.run import Run, Step
from climber.graders import cluster_check, tool_calls
from climber.store.runs import load_runs
from tests.analysis.rules.shop import order, orders
from tests.analysis.runs import Project, call, run
from tests.commands import cli
from tests.evaluation.executors.helpers import prepared, roll, started
from tests.model_server import ModelServer, say_json

REFUSED = call("refund", "Error: no such order", order="wrong")


def talk(number, *calls, **fields):
    """Three turns, of which the first and the last are those of every other conversation."""
    steps = [
        Step("system", output="The policy."),
        Step("user", output="Hello"),
        Step("model", output="Which order?"),
        Step("user", output=f"The private order number {number}"),
        Step("model"),
        call("get_order", order=f"A{number}"),
        Step("model", output="Shall I refund it?"),
        Step("user", output="Yes, please"),
        Step("model"),
        *(calls or [REFUSED, call("refund", order=f"A{number}", note="a b c d e f g h")]),
        Step("model", output="Done."),
        Step("user", output="Bye"),
    ]
    fields = {"run_id": f"t{number}", "outcome": "pass", "input": "Hello"} | fields
    return Run(format="plain", steps=steps, **fields)


@pytest.fixture
def desk(tmp_path):
    (tmp_path / "climber.toml").write_bytes(b'# Ours\r\n[grader]  # calls\r\nkind = "tool_calls"\r\n')
    return Project(tmp_path)


def draft(desk, *args, code=0):
    done = cli(desk.folder, "cases", "draft", *args, code=code)
    return done.json or done.output


def accept(desk, code=0):
    return cli(desk.folder, "cases", "accept", "--json", code=code)


def written(desk):
    return {row["run_id"]: row for row in json.loads((desk.folder / ".climber/drafts.json").read_text())}


def withheld(desk):
    return {run_id for (run_id,) in desk.sql("SELECT run_id FROM runs WHERE split = 'holdout'")}


def test_a_run_keeps_its_conversation_and_passes_its_own_case(desk):
    desk.add([passed := talk(1)])
    [row] = draft_run(load_config(desk.folder), "t1").drafts
    said = [message["content"] for message in row["input"]["recorded_conversation"]]
    assert said == [
        *("Hello", "Which order?", "The private order number 1"),
        *("Shall I refund it?", "Yes, please", "Done."),
    ]
    assert (row["expected"], row["split"]) == ([{"name": "refund", "arguments": {"order": "A1"}}], "dev")
    assert draft_run(load_config(desk.folder), "t1").known == 1

    assert accept(desk).json["read_only"] == ["get_order"]
    assert (desk.folder / "climber.toml").read_bytes() == (
        b'# Ours\r\n[grader]  # calls\r\nread_only = ["get_order"]\r\nkind = "tool_calls"\r\n'
    )
    request = {"expected": row["expected"], "messages": to_messages(passed.steps), "output": "Done."}
    read_only = load_config(desk.folder).settings.grader.read_only
    assert tool_calls.grade(request | {"read_only": read_only}) == (1, "")


def test_what_a_subagent_is_told_is_no_turn_of_the_users(desk):
    inner = [Step("user", output="Look it up", parent=2), Step("model", output="Found", parent=2)]
    desk.add([run(call("delegate"), *inner, run_id="one", input="Where is it?")])
    assert draft(desk, "--run", "one", "--json")["drafts"][0]["input"] == "Where is it?"


def test_the_guess_is_shown_and_a_setting_overrules_it(desk):
    desk.add([talk(1), talk(2)])
    assert 'read_only = ["get_order"]' in draft(desk, "--run", "t1")
    (desk.folder / "climber.toml").write_text('[grader]\nkind = "tool_calls"\nread_only = []\n')
    assert "read_only" not in draft(desk, "--run", "t2", "--first-message")
    assert [call["name"] for call in written(desk)["t2"]["expected"]] == ["get_order", "refund"]
    assert written(desk)["t2"]["input"] == "Hello"


def test_the_guess_is_not_set_where_it_would_change_another_case(desk):
    text = json.dumps({"input": "Where is it?", "expected": [{"name": "get_order"}]})
    (desk.folder / "cases.jsonl").write_text(text)
    desk.add([talk(1)])
    draft(desk, "--run", "t1")
    assert "some cases expect a call to get_order" in accept(desk, code=2).output
    assert (desk.folder / "cases.jsonl").read_text() == text


def test_calls_are_never_left_to_a_grader_of_answers(desk):
    (desk.folder / "climber.toml").write_text('[grader]\nkind = "exact"\n')
    desk.add([talk(1, expected=[{"name": "refund"}])])
    assert 'Set kind = "tool_calls"' in draft(desk, "--run", "t1", code=2)
    draft(desk, "--run", "t1", "--expect", "calls")
    assert 'Set kind = "tool_calls"' in accept(desk, code=2).output
    assert not (desk.folder / "cases.jsonl").exists()


def test_a_draft_that_expects_nothing_is_given_its_ways_out(desk):
    desk.add([talk(1, outcome="fail"), talk(2, outcome="fail")])
    said = draft(desk, "--run", "t1")
    assert '[{"name": "TOOL"' in said and '"rubric"' in said and "analyze --judge" in said
    (desk.folder / "climber.toml").write_text('[grader]\nkind = "reported"\n')
    assert "Fill in" not in draft(desk, "--run", "t2")


def test_a_failed_run_expects_what_a_pass_of_its_task_did(desk):
    wrong = call("cancel", order="A1")
    desk.add([talk(1, case_id="k"), talk(2, wrong, case_id="k", outcome="fail"), talk(3, outcome="unknown")])
    assert 'Fill in "expected" in 1 draft' in draft(desk, "--sample", 3)
    rows = written(desk)
    assert rows["t2"]["expected"] == rows["t1"]["expected"] != rows["t3"]["expected"] is None


def test_unseen_runs_fill_the_holdout_and_are_withheld_with_their_sessions(desk):
    desk.add(talk(n, session_id=f"s{n // 2}") for n in range(24))
    text, document = draft(desk, "--sample", 6), draft(desk, "--sample", 6, "--json")
    assert document["sides"] == {"dev": 8, "holdout": 4}
    held = [row for row in written(desk).values() if row["split"] == "holdout"]
    for row in held:
        number = row["run_id"][1:]
        assert f'number {number}"' not in text + json.dumps(document)
        assert f'"A{number}"' not in text + json.dumps(document)
    assert len(accept(desk).json["holdout"]) == 4

    sessions = {int(row["run_id"][1:]) // 2 for row in held}
    assert withheld(desk) == {f"t{n}" for n in range(24) if n // 2 in sessions}
    desk.analyze([talk(99, session_id=f"s{min(sessions)}"), talk(100)])
    assert withheld(desk) - {f"t{n}" for n in range(24)} == {"t99"}
    assert draft(desk, "--sample", 50, "--json")["sides"] == {"dev": 17, "holdout": 4}
    assert draft(desk, "--sample", 50, "--json")["drafts"] == []


def test_a_session_stays_on_one_side(desk):
    desk.add(talk(n, session_id=f"s{n // 3}") for n in range(18))
    draft(desk, "--sample", 18)
    accept(desk)
    cases = load_cases(desk.folder / "cases.jsonl")
    assert len(cases) == 18
    assert sorted(split for _, split in {(c.group, c.split) for c in cases}) == ["dev"] * 4 + ["holdout"] * 2


def test_what_analysis_has_seen_stays_dev(desk):
    desk.analyze([talk(1, session_id="s"), talk(2, case_id="k"), run(input="Same words", outcome="pass")])
    again = run(call("refund"), input="same  WORDS", outcome="pass")
    desk.add([talk(3, session_id="s"), talk(4, case_id="k"), again, talk(5)])
    result = draft(desk, "--sample", 9, "--split", "holdout", "--json")
    assert ([row["run_id"] for row in result["drafts"]], result["other_side"]) == (["t5"], 6)
    assert "A night needs 3 holdout cases" in draft(desk, "--sample", 9)

    desk.analyze()
    result = accept(desk, code=3).json
    assert (len(result["accepted"]), result["holdout"]) == (5, [])
    assert "only a run that no analysis has seen" in result["rejected"][0]


def test_a_few_new_runs_among_many_analyzed_fill_a_samples_holdout(desk):
    desk.analyze([talk(n) for n in range(40)])
    desk.add(talk(n) for n in range(40, 43))
    assert draft(desk, "--sample", 9, "--json")["sides"] == {"dev": 6, "holdout": 3}


def test_a_holdout_run_is_withheld_though_its_draft_was_reworded(desk):
    desk.add([run(call("refund"), run_id="one", input="My card is 1234", outcome="pass")])
    draft(desk, "--run", "on", "--split", "holdout")
    rows = [row | {"input": "My card is hidden"} for row in written(desk).values()]
    (desk.folder / ".climber/drafts.json").write_text(json.dumps(rows))
    accept(desk)
    assert withheld(desk) == {"one"}


def test_a_failure_with_no_answer_gets_its_clusters_rule(desk):
    [cluster] = desk.analyze(orders(80, "mode"))
    rows = draft(desk, cluster.id, "--limit", 2, "--json")["drafts"]
    assert [row["expected"]["cluster_check"]["words"] for row in rows] == [
        ['Call pay with mode set to "debit".']
    ] * 2
    assert len(accept(desk).json["accepted"]) == 2

    def grade(one):
        expected = load_cases(desk.folder / "cases.jsonl")[0].expected
        return cluster_check.grade({"expected": expected, "messages": to_messages(one.steps)}, None, 1)

    assert grade(order(7)) == (1, "")
    assert grade(order(7, "mode")) == (0, 'It broke this rule: Call pay with mode set to "debit".')
    assert grade(order(7, "stop"))[1].startswith("It never reached")


def test_a_passing_answer_is_expected_again(desk):
    (desk.folder / "climber.toml").write_text('[grader]\nkind = "exact"\n')
    desk.add([run(run_id="one", input="Lost card", output="block_card", outcome="pass")])
    assert draft(desk, "--run", "one", "--json")["drafts"][0]["expected"] == "block_card"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "Say what to draft from"),
        (["c1", "--sample", 1], "Say what to draft from"),
        (["--run", "t"], "Several runs have"),
        (["--run", "x'"], "No run has"),
        (["--sample", 1, "--agent", "other"], 'has the agent "other"'),
    ],
)
def test_wrong_usage(desk, args, message):
    desk.add([talk(1), talk(2)])
    assert message in draft(desk, *args, code=2)


@pytest.mark.slow
def test_sealed_runs_are_the_holdouts_and_are_not_shown(desk):
    with (desk.folder / "climber.toml").open("a") as settings:
        settings.write('[backtest]\nmodel = "openai:any"\n')
    desk.analyze(orders(150, "mode"))
    sealed = withheld(desk)
    document = draft(desk, "--sample", 150, "--json")
    held = [row for row in document["drafts"] if row["split"] == "holdout"]
    assert {row["run_id"] for row in held} == sealed != set()
    assert {row[name] for row in held for name in ("input", "expected", "output", "problem")} == {None}
    assert (document["incomplete"], len(accept(desk).json["holdout"])) == (0, len(sealed))


def test_a_dev_cases_run_is_never_sealed_later(desk):
    desk.add(orders(12))
    draft(desk, "--sample", 12, "--split", "dev")
    accept(desk)
    with (desk.folder / "climber.toml").open("a") as settings:
        settings.write('[backtest]\nmodel = "openai:any"\n')
    desk.analyze()
    assert withheld(desk) == set()


@pytest.mark.slow
def test_a_models_question_is_drafted_and_then_grades_the_rollouts(make, monkeypatch):
    project = make(cases=12, grader={"kind": "exact", "command": None, "persistent": None})
    project.branch("better", {"prompt.md": "know cheese\n"})
    desk = Project(project.root)
    [cluster] = desk.analyze(run(REFUSED, input=f"cheese {n + 100}") for n in range(3))
    desk.sql(
        "INSERT INTO internal.diagnoses SELECT run_id, stored_at, 'm', NULL, 's', 'Lost', 'prompt', 1, '' "
        "FROM internal.runs;"
        "INSERT INTO internal.checks VALUES (NULL, 's', 'openai:judge', 'Is it lost?', [], 3, '{}', true)"
    )
    draft(desk, cluster.id, "--expect", "check")
    accept(desk)
    case = load_cases(project.root / "cases.jsonl")[-1]
    assert case.expected == {"cluster_check": {"question": "Is it lost?", "model": "openai:judge"}}

    def judge(body):
        return say_json(reason="It gave up.", yes="lost on" in body["messages"][1]["content"])

    with ModelServer(judge) as server, ExitStack() as cleanup:
        monkeypatch.setenv("OPENAI_BASE_URL", server.openai_url)
        executor = started(cleanup, project)
        versions = [prepared(executor, commit) for commit in (None, project.git("rev-parse", "better"))]
        graded = [roll(executor, version, case) for version in versions]
    assert [(done.score, done.feedback) for done in graded] == [(0, "It gave up."), (1, "")]


def test_a_check_that_was_edited_wrongly_is_reported(desk):
    rows = [{"input": str(check), "expected": {"cluster_check": check}} for check in ({"rules": [1]}, {})]
    rows.append({"input": {"recorded_conversation": "Hi"}, "expected": []})
    (desk.folder / "cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
    errors = cli(desk.folder, "cases", "check", "--json", code=2).json["errors"]
    for error, cause in zip(
        errors, ("is not a check", 'should have "rules"', "a list of messages"), strict=False
    ):
        assert cause in error
    assert len(errors) == 4  # and there are too few cases


@pytest.mark.slow
def test_drafts_from_the_airline_traces_make_a_case_file_that_a_night_accepts(make, shared):
    listener = "def answer(request):\n    return {'output': open('prompt.md').read()}"
    grader = {"kind": "tool_calls", "command": None, "persistent": None}
    project = make(cases=0, agent=listener, grader=grader, analyst=None)
    (project.root / "cases.jsonl").unlink()
    desk, traces = Project(project.root), shared / "traces"
    cli(project, "ingest", traces / "tau-bench", *traces.glob("tau2-bench/*/*airline*"))
    assert draft(desk, "--sample", 240, "--json")["incomplete"] == 0
    assert accept(desk).json["rejected"] == []

    rows, read_only = written(desk), load_config(project.root).settings.grader.read_only
    passes = [run for run in desk.ask(load_runs, list(rows)) if run.outcome == "pass"]
    assert len(passes) > 100
    for passed in passes:
        request = {"expected": rows[passed.run_id]["expected"], "messages": to_messages(passed.steps)}
        assert tool_calls.grade(request | {"read_only": read_only}) == (1, "")

    assert cli(project, "nightly", "--budget", 30, "--json").json["rollouts"] > 0
    assert max(request["turn"] for request in project.requests()) > 3
    assert "recorded_conversation" not in str(project.requests())
    assert desk.sql("SELECT count(*) FROM cluster_runs JOIN runs USING (run_id) WHERE split = 'holdout'") == [
        (0,)
    ]


def test_a_traces_own_expected_is_passed_over_where_the_grader_cannot_use_it(desk):
    desk.add([talk(1, expected="Refunded")])
    [row] = draft_run(load_config(desk.folder), "t1").drafts
    assert row["expected"] == [{"name": "refund", "arguments": {"order": "A1"}}]


def test_a_run_that_passed_is_not_drafted_with_an_answer_that_it_fails(desk):
    (desk.folder / "climber.toml").write_text('[grader]\nkind = "exact"\n')
    desk.add([run(run_id="p", outcome="pass", expected="Paris", output="It is Paris.")])
    assert draft_run(load_config(desk.folder), "p").drafts[0]["expected"] == "It is Paris."


def test_an_agent_that_is_named_after_its_file_can_be_sampled(desk):
    for name in ("support", "sales"):
        asked = ({"role": "user", "content": f"{name} {n}"} for n in range(2))
        traces = (
            {"messages": [each, {"role": "assistant", "content": "Done"}], "score": 1} for each in asked
        )
        (desk.folder / f"{name}.jsonl").write_text("".join(json.dumps(each) + "\n" for each in traces))
        cli(desk.folder, "ingest", f"{name}.jsonl")
    draft(desk, "--sample", 4, "--agent", "support")
    assert sorted(row["input"] for row in written(desk).values()) == ["support 0", "support 1"]
