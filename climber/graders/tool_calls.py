"""Expected against actual calls: any order, no extra calls, and the listed arguments must match."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from climber.domain.messages import to_steps
from climber.domain.speakers import kept_calls
from climber.errors import OutageError
from climber.graders.answers import equal, parsed, shown
from climber.util.text import Json

_Call = tuple[str, Json]


def grade(request: dict[str, Json]) -> tuple[float, str]:
    """With `read_only`, only the calls that changed something count."""
    ignored = request.get("read_only") or ()
    expected = [_call(call) for call in request["expected"] if not is_listed(call["name"], ignored)]
    made = [(call, is_advice) for call, is_advice in _actual(request) if not is_listed(call[0], ignored)]
    actual = [call for call, is_advice in made if not is_advice]
    # An adviser's look-up is never extra. It meets an expectation only if no other call can.
    advice = [call for call, is_advice in made if is_advice]
    partner = _pair(expected, actual + advice, _pair(expected, actual, {}))
    extra = [call for n, call in enumerate(actual) if n not in partner]
    lines = []
    for name, arguments in (call for n, call in enumerate(expected) if n not in partner.values()):
        near = next((call for call in extra if call[0] == name), None)
        if near is None:
            lines.append(f"expected a call to {name}")
        else:
            extra.remove(near)
            lines += [f"{name}: {line}" for line in _mismatches(arguments, near[1])]
    lines += [f"unexpected call to {name}" for name, _ in extra]
    return float(not lines), "\n".join(lines)


def is_listed(tool: str, patterns: Collection[str]) -> bool:
    return any(tool == pattern or fnmatchcase(tool, pattern) for pattern in patterns)


def check(expected: Json) -> str | None:
    if _is_calls(expected) and all(isinstance(_call(call)[1], dict) for call in expected):
        return None
    return 'should be a list of calls, such as [{"name": "refund", "arguments": {"order": "A1"}}]'


def _actual(request: dict[str, Json]) -> list[tuple[_Call, bool]]:
    """The calls in the messages or, for an agent that gives none, in its output. An adviser's have True."""
    if request.get("messages"):
        steps = to_steps(request["messages"])
        return [
            ((steps[at].name or "", parsed(steps[at].input or "{}")), is_advice)
            for at, is_advice in kept_calls(steps)
            if request.get("read_only") is None or not steps[at].is_error
        ]
    if _is_calls(output := parsed(request["output"])):
        return [(_call(call), False) for call in output]
    if request.get("messages") is None:
        raise OutageError(
            'the tool_calls grader needs "messages" in the agent\'s reply; see docs/protocols.md'
        )
    return []


def _is_calls(value: Json) -> bool:
    return isinstance(value, list) and all(
        isinstance(c, dict) and isinstance(c.get("name"), str) for c in value
    )


def _call(call: dict[str, Json]) -> _Call:
    return call["name"], parsed(call.get("arguments") or {})


def _mismatches(wanted: dict[str, Json], given: Json) -> list[str]:
    if not isinstance(given, dict):
        return [f"the arguments are not a JSON object: {shown(given)}"] if wanted else []
    return [
        f"argument {name} should be {shown(value)}, got {shown(given[name]) if name in given else 'nothing'}"
        for name, value in wanted.items()
        if name not in given or not equal(value, given[name])
    ]


def _pair(expected: list[_Call], actual: list[_Call], start: dict[int, int]) -> dict[int, int]:
    """A largest matching, by augmenting paths: a loose expectation must not take a strict one's call."""
    fits = [
        [n for n, call in enumerate(actual) if call[0] == name and not _mismatches(arguments, call[1])]
        for name, arguments in expected
    ]
    partner = dict(start)

    def place(wanted: int, tried: set[int]) -> bool:
        for call in fits[wanted]:
            if call not in tried:
                tried.add(call)
                if call not in partner or place(partner[call], tried):
                    partner[call] = wanted
                    return True
        return False

    for wanted in range(len(expected)):
        if wanted not in start.values():
            place(wanted, set())
    return partner
