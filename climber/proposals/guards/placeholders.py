"""The template placeholders in a file."""

import ast
import re
import warnings

from climber.proposals.guards.format_strings import has_format_string, is_format_string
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
        return _added(before, after, is_format="{{" in after and has_format_string(path, before))
    added = set()
    for was, now in paired_strings(path, before, after) if placeholders(after) else []:
        old = before[was.start : was.end]
        new = _added(old, after[now.start : now.end], is_format=is_format_string(old))
        # The language itself fills a string that holds code, from names that the file may well have.
        added |= {name for name in new if not now.code or not _is_known(name, before)}
    return sorted(added)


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
