"""Every request goes to one of two servers on loopback, of which the harness lists one."""

import gzip
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from climber.agent import Harness
from climber.agent.hosts import is_listed, web_address
from climber.agent.loop import UNSURE
from climber.agent.toolkits.html_text import WebPage
from climber.errors import SetupError
from tests.model_server import call

PAGE = """<html><head><meta charset="latin-1"><title>Shop</title><style>p {}</style></head><body>
<h1>Caf\xe9</h1><p>See  the <a href="/menu?a=1&amp;b=2">menu</a>.<script>hidden()</script>
<ul><li>One<li>Two</ul>
<form action="/search"><input name="q"></form>
<form method="post" action="order"><input type="hidden" name="token" value="t1"><input name="who" value="me">
<select name="size"><option>S<option value="l" selected>Large</select><input type="checkbox" name="gift">
<textarea name="note">Hi</textarea></form>"""


@contextmanager
def site():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            fields = parse_qs(url.query or sent.decode())
            server.seen.append((self.command, url.path, fields, self.headers.get("Cookie")))
            status, headers, body = server.pages.get(url.path, (404, {}, b"Gone"))
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            with suppress(ConnectionError):
                for chunk in [body] if isinstance(body, bytes) else body:
                    self.wfile.write(chunk)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.pages, server.host = [], {}, f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.host}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def unlisted():
    with site() as server:
        yield server


@pytest.fixture
def shop(desk):
    with site() as server:
        server.settle = lambda more="": desk.configure(
            f'toolkits = "web"\n[web]\nhosts = "{server.host}"\n{more}'
        )
        server.settle()
        server.pages["/"] = 200, {"Content-Type": "text/html", "Set-Cookie": "s=1"}, PAGE.encode("latin-1")
        yield server


def test_a_page_comes_as_text_with_its_links_and_forms(shop, use):
    shop.pages["/old"] = 301, {"Location": "/"}, b""
    lines = use("fetch_page", url=f"{shop.url}/old").splitlines()
    assert lines[:7] == [
        f"{shop.url}/",
        "",
        "Shop",
        "# Café",
        f"See the [menu]({shop.url}/menu?a=1&b=2).",
        "- One",
        "- Two",
    ]
    assert (
        f"Form 2: POST {shop.url}/order" in lines and "  size: select, one of ['S', 'l'], now ['l']" in lines
    )
    assert "404 Not Found" in use("fetch_page", url=f"{shop.url}/absent")


def test_a_form_is_sent_once_with_the_pages_values_and_cookies(shop, use):
    shop.pages |= {"/order": (303, {"Location": "/thanks"}, b""), "/thanks": (200, {}, b"Thanks")}
    assert use("submit_form", url=shop.url, form=2, fields={"who": "Zoë"}).endswith("Thanks")
    sent = {"token": ["t1"], "who": ["Zoë"], "size": ["l"], "note": ["Hi"]}
    assert shop.seen[1:] == [("POST", "/order", sent, "s=1"), ("GET", "/thanks", {}, "s=1")]
    use("submit_form", url=shop.url, fields={"q": "tea"})
    assert shop.seen[-2:] == [("GET", "/", {}, None), ("GET", "/search", {"q": ["tea"]}, "s=1")]
    assert "Its fields are: q" in use("submit_form", url=shop.url, fields={"query": "tea"})
    shop.pages["/order"], shop.seen = (503, {}, b""), []
    assert ("503" in use("submit_form", url=shop.url, form=2, fields={}), len(shop.seen)) == (True, 2)


@pytest.mark.parametrize("is_redirected", [True, False])
def test_a_form_whose_answer_cannot_be_read_may_have_taken_effect(shop, unlisted, use, is_redirected):
    answer = (303, {"Location": unlisted.url}) if is_redirected else (200, {"Content-Type": "image/png"})
    shop.pages["/order"] = (*answer, b"")
    assert UNSURE in use("submit_form", url=shop.url, form=2, fields={})
    assert UNSURE not in use("fetch_page", url=f"{shop.url}/order")


def test_cookies_outlast_a_pause_and_stay_out_of_the_trace(desk, shop, server):
    desk.configure(f'toolkits = "web"\nneeds_approval = "submit_form"\nweb.hosts = "{shop.host}"')
    shop.pages["/in"] = 200, {"Set-Cookie": "who=kept-cookie; HttpOnly"}, b"Welcome"
    server.script = [
        call("fetch_page", url=f"{shop.url}/in"),
        call("submit_form", url=shop.url, fields={}),
        "So.",
    ]
    done = desk.resume(desk.run(code=1), "--approve")
    assert shop.seen[1] == ("GET", "/", {}, "who=kept-cookie")
    assert "kept-cookie" not in (desk.root / done["trace"]).read_text()


