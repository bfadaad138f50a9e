"""Tool calls that failed, went round in circles, or got no result."""

import re
from collections import Counter
from collections.abc import Iterator

from climber.analysis.detectors import objections, outages, weights
from climber.analysis.wording import finding, gist, mask
from climber.domain.case import strings_in
from climber.domain.finding import Finding
from climber.domain.run import Run, Step
from climber.domain.speakers import kept_calls
from climber.graders.answers import parsed
from climber.store.findings import GLIMPSE
from climber.util.text import Json

_REPEATS = 3

_UNKNOWN = re.compile(
    r"(?:unknown|no such|unrecognized|invalid) (?:tool|function)\b(?! (?:arg|input|param|call|use))|"
    r"is not a valid tool|no tool named|^tool \S+ (?:was |is )?(?:not found|does not exist|not available)",
    re.IGNORECASE,
)
_INVALID = re.compile(
    r"validation.?error|(?:invalid|missing|unexpected|unknown|required) (?:\w+ ){0,3}(?:argument|parameter)|"
    r"field required|required property|invalid (?:json|tool input)",
    re.IGNORECASE,
)
_HAS_FORM = re.compile(r"[\d/\\@]")  # ids, numbers, paths and addresses, which `mask` knows
_TYPES: dict[str, type | tuple[type, ...]] = {
    "string": str,
    "integer": (int, float),
    "number": (int, float),
    "boolean": bool,
    "array": list,
    "object": dict,
}


def tool_name(step: Step) -> str:
    return step.name or "an unnamed tool"


def errors(run: Run) -> Iterator[Finding]:
    """Tool errors, unknown tools and invalid arguments: at most one of them for each call."""
    schemas = _schemas(run.tools)
    calls = [(at, step) for at, step in enumerate(run.steps) if step.kind == "tool"]
    last_success = {step.name: at for at, step in calls if not step.is_error and step.output is not None}
    for at, step in calls:
        weight = weights.SURVIVED if last_success.get(step.name, -1) > at else weights.STRONG
        if step.is_error:
            yield from [] if objections.is_denied(step) else [_error(run, at, schemas, weight)]
        elif step.name in schemas and (problem := _argument_problem(step.input, schemas[step.name])):
            yield _invalid(run, at, problem, problem, weights.WEAK)


def _error(run: Run, at: int, schemas: dict[str, Json], weight: float) -> Finding:
    step = run.steps[at]
    tool, detail = tool_name(step), step.output or ""
    message = gist(detail)
    if outage := outages.recognize(run, message, detail, at, weight):
        return outage
    if _UNKNOWN.search(message[:GLIMPSE]) or (schemas and step.name and step.name not in schemas):
        title = f"Calls a tool that it does not have, such as {tool}"
        return finding(run, "unknown_tool", title, detail, at, tool=tool, weight=weight)
    if step.name in schemas and (problem := _argument_problem(step.input, schemas[step.name])):
        return _invalid(run, at, problem, detail or problem, weight)
    wording = mask(_without_values(message, step.input))
    kind = "invalid_arguments" if _INVALID.search(wording) else "tool_error"
    title = f"{tool} fails: {wording}" if wording else f"{tool} fails with no message"
    return finding(run, kind, title, detail, at, tool=tool, wording=wording, weight=weight)


def _without_values(message: str, arguments: str | None) -> str:
    """An error often quotes what it was given, and a name or a city has no form by which to mask it."""
    for value in sorted(set(strings_in(parsed(arguments))), key=lambda value: (-len(value), value)):
        if 3 < len(value) < len(message) / 2 and value in message and not _HAS_FORM.search(value):
            message = re.sub(rf"""(["'`]?)(?<![\w/@.-]){re.escape(value)}(?![\w/@-])\1""", "<text>", message)
    return message


def _invalid(run: Run, at: int, problem: str, detail: str, weight: float) -> Finding:
    tool = tool_name(run.steps[at])
    title = f"Invalid call to {tool}: {problem}"
    return finding(run, "invalid_arguments", title, detail, at, tool=tool, key=problem, weight=weight)


def _schemas(tools: list[Json]) -> dict[str, Json]:
    functions = (tool.get("function", tool) for tool in tools if isinstance(tool, dict))
    return {
        function["name"]: function.get("parameters")
        for function in functions
        if isinstance(function, dict) and isinstance(function.get("name"), str)
    }


def _argument_problem(text: str | None, schema: Json) -> str | None:
    """The first way in which arguments break the top level of their JSON Schema."""
    if text is None or not isinstance(schema, dict):
        return None
    arguments = parsed(text or "{}")
    if not isinstance(arguments, dict):
        return "the arguments are not a JSON object"
    required, properties = schema.get("required"), schema.get("properties")
    for name in required if isinstance(required, list) else []:
        if str(name) not in arguments:
            return f"{name} is missing"
    for name, rule in properties.items() if isinstance(properties, dict) else []:
        if arguments.get(name) is None or not isinstance(rule, dict):
            continue
        if not isinstance(arguments[name], _TYPES.get(str(rule.get("type")), object)):
            return f"{name} is not of type {rule['type']}"
        if isinstance(rule.get("enum"), list) and arguments[name] not in rule["enum"]:
            return f"{name} is not one of the allowed values"
    return None


def repeats(run: Run) -> Iterator[Finding]:
    """The same call with the same result, again and again. Polling that makes progress is not that."""
    seen: Counter[tuple[str | None, ...]] = Counter()
    for at, is_advice in kept_calls(run.steps):
        step = run.steps[at]
        adviser = step.agent if is_advice else None  # Each looks things up for itself.
        seen[call := (adviser, step.name, step.input, (step.output or "")[:GLIMPSE])] += 1
        if seen[call] == _REPEATS:
            tool = tool_name(step)
            title = f"Repeats a call and gets the same result, as with {tool}"
            detail = f"{tool} was called {_REPEATS} or more times with {step.input or 'no arguments'}"
            # Where the call fails each time, its error says more.
            weight = weights.WEAK if step.is_error else weights.PLAIN
            yield finding(run, "repeated_call", title, detail, at, tool=tool, weight=weight)


def missing_results(run: Run) -> Iterator[Finding]:
    """Calls with no result. Many agents end by calling a tool, and some traces record no results."""
    calls = [(at, step) for at, step in enumerate(run.steps) if step.kind == "tool"]
    if all(step.output is None for _, step in calls):
        return
    for at, step in calls:
        if step.output is None and not step.is_error and any(s.kind == "model" for s in run.steps[at:]):
            tool = tool_name(step)
            title = f"A tool call gets no result, as with {tool}"
            yield finding(run, "no_result", title, f"The call to {tool} got no result.", at, tool=tool)
