"""Finds a phrase in text, in any letter case, and also where the text is JSON that escapes it."""

import json
import re
import unicodedata
from typing import NamedTuple

from climber.util.text import storable

LONGEST = 500  # characters of a phrase
_SPACE = "(?:[ \t\r\n\f\xa0\u202f\u3000]|\\\\[nrt])+"
# Letters whose other case is not one letter, or not the one that a regular expression knows.
_ALIKE = {"ss": ["ß", "ẞ"], "i": ["İ", "ı"], "σ": ["ς"]}  # noqa: RUF001
_BEFORE, _AFTER = 60, 140  # characters around a match


class Snippet(NamedTuple):
    before: str
    match: str
    after: str


def phrase_pattern(phrase: str) -> str:
    """A regular expression that both Python and DuckDB read. No character of the phrase is special."""
    text = " ".join(unicodedata.normalize("NFC", storable(phrase)).split())
    return "(?i)" + "".join(map(_piece_pattern, re.findall(r"(?si)ss|.", text)))


def quick_pattern(phrase: str) -> str | None:
    """A pattern for the phrase's end, where that is found more than twice as fast as the whole.

    DuckDB skips ahead to a pattern's first letter only if that letter has no more than two forms.
    """
    text = unicodedata.normalize("NFC", phrase).strip()
    found = re.search(r"[a-hjl-rt-zA-HJL-RT-Z0-9].{2,}", text, re.DOTALL)
    return phrase_pattern(found[0]) if found and found.start() else None


def _piece_pattern(piece: str) -> str:
    if piece == " ":
        return _SPACE
    folded = piece.casefold()
    key = next((key for key, others in _ALIKE.items() if folded == key or piece in others), None)
    forms = {piece, folded, piece.upper(), piece.lower(), *([key, *_ALIKE[key]] if key else [])}
    forms |= {unicodedata.normalize("NFD", form) for form in forms}
    forms |= {json.dumps(form)[1:-1] for form in forms} | ({"\\/"} if piece == "/" else set())
    distinct = {form.lower() if form.isascii() else form for form in forms}
    written = [re.escape(form) for form in sorted(distinct, key=lambda form: (-len(form), form))]
    return f"(?:{'|'.join(written)})" if written[1:] else written[0]


def snippet(text: str, pattern: str) -> Snippet | None:
    """The first match, on one line, with a little of what is around it."""
    if not (found := re.search(pattern, text)):
        return None
    start, end = max(found.start() - _BEFORE, 0), found.end() + _AFTER
    before = "…" * (start > 0) + text[start : found.start()]
    after = text[found.end() : end] + "…" * (end < len(text))
    return Snippet(*(re.sub(r"\s+", " ", part) for part in (before, found[0], after)))
