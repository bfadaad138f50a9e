"""Nights, gates and checks that have traces, and no cases, agent or grader."""

import itertools
import json
import os
import re
import signal

import pytest

from climber.review.prose import BACKTEST_MEASURES
from tests import backtests
from tests.backtests import PREFIX, PROMPT, STANDARD, TIMID, add_traces, number_in, parcel_desk, trace
from tests.commands import cli
from tests.model_server import Fail, ModelServer, Say, call, say_json
from tests.nightly.scripted_analyst import MODEL, is_rewrite, tool_results
from tests.projects import Project

pytestmark = pytest.mark.slow


def ask(project, *args, model=backtests.model, code=0):
    """The command's result, with the requests that the model got."""
    with ModelServer(model) as server:
        done = cli(project, *args, env=server.variables, code=code)
    done.requests = server.requests
    return done


def sealed_numbers(project):
    rows = project.sql("SELECT source_id FROM runs WHERE split = 'holdout' AND origin = 'ingest'")
    return {int(row["source_id"][1:]) for row in rows}


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    project = parcel_desk(tmp_path_factory.mktemp("backtest") / "agent")
    project.night = ask(project, "nightly", "--budget", 400, "--json")
    project.winner = project.night.json["winner"]
    return project


@pytest.fixture
def desk(night, tmp_path):
    """A project of its own, after that night."""
    return night.copied_to(tmp_path / "agent")


def test_a_night_mends_a_tools_error_and_a_silent_fault_from_traces_alone(night):
    assert (night.winner["verdict"], night.winner["method"]) == ("confirmed", "backtest")
    prompt = night.git("show", f"{night.winner['commit']}:prompt.md") + "\n"
    assert PREFIX in prompt and STANDARD in prompt
    assert 0.3 < night.winner["gain"] < 0.7  # Half of all runs have a fault.
    assert len(night.night.requests) == night.night.json["rollouts"] <= 400


def test_no_sealed_run_reaches_the_analyst_or_a_request_before_the_gate(night):
    sealed = sealed_numbers(night)
    shown = {number_in(run["messages"]) for b in night.briefs() for run in (*b["failures"], *b["passes"])}
    assert 25 < len(sealed) < 55 and shown and shown.isdisjoint(sealed)
    [row] = night.sql("SELECT count(*) AS n FROM rollouts WHERE purpose NOT IN ('gate', 'control')")
    assert sealed.isdisjoint(number_in(body["messages"]) for body in night.night.requests[: row["n"]])
    assert (
        night.sql("FROM cluster_runs JOIN runs USING (run_id) WHERE origin != 'ingest' OR split != 'dev'")
        == []
    )


def test_the_gate_keeps_requests_with_one_prompt_together(night):
    sealed = sealed_numbers(night)
    asked = (body["messages"] for body in night.night.requests if number_in(body["messages"]) in sealed)
    days = ["day 0" in messages[0]["content"] for messages in asked]
    assert len(days) > 100 and len(list(itertools.groupby(days))) < 10


def test_the_packet_shows_both_replies_after_the_cut_and_says_what_was_measured(night, tmp_path):
    text = cli(night, "review", night.winner["id"], "--html", tmp_path / "packet.html").output
    for shown in ((tmp_path / "packet.html").read_text(), cli(night, "review", night.winner["id"]).output):
        text = " ".join(shown.split())
        assert BACKTEST_MEASURES in text and "Please send off my parcel" in text and "P-" in text
        assert not any(f"parcel {number}." in text for number in sealed_numbers(night))
    assert "Tokens 120 120 +0%" in text  # for one call, though the candidate gets further
    assert "The base's reply The candidate's reply" in text
    for command in ("status", "candidates"):
        assert "recorded steps" in " ".join(cli(night, command).output.split())


def test_opening_a_sealed_run_retires_it_and_forgetting_one_takes_its_replies(desk):
    before, case = (
        sealed_numbers(desk),
        cli(desk, "review", desk.winner["id"], "--json").json["evidence"]["fixed"][0],
    )
    shown = cli(desk, "review", desk.winner["id"], "--case", case).output
    [number] = before - sealed_numbers(desk)
    assert f"parcel {number}." in shown and "Fails." in shown and "Passes." in shown
    cli(desk, "review", desk.winner["id"], "--html", "packet.html")
    assert f"parcel {number}." in (desk.root / "packet.html").read_text().partition("Since retired to dev")[2]
    cli(desk, "forget", case)
    assert desk.sql(f"FROM runs WHERE input LIKE '%parcel {number}.%'") == []


