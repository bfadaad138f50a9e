"""Finds and masks secrets in text.

Only what is very likely a secret is masked, since a false match also refuses an edit: a key with its
issuer's prefix, or a random-looking value right after a word such as "api_key" or "Bearer".
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from climber.util.text import Json, storable

MASK = "[masked]"
_RECURRING = 4000  # characters, below which a text may be a key, a role or a prompt that every run has
_LONG = 200_000  # characters, from which Polars is worth its import for finding a clue

# Text is often JSON inside JSON, where a key can follow the letter of an escape such as \n.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%3D)|(?<=%20))"
_NAMES = r"(?i:(?:api|access|secret|private|account|subscription)[_-]?key|secret|token|passw(?:or)?d)"
_NAME_ENDS = r"(?i:key|secret|token|passw(?:or)?d)"
_ASSIGNS = r"""[\\"']* ?[:=]"""
_ASSIGNED = r"""[\\"']* ?[:=] ?[\\"']*"""
_VALUE = r"[A-Za-z0-9_+/~!@#$%^&*.=-]"
_NOT_SECRET_NAME = re.compile(
    r"(?i)(?:page|next|continuation|pagination|cursor|sync|idempotency|client|[be]os|pad)[_-]?token$"
)
_SECRET_NAME = re.compile(_NAMES + "$")
_WHOLE_VALUE = re.compile(_VALUE + "+")
_PLACEHOLDER = re.compile(r"(?i)your|example|placeholder|changeme|x{5}|\*{3}|\.{3}|^[$%]")
_IDENTIFIERS = re.compile(r"[A-Za-z_][a-zA-Z_]*\d{0,3}(?:[._/-]+(?:[A-Za-z]+\d{0,3}|\d{1,4}))+\.?")


def _random_looking(value: str) -> bool:
    digits = sum(char.isdigit() for char in value)
    mixed_case = sum(a.islower() != b.islower() for a, b in pairwise(value)) > len(value) / 3
    return (digits > 0 or mixed_case) and not _PLACEHOLDER.search(value)


def _is_key(match: re.Match[str]) -> bool:
    """Tells a key from words with hyphens, and from a placeholder."""
    body = match["secret"]
    return not _PLACEHOLDER.search(body[:16]) and max(map(len, re.split("[_-]", body))) >= 14


def _is_named_secret(name: str, value: str) -> bool:
    if _NOT_SECRET_NAME.search(name) or _IDENTIFIERS.fullmatch(value):
        return False
    if name.lower().endswith(("password", "passwd")):
        return len(value) >= 8 and _random_looking(value) and not value.isalpha()
    return len(value) >= 16 and _random_looking(value) and not (value.isalpha() and len(value) < 32)


def _is_assigned_secret(match: re.Match[str]) -> bool:
    name = match.string[max(0, match.start() - 16) : match.end("name")]
    return _is_named_secret(name, match["secret"])


class _Rule(NamedTuple):
    clue: str  # found wherever the pattern is, even in escaped JSON; Python and Rust both read it
    pattern: str  # its group "secret" is masked
    holds: Callable[[re.Match[str]], bool] = bool


def _prefixed(prefix: str, rest: str, holds: Callable[[re.Match[str]], bool] = bool) -> _Rule:
    return _Rule(prefix, f"{_START}(?P<secret>{prefix}{rest})", holds)


_RULES = [
    _Rule(
        "PRIVATE KEY",
        r"(?P<secret>-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:[\w\s+/=\\:,]|-(?!-)){32,}+"
        r"(?:-----END [A-Z ]{0,40}-----)?)",
    ),
    _prefixed(
        "sk-(?:ant|proj|svcacct|admin|or|lf)-", r"[\w-]{20,}", lambda m: _random_looking(m[0]) or _is_key(m)
    ),
    _prefixed("sk-", r"[\w-]{20,}", _is_key),
    _prefixed("(?:gh[pousr]|hf|gsk|npm|r8|whsec)_", "[A-Za-z0-9]{30,}", _is_key),
    _prefixed("(?:github_pat|lsv2_pt|lsv2_sk|[sr]k_live|[sr]k_test)_", r"\w{20,}", _is_key),
    _prefixed("(?:glpat|xai|pplx|tvly|nvapi)-", r"[\w-]{20,}", _is_key),
    _prefixed("pypi-AgE", r"[\w-]{50,}"),
    _prefixed("xox[abeprs]-", r"\d[A-Za-z0-9-]{10,}"),
    _prefixed("A[KS]IA", r"[0-9A-Z]{16}\b"),
    _prefixed("AIza", r"[\w-]{30,}"),
    _prefixed(r"ya29\.", r"[\w.-]{30,}"),
    _prefixed(r"SG\.", r"[\w-]{22}\.[\w-]{43}"),
    _Rule("eyJ", rf"{_START}(?<![_-])(?P<secret>eyJ[\w-]{{8,}}+\.[\w-]{{8,}}+\.[\w-]{{8,}})"),
    _Rule(r"hooks\.slack\.com", r"hooks\.slack\.com/services/(?P<secret>T\w+/B\w+/\w{20,})"),
    _Rule(
        "[Bb]earer |BEARER ",
        r"(?i:bearer) +(?P<secret>[\w+/~=-](?:[\w+/~=-]|\.(?=\w)){15,})",
        lambda match: _random_looking(match["secret"]),
    ),
    _Rule(
        "uthorization|UTHORIZATION",
        rf"(?i:authorization){_ASSIGNED}Basic (?P<secret>[A-Za-z0-9+/]{{8,}}=*)",
    ),
    _Rule(
        r"://[^\s/@:]*:[^\s/@]+@",
        r"""://[^\s/@:"']{0,100}:(?P<secret>[^\s/@"'{<\[]{3,200})@""",
        lambda match: not _PLACEHOLDER.search(match["secret"]) and not match["secret"].startswith("pass"),
    ),
    _Rule(
        _NAMES + _ASSIGNS,
        rf"(?P<name>{_NAMES}){_ASSIGNED}(?P<secret>(?:(?!&\w+=){_VALUE}){{8,}}+)(?![(\[])",
        _is_assigned_secret,
    ),
]
_EMAIL = _Rule(
    "@", r"(?:(?<=\\[nrt])|(?<![\w.%+\\-]))(?P<secret>[\w.%+-]{1,64}+@(?:[\w-]{1,63}+\.){1,8}[^\W\d_]{2,})"
)


_Compiled = tuple[re.Pattern[str], re.Pattern[str], Callable[[re.Match[str]], bool]]


class Masker:
    def __init__(self, patterns: Sequence[str] = (), emails: bool = False) -> None:
        rules = [*_RULES, _EMAIL] if emails else _RULES
        self._rules = [(re.compile(rule.clue), re.compile(rule.pattern), rule.holds) for rule in rules]
        self.own = [re.compile(pattern) for pattern in patterns]
        # Only text with a match of this needs the built-in rules, so a fast engine can pick it out. Users'
        # patterns are no part of it, since they may not mean the same to another engine.
        self.clue = "|".join(rule.clue for rule in rules)
        # Text with the clue has one of these. Each begins in few enough ways for that engine to skip ahead.
        others = (rule.clue for rule in rules if rule.clue != _NAMES + _ASSIGNS)
        self.hints = ("|".join(others), _NAME_ENDS + _ASSIGNS)
        self._short = lru_cache(maxsize=4096)(self._text)

    def text(self, text: str) -> str:
        return self._short(text) if len(text) < _RECURRING else self._text(text)

    def _text(self, text: str) -> str:
        if len(text) > 5:
            for clue, pattern, holds in self._rules if len(text) < _LONG else self._rules_for(text):
                if clue.search(text):
                    text = _masked(text, pattern, holds)
        for pattern in self.own:
            text = pattern.sub(lambda match: match[0] and MASK, text)
        return text

    def value(self, value: Json) -> Json:
        """Any JSON value, with its strings masked."""
        if isinstance(value, dict):
            return {self._key(key, value): self._field(key, item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def _rules_for(self, text: str) -> list[_Compiled]:
        """Those whose clue a long text has, found many times faster than Python could."""
        import polars

        contains = polars.Series([storable(text)]).str.contains
        found = contains(self.clue).any()
        return [rule for rule in self._rules if found and contains(rule[0].pattern).any()]

    def _key(self, key: Json, fields: dict[str, Json]) -> Json:
        """Masked names are numbered, so that two of them stay two."""
        masked = self.value(key)
        return key if masked == key else f"{masked} {list(fields).index(key) + 1}"

    def _field(self, key: Json, item: Json) -> Json:
        named = isinstance(item, str) and isinstance(key, str) and _SECRET_NAME.search(key)
        if named and _WHOLE_VALUE.fullmatch(item) and _is_named_secret(key, item):
            return MASK
        return self.value(item)


def _masked(text: str, pattern: re.Pattern[str], holds: Callable[[re.Match[str]], bool]) -> str:
    def replace(match: re.Match[str]) -> str:
        if not holds(match):
            return match[0]
        return text[match.start() : match.start("secret")] + MASK + text[match.end("secret") : match.end()]

    return pattern.sub(replace, text)
