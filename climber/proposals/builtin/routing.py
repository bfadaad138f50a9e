"""Lessons on which tool to call, or which label to give."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator

from climber.domain.run import Run
from climber.proposals.briefs import case_of
from climber.proposals.builtin.keywords import telling_words, words_of
from climber.proposals.builtin.lessons import Lesson, Study
from climber.proposals.builtin.requests import (
    called,
    expected_calls,
    labels_in,
    opening_of,
    request_of,
    turns_in,
)
from climber.proposals.builtin.wording import clean, quote, sentence
from climber.proposals.guards.quotes import words
from climber.util.text import counted, listed

_WORDS_ADDED = (6, 12)  # at the first attempt, and at the second
_MOST_WORDS = 16
_MOST_CALLS = 2  # In a longer run, what the tools return decides the next call more than the request does.


def missing_call(study: Study) -> Iterator[Lesson]:
    if study.tool:
        yield from _companion(study, study.tool)
        yield from _route(study, study.tool, study.brief.failures, is_tool=True)


def extra_call(study: Study) -> Iterator[Lesson]:
    failures, tool = study.brief.failures, clean(study.tool or "the tool")
    missed = {id(run): set(expected_calls(run)) - set(called(run)) for run in failures}
    for name, _ in Counter(name for run in failures for name in sorted(missed[id(run)])).most_common():
        yield from _route(study, name, [run for run in failures if name in missed[id(run)]], is_tool=True)
    if examples := study.examples(failures):
        text = f"Do not call {tool} for requests such as {_quoted(examples)}."
        reason = f"{tool} was called in {counted(len(failures), 'failed run')} that did not need it."
        for about in (None, study.tool):
            yield Lesson(about, text, f"Say when not to call {tool}", reason)


def unknown_tool(study: Study) -> Iterator[Lesson]:
    if not study.tool:
        return
    name, real = clean(study.tool, 80), _meant_tool(study, study.tool)
    title, reason = (
        f"Say that there is no tool named {name}",
        f"The agent calls {name}, which does not exist.",
    )
    if real:
        for about in (None, real):
            yield Lesson(about, f"There is no tool named {name}; call {clean(real)} instead.", title, reason)
    yield Lesson(
        None, f"Never call {name}. Call only the tools you are given, by their exact names.", title, reason
    )


def labels(study: Study) -> Iterator[Lesson]:
    """Where the expected answer names something that the harness describes, that is like a tool."""
    by_label: dict[str, list[Run]] = {}
    for run in study.brief.failures:
        for label in _missed_labels(run):
            by_label.setdefault(label, []).append(run)
    for label, runs in sorted(by_label.items(), key=lambda item: -len(item[1])):
        if study.harness.places(label):
            yield from _route(study, label, runs, is_tool=False)


def _companion(study: Study, name: str) -> Iterator[Lesson]:
    """Where most failures skip the tool, and call another that is expected with it. Expected calls are in no
    order, so only passing runs can show one."""
    brief = study.brief
    skips = dict.fromkeys((case_of(run), other) for run in brief.failures for other in _without(run, name))
    counts, cases = Counter(other for _, other in skips), len(set(map(case_of, brief.failures)))
    dues = [_due(run) for run in (*brief.passes, *brief.failures)]
    dues += [list(expected_calls(case)) for case in brief.dev_cases]
    is_always = {
        other: all(name in due for due in dues if other in due)
        for other, count in counts.most_common()
        if count > 1 and 2 * count >= cases
    }
    if other := max(is_always, key=is_always.__getitem__, default=None):
        both = (made for made in map(called, brief.passes) if name in made and other in made)
        orders = {"before" if made.index(name) < made.index(other) else "after" for made in both}
        skipped, made = clean(name, 80), clean(other, 80)
        title = f"Call {skipped} {orders.pop() if len(orders) == 1 else 'as well as'} {made}"
        text = f"{title}." if is_always[other] else f"{title} when a request needs both."
        reason = f"{counted(counts[other], 'failed case')} expected both tools, and called only {made}."
        yield from (Lesson(about, text, title, reason) for about in (None, other))


def _without(run: Run, name: str) -> list[str]:
    """The expected tools that were called, if this one was expected too and skipped."""
    due, made = expected_calls(run), called(run)
    return [tool for tool in due if tool in made] if name in due and name not in made else []


def _route(study: Study, name: str, failures: list[Run], *, is_tool: bool) -> Iterator[Lesson]:
    shown, verb = clean(name, 80), "call" if is_tool else "answer"
    alike = [run for run in study.brief.passes if name in (_due(run) if is_tool else labels_in(run.expected))]
    reason = f"{counted(len(failures), 'request')} should have gone to {shown} and did not."
    if examples := study.examples(failures, alike):
        # Failures are a tool's oddest requests. By themselves they pull its description towards its
        # neighbours, whose requests it then draws.
        anchors = study.anchors(alike, failures)
        # Where tools are chosen by similarity, words and marks that every description has blur them all.
        text = f"(asked: {' '.join(sentence(request_of(run)) for run in [*examples, *anchors])})"
        also = f", and {counted(len(anchors), 'typical request')} that went right" if anchors else ""
        why = f"{reason} Its description now has {len(examples)} of them{also}."
        yield Lesson(name, text, f"Add example requests to {shown}", why, is_tool)
        text = f"For requests such as {_quoted(examples)}, {verb} {shown}."
        yield Lesson(None, text, f"Give the prompt examples of when to {verb} {shown}", reason)
    if not (study.may_quote and any(map(request_of, failures))):  # Beside examples, bare words only blur.
        yield from _in_users_words(study, name, failures, alike, reason, is_tool=is_tool)
    # Only a run that made one call, which was not due as well, chose between two tools.
    single = [(run, made[0]) for run in failures if len(made := called(run)) == 1 and opening_of(run)]
    chosen = [other for run, other in single if other not in expected_calls(run)]
    for other, count in Counter(chosen).most_common(1) if is_tool else []:
        if other != name and count > 1 and 2 * count >= len(failures):
            text = f"Where both {shown} and {clean(other, 80)} seem to fit a request, prefer {shown}."
            why = f"{reason} {count} of them went to {clean(other, 80)}."
            yield Lesson(None, text, f"Tell the prompt to prefer {shown}", why)


def _in_users_words(
    study: Study, name: str, failures: list[Run], alike: list[Run], reason: str, *, is_tool: bool
) -> Iterator[Lesson]:
    """One sentence for each tool, which a later edit makes longer."""
    direct = [run for run in failures if max(len(called(run)), len(expected_calls(run))) <= _MOST_CALLS]
    if not (failed := set(filter(None, map(opening_of, direct)))):
        return
    own, others = failed | set(map(opening_of, alike)), set(map(opening_of, study.brief.passes))
    for case in study.brief.dev_cases:
        is_own = name in (expected_calls(case) if is_tool else labels_in(case.expected))
        (own if is_own else others).add("\n".join(turns_in(case.input)))
    others -= {*own, ""}
    went_elsewhere = not is_tool or any(set(called(run)) - set(expected_calls(run)) for run in direct)
    if not (others or went_elsewhere):  # Nothing shows that the request decides whether it is called.
        return
    ranked = telling_words(own - {""}, failed, others)
    shown, missed = clean(name, 80), frozenset[str]().union(*map(words_of, failed))
    shown_by = "set its requests apart from the others" if others else "are common in its requests"
    why = f"{reason} These words {shown_by}."
    for about, lead in ((name, "Typical words"), (None, f"Typical words of requests for {shown}")):
        text = next((place.slot.text for _, place in study.harness.places(about)), "")
        # YAML without quotation marks has had its colon and commas replaced.
        earlier = re.search(rf"{re.escape(lead)}(?::| -) ((?:\w+[,;] )*\w+)\.", text)
        had = re.findall(r"\w+", earlier[1]) if earlier else []
        fresh = [word for word in ranked if word not in had and (word in missed or not had)]
        for count in _WORDS_ADDED:
            if missed.intersection(added := fresh[: min(count, max(0, _MOST_WORDS - len(had)))]):
                how = f"more words: {quote(', '.join(added[:3]))}" if had else "users' words"
                title = f"Describe {shown} in {how}"
                said = f"{lead}: {', '.join([*had, *added])}."
                yield Lesson(about, said, title, why, is_tool, replaces=earlier[0] if earlier else "")


def _meant_tool(study: Study, name: str) -> str | None:
    """The tool that the runs expected, or else the one whose name is nearest."""
    runs = study.brief.failures
    expected = Counter(other for run in runs for other in expected_calls(run) if other not in called(run))
    for other, count in expected.most_common(1):
        if 2 * count > len(runs):
            return other
    worked = {other for run in [*runs, *study.brief.passes] for other in called(run, errors=False)}
    names = sorted((study.harness.names() | worked) - {name})
    return next(iter(difflib.get_close_matches(name, names, n=1)), None)


def _due(passed: Run) -> list[str]:
    """The tools that a passing run was right to call. Production runs have no expected calls."""
    return list(expected_calls(passed)) or called(passed, errors=False)


def _missed_labels(run: Run) -> list[str]:
    given = {tuple(words(text)) for text in labels_in(run.output)}
    return [label for label in labels_in(run.expected) if tuple(words(label)) not in given]


def _quoted(runs: list[Run]) -> str:
    return listed([quote(request_of(run)) for run in runs], "or")
