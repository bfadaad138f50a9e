"""Lists the public surface of whichever Climber is imported, one fact a line."""

import dataclasses
import importlib
import inspect
import sys
from pathlib import Path
from unittest import mock

import click
import uvicorn

from climber.agent.settings import RunSettings
from climber.cli import main
from climber.config import Settings
from tests.commands import cli, git
from tests.model_server import ModelServer, call
from tests.promises import released

RELEASED = Path(__file__).with_name("surface.txt")
# Ends a fact about what a caller must give. To drop such a fact is no break, and to add one is.
REQUIRED = " is required"


def declared():
    """Commands, settings and Python names."""
    facts = set(commands(main, "climber"))
    for file, model in (("climber.toml", Settings), ("harness.toml", RunSettings)):
        schema = model.model_json_schema()
        facts.update(settings(schema, schema["$defs"], f"setting {file}"))
    for name in ("climber", "climber.agent", "climber.project"):
        module = importlib.import_module(name)
        for exported in module.__all__:
            facts.update(python_names(getattr(module, exported), f"python {name}.{exported}"))
    opened = importlib.import_module("climber").open(RELEASED.parent)
    return facts | {f"python climber.open().{name}" for name in vars(opened) if not name.startswith("_")}


def commands(command, path):
    yield f"command {path}"
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    for parameter in command.params:
        if parameter in arguments:
            names, many = [f"argument-{arguments.index(parameter) + 1}"], parameter.nargs == -1
        else:
            names, many = [*parameter.opts, *parameter.secondary_opts], parameter.multiple
        for name in (f"command {path} {name}" for name in names):
            yield name
            yield f"{name} takes {'no' if getattr(parameter, 'is_flag', False) else 'a'} value"
            yield from [f"{name} repeats"] * many + [name + REQUIRED] * parameter.required
            yield from (f"{name} = {choice}" for choice in getattr(parameter.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def settings(schema, definitions, path):
    yield path
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    yield from (f"{path} = {choice}" for choice in schema.get("enum", [schema.get("const")]) if choice)
    yield from (f"{path} {name}{REQUIRED}" for name in schema.get("required", ()))
    for option in schema.get("anyOf", ()):
        yield from settings(option, definitions, path)
    for name, inner in schema.get("properties", {}).items():
        yield from settings(inner, definitions, f"{path} {name}")
    if isinstance(inner := schema.get("additionalProperties"), dict):
        yield from settings(inner, definitions, f"{path} NAME")


def python_names(thing, path):
    yield path
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        yield from parameters(thing, path)
    elif inspect.isclass(thing):
        if not issubclass(thing, Exception):
            yield from parameters(thing, path)
        fields = (
            [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
        )
        for name in {*fields, *dir(thing)} - set(dir(Exception)):
            if not name.startswith("_"):
                member = getattr(thing, name, None)
                yield from python_names(None if inspect.isclass(member) else member, f"{path}.{name}")


def parameters(function, path):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        is_rest = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        name = f"{path} {parameter.kind.name.lower() if is_rest else parameter.name}"
        yield name
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{name} is at {place}"
        if parameter.default is parameter.empty and not is_rest:
            yield name + REQUIRED


def keys(value, path):
    yield path
    if isinstance(value, dict) and not path.endswith(".unnamed"):  # Its keys are the user's folders.
        for key, item in value.items():
            yield from keys(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from keys(item, f"{path}[]")


def printed(folder):
    """The views, the routes, and the JSON keys of every command, on what the release stored."""
    root, kept = released.unpack("gate", folder)
    released.make_recent(root)
    facts = set()

    def ask(label, *args, place=root, **options):
        document = cli(place, *label.split(), *args, "--json", **options).json
        facts.update(keys(document, f"json {label}: "))
        return document

    for view, columns in released.view_columns(root).items():
        facts.update(f"view {view} {name} {kind}" for name, kind in columns.items())
    winner = ask("nightly")["winner"]["id"]
    for label in ("doctor", "status", "candidates", "review", "cases", "cases --holdout", "cases check"):
        ask(label)
    ask("label", "t7", "--fail", "--note", "It is curt.")
    for label in ("labels", "runs", "rules"):
        ask(label)
    ask("review --html", folder / "packet.html")
    [gated] = cli(root, "sql", "SELECT min(case_id) AS id FROM cases WHERE split = 'holdout'", "--json").json
    ask("review --case", gated["id"])
    ask("sql", "SELECT 1 AS one")
    ask("export", "runs", folder / "runs.csv")
    [cluster] = (c["id"] for c in ask("analyze")["clusters"] if c["tool"] and c["state"] != "muted")
    ask("clusters")
    facts.update(keys(cli(root, "clusters", cluster, "--json").json, "json clusters ID: "))
    ask("propose", cluster)
    ask("cases draft", cluster, "--to", folder / "drafts.jsonl")
    (folder / "drafts.jsonl").write_text('{"id": "new", "input": "apples anew", "expected": "ok"}\n')
    ask("approve", winner, "--yes")
    ask("rollback", winner, "--yes")
    git(root, "switch", "-q", "-c", "terse")
    (root / "prompt.md").write_text((root / "prompt.md").read_text() + "be terse\n")
    git(root, "commit", "-qam", "Be terse")
    git(root, "switch", "-q", "main")
    ask("evaluate --check", "terse", "--budget", 20)
    terse = ask("evaluate", "terse", "--budget", 20)["winner"]["id"]
    ask("reject", terse, "--reason", "No.")
    ask("reopen", terse, "--reason", "It may yet help.")
    ask("cases accept", folder / "drafts.jsonl")
    (folder / "traces.jsonl").write_text('{"id": "a", "messages": [{"role": "user", "content": "Hi"}]}\n{\n')
    ask("ingest", folder / "traces.jsonl", code=3)
    ask("forget", "a")
    ask("gc")
    git(root, "clone", "-q", "--bare", "--single-branch", ".", folder / "remote.git")
    git(root, "remote", "add", "origin", folder / "remote.git")
    ask("sync")

    def list_routes(server, sockets):
        for route in server.config.app.routes:
            facts.update(f"route {method} {route.path}" for method in route.methods or ["GET"])

    with mock.patch.object(uvicorn.Server, "run", list_routes):
        ask("serve", "--otlp", "--port", 0)
    ask("init --harness", place=kept)
    script = [call("find_order", order_id="A1"), "It is on its way."]
    with ModelServer(script) as server, mock.patch.object(sys, "path", list(sys.path)):
        env = server.variables | {"OPENAI_API_KEY": None}
        run = ask("run", "harness", "Where is A1?", "--model", "openai:m", place=kept, env=env)
        ask("replay", run["id"], place=kept)
    return facts


def printed_by_demo(folder):
    return set(keys(cli(folder, "demo", "--seed", 1, "--budget", 600, "--json").json, "json demo: "))
