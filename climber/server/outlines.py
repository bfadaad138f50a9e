"""The outline of a long run: its turns, sub-agents, stretches of tool calls and errors."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from climber.server.readable import complaint
from climber.server.transcripts import STEPS, TranscriptLine, TranscriptView
from climber.util.text import one_line

_ELSEWHERE = 100  # entries for the steps of other pages
_TOOLS = 3  # named in one entry


class OutlineEntry(NamedTuple):
    position: int
    depth: int
    kind: str  # "user", "agent", "tools" or "error"
    text: str


def outline(transcript: TranscriptView, page: int) -> tuple[list[OutlineEntry], int]:
    """Of other pages it has only the agents and errors. Also returns how many of those it leaves out."""
    entries = list(_entries(transcript))
    here = [entry for entry in entries if entry.position // STEPS == page - 1]
    others = [e for e in entries if e.position // STEPS != page - 1 and e.kind in ("agent", "error")]
    nearest = sorted(others, key=lambda entry: abs(entry.position - (page - 0.5) * STEPS))[:_ELSEWHERE]
    return sorted([*here, *nearest], key=lambda entry: entry.position), len(others) - len(nearest)


def _entries(transcript: TranscriptView) -> Iterator[OutlineEntry]:
    def stretch(line: TranscriptLine) -> tuple[object, ...]:
        is_plain = line.step.kind in ("tool", "model") and not (line.step.is_error or line.is_failing)
        return line.position // STEPS, line.within, line.agent, None if is_plain else line.position

    speaking: tuple[object, ...] = ()
    for (*_, alone), group in groupby(transcript.lines, stretch):
        lines = list(group)
        position, step, depth, agent = lines[0].position, lines[0].step, len(lines[0].within), lines[0].agent
        if agent and speaking != (speaking := (agent, lines[0].within)):
            yield OutlineEntry(position, depth, "agent", one_line(agent, 60))
        said = one_line((complaint(step.output or "") if step.is_error else step.output or "")[:200], 60)
        if alone is None:
            if tools := Counter(line.step.name or "tool" for line in lines if line.step.kind == "tool"):
                names = [one_line(name, 30) + f" ×{n}" * (n > 1) for name, n in tools.most_common(_TOOLS)]  # noqa: RUF001
                more = [f"{len(tools) - _TOOLS} more"] * (len(tools) > _TOOLS)
                yield OutlineEntry(position, depth, "tools", ", ".join(names + more))
        elif step.is_error or lines[0].is_failing:
            tool = f"{one_line(step.name or 'tool', 30)}: " * (step.kind == "tool")
            yield OutlineEntry(position, depth, "error", tool + (said or step.kind))
        elif step.kind == "user":
            yield OutlineEntry(position, depth, "user", said)
