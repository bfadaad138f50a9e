"""Clusters and runs, in a folder with no git and no climber.toml."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest

from climber.config import load_config
from climber.ingest import ingest
from climber.store import Store
from tests.commands import cli
from tests.server.sites import site_of, sql

MARKUP = '<script>alert(1)</script><img src=x onerror="alert(2)">{{ 7 * 7 }}\x1b[2J\u202e'


def trace(number, result="Found.", tool="find_order", asked=None, before=()):
    call = {
        "id": "1",
        "type": "function",
        "function": {"name": tool, "arguments": json.dumps({"id": number})},
    }
    messages = [
        {"role": "user", "content": asked or f"Where is order {number}?"},
        *before,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": result},
        {"role": "assistant", "content": "That is all I know."},
    ]
    started = f"2026-03-{1 + number // 40:02}T10:{number % 40:02}:00Z"
    return {"id": f"t{number}", "messages": messages, "score": int(result == "Found."), "started_at": started}


def load(folder, traces):
    (folder / "traces.jsonl").write_text("".join(json.dumps(each) + "\n" for each in traces))
    ingest(["traces.jsonl"], load_config(folder), Store(folder / ".climber"))
    return {row["source_id"]: f"/runs/{row['run_id']}" for row in sql(folder, "FROM runs")}


@pytest.fixture
def site(tmp_path):
    with site_of(tmp_path) as client:
        yield client


def test_an_empty_folder_says_what_to_do_and_stays_empty(tmp_path, site):
    for address, advice in [
        ("/", "climber init"),
        ("/runs", "climber ingest"),
        ("/clusters", "climber ingest"),
        ("/candidates", "climber nightly"),
        ("/history", "climber nightly"),
        ("/events", "[events]"),
    ]:
        page = site.get(address)
        assert page.status == 200 and advice in page.text
    for address in ("/runs/x", "/clusters/%27", "/runs/%ff%00/steps/0", "/nowhere", "/v1/traces"):
        assert site.get(address).status == 404
    for number in ("0", "-1", "x", "%C2%B2", "9" * 30):
        assert site.get(f"/runs?page={number}").status == 400
    assert not list(tmp_path.iterdir())


def test_from_traces_to_the_failing_step(tmp_path, site):
    runs = load(
        tmp_path, [trace(n, "Error: the database is locked" if n >= 90 else "Found.") for n in range(120)]
    )
    unread = site.get("/clusters")
    assert "120 new or changed runs to analyze" in unread.text
    assert site.submit(unread, "analyze").status == 303

    clusters = site.get("/clusters")
    assert "rising" in clusters.text and "to analyze" not in clusters.text
    [address] = (link for link in clusters.links if link.startswith("/clusters/"))
    cluster = site.get(address)
    assert "2026-03-02: 0 of 40 runs" in cluster.text and "2026-03-03: 30 of 40 runs" in cluster.text
    assert [link for link in cluster.links if link.startswith("/runs/")][-30:] == [
        runs[f"t{n}"] + "#step-2" for n in range(119, 89, -1)
    ]
    assert "100.0% 30 of 30" in cluster.text and "0.0% 0 of 90" in cluster.text
    failed, passed = cluster.text.partition("In this cluster")[2].split("Whole run")[1:]
    assert "failing step" in failed and "database is locked" in failed and "Found." in passed
    assert 'class="step tool failing" id="step-2"' in site.get(runs["t119"]).html
    assert "failing" not in site.get(runs["t0"]).html

    assert site.submit(cluster, "/mute", reason=" ").status == 400
    site.submit(cluster, "/mute", reason="The database team knows")
    assert "Muted: The database team knows" in site.get(address).text
    assert address in site.get("/clusters?state=muted").links
    site.submit(site.get(address), "unmute")
    assert "No cluster matches" in site.get("/clusters?state=muted").text
    assert "Muted:" not in site.get(address).text

    def listed(query):
        return [link for link in site.get(f"/runs?{query}").links if link.startswith("/runs/")]

    assert [link for page in (1, 2, 3, 4) for link in listed(f"page={page}")] == [
        runs[f"t{n}"] for n in range(119, -1, -1)
    ]
    assert listed("q=ORDER+77%3F") == listed("q=t77") == [runs["t77"]]
    past = site.get("/runs?page=99")
    assert "There is no page 99" in past.text and "Page 99" not in past.text and "?page=3" in past.links
    assert len(listed("outcome=fail&origin=ingest")) == 30
    assert listed("q=%25") == listed("outcome=%27+OR+true") == []


def test_trace_text_stays_text(tmp_path, site):
    hostile = {"feedback": MARKUP, "agent": MARKUP, "metadata": {MARKUP: MARKUP}}
    runs = load(tmp_path, [trace(n, f"Error: {MARKUP}", MARKUP, f"{MARKUP} {n}") | hostile for n in range(3)])
    site.post("/analyze", token=site.token)
    [cluster] = sql(tmp_path, "SELECT id FROM clusters")
    for address in (
        "/runs",
        "/clusters",
        f"/clusters/{cluster['id']}",
        runs["t0"],
        "/runs?q=%22%3E%3Cscript%3E",
        "/runs?q=%3Cscript%3E&error=%3Cimg",
        f"{runs['t0']}?q=script%3Ealert",
        "/runs?" + urlencode(dict.fromkeys(["agent", "tool", "cluster"], MARKUP)),
    ):
        page = site.get(address)
        assert page.status == 200 and "&lt;" in page.html
        assert "img" not in page.tags and "<script>" not in page.html
        assert not {"\x1b", "\u202e"} & set(page.html)
    assert "{{ 7 * 7 }}\\x1b[2J\\u202e" in site.get(runs["t0"]).text
    whole = site.get(f"{runs['t0']}/steps/0")
    assert whole.headers["content-type"].startswith("text/plain")
    assert whole.headers["x-content-type-options"] == "nosniff"


def test_a_long_run_comes_in_pages_and_a_long_step_is_cut(tmp_path, site):
    talk = [{"role": ("assistant", "user")[n % 2], "content": f"Line {n}"} for n in range(250)]
    [run] = load(tmp_path, [trace(1, "Error: " + "x" * 50_000 + " the end", before=talk)]).values()
    site.post("/analyze", token=site.token)
    assert f"{run}?page=2#step-252" in site.get(run).links
    second = site.get(f"{run}?page=2")
    assert 'failing" id="step-252"' in second.html and f"{run}/steps/252" in second.links
    assert len(second.body) < 40_000 and len(site.get(f"{run}/steps/252").body) > 50_000
    assert site.get(f"{run}/steps/999").status == 404


WRITER = """
from pathlib import Path
from climber.store import Store
print("...", flush=True)
for _ in range(5):
    with Store(Path(".climber")).write() as connection:
        connection.execute("UPDATE internal.runs SET score = score + 1")
