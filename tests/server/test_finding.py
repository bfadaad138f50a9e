"""Choosing, searching and reading, on pages as they are without the script."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.analysis.rules.shop import orders
from tests.analysis.runs import Project, call, run, several
from tests.server.crews import crew
from tests.server.sites import site_of

NOW = datetime.now(UTC)
TEMPLATE = "You are given a ticket. Read it with care, and then do as the handbook says. The ticket: "


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finding")
    (folder / "climber.toml").write_text('[harness]\neditable = ["p.md"]\n')
    full = call("book", "Error: not enough Seats")
    Project(folder).analyze(
        [run(full, run_id=f"new{n}", agent="desk", started_at=NOW, input=f"{TEMPLATE}{n}") for n in range(3)],
        several(2, full, agent="desk", started_at=NOW - timedelta(days=20), input="Hello"),
        [run(call("book"), run_id="good", agent="desk", outcome="pass", input="Hello")],
        orders(80, "mode", agent="shop"),
        [crew(), run(full, call("secret", "Error: secret"), agent="unseen", input="withheld")],
    )
    (folder / "cases.jsonl").write_text('{"id": "c", "input": "withheld", "split": "holdout"}\n')
    with site_of(folder) as client:
        yield client


def test_the_choice_narrows_pages_and_links_keep_it(site):
    clusters = site.get("/clusters?agent=desk&since=7d")
    assert "3 runs analyzed" in clusters.text and "leaves out 1 run" in clusters.text
    assert {"/runs?agent=desk&since=7d", "/clusters?agent=shop&since=7d", "/clusters?agent=desk"} <= set(
        clusters.links
    )
    [address] = (link for link in clusters.links if link.startswith("/clusters/"))
    assert "/runs/new0?agent=desk&since=7d#step-2" in site.get(address).links
    assert "no runs of this agent and period" in site.get(address.replace("desk", "shop")).text
    assert "The store has 3 runs" in site.get("/?agent=desk&since=7d").text
    # A form sends its empty date after the age that it keeps.
    assert "<h1>3 runs" in site.get("/runs?since=7d&since=&agent=desk&tool=").html
    for wrong in ("/runs?since=lately", "/runs?until=2026-13-01", "/runs?sort=x", "/clusters?sort=x"):
        assert site.get(wrong).status == 400


def test_a_search_shows_why_and_leads_to_the_step(site):
    found = site.get("/runs?q=ENOUGH+seats")
    assert "<h1>5 runs" in found.html and "Step 2, book: Error: not enough Seats" in found.text
    assert "/runs/new0?q=ENOUGH+seats#step-2" in found.links
    assert "not <mark>enough Seats</mark>" in site.get("/runs/new0?q=ENOUGH+seats").html


def test_a_search_keeps_to_the_filters(site):
    for filters, found in (("agent=desk", 5), ("since=7d&tool=book&error=seats", 3), ("outcome=pass", 0)):
        assert f" {found} runs with “enough seats”" in site.get(f"/runs?q=enough+seats&{filters}").text


def test_no_filter_or_count_tells_of_the_holdout(site):
    listing = site.get("/runs")
    assert "unseen" not in listing.html and "secret" not in listing.html
    assert 'value="Error: not enough Seats"' in listing.html
    for name, held in [("q", "secret"), ("tool", "secret"), ("error", "secret"), ("agent", "unseen")]:
        assert site.get(f"/runs?{name}={held}").html.replace(held, "absent") == (
            site.get(f"/runs?{name}=absent").html
        )


def test_rows_can_be_told_apart(site):
    page = site.get("/runs?agent=desk").html
    titles = re.findall(r'<a href="/runs/[^>]*>(.*?) <span class="tag">(.*?)<', page)
    assert len(set(titles)) == len(titles) == 6
    assert {title[-3:] for title, _ in titles} == {"… 0", "… 1", "… 2", "llo"}


def test_a_cluster_gives_its_rule_and_a_pass_of_the_same_case(site):
    def cluster(agent):
        links = site.get(f"/clusters?agent={agent}").links
        return site.get(next(link for link in links if link.startswith("/clusters/")))

    assert 'Call pay with mode set to "debit".' in cluster("shop").text
    assert "Both had the same case" in (desk := cluster("desk")).text
    assert "/runs/good?agent=desk#step-2" in desk.links


def test_a_long_nested_run(site):
    page = site.get("/runs/crew")
    assert "helper sub-agent started at step 3" in page.text
    assert page.html.index("Page 1 of 2") < page.html.index('id="step-0"')
    assert {"#step-11", "/runs/crew?page=2#step-225", "/runs/crew?expand=all"} <= set(page.links)
    assert "Next error, at step 225" in page.text and "11 shell: KeyError: 'zip'" in page.text
    assert "cd /app\nmake 0" in page.html
    step = page.html.partition('id="step-11"')[2]
    assert step.index('raised">KeyError') < step.index("Traceback")
    assert '<details class="fold">' in page.html
    assert '<details class="fold">' not in site.get("/runs/crew?expand=all").html
    assert "helper sub-agent" in site.get("/runs/crew?page=2").text
    assert "There is no page 3" in site.get("/runs/crew?page=3").text
    assert re.search(r"Step \d+: KeyError: 'zip'", site.get("/runs?agent=lead").text)


def test_nights_are_not_shown_as_another_agents(project):
    with site_of(project.root) as site:
        for address in ("/candidates", "/history"):
            other = site.get(f"{address}?agent=billing")
            assert "No night has worked on billing" in other.text and project.winner["id"] not in other.text
            assert project.winner["id"] in site.get(other.links[-1]).text
        queue = site.get("/?agent=billing")
        assert "Other agents have 1 item waiting" in queue.text and project.page not in queue.html
        assert project.page in site.get("/?" + other.links[-1].partition("?")[2]).html