def test_revise_takes_the_rest_to_the_gate_as_a_second_look(desk):
    first, second = desk.winner["edits"]
    revised = ask(desk, "revise", desk.winner["id"], "--without", second, "--budget", 120, "--json")
    winner = revised.json["winner"]
    assert (winner["edits"], winner["method"]) == ([first], "backtest")
    assert 0 < winner["gain"] < desk.winner["gain"] and len(revised.requests) <= 120


def test_new_traces_are_a_new_holdout(desk):
    for name, line in (("one", "Be kind.\n"), ("two", "Be brief.\n"), ("three", "Be clear.\n")):
        desk.branch(name, {"prompt.md": PROMPT + line})
    looks = [
        ask(desk, "evaluate", name, "--budget", 130, "--json").json["winner"]["look"]
        for name in ("one", "two")
    ]
    add_traces(desk, map(trace, range(300, 360)), "next")
    fresh = ask(desk, "evaluate", "three", "--budget", 40, "--json")
    assert [*looks, fresh.json["winner"]["look"]] == [1, 2, 1]
    assert min(number_in(body["messages"]) for body in fresh.requests) >= 300


def test_a_check_in_a_fresh_clone_finds_needless_hand_overs_on_dev_runs(tmp_path):
    project = parcel_desk(
        tmp_path / "agent", range(100, 160), backtest={"model": "openai:desk", "temperature": 0}
    )
    project.branch("timid", {"prompt.md": PROMPT + TIMID})
    done = ask(project, "evaluate", "timid", "--check", "--budget", 150, code=4)
    assert {body["temperature"] for body in done.requests} == {0}
    assert "It is worse" in done.output and BACKTEST_MEASURES in " ".join(done.output.split())
    assert sealed_numbers(project).isdisjoint(number_in(body["messages"]) for body in done.requests)


def test_the_runs_of_one_session_are_one_case_and_the_result_says_so(tmp_path):
    project = parcel_desk(
        tmp_path / "agent", [trace(n) | {"session_id": f"s{n // 2}"} for n in range(100, 120)]
    )
    project.branch("prefix", {"prompt.md": PROMPT + PREFIX})
    said = " ".join(ask(project, "evaluate", "prefix", "--check", "--budget", 100).output.split())
    runs = 20 - len(sealed_numbers(project))
    assert f"Its {runs} runs make {runs // 2} cases" in said


def test_a_change_that_reaches_no_request_is_untestable(desk):
    desk.branch("code", {"tools.py": "LIMIT = 1\n"})
    desk.branch("both", {"tools.py": "LIMIT = 1\n", "prompt.md": PROMPT + PREFIX})
    done = ask(desk, "evaluate", "code", "--check", "--json")
    assert (done.json["stop_reason"], done.json["check"], done.requests) == ("untestable", None, [])
    both = " ".join(ask(desk, "evaluate", "both", "--budget", 20).output.split())
    assert "tools.py reaches no recorded request, so that part is untestable" in both


def test_a_change_to_code_is_named_though_the_prompt_in_the_same_file_is_tested(tmp_path):
    source = "PROMPT = {!r}\nLIMIT = {}\n".format
    project = parcel_desk(tmp_path / "agent", range(100, 130), harness={"editable": ["tools.py"]})
    project.commit({"tools.py": source(PROMPT, 1)})
    project.branch("text", {"tools.py": source(PROMPT + PREFIX, 1) + "\n"})
    project.branch("both", {"tools.py": source(PROMPT + PREFIX, 1000)})
    text, both = (
        ask(project, "evaluate", name, "--check", "--budget", 20, "--json").json["check"]["warnings"]
        for name in ("text", "both")
    )
    assert text == [] and "A change in tools.py reaches no recorded request" in both[0]


def test_a_second_gate_adds_fresh_pairs_and_counts_the_looks_at_the_runs_that_it_reaches(tmp_path):
    project = parcel_desk(tmp_path / "agent", range(100, 160))
    project.branch("kind", {"prompt.md": PROMPT + "Be kind.\n"})
    project.branch("prefix", {"prompt.md": PROMPT + PREFIX})
    ask(project, "evaluate", "kind", "--budget", 30)
    gates = [ask(project, "evaluate", "prefix", "--budget", calls, "--json") for calls in (30, 150)]
    first, second = (gate.json["winner"] for gate in gates)
    assert first["id"] == second["id"] and (first["look"], second["look"]) == (1, 2)
    numbers = sealed_numbers(project)
    assert {number_in(body["messages"]) for gate in gates for body in gate.requests} == numbers
    shown = cli(project, "review", second["id"], "--json").json["evidence"]
    assert len(shown["nights"]) == 2 and shown["cases"] == len(numbers)
    mended = [number for number in numbers if number % 3 == 0]
    assert second["gain"] == pytest.approx(len(mended) / len(numbers)) and not shown["broken"]


