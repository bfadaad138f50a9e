import shutil
from datetime import UTC, datetime

import pytest
from playwright.sync_api import sync_playwright

from tests.analysis.runs import Project, call, several
from tests.commands import cli
from tests.server.crews import crew
from tests.server.sites import serving, site_of

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")


@pytest.fixture
def page():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        page = browser.new_page()
        page.set_default_timeout(120_000)
        yield page
        browser.close()


def tab_to(page, text):
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.locator(":focus").all_inner_texts() == [text]:
            return
    pytest.fail(f"Forty presses of Tab did not reach {text}")


def background(page, scheme):
    page.emulate_media(color_scheme=scheme)
    return page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")


def test_from_the_queue_to_an_approval_by_keyboard(project, page, tmp_path):
    complaints, requested = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: requested.append(request.url))
    base = project.git("rev-parse", "main")
    with serving(project.root) as site:
        page.goto(site.printed["url"])
        assert page.url == f"{site.address}/"
        colours = background(page, "light"), background(page, "dark")
        assert colours[0] != colours[1]
        tab_to(page, f"Review {project.winner['id']}")
        page.keyboard.press("Enter")
        page.wait_for_url(f"**{project.page}")
        assert page.get_by_role("img", name="The gain is +").is_visible()
        assert "know cheese" in page.locator("#diff").inner_text()
        assert page.locator("#fixed .failing").first.is_visible()
        assert project.git("rev-parse", "main") == base

        page.get_by_label("Leave out").first.press("Space")
        assert not page.get_by_role("button", name="Approve").is_visible()
        page.keyboard.press("Space")
        tab_to(page, "Approve")
        page.keyboard.press("Shift+Tab")
        page.keyboard.type("Fixes both topics")
        tab_to(page, "Approve")
        page.keyboard.press("Enter")
        assert "Fixes both topics" in page.locator("#result").inner_text()
        assert project.git("rev-parse", "main^1", "main^2").split() == [base, project.winner["commit"]]
        assert "know cheese" in (project.root / "prompt.md").read_text()
        assert all(url.startswith(site.address) for url in requested)

        cli(project.root, "review", project.winner["id"], "--html", tmp_path / "packet.html")
        page.goto((tmp_path / "packet.html").as_uri())
        assert (background(page, "light"), background(page, "dark")) == colours
    assert not complaints


@pytest.mark.slow
def test_one_key_labels_a_run_on_a_phone(project, page):
    """The labels are model-labelled."""

    def press(key):
        with page.expect_navigation():
            page.keyboard.press(key)

    def labels():
        return project.sql("SELECT outcome, note FROM labels ORDER BY labelled_at")

    page.set_viewport_size({"width": 390, "height": 800})
    with site_of(project.root) as site:
        page.goto(f"{site.address}/labels/next?token={site.token}")
        press("p")
        page.keyboard.press("n")
        page.keyboard.type("pass? fail? skip?")
        press("Control+Enter")
        assert labels() == [
            {"outcome": "pass", "note": None},
            {"outcome": "fail", "note": "pass? fail? skip?"},
        ]
        press("u")
        press("s")
        assert [label["outcome"] for label in labels()] == ["pass", None]
        for address in ("/", "/labels", "/labels/next", project.page, "/candidates", "/history"):
            page.goto(site.address + address)
            assert page.evaluate("document.documentElement.scrollWidth") == 390


# Nothing is off the screen or in a box that scrolls sideways, and no label of a chart is too small to read.
MISFITS = """[...document.querySelectorAll("main :is(td, .step, svg text, input, select, button, .card)")]
    .filter((each) => each.checkVisibility() && each.getBoundingClientRect().width)
    .filter((each) => each.getBoundingClientRect().right > innerWidth
        || (each.tagName === "text" && each.getBoundingClientRect().height < 11))
    .map((each) => each.outerHTML.slice(0, 200))"""


@pytest.mark.slow
def test_finding_and_reading_by_keyboard_on_a_phone(project, page):
    complaints, failing = [], call("book_a_seat_on_a_flight_with_a_long_name", "Error: full")
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    days = [datetime(2026, 3, day, tzinfo=UTC) for day in range(1, 15)]
    found = Project(project.root).analyze(
        [crew()], *(several(1, failing, agent="desk", started_at=d) for d in days)
    )
    cluster = next(each.id for each in found if each.agent == "desk")
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    with site_of(project.root) as site:
        for address in (
            f"/?token={site.token}",
            project.page,
            "/history",
            "/clusters",
            f"/clusters/{cluster}",
        ):
            page.goto(site.address + address)
            assert page.evaluate(MISFITS) == [], address

        page.goto(f"{site.address}/runs")
        tab_to(page, "Agent All")
        page.keyboard.press("Enter")
        tab_to(page, "lead\n1")
        page.keyboard.press("Enter")
        page.wait_for_url("**/runs?agent=lead")
        page.keyboard.type("/KEYERROR\n")
        page.wait_for_url("**/runs?q=KEYERROR&agent=lead")
        assert page.evaluate(MISFITS) == []
        page.get_by_role("link", name="crew").press("Enter")
        page.wait_for_url("**#step-11")
        assert page.locator(".step:focus .raised").inner_text() == "KeyError: 'zip'"
        assert page.evaluate(MISFITS) == []

        page.keyboard.press("e")
        page.wait_for_url("**page=2#step-225")
        assert not page.locator("#step-227 .arguments").is_visible()
        page.keyboard.press("x")
        assert page.locator("#step-227 .arguments dd").inner_text() == "cd /app\nmake 111"
        page.keyboard.press("e")
        page.wait_for_url("**page=1#step-11")
    assert not complaints
