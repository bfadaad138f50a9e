"""Finds the editable texts inside a recorded string, and puts another version's in their place."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from itertools import groupby
from typing import Literal, NamedTuple

from climber.evaluation.backtest.requests.close_matching import close_search, may_be_close, own_phrases
from climber.evaluation.backtest.requests.data_files import SEPARATORS, FileText
from climber.evaluation.backtest.requests.matching import Phrases, Recorded, TemplateMatch, search
from climber.evaluation.backtest.requests.reasons import RebuildError
from climber.evaluation.backtest.requests.templates import Dialect, Hole, Template, dialects, fill

Where = Literal["system", "description", "user", "result"]
Age = Literal["current", "older", "close"]  # the base's text, one from git's history, or one much like either

# How many characters of its own a text needs, to be taken for the source of a whole recorded string, and of
# a part of one. What people and tools say can repeat a short text by chance.
_MIN_WEIGHT: dict[Where, tuple[int, int]] = {
    "system": (4, 16),
    "description": (1, 12),
    "user": (8, 40),
    "result": (40, 80),
}


@dataclass(frozen=True, eq=False)
class BaseText:
    """One text of the base."""

    path: str
    number: int  # among those of its file
    text: FileText
    older: tuple[str, ...]  # what it was before, newest first
    is_prose: bool

    @cached_property
    def patterns(self) -> list["_Pattern"]:
        return [
            _pattern(value, template, dialect)
            for value in (self.text.value, *self.older)
            for template, dialect in dialects(value).items()
        ]


class _Pattern(NamedTuple):
    value: str
    dialect: Dialect
    template: Template
    core: Template  # without a placeholder at either end, whose extent only its neighbours can tell
    first: str | None
    last: str | None
    probe: str  # a line that any occurrence has


def _pattern(value: str, template: Template, dialect: Dialect) -> _Pattern:
    first = template[0].name if template and isinstance(template[0], Hole) else None
    last = template[-1].name if len(template) > 1 and isinstance(template[-1], Hole) else None
    core = template[first is not None : len(template) - (last is not None)]
    lines = (line.strip() for node in core if isinstance(node, str) for line in node.split("\n"))
    return _Pattern(value, dialect, template, core, first, last, max(lines, key=len, default=""))


class Occurrence(NamedTuple):
    source: BaseText
    pattern: _Pattern
    match: TemplateMatch

    @property
    def age(self) -> Age:
        if not self.match.is_exact:
            return "close"
        return "current" if self.pattern.value == self.source.text.value else "older"


class Locator:
    def __init__(self, sources: Sequence[BaseText]) -> None:
        self._sources = sources
        self._probes = cache(self._index)
        # Runs share most of their prompts and descriptions, and each step repeats the earlier messages.
        self.locate = lru_cache(maxsize=2**14)(self._locate)

    def rewrite(
        self,
        text: str,
        where: Where,
        version: Callable[[BaseText], str],
        defaults: Mapping[str, str],
        about: tuple[str, ...] = (),
    ) -> str:
        """`about` names the tool and parameter that a description is of."""

        def inner(part: str) -> str:
            return self.rewrite(part, where, version, defaults, about) if part.strip() else part

        pieces, end = [], 0
        for source, pattern, match in self.locate(text, where, about):
            recorded, value = text[match.start : match.end], version(source)
            pieces.append(inner(text[end : match.start]))
            end = match.end
            if match.is_exact and value == pattern.value:
                pieces.append(_around_holes(text, match, inner))
                continue
            try:
                template = pattern.dialect.parse(value)
            except ValueError as error:
                raise RebuildError(f"{source.path} cannot be filled, because {error}.") from error
            filled = fill(template, match.values, defaults, _line_ends(recorded, pattern.value), inner)
            pieces.append(filled.strip())
        return "".join([*pieces, inner(text[end:])]) if pieces else text

    def all_in(self, text: str, where: Where, about: tuple[str, ...] = ()) -> Iterator[Occurrence]:
        """Also those that fill another's placeholder."""
        for found in self.locate(text, where, about):
            yield found
            for start, end in found.match.holes:
                yield from self.all_in(text[start:end], where, about)

    def _index(self, where: Where) -> list[tuple[BaseText, set[str], list[Phrases]]]:
        """Editable code has thousands of strings. One is passed over quickly unless the recorded text has one
        of its probes, or many of its phrases."""
        index = []
        for source in (source for source in self._sources if where != "result" or source.is_prose):
            enough = [one for one in source.patterns if _could_count(one, where)]
            if enough:
                phrases = {one.value: own_phrases(one.template) for one in reversed(enough)}
                index.append((source, {one.probe for one in enough}, list(phrases.values())))
        return index

    def _locate(self, text: str, where: Where, about: tuple[str, ...]) -> tuple[Occurrence, ...]:
        """The outermost occurrences, in order. Where two overlap, the one with more text of its own wins."""
        recorded = Recorded(text)
        likely = (
            source
            for source, probes, phrases in self._probes(where)
            if any(map(recorded.tidy.__contains__, probes))
            or any(may_be_close(each, recorded) for each in phrases if each)
        )
        found = [one for source in likely if (one := _best(source, recorded, where))]
        found.sort(
            key=lambda one: (
                -one.match.weight,
                -(
                    Counter(about) & Counter((*one.source.text.names, *re.split("[/.]", one.source.path)))
                ).total(),
                one.age != "current",
            )
        )
        kept: list[Occurrence] = []
        for one in found:
            if all(_fit_together(one.match, other.match) for other in kept):
                kept.append(one)
        outer = [one for one in kept if not any(_is_inside(one.match, other.match) for other in kept)]
        return _with_edges(sorted(outer, key=lambda one: one.match.start), text)