def test_an_analysts_edit_to_a_tools_code_is_refused_as_untestable(tmp_path):
    project = parcel_desk(tmp_path / "agent", range(100, 160), night={"attempts": 1})
    project.commit({"analyst.py": "open('tools.py', 'a').write('LIMIT = 1')"})
    night = ask(project, "nightly", "--budget", 100, "--json").json
    assert night["winner"] is None and night["candidates"][0]["reason"].startswith("untestable by backtest")


def test_retries_count_against_the_budget_and_an_outage_gives_no_verdict(desk):
    desk.branch("prefix", {"prompt.md": PROMPT + PREFIX})
    count = itertools.count()
    flaky = ask(
        desk,
        "evaluate",
        "prefix",
        "--budget",
        60,
        "--json",
        model=lambda body: backtests.model(body) if next(count) % 3 else Fail(503),
    )
    assert flaky.json["winner"]["gain"] >= 0 and len(flaky.requests) == flaky.json["rollouts"] <= 60
    desk.branch("standard", {"prompt.md": PROMPT + STANDARD})
    down = ask(desk, "evaluate", "standard", "--budget", 100, model=lambda _: Fail(503), code=1)
    assert "could not be scored" in down.output and len(down.requests) < 30


def test_a_cap_on_dollars_needs_prices_and_then_holds(desk):
    desk.branch("prefix", {"prompt.md": PROMPT + PREFIX})
    desk.configure(night={"max_usd": 0.5})
    assert "price of openai:desk is not known" in ask(desk, "evaluate", "prefix", code=2).output
    desk.configure(**{'models."openai:desk"': {"input_price": 100, "output_price": 0}})
    done = ask(desk, "evaluate", "prefix", "--json")  # A call costs a cent.
    assert 40 <= len(done.requests) <= 50
    assert done.json["model_spend"]["usd"] == pytest.approx(len(done.requests) / 100)


def test_an_interrupted_night_resumes_though_traces_have_arrived(tmp_path):
    project = parcel_desk(tmp_path / "agent")
    good = (project.root / "analyst.py").read_text()
    marker = tmp_path / "stopped"
    stop = f"""
import os, signal
if not os.path.exists({str(marker)!r}):
    open({str(marker)!r}, "w")
    os.kill({os.getpid()}, signal.SIGINT)
"""
    project.commit({"analyst.py": stop + good})
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    try:
        first = ask(project, "nightly", "--budget", 300, code=130)
    finally:
        signal.signal(signal.SIGINT, before)
    add_traces(project, map(trace, range(300, 306)), "next")
    second = ask(project, "nightly", "--json")
    assert second.json["night"] == 1 and second.json["winner"]["verdict"] == "confirmed"
    assert (
        len(first.requests) > 0
        and len(first.requests) + len(second.requests) <= second.json["rollouts"] <= 300
    )
    query = "SELECT count(*) AS n FROM rollouts WHERE purpose = 'sample' GROUP BY case_id, commit"
    assert {row["n"] for row in project.sql(query)} == {1}


def one_call(number, **fields):
    messages = [
        {"role": "system", "content": PROMPT},
        {"role": "user", "content": f"Where does my parcel {number} go?"},
        {"role": "assistant", "content": "north"},
    ]
    return {"id": f"t{number}", "messages": messages, **fields}


@pytest.mark.parametrize(
    ("traces", "said", "code"),
    [
        ([], "A backtest needs traces", 2),
        ([trace(100), trace(101)], "Too few traces", 2),
        (
            [trace(n, "Quite another agent.") for n in range(100, 130)],
            "No recorded run can be asked again",
            2,
        ),
        ([trace(n, PROMPT + PREFIX + STANDARD) for n in range(100, 130)], "nothing to mend", 0),
        ([one_call(n) for n in range(30)], "is rated", 0),
        ([one_call(n, score=n % 2) for n in range(30)], "no check can tell a better reply", 0),
    ],
)
def test_a_night_that_can_learn_nothing_says_why_and_makes_no_call(tmp_path, traces, said, code):
    done = ask(parcel_desk(tmp_path / "agent", traces), "nightly", code=code)
    assert said in " ".join(done.output.split()) and done.requests == []


def test_a_branch_is_told_of_the_failures_that_it_can_get_no_credit_for(tmp_path):
    project = parcel_desk(tmp_path / "agent", [one_call(n, score=n % 2) for n in range(30)])
    project.branch("edit", {"prompt.md": project.git("show", "main:prompt.md") + "\nBe brief.\n"})
    done = ask(project, "evaluate", "edit", model=lambda body: "north")
    assert "No check sees the fault in" in " ".join(done.output.split())


