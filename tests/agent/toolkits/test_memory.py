import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from climber.agent import Harness
from climber.agent.host import answer
from climber.config import Settings
from climber.domain.conversation import CARRIED
from climber.models import embeddings
from tests.loopback import serving
from tests.model_server import Say, call

FACTS = ["The customer is allergic to peanuts.", "Parcels leave on Fridays.", "Her dog is called Rex."]


@pytest.fixture
def by_words(desk, monkeypatch):
    desk.configure('toolkits = "memory"')
    monkeypatch.setattr(embeddings, "best_likeness", lambda: embeddings.BY_WORDS)
    return desk.folder / "memories.jsonl"


def test_a_later_run_recalls_by_meaning(desk, use):
    if embeddings.best_likeness() is embeddings.BY_WORDS:
        pytest.skip(f"{embeddings.MODEL} cannot be had on this machine")
    desk.configure('toolkits = "memory"')
    assert use("recall", query="food") == "Nothing is remembered yet."
    assert [use("remember", text=fact) for fact in [*FACTS, FACTS[0].upper()]][-2:] == [
        "Remembered.",
        "That is remembered already.",
    ]
    for query, fact in zip(("What food must be avoided?", "shipping day", "pet"), FACTS, strict=True):
        assert use("recall", query=query, count=1) == f"- {fact}"
    assert use("remember", text="茶" * 2000) == "Remembered."
    file = desk.folder / "memories.jsonl"
    file.write_text(file.read_text().replace(FACTS[1], "She drives a van."))
    assert use("recall", query="vehicle", count=1) == "- She drives a van."


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_that_a_person_wrote_is_read_and_added_to(by_words, use, encoding):
    by_words.write_text('{"text": "Le café est fermé à midi."}', encoding)
    use("remember", text="茶 is tea.")
    assert use("recall", query="café") == "- Le café est fermé à midi.\n- 茶 is tea."


def test_a_file_that_one_more_line_would_spoil_is_left_as_it_is(desk, by_words, server):
    by_words.write_text(before := '[{"text": "Old."}]')
    server.script = [call("remember", text="New.")]
    assert ("one object a line" in desk.run(code=1)["error"], by_words.read_text()) == (True, before)


def test_each_rollout_starts_from_the_file_and_leaves_it_as_it_was(desk, by_words, server, monkeypatch):
    by_words.write_text(before := json.dumps({"text": FACTS[0]}))
    monkeypatch.setenv("CLIMBER_ROLLOUT", "1")
    harness = Harness(desk.folder)
    for fact in FACTS[1:]:
        server.script = [Say(calls=[("remember", {"text": fact}), ("recall", {"query": fact})]), "Done."]
        list(harness.loop().run("Go."))
        assert server.requests[-1]["messages"][-1]["content"] == f"- {fact}\n- {FACTS[0]}"
    assert by_words.read_text() == before


def test_a_later_turn_of_a_rollout_recalls_what_a_sub_agent_kept(desk, by_words, server, monkeypatch):
    monkeypatch.setenv("CLIMBER_ROLLOUT", "1")
    shared = 'toolkits = "memory"\nmemory.path = "../../memories.jsonl"'
    desk.write({"agents/clerk/prompt.md": "Take notes.", "agents/clerk/harness.toml": shared})
    server.script = [call("clerk", task="Note it."), call("remember", text=FACTS[2]), "Noted.", "Fine."]
    request = {"input": "Hi", "seed": 1, "turn": 1, "messages": [{"role": "user", "content": "Hi"}]}
    first = answer(desk.folder, None, Settings(), 300, request)
    server.script = [call("recall", query="dog"), "Rex."]
    second = answer(desk.folder, None, Settings(), 300, request | {CARRIED: first[CARRIED]})
    assert (second["messages"][-2]["content"], by_words.exists()) == (f"- {FACTS[2]}", False)


def test_runs_at_once_lose_nothing(desk, by_words):
    tools = [{tool.name: tool for tool in Harness(desk.folder).loop().tools} for _ in range(4)]
    facts = [f"Fact {n} {'x' * 1500}" for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: tools[n % 4]["remember"](json.dumps({"text": facts[n]})), range(40)))
    assert sorted(json.loads(line)["text"] for line in by_words.read_text().splitlines()) == sorted(facts)


def test_a_providers_vectors_are_kept_and_paid_for_from_the_runs_budget(desk, server, use):
    asked = []

    def embed(path, fields, headers):
        asked.append((path, fields["model"], fields["input"]))
        vectors = [[3, 0] if text in ("pet", FACTS[2]) else [1, 9] for text in fields["input"]]
        data = [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]
        return 200, {"data": data[::-1], "usage": {"prompt_tokens": 7}}

    with serving(embed) as url:
        desk.configure(
            f'toolkits = "memory"\nmemory.model = "openai:e"\nmodels."openai:e".base_url = "{url}/v1"'
        )
        desk.write({"memories.jsonl": "\n".join(json.dumps({"text": fact}) for fact in FACTS[1:])})
        use("remember", text=FACTS[0])
        server.script = [call("recall", query="pet", count=1), "Done."]
        run = desk.run()
        assert desk.cli("replay", run["id"], "--json")["skipped"] == ["recall"]
    assert server.requests[-1]["messages"][-1]["content"] == f"- {FACTS[2]}"
    assert asked == [("/v1/embeddings", "e", texts) for texts in ([FACTS[0]], ["pet"], FACTS[:0:-1])]
    assert run["usage"]["input_tokens"] == 214
