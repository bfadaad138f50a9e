import json

import climber
from climber.store.clusters import count_symptom, forget_runs
from climber.store.rules import load_rules
from tests.analysis.rules.shop import order, orders
from tests.commands import cli

MODE = 'Call pay with mode set to "debit".'


def words(project):
    return [row[0] for row in project.sql("SELECT words FROM rules ORDER BY 1")]


def test_a_broken_rule_is_a_finding_and_a_cluster_whatever_the_outcome(project):
    unrated = order(501, "mode", outcome="unknown")
    [cluster] = project.analyze(orders(80, "mode"), [unrated, order(502, outcome="unknown")])
    assert (cluster.kind, cluster.tool, cluster.runs) == ("rule", "pay", 17)
    assert cluster.title == 'Calls pay with mode not set to "debit"'
    [(position, detail)] = project.sql("SELECT position, detail FROM findings WHERE run_id = 'o501'")
    assert unrated.steps[position].name == "pay"
    assert MODE in detail and "credit" in detail
    query = "SELECT words, kind, tool, cluster_id, failed, passed, unknown FROM rules"
    assert project.sql(query) == [(MODE, "argument_is", "pay", cluster.id, 16, 0, 1)]


def test_later_runs_are_checked_and_a_rule_keeps_its_id(project):
    [first] = project.analyze(orders(80, "mode"))
    rules = project.sql("SELECT id, learnt_at FROM rules")
    assert [(c.id, c.runs) for c in project.analyze([order(501, "mode")])] == [(first.id, 17)]
    clusters = project.analyze(orders(100, "mode", "twice", first=100))
    assert [(c.id == first.id, c.runs) for c in clusters] == [(True, 27), (False, 10)]
    assert project.sql("SELECT id, learnt_at FROM rules WHERE tool = 'pay' AND failed = 27") == rules


def test_a_consequence_is_reported_only_where_its_cause_is_absent(project):
    project.analyze(orders(150, "lost", "escalate"))
    query = "SELECT list(tool) AS tools FROM findings GROUP BY run_id"
    assert sorted(project.sql(query)) == [(["escalate"],)] * 15 + [(["reserve"],)] * 15


def test_a_call_that_is_left_out_or_late_and_a_run_that_stops_are_three_causes_of_one_rule(project):
    clusters = project.analyze(orders(150, "reserve", "late", "stop"))
    assert [(c.title, c.runs) for c in clusters] == [
        ("Calls reserve too late, after pay, book_crane or wrap", 10),
        ("Does not call reserve", 10),
        ("Stops early, before reserve", 10),
    ]
    [rule] = project.ask(load_rules)[None]
    assert all(rule.signature in cluster.signatures for cluster in clusters)
    assert [project.ask(count_symptom, cluster)["fail"] for cluster in clusters] == [10] * 3


def test_what_an_error_leads_to_does_not_take_its_runs(project):
    runs = orders(160, "escalate")
    for run in runs[::10]:
        pay = next(step for step in run.steps if step.name == "pay")
        pay.output, pay.is_error = "Error: card declined", True
    titles = [(c.title, c.runs) for c in project.analyze(runs)]
    assert titles == [("Calls escalate when it should not", 16), ("pay fails: card declined", 16)]


def test_a_rule_with_a_condition_is_not_reported_where_an_error_ended_the_run(project):
    stopped = [order(number, "stop") for number in range(300, 332)]
    for run in stopped:
        run.steps[2].output, run.steps[2].is_error = "Error: no such order", True
    project.analyze(orders(180, "wrap"), stopped)
    assert project.sql("SELECT tool, count(*) FROM findings GROUP BY 1 ORDER BY 1") == [
        ("get_order", 32),
        ("wrap", 9),
    ]


def test_one_wrong_answer_is_one_cause_whatever_was_expected(project):
    runs = orders(100, "promise")
    for number, run in enumerate(runs):
        run.expected, run.output = f"label {'abc'[number % 3]}", run.steps[-1].output
    assert [(c.title, c.runs) for c in project.analyze(runs)] == [('The final reply says "promise"', 20)]


def test_a_rule_that_often_goes_unpunished_is_a_cluster_even_where_most_runs_fail(project):
    lenient = [order(n, "twice", outcome="pass" if n % 4 == 0 else "fail") for n in range(300, 324)]
    clusters = project.analyze([order(n, "mode" if n % 7 > 1 else None) for n in range(210)], lenient)
    assert ("Calls pay more than once", 18) in [(c.title, c.runs) for c in clusters]


def test_each_agent_has_its_own_rules(project):
    lenient = [order(n, "mode", outcome="pass", agent="b") for n in range(100, 130)]
    project.analyze(orders(80, "mode", agent="a"), lenient)
    assert project.sql("SELECT agent, failed, passed FROM rules") == [("a", 16, 0)]


def test_holdout_runs_shape_no_rule_even_if_they_did_before(project):
    runs = orders(80, "mode")
    project.analyze(runs)
    assert words(project) == [MODE]
    cases = [{"id": r.run_id, "input": r.input, "split": "holdout"} for r in runs if r.outcome == "fail"]
    (project.folder / "climber.toml").write_text("")
    (project.folder / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    assert project.analyze() == []
    assert words(project) == []


def test_forgetting_runs_takes_what_was_learnt_from_them(project):
    project.analyze(orders(80, "mode"))
    project.ask(forget_runs, ["o1"])
    assert project.ask(load_rules) == {}
    for table in ("rules", "findings", "clusters"):
        assert "debit" not in str(project.sql(f"FROM internal.{table}"))
    assert [cluster.runs for cluster in project.analyze()] == [16]


def test_rules_are_listed_in_words(project):
    assert "No rule" in cli(project.folder, "rules").stdout
    project.add(orders(80, "mode", agent="shop"))
    assert MODE in cli(project.folder, "rules").stdout
    [rule] = cli(project.folder, "rules", "--json", "--agent", "shop").json["rules"]
    assert (rule["words"], rule["failed"], rule["definition"]["demand"]["argument"]) == (MODE, 16, "mode")
    assert climber.open(project.folder).rules().select("id", "words").rows() == [(rule["id"], MODE)]
    assert climber.open(project.folder).rules(since="1d").is_empty()
    assert '"shop"' in cli(project.folder, "rules", "--agent", "shoe", code=2).stderr
