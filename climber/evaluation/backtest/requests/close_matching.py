"""Finds text that is much like a template: an older prompt that git does not have, or one that was masked.

Words are aligned as in a patience diff. Runs of three words that occur once on each side are the anchors,
and only the short stretches between them are compared word by word, so the time is about linear.
"""

import re
from bisect import bisect_left
from collections import Counter
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import groupby, pairwise

from climber.evaluation.backtest.requests.matching import (
    WORD,
    Extent,
    Phrases,
    Recorded,
    TemplateMatch,
    phrases_of,
    whole,
)
from climber.evaluation.backtest.requests.templates import Hole, Template, Values

_MIN_WORDS = 12
_MIN_SHARE = 0.6  # of the template's words, and of the recorded ones among them, that must agree
_MIN_PHRASE_SHARE = 0.2  # about that share, cubed
_MAX_STRETCH = 200  # words between anchors that are still compared


@lru_cache(maxsize=2**14)
def _words(template: Template) -> tuple[list[str], dict[int, Template], Phrases]:
    """The template's own words; what stands before each word that follows a placeholder; its phrases."""
    words: list[str] = []
    slots: dict[int, Template] = {}
    space = ""
    for is_text, group in groupby(template, lambda node: isinstance(node, str) and bool(node.strip())):
        if is_text:
            text = "".join(map(str, group))
            if len(words) in slots:
                slots[len(words)] += (text[: len(text) - len(text.lstrip())],)
            words += WORD.findall(text)
            space = text[len(text.rstrip()) :]
        else:
            slots[len(words)] = (space, *group)
    return words, slots, phrases_of(words if len(words) >= _MIN_WORDS else [])


def own_phrases(template: Template) -> Phrases:
    """None for a template that is too short to have a close match."""
    return _words(template)[2]


def may_be_close(phrases: Phrases, recorded: Recorded) -> bool:
    return len(phrases & recorded.phrases) > _MIN_PHRASE_SHARE * len(phrases)


def close_search(template: Template, recorded: Recorded) -> tuple[float, TemplateMatch] | None:
    """With the share of the template's words that were found."""
    words, slots, phrases = _words(template)
    if not may_be_close(phrases, recorded):
        return None
    text, found = recorded.text, list(WORD.finditer(recorded.text))
    aligned = _align(words, [word[0] for word in found])
    if len(aligned) < _MIN_SHARE * len(words):
        return None
    values, holes, filled = Values(), [], 0
    first, last = min(aligned), max(aligned)
    start, end = found[aligned[first]].start(), found[aligned[last]].end()
    for at, nodes in slots.items():
        if at - 1 in aligned and at in aligned:
            begin, stop = found[aligned[at - 1]].end(), found[aligned[at]].start()
        elif at == len(words) and at - 1 in aligned:
            begin, stop = end, (end := len(text.rstrip()))
        elif at == 0 and at in aligned:
            stop, begin = start, (start := 0)
        elif extent := _beside(text, found, aligned, at):
            begin, stop = extent
        else:
            continue
        if inside := _slot(tuple(filter(None, nodes)), text[begin:stop]):
            values.extend(inside.values)
            holes += [(begin + a, begin + b) for a, b in inside.holes]
            filled += len(WORD.findall(text[begin:stop])) if 0 < at < len(words) else 0
    if len(aligned) < _MIN_SHARE * (aligned[last] + 1 - aligned[first] - filled):
        return None
    start, end = min([start, *(a for a, _ in holes)]), max([end, *(b for _, b in holes)])
    # Where the first or last words differ, the recorded text is taken to begin and end with a line.
    start = text.rfind("\n", 0, start) + 1 if first else start
    end = (text + "\n").index("\n", end) if last < len(words) - 1 else end
    weight = sum(len(words[at]) for at in aligned)
    return len(aligned) / len(words), TemplateMatch(
        start, end, values, tuple(sorted(holes)), weight, is_exact=False
    )


