"""Lessons on how to call a tool: the rule behind a repeated error, and arguments that were wrong."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from climber.domain.case import Case, strings_in
from climber.domain.label import LABEL
from climber.domain.run import Run, Step
from climber.proposals.briefs import case_of
from climber.proposals.builtin import forms
from climber.proposals.builtin.lessons import Lesson, Study, on_tool
from climber.proposals.builtin.requests import expected_calls, request_of, user_turns
from climber.proposals.builtin.wording import clean, has_identifier, parsed, quote, shown
from climber.proposals.guards.quotes import phrase, words
from climber.util.text import Json, as_text, counted

Arguments = dict[str, Json]

_PREFIX = re.compile(r"^(?:\w*(?:error|exception)\s*:\s*)+", re.IGNORECASE)
_PERSONAL = re.compile(r"birth|dob|name|address|phone|mail", re.IGNORECASE)
_LONGEST_PHRASE = 3  # words, in an example


@dataclass(frozen=True)
class _Rejection:
    run: Run
    arguments: Arguments
    error: str


@dataclass(frozen=True)
class _WrongValue:
    run: Run
    given: Json  # None where it was left out
    wanted: Json = None  # None where that is not known


def tool_error(study: Study) -> Iterator[Lesson]:
    rejections = list(_rejections(study))
    if not study.tool or not rejections:
        return
    tool, error = clean(study.tool, 80), _shared_error(rejections)
    fails = f"fails with {quote(error)}" if error else "fails"
    reason = f"{tool} {fails} in {counted(len(study.brief.failures), 'failed run')}."
    rejected = [rejection.arguments for rejection in rejections]
    accepted = [
        pair for pair in _right_calls(study, study.tool, study.brief.failures) if pair[1] not in rejected
    ]
    for key in dict.fromkeys(
        key for arguments in [*rejected, *(a for _, a in accepted)] for key in arguments
    ):
        wrong = [_WrongValue(r.run, r.arguments.get(key)) for r in rejections]
        is_named = 2 * sum(phrase(key) in phrase(_general_error(r)) for r in rejections) > len(rejections)
        for text in _rules(key, wrong, accepted, is_named=is_named):
            yield from on_tool(study.tool, key, text, f"Say how to give {clean(key, 80)} to {tool}", reason)
    if error:
        text = f"{tool} can fail with {quote(error)}, so check for that before you call it."
        yield from on_tool(study.tool, None, text, f"Warn of a repeated error of {tool}", reason)
    if any(_is_retried(rejection, study.tool) for rejection in rejections):
        retry = f"If {tool} fails, do not send the same arguments again: correct them, or ask the user."
        yield Lesson(None, retry, f"Say what to do when {tool} fails", reason)


def wrong_arguments(study: Study) -> Iterator[Lesson]:
    if not (name := study.tool):
        return
    tool, right = clean(name, 80), _right_calls(study, name, [])
    by_key: dict[str, list[_WrongValue]] = {}
    for run in study.brief.failures:
        for key, (wanted, given) in _differences(run, name).items():
            by_key.setdefault(key, []).append(_WrongValue(run, given, wanted))
    for key, wrong in sorted(by_key.items(), key=lambda item: -len(item[1])):
        reason = f"{tool} got the wrong {clean(key, 80)} in {counted(len(wrong), 'failed run')}."
        for text in _rules(key, wrong, right, is_named=True):
            yield from on_tool(name, key, text, f"Say how to give {clean(key, 80)} to {tool}", reason)
        if examples := study.examples([value.run for value in wrong]):
            text = " ".join(
                f"For {quote(request_of(value.run))}, {clean(key, 80)} is {shown(value.wanted)}."
                for value in wrong
                if any(value.run is run for run in examples)
            )
            yield from on_tool(
                name, key, text, f"Add corrected examples of {clean(key, 80)} for {tool}", reason
            )


def form_rule(study: Study, tool: str, key: str, wrong: list[Json]) -> str | None:
    """How the calls that went right write an argument, where that tells them from these values."""
    right = [arguments[key] for _, arguments in _right_calls(study, tool, []) if key in arguments]
    form = forms.form_of(right, wrong)
    return form and f"Write {clean(key, 80)} {form.words}."


def _rules(
    key: str, wrong: list[_WrongValue], calls: list[tuple[str, Arguments]], *, is_named: bool
) -> Iterator[str]:
    """`calls` were right, each in its case. `is_named` is whether this argument is known to be at fault."""
    name, given = clean(key, 80), [value.given for value in wrong if value.given is not None]
    right = list({(case, as_text(a[key])): a[key] for case, a in calls if a.get(key) is not None}.values())
    if 2 * len(given) < len(wrong):
        if is_named and right:
            always = all(key in arguments for _, arguments in calls)
            yield f"Always give {name}." if always else f"Give {name} whenever the user has said what it is."
        return
    if not right:
        if is_named and calls:
            yield f"Leave out {name}."
        return
    # A value with other digits is another thing, and not the same thing in another layout.
    layouts = all(v.wanted is None or _digits(v.wanted) == _digits(v.given) for v in wrong)
    if form := forms.form_of(right, given, layouts=layouts):
        yield f"Write {name} {form.words}{_example(key, wrong)}."
    if year := not _PERSONAL.search(key) and forms.shared_year(right, given):
        yield f"Unless the user names a year, {name} is in {year}{_example(key, wrong)}."
    if choices := is_named and not _PERSONAL.search(key) and forms.choices_of(right, given):
        yield f"Give {name} {forms.one_of(choices)}{_example(key, wrong)}."
    elif not form and (example := _example(key, wrong, shared=True)):
        yield f"Write {name} by its standard name{example}."


def _example(key: str, wrong: list[_WrongValue], *, shared: bool = False) -> str:
    """A user's short phrase, and the value that it gives. Unless that is a date or a time, two cases must
    have the very same, or it might be one customer's."""
    found = {
        (case_of(v.run), said, v.wanted) for v in wrong if isinstance(v.wanted, str) and (said := _said(v))
    }
    counts = Counter((said, wanted) for _, said, wanted in sorted(found))
    for (said, wanted), count in counts.most_common() if not _PERSONAL.search(key) else []:
        if (not shared and forms.is_date_or_time(wanted)) or (count > 1 and not has_identifier(wanted)):
            return f" ({quote(said)} is {quote(wanted)})" if len(wanted) <= 40 else ""
    return ""


