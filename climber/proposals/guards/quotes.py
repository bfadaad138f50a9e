"""Finds cases' text in an edit, however it was escaped, wrapped or punctuated."""

import html
import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import chain

from climber.domain.case import Case, holdout_texts, is_check, strings_in
from climber.proposals.guards.hunks import Hunk
from climber.util.text import as_text, fold, storable

# Scripts written without spaces are taken a character at a time.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+")
_ESCAPE = re.compile(
    r"\\(?:u([0-9a-fA-F]{4})|U(000[0-9a-fA-F]{5})|x([0-9a-fA-F]{2})|\r?\n[ \t]*|(.))", re.DOTALL
)
_NEXT_LITERAL = re.compile(r"""(?<!\\)["'`](?:\s*\+\s*|[ \t]*\r?\n\s*)[rfu]{0,2}["'`]""")
_BREAK = re.compile(r"""["“”`|\n()\[\]:;?!]|\.\s|(?<!\w)'|'(?!\w)|[-=]>""")
_WINDOW, _STRIDE = 12, 4  # so any 15 words in a row of a long text are found
_OWN_ANSWER = 8  # words; a shorter expected answer may be a label or a tool's name, which anyone can write


def words(text: str) -> list[str]:
    return _WORD.findall(fold(text))


def phrase(text: str) -> str:
    """The words alone, between spaces, so that `in` matches whole words."""
    return f" {' '.join(words(text))} "


def unescaped(text: str) -> str:
    """Undoes the escapes of JSON, YAML, TOML, Python, JavaScript and HTML, and joins split strings."""

    def meaning(match: re.Match[str]) -> str:
        if code := match[1] or match[2] or match[3]:
            return chr(int(code, 16))
        return {None: "", "n": "\n", "r": "\n", "t": " "}.get(match[4], match[4])

    return html.unescape(storable(_ESCAPE.sub(meaning, _NEXT_LITERAL.sub("", text))))


class _Passage:
    """One side of an edit."""

    def __init__(self, text: str) -> None:
        self._views = {text, unescaped(text)}
        self.text = "|".join(map(phrase, self._views))
        run = self.text.split()
        self.windows = {" ".join(run[n : n + _WINDOW]) for n in range(len(run) - _WINDOW + 1)}

    @cached_property
    def alone(self) -> set[str]:
        """The phrases that are set apart, as by quotation marks or on a line of their own."""
        parts = [part for view in self._views for part in map(words, _BREAK.split(view)) if part]
        return {
            f" {' '.join(chain(*parts[start : start + count]))} "
            for start in range(len(parts))
            for count in (1, 2, 3)  # a phrase may have punctuation of its own
        }


class _Index:
    """Phrases to look for."""

    def __init__(self, phrases: Iterable[str]) -> None:
        self._distinctive = {text: _is_distinctive(text) for text in phrases if text.strip()}
        self._windows: dict[str, list[str]] = {}
        for text in self._distinctive:
            run = text.split()
            for n in range(0, len(run) - _WINDOW + 1, _STRIDE):
                self._windows.setdefault(" ".join(run[n : n + _WINDOW]), []).append(text)

    def added(self, hunks: list[Hunk]) -> dict[str, list[str]]:
        """The phrases, and parts of long ones, that an edit adds; each with the phrases that hold it."""
        old = _Passage("\n".join(hunk.old for hunk in hunks))
        new = _Passage("\n".join(hunk.new for hunk in hunks))
        found = {
            f" {part} ": self._windows[part] for part in new.windows - old.windows if part in self._windows
        }
        for text, distinctive in self._distinctive.items():
            if text not in new.text:
                continue
            if text not in old.text if distinctive else text in new.alone and text not in old.alone:
                found[text] = [text]
        return found


class CaseTexts:
    def __init__(self, cases: list[Case]) -> None:
        self._cases = cases
        self._dev = {case.id: _phrases(case) for case in cases if case.split == "dev"}

    def adds_holdout(self, hunks: list[Hunk]) -> bool:
        # What a dev case also says, an analyst may have read there.
        return any(text not in self._all_dev for text in self._holdout_index.added(hunks))

    def quoted(self, hunks: list[Hunk]) -> list[str]:
        added = self._dev_index.added(hunks)
        # A passage that several cases have is their template, and quotes none of them.
        whole = {texts[0] for part, texts in added.items() if part == texts[0] or self._is_unique(part)}
        return [case_id for case_id, text in self._telling.items() if text in whole]

    def _is_unique(self, part: str) -> bool:
        return sum(part in text for text in set(self._telling.values())) == 1

    @cached_property
    def _all_dev(self) -> str:
        expected = (
            phrase(text) for case in self._cases if case.split == "dev" for text in strings_in(case.expected)
        )
        return "|".join([*(text for texts in self._dev.values() for text in texts), *expected])

    @cached_property
    def _holdout_index(self) -> _Index:
        held = [case for case in self._cases if case.split == "holdout"]
        short = (text for text in map(phrase, holdout_texts(self._cases)) if " " in text.strip())
        inputs = (text for case in held for text in _phrases(case) if _is_distinctive(text))
        # A check is learnt from dev runs, and an edit may well state its rule.
        answers = (phrase(text) for c in held if not is_check(c.expected) for text in strings_in(c.expected))
        return _Index(chain(short, inputs, (text for text in answers if len(text.split()) >= _OWN_ANSWER)))

    @cached_property
    def _dev_index(self) -> _Index:
        return _Index(self._telling.values())

    @cached_property
    def _telling(self) -> dict[str, str]:
        """For each dev case, the string that best tells it from the others: no role, no shared preamble."""
        shared = Counter(text for texts in self._dev.values() for text in texts)
        return {
            case_id: min(texts, key=lambda text: (not _is_distinctive(text), shared[text], -len(text), text))
            for case_id, texts in self._dev.items()
        }


def _phrases(case: Case) -> set[str]:
    return {phrase(text) for text in strings_in(case.input)} or {phrase(as_text(case.input))}


def _is_distinctive(text: str) -> bool:
    """Whether a writer is unlikely to use these very words by chance."""
    run = text.split()
    if re.search(f"[{_UNSPACED}]", text):
        return len(run) >= 7
    has_id = len(text) >= 8 and any(map(str.isdigit, text)) and any(map(str.isalpha, text))
    return len(run) >= 5 or len(text) >= 24 or has_id
