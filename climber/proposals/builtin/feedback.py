"""Lessons for the prompt from what a grader, a test or a user's own detector said of more than one case."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import takewhile

from climber.domain.rule import RULE
from climber.domain.run import Run
from climber.proposals.briefs import case_of
from climber.proposals.builtin.keywords import telling_words, words_of
from climber.proposals.builtin.lessons import MOST_QUOTED, Lesson, Study
from climber.proposals.builtin.requests import opening_of
from climber.proposals.builtin.wording import clean, has_identifier, quote
from climber.proposals.guards.quotes import phrase
from climber.util.text import as_text, counted, listed

_TEXT = r"""(?P<mark>["'])(?P<text>(?:(?!(?P=mark)|\.\.\.)[^\\]){2,80})(?P=mark)"""
# How pytest, unittest and promptfoo say that a reply lacks a text, or has one that it should not.
_TEXT_CHECKS = [
    re.compile(rf"assert {_TEXT} (?P<banned>not )?in "),
    re.compile(rf"{_TEXT} (?:not|(?P<banned>unexpectedly)) found in "),
    re.compile(rf"Expected output to (?P<banned>not )?contain {_TEXT}$"),
]
_DEMAND = re.compile(r"\b(?:should|must|never|always|ought|(?:needs?|has|have) to)\b(?:\S* \w+){2}", re.I)
_WHAT_CAME = re.compile(r"[,;.:]? \(?(?:but|got|was|instead)\b.*", re.IGNORECASE)
_MOST_WORDS = 4  # that tell when a rule applies


def rules(study: Study) -> Iterator[Lesson]:
    """A grader's own words come first, since they are likelier to say why."""
    quoted = _shared(study, lambda said: None if said.startswith("assert ") or _check_in(said) else said)
    yield from (_quoting(text, runs) for text, runs in quoted)
    yield from demands(study)


def demands(study: Study) -> Iterator[Lesson]:
    """What a test says that a reply should do or hold."""
    for demand, runs in _shared(study, _demand_in):
        texts = [said for _, said in _said(study) if said.startswith(demand)]
        if (text := _shared_opening(texts)) and _DEMAND.search(text) and not has_identifier(text):
            yield _quoting(text, runs)
    for order, runs in _shared(study, _check_in):
        words = [] if order.startswith("never") else _setting_apart(study, runs)
        yield _ordering(order, words, _reason(runs))


def missing_text(study: Study) -> Iterator[Lesson]:
    """Where a reply need only hold what is expected, and several requests of one sort expect the same."""
    if not any(map(_holds_expected, study.brief.passes)):
        return
    lacking: dict[str, dict[str, Run]] = defaultdict(dict)
    for run in study.brief.failures:
        if isinstance(run.expected, str) and len(run.expected) <= 80 and not _holds_expected(run):
            lacking[run.expected][case_of(run)] = run
    for text, runs in _commonest(lacking):
        if words := _setting_apart(study, runs):
            reason = f"{counted(len(runs), 'failed case')} expected this text."
            yield _ordering(f"include {quote(text)} in your reply", words, reason)


def _holds_expected(run: Run) -> bool:
    """As a part of a longer reply, and not as the one answer in another form."""
    wanted, said = (phrase(as_text(value)) for value in (run.expected, run.output))
    return isinstance(run.expected, str) and wanted in said and wanted != said


def _ordering(order: str, words: list[str], reason: str) -> Lesson:
    when = f"When a request mentions {listed(list(map(quote, words)), 'or')}, " if words else ""
    title = order[0].upper() + order[1:]
    return Lesson(None, f"{when + order if when else title}.", title, reason, gist=order)


def _shared(study: Study, key: Callable[[str], str | None]) -> list[tuple[str, list[Run]]]:
    """The commonest keys that several cases' feedback gives, each with one run of every such case."""
    found: dict[str, dict[str, Run]] = defaultdict(dict)
    for run, said in _said(study):
        if text := key(said):
            found[text][case_of(run)] = run
    return _commonest(found)


def _said(study: Study) -> list[tuple[Run, str]]:
    """Where a learnt rule has become the cluster's symptom, its findings no longer hold the feedback."""
    runs = {run.run_id: run for run in study.brief.failures}
    if study.brief.cluster.kind == RULE:
        return [(run, clean(line)) for run in runs.values() for line in (run.feedback or "").splitlines()]
    return [(runs[each.run_id], clean(each.detail)) for each in study.brief.findings if each.run_id in runs]


def _commonest(found: dict[str, dict[str, Run]]) -> list[tuple[str, list[Run]]]:
    shared = [(text, list(own.values())) for text, own in found.items() if not has_identifier(text)]
    return sorted((pair for pair in shared if pair[1][1:]), key=lambda pair: -len(pair[1]))[:MOST_QUOTED]


def _quoting(text: str, runs: list[Run]) -> Lesson:
    # It is quoted, since feedback may come from anyone and should not read as the prompt's own order.
    rule = f"Take care not to earn this feedback again: {quote(text)}."
    return Lesson(None, rule, f"Add a rule from feedback: {clean(text, 60)}", _reason(runs), gist=text)


def _reason(runs: list[Run]) -> str:
    return f"This was said of {counted(len(runs), 'failed case')}."


def _demand_in(said: str) -> str | None:
    """A message up to two words after its "should". The rest may differ from case to case."""
    return said[: found.end()] if (found := _DEMAND.search(said)) else None


def _shared_opening(texts: list[str]) -> str:
    """Without what it goes on to say of the reply."""
    columns = zip(*(text.split() for text in texts), strict=False)
    opening = " ".join(words[0] for words in takewhile(lambda words: len(set(words)) == 1, columns))
    demand = _demand_in(opening) or ""
    return demand + _WHAT_CAME.sub("", opening[len(demand) :]).rstrip(" ,;:")


def _check_in(said: str) -> str | None:
    if not (found := next(filter(None, (check.match(said) for check in _TEXT_CHECKS)), None)):
        return None
    return f"{'never write' if found['banned'] else 'include'} {quote(found['text'])} in your reply"


def _setting_apart(study: Study, runs: list[Run]) -> list[str]:
    """A few words, of which each of these requests has one. Empty, if they do not cover them."""
    own = set(map(opening_of, runs)) - {""}
    left, chosen = set(own), []
    for word in telling_words(own, own, set(map(opening_of, study.brief.passes)) - own):
        if covered := {text for text in left if word in words_of(text)}:
            left -= covered
            chosen.append(word)
    return [] if left or len(chosen) > _MOST_WORDS else chosen
