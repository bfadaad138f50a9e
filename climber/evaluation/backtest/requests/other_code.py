"""The string literals of languages that Climber has no parser for, such as Go, Java, Rust, Ruby and C#."""

import re

from climber.evaluation.backtest.requests.templates import computed
from climber.util.text import Json

SUFFIXES = (".go", ".java", ".kt", ".scala", ".swift", ".cs", ".rs", ".rb", ".php", ".ex", ".dart")

_TOKEN = re.compile(
    r"""
      //[^\n]*+ | /\*.*?(?:\*/|\Z) | ^[ \t]*+\#[ ][^\n]*+ | '(?:\\.|[^\\])'   # comments, and a character
    | \"{3}(?P<block>.*?)(?:\"{3}|\Z)
    | `(?P<raw>[^`]*+)`
    | \br\#"(?P<rust>.*?)(?:"\#|\Z)
    | <<[<~-]['"]?(?P<mark>[A-Z_]++)[^\n]*+\n(?P<heredoc>.*?)(?:^[ \t]*+(?P=mark)\b|\Z)
    | "(?P<quoted>(?:\\.|[^"\\])*+)"
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\n": ""}
_NAME = re.compile(r"(\w+)[^\w=\n]*(?::[^=\n]*)?=[^=]*$")
_BETWEEN = re.compile(r"\s*+[+.]\s*+(?:(?P<code>[\w$][\w.$()]{0,80}+)\s*+[+.]\s*+)?")


def literals(source: str) -> list[dict[str, Json]]:
    """Each under the name that it is assigned to, if any. Those that are added together count as one."""
    found: list[tuple[str, str]] = []
    end = 0
    for token in (token for token in _TOKEN.finditer(source) if token.lastgroup):
        text = token[token.lastgroup or 0]
        if token.lastgroup in ("quoted", "block"):
            text = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), text, flags=re.DOTALL)
        text = re.sub(r"#\{([^{}\n]{1,80})\}", lambda filled: computed(filled[1]), text)
        if found and (added := _BETWEEN.fullmatch(source, end, token.start())):
            name, before = found.pop()
            text = before + (computed(added["code"]) if added["code"] else "") + text
        else:
            named = _NAME.search(source[max(end, token.start() - 80) : token.start()])
            name = named[1] if named else ""
        found.append((name, text))
        end = token.end()
    return [{name: text} for name, text in found]
