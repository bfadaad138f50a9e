import asyncio
from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel

from climber.agent import Loop, Tool, model_function, open_model
from climber.errors import SetupError
from tests.model_server import Fail, Say, call, say_json

TOOLS = '''
from concurrent.futures import ThreadPoolExecutor
from typing import Literal
from climber.agent import model_function

@model_function
def mood(text: str) -> Literal["glad", "cross"]:
    """Says how the writer feels."""

def moods(texts: list[str]) -> list[str]:
    with open("calls.log", "a") as log:
        print("moods", file=log)
    with ThreadPoolExecutor(1) as pool:
        return list(pool.map(mood, texts))
'''
GLAD, CROSS = say_json(result="glad"), say_json(result="cross")


class Booking(BaseModel):
    day: date
    guests: int


def declared(model="openai:m", **options):
    @model_function(model=model, **options)
    def booking(text: str, year: int = 2030) -> Booking:
        """Finds the booking in a message."""

    return booking


def test_outside_a_run_it_validates_asks_again_with_the_error_and_caches(server):
    good = say_json(result={"day": "2030-05-01", "guests": 2})
    server.script = [say_json(result={"day": "May", "guests": 2}), good, good, good]
    booking = declared()
    found = booking("Two of us")
    assert found == Booking(day=date(2030, 5, 1), guests=2)
    first, second = server.requests
    assert first["messages"][0]["content"].startswith("Finds the booking in a message.")
    assert first["messages"][1]["content"] == 'booking({"text": "Two of us", "year": 2030})'
    assert "result.day: Input should be a valid date" in second["messages"][-1]["content"]
    found.guests = 9
    assert (booking(year=2030, text="Two of us").guests, len(server.requests)) == (2, 2)
    booking("Two of us", 2031)
    booking.__doc__ = "Finds the table booking."
    booking("Two of us")
    assert len(server.requests) == 4


def test_a_process_that_serves_rollouts_carries_no_answer_between_them(server, monkeypatch):
    monkeypatch.setenv("CLIMBER_ROLLOUT", "1")
    server.script = [say_json(result={"day": "2030-05-01", "guests": n}) for n in (1, 2)]
    booking = declared()
    assert [booking("Us").guests, booking("Us").guests] == [1, 2]


def test_misuse_and_junk_get_clear_errors(server):
    server.script = ["Soon.", "Later."]
    with pytest.raises(ValueError, match=r"booking\(\) gave no reply that can be used, in 2 tries"):
        declared(attempts=2)("Us")
    with pytest.raises(SetupError, match="outside a run, so it needs"):
        declared(None)("Us")
    with pytest.raises(TypeError, match="needs a docstring and a return type"):
        model_function(lambda text: None)
    with pytest.raises(TypeError, match="with a keyword"):
        model_function("openai:m")


def test_it_may_be_async_and_return_a_type_that_servers_cannot_enforce(server):
    @model_function(model="openai:m")
    async def counts(text: str) -> dict[str, int]:
        """Counts the fruit."""

    server.script = [say_json(result={"pear": 2})]
    assert asyncio.run(counts("Two pears")) == {"pear": 2}
    assert "response_format" not in server.requests[0]


def test_in_a_run_it_is_a_tool_or_a_helper_and_is_counted_traced_and_replayed(desk, server):
    desk.write({"tools.py": TOOLS})
    script = [call("mood", text="Yay"), GLAD, call("moods", texts=["Yay", "Grr"]), CROSS, "Mixed."]
    server.script = script * 2
    desk.run()
    run = desk.run()  # and no answer is carried over from the first
    assert (run["turns"], run["usage"]["input_tokens"], len(server.requests)) == (5, 500, 10)
    assert server.requests[0]["tools"][0]["function"]["description"] == "Says how the writer feels."
    assert server.requests[-1]["messages"][-1]["content"] == '["glad", "cross"]'
    nested = """SELECT DISTINCT c.name, s.agent FROM steps s
        JOIN steps c ON (c.run_id, c.position) = (s.run_id, s.parent) WHERE s.kind = 'model' ORDER BY 1"""
    assert desk.sql(nested) == [("mood", "mood()"), ("moods", "mood()")]
    assert desk.cli("replay", run["id"], "--json")["same"]
    desk.write({"tools.py": TOOLS.replace("pool.map(mood, texts)", "pool.map(mood, ['New'])")})
    assert (desk.cli("replay", run["id"], "--json")["skipped"], len(server.requests)) == (["moods"], 10)


@pytest.mark.parametrize(
    ("limit", "second", "reason"),
    [
        ("max_turns = 2", GLAD, "max_turns"),
        ("max_tokens = 9000", Say(GLAD.text, usage=(8000, 1, 0)), "max_tokens"),
        ("", Fail(401), "error"),
    ],
)
def test_what_stops_it_stops_the_run_and_its_tool_is_not_tried_again(desk, server, limit, second, reason):
    desk.write({"tools.py": TOOLS.replace("@model_function", '@model_function(model="openai:small")')})
    desk.configure(limit)
    server.script = [call("moods", texts=["Yay", "Grr"]), second]
    assert (desk.steps()[-1].reason, desk.calls()) == (reason, ["moods"])
    assert [request["model"] for request in server.requests[:2]] == ["m", "small"]


def test_it_counts_in_a_loop_that_was_built_by_hand(server):
    @model_function
    async def mood(text: str) -> Literal["glad", "cross"]:
        """Says how the writer feels."""

    server.script = [call("mood", text="Yay"), GLAD, "Fine."] * 2
    for _ in range(2):
        loop = Loop(open_model("openai:m"), "Help.", [Tool(mood)])
        *_, stop = loop.run("Go.")
        assert (stop.output, stop.turns, loop.model.spent.input_tokens) == ("Fine.", 3, 300)
