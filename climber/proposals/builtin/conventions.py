"""Lessons for the prompt on a mistake that spans tools: how dates, times, numbers and names are written."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from typing import NamedTuple

from climber.domain.mistakes import (
    MistakeKind,
    is_qualified,
    is_shortened,
    number_in,
    signature_of,
    truth_in,
)
from climber.proposals.briefs import case_of
from climber.proposals.builtin import forms, today
from climber.proposals.builtin.lessons import Lesson, Study
from climber.proposals.builtin.values import (
    LONGEST_PHRASE,
    PERSONAL,
    RightCall,
    WrongValue,
    example,
    right_calls,
    wrong_values,
)
from climber.proposals.builtin.wording import clean, conversion, has_identifier, no_copying
from climber.proposals.guards.placeholders import placeholders
from climber.proposals.guards.quotes import phrase
from climber.util.text import Json, as_text, counted, listed

_MOST_NAMED = 6  # arguments in one sentence
_MOST_EXCEPTIONS = 0.1  # the share of right names that may break a rule, since labels have errors
_NAMES_A_DATE = re.compile(r"date|day\b", re.IGNORECASE)
_NAMES_A_TIME = re.compile(r"time(?!out|_?zone)", re.IGNORECASE)
_NAMES_A_CITY = re.compile(r"(?<![a-z])(?:city|town)", re.IGNORECASE)
_GIVES_TODAY = re.compile(r"\b(?:today|current (?:date|time)|the date is|it is now)\b[^.\n]{0,40}\d", re.I)
_DATE_PLACEHOLDER = re.compile(r"(?<![a-z])(?:today|now|current_?date|date(?:time)?)(?![a-z])", re.IGNORECASE)
_GOES_STALE = (
    "The date is the one that the cases imply, and is fixed, so it is wrong on any other day. In production, "
    "have your code put the current date in its place."
)
_NEEDS_CLOCK = (
    "The right dates depend on the day of each run, and the prompt does not give it. No fixed text can, so "
    "have your code put the current date in the prompt."
)
_SCHEMA_TYPES = {
    "string": 'a string, put the value in quotes, even a number, such as "2"',
    **dict.fromkeys(("integer", "number"), "a number, write it in digits, with no quotes"),
    "boolean": "a boolean, write true or false, with no quotes",
    "array": "an array, give a JSON array, even of one item",
    "object": "an object, give a JSON object, and not a string that holds one",
}


class _Sentence(NamedTuple):
    rule: str
    example: str = ""
    reason: str = ""
    risk: str | None = None
    month: date | None = None  # a day of the month that it takes to be the current one


def conventions(study: Study) -> Iterator[Lesson]:
    """One edit, with each sentence on the cluster's mistake that has not been said yet."""
    for title, wrong, taught in _taught(study):
        if new := [each for each in taught if study.is_unsaid(each.rule)]:
            keys = listed(_names(value.key for value in wrong)[:_MOST_NAMED])
            runs = counted(len({value.run.run_id for value in wrong}), "failed run")
            yield Lesson(
                None,
                " ".join(f"{each.rule}{each.example}." for each in new),
                title,
                " ".join(filter(None, [f"The agent got {keys} wrong in {runs}.", *(e.reason for e in new)])),
                risks=tuple(dict.fromkeys(each.risk for each in new if each.risk)),
            )


def has_convention(study: Study) -> bool:
    """Whether the prompt has, or an earlier edit to it had, every sentence on the cluster's mistake."""
    sentences = [each for _, _, taught in _taught(study) for each in taught]
    return bool(sentences) and not any(study.is_unsaid(each.rule) for each in sentences)


def _taught(study: Study) -> Iterator[tuple[str, list[WrongValue], list[_Sentence]]]:
    """For each of the cluster's mistakes: a title, the values that show it, and what to say."""
    for mistake, (title, teach) in _TEACHERS.items():
        if signature_of(mistake) in study.brief.cluster.signatures:
            wrong = [v for run in study.brief.failures for v in wrong_values(run) if v.mistake == mistake]
            yield title, wrong, list(teach(study, wrong, right_calls(study.brief))) if wrong else []


def schema_types(study: Study) -> Iterator[Lesson]:
    """The schema says what is right, so this needs no right call to learn from."""
    found = (re.search(r" is not of type (\w+)$", finding.signature) for finding in study.brief.findings)
    for kind, count in Counter(each[1] for each in found if each).most_common(1):
        if rule := _SCHEMA_TYPES.get(kind):
            reason = f"In {counted(count, 'failed run')}, an argument did not have the type in its schema."
            yield Lesson(None, f"Where a tool asks for {rule}.", "Ask for the types in the schemas", reason)


