"""Expected against actual tool calls."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from climber.analysis.detectors import weights
from climber.analysis.detectors.tools import tool_name
from climber.analysis.wording import finding, last_reply
from climber.domain.case import strings_in
from climber.domain.finding import Finding
from climber.domain.mistakes import TITLES, WRONG_ARGUMENTS, mistake_in
from climber.domain.run import Run
from climber.domain.step_index import is_read_only
from climber.graders.answers import parsed, shown
from climber.util.text import Json, as_text, counted

# How the tool_calls grader words its feedback, and how other graders name a missing call.
_NOT_CALLED = re.compile(r"(?:did not|didn.t|never|failed to) call(?:ed)? ([\w.-]*\w)")
_GRADED = re.compile(
    r"^(?:(?:expected a|unexpected) call to |\S+: (?:argument|the arguments) )", re.MULTILINE
)

_SHORTEST_VALUE = 3  # characters; a shorter one turns up anywhere
_NOT_NEWS = ("system", "model", "grade")  # steps that give the agent no value of this case


class _Call(NamedTuple):
    position: int | None
    name: str
    arguments: dict[str, Json]
    failed: bool


def expects_calls(run: Run) -> bool:
    return _listed(run.expected) is not None and (
        # A list of records that happen to have names is an answer, not a list of calls.
        all(len(call) == 1 or "arguments" in call for call in run.expected) or _graded(run)
    )


def restates(run: Run, line: str) -> bool:
    """Whether a line of feedback only says what `mismatches` finds for itself."""
    named = _NOT_CALLED.search(line)
    return bool(_GRADED.match(line) or (named and any(call["name"] == named[1] for call in run.expected)))


def _graded(run: Run) -> bool:
    return run.outcome == "fail" and _GRADED.search(run.feedback or "") is not None


def _listed(value: Json) -> list[_Call] | None:
    if isinstance(value, list) and all(isinstance(c, dict) and isinstance(c.get("name"), str) for c in value):
        return [_Call(None, call["name"], _arguments(call.get("arguments")), False) for call in value]
    return None


def mismatches(run: Run) -> Iterator[Finding]:
    """Missing calls, extra calls and wrong arguments. Clustering learns which of them matter."""
    if not expects_calls(run):
        return
    graded = _graded(run)
    scale = weights.GRADED if graded else weights.PLAIN
    calls = [
        _Call(at, tool_name(step), _arguments(step.input), step.is_error)
        for at, step in enumerate(run.steps)
        if step.kind == "tool"
    ]
    calls = calls or _listed(parsed(run.output)) or []  # some agents answer with their calls
    expected = _listed(run.expected) or []
    partners, extra = _pair(expected, calls)

    def counts(name: str) -> bool:
        """The grader names each tool that it faults. It may have been told to ignore the others."""
        return not graded or name in (run.feedback or "")

    extra = [call for call in extra if counts(call.name)]
    missing = [n for n, wanted in enumerate(expected) if n not in partners and counts(wanted.name)]
    # Where one call stands in for the one expected, that is a single fault, filed under the expected tool.
    instead = extra.pop() if len(missing) == len(calls) == len(extra) == 1 else None
    for number in missing:
        name, arguments = expected[number].name, expected[number].arguments
        title = f"Does not call {name} when it should"
        detail = f"Expected a call to {name}" + (f" with {as_text(arguments)}" if arguments else "")
        if made := sum(call.name == name for call in calls):
            title = f"Leaves out an expected call to {name}"
            detail += f", besides the {counted(made, 'call')} to it that the run has"
        detail += f", but {instead.name} was called." if instead else "."
        at = instead.position if instead else _due(run, expected[number], number, partners)
        yield finding(run, "missing_call", title, detail, at, tool=name, weight=scale)
    for number, call in partners.items():
        wanted = expected[number]
        for key in _differences(wanted, call) if counts(call.name) else []:
            given = shown(call.arguments[key]) if key in call.arguments else "left out"
            detail = f"{call.name}: {key} should be {shown(wanted.arguments[key])}, but was {given}."
            # Whether a read among other calls matters is weighed for each tool.
            is_aside = not graded and len(calls) > 1 and is_read_only(call.name)
            mistake = None if is_aside else mistake_in(run, wanted.arguments[key], call.arguments.get(key))
            title = TITLES[mistake] if mistake else f"Calls {call.name} with the wrong {key}"
            tool = None if mistake else call.name
            yield finding(
                run,
                WRONG_ARGUMENTS,
                title,
                detail,
                call.position,
                tool=tool,
                key=mistake or key,
                weight=scale,
            )
    for call in extra:
        if graded or not call.failed:  # a call that failed changed nothing
            title = f"Calls {call.name} when it should not"
            detail = f"Unexpected call to {call.name} with {shown(call.arguments)}."
            yield finding(run, "extra_call", title, detail, call.position, tool=call.name, weight=0.9 * scale)


def _due(run: Run, wanted: _Call, number: int, partners: dict[int, _Call]) -> int | None:
    """The first turn at which a missing call could have come: after the calls that are expected before it,
    and once the run has met its values. It is no later than the call that is expected next."""
    made = {n: call.position for n, call in partners.items() if call.position is not None}
    ready = max((at for n, at in made.items() if n < number), default=-1)
    following = min((at for n, at in made.items() if n > number and at > ready), default=len(run.steps))
    told = [(at, step) for at, step in enumerate(run.steps) if step.kind not in _NOT_NEWS]
    for value in strings_in(wanted.arguments):
        if len(value) >= _SHORTEST_VALUE:
            met = [(s.kind != "tool", at) for at, s in told if value in f"{s.input or ''} {s.output or ''}"]
            ready = max(ready, min(met, default=(True, -1))[1])  # An agent looks a thing up before it acts.
    turns = [at for at, step in enumerate(run.steps[:following]) if step.kind == "model"]
    return next((at for at in turns if at > ready), turns[-1] if turns else last_reply(run))


def _pair(expected: list[_Call], calls: list[_Call]) -> tuple[dict[int, _Call], list[_Call]]:
    """Gives each expected call, by its number, the closest of its name. The calls left over are extra."""
    options = sorted(
        (len(_differences(wanted, call)), call.failed, -len(wanted.arguments), number, at)
        for number, wanted in enumerate(expected)
        for at, call in enumerate(calls)
        if call.name == wanted.name
    )
    partners, unused = {}, dict(enumerate(calls))
    for *_, number, at in options:
        if number not in partners and at in unused:
            partners[number] = unused.pop(at)
    return partners, list(unused.values())


def _differences(wanted: _Call, call: _Call) -> list[str]:
    return [key for key, value in wanted.arguments.items() if call.arguments.get(key, ...) != value]


def _arguments(value: Json) -> dict[str, Json]:
    arguments = parsed(value)
    return arguments if isinstance(arguments, dict) else {}
