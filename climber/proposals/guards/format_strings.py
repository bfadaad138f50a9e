"""Which texts `str.format` fills, and whether an edit would make it raise."""

import re
import tomllib
from pathlib import PurePosixPath
from string import Formatter

import yaml

from climber.domain.case import strings_in
from climber.proposals.guards.named_strings import paired_strings
from climber.proposals.guards.paths import is_code

_FIELD = re.compile(r"""(?<!\$)\{(?:[A-Za-z_][\w.\[\]]*|\d+)(?:![rsa])?(?::[^{}\s"']*)?\}""")
# One that stands as a word, and not in a pattern, a formula or a route: "\\d{3}", "x^{n}", "/orders/{id}".
_FREE_FIELD = re.compile(rf"""(?:(?<=\\[nt])|(?<![^\s"'(])){_FIELD.pattern}""")
_FILLED_OTHERWISE = re.compile(r"""\{\{ \w[\w.]* \}\}|\{%|\.replace\(\s*["']\{""")
_BEFORE_DOCSTRING = re.compile(r":\s*\n\s*\Z")
_JSON_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')
_OTHER_TEMPLATES = (".j2", ".jinja", ".jinja2", ".hbs", ".mustache", ".liquid")


def is_format_string(text: str) -> bool:
    """Whether it is filled by `str.format` or the like, so that a brace of its own has to be doubled."""
    rest, fields = _FIELD.subn("", text.replace("{{", "").replace("}}", ""))
    return fields > 0 and not re.search("[{}]", rest)


def has_format_string(path: str, text: str) -> bool:
    """Whether a file that is not code is one, or has one among its values."""
    return any(map(is_format_string, [text, *_values(PurePosixPath(path).suffix.lower(), text)]))


def breaks_format(path: str, before: str, after: str) -> bool:
    """Whether a text that `str.format` could fill now has a brace that would make it raise.

    In doubt it is not, since a rollout shows such a crash, and nothing shows a wrong refusal."""
    if not _FIELD.search(before) or _FILLED_OTHERWISE.search(before):
        return False
    old, new = _texts(path, before, after)
    formats = (text for text in old if is_format_string(text) and _FREE_FIELD.search(text))
    known = {name for text in formats for name in _fields(text) or ()}

    def is_broken(text: str) -> bool:
        fields = _fields(text)
        is_filled = known & (_fields("".join(_FIELD.findall(text))) or set())
        return bool(is_filled) and (fields is None or not fields <= known)

    return sum(map(is_broken, new)) > sum(map(is_broken, old))


def _fields(text: str) -> set[str] | None:
    """As `str.format` reads them. None if it cannot, or would take JSON for a field's format."""
    try:
        fields = [(name, spec or "") for _, name, spec, _ in Formatter().parse(text) if name is not None]
    except ValueError:
        return None
    return (
        None if any(re.search(r"""\s|["']""", spec) for _, spec in fields) else {name for name, _ in fields}
    )


def _texts(path: str, before: str, after: str) -> tuple[list[str], list[str]]:
    """The texts in a file that are each filled by themselves, before and after an edit."""
    suffix = PurePosixPath(path).suffix.lower()
    if suffix != ".py":
        is_other = is_code(path) or suffix in _OTHER_TEMPLATES
        return ([], []) if is_other else (_values(suffix, before), _values(suffix, after))
    pairs = [
        (before[was.start : was.end], after[now.start : now.end])
        for was, now in paired_strings(path, before, after)
        # The parser has checked an f-string.
        if not (was.code or now.code or _BEFORE_DOCSTRING.search(before[max(0, was.start - 200) : was.start]))
    ]
    return [old for old, _ in pairs], [new for _, new in pairs]


def _values(suffix: str, text: str) -> list[str]:
    try:
        if suffix in (".yaml", ".yml"):
            return [token.value for token in yaml.scan(text) if isinstance(token, yaml.ScalarToken)]
        if suffix == ".toml":
            return list(strings_in(tomllib.loads(text)))
    except (ValueError, RecursionError, yaml.YAMLError):
        return []
    return _JSON_STRING.findall(text) if suffix.startswith(".json") else [text]
