import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import climber
from climber.cli import main
from climber.ingest.naming import fallback_name


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*args, code=0):
    result = CliRunner().invoke(main, args, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def write(name, numbers, turns=1, **fields):
    talk = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": ""}] * turns
    lines = (json.dumps({"id": f"t{n}", "messages": talk, "score": 0, **fields}) for n in numbers)
    Path(name).write_text("".join(f"{line}\n" for line in lines))


def agents():
    return dict(climber.open().sql("SELECT source_id, agent FROM runs").rows())


def members():
    return climber.open().cluster_runs().select("cluster_id", "run_id").rows()


@pytest.mark.parametrize(
    ("path", "runs", "name"),
    [
        ("logs/support-2026-03-01T10.jsonl.gz", 2, "support"),
        ("logs/20260301_billing_v2_003.json", 2, "billing_v2"),
        ("logs/gpt-4o-airline.json", 2, "gpt-4o-airline"),
        ("logs/gpt-4.1-retail.json", 2, "gpt-4.1-retail"),
        ("desk/3f2a9c1e-0b7d-4c11-9e55-1a2b3c4d5e6f.jsonl", 2, "desk"),
        ("desk/traces-part1.jsonl", 2, "desk"),
        ("desk/where-is-my-order.json", 1, "desk"),
        ("traces/2026-03-01.jsonl", 2, None),
    ],
)
def test_a_name_comes_from_the_file_or_its_folder(path, runs, name):
    assert fallback_name(Path(path), runs) == name


def test_files_give_names_but_do_not_split_a_cluster():
    write("support-01.jsonl", [0, 1])
    assert 'now listed under "support"' in command("ingest", "support-01.jsonl")
    write("billing-01.jsonl", [2, 3, 4])
    command("ingest", "billing-01.jsonl")
    assert "billing +1" in command("analyze")
    assert agents() == {"t0": "support", "t1": "support", "t2": "billing", "t3": "billing", "t4": "billing"}
    for agent, runs in [("", 5), ("support", 2)]:
        [cluster] = json.loads(command("clusters", "--agent", agent, "--json"))["clusters"]
        assert (cluster["runs"], cluster["share"]) == (runs, 1)
        assert f"{runs} of {runs} failed" in command("clusters", cluster["id"], "--agent", agent)


def test_a_given_name_keeps_ids_and_clusters_and_lasts():
    write("a.jsonl", [0, 1])
    write("b.jsonl", [2], agent="own")
    command("ingest", "a.jsonl", "b.jsonl")
    command("analyze")
    before = members()
    for name in ("first", "it's <second>"):
        said = command("ingest", "a.jsonl", "b.jsonl", "--agent", name)
        assert "0 new runs, 3 known (2 updated)" in said and "not used for 1 run" in said
        assert name in command("analyze")
        assert agents() == {"t0": name, "t1": name, "t2": "own"} and members() == before
    write("a.jsonl", [0, 1, 3], turns=2)
    assert "1 new run, 2 known (2 updated)" in command("ingest", "a.jsonl")
    assert agents() == {"t0": name, "t1": name, "t2": "own", "t3": "a"}
    assert "--agent is empty" in command("ingest", "--agent", " ", code=2)
