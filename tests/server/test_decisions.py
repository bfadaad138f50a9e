from datetime import UTC, datetime

import pytest

from climber.domain.night import Concern
from climber.store import Store
from climber.store.journal import open_journal
from tests.commands import cli
from tests.processes.helpers import until
from tests.server.sites import site_of


def test_approve_and_roll_back(project, site):
    assert project.page in site.get("/").links
    page = site.get(project.page)
    assert "know cheese" in page.text and "Confirmed: +" in page.text

    assert site.submit(page, "approve", reason="Reads well.\r\nShip ✓").status == 303
    assert project.git("rev-parse", "main^2") == project.winner["commit"]
    [decision] = project.sql("FROM decisions")
    assert decision["decided_by"] == "Reviewer <reviewer@example.com>"
    assert (decision["reason"], decision["overridden"]) == ("Reads well.\nShip ✓", False)
    assert "Nothing needs a person" in site.get("/").text
    assert "Reads well. Ship ✓" in site.get("/history").text

    landed = project.git("rev-parse", "main")
    assert site.submit(page, "approve").status == 303  # a second click
    assert site.submit(page, "approve", reason="Another tab's").status == 409
    edit = site.get(f"/candidates/{project.winner['edits'][0]}").text
    assert f"It met the gate as part of {project.winner['id']}" in edit
    assert "not met the gate" not in edit + site.get("/candidates").text
    assert site.submit(site.get(project.page), "rollback", reason=" ").status == 409
    assert project.git("rev-parse", "main") == landed
    page = site.get(project.page)
    assert [site.submit(page, "rollback", reason="Too chatty").status for _ in range(2)] == [303, 303]
    assert len(project.sql("FROM decisions")) == 2
    assert "cheese" not in project.git("show", "main:prompt.md")
    assert "Rolled back by Reviewer" in site.get(project.page).text


def test_rejecting_one_edit_offers_the_winner_without_it(project, site):
    edit, winner = project.winner["edits"][0], project.winner["id"]
    command = f"climber revise {winner} --without {edit}"

    assert site.submit(site.get(f"/candidates/{edit}"), "reject", reason="Not this").status == 303

    assert all(command in site.get(page).text for page in ("/", project.page, f"/candidates/{edit}"))
    assert site.submit(site.get(project.page), "reject", reason="Nor the rest").status == 303
    assert "Nothing needs a person" in site.get("/").text


def test_only_the_commit_that_was_shown_is_approved(project, site):
    page, base = site.get(project.page), project.git("rev-parse", "main")
    for reply in (
        site.submit(page, "approve", commit=base),
        site.post(f"{project.page}/approve", token=site.token),
    ):
        assert reply.status == 409 and "not at the commit that you were shown" in reply.text

    project.git("switch", "-q", project.winner["branch"])
    project.commit({"prompt.md": "something else\n"})
    project.git("switch", "-q", "main")
    refused = site.submit(page, "approve", override="Trust me")
    assert refused.status == 409 and "cannot be approved until it is evaluated again" in refused.text
    assert f"{project.page}/approve" not in refused.forms
    assert project.git("rev-parse", "main") == base and not project.sql("FROM decisions")


def test_an_override_needs_a_reason_and_covers_only_what_was_shown(project, site):
    before = site.get(project.page)
    base = project.commit({"notes.md": "The base has moved.\n"})
    refused = site.submit(before, "approve", override="Typed before it went stale")
    assert refused.status == 409 and "Since you opened this page" in refused.text

    page = site.get(project.page)
    assert "Stale:" in page.text and "Override and approve" in page.text
    assert site.submit(page, "approve", override=" ", reason="Only a note").status == 409
    assert project.git("rev-parse", "main") == base
    assert site.submit(page, "approve", override="Only notes changed").status == 303
    assert project.sql("SELECT reason, overridden FROM decisions") == [
        {"reason": "Only notes changed", "overridden": True}
    ]


def test_a_running_night_holds_decisions_but_no_page(project, site):
    page, base = site.get(project.page), project.git("rev-parse", "main")
    assert site.submit(page, "reject", reason="").status == 409
    with open_journal(Store(project.root / ".climber")):
        assert "A night is running" in site.get("/").text
        refused = site.submit(page, "reject", reason="A long & careful reason")
    assert refused.status == 409 and "already running" in refused.text
    assert "A long & careful reason" in refused.text

    assert site.submit(refused, "reject", reason="Too wordy").status == 303
    assert project.sql("SELECT action, reason FROM decisions") == [
        {"action": "reject", "reason": "Too wordy"}
    ]
    assert project.git("rev-parse", "main") == base


def test_a_merge_made_with_git_shows_as_an_approval(project, site):
    project.git("merge", "-q", "--no-ff", project.winner["branch"], "-m", "Merge")
    assert "merged into main with git" in site.get(project.page).text


def test_a_doubt_is_dismissed(project, site):
    with open_journal(Store(project.root / ".climber")) as journal:
        journal.add(Concern("d1", "c1", "The grader wants the wrong word.", datetime.now(UTC)))
    queue = site.get("/")
    assert "The grader wants the wrong word." in queue.text
    assert site.post(f"/concerns/{project.winner['id']}/dismiss", token=site.token, reason="x").status == 404
    assert [site.submit(queue, "dismiss", reason="It is right").status for _ in range(2)] == [303, 303]
    assert "wrong word" not in site.get("/").text and "It is right" in site.get("/history").text


