"""Finds a template in recorded text, and reads off what filled it.

The template becomes a small program that is run with backtracking. No instruction is tried twice at one
position, so the time is bounded by the product of the two lengths, and is about linear in practice.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from climber.evaluation.backtest.requests.templates import Hole, If, Template, Values

WORD = re.compile(r"[\u2e80-\u9fff]|[^\W\u2e80-\u9fff]+|\S")  # Chinese and Japanese have no spaces
_LINE_END = re.compile(r"(?<![ \t\r])[ \t\r]++(?=\n)")
_MAX_STEPS = 200_000  # for one match; a template that needs more has too little text of its own to go by

Extent = tuple[int, int]
Phrases = frozenset[tuple[str, str, str]]


def phrases_of(words: list[str]) -> Phrases:
    """Each run of three words."""
    return frozenset(zip(words, words[1:], words[2:], strict=False))


class Recorded:
    """Text from a trace. `tidy` has no carriage return or blank before a line's end."""

    def __init__(self, text: str) -> None:
        self.text, self.tidy = text, _LINE_END.sub("", text)
        self._cuts, self._removed = [-1], [0]
        for found in _LINE_END.finditer(text) if len(self.tidy) < len(text) else ():
            self._cuts.append(found.start() - self._removed[-1])
            self._removed.append(self._removed[-1] + len(found[0]))

    def original(self, position: int) -> int:
        return position + self._removed[bisect_left(self._cuts, position) - 1]

    @cached_property
    def phrases(self) -> Phrases:
        return phrases_of(WORD.findall(self.text))


@dataclass(frozen=True)
class TemplateMatch:
    start: int
    end: int
    values: Values
    holes: tuple[Extent, ...]
    weight: int  # the characters of the template's own text that were found
    is_exact: bool = True


class _Instruction(NamedTuple):
    kind: Literal["text", "hole", "fork", "jump", "then", "else", "loop", "turn", "leave", "end"]
    text: str = ""  # or a name
    target: int = 0  # of a jump, or of a fork's second choice


class _Mark(NamedTuple):
    """One instruction on the way taken, and the text that it covered."""

    before: "_Mark | None"
    instruction: _Instruction
    start: int
    end: int


def search(template: Template, recorded: Recorded) -> TemplateMatch | None:
    """The first occurrence that splits no word. One that ends with a line is preferred."""
    text = recorded.tidy

    def ends_line(at: int) -> bool:
        return at == len(text) or "\n" in text[max(at - 1, 0) : at + 1]

    for ends in (ends_line, lambda at: not _splits_word(text, at)):
        if way := _run(_compile(template, anywhere=True), text, ends):
            return _read(way[1:], recorded, way[0].end)
    return None


def whole(template: Template, text: str) -> TemplateMatch | None:
    recorded = Recorded(text)
    way = _run(_compile(template, anywhere=False), recorded.tidy, lambda at: at == len(recorded.tidy))
    return _read(way, recorded, 0) if way else None


def _splits_word(text: str, at: int) -> bool:
    pair = text[at - 1 : at + 1] if 0 < at < len(text) else ""
    return pair.isascii() and pair.isalnum()


@lru_cache(maxsize=1024)
def _compile(template: Template, anywhere: bool) -> tuple[tuple[_Instruction, re.Pattern[str] | None], ...]:
    """Each hole comes with a pattern for the places where it could end."""
    program = [_Instruction("hole")] if anywhere else []

    def add(nodes: Template) -> None:
        for node in nodes:
            if isinstance(node, str):
                program.append(_Instruction("text", _LINE_END.sub("", node)))
            elif isinstance(node, Hole):
                program.append(_Instruction("hole", node.name))
            elif isinstance(node, If):
                # A branch that has text is tried first, since the empty one fits anywhere.
                sides = [(_Instruction("then", node.name), node.then)]
                sides.insert(bool(node.then), (_Instruction("else", node.name), node.otherwise))
                fork = len(program)
                program.extend([_Instruction("fork"), sides[0][0]])
                add(sides[0][1])
                jump = len(program)
                program.extend([_Instruction("jump"), sides[1][0]])
                add(sides[1][1])
                program[fork] = _Instruction("fork", target=jump + 1)
                program[jump] = _Instruction("jump", target=len(program))
            else:
                fork = len(program) + 1
                program.extend([_Instruction("loop", node.name), _Instruction("fork"), _Instruction("turn")])
                add(node.body)
                program.extend([_Instruction("jump", target=fork), _Instruction("leave")])
                program[fork] = _Instruction("fork", target=len(program) - 1)

    add(template)
    program.append(_Instruction("end"))
    return tuple(
        (one, _stops(program, n + 1) if one.kind == "hole" else None) for n, one in enumerate(program)
    )