def _dates(study: Study, wrong: list[WrongValue], calls: list[RightCall]) -> Iterator[_Sentence]:
    facts = list(_current_date(study, wrong, calls))
    yield from facts
    month = next(filter(None, (fact.month for fact in facts)), None)
    # Unless the month is fixed, "the 8th" is no one date.
    shown = example(wrong, days_alone=bool(month))
    for rule in _calendar_form("dates", _NAMES_A_DATE, wrong, calls, even_for_one=bool(facts)):
        if month and rule.endswith("YYYY-MM-DD"):
            # A small model that is told only the day falls back on the year of its training.
            filled = f"so a date in this month is {month:%Y-%m}-DD"
            yield _Sentence(rule)
            yield _Sentence(f"The year is {month:%Y} and the month is {month:%m}, {filled}", shown)
        else:
            yield _Sentence(rule, shown)


def _times(study: Study, wrong: list[WrongValue], calls: list[RightCall]) -> Iterator[_Sentence]:
    for rule in _calendar_form("times", _NAMES_A_TIME, wrong, calls):
        yield _Sentence(rule, example(wrong))


def _current_date(study: Study, wrong: list[WrongValue], calls: list[RightCall]) -> Iterator[_Sentence]:
    by_case: dict[str, list[RightCall]] = defaultdict(list)
    for call in calls:
        by_case[call.case].append(call)
    clues = [
        today.clue_in(own[0].said, [call.arguments for call in own], own[0].ran_on)
        for own in by_case.values()
    ]
    days, cases = today.possible_days(clues), counted(sum(bool(clue.days) for clue in clues), "case")
    shown = [step.output or "" for value in wrong for step in value.run.steps if step.kind == "system"]
    prompts = [place.slot.text for _, place in study.harness.places(None)[:1]]
    has_placeholder = any(_DATE_PLACEHOLDER.search(name) for text in prompts for name in placeholders(text))
    if has_placeholder or any(map(_GIVES_TODAY.search, [*prompts, *shown])):
        if any(clue.days for clue in clues) and not any(str(day) in text for day in days for text in prompts):
            yield _Sentence("Work out each date from the current date that this prompt gives")
        return
    if today.follows_the_clock(clues):
        study.advice = _NEEDS_CLOCK
        return
    reason = f'Phrases such as "tomorrow" or "this month" in {cases}, with their right dates, imply this one.'
    year = forms.shared_year([v.wanted for v in wrong], [v.given for v in wrong])
    is_widespread = len({(v.tool, v.key) for v in wrong}) > 1
    if len(days) == 1:
        yield _Sentence(f"Today is {today.written(days[0])}", "", reason, _GOES_STALE, days[0])
    elif len({(day.year, day.month) for day in days}) == 1:
        yield _Sentence(f"The current month is {days[0]:%Y-%m}", "", reason, _GOES_STALE, days[0])
    elif year and len({day.year for clue in clues for day in clue.dates}) == 1 and is_widespread:
        yield _Sentence(f"Unless the user names a year, dates are in {year}", risk=_GOES_STALE)


def _calendar_form(
    noun: str,
    hint: re.Pattern[str],
    wrong: list[WrongValue],
    calls: list[RightCall],
    *,
    even_for_one: bool = False,
) -> Iterator[str]:
    """A rule for one argument is left to its own description, unless `even_for_one`."""
    misformed = (forms.calendar_form(v.wanted) for v in wrong if not _has_same_form(v.wanted, v.given))
    for form, _ in Counter(filter(None, misformed)).most_common(1):
        right = _by_argument(calls)
        own = [at for at, values in right.items() if all(forms.calendar_form(v) == form for v in values)]
        others = [at for at in right if at not in own and hint.search(at[1])]
        if (len(own) > 1 or even_for_one) and (subject := _subject(noun, own, others)):
            yield f"Write {subject} {form}"


def _has_same_form(one: Json, other: Json) -> bool:
    return forms.calendar_form(one) == forms.calendar_form(other)


def _types(study: Study, wrong: list[WrongValue], calls: list[RightCall]) -> Iterator[_Sentence]:
    """An agent that writes numbers in the wrong type is likely to do the same with yes and no."""
    right, rules, arguments = _by_argument(calls), [], 0
    for noun, form_of in (("numbers", _number_form), ("yes or no", _truth_form)):
        formed = {at: set(map(form_of, values)) for at, values in right.items()}
        # A failure's own form comes first. Otherwise the arguments have to agree.
        wanted = Counter(filter(None, (form_of(value.wanted) for value in wrong)))
        usual = {form for each in formed.values() if None not in each for form in each}
        form = max(wanted, key=wanted.__getitem__) if wanted else usual.pop() if len(usual) == 1 else None
        own = [at for at, each in formed.items() if each == {form}] if form else []
        others = [at for at, each in formed.items() if at not in own and each != {None}]
        if subject := _subject(noun, own, others):
            rules.append(_Sentence(f"Write {subject} {form}"))
            arguments += len(own)
    yield from rules if arguments > 1 else []


