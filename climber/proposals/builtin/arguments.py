"""Lessons on how to call a tool: the rule behind a repeated error, and arguments that were wrong."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from climber.domain.case import strings_in
from climber.domain.label import LABEL
from climber.domain.mistakes import WRONG_ARGUMENTS, signature_of, was_told
from climber.domain.run import Run
from climber.proposals.briefs import case_of
from climber.proposals.builtin import forms
from climber.proposals.builtin.conventions import has_convention
from climber.proposals.builtin.lessons import Lesson, Study, on_tool
from climber.proposals.builtin.requests import request_of
from climber.proposals.builtin.values import (
    PERSONAL,
    Arguments,
    RightCall,
    WrongValue,
    arguments_of,
    calls_to,
    example,
    right_calls,
    wrong_values,
)
from climber.proposals.builtin.wording import (
    clean,
    conversion,
    has_identifier,
    no_copying,
    parsed,
    quote,
    shown,
)
from climber.proposals.guards.quotes import phrase
from climber.util.text import Json, as_text, counted, listed

_PREFIX = re.compile(r"^(?:\w*(?:error|exception)\s*:\s*)+", re.IGNORECASE)
# Every case may have been written for the same customer.
_OWNER = re.compile(r"(?i:user|customer|client|account|owner|login|passw|secret|token|(?:^|_)id$)|I[dD]$")
_LEAST_FOR_ONE_VALUE = 5  # cases


@dataclass(frozen=True)
class _Rejection:
    run: Run
    arguments: Arguments
    error: str


def tool_error(study: Study) -> Iterator[Lesson]:
    rejections = list(_rejections(study))
    if not study.tool or not rejections:
        return
    tool, error = clean(study.tool, 80), _shared_error(rejections)
    fails = f"fails with {quote(error)}" if error else "fails"
    reason = f"{tool} {fails} in {counted(len(study.brief.failures), 'failed run')}."
    rejected = [rejection.arguments for rejection in rejections]
    accepted = [
        c for c in _right_calls(study, study.tool, study.brief.failures) if c.arguments not in rejected
    ]
    for key in dict.fromkeys(
        key for arguments in [*rejected, *(call.arguments for call in accepted)] for key in arguments
    ):
        wrong = [WrongValue(r.run, study.tool, key, r.arguments.get(key)) for r in rejections]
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
    """Where a rule in the prompt covers the mistake, the same rule for one argument would only add length."""
    by_argument: dict[tuple[str, str], list[WrongValue]] = {}
    is_covered = has_convention(study)
    for value in _of_cluster(study):
        by_argument.setdefault((value.tool, value.key), []).append(value)
    for (name, key), wrong in sorted(by_argument.items(), key=lambda item: -len(item[1])):
        tool, right = clean(name, 80), _right_calls(study, name, [])
        reason = f"{tool} got the wrong {clean(key, 80)} in {counted(len(wrong), 'failed run')}."
        for text in [] if is_covered else _rules(key, wrong, right, is_named=True):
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


def _of_cluster(study: Study) -> list[WrongValue]:
    """A run may have other wrong arguments too, which other clusters are about."""
    signatures = study.brief.cluster.signatures
    wrong = [value for run in study.brief.failures for value in wrong_values(run)]
    shared = [v for v in wrong if (mistake := v.mistake) and signature_of(mistake) in signatures]
    own = [value for value in wrong if f"{WRONG_ARGUMENTS}:{value.tool}:{value.key}" in signatures]
    return [*shared, *own] or [value for value in wrong if value.tool == study.tool]


def form_rule(study: Study, tool: str, key: str, wrong: list[Json]) -> str | None:
    """How the calls that went right write an argument, where that tells them from these values."""
    right = [call.arguments[key] for call in _right_calls(study, tool, []) if key in call.arguments]
    form = forms.form_of(right, wrong)
    return form and f"Write {clean(key, 80)} {form.words}."


def _rules(key: str, wrong: list[WrongValue], calls: list[RightCall], *, is_named: bool) -> Iterator[str]:
    """`calls` were right. `is_named` is whether this argument is known to be at fault."""
    name, given = clean(key, 80), [value.given for value in wrong if value.given is not None]
    giving = {(c.case, as_text(c.arguments[key])): c for c in calls if c.arguments.get(key) is not None}
    right = [call.arguments[key] for call in giving.values()]
    if 2 * len(given) < len(wrong):
        if is_named and right:
            always = all(key in call.arguments for call in calls)
            yield f"Always give {name}." if always else f"Give {name} whenever the user has said what it is."
        return
    if not right:
        if is_named and calls:
            yield f"Leave out {name}."
        return
    if only := is_named and _only_value(key, given, list(giving.values())):
        yield f"Give {name} as {quote(only)}."
    # A value with other digits is another thing, and not the same thing in another layout.
    layouts = all(v.wanted is None or _digits(v.wanted) == _digits(v.given) for v in wrong)
    if form := forms.form_of(right, given, layouts=layouts):
        yield f"Write {name} {form.words}{example(wrong)}."
    if year := not PERSONAL.search(key) and forms.shared_year(right, given):
        yield f"Unless the user names a year, {name} is in {year}{example(wrong)}."
    if choices := is_named and not PERSONAL.search(key) and forms.choices_of(right, given):
        yield f"Give {name} {forms.one_of(choices)}{example(wrong)}."
    elif known := not (form or PERSONAL.search(key)) and _vocabulary(key, wrong, list(giving.values())):
        values = listed(list(map(quote, known)), "or") + _word_for(known, wrong)
        yield f"{no_copying(name)}. Give the closest standard value, such as {values}."
    elif not form and (shared := example(wrong, shared=True)):
        yield f"Write {name} by its standard name{shared}."
    lowered = any(isinstance(v.wanted, str) and v.given == v.wanted.lower() for v in wrong)
    if lowered and not form and all(isinstance(value, str) and value[:1].isupper() for value in right):
        yield f"Begin {name} with a capital letter."


def _only_value(key: str, given: list[Json], calls: list[RightCall]) -> str | None:
    """The one value that is ever right, where most of the wrong ones differ from it in more than case."""
    value = calls[0].arguments[key]
    if len(calls) < _LEAST_FOR_ONE_VALUE or any(call.arguments[key] != value for call in calls):
        return None
    if not (isinstance(value, str) and forms.is_label(value)) or PERSONAL.search(key) or _OWNER.search(key):
        return None
    is_said = all(phrase(value) in phrase(call.said) for call in calls)
    is_name = is_said or not (value.islower() or value.isupper())
    alike = sum(as_text(other).lower() == value.lower() for other in given)
    return None if is_name or 2 * alike >= len(given) else value


def _vocabulary(key: str, wrong: list[WrongValue], calls: list[RightCall]) -> list[str]:
    """The known part of a fixed set of values, the commonest first. There is one where the agent passes on
    the user's own words, and the right value is often one that the user never said."""
    values = [(call.arguments[key], call.said) for call in calls]
    if not (_echoes(wrong) and all(isinstance(v, str) and forms.is_label(v) for v, _ in values)):
        return []
    counts = Counter(value for value, _ in values)
    unsaid = [value for value, said in values if phrase(value) not in phrase(said)]
    # A value that users share is no one customer's. With none such, these may be the names of things.
    if len(unsaid) < max(2, len(values) / 3) or not 1 < len(counts) < len(values):
        return []
    known = (value for value in counts if counts[value] > 1 or value in unsaid)
    return sorted(known, key=lambda value: (-counts[value], value))[: forms.MOST_VALUES]