def _said(value: _WrongValue) -> str | None:
    """The words in which the user gave the value."""
    text, given = " ".join(user_turns(value.run)), as_text(value.given)
    if phrase(value.wanted) in phrase(text):
        return None
    if day := re.fullmatch(r"\d{4}-\d\d-0?(\d+)", value.wanted):
        if ordinal := re.search(rf"\bthe {day[1]}(?:st|nd|rd|th)\b", text):
            return ordinal[0]
        if not re.search(r"\d", given):  # "tomorrow" is another date each day
            return None
    return given if 0 < len(words(given)) <= _LONGEST_PHRASE and phrase(given) in phrase(text) else None


def _rejections(study: Study) -> Iterator[_Rejection]:
    runs = {run.run_id: run for run in study.brief.failures}
    for finding in study.brief.findings:
        if finding.kind != LABEL and (run := runs.get(finding.run_id)):
            at = finding.position or 0
            step = next(_calls([*run.steps[at : at + 1], *run.steps], study.tool), None)
            yield _Rejection(run, _arguments(step) if step else {}, finding.detail)


def _right_calls(study: Study, tool: str, also: list[Run]) -> list[tuple[str, Arguments]]:
    """With the case of each: the calls that the tool took in passing runs and `also`, and those expected."""
    brief = study.brief
    taken = [
        (case_of(run), _arguments(step))
        for run in [*brief.passes, *also]
        for step in _calls(run.steps, tool)
        if not step.is_error
    ]
    sources: list[Run | Case] = [*brief.passes, *brief.failures, *brief.dev_cases]
    return taken + [
        (source.id if isinstance(source, Case) else case_of(source), wanted)
        for source in sources
        if isinstance(wanted := expected_calls(source).get(tool), dict)
    ]


def _shared_error(rejections: list[_Rejection]) -> str | None:
    """The commonest message that two cases got, and that names nothing of theirs."""
    errors = dict.fromkeys((case_of(rejection.run), _general_error(rejection)) for rejection in rejections)
    counts = Counter(error for _, error in errors if not has_identifier(error))
    return next((error for error, count in counts.most_common(1) if count > 1), None)


def _general_error(rejection: _Rejection) -> str:
    """The error's message, without the values of this one call."""
    error = parsed(rejection.error)
    while isinstance(error, dict) and (inner := error.get("error") or error.get("message")):
        error = inner
    text = as_text(error).strip()
    text = _PREFIX.sub("", text.rpartition("\n")[2] if "Traceback (most" in text else text)[:2000]
    for key, value in rejection.arguments.items():
        for written in (as_text(value), *strings_in(value)):
            if len(written) > 2 and written in text:
                text = re.sub(rf"(?<!\w){re.escape(written)}(?!\w)", f"[{key}]".replace("\\", "/"), text)
    return clean(text)


def _is_retried(rejection: _Rejection, tool: str) -> bool:
    return sum(_arguments(step) == rejection.arguments for step in _calls(rejection.run.steps, tool)) > 1


def _differences(run: Run, tool: str) -> dict[str, tuple[Json, Json]]:
    """The wanted and given values that differ, in the closest pair of an expected and an actual call."""
    calls = run.expected if isinstance(run.expected, list) else []
    wanted = [
        parsed(call.get("arguments")) for call in calls if isinstance(call, dict) and call.get("name") == tool
    ]
    given = [_arguments(step) for step in _calls(run.steps, tool)]
    options = [
        min(
            (
                {key: (value, call.get(key)) for key, value in one.items() if call.get(key) != value}
                for call in given
            ),
            key=len,
            default={},
        )
        for one in wanted
        if isinstance(one, dict)
    ]
    return min(filter(None, options), key=len, default={})


def _digits(value: Json) -> str:
    return re.sub(r"\D", "", as_text(value))


def _calls(steps: Iterable[Step], tool: str | None) -> Iterator[Step]:
    return (step for step in steps if step.kind == "tool" and step.name == tool)


def _arguments(step: Step) -> Arguments:
    arguments = parsed(step.input)
    return arguments if isinstance(arguments, dict) else {}
