"""The values that a brief shows to be right for each argument, and the wrong ones that were given."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date

from climber.domain.mistakes import MistakeKind, mistake_in
from climber.domain.run import Run, Step
from climber.proposals.briefs import Brief, case_of
from climber.proposals.builtin import forms
from climber.proposals.builtin.requests import expected_calls, turns_in, user_turns
from climber.proposals.builtin.wording import conversion, has_identifier, parsed
from climber.proposals.guards.quotes import phrase, words
from climber.util.text import Json, as_text

Arguments = dict[str, Json]

PERSONAL = re.compile(r"birth|dob|name|address|phone|mail", re.IGNORECASE)
LONGEST_PHRASE = 3  # words, in an example


@dataclass(frozen=True)
class WrongValue:
    run: Run
    tool: str
    key: str
    given: Json  # None where it was left out
    wanted: Json = None  # None where that is not known

    @property
    def mistake(self) -> MistakeKind | None:
        return mistake_in(self.run, self.wanted, self.given)


@dataclass(frozen=True)
class RightCall:
    case: str
    said: str  # by the user
    tool: str
    arguments: Arguments
    ran_on: date | None = None


def right_calls(brief: Brief, also: Iterable[Run] = ()) -> list[RightCall]:
    """The calls that a tool took in passing runs and `also`, and those that were expected."""

    def of_run(run: Run, tool: str, arguments: Arguments) -> RightCall:
        ran_on = run.started_at.date() if run.started_at else None
        return RightCall(case_of(run), " ".join(user_turns(run)), tool, arguments, ran_on)

    taken = [
        of_run(run, step.name, arguments_of(step))
        for run in [*brief.passes, *also]
        for step in run.steps
        if step.kind == "tool" and step.name and not step.is_error
    ]
    expected = [
        of_run(run, tool, wanted)
        for run in [*brief.passes, *brief.failures]
        for tool, wanted in expected_calls(run).items()
        if isinstance(wanted, dict)
    ]
    of_cases = [
        RightCall(case.id, " ".join(turns_in(case.input)), tool, wanted)
        for case in brief.dev_cases
        for tool, wanted in expected_calls(case).items()
        if isinstance(wanted, dict)
    ]
    return [*taken, *expected, *of_cases]


def wrong_values(run: Run) -> Iterator[WrongValue]:
    """For each expected tool, what differs in the closest pair of an expected and an actual call."""
    for tool in expected_calls(run):
        wanted = [
            parsed(call.get("arguments"))
            for call in run.expected
            if isinstance(call, dict) and call.get("name") == tool
        ]
        given = [arguments_of(step) for step in calls_to(tool, run.steps)]
        options = [
            min(
                (
                    [WrongValue(run, tool, k, call.get(k), v) for k, v in one.items() if call.get(k) != v]
                    for call in given
                ),
                key=len,
                default=[],
            )
            for one in wanted
            if isinstance(one, dict)
        ]
        yield from min(filter(None, options), key=len, default=[])


def example(wrong: list[WrongValue], *, shared: bool = False, days_alone: bool = True) -> str:
    """A user's short phrase, and the value that it gives. Unless that is a date or a time, two cases must
    have the very same, or it might be one customer's."""
    found = {
        (case_of(v.run), said, v.wanted)
        for v in wrong
        if isinstance(v.wanted, str) and not PERSONAL.search(v.key) and (said := _said(v, days_alone))
    }
    counts = Counter((said, wanted) for _, said, wanted in sorted(found))
    for (said, wanted), count in counts.most_common():
        if (not shared and forms.calendar_form(wanted)) or (count > 1 and not has_identifier(wanted)):
            return conversion(said, wanted) if len(wanted) <= 40 else ""
    return ""


def _said(value: WrongValue, days_alone: bool) -> str | None:
    """The words in which the user gave the value."""
    text, given = " ".join(user_turns(value.run)), as_text(value.given)
    if phrase(value.wanted) in phrase(text):
        return None
    if day := re.fullmatch(r"\d{4}-\d\d-0?(\d+)", value.wanted):
        if ordinal := re.search(rf"\bthe {day[1]}(?:st|nd|rd|th)\b", text):
            return ordinal[0] if days_alone else None
        if not re.search(r"\d", given):  # "tomorrow" is another date each day
            return None
    return given if 0 < len(words(given)) <= LONGEST_PHRASE and phrase(given) in phrase(text) else None


def calls_to(tool: str | None, steps: Iterable[Step]) -> Iterator[Step]:
    return (step for step in steps if step.kind == "tool" and step.name == tool)


def arguments_of(step: Step) -> Arguments:
    arguments = parsed(step.input)
    return arguments if isinstance(arguments, dict) else {}
