import json
import os
import subprocess
from contextlib import closing

import pytest
from msgspec.structs import replace

from climber.config import load_config
from climber.repo import HarnessRepo
from climber.store import Store
from climber.store.cases import load_retired
from climber.store.journal import open_journal
from climber.sync.clones import announce
from climber.sync.receiving import local_history
from tests.commands import cli, git, script

pytestmark = pytest.mark.slow

WINNER = "climber/w3-night-1"


def states(root):
    return {c["id"]: c["state"] for c in cli(root, "candidates", "--json").json["candidates"]}


def sql(root, query):
    return cli(root, "sql", query, "--json").json


def synced(host, *flags):
    root = host.clone(*flags)
    cli(root, "sync")
    return root


def configure(root, text):
    with (root / "climber.toml").open("a") as file:
        file.write(text)


def test_the_workflow_opens_a_request_and_the_next_runner_waits_for_it(host, first_summary):
    (request,) = host.state["requests"]
    assert (request["headRefName"], request["base"], request["draft"]) == (WINNER, "main", False)
    assert "Winner w3" in first_summary and "Confirmed" in request["body"]
    before = git(host.remote, "for-each-ref")

    summary = host.run_workflow()

    assert "No rollouts were run" in summary and "w3 awaits review" in summary
    assert len(host.state["requests"]) == 1
    assert git(host.remote, "for-each-ref") == before


def test_the_logbook_holds_no_text_of_a_trace_or_case(host):
    (branch,) = git(host.remote, "branch", "--list", "climber/logbook*").split()
    everything = git(host.remote, "log", "-p", branch)
    assert '"verdict": "confirmed"' in everything
    assert not [word for word in ("cheese", "know", "apples", "lost on") if word in everything]


