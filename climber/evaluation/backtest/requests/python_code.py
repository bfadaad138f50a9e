"""Python source as nested data: its strings, f-strings, docstrings and literals, under their names."""

import ast
import inspect
import textwrap
import warnings
from collections import Counter
from collections.abc import Callable

import docstring_parser

from climber.evaluation.backtest.requests.data_files import FileText, Opaque
from climber.evaluation.backtest.requests.templates import computed
from climber.util.text import Json

_FUNCTIONS: dict[str, Callable[[str], str]] = {"dedent": textwrap.dedent, "cleandoc": inspect.cleandoc}
_METHODS = ("strip", "lstrip", "rstrip")
_FILLERS = ("format", "format_map", "replace")
_HOPS = 3  # from one constant to another


def python_data(source: str) -> Json:
    """Nothing is run. Raises ValueError."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
        reader = _Reader(module)
        return Opaque([reader.value(module, _HOPS), reader.inner])
    except (SyntaxError, RecursionError) as error:
        raise ValueError(str(error)) from error


class _Reader:
    def __init__(self, module: ast.Module) -> None:
        bound = Counter(
            node.arg if isinstance(node, ast.arg) else node.id
            for node in ast.walk(module)
            if isinstance(node, ast.arg) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        )
        assigned = (node for node in module.body if isinstance(node, ast.Assign | ast.AnnAssign))
        self._constants = {name: node.value for node in assigned if bound[name := _target(node)] == 1}
        self.inner = Opaque([])  # the literals inside expressions that fill a string

    def value(self, node: ast.AST | None, hops: int) -> Json:
        match node:
            case None:
                return None
            case ast.Constant():
                return node.value
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
                return -number
            case ast.Name() if hops and node.id in self._constants:
                return self.value(self._constants[node.id], hops - 1)
            case ast.JoinedStr():
                return "".join(self._piece(part, self.value(part, hops)) for part in node.values)
            case ast.FormattedValue(format_spec=None, conversion=-1):
                return self.value(node.value, hops)
            case ast.BinOp():
                return self._operation(node, hops)
            case ast.List() | ast.Tuple():
                return [self.value(item, hops) for item in node.elts]
            case ast.Dict() if all(isinstance(key, ast.Constant) for key in node.keys):
                pairs = zip(node.keys, node.values, strict=True)
                return {self.value(key, hops): self.value(item, hops) for key, item in pairs}
            case ast.Call():
                return self._call(node, hops)
            case ast.Assign() | ast.AnnAssign() | ast.AugAssign():
                parts = (getattr(node, "annotation", None), node.value)
                return {_target(node): Opaque([self.value(part, hops) for part in parts])}
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                return {node.name: self._definition(node, hops)}
            case ast.arguments():
                named = [*node.posonlyargs, *node.args]
                defaults = [None] * (len(named) - len(node.defaults)) + node.defaults + node.kw_defaults
                return [
                    {one.arg: Opaque([self.value(one.annotation, hops), self.value(default, hops)])}
                    for one, default in zip([*named, *node.kwonlyargs], defaults, strict=True)
                ]
        return Opaque([self.value(child, hops) for child in ast.iter_child_nodes(node)])

    def _piece(self, node: ast.expr, value: Json) -> str:
        if isinstance(value, str):
            return value
        self.inner.parts.append(value)
        is_plain = isinstance(node, ast.FormattedValue) and not node.format_spec
        return computed(ast.unparse(getattr(node, "value") if is_plain else node))  # noqa: B009

    def _operation(self, node: ast.BinOp, hops: int) -> Json:
        left, right = self.value(node.left, hops), self.value(node.right, hops)
        if isinstance(node.op, ast.Add) and (isinstance(left, str) or isinstance(right, str)):
            return self._piece(node.left, left) + self._piece(node.right, right)
        if isinstance(node.op, ast.Mod) and isinstance(left, str):
            self.inner.parts.append(right)
            return left
        return Opaque([left, right])

    def _call(self, node: ast.Call, hops: int) -> Json:
        function = node.func.attr if isinstance(node.func, ast.Attribute) else getattr(node.func, "id", "")
        owner = self.value(node.func.value, hops) if isinstance(node.func, ast.Attribute) else None
        given = [self.value(item, hops) for item in node.args]
        named = {item.arg or "": self.value(item.value, hops) for item in node.keywords}
        match given:
            case [str() as text] if function in _FUNCTIONS:
                return _FUNCTIONS[function](text)
            case [] if function in _METHODS and isinstance(owner, str):
                return getattr(owner, function)()
            case [list() as items] if function == "join" and isinstance(owner, str):
                if all(isinstance(item, str) for item in items):
                    return owner.join(items)
        if function in _FILLERS and isinstance(owner, str):
            self.inner.parts.extend([*given, named])
            return owner
        return named if function == "dict" and not given else Opaque([owner, *given, named])

    def _definition(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, hops: int) -> Opaque:
        docstring = ast.get_docstring(node, clean=False)
        others = (child for child in ast.iter_child_nodes(node) if not (docstring and child is node.body[0]))
        return Opaque([*_docstring_forms(docstring or ""), *(self.value(child, hops) for child in others)])


def _docstring_forms(docstring: str) -> list[FileText]:
    """Frameworks send all of it, the part above its sections, or its first paragraph."""
    if not docstring:
        return []
    forms = [FileText((), docstring, "docstring")]
    try:
        parsed = docstring_parser.parse(docstring)
    except (docstring_parser.ParseError, ValueError, IndexError):
        return forms
    lead = (parsed.description or "").strip()
    forms += [FileText((), lead, "lead"), FileText((), lead.partition("\n\n")[0], "summary")]
    return forms + [FileText((one.arg_name,), one.description or "", "parameter") for one in parsed.params]


def _target(node: ast.Assign | ast.AnnAssign | ast.AugAssign) -> str:
    target = node.targets[0] if isinstance(node, ast.Assign) else node.target
    return getattr(target, "id", None) or getattr(target, "attr", "")
