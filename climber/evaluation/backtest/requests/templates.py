"""Reads text as a template, in each syntax that it could have, and fills it."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import count
from typing import NamedTuple

import jinja2

from climber.evaluation.backtest.requests.reasons import RebuildError


class Hole(NamedTuple):
    name: str


class If(NamedTuple):
    name: str  # the condition, as it is written
    then: "Template"
    otherwise: "Template"


class For(NamedTuple):
    name: str
    body: "Template"


Template = tuple[str | Hole | If | For, ...]


@dataclass
class Values:
    """What one run put into a template. Each name has an entry for each time that it occurs."""

    holes: dict[str, list[str]] = field(default_factory=dict)
    conditions: dict[str, list[bool]] = field(default_factory=dict)
    loops: dict[str, list[list["Values"]]] = field(default_factory=dict)

    def extend(self, other: "Values") -> None:
        for kind, named in vars(other).items():
            for name, given in named.items():
                vars(self)[kind].setdefault(name, []).extend(given)


def is_computed(text: str) -> bool:
    return "\ue000" in text


def computed(expression: str) -> str:
    """Stands in a string of source code for a part that the language itself fills, as in an f-string."""
    return f"\ue000{' '.join(expression.split())}\ue001"


# Every repeat in these is bounded or possessive, so they take linear time.
_COMPUTED = "\ue000(?P<computed>[^\ue000\ue001]*+)\ue001"
_FIELD = r"""\{(?P<field>(?:[A-Za-z_][\w.\[\]]*+|\d*+)(?:![rsa])?(?::[^{}\n"']{0,30})?)\}"""
_NAMED_FIELD = r"\{(?P<named>[A-Za-z_][\w.]*+)\}"
_PERCENT = r"%(?:\((?P<key>\w++)\))?(?P<percent>[-+#0]?\d{0,3}(?:\.\d{1,2})?[sdirf])"
_DOLLAR = r"\$(?:\{(?P<braced>[A-Za-z_][\w.]*+)\}|(?P<bare>[A-Za-z_]\w*+))"
_MUSTACHE = r"\{\{\{? ?(?P<mustache>[$.]?[A-Za-z_][\w.-]*+) ?\}\}\}?"
_HANDLEBARS = re.compile(
    r"\{\{(?:#(?P<opens>if|unless|each) (?P<name>[\w.]++)|else|/(?P<closes>if|unless|each))\}\}"
)
_LEFT_OVER = re.compile(rf"{_NAMED_FIELD}|{_MUSTACHE}|\{{%|%\(\w++\)s")


def _parse(pattern: re.Pattern[str], text: str) -> Template:
    nodes: list[str | Hole] = []
    end, numbers = 0, count()
    for found in pattern.finditer(text):
        nodes.append(text[end : found.start()])
        end, parts = found.end(), found.groupdict()
        if parts.get("escape"):
            nodes.append(found[0][0])
            continue
        name = parts.get("key") or next(part for part in parts.values() if part is not None)
        unnamed = (parts.get("percent") and not parts.get("key")) or name[:1] in ("", ":", "!")
        nodes.append(Hole(str(next(numbers)) if unnamed else name))
    return _joined([*nodes, text[end:]])


def _syntax(*patterns: str) -> Callable[[str], Template]:
    return partial(_parse, re.compile("|".join([_COMPUTED, *patterns])))


def _joined(nodes: list[str | Hole] | list[str | Hole | If | For]) -> Template:
    joined: list[str | Hole | If | For] = []
    for node in nodes:
        if isinstance(node, str) and joined and isinstance(joined[-1], str):
            joined[-1] += node
        elif node:
            joined.append(node)
    return tuple(joined)


_plain, _replaced = _syntax(), _syntax(_NAMED_FIELD)
_FORMAT = re.compile(rf"{_COMPUTED}|(?P<escape>\{{\{{|\}}\}})|{_FIELD}")


def _format(text: str) -> Template:
    """`str.format` refuses a lone brace, so a text that has one is filled in some other way."""
    return _replaced(text) if re.search("[{}]", _FORMAT.sub("", text)) else _parse(_FORMAT, text)


def _jinja(environment: jinja2.Environment, text: str) -> Template:
    """Expressions are never evaluated: each is known by how it is written."""
    if not re.search(r"\{[{%#]", text):
        return _plain(text)
    try:
        return _block(_tags(environment, _HANDLEBARS.sub(_as_jinja, text)), ())[0]
    except (jinja2.TemplateSyntaxError, RecursionError) as error:
        raise ValueError(f"it is not a valid Jinja template ({error})") from error


def _as_jinja(block: re.Match[str]) -> str:
    if block["opens"]:
        words = {"if": "if", "unless": "if not", "each": "for this in"}[block["opens"]]
        return f"{{% {words} {block['name']} %}}"
    return (
        "{% else %}"
        if not block["closes"]
        else "{% endfor %}"
        if block["closes"] == "each"
        else "{% endif %}"
    )


def _tags(environment: jinja2.Environment, text: str) -> Iterator[tuple[str, str]]:
    """Each piece of text, expression or statement, with its kind."""
    words: list[str] = []
    for _, kind, value in environment.lex(text):
        if kind == "data":
            yield "text", value
        elif kind == "variable_end":
            yield "expression", _written(words)
        elif kind == "block_end" and words:
            yield words[0], _written(words[1:])
        elif kind.endswith("_begin"):
            words = []
        elif kind != "whitespace":
            words.append(value)


def _written(words: list[str]) -> str:
    return " ".join(words).replace(" . ", ".")


def _block(tags: Iterator[tuple[str, str]], ends: tuple[str, ...]) -> tuple[Template, tuple[str, str]]:
    nodes: list[str | Hole | If | For] = []
    for kind, text in tags:
        if kind in ends:
            return _joined(nodes), (kind, text)
        if kind == "text":
            nodes += _plain(text)
        elif kind in ("expression", "include"):
            nodes.append(Hole(text))
        elif kind == "if":
            nodes.append(_condition(tags, text))
        elif kind == "for":
            body, (end, _) = _block(tags, ("else", "endfor"))
            loop = For(text, body)
            nodes.append(If(text, _block(tags, ("endfor",))[0], (loop,)) if end == "else" else loop)
        elif kind == "macro":
            _block(tags, ("endmacro",))
        elif kind in ("else", "elif", "endif", "endfor"):
            raise ValueError(f"its {{% {kind} %}} belongs to nothing")
    if ends:
        raise ValueError(f"it lacks an {{% {ends[-1]} %}}")
    return _joined(nodes), ("", "")


def _condition(tags: Iterator[tuple[str, str]], test: str) -> If:
    then, (end, text) = _block(tags, ("elif", "else", "endif"))
    otherwise: Template = ()
    if end != "endif":
        otherwise = (_condition(tags, text),) if end == "elif" else _block(tags, ("endif",))[0]
    negated = re.fullmatch(r"not ([\w.]+)", test)
    return If(negated[1], otherwise, then) if negated else If(test, then, otherwise)


# In the order in which they are tried. The first that fits a recording is taken to be the text's own.
_SYNTAXES: list[Callable[[str], Template]] = [
    _plain,
    _format,
    _replaced,
    *(
        partial(_jinja, jinja2.Environment(trim_blocks=trim, lstrip_blocks=strip))
        for trim, strip in ((False, False), (True, True), (True, False), (False, True))
    ),
    _syntax(r"(?P<escape>\$\$)", _DOLLAR),
    _syntax("(?P<escape>%%)", _PERCENT),
    _syntax(_MUSTACHE, _DOLLAR, _NAMED_FIELD),
]
_SPACINGS: list[Callable[[str], str]] = [str, inspect.cleandoc, lambda text: " ".join(text.split())]


class Dialect(NamedTuple):
    """What the agent's code does to a text before it sends it."""

    spacing: int
    syntax: int

    def parse(self, text: str) -> Template:
        """Without the white space around it. Raises ValueError."""
        return _parsed(self, text)


@lru_cache(maxsize=4096)
def _parsed(dialect: Dialect, text: str) -> Template:
    spaced = _SPACINGS[dialect.spacing](re.sub("\r\n?", "\n", text))
    nodes = list(_SYNTAXES[dialect.syntax](spaced.strip()))
    if nodes and isinstance(nodes[0], str):
        nodes[0] = nodes[0].lstrip()
    if nodes and isinstance(nodes[-1], str):
        nodes[-1] = nodes[-1].rstrip()
    return _joined(nodes)


def dialects(text: str) -> dict[Template, Dialect]:
    """Each different template that a text could be."""
    found: dict[Template, Dialect] = {}
    syntaxes = range(len(_SYNTAXES) if re.search("[{$%]", text) else 1)
    for dialect in (Dialect(spacing, syntax) for spacing in range(len(_SPACINGS)) for syntax in syntaxes):
        try:
            found.setdefault(dialect.parse(text), dialect)
        except ValueError:
            continue
    return found


def likeliest(text: str, known: Collection[str]) -> Template:
    """With no recording to go by, the syntax is the one in which most placeholders have a value. "$5", "%s"
    and "{}" are also plain text, so they count only where they do."""

    def rank(template: Template) -> tuple[int, int, int]:
        names = [re.split("[!:]", node.name)[0] for node in template if not isinstance(node, str)]
        left = sum(len(_LEFT_OVER.findall(node)) for node in template if isinstance(node, str))
        return sum(name in known for name in names), -left, -len(names)

    return max((one for one, dialect in dialects(text).items() if not dialect.spacing), key=rank)


def fill(
    template: Template,
    values: Values,
    defaults: Mapping[str, str],
    on_text: Callable[[str], str] = str,
    on_value: Callable[[str], str] = str,
) -> str:
    """`defaults` are for placeholders that the run has no value for."""

    def pieces(nodes: Template, scopes: list[tuple[Values, Counter[tuple[str, str]]]]) -> Iterator[str]:
        def look_up(kind: str, name: str) -> object:
            for scope, used in scopes:
                if given := getattr(scope, kind).get(name):
                    used[kind, name] += 1
                    return given[min(used[kind, name], len(given)) - 1]
            return None

        for node in nodes:
            if isinstance(node, str):
                yield on_text(node)
            elif isinstance(node, Hole):
                value = look_up("holes", node.name)
                yield on_value(value) if isinstance(value, str) else _default(node.name, defaults)
            elif isinstance(node, If):
                holds = look_up("conditions", node.name)
                holds = look_up("holes", node.name) if holds is None else holds
                if holds is None:
                    holds = _default(node.name, defaults) not in ("", "false", "False", "0", "null")
                yield from pieces(node.then if holds else node.otherwise, scopes)
            elif isinstance(turns := look_up("loops", node.name), list):
                for turn in turns:
                    yield from pieces(node.body, [(turn, Counter()), *scopes])
            else:
                raise RebuildError(
                    f"the prompt has a loop, `for {node.name}`, whose items the trace does not show. "
                    "Set [backtest] render to a command that builds the prompt."
                )

    return "".join(pieces(template, [(values, Counter())]))


def _default(name: str, defaults: Mapping[str, str]) -> str:
    bare = re.split("[!:]", name)[0]
    if bare not in defaults:
        raise RebuildError(
            f"the prompt has a placeholder, `{name}`, whose value the trace does not show. Give it in the "
            "trace's metadata or in [backtest] variables."
        )
    return defaults[bare]