"""


def test_pages_and_a_writer_share_the_store(tmp_path, site):
    load(tmp_path, [trace(0)])

    def browse(address):
        writer.stdout.read(1)
        statuses = {site.get(address).status}
        while writer.poll() is None:
            statuses.add(site.get(address).status)
        return statuses

    with (
        subprocess.Popen([sys.executable, "-c", WRITER], cwd=tmp_path, stdout=subprocess.PIPE) as writer,
        ThreadPoolExecutor() as pool,
    ):
        assert set().union(*pool.map(browse, ["/runs", "/clusters", "/"])) == {200}
    assert writer.returncode == 0 and sql(tmp_path, "SELECT score FROM runs") == [{"score": 6}]


def test_a_port_in_use_is_explained(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli(tmp_path, "serve", "--port", taken.getsockname()[1], code=2)
    assert "--port 0" in done.stderr and not done.stdout


def test_public_traces_of_many_formats_have_a_page(tmp_path, site, shared):
    folders = [shared / "traces" / name for name in ("generated", "claude-code", "otel-genai", "atif")]
    ingest(list(map(str, folders)), load_config(tmp_path), Store(tmp_path / ".climber"))
    rows = sql(tmp_path, "SELECT min(run_id) AS id FROM runs GROUP BY format, outcome")
    assert len(rows) > 5
    assert {site.get(f"/runs/{row['id']}").status for row in rows} == {200}
