"""Markdown and plain text: what a heading, list or table describes, and the prompt itself."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from climber.proposals.builtin.places.tree import (
    HANDOVER,
    Place,
    Rank,
    Slot,
    newline_of,
    places_in,
    prompt_rank,
)
from climber.proposals.builtin.places.yaml_files import read_yaml
from climber.proposals.guards import frozen
from climber.proposals.syntax import FRONT_MATTER

_HEADING = re.compile(r" {0,3}#{1,6}\s+(.*?)[\s#]*$")
_UNDERLINE = re.compile(r" {0,3}(?:={3,}|-{3,})\s*$")
_ITEM = re.compile(r"\s*(?:[-*+]|\d+[.)])\s+")
_TERM = re.compile(
    r"(?:([`*_\"']+)(.+?):?\1|([^:=(]+?))\s*(?:\(.*?\)[`*]*)?(?::|\s[-\u2013\u2014]+\s|\s?=|\s[-=]>|$)"
)
_MARKED_TERM = re.compile(r"(`|\*\*)(.+?):?\1")
_RULE_ROW = re.compile(r"\s*\|?(?:\s*:?-+:?\s*\|)+(?:\s*:?-+:?\s*)?$")
_CELL = re.compile(r"(?:\\.|[^|\\])+")
_FENCE = re.compile(r"\s*(```|~~~)")
_NO_PARAGRAPH = ("|", "<", "{%", "{{#", "{{/")
_ABOUT = re.compile(r"descri|purpose|when|what|use|summary|mean", re.IGNORECASE)


@dataclass(frozen=True)
class _Line:
    start: int
    text: str  # without the white space at its end
    is_code: bool

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def indent(self) -> int:
        return len(self.text) - len(self.text.lstrip())


def prose_places(text: str, stem: str, folder: str) -> Iterator[Place]:
    matter = FRONT_MATTER.match(text)
    if matter:
        yield from _front_matter(matter, stem)
    lines = list(_lines(text, matter.end() if matter else 0))
    yield from described_in(text, lines)
    end = _prompt_end(text, lines)
    if stem == "description":  # of the tool or sub-agent that its folder holds
        yield Place(folder.rpartition("/")[2], end, Rank.LIKELY)
    rank = min(
        rank
        for rank in (prompt_rank(stem), prompt_rank(folder) and Rank.MISSING, Rank.POSSIBLE)
        if rank is not None
    )
    yield Place(None, end, Rank.LIKELY if stem.lower() in ("agents", "claude", "agent") else rank)
    yield Place(stem, end, Rank.MISSING)


def described_in(text: str, lines: list[_Line]) -> Iterator[Place]:
    header: list[str] = []
    for number, line in enumerate(lines):
        following = lines[number + 1].text if number + 1 < len(lines) else ""
        header = header if "|" in line.text else []
        if line.is_code or not line.text or _RULE_ROW.match(line.text):
            continue
        if heading := _HEADING.match(line.text):
            yield from _section(text, heading[1], line, lines[number + 1 :])
        elif _UNDERLINE.match(following):
            yield from _section(text, line.text, lines[number + 1], lines[number + 2 :])
        elif "|" in line.text and _RULE_ROW.match(following):
            header = [cell[0] for cell in _cells(line)]
        elif header:
            yield from _row(line, header)
        else:
            yield from _entry(text, line, lines[number + 1 :])


def _lines(text: str, start: int) -> Iterator[_Line]:
    fence = None
    for line in text[start:].split("\n"):
        mark = _FENCE.match(line)
        yield _Line(start, line.rstrip(), bool(fence or mark))
        if mark and fence in (None, mark[1]):
            fence = None if fence else mark[1]
        start += len(line) + 1


def _front_matter(matter: re.Match[str], stem: str) -> Iterator[Place]:
    try:
        node = read_yaml(matter[1])
    except ValueError:
        return
    for place in places_in(node, stem):
        yield replace(place, slot=replace(place.slot, at=place.slot.at + matter.start(1)))


def _is_paragraph(line: _Line) -> bool:
    starts_block = _HEADING.match(line.text) or _ITEM.match(line.text) or _UNDERLINE.match(line.text)
    return bool(line.text) and not (
        line.is_code or starts_block or line.text.lstrip().startswith(_NO_PARAGRAPH)
    )


def _section(text: str, title: str, heading: _Line, below: list[_Line]) -> Iterator[Place]:
    paragraph: list[_Line] = []
    for line, following in zip(below, [*below[1:], heading], strict=False):
        is_title = following is not heading and _UNDERLINE.match(following.text)
        if _is_paragraph(line) and not is_title and not line.text.rstrip("*_").endswith(":"):
            paragraph.append(line)
        elif paragraph or line.text:
            break
    if paragraph:
        slot = Slot(text[paragraph[0].start : paragraph[-1].end], paragraph[-1].end, str)
    else:
        slot = Slot("", heading.end, lambda new: newline_of(text) * 2 + new, own_line=True)
    title = re.sub(
        r"^(?:\d+[.)]\s*|(?:tool|function|category|label|intent):\s*)", "", title, flags=re.IGNORECASE
    )
    if name := _name(title.strip()):
        yield Place(name, slot, Rank.LIKELY)


def _entry(text: str, line: _Line, below: list[_Line]) -> Iterator[Place]:
    item = _ITEM.match(line.text)
    content = line.text[item.end() :] if item else line.text.lstrip()
    name = _name(content)
    if not name or not (item or content[len(name) :].strip("`*_ ")):
        return
    last = line
    for following in below:
        if not _is_paragraph(following) or following.indent <= line.indent:
            break
        last = following
    # Without a colon, a bare name would run on into the new sentence.
    colon = ":" if last is line and content == name else ""
    slot = Slot(text[line.start : last.end] + colon, last.end, lambda new: colon + new)
    yield Place(name, slot, Rank.LIKELY if item else Rank.POSSIBLE)


def _row(line: _Line, header: list[str]) -> Iterator[Place]:
    cells = _cells(line)
    about = next((n for n, title in enumerate(header) if n and _ABOUT.search(title)), len(header) - 1)
    if about < len(cells):
        cell = cells[about]
        end = line.start + cell.start() + (len(cell[0].rstrip()) or 1)
        slot = Slot(cell[0].strip(), end, lambda new: new.replace("|", "\\|"))
        names = (_name(cell[0].strip()) for cell in cells[:about])
        yield from (Place(name, slot, Rank.LIKELY) for name in names if name)


def _cells(line: _Line) -> list[re.Match[str]]:
    return list(_CELL.finditer(line.text, line.indent))


def _name(content: str) -> str | None:
    """What a heading, list item or cell is about: its first words, without their markup or arguments."""
    term = _TERM.match(content[:200]) or _MARKED_TERM.match(content)
    name = (term[2] or term[3]).partition("(")[0].strip() if term else ""
    return name if 0 < len(name) <= 80 else None


def _prompt_end(text: str, lines: list[_Line]) -> Slot:
    newline = newline_of(text)
    open_ended = next(
        (start for start, end in frozen.regions(text) if not frozen.is_closed(text[start:end])), None
    )
    written = [line for line in lines if line.text and (open_ended is None or line.start < open_ended)]
    while len(written) > 1 and not written[-1].is_code and HANDOVER.fullmatch(written[-1].text.strip()):
        written.pop()
    if not written:
        return Slot(text, lines[0].start, lambda new: new + newline, own_line=True)
    last = written[-1]
    bullet = re.match(r"[-*+] ", last.text) if not last.is_code else None
    lead = bullet[0] if bullet else "" if _is_paragraph(last) else newline
    end = text.find("\n", last.end)
    if end < 0:
        return Slot(text, len(text), lambda new: newline + lead + new, own_line=True)
    return Slot(text, end + 1, lambda new: lead + new + newline, own_line=True)
