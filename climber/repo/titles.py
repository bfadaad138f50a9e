"""Titles that say what an edit or a winner changes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from string import punctuation

from climber.domain.candidate import Candidate
from climber.repo.diff_lines import parse_diff
from climber.util.text import counted, fold, listed, one_line

LONGEST_TITLE = 72  # characters
_LONGEST_FOR_SEVERAL = 100
_LEAST_QUOTED = 24


def title_of(edits: Sequence[Candidate]) -> str:
    """A rewrite's title speaks for all. Otherwise, it names the edits that gained most, as many as fit."""
    if edits[-1].is_rewrite and len(edits[-1].edits) == len(edits) - 1:
        return edits[-1].title
    ranked = by_gain([edit for edit in edits if not edit.is_rewrite] or edits)
    titles = [join_titles(ranked, count) for count in range(len(ranked), 0, -1)]
    return next((title for title in titles if len(title) <= _LONGEST_FOR_SEVERAL), titles[-1])


def by_gain(edits: Sequence[Candidate]) -> list[Candidate]:
    return sorted(edits, key=lambda edit: (-(edit.dev_gain or 0), -len(edit.cases), edit.number))


def join_titles(edits: Sequence[Candidate], count: int) -> str:
    """The first few titles, as one sentence with no full stop."""
    parts = [edits[0].title.rstrip("."), *(as_clause(edit.title) for edit in edits[1:count])]
    parts = _as_one([edit.title.rstrip(".") for edit in edits[:count]]) or parts
    parts += [f"make {counted(len(edits) - count, 'more edit')}"] if edits[count:] else []
    comma = "; " if parts[2:] and any("," in part for part in parts) else ", "
    return f"{comma.join(parts[:-1])}{comma}and {parts[-1]}" if parts[1:] else parts[0]


def _as_one(titles: list[str]) -> list[str]:
    """Titles that differ only in one word after the verb, as one: "Describe ship and refund"."""
    rows = [title.partition(': "')[0].split() for title in titles]
    if len({len(row) for row in rows}) > 1 or any('"' in word for row in rows for word in row):
        return []
    columns = [list(dict.fromkeys(column)) for column in zip(*rows, strict=True)]
    differing = [n for n, column in enumerate(columns) if column[1:]]
    return [" ".join(map(listed, columns))] if len(differing) == 1 and differing[0] else []


def as_clause(title: str) -> str:
    """A title for the middle of a sentence. A first word such as "SKUs" or "Read_File" stays as it is."""
    return re.sub(r"^[A-Z](?=[a-z]+[ :])", lambda match: match[0].lower(), title.rstrip("."))


def own_title(edit_id: str, given: str | None, diff: str, taken: Collection[str]) -> str:
    """The analyst's title, unless there is none or another edit has it. Then the changed words are quoted.
    A title that leaves no room for them gets the edit's id."""
    used, given = set(map(fold, taken)), one_line(given or "", LONGEST_TITLE)
    if given and fold(given) not in used:
        return given
    verb, words, place = _first_change(diff)
    if given and words and fold(given.rstrip(".")) in fold(words):  # To quote them would only say it twice.
        title = one_line(f"{given.rstrip('.')}, in {place.partition(' ')[2]}", LONGEST_TITLE)
    elif given and words and verb != "Remove" and LONGEST_TITLE - len(given) - 4 >= _LEAST_QUOTED:
        title = f'{given}: "{one_line(words, LONGEST_TITLE - len(given) - 4)}"'
    elif words and (not given or verb == "Remove"):
        title = f'{verb} "{one_line(words, LONGEST_TITLE - len(verb + place) - 4)}" {place}'
    else:
        title = given or f"Change {place}"
    if fold(title) in used:
        return f"{one_line(title, LONGEST_TITLE - len(edit_id) - 3)} ({edit_id})"
    return title


def _first_change(diff: str) -> tuple[str, str, str]:
    """A verb, the words that it adds, rewords or removes, and where. If there are none, only the file."""
    files = parse_diff(diff)
    for file in files:
        name = one_line(file.name.rpartition("/")[2], 28)
        old, new = (
            " ".join(line.text for line in file.lines if line.kind == kind).split()
            for kind in ("removed", "added")
        )
        if added := _unshared(new, old):
            if _unshared(old, new):
                return "Write", added, f"in {name}"
            return "Add", added, f"to {name}"
        if removed := _unshared(old, new):
            return "Remove", removed, f"from {name}"
    return "Change", "", one_line(files[0].name, 60) if files else "nothing"


def _unshared(words: list[str], others: list[str]) -> str:
    """From the first of the words that the others lack, to the last. Marks around a word do not count."""
    bare = [word.strip(punctuation) for word in words]
    extra = Counter(bare) - Counter(word.strip(punctuation) for word in others)
    shared = next((n for n, word in enumerate(words) if others[n : n + 1] != [word]), len(words))
    places = [n for n, word in enumerate(bare) if word and extra[word] and n >= shared]
    return " ".join(words[places[0] : places[-1] + 1]).rstrip('",') if places else ""
