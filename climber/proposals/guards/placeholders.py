"""The template placeholders in a file."""

import ast
import re
import tomllib
import warnings
from pathlib import PurePosixPath
from string import Formatter

import yaml

from climber.domain.case import strings_in
from climber.proposals.guards.named_strings import paired_strings
from climber.proposals.guards.paths import is_code

_PLACEHOLDER = re.compile(
    r"""
      \{\{[-~]?\s*[#/>&]?\s*[$.]?[A-Za-z_][\w.]* (?=[^{}\n]*\}\})   # Jinja, Handlebars, Go
    | \{%-?\s*\w+ [^%\n]* (?=%\})                                 # a Jinja statement
    | \$\{[A-Za-z_][\w.]* (?=[^{}\n]*\})                          # shells, JavaScript
    | (?<![\w$])\$(?!(?:ref|schema|defs|id|comment)\b)[A-Za-z_]\w+  # string.Template
    | (?<!\{)\{(?:[A-Za-z_][\w.\[\]]*|\d+) (?=(?:![rsa])?(?::[^{}\s"']*)?\})  # str.format
    | %\(\w+\)[sdrf] | (?<![\w%])%[sd]\b
    """,
    re.VERBOSE,
)
_FIELD = re.compile(r"""(?<!\$)\{(?:[A-Za-z_][\w.\[\]]*|\d+)(?:![rsa])?(?::[^{}\s"']*)?\}""")
# One that stands as a word, and not in a pattern, a formula or a route: "\\d{3}", "x^{n}", "/orders/{id}".
_FREE_FIELD = re.compile(rf"""(?:(?<=\\[nt])|(?<![^\s"'(])){_FIELD.pattern}""")
_FILLED_OTHERWISE = re.compile(r"""\{\{ \w[\w.]* \}\}|\{%|\.replace\(\s*["']\{""")
_BEFORE_DOCSTRING = re.compile(r":\s*\n\s*\Z")
_JSON_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')
_OTHER_TEMPLATES = (".j2", ".jinja", ".jinja2", ".hbs", ".mustache", ".liquid")
_LONG_LITERAL = re.compile(r"`[^`]*`")


def placeholders(text: str) -> set[str]:
    """Each without its spacing, filters or format, which an edit may change."""
    return {_closed(match[0]) for match in _PLACEHOLDER.finditer(text)}


def lost_placeholders(path: str, before: str, after: str) -> list[str]:
    if not (had := placeholders(before)) and "{" not in before:
        return []
    if is_code(path):
        had = placeholders(_templates(path, before))
    return sorted(had and had - placeholders(after) - placeholders(_templates(path, after)))


def added_placeholders(path: str, before: str, after: str) -> list[str]:
    """An edit that also changes code may fill them itself."""
    if not is_code(path):
        texts = _values(PurePosixPath(path).suffix.lower(), before) if "{{" in after else []
        return _added(before, after, is_format=any(map(is_format_string, [before, *texts])))
    added = set()
    for was, now in paired_strings(path, before, after) if placeholders(after) else []:
        old = before[was.start : was.end]
        new = _added(old, after[now.start : now.end], is_format=is_format_string(old))
        # The language itself fills a string that holds code, from names that the file may well have.
        added |= {name for name in new if not now.code or not _is_known(name, before)}
    return sorted(added)


def is_format_string(text: str) -> bool:
    """Whether it is filled by `str.format` or the like, so that a brace of its own has to be doubled."""
    rest, fields = _FIELD.subn("", text.replace("{{", "").replace("}}", ""))
    return fields > 0 and not re.search("[{}]", rest)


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


def _added(before: str, after: str, *, is_format: bool) -> list[str]:
    had = placeholders(before)
    # "$HOME" and "%s" are plain text, except among placeholders of their kind.
    kinds = ("{", "${", "%(", *(known[0] for known in had))
    added = (new for new in placeholders(after) - had if new.startswith(kinds))
    return sorted(new for new in added if not (new.startswith("{{") and is_format))


def _is_known(placeholder: str, code: str) -> bool:
    return re.findall(r"\w+", placeholder)[0] in re.findall(r"\w+", code)


def _closed(start: str) -> str:
    if start.startswith("{%"):
        return "{% " + " ".join(start[2:].strip("- ").split()) + " %}"
    start = re.sub(r"[\s~-]", "", start)
    return start + "}" * start.count("{")


def _templates(path: str, text: str) -> str:
    """The parts of code that are templates. Braces elsewhere, as in an error message, are the code's own."""
    if not path.endswith(".py"):
        return "\n".join(literal for literal in _LONG_LITERAL.findall(text) if "\n" in literal)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return ""
    named = [node.value for node in ast.walk(tree) if isinstance(node, ast.Assign | ast.AnnAssign)]
    named += [node.value for node in ast.walk(tree) if isinstance(node, ast.Return | ast.keyword)]
    named += [value for node in ast.walk(tree) if isinstance(node, ast.Dict) for value in node.values]
    parts = (part for node in named if node for part in ast.walk(node))
    return "\n".join(text for part in parts if len((text := _literal(part)).split()) >= 3)


def _literal(node: ast.AST) -> str:
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_literal, node.values))
    if isinstance(node, ast.FormattedValue):
        return f"{{{ast.unparse(node.value)}}}"
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
