import json

import pytest

from climber.proposals.guards.quotes import phrase, words


@pytest.mark.slow
def test_the_demo_ends_with_a_confirmed_winner_that_lands_and_rolls_back(run, tmp_path):
    printed = run(tmp_path, "demo", "--seed", 1, "--budget", 600).stdout
    folder = tmp_path / "climber-demo"
    before = (folder / "tools.json").read_bytes()
    winner = run(folder, "review", "--json").json
    assert winner["verdict"] == "confirmed"
    assert "What was failing" in printed
    assert printed.rstrip().endswith(f"climber review {winner['id']}")
    run(folder, "approve", winner["id"], "--yes")
    after = (folder / "tools.json").read_text()
    assert 0 < len(after.encode()) - len(before) <= 1500
    requests = [
        words(json.loads(line)["input"]) for line in (folder / "cases.jsonl").read_text().splitlines()
    ]
    passages = {phrase(" ".join(said[at : at + 5])) for said in requests for at in range(len(said) - 4)}
    assert not set(filter(phrase(after).__contains__, passages))
    run(folder, "rollback", winner["id"], "--yes")
    assert (folder / "tools.json").read_bytes() == before
