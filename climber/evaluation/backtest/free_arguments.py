"""Finds the arguments that the model picks freely, such as a title or a colour, by asking the base again.

A reply that differs from the record only in one of those has taken the same action. Without this, such steps
would fail on both sides, and hide whatever else happens there.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from climber.domain.case import Case
from climber.domain.mistakes import DATE
from climber.domain.run import Step
from climber.domain.step_index import fields_of, plain
from climber.evaluation.backtest.recordings import Recording, expected_calls
from climber.evaluation.backtest.selection import step_case
from climber.evaluation.backtest.turns import differences

# Most tools have no such argument, which the first few replies show.
_FIRST_STEPS, _MOST_STEPS = 3, 10
_FREE_FROM = 4  # differences in those. A fault that shows one time in seven does that once in 25
_MOST_TOOLS = 10

# Asks the base at each case's step, and gives its calls. It gives none once the budget is spent.
AskBase = Callable[[list[Case]], list[list[Step]]]


def find_free_arguments(dev: Sequence[Recording], ask: AskBase) -> dict[str, set[str]]:
    """By tool."""
    steps, differing = _steps_by_tool(dev), Counter[tuple[str, str]]()
    tools = sorted(steps, key=lambda tool: (-len(steps[tool]), tool))[:_MOST_TOOLS]
    for part in (slice(_FIRST_STEPS), slice(_FIRST_STEPS, _MOST_STEPS)):
        asked = [step for tool in tools for step in steps[tool][part]]
        replies = ask([step_case(recording, position) for recording, position, _ in asked])
        for (recording, _, recorded), calls in zip(asked, replies, strict=True):
            if call := next((call for call in calls if call.name == recorded.name), None):
                paths = {*differences(recorded, call, recording.told)} & _chosen(recording, recorded)
                differing.update((str(call.name), path) for path in paths)
        tools = [tool for tool in tools if any(tool == name for name, _ in differing)]
    free = defaultdict(set)
    for (tool, path), count in differing.items():
        if count >= _FREE_FROM:
            free[tool].add(path)
    return dict(free)


def _steps_by_tool(dev: Sequence[Recording]) -> dict[str, list[tuple[Recording, int, Step]]]:
    """The calls that went well, to each tool that has a chosen argument whose value varies."""
    steps, values = defaultdict(list), defaultdict(set)
    for recording in dev:
        for turn in recording.sound:
            for call in turn.calls[:1]:
                if paths := _chosen(recording, call):
                    steps[str(call.name)].append((recording, turn.position, call))
                    for path in paths:
                        values[str(call.name), path].add(str(fields_of(call.input)[path]))
    varying = {tool for (tool, _), seen in values.items() if len(seen) > 1}
    return {tool: own for tool, own in steps.items() if tool in varying and len(own) >= _FREE_FROM}


def _chosen(recording: Recording, call: Step) -> set[str]:
    """The arguments that it did not copy from the conversation. A call's only argument is its decision, such
    as a label, however often the model wavers. So is any argument of a call that is expected, and a date."""
    given, expected = fields_of(call.input), expected_calls(recording.run) or []
    if len(given) < 2 or any(wanted["name"] == call.name for wanted in expected):
        return set()
    return {
        path
        for path, values in given.items()
        if any(plain(value) not in recording.told and not re.match(DATE, str(value)) for value in values)
    }
