import json

import pytest

from tests.backtests import model, parcel_desk, trace
from tests.commands import cli
from tests.model_server import Fail, ModelServer, call

PRICES = {'models."openai:desk"': {"input_price": 10, "output_price": 50}}


def doctor(project, script, *flags, code=0):
    with ModelServer(script) as server:
        done = cli(project, "doctor", "--json", *flags, code=code, env=server.variables)
    said = " ".join(check["detail"] for check in done.json["checks"])
    return done.json, said, server.requests


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    traces = [*range(100, 140), *(trace(n, "You write poems about the sea.") for n in range(140, 144))]
    ingest, night = {"mask": ["parcel 10[01]"]}, {"retries": 0}
    return parcel_desk(tmp_path_factory.mktemp("d") / "desk", traces, ingest=ingest, night=night, **PRICES)


@pytest.mark.slow
def test_it_counts_the_runs_the_calls_and_the_cost(desk):
    def masked_or_right(body):
        return call("transfer") if "[masked]" in json.dumps(body) else model(body)

    found, said, requests = doctor(desk, masked_or_right, "--calls", 6)
    figures = found["backtest"]
    assert (figures["runs"], figures["rebuilt"], figures["masked"]) == (44, 40, 2)
    assert [(one["runs"], "no text of an editable file" in one["reason"]) for one in figures["reasons"]] == [
        (4, True)
    ]
    assert figures["calls"] == figures["steps"] == len(requests) == 6
    assert figures["repeated"] == sum("[masked]" not in json.dumps(body) for body in requests)
    assert (figures["night_tokens"], figures["night_usd"]) == (300 * 120, 0.6)
    assert "openai:desk at 127.0.0.1" in said and "the analyst" in said and "tools.py" in said
    sealed = [row["input"] for row in desk.sql("SELECT input FROM runs WHERE split = 'holdout'")]
    assert sealed and not any(body["messages"][1]["content"] in sealed for body in requests)


def test_a_model_that_does_something_else_is_a_warning(desk):
    found, said, _ = doctor(desk, lambda body: call("transfer"), "--calls", 3)
    assert found["backtest"]["repeated"] == 0 and "agent's own model" in said


def test_with_no_calls_nothing_is_sent(desk):
    found, _, requests = doctor(desk, model, "--calls", 0)
    assert requests == [] and found["backtest"]["night_usd"] > 0


def test_an_outage_fails_it_and_keeps_the_figures(desk):
    found, _, requests = doctor(desk, lambda body: Fail(503), code=1)
    assert (len(requests), found["backtest"]["rebuilt"]) == (1, 40) and "503" in found["error"]
    assert found["backtest"]["night_tokens"] > 0


def test_with_no_traces_it_says_where_they_go(tmp_path):
    assert "Put them in traces" in cli(parcel_desk(tmp_path / "desk", []), "doctor", code=2).stderr