def test_nothing_is_fetched_or_pushed_unless_asked(new_host, finished, host):
    cli(finished, "approve", "w3", "--yes")
    assert git(new_host.remote, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
    root = host.clone()
    status = cli(root, "status", "--json")
    assert status.json["attention"] == [] and "climber sync" in status.stderr


def test_a_person_reviews_approves_and_rolls_back_in_other_clones(host):
    root = host.clone()
    configure(root, '[share]\nremote = "origin"\n')
    packet = cli(root, "review").stdout
    assert all(words in packet for words in ("w3: Teach ", "Teach cheese", "+know dates", "Confirmed"))
    cli(root, "approve", "w3", "--yes", "--reason", "It reads well.")

    early = cli(host.runner(), "nightly", "--share", "--json").json
    assert early["rollouts"] == 0 and "Push or pull main" in early["reason"]

    git(root, "push", "-q", "origin", "main")
    git(host.remote, "branch", "-D", WINNER)
    other = synced(host, "--depth", "1")
    assert sql(other, "SELECT decided_by, reason FROM decisions") == [
        {"decided_by": "Reviewer <reviewer@example.com>", "reason": "It reads well."}
    ]
    cli(other, "rollback", "w3", "--yes")
    assert (other / "prompt.md").read_text() == "know apples\nknow bread\n"


def test_a_squash_on_the_remote_is_the_promotion(host):
    person = host.clone()
    git(person, "merge", "--squash", f"origin/{WINNER}")
    git(person, "commit", "-qm", "Take the winner")
    merge = git(person, "rev-parse", "HEAD")
    git(person, "commit", "-qm", "Later work", "--allow-empty")
    git(person, "push", "-q", "origin", "main", f":{WINNER}")

    cli(host.runner(), "sync")
    cli(person, "sync")

    (decision,) = host.logbook()["decisions"]
    assert (decision["candidate_id"], decision["action"], decision["landed_commit"]) == (
        "w3",
        "approve",
        merge,
    )
    assert set(states(person).values()) == {"approved"}


def test_a_fresh_runner_sees_a_cluster_come_back_after_an_older_promotion(host, monkeypatch):
    person = host.clone()
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2020-01-01T00:00:00Z")
    git(person, "merge", "-q", "--no-ff", "-m", "Take it", f"origin/{WINNER}")
    git(person, "push", "-q")
    cli(person, "sync")
    runner = synced(host, "--depth", "1")
    for year, expected in ((2019, []), (2021, [("cluster_back", "climber rollback w3")])):
        failed = {"score": 0, "feedback": "lost on cheese", "started_at": f"{year}-01-01T00:00:00Z"}
        runs = [failed | {"messages": [{"role": "user", "content": f"brie {year} {n}"}]} for n in range(8)]
        (runner / "runs.jsonl").write_text("".join(json.dumps(run) + "\n" for run in runs))
        cli(runner, "ingest", "runs.jsonl")
        cli(runner, "analyze")
        items = cli(runner, "status", "--json").json["attention"]
        assert [(item["kind"], item["command"]) for item in items] == expected


def test_a_closed_request_is_a_rejection_whose_edits_are_never_tried_again(host):
    comments = [
        {"body": "Too wordy.", "authorAssociation": "MEMBER"},
        {"body": "A passer-by's remark.", "authorAssociation": "NONE"},
    ]
    with host.changing() as state:
        state["requests"][0].update(state="CLOSED", closedAt="2030-01-02T03:04:05Z", comments=comments)
    cli(host.runner(), "sync", "--pr", env=host.env)

    night = cli(host.runner(), "nightly", "--share", "--json").json

    assert (night["night"], night["winner"], night["candidates"][0]["id"]) == (2, None, "e4")
    for edit in night["candidates"]:
        assert edit["state"] == "refused" and edit["reason"].endswith("The last comment: Too wordy.")
    idle = cli(host.runner(), "nightly", "--share", "--json").json
    assert (idle["night"], idle["stop_reason"]) == (None, "nothing_to_try")


def test_a_runner_that_vanishes_at_the_gate_leaves_the_next_to_add_to_the_same_winner(host, climber):
    doomed = synced(host, "--depth", "1")
    holdout = cli(doomed, "review", "--json").json["evidence"]["fixed"]
    env = os.environ | {"VANISH_ON": " ".join(holdout)}
    climber("evaluate", "w3", cwd=_sharing(doomed), env=env, code=-9)

    runner = host.runner()
    night = cli(runner, "nightly", "--share", "--force", "--json").json

    winner = night["winner"]
    assert (night["night"], winner["id"], winner["look"], winner["edits"]) == (3, "w3", 1, ["e1", "e2"])
    assert [night["look"] for night in host.logbook()["nights"]] == [1, 1, 1]
    assert len(cli(synced(host), "review", "--json").json["evidence"]["nights"]) == 2
    cli(runner, "sync", "--pr", env=host.env)
    requests = [(request["headRefName"], request["state"]) for request in host.state["requests"]]
    assert requests == [(WINNER, "OPEN")]


def test_a_resumed_night_tells_of_its_own_look_while_ids_clash(host):
    config = load_config(_sharing(synced(host)))
    with closing(HarnessRepo(config)) as harness, open_journal(Store(config.state)) as journal:
        known = local_history(journal)
        first, edit = known.nights[0], known.candidates[0]
        resumed = replace(first, number=2, look=2, ended_at=None, stop_reason=None)
        journal.add(resumed, replace(first, number=3, kind="check", look=None), replace(edit, night=2))
        announce(harness, journal, 2)
    assert [(night["number"], night["look"]) for night in host.logbook()["nights"]] == [(1, 1), (2, 2)]


def _sharing(root):
    configure(root, '[share]\nremote = "origin"\n')
    return root


def test_a_reviewers_commit_on_the_remote_makes_the_winner_stale(host):
    ours, reviewer = synced(host), host.clone("--branch", WINNER)
    (reviewer / "prompt.md").write_text("know everything\n")
    git(reviewer, "commit", "-qam", "Reword")
    git(reviewer, "push", "-q")
    cli(ours, "sync")
    for root in (ours, synced(host, "--depth", "1")):
        assert [item["kind"] for item in cli(root, "status", "--json").json["attention"]] == ["stale"]
        assert "stale" in cli(root, "approve", "w3", "--yes", code=1).stderr


def test_a_clone_that_used_the_same_numbers_gives_way_and_loses_nothing(host, finished):
    git(finished, "remote", "set-url", "origin", host.remote.as_uri())
    cli(finished, "reject", "w3", "--reason", "Mine.")
    own, rollouts = git(finished, "rev-parse", WINNER), sql(finished, "SELECT rollouts FROM nights")

    assert cli(finished, "sync", "--json").json["renamed"] == {"e1": "e4", "e2": "e5", "w3": "w6"}

    assert git(finished, "rev-parse", "climber/w6-night-1") == own
    assert git(finished, "rev-parse", WINNER) == git(host.remote, "rev-parse", WINNER)
    assert sql(finished, "SELECT DISTINCT night FROM rollouts") == [{"night": 2}]
    for root in (finished, synced(host)):
        # The other clone's winner has the same edits as the one that was rejected.
        assert [states(root)[name] for name in ("w3", "w6")] == ["superseded", "rejected"]
        assert sql(root, "SELECT rollouts FROM nights WHERE winner_id = 'w6' AND night = 2") == rollouts
        assert sql(root, "SELECT candidate_id FROM decisions") == [{"candidate_id": "w6"}]
    again = cli(finished, "sync", "--json").json
    assert (again["received"], again["sent"], again["renamed"]) == (0, 0, {})


def test_an_id_that_has_just_changed_hands_is_not_approved(host, finished):
    git(finished, "remote", "set-url", "origin", host.remote.as_uri())
    base = git(finished, "rev-parse", "main")
    assert "ids have just changed" in cli(_sharing(finished), "approve", "w3", "--yes", code=1).stderr
    assert git(finished, "rev-parse", "main") == base


def test_a_push_that_loses_a_race_is_merged_and_sent_again(host, caplog):
    one, other = synced(host), synced(host)
    cli(one, "reject", "e1", "--reason", "First.")
    cli(other, "reject", "e2", "--reason", "Second.")
    assert "until you run `climber sync`" in caplog.text
    cli(other, "sync")
    # The other's push is taken back, and lands again between this clone's fetch and its push.
    theirs, _, ref = git(host.remote, "for-each-ref", "refs/heads/climber/logbook*").split()
    git(host.remote, "update-ref", ref, f"{theirs}^")
    hook = one.parents[1] / ".git/hooks/pre-push"
    script(hook, f'#!/bin/sh\nrm "$0"; git --git-dir "{host.remote}" update-ref {ref} {theirs}\n')

    cli(one, "sync")

    assert not hook.exists()
    assert [decision["reason"] for decision in host.logbook()["decisions"]] == ["First.", "Second."]
    assert states(one) == {"e1": "rejected", "e2": "rejected", "w3": "superseded"}


def test_a_retired_case_is_dev_in_every_clone(new_host, finished):
    case = cli(finished, "review", "w3", "--json").json["evidence"]["fixed"][0]
    cli(_sharing(finished), "review", "w3", "--case", case)
    with Store(synced(new_host) / ".climber").read() as there, Store(finished / ".climber").read() as here:
        assert load_retired(there) == load_retired(here) != frozenset()


def test_a_months_ceiling_counts_other_runners_nights(host):
    runner = host.runner()
    configure(runner, f"[month]\nbudget = {host.logbook()['nights'][0]['rollouts']}\n")
    assert cli(runner, "nightly", "--share", "--force", "--json").json["stop_reason"] == "monthly_budget"


def test_a_remote_that_is_away_stops_a_night_but_not_a_person(host, caplog):
    root = _sharing(synced(host))
    away = host.remote.rename(host.folder / "away")
    assert "not in step with origin" in cli(root, "nightly", "--force", code=1).stderr
    cli(root, "evaluate", "--check", "main")
    cli(root, "reject", "w3", "--reason", "Offline.")
    assert "climber sync" in caplog.text
    away.rename(host.remote)
    cli(root, "status")
    assert [decision["reason"] for decision in host.logbook()["decisions"]] == ["Offline."]


def test_a_remote_that_refuses_pushes_is_found_before_any_rollout(new_host):
    script(new_host.remote / "hooks/pre-receive", "#!/bin/sh\necho read only; exit 1\n")
    runner = new_host.runner()
    assert "read only" in cli(runner, "nightly", "--share", code=1).stderr
    assert sql(runner, "SELECT * FROM rollouts") == []


@pytest.mark.parametrize(
    ("text", "said"), [("{", "cannot be read"), ('{"version": 99}', "another version of Climber")]
)
def test_a_logbook_that_cannot_be_read_is_never_overwritten(host, text, said):
    (branch,) = git(host.remote, "branch", "--list", "climber/logbook*").split()
    top = host.clone("--branch", branch).parents[1]
    (top / "logbook.json").write_text(text)
    subprocess.run("git commit -qam Edit && git push -q", shell=True, cwd=top, check=True)
    assert said in cli(host.runner(), "sync", code=1).stderr
    assert git(host.remote, "show", f"{branch}:logbook.json") == text


def test_a_rejection_and_its_reopening_reach_other_clones(host):
    one, other = synced(host), synced(host)
    cli(_sharing(one), "reject", "e1", "--reason", "Not this one.")
    git(other, "fetch", "-q")
    assert "`climber sync` first" in cli(other, "approve", "w3", "--yes", code=1).stderr
    assert "reopen e1" in cli(_sharing(other), "approve", "w3", "--yes", "--override", "Now.", code=2).stderr

    cli(other, "reopen", "e1", "--reason", "It is fine.")
    assert states(one) == states(other) == {"e1": "open", "e2": "stacked", "w3": "in_review"}
    cli(one, "reject", "w3", "--reason", "Still no.")
    assert set(states(other).values()) == {"rejected"}


def test_a_closed_request_does_not_reject_a_reopened_winner_again(host):
    with host.changing() as state:
        state["requests"][0].update(state="CLOSED", closedAt="2030-01-02T03:04:05Z")
    root = host.clone()
    cli(root, "sync", "--pr", env=host.env)
    cli(root, "reopen", "w3", "--reason", "It was closed by mistake.")
    cli(root, "sync", "--pr", env=host.env)
    assert [request["state"] for request in host.state["requests"]] == ["CLOSED", "OPEN"]
    cli(root, "reject", "e2", "--reason", "Not this one.")
    cli(root, "sync", "--pr", env=host.env)
    assert [request["state"] for request in host.state["requests"]] == ["CLOSED", "CLOSED"]
