"""Strings and docstrings that `editable` names, as in `prompts.py:SYSTEM_PROMPT`."""

import ast
import re
import warnings
from collections.abc import Collection, Iterator
from itertools import accumulate
from pathlib import PurePosixPath
from typing import NamedTuple

from tree_sitter import Node

from climber.util.scripts import SCRIPT_GRAMMARS, script_tree, written

# Calls whose first argument is the text. Of any other call, only the string that it is a method of counts.
_WRAPPERS = {"dedent", "cleandoc", "stripIndent", "Template", "from_template", "fromTemplate", "join", "_"}


class NamedString(NamedTuple):
    name: str  # with the classes, functions or objects around it, as in "Agent.PROMPT"; or empty
    start: int  # of its literal, quotation marks included
    end: int
    code: frozenset[str]  # the expressions that are filled into it


def named_strings(path: str, text: str, names: Collection[str] | None = None) -> list[NamedString]:
    """Those with these names, or else all, in the file's order. A text that is put together has several."""
    return [s for s in _strings(path, text) if s.name and (names is None or s.name in names)]


def paired_strings(path: str, before: str, after: str) -> list[tuple[NamedString, NamedString]]:
    """Every string, named or not, before and after an edit. Empty if the edit changes anything else."""
    old, new = _strings(path, before), _strings(path, after)
    return list(zip(old, new, strict=True)) if _around(before, old) == _around(after, new) else []


def changes_only(path: str, before: str, after: str, names: Collection[str]) -> bool:
    """Whether the edit stays inside these strings, and puts no code into them."""
    old, new = (named_strings(path, text, names) for text in (before, after))
    if _around(before, old) != _around(after, new):
        return False
    return all(now.code <= was.code for was, now in zip(old, new, strict=True))


def _strings(path: str, text: str) -> list[NamedString]:
    suffix = PurePosixPath(path).suffix.lower()
    try:
        found = list(_in_script(suffix, text) if suffix in SCRIPT_GRAMMARS else _in_python(text))
    except (SyntaxError, ValueError, RecursionError):
        return []
    return sorted(found, key=lambda string: string.start)


def _around(text: str, strings: list[NamedString]) -> list[str]:
    edges = [0, *(edge for string in strings for edge in (string.start, string.end)), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


def _in_python(text: str) -> Iterator[NamedString]:
    with warnings.catch_warnings(action="ignore"):
        module = ast.parse(text)
    lines = re.split(r"(?<=\n)|(?<=\r)(?!\n)", text)
    starts = [0, *accumulate(map(len, lines))]

    def offset(line: int | None, column: int | None) -> int:
        """The parser counts columns in bytes of UTF-8."""
        return starts[(line or 1) - 1] + len(lines[(line or 1) - 1].encode()[:column].decode())

    names = {node: name for name, value in _python_values(module, "") for node in _python_literals(value)}
    waiting: list[ast.AST] = [module]
    for node in waiting:
        if not (isinstance(node, ast.Constant | ast.JoinedStr) and _python_literals(node)):
            waiting += ast.iter_child_nodes(node)
        else:
            code = (
                ast.unparse(part.value) for part in ast.walk(node) if isinstance(part, ast.FormattedValue)
            )
            start, end = offset(node.lineno, node.col_offset), offset(node.end_lineno, node.end_col_offset)
            yield NamedString(names.get(node, ""), start, end, frozenset(code))


def _python_values(node: ast.AST, scope: str) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        scope += "" if isinstance(node, ast.Module) else f"{node.name}."
        if ast.get_docstring(node) is not None and isinstance(first := node.body[0], ast.Expr):
            yield scope[:-1] or "__doc__", first.value
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        if node.value and isinstance(target, ast.Name):
            yield scope + target.id, node.value
    elif not isinstance(node, ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _python_values(child, scope)


def _python_literals(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.Constant(value=str()) | ast.JoinedStr():
            return [node]
        case ast.BinOp(op=ast.Add()):
            return _python_literals(node.left) + _python_literals(node.right)
        case ast.BinOp(op=ast.Mod()):
            return _python_literals(node.left)
        case ast.List() | ast.Tuple():
            return [literal for item in node.elts for literal in _python_literals(item)]
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[first, *_]) if (
            name in _WRAPPERS
        ):
            return _python_literals(first)
        case ast.Call(func=ast.Attribute(value=text)):
            return _python_literals(text)
    return []


def _in_script(suffix: str, text: str) -> Iterator[NamedString]:
    data, waiting = text.encode(), [(script_tree(suffix, text), "")]
    names: dict[int, str] = {}
    for node, scope in waiting:
        key = node.child_by_field_name("key") or node.child_by_field_name("name")
        name = scope + written(key).strip("\"'")
        if key and (value := node.child_by_field_name("value")):
            names |= {literal.id: name for literal in _script_literals(value)}
        if node.is_named and node.type in ("string", "template_string"):
            start, end = (len(data[:at].decode()) for at in (node.start_byte, node.end_byte))
            code = (written(part) for part in node.children if part.type == "template_substitution")
            yield NamedString(names.get(node.id, ""), start, end, frozenset(code))
        else:
            waiting += [(child, f"{name}." if key else scope) for child in node.named_children]


def _script_literals(node: Node | None) -> list[Node]:
    match node and node.type:
        case _ if node is None:
            return []
        case "string" | "template_string":
            return [node]
        case "binary_expression" if written(node.child_by_field_name("operator")) != "+":
            return []
        case "binary_expression" | "array" | "parenthesized_expression" | "as_expression":
            return [literal for part in node.named_children for literal in _script_literals(part)]
        case "call_expression":
            callee, given = node.child_by_field_name("function"), node.child_by_field_name("arguments")
            if callee and (own := _script_literals(callee.child_by_field_name("object"))):
                return own
            if given and given.type == "template_string":
                return [given]
            if given and given.named_children and written(callee).rpartition(".")[2] in _WRAPPERS:
                return _script_literals(given.named_children[0])
    return []
