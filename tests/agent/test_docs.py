"""Runs the examples in the pages on harnesses."""

import re
import tomllib
from pathlib import Path

import climber.agent
from climber.agent.settings import RunSettings
from climber.config import Settings
from tests.model_server import Say, call, say_json

PAGE, SHAPES, PARTS = (
    (Path(__file__).parents[2] / f"docs/{name}.md").read_text() for name in ("harness", "shapes", "parts")
)


def blocks(language, page=PAGE):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def test_the_python_examples_run(desk, server, capsys):
    tools, hooks, from_a_folder, by_hand = blocks("python")
    desk.write({"tools.py": tools, "hooks.py": hooks})
    desk.folder.rename("harness")
    orders = Say(calls=[("find_order", {"order_id": order}) for order in ("A1", "S1", "B9")])
    server.script = [orders, "Soon.", call("refund", order_id="A1"), "Done.", "A1 is refunded."]
    exec(from_a_folder, {})
    exec(by_hand, {})
    assert capsys.readouterr().out.splitlines() == [
        "find_order on its way",
        "find_order Not run: Staff orders are private.",
        "find_order Error: There is no order B9. Ask the customer to check the id.",
        "done Soon.",
        "done A1 is refunded.",
    ]


def test_the_settings_are_valid_and_every_public_name_is_there():
    own, project = map(tomllib.loads, blocks("toml"))
    assert RunSettings.model_validate(own).verify.attempts == 3
    assert Settings.model_validate(project).agent.harness == "harness"
    names = [*climber.agent.__all__, *RunSettings.model_fields]
    assert [name for name in names if not re.search(rf"\b{name}\b", PAGE)] == []


def test_the_shapes_and_parts_load_as_written(desk, server):
    desk.cli("init", "--harness")
    desk.folder = desk.root / "harness"
    for block in blocks("toml", SHAPES + PARTS):
        if block.startswith("# harness.toml"):
            desk.configure(block)
            if "shape" in block:
                desk.cli("prompts", "harness")
            climber.agent.Harness(desk.folder)
    desk.write({"tools.py": blocks("python", PARTS)[0]})
    server.script = [call("mood", message="Grr"), say_json(result="angry"), "Oh."]
    assert desk.results() == ["angry"]
