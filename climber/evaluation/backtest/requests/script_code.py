"""JavaScript or TypeScript as nested data: its strings, template literals and objects, under their names."""

import json
import re
from collections import Counter
from contextlib import suppress

from tree_sitter import Node

from climber.evaluation.backtest.requests.data_files import Opaque
from climber.evaluation.backtest.requests.templates import computed
from climber.util.scripts import script_tree, written
from climber.util.text import Json, storable

_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "\n": "", "\r\n": ""}
_WRAPPERS = ("parenthesized_expression", "as_expression", "satisfies_expression", "template_substitution")
_NAMED = ("variable_declarator", "function_declaration", "method_definition", "class_declaration", "pair")
_HOPS = 3  # from one constant to another


def script_data(suffix: str, source: str) -> Json:
    """Nothing is run. Raises ValueError."""
    program = script_tree(suffix, source)
    reader = _ScriptLiterals(program)
    try:
        return Opaque([reader.value(program, _HOPS), reader.inner])
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


class _ScriptLiterals:
    def __init__(self, program: Node) -> None:
        nodes = [program]
        for node in nodes:
            nodes += node.named_children
        declared = [node for node in nodes if node.type == "variable_declarator"]
        counts = Counter(map(_key, declared))
        self._constants = {
            _key(node): node.child_by_field_name("value")
            for node in declared
            if counts[_key(node)] == 1 and node.parent and written(node.parent.child(0)) == "const"
        }
        self.inner = Opaque([])  # the literals inside expressions that fill a string

    def value(self, node: Node | None, hops: int) -> Json:
        if node is None:
            return None
        parts = [child for child in node.named_children if child.type != "comment"]
        match node.type:
            case "string" | "template_string":
                return storable("".join(self._character(part, hops) for part in parts))
            case "number" | "true" | "false" | "null":
                with suppress(ValueError):
                    return json.loads(written(node))
            case "identifier" | "shorthand_property_identifier" if hops and written(node) in self._constants:
                return self.value(self._constants[written(node)], hops - 1)
            case "array":
                return [self.value(part, hops) for part in parts]
            case "object" if all(part.type != "spread_element" for part in parts):
                members = ((part, part.child_by_field_name("value") or part) for part in parts)
                return {_key(part) or written(part): self.value(value, hops) for part, value in members}
            case "binary_expression" if written(node.child_by_field_name("operator")) == "+":
                sides = [(part, self.value(part, hops)) for part in parts]
                if any(isinstance(value, str) for _, value in sides):
                    return "".join(self._piece(*side) for side in sides)
                return Opaque([value for _, value in sides])
            case "call_expression":
                return self._call(node, hops)
            case kind if kind in _WRAPPERS and parts:
                return self.value(parts[0], hops)
            case kind if kind in _NAMED:
                return {_key(node): Opaque([self.value(part, hops) for part in parts[1:]])}
        return Opaque([self.value(part, hops) for part in parts])

    def _character(self, part: Node, hops: int) -> str:
        if part.type == "template_substitution":
            return self._piece(part, self.value(part, hops))
        if part.type != "escape_sequence":
            return written(part)
        escape = written(part)[1:]
        number = re.fullmatch(r"[ux]\{?([0-9a-fA-F]{1,5})\}?", escape)
        return chr(int(number[1], 16)) if number else _ESCAPES.get(escape, escape)

    def _piece(self, node: Node, value: Json) -> str:
        if isinstance(value, str):
            return value
        self.inner.parts.append(value)
        return computed(written(node)[2:-1] if node.type == "template_substitution" else written(node))

    def _call(self, node: Node, hops: int) -> Json:
        callee = node.child_by_field_name("function")
        arguments = self.value(node.child_by_field_name("arguments"), hops)
        if isinstance(arguments, str):  # a tagged template, such as dedent`...`
            return arguments
        method = written(callee and callee.child_by_field_name("property"))
        owner = self.value(callee.child_by_field_name("object") if callee and method else callee, hops)
        given = arguments.parts if isinstance(arguments, Opaque) else []
        if isinstance(owner, str) and method in ("trim", "trimStart", "trimEnd", "replace", "replaceAll"):
            self.inner.parts.extend(given)
            return owner.strip() if method == "trim" else owner
        if method == "join" and isinstance(owner, list) and len(given) == 1:
            with suppress(TypeError, AttributeError):
                return given[0].join(owner)
        if "tool" in written(callee).lower()[-20:] and given and isinstance(given[0], str):
            return Opaque([owner, {given[0]: Opaque(given[1:])}])  # as in server.tool(name, description, ...)
        return Opaque([owner, *given])


def _key(node: Node) -> str:
    return written(node.child_by_field_name("name") or node.child_by_field_name("key")).strip("\"'")