def _could_count(pattern: _Pattern, where: Where) -> bool:
    if not all(isinstance(node, str | Hole) for node in pattern.template):
        return True
    size = sum(len(node) for node in pattern.template if isinstance(node, str))
    return size >= _MIN_WEIGHT[where][where == "user" and len(pattern.template) == 1]


def _best(source: BaseText, recorded: Recorded, where: Where) -> Occurrence | None:
    """An older text may hold all of today's, so the longest that fits is the one that was sent."""
    best: Occurrence | None = None
    for pattern in source.patterns:
        if best and (pattern.value == best.pattern.value or len(pattern.value) <= best.match.weight):
            continue
        match = search(pattern.core, recorded) if pattern.probe in recorded.tidy else None
        if match and _is_enough(match, pattern, recorded, where):
            best = best if best and best.match.weight >= match.weight else Occurrence(source, pattern, match)
    may_differ = where != "result" and source.text.form not in ("file", *SEPARATORS)
    return best or (_closest(source, recorded) if may_differ else None)


def _closest(source: BaseText, recorded: Recorded) -> Occurrence | None:
    for _, patterns in groupby(source.patterns, lambda pattern: pattern.value):
        found = [(*close, one) for one in patterns if (close := close_search(one.template, recorded))]
        if found:
            # Dialects that differ only in spacing find the same words.
            _, match, pattern = max(found, key=lambda one: (one[0], _lines_kept(one[2], recorded)))
            return Occurrence(source, pattern, match)
    return None


def _lines_kept(pattern: _Pattern, recorded: Recorded) -> int:
    lines = (line for node in pattern.template if isinstance(node, str) for line in node.split("\n")[1:])
    return sum(f"\n{line.rstrip()}" in recorded.tidy for line in lines)


def _is_enough(match: TemplateMatch, pattern: _Pattern, recorded: Recorded, where: Where) -> bool:
    for_whole, for_part = _MIN_WEIGHT[where]
    if match.weight >= for_part:
        return True
    starts = not recorded.text[: match.start].strip()
    ends = not recorded.text[match.end :].strip()
    if pattern.first is not None or pattern.last is not None:
        for_whole = max(for_whole, _MIN_WEIGHT["user"][0])
    if where == "user" and not (match.holes or pattern.first or pattern.last):
        return False  # it is what someone said, which an example in the prompt may quote
    is_whole = (starts or pattern.first is not None) and (ends or pattern.last is not None)
    return is_whole and (starts or ends) and match.weight >= for_whole


def _is_inside(one: TemplateMatch, other: TemplateMatch) -> bool:
    return any(start <= one.start and one.end <= end for start, end in other.holes)


def _fit_together(one: TemplateMatch, other: TemplateMatch) -> bool:
    apart = one.end <= other.start or other.end <= one.start
    return apart or _is_inside(one, other) or _is_inside(other, one)


def _with_edges(found: list[Occurrence], text: str) -> tuple[Occurrence, ...]:
    """A placeholder at a text's edge takes all up to the next text, or that text if nothing lies between."""
    placed: list[Occurrence] = []
    while found:
        source, pattern, match = found.pop(0)
        start, end, holes = match.start, match.end, list(match.holes)
        if match.is_exact and pattern.first is not None:
            if placed and not text[placed[-1].match.end : start].strip():
                placed.pop()
            start = placed[-1].match.end if placed else 0
            start = match.start - len(text[start : match.start].lstrip())
            holes.insert(0, (start, match.start))
            match.values.holes.setdefault(pattern.first, []).insert(0, text[start : match.start])
        if match.is_exact and pattern.last is not None:
            if found and not text[end : found[0].match.start].strip():
                found.pop(0)
            end += len(text[end : found[0].match.start if found else None].rstrip())
            holes.append((match.end, end))
            match.values.holes.setdefault(pattern.last, []).append(text[match.end : end])
        span = text[start:end]
        start, end = end - len(span.lstrip()), start + len(span.rstrip())
        within = tuple((max(a, start), min(b, end)) for a, b in holes if max(a, start) < min(b, end))
        placed.append(Occurrence(source, pattern, replace(match, start=start, end=end, holes=within)))
    return tuple(placed)


def _around_holes(text: str, match: TemplateMatch, on_value: Callable[[str], str]) -> str:
    pieces, at = [], match.start
    for start, end in match.holes:
        pieces += [text[at:start], on_value(text[start:end])]
        at = end
    return "".join(pieces) + text[at : match.end]


def _line_ends(recorded: str, written: str) -> Callable[[str], str]:
    """Ends lines as the agent's code did, so that two versions differ by the edit alone."""
    blanks = re.compile(r"(?<![ \t])[ \t]++(?=\r?\n)")
    trims = bool(blanks.search(written)) and not blanks.search(recorded)
    ending = "\r\n" if 2 * recorded.count("\r\n") > recorded.count("\n") else "\n"
    return lambda text: (blanks.sub("", text) if trims else text).replace("\n", ending)