def test_unrated_runs_are_enough_where_a_tool_gives_an_error(tmp_path):
    unrated = [{key: value for key, value in trace(n).items() if key != "score"} for n in range(100, 190)]
    project = parcel_desk(tmp_path / "agent", unrated)
    winner = ask(project, "nightly", "--budget", 250, "--json").json["winner"]
    assert winner["gain"] > 0.1 and PREFIX.strip() in project.git("show", f"{winner['commit']}:prompt.md")


def test_a_models_check_judges_replies_that_no_rule_can(tmp_path):
    """Each failed reply is curt in words of its own, so only the judge sees what they share."""

    def reply(number, system):
        return (
            f"Word{number} and thing{number}, bye."
            if number % 2 and STANDARD not in system
            else f"Word{number} and thing{number} bye."
        )

    def model(body):
        system, asked = body["messages"][0]["content"], body["messages"][-1]["content"]
        if body["model"] == "desk":
            return Say(reply(number_in(body["messages"]), system))
        if "Write one yes-or-no question" in system:
            return say_json(question="Is the reply curt?")
        if "Answer a yes-or-no question" in system:
            return say_json(reason="", yes=", bye" in asked)
        return say_json(cause="The reply is curt", fault="prompt", step=2, explanation="It is.", evidence="")

    traces = [one_call(n, score=1 - n % 2) for n in range(100, 160)]
    for each in traces:
        each["messages"][-1]["content"] = reply(number_in(each["messages"]), "")
    prices = {'models."openai:judge"': {"input_price": 0, "output_price": 0}}
    project = parcel_desk(tmp_path / "agent", traces, analysis={"judge": "openai:judge"}, **prices)
    night = ask(project, "nightly", "--budget", 300, "--json", model=model).json
    assert night["winner"]["verdict"] == "confirmed" and 0.3 < night["winner"]["gain"] < 0.7


def test_with_cases_too_edits_are_screened_by_backtest_and_gated_by_rollouts(tmp_path):
    agent = f"""
import json, re, sys
for line in sys.stdin:
    number, prompt = int(re.search(r"\\d+", json.loads(line)["input"])[0]), open("prompt.md").read()
    print(json.dumps({{"output": "ok" if number % 3 or {PREFIX!r} in prompt else "lost"}}), flush=True)
"""
    project: Project = parcel_desk(tmp_path / "agent", range(100, 160))
    cases = "".join(json.dumps({"input": f"Send {n}", "expected": "ok"}) + "\n" for n in range(120))
    project.configure(
        agent={"command": backtests.python("agent.py"), "persistent": True}, grader={"kind": "exact"}
    )
    project.commit({"agent.py": agent, "cases.jsonl": cases})
    done = ask(project, "nightly", "--budget", 400, "--json")
    assert (done.json["winner"]["verdict"], done.json["winner"]["method"]) == ("confirmed", "rollouts")
    used = {(row["method"], row["purpose"]) for row in project.sql("SELECT method, purpose FROM rollouts")}
    assert {("backtest", "screen"), ("rollouts", "gate")} <= used and ("backtest", "gate") not in used
    [real] = project.sql("SELECT count(*) AS n FROM rollouts WHERE method = 'rollouts'")
    assert real["n"] + len(done.requests) / 3 <= done.json["rollouts"] <= 400


def test_a_model_analyst_tries_its_drafts_by_backtest_and_rewrites_the_stack(tmp_path):
    def model(body):
        if body["model"] == "desk":
            return backtests.model(body)
        if is_rewrite(body):
            joined = {"path": "prompt.md", "old": "the depot", "new": "us"}
            return say_json(replacements=[joined], title="Send parcels well", note="")
        task, done = body["messages"][1]["content"], tool_results(body)
        line = PREFIX if "no such parcel" in task else STANDARD
        evidence = [{"run_id": re.search(r"run_id: (\S+)", task)[1]}]
        steps = [call("replace_text", path="prompt.md", old="", new=line), call("try_edit")]
        return [*steps, call("submit", title=line, cause="It is new.", evidence=evidence)][len(done)]

    project = parcel_desk(tmp_path / "agent", range(100, 190), analyst=MODEL)
    night = ask(project, "nightly", "--budget", 300, "--json", model=model).json
    assert night["winner"]["verdict"] == "confirmed" and len(night["winner"]["edits"]) == 3
    assert {"try", "rewrite"} <= {row["purpose"] for row in project.sql("SELECT purpose FROM rollouts")}


def test_a_later_night_checks_stored_replies_again_and_does_not_pay_for_them(desk):
    add_traces(desk, map(trace, range(300, 306)), "next")
    done = ask(desk, "nightly", "--force", "--budget", 60)
    assert "stored outputs again" in done.output
    base = desk.git("rev-parse", "main")
    query = f"SELECT DISTINCT night FROM rollouts WHERE purpose = 'sample' AND commit = '{base}'"
    assert desk.sql(query) == [{"night": 1}]