@pytest.mark.parametrize(
    ("html", "sent"),
    [
        ('<input type="submit" name="go" value="Save">', {"go": ["Save"]}),
        ('<button>Save</button><button name="do" value="delete">Delete</button>', {"do": []}),
        (
            '<select name="a" multiple><option>x</select><select name="b"><option>y</select>',
            {"a": [], "b": ["y"]},
        ),
    ],
)
def test_a_form_has_the_values_that_a_browser_would_send(html, sent):
    assert WebPage(f"<form>{html}</form>", "").forms[0].defaults == sent


def test_no_request_reaches_an_unlisted_host(shop, unlisted, use):
    form = f'<form method="post" action="{unlisted.url}/"></form><form method="post" action="/keep"></form>'
    shop.pages |= {
        "/hop": (302, {"Location": "/out"}, b""),
        "/out": (302, {"Location": f"//{unlisted.host}/"}, b""),
        "/keep": (307, {"Location": unlisted.url}, b""),
        "/forms": (200, {"Content-Type": "text/html"}, form.encode()),
        "/round": (302, {"Location": "/round"}, b""),
    }
    named = shop.url.replace("127.0.0.1", "localhost")
    for url in (unlisted.url, f"{shop.url}/hop", f"http://{shop.host}@{unlisted.host}/", named):
        assert "not on a listed host" in use("fetch_page", url=url)
    for number in (1, 2):
        assert "not on a listed host" in use("submit_form", url=f"{shop.url}/forms", form=number, fields={})
    assert "not a web address" in use("fetch_page", url="file:desk/prompt.md")
    assert "more than 10 times" in use("fetch_page", url=f"{shop.url}/round")
    assert unlisted.seen == []


def test_size_and_time_are_bounded(shop, use):
    done = threading.Event()
    shop.pages |= {
        "/endless": (200, {}, iter(lambda: b"x" * 999, None)),
        "/packed": (200, {"Content-Encoding": "gzip"}, gzip.compress(b"x" * 10**7, 1)),
        "/trickle": (200, {}, (b"x" for _ in iter(lambda: done.wait(0.05), True))),
        "/image": (200, {"Content-Type": "image/png"}, b"png"),
    }
    shop.settle("max_bytes = 5000")
    for path in ("endless", "packed"):
        assert use("fetch_page", url=f"{shop.url}/{path}").endswith(
            "5,000 bytes were read.]\n\n" + "x" * 5000
        )
    assert "which is not text" in use("fetch_page", url=f"{shop.url}/image")
    shop.settle("timeout = 0.3")
    assert "took more than 0.3 seconds" in use("fetch_page", url=f"{shop.url}/trickle")
    done.set()


def test_search_goes_to_the_named_endpoint_which_is_not_thereby_listed(shop, unlisted, use):
    results = [
        {"title": "Tea", "url": f"{shop.url}/tea", "content": "Hot\ndrink"},
        {"title": None, "url": "u"},
    ]
    unlisted.pages["/search"] = 200, {}, json.dumps({"results": results}).encode()
    shop.settle(f'search = "{unlisted.url}"')
    assert use("search_web", query="tea & cake") == f"Tea\n{shop.url}/tea\nHot drink\n\nu"
    assert "not on a listed host" in use("fetch_page", url=f"{unlisted.url}/search")
    assert unlisted.seen == [("GET", "/search", {"q": ["tea & cake"], "format": ["json"]}, None)]
    shop.settle(f'search = "{shop.url}/?language=en"')
    shop.pages["/search"] = 200, {}, b"<html>"
    assert "json format" in use("search_web", query="tea")


@pytest.mark.parametrize(
    ("entry", "url", "listed"),
    [
        ("Shop.test", "https://SHOP.test.:8443/a", True),
        ("shop.test", "http://www.shop.test", False),
        ("*.shop.test", "http://a.b.shop.test", True),
        ("*.shop.test", "http://myshop.test", False),
        ("shop.test:443", "https://shop.test", True),
        ("shop.test:443", "http://shop.test", False),
        ("bücher.test", "http://xn--bcher-kva.test", True),
        ("[::1]:81", "http://[::1]:81", True),
    ],
)
def test_which_addresses_an_entry_lists(entry, url, listed):
    assert is_listed(web_address(url), [entry]) == listed


@pytest.mark.parametrize(
    ("toml", "error"),
    [
        ("", "only the hosts that you list"),
        ('hosts = "http://localhost/"', "is not a host"),
        ('search = "x"', "not a web"),
    ],
)
def test_a_bad_setting_is_named(desk, toml, error):
    desk.configure(f'toolkits = "web"\n[web]\n{toml}')
    with pytest.raises(SetupError, match=error):
        Harness(desk.folder)


TAGS = [
    "form",
    "select name=s",
    "option",
    "textarea name=t",
    "input name=t",
    "input name=s type=radio",
    "a href=//[",
]


@given(
    st.lists(
        st.sampled_from([*(f"<{t}>" for t in TAGS), *(f"</{t.split()[0]}>" for t in TAGS), "x", "<![", "&#"])
    )
)
def test_any_broken_markup_is_read(parts):
    assert WebPage("<p>Start</p>" + "".join(parts), "http://localhost/").text.startswith("Start")