def _stops(program: list[_Instruction], first: int) -> re.Pattern[str] | None:
    """What the text can go on with from an instruction. None where that is anything."""
    openings, waiting = set(), [first]
    for number in waiting:
        kind, text, target = program[number]
        if kind in ("hole", "end"):
            return None
        if kind == "text":
            openings.add(re.escape(text.rstrip()[:40] or text[0]))
            openings |= {r"\n"} if not text.strip(" \t") else set()
            openings |= {r"\A" + re.escape(text.strip()[:40])} if text[0].isspace() else set()
            continue
        following = {"fork": [number + 1, target], "jump": [target]}.get(kind, [number + 1])
        waiting += [one for one in following if one not in waiting]
    return re.compile("|".join([*sorted(openings), r"\Z"]))


def _run(
    program: tuple[tuple[_Instruction, re.Pattern[str] | None], ...], text: str, ends: Callable[[int], bool]
) -> list[_Mark] | None:
    seen: set[tuple[int, int]] = set()
    # A hole that led nowhere from one position leads nowhere from a later one.
    exhausted: dict[int, int] = {}
    last = len(text.rstrip())

    def hole(number: int, start: int, mark: _Mark | None) -> Iterator[tuple[int, int, _Mark | None]]:
        instruction, stops = program[number]
        end = start
        while end <= min(len(text), exhausted.get(number, len(text) + 1) - 1):
            if stops and (stop := stops.search(text, end)):
                end = stop.start()
            if instruction.text or not _splits_word(text, end):
                yield number + 1, end, _Mark(mark, instruction, start, end)
            end += 1
        exhausted[number] = min(start, exhausted.get(number, start))

    choices: list[Iterator[tuple[int, int, _Mark | None]]] = [iter([(0, 0, None)])]
    while choices and len(seen) < _MAX_STEPS:
        if (choice := next(choices[-1], None)) is None:
            choices.pop()
            continue
        number, at, mark = choice
        while (number, at) not in seen:
            seen.add((number, at))
            kind, literal, target = instruction = program[number][0]
            if kind == "hole":
                choices.append(hole(number, at, mark))
                break
            end = _after(literal, text, at, last) if kind == "text" else at
            if end is None or (kind == "end" and not ends(at)):
                break
            if kind == "fork":
                choices.append(iter([(target, at, mark)]))
            mark = _Mark(mark, instruction, at, end)
            if kind == "end":
                return _way(mark)
            number, at = target if kind == "jump" else number + 1, end
    return None


def _after(literal: str, text: str, at: int, last: int) -> int | None:
    """Where a literal that starts at a position ends. The recording may lack blanks at a line's end, and
    white space at either of its own ends."""
    if at == 0 and not text[:1].isspace():
        literal = literal.lstrip()
    if text.startswith(literal, at):
        return at + len(literal)
    if text.startswith(bare := literal.rstrip(" \t"), at) and text.startswith("\n", at + len(bare)):
        return at + len(bare)
    return len(text) if text.startswith(bare := literal.rstrip(), at) and at + len(bare) >= last else None


def _way(mark: _Mark | None) -> list[_Mark]:
    way = []
    while mark:
        way.append(mark)
        mark = mark.before
    return way[::-1]


def _read(way: list[_Mark], recorded: Recorded, start: int) -> TemplateMatch:
    scopes, holes, weight = [values := Values()], [], 0
    loops: list[list[Values]] = []
    for _, (kind, name, _), begin, end in way:
        if kind == "text":
            weight += end - begin
        elif kind == "hole":
            holes.append(span := (recorded.original(begin), recorded.original(end)))
            scopes[-1].holes.setdefault(name, []).append(recorded.text[span[0] : span[1]])
        elif kind in ("then", "else"):
            scopes[-1].conditions.setdefault(name, []).append(kind == "then")
        elif kind == "loop":
            loops.append([])
            scopes[-1].loops.setdefault(name, []).append(loops[-1])
            scopes.append(Values())
        elif kind == "turn":
            scopes[-1] = Values()
            loops[-1].append(scopes[-1])
        elif kind == "leave":
            scopes.pop()
            loops.pop()
    return TemplateMatch(
        recorded.original(start), recorded.original(way[-1].end), values, tuple(holes), weight
    )