def test_nothing_changes_without_this_launchs_token_host_and_origin(project, site):
    action, port = f"{project.page}/approve", site.address.rpartition(":")[2]
    fields = f"commit={project.winner['commit']}"
    assert site.post(action, commit=project.winner["commit"]).status == 403  # the cookie alone
    for token in ("", "wrong", "é"):
        assert site.post(action, commit=project.winner["commit"], token=token).status == 403
    for headers in (
        {"Origin": "https://example.com"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Host": f"example.com:{port}", "Origin": f"http://example.com:{port}"},
        {"Host": "localhost.example.com"},
    ):
        assert site.send("POST", action, f"{fields}&token={site.token}", headers).status == 403
        assert site.send("GET", "/runs", headers=headers).status == 403
    assert site.get(f"{action}?{fields}").status == 405
    assert site.send("GET", "/?token=stale").status == 403
    assert not project.sql("FROM decisions")

    looking = site.send("GET", project.page, headers={"Host": f"localhost:{port}"})
    assert looking.status == 200 and not looking.forms and site.token not in looking.html
    policy = looking.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert site.send("GET", f"/runs?q=a&token={site.token}").headers["location"] == "/runs?q=a"
    assert site.send("POST", action, fields, {"Authorization": f"Bearer {site.token}"}).status == 303


def test_a_rejected_edit_does_not_land_until_it_is_reopened(project, site):
    before, edit = site.get(project.page), f"/candidates/{project.winner['edits'][0]}"
    assert site.submit(site.get(edit), "reject", reason="Not this one").status == 303
    refused = site.submit(before, "approve", override="I insist")
    assert refused.status == 409 and "climber reopen" in refused.text
    assert f"{project.page}/approve" not in refused.forms

    assert site.submit(site.get(edit), "reopen", reason="It is fine").status == 303
    assert "Reopened by Reviewer" in site.get(edit).text
    assert site.submit(site.get(project.page), "approve").status == 303


def test_the_evidence_comes_before_approve_and_every_case_is_reached(project, site):
    assert "Changes This adds 2 lines to prompt.md" in site.get("/").text
    assert "Breaks No case that was tried" in site.get("/").text
    page = site.get(project.page)
    places = [page.html.index(text) for text in ('id="worse"', 'id="diff"', ">Approve<")]
    assert places == sorted(places)
    fixed = cli(project, "review", "--json").json["dev_fixed"]
    rest = page.html.partition("The other ")[2].partition("</details>")[0]
    assert len(fixed) > 20 and all(f'/case?id={case}"' in rest for case in fixed[20:])


def test_a_rejection_says_what_follows_and_is_undone_with_one_click(project, site):
    page, follows = site.get(project.page), "All of its 2 edits are rejected with it."
    assert follows in page.text
    assert [site.submit(page, "reject", reason="Too wordy").status for _ in range(2)] == [303, 303]
    page = site.get(project.page)
    assert follows in page.text and "Undo the rejection" in page.text
    assert [site.submit(page, "reopen").status for _ in range(2)] == [303, 303]
    assert [row["action"] for row in project.sql("FROM decisions ORDER BY decided_at")] == [
        "reject",
        "reopen",
    ]
    assert project.page in site.get("/").links
    said = " ".join(cli(project, "reject", project.winner["id"], "--reason", "No").stdout.split())
    assert follows in said and f"climber reopen {project.winner['id']}" in said


def test_after_a_restart_a_form_keeps_its_text_and_can_be_sent_again(project, site):
    old, action = site.get(project.page), f"{project.page}/reject"
    with site_of(project.root) as restarted:
        fresh, restarted.cookie = restarted.cookie, restarted.cookie.partition("=")[0] + "=" + site.token
        assert "The server has restarted" in restarted.get(project.page).text
        refused = restarted.submit(old, "reject", reason="A long <careful> reason")
        assert refused.status == 403 and "A long <careful> reason" in refused.text
        assert refused.text.count("Nothing was changed") == 2  # the title and the heading
        assert restarted.token not in refused.html and not project.sql("FROM decisions")

        restarted.cookie = fresh
        assert restarted.submit(old, "reject", reason="x").forms[action]["token"] == restarted.token
        pasted = f" {restarted.address}/?token={restarted.token} "
        sent = restarted.submit(refused, "reject", reason="A long <careful> reason", token=pasted)
    assert sent.status == 303 and sent.headers["set-cookie"].startswith(fresh)
    assert [row["reason"] for row in project.sql("FROM decisions")] == ["A long <careful> reason"]


@pytest.mark.slow
def test_a_ticked_edit_is_left_out_once_in_the_background(project, site):
    page, (gone, kept) = site.get(project.page), project.winner["edits"]
    assert "costs up to 300 rollouts and one more look" in page.text
    assert "Tick the box" in site.submit(page, "revise").text
    assert "No edit of" in site.submit(page, "revise", **{f"without-{e}": "on" for e in (gone, kept)}).text

    [address] = {
        site.submit(page, "revise", **{f"without-{gone}": "on"}).headers["location"] for _ in range(2)
    }
    assert '<noscript><meta http-equiv="refresh"' in site.get(address).html
    assert "already running" in site.submit(page, "revise", **{f"without-{kept}": "on"}).text
    until(lambda: "At the gate" not in site.get(address).text)
    assert site.submit(page, "revise", **{f"without-{gone}": "on"}).headers["location"] == address
    [night] = project.sql("FROM nights WHERE night > 1")
    assert f"It took {night['rollouts']} rollouts" in site.get(address).text
    assert cli(project, "review", night["winner_id"], "--json").json["edits"] == [kept]
