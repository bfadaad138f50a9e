"""Tool definitions: those that a run recorded, as another version of the files would have them."""

from collections.abc import Callable, Iterable, Sequence

from climber.domain.run import Run
from climber.models.protocol import ToolCall, ToolSpec
from climber.util.text import Json, as_text
from climber.util.values import as_dict, first

ToolFields = dict[str, Json]  # name, description and parameters
# Takes a description and the names that lead to it. Gives None where it holds no editable text.
Redescribe = Callable[[str, tuple[str, ...]], str | None]

_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


def recorded_tools(tools: Sequence[Json]) -> dict[str, ToolFields]:
    """A tool that the provider runs, such as a web search, has no name to be called by, and is left out."""
    found: dict[str, ToolFields] = {}
    for tool in map(as_dict, tools):
        fields = as_dict(tool.get("function")) or tool
        if isinstance(name := fields.get("name"), str) and name:
            schema = as_dict(first(fields, "parameters", "input_schema", "inputSchema"))
            described = fields.get("description") or ""
            found.setdefault(name, {"name": name, "description": described, "parameters": schema})
    return found


def inferred_tools(runs: Iterable[Run]) -> dict[str | None, dict[str, ToolFields]]:
    """For each agent, the tools that runs without definitions called, with the arguments that they gave."""
    seen: dict[str | None, dict[str, dict[str, set[str]]]] = {}
    for run in (run for run in runs if not run.tools):
        for step in (step.original() for step in run.steps):
            if step.kind == "tool" and step.name:
                arguments = seen.setdefault(run.agent, {}).setdefault(step.name, {})
                for name, value in ToolCall("", "", step.input or "").readable.items():
                    arguments.setdefault(name, set()).add(_TYPES.get(type(value), "null"))
    return {
        agent: {name: _inferred(name, tools[name]) for name in sorted(tools)} for agent, tools in seen.items()
    }


def _inferred(name: str, arguments: dict[str, set[str]]) -> ToolFields:
    properties: dict[str, Json] = {}
    for argument, types in sorted(arguments.items()):
        properties[argument] = {"type": min(types)} if len(types) == 1 and types != {"null"} else {}
        properties[argument] |= {"items": {}} if types == {"array"} else {}  # OpenAI insists on it
    return {"name": name, "description": "", "parameters": {"type": "object", "properties": properties}}


def edited(
    recorded: Json, known: list[Json], wanted: Json, rewrite: Redescribe, about: tuple[str, ...]
) -> Json:
    """A recorded definition, or a part of it, as a file now has it.

    `known` is that part in the base's file and in earlier ones. What none of them has was added by the
    agent's code, and stays.
    """
    if isinstance(recorded, dict) and isinstance(wanted, dict):
        known = [one for one in known if isinstance(one, dict)]
        merged: dict[str, Json] = {}
        for key in dict.fromkeys([*recorded, *wanted]):
            before, inside = [one[key] for one in known if key in one], (*about, key)
            if key not in wanted:
                merged |= {} if before else {key: described(recorded[key], rewrite, inside)}
            elif key in recorded:
                merged[key] = edited(recorded[key], before, wanted[key], rewrite, inside)
            elif len(before) < len(known) or about[-1] == "properties" or key == "description":
                merged[key] = wanted[key]  # otherwise the code takes it out
        return merged
    if recorded in known:
        return wanted
    if isinstance(recorded, str) and isinstance(wanted, str):
        rewritten = rewrite(recorded, about)
        return wanted if rewritten is None else rewritten
    return recorded if known[:1] == [wanted] else wanted


def described(recorded: Json, rewrite: Redescribe, about: tuple[str, ...]) -> Json:
    """A definition that no file holds whole, with the editable text in its descriptions replaced."""
    if isinstance(recorded, dict):
        return {key: described(value, rewrite, (*about, key)) for key, value in recorded.items()}
    if isinstance(recorded, list):
        return [described(value, rewrite, about) for value in recorded]
    if isinstance(recorded, str) and about[-1] == "description":
        rewritten = rewrite(recorded, about)
        return recorded if rewritten is None else rewritten
    return recorded


def spec(tool: ToolFields) -> ToolSpec:
    schema = tool.get("parameters") or {"properties": {}}
    schema = schema if "type" in schema else {"type": "object", **schema}
    return ToolSpec(tool["name"], as_text(tool.get("description") or ""), schema)