def _number_form(value: Json) -> str | None:
    if number_in(value) is None or as_text(value).isalpha():
        return None
    return 'in digits and in quotes, such as "2"' if isinstance(value, str) else "in digits, with no quotes"


def _truth_form(value: Json) -> str | None:
    if not isinstance(value, str):
        return "as true or false, with no quotes" if isinstance(value, bool) else None
    if truth_in(value) is None:
        return None
    pair = ("yes", "no") if value.casefold() in ("yes", "no") else ("true", "false")
    case = str.upper if value.isupper() else str.title if value.istitle() else str.lower
    return f'as "{case(pair[0])}" or "{case(pair[1])}"'


def _full_names(study: Study, wrong: list[WrongValue], calls: list[RightCall]) -> Iterator[_Sentence]:
    if len({case_of(value.run) for value in wrong}) < 2:
        return
    at_fault = {(value.tool, value.key) for value in wrong}
    names = [str(v) for at, values in _by_argument(calls).items() if at in at_fault for v in values]
    is_city = 2 * sum(bool(_NAMES_A_CITY.search(_described(value))) for value in wrong) > len(wrong)
    nouns = ["a city"] if is_city else _names(key for _, key in sorted(at_fault))[:_MOST_NAMED]
    has_commas, rules = sum("," in name for name in names) > _MOST_EXCEPTIONS * len(names), []
    if any(is_qualified(value.wanted, value.given) for value in wrong) and not has_commas:
        suffix = "the state or country" if is_city else "a comma and what follows it"
        rules.append(_Sentence(f"Remove {suffix}", _name(calls, is_qualified)))
    if any(is_shortened(value.wanted, value.given) for value in wrong):
        rules.append(_Sentence("Spell out a short name", _name(calls, is_shortened)))
    if rules:
        yield _Sentence(no_copying(listed(nouns), is_plural=len(nouns) > 1))
        yield from rules


def _name(calls: list[RightCall], stands_for: Callable[[str, str], bool]) -> str:
    """The commonest example that two users gave."""
    found = {
        (call.case, said, name)
        for call in calls
        for key, name in call.arguments.items()
        if isinstance(name, str) and not (PERSONAL.search(key) or has_identifier(name))
        for said in _capitalised(call.said)
        if stands_for(name, said) and (phrase(name) in phrase(said) or phrase(name) not in phrase(call.said))
    }
    counts = Counter((said, name) for _, said, name in sorted(found)).most_common(1)
    return "".join(conversion(said, name) for (said, name), count in counts if count > 1)


def _capitalised(text: str) -> list[str]:
    return re.findall(rf"\b(?=([A-Z]\w+(?:,? [A-Z]\w+){{0,{LONGEST_PHRASE - 1}}}))", text[:2000])


def _described(value: WrongValue) -> str:
    """The argument's name, and what its schema says of it."""
    found: list[Json] = [tool.get("function", tool) for tool in value.run.tools if isinstance(tool, dict)]
    found = [tool for tool in found if isinstance(tool, dict) and tool.get("name") == value.tool]
    for key in ("parameters", "properties", value.key, "description"):
        found = [each[key] for each in found if isinstance(each, dict) and key in each]
    return " ".join([value.key, *map(as_text, found)])


def _omissions(study: Study, wrong: list[WrongValue], calls: list[RightCall]) -> Iterator[_Sentence]:
    if len({(value.tool, value.key) for value in wrong}) > 1:
        yield _Sentence("Give every argument that the user has stated, in any message, even an optional one")


def _by_argument(calls: list[RightCall]) -> dict[tuple[str, str], list[Json]]:
    values = defaultdict(list)
    for call in calls:
        for key, value in call.arguments.items():
            if value is not None:
                values[call.tool, key].append(value)
    return values


def _subject(noun: str, own: list[tuple[str, str]], others: list[tuple[str, str]]) -> str | None:
    """Where `others` are written in another way, the rule names the arguments that it holds for."""
    if own and not others:
        return noun
    names = _names(key for _, key in own if all(key != other for _, other in others))
    return listed(names) if 0 < len(names) <= _MOST_NAMED else None


def _names(keys: Iterable[str]) -> list[str]:
    return [clean(key, 80) for key in dict.fromkeys(keys)]


_Teach = Callable[[Study, list[WrongValue], list[RightCall]], Iterator[_Sentence]]
_TEACHERS: dict[MistakeKind, tuple[str, _Teach]] = {
    "date": ("Say how to give a date", _dates),
    "time": ("Say how to write a time", _times),
    "type": ("Say how to write a number, or a yes or no", _types),
    "name": ("Say how to write a name", _full_names),
    "omission": ("Ask for every argument that the user stated", _omissions),
}
