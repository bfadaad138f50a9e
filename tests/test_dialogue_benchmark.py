"""benchmarks/dialogues.py from end to end, on made-up parcels and a scripted model."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.model_server import Fail, ModelServer, call

COMMAND = [sys.executable, str(Path(__file__).parents[1] / "benchmarks" / "dialogues.py")]
COUNT = {"type": "object", "properties": {"count": {"type": "string", "description": "How many"}}}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": COUNT}} for name in ("ship", "store")]


def case(side, n):
    tool = ("ship", "store")[n % 2]
    asked = [{"role": "user", "content": f"{tool} {n} {side} parcels"}]
    return {"id": f"{side}{n}", "input": asked, "expected": [{"name": tool, "arguments": {"count": str(n)}}]}


def answer(body):
    """It writes two numbers in three with no quotes, unless it is told how."""
    tool, count, *_ = body["messages"][-1]["content"].split()
    is_told = any(words in body["messages"][0]["content"] for words in ("in quotes", "as a string"))
    return call(tool, count=count if is_told or int(count) % 3 == 0 else int(count))


@pytest.fixture
def benchmark(tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS, indent=2))
    for side, count in (("train", 48), ("test", 12)):
        lines = (json.dumps(case(side, n)) + "\n" for n in range(count))
        (tmp_path / f"{side}.jsonl").write_text("".join(lines))

    def run(server, *flags, model="small"):
        where = [tmp_path, tmp_path / "results", "--base-url", server.openai_url, "--model", model]
        return subprocess.run([*COMMAND, *where, *flags], env=server.env, capture_output=True, text=True)

    return run


def asked_of_tests(server):
    return Counter(json.dumps(body) for body in server.requests if "test parcels" in json.dumps(body))


def test_it_carries_on_after_a_failure_and_asks_nothing_twice(benchmark, tmp_path):
    with ModelServer(lambda body: Fail(401) if len(server.requests) == 17 else answer(body)) as server:
        stopped = benchmark(server, "--rows", "1")
        assert (stopped.returncode, "run the same command again" in stopped.stderr) == (1, True)
        with (tmp_path / "results" / "replies.jsonl").open("a") as file:
            file.write('{"request": "cut sh')
        report = benchmark(server, "--rows", "1").stdout
        assert "different model" in benchmark(server, model="other").stderr
    assert "| 1 | base | 4 of 12 (33.3%) | 0 | 0 |" in report
    assert "| sentences less base | +66.7 |" in report
    assert sorted(asked_of_tests(server).values()) == [1] * 23 + [2]


@pytest.mark.slow
def test_every_row_is_measured_once(benchmark):
    pytest.importorskip("gepa")
    with ModelServer(answer) as server:
        first = benchmark(server, "--block", "10", "--workers", "2")
        paid = len(server.requests)
        assert (benchmark(server).stdout, len(server.requests)) == (first.stdout, paid)
    assert first.returncode == 0, first.stderr
    for row in ("2 | climber", "3 | gepa", "4 | backtest"):
        assert f"| {row} | 12 of 12 (100.0%) |" in first.stdout
    assert "| climber less gepa | +0.0 |" in first.stdout
    assert '+Write numbers in digits and in quotes, such as "2".' in first.stdout
    assert set(asked_of_tests(server).values()) == {1}
