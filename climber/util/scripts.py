"""Parses JavaScript and TypeScript."""

import tree_sitter
import tree_sitter_typescript

# TypeScript's grammar with JSX reads JavaScript too. Without JSX it also reads casts such as <T>value.
SCRIPT_GRAMMARS = {
    **dict.fromkeys((".js", ".mjs", ".cjs", ".jsx", ".tsx"), tree_sitter_typescript.language_tsx),
    **dict.fromkeys((".ts", ".mts", ".cts"), tree_sitter_typescript.language_typescript),
}


def script_tree(suffix: str, text: str) -> tree_sitter.Node:
    """With positions in bytes of UTF-8. What cannot be read becomes error nodes."""
    language = tree_sitter.Language(SCRIPT_GRAMMARS[suffix]())
    return tree_sitter.Parser(language).parse(text.encode()).root_node


def written(node: tree_sitter.Node | None) -> str:
    return node.text.decode() if node and node.text else ""