def _echoes(wrong: list[WrongValue]) -> list[WrongValue]:
    copied = [v for v in wrong if isinstance(v.given, str) and was_told(v.run, v.given, by=("user",))]
    return [v for v in copied if v.mistake is None and v.wanted and not was_told(v.run, v.wanted)]


def _word_for(known: list[str], wrong: list[WrongValue]) -> str:
    """An example of a user's word that stands for a known value. One word tells nothing of a customer."""
    found = [(known.index(v.wanted), v.given) for v in _echoes(wrong) if v.wanted in known]
    return next((conversion(word, known[at]) for at, word in sorted(found) if word.isalpha()), "")


def _rejections(study: Study) -> Iterator[_Rejection]:
    runs = {run.run_id: run for run in study.brief.failures}
    for finding in study.brief.findings:
        if finding.kind != LABEL and (run := runs.get(finding.run_id)):
            at = finding.position or 0
            step = next(calls_to(study.tool, [*run.steps[at : at + 1], *run.steps]), None)
            yield _Rejection(run, arguments_of(step) if step else {}, finding.detail)


def _right_calls(study: Study, tool: str, also: list[Run]) -> list[RightCall]:
    return [call for call in right_calls(study.brief, also) if call.tool == tool]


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
    return sum(arguments_of(step) == rejection.arguments for step in calls_to(tool, rejection.run.steps)) > 1


def _digits(value: Json) -> str:
    return re.sub(r"\D", "", as_text(value))
