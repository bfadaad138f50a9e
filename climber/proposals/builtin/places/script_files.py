"""JavaScript and TypeScript: tools written as objects, classes or calls, and prompts in strings."""

from collections.abc import Iterator

from tree_sitter import Node as Syntax

from climber.proposals.builtin.places.literals import string_slot
from climber.proposals.builtin.places.tree import MappingNode, Node, Place, Slot, places_in
from climber.util.scripts import script_tree, written

_AROUND = {"parenthesized_expression", "as_expression", "satisfies_expression", "await_expression"}
_WRAPPERS = {"dedent", "stripIndent", "fromTemplate"}
_METHODS = {"trim", "trimStart", "trimEnd", "replace", "replaceAll", "join"}
_HOPS = 3  # from one constant to another


def script_places(text: str, suffix: str, stem: str) -> list[Place]:
    return list(_ScriptReader(text, script_tree(suffix, text)).places(stem))


class _ScriptReader:
    def __init__(self, text: str, program: Syntax) -> None:
        self._text, self._data = text, text.encode()
        self._nodes = [program]
        for node in self._nodes:
            self._nodes += _parts(node)
        declared = (node for node in reversed(self._nodes) if node.type == "variable_declarator")
        self._constants = {_name(node): node.child_by_field_name("value") for node in declared}

    def places(self, stem: str) -> Iterator[Place]:
        for node in self._nodes:
            match node.type:
                case "variable_declarator":
                    yield from places_in(self._field(node, "value"), _name(node))
                case "assignment_expression":
                    yield from places_in(self._field(node, "right"), _name(node, "left"))
                case "export_statement":
                    yield from places_in(self._field(node, "value"), stem)
                case "class_declaration":
                    yield from places_in(self._field(node, "body"), _name(node))
                case "expression_statement":
                    yield from places_in(self._node(_parts(node)[0]), "")
                case "return_statement" if _parts(node):
                    yield from places_in(self._node(_parts(node)[0]), _function_around(node))
                case "arrow_function":
                    yield from places_in(self._field(node, "body"), _function_around(node))

    def _field(self, node: Syntax, field: str, hops: int = _HOPS) -> Node:
        return self._node(node.child_by_field_name(field), hops)

    def _node(self, node: Syntax | None, hops: int = _HOPS) -> Node:
        match node and node.type:
            case _ if node is None:
                return None
            case "string" | "template_string":
                return self._string(node)
            case "identifier" | "shorthand_property_identifier" if hops:
                slot = self._node(self._constants.get(written(node)), hops - 1)
                return slot if isinstance(slot, Slot) else None
            case "binary_expression" if _name(node, "operator") == "+":
                return self._field(node, "right", hops) or self._field(node, "left", hops)
            case "array":
                return [self._node(part, hops) for part in _parts(node)]
            case "object" | "class_body":
                return MappingNode(dict(self._member(part, hops) for part in _parts(node)))
            case "call_expression" | "new_expression":
                return self._call(node, hops)
            case kind if kind in _AROUND:
                return self._node(_parts(node)[0], hops)
        return None

    def _member(self, node: Syntax, hops: int) -> tuple[str, Node]:
        if node.type == "shorthand_property_identifier":
            return written(node), self._node(node, hops)
        return _name(node, "key") or _name(node), self._field(node, "value", hops)

    def _call(self, node: Syntax, hops: int) -> Node:
        callee = node.child_by_field_name("function") or node.child_by_field_name("constructor")
        given = node.child_by_field_name("arguments")
        if callee is None or given is None:
            return None
        function = _name(node, "function") or _name(node, "constructor")
        if given.type == "template_string":
            return self._string(given, raw=function == "raw")
        if callee.type == "member_expression" and function in _METHODS:
            return self._field(callee, "object", hops)
        arguments = [self._node(part, hops) for part in _parts(given)]
        if function == "SystemMessage" and arguments:
            return MappingNode({"system": arguments[0]})
        if function in _WRAPPERS and arguments:
            return arguments[0]
        match arguments:
            case [Slot() as name, Slot() as description, *_] if "tool" in function.lower():
                return MappingNode({"name": name, "description": description})
            case [Slot() as name, MappingNode() as settings, *_] if "tool" in function.lower():
                return MappingNode({"name": name, **settings.items})
        return [item for item in arguments if not isinstance(item, Slot)]

    def _string(self, node: Syntax, *, raw: bool = False) -> Slot:
        start, end = (len(self._data[:at].decode()) for at in (node.start_byte, node.end_byte))
        value = "".join(
            "_" if part.type == "template_substitution" else written(part) for part in _parts(node)
        )
        return string_slot(self._text, value, (start + 1, end - 1), self._text[start], raw=raw)


def _parts(node: Syntax) -> list[Syntax]:
    return [child for child in node.named_children if child.type != "comment"]


def _name(node: Syntax, field: str = "name") -> str:
    """A key without its quotes, or the last part of a dotted name."""
    named = node.child_by_field_name(field)
    if named and named.type == "member_expression":
        named = named.child_by_field_name("property")
    return written(named).strip("\"'")


def _function_around(node: Syntax | None) -> str:
    while node and node.type not in ("function_declaration", "method_definition", "variable_declarator"):
        node = node.parent
    return _name(node) if node else ""
