import hmac
from contextlib import closing

import pytest

from climber.config import load_config
from climber.domain.run import Run
from climber.processes import Children
from climber.server.events.running import run_next
from climber.server.events.sources import load_sources
from climber.server.site import Site
from climber.store.runs import save_runs
from tests.commands import cli
from tests.model_server import ModelServer, Say, call
from tests.processes.helpers import until
from tests.server.sites import serving, site_of, sql

SECRET = "a secret of enough length"
BEARER = {"Authorization": f"Bearer {SECRET}"}
TOOLS = '''
def record(note: str) -> str:
    """Keeps a note."""
    with open("notes.txt", "a") as file:
        print(note, file=file)
    return "Kept."
'''


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "desk").mkdir()
    (tmp_path / "desk" / "prompt.md").write_text("You work at a help desk.")
    (tmp_path / "desk" / "harness.toml").write_text('model = "openai:scripted"')
    (tmp_path / "desk" / "tools.py").write_text(TOOLS)
    configure(
        tmp_path, ticket='secret_env = "SECRET"\ntask = "Answer: {body}"\nmax_per_day = 2\nretry_wait = 0'
    )
    return tmp_path


def configure(folder, **sources):
    tables = (f'[events.{name}]\nharness = "desk"\n{settings}\n' for name, settings in sources.items())
    (folder / "climber.toml").write_text("".join(tables))


def ended(client, accepted):
    def look():
        event = client.send("GET", accepted.headers["location"], headers=BEARER).json
        return event if event["state"] in ("finished", "failed") else None

    return until(look)


@pytest.mark.slow
def test_a_webhook_runs_once_and_survives_kills(folder):
    script = [call("record", note="seen"), Say("Half", ending="stall"), "First done.", "Second done."]
    signed = {"X-Hub-Signature-256": "sha256=" + hmac.new(SECRET.encode(), b"two", "sha256").hexdigest()}
    with ModelServer(script) as model:
        env = model.env | {"SECRET": SECRET}
        with serving(folder, env=env) as client:

            def deliver(body, headers):
                return client.send("POST", "/webhooks/ticket", body, headers)

            assert client.printed["webhooks"] == {"ticket": f"{client.address}/webhooks/ticket"}
            for headers in ({}, signed, {"Authorization": f"Bearer {client.token}"}):
                assert deliver(b"one", headers).status == 401
            assert deliver(b"\xff\xfe", BEARER).status == 400
            assert deliver(None, BEARER | {"Content-Length": str(2**21)}).status == 413
            assert client.send("POST", "/webhooks/other", b"one", BEARER).status == 404

            first = deliver(b"one", BEARER | {"Idempotency-Key": "k"})
            second = deliver(b"two", signed | {"Host": "hooks.example.com"})
            assert (first.status, second.status) == (202, 202)
            assert deliver(b"changed", BEARER | {"Idempotency-Key": "k"}).status == 422
            assert client.send("GET", first.headers["location"]).status == 401
            assert "--no-events" in cli(folder, "serve", "--port", 0, env=env, code=1).stderr
            assert model.stalled.wait(200)
            client.process.kill()
            client.process.wait()

        with serving(folder, env=env) as client:
            assert [ended(client, each)["output"] for each in (first, second)] == [
                "First done.",
                "Second done.",
            ]
            again = deliver(b"two", signed | {"Idempotency-Key": "new"})
            assert (again.status, again.json["id"], again.json["repeated"]) == (200, second.json["id"], True)
            full = deliver(b"three", BEARER)
            assert full.status == 429 and 80_000 < int(full.headers["retry-after"]) <= 86_400
            assert "2 events" in (text := client.get("/events").text) and first.json["id"] in text
            until(lambda: len(sql(folder, "FROM runs")) == 2)
    assert len(model.requests) == 4 and (folder / "notes.txt").read_text() == "seen\n"
    assert sql(folder, "SELECT list(input ORDER BY input) AS tasks FROM runs") == [
        {"tasks": ["Answer: one", "Answer: two"]}
    ]


def test_a_schedule_and_a_folder_start_the_harness(folder):
    (folder / "drop").mkdir()
    configure(folder, tick='cron = "* * * * * *"\ntask = "Report"\nmax_per_day = 1', drop='folder = "drop"')
    with ModelServer(lambda body: "Done.") as model, serving(folder, env=model.env):
        (folder / "drop" / "new.txt").write_text("--help; $(exit 1)")
        until(lambda: len(sql(folder, "FROM runs")) == 2)
    assert sorted(body["messages"][-1]["content"] for body in model.requests) == [
        "--help; $(exit 1)",
        "Report",
    ]


def test_a_harness_that_cannot_run_gets_three_tries_and_a_stop_takes_none(folder, monkeypatch):
    (folder / "desk" / "tools.py").write_text(
        f"open({str(folder / 'tries.txt')!r}, 'a').write('x')\nraise OSError('no database')"
    )
    monkeypatch.setenv("SECRET", SECRET)
    site, [source] = Site(load_config(folder)), load_sources(load_config(folder))
    site.store.folder.mkdir()
    source.queue.create()
    event, _ = source.accept("key", "", body="one")
    with closing(Children()) as stopped:
        stopped.stop_all()
        assert not run_next(source, site, stopped, print)
    with closing(Children()) as children:
        assert [run_next(source, site, children, print) for _ in range(4)] == [True, True, True, False]
    event = source.queue.find("ticket", event.id)
    assert event.state == "failed" and "no database" in event.result["error"]
    assert (folder / "tries.txt").read_text() == "xxx"
    with site_of(folder) as client:
        text = client.get("/events").text
        assert "after 3 tries" in text and "no database" in text and "It left no trace" in text
        assert "1 event" in client.get("/events?agent=desk&since=24h").text
        assert "0 events" in client.get("/events?agent=another").text


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ('openai:m at host/v1 answered 401: "Bad key for one" Check the key.', "401: the key was refused"),
        ('openai:m at host/v1 answered 500: "Cannot do one" Try again later.', "500: a server failed"),
        ("Run one was killed after 5 seconds. Its finished steps are saved.", "Timed out"),
    ],
)
def test_a_failed_event_says_why_and_links_to_its_run_outside_the_holdout(folder, monkeypatch, error, cause):
    monkeypatch.setenv("SECRET", SECRET)
    site, [source] = Site(load_config(folder)), load_sources(load_config(folder))
    site.store.folder.mkdir()
    source.queue.create()
    event, _ = source.accept("key", "", body="one")
    source.queue.end(event, "failed", {"error": error})
    with site.store.write() as connection:
        save_runs(connection, [Run(run_id="r1", source_id=event.id, format="chat", input=event.task)])
    with site_of(folder) as client:
        page = client.get("/events")
        assert cause in page.text and error in page.text and "/runs/r1" in page.links
        (folder / "cases.jsonl").write_text('{"id": "c", "input": "Answer: one", "split": "holdout"}')
        page = client.get("/events")
        assert cause in page.text and error not in page.text and "/runs/r1" not in page.links