def _beside(text: str, found: list[re.Match[str]], aligned: dict[int, int], at: int) -> Extent | None:
    """A value whose neighbour on one side has been reworded. It is taken to end where words in lower case
    begin, as a name, a date or a number would."""
    if at in aligned:
        stop = found[aligned[at]].start()
        before = (found[there].end() for own, there in aligned.items() if own < at)
        begin = max(text.rfind("\n", 0, stop) + 1, max(before, default=0))
        prose = re.match(r"(?:[A-Z][a-z']++)?(?: ++[a-z']++:?(?= ))*+", text[begin:stop])
        begin += prose.end() if prose else 0
    elif at - 1 in aligned:
        begin = found[aligned[at - 1]].end()
        after = (found[there].start() for own, there in aligned.items() if own >= at)
        stop = min((text + "\n").index("\n", begin), min(after, default=len(text)))
        prose = re.search(r"(?<=\S)[.,;]? [a-z']++\b|[.,;]$", text[begin:stop])
        stop = begin + prose.start() if prose else stop
    else:
        return None
    return (begin, stop) if text[begin:stop].strip() else None


def _slot(nodes: Template, text: str) -> TemplateMatch | None:
    """The spacing around a placeholder may have changed too."""
    bare = tuple(node for node in nodes if not isinstance(node, str))
    if (found := whole(nodes, text)) or len(bare) > 1 or not isinstance(bare[0], Hole):
        return found
    start = len(text) - len(text.lstrip())
    span = (start, start + len(text.strip()))
    return TemplateMatch(0, len(text), Values({bare[0].name: [text.strip()]}), (span,), 0)


def _align(own: list[str], other: list[str]) -> dict[int, int]:
    """For each word that both have in the same order, its place in the other."""
    here, there = _unique_triples(own), _unique_triples(other)
    anchors = _increasing([(at, there[triple]) for triple, at in here.items() if triple in there])
    if not anchors:
        return {}
    aligned = dict(anchors)
    (first, first_there), (last, last_there) = anchors[0], anchors[-1]
    before = (-1, max(first_there - 2 * first, 0) - 1)
    after = (len(own), min(last_there + 2 * (len(own) - last), len(other)))
    for (a, b), (a_end, b_end) in pairwise([before, *anchors, after]):
        is_edge, (a, b) = a == -1 or a_end == len(own), (a + 1, b + 1)
        while a and a < a_end and b < b_end and own[a] == other[b]:
            aligned[a], a, b = b, a + 1, b + 1
        while a_end < len(own) and a < a_end and b < b_end and own[a_end - 1] == other[b_end - 1]:
            a_end, b_end = a_end - 1, b_end - 1
            aligned[a_end] = b_end
        if a < a_end <= a + _MAX_STRETCH and b < b_end <= b + _MAX_STRETCH:
            stretch = SequenceMatcher(None, own[a:a_end], other[b:b_end], autojunk=False)
            for i, j, size in stretch.get_matching_blocks():
                # Beyond the last anchor may lie text of the agent's code, where one word agrees by chance.
                if not is_edge or sum(word.isalnum() for word in own[a + i : a + i + size]) > 1:
                    aligned |= {a + i + n: b + j + n for n in range(size)}
    return aligned


def _unique_triples(words: list[str]) -> dict[tuple[str, str, str], int]:
    triples = list(zip(words, words[1:], words[2:], strict=False))
    counts = Counter(triples)
    return {triple: at for at, triple in enumerate(triples) if counts[triple] == 1}


def _increasing(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The longest subsequence whose second members increase too."""
    ends: list[int] = []
    lengths = []
    for _, place in pairs:
        lengths.append(length := bisect_left(ends, place))
        ends[length : length + 1] = [place]
    chosen, wanted = [], len(ends) - 1
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == wanted:
            chosen.append(pair)
            wanted -= 1
    return chosen[::-1]
