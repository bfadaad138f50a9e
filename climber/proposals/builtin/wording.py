"""Turns text from traces into text that may be written into a harness."""

import json
import re
import unicodedata
from functools import cache

from climber.util.masking import Masker
from climber.util.nesting import is_too_deep
from climber.util.text import Json, storable

LONGEST = 240  # characters of one quotation

_MARKER = re.compile(r"climber:(un)?freeze", re.IGNORECASE)
_TAG = re.compile(r"<(?=[/!?|%\w])")
_IDENTIFIER = re.compile(r"[^\W\d]-?\d{2}|\d[A-Z]\w|[A-Z]{2}\d|\d{5}|#\d|\d[-/]\d+[-/]\d|\w@\w|\[masked\]")


def clean(text: str, limit: int = LONGEST) -> str:
    """One short line, with no secret, address, control character, markup or freeze marker."""
    text = _masker().text(storable(text[: 20 * limit]))
    if not text.isprintable():
        text = "".join(" " if _is_unsafe(character) else character for character in text)
    text = " ".join(_TAG.sub("< ", _MARKER.sub(r"climber \1freeze", text)).split())
    if len(text) <= limit:
        return text
    head = text[:limit]
    return (head.rpartition(" ")[0] if " " in head[limit // 2 :] else head) + "..."


def quote(text: str, limit: int = LONGEST) -> str:
    """Between marks that the text does not hold, so that it cannot end its own quotation."""
    text = clean(text, limit)
    marks = (mark * count for count in range(1, len(text) + 2) for mark in "\"'`")
    mark = next(mark for mark in marks if mark not in text and mark[0] not in (text[:1], text[-1:]))
    return f"{mark}{text}{mark}"


def sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!", "。", "\uff1f", "\uff01")) else f"{text}."


def shown(value: Json) -> str:
    """A value in a sentence."""
    return quote(value, 120) if isinstance(value, str) else clean(json.dumps(value, ensure_ascii=False))


def parsed(value: Json) -> Json:
    """The JSON object or array in a string, where it holds one."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return value if is_too_deep(found := json.loads(value)) else found
        except (ValueError, RecursionError):
            return value
    return value


def has_identifier(text: str) -> bool:
    """Whether it holds what may be one customer's: an id, a date, a long number, or something masked."""
    return bool(_IDENTIFIER.search(text))


def _is_unsafe(character: str) -> bool:
    # The joiners are part of spelling in Persian, in Indic scripts and in emoji.
    return unicodedata.category(character)[0] in "CZ" and character not in "\u200c\u200d"


@cache
def _masker() -> Masker:
    return Masker(emails=True)


def conversion(said: str, value: str) -> str:
    """An example to end a sentence with: a user's words, and the value that they give."""
    return f" ({quote(said)} -> {quote(value)})"


def no_copying(noun: str, *, is_plural: bool = False) -> str:
    """A small model goes on copying the user's words until it is told not to, whatever else it is told."""
    return f"Do not copy {noun} as the user wrote {'them' if is_plural else 'it'}"
