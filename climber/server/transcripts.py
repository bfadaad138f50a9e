"""Runs as pages show them: each step with what was found at it, and with the agents around it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import groupby, takewhile
from typing import NamedTuple

from climber.domain.finding import Finding
from climber.domain.run import Run, Step
from climber.review.packets import Pair
from climber.store import Connection
from climber.store.clusters import load_findings
from climber.util.tracebacks import last_line

STEPS = 200  # on one page
_BESIDE = 16  # steps, where two transcripts are side by side
_LONG = 60  # steps, above which each is folded to one line
_DEEPEST = 6  # levels of agents that are indented


class TranscriptLine(NamedTuple):
    position: int
    step: Step
    findings: list[Finding]
    is_failing: bool
    within: tuple[int, ...]  # the steps that started the sub-agents around it, the outermost first
    agent: str | None  # only in a run of several
    is_match: bool


class SubagentLines(NamedTuple):
    agent: str | None
    caller: int  # the step that started it
    items: "list[TranscriptLine | SubagentLines]"


@dataclass(frozen=True)
class TranscriptView:
    run: Run
    findings: list[Finding]
    pattern: str | None = None  # what was searched for

    @cached_property
    def failing(self) -> int | None:
        """The step of the main finding. Where that has none, it is the answer that failed."""
        main = next((finding for finding in self.findings if finding.main), None)
        if main and main.position is not None:
            return main.position
        if self.run.outcome != "fail" and not main:
            return None
        answers = (position for position, step in enumerate(self.run.steps) if step.kind == "model")
        return max(answers, default=None)

    @cached_property
    def lines(self) -> list[TranscriptLine]:
        """All but the replies that only carry tool calls."""
        return [line for line in self._all_lines if _has_content(line)]

    @cached_property
    def errors(self) -> list[int]:
        return [line.position for line in self.lines if line.step.is_error]

    @cached_property
    def matches(self) -> list[int]:
        return [line.position for line in self.lines if line.is_match]

    @property
    def is_long(self) -> bool:
        return len(self.run.steps) > _LONG

    def page(self, number: int) -> list[TranscriptLine]:
        """A short run also shows the replies that only carry calls, where their time or tokens are known."""
        lines = self._all_lines[(number - 1) * STEPS : number * STEPS]
        return [line for line in lines if _has_content(line) or (not self.is_long and is_measured(line.step))]

    def excerpt(self, around: int | None = None, most: int = _BESIDE) -> list[TranscriptLine]:
        """The steps around a position, or the failing one, or else the last."""
        around = self.failing if around is None else around
        last = len(self.lines) - most
        at = sum(line.position < around for line in self.lines) if around is not None else len(self.lines)
        return self.lines[max(min(last, at - most // 2), 0) :][:most]

    def up_to(self, cut: int) -> list[TranscriptLine]:
        """The last recorded steps before a backtest's cut."""
        return [line for line in self.lines if line.position < cut and line.step.kind != "system"][-_BESIDE:]

    def from_on(self, cut: int) -> list[TranscriptLine]:
        return [line for line in self.lines if line.position >= cut]

    def counterpart(self, other: "TranscriptView") -> int | None:
        """The step to set beside the other run's failing one: the like call, or else the same place."""
        if other.failing is None or other.failing == other.lines[-1].position:
            return None
        main = next((finding for finding in other.findings if finding.main), None)
        tool = (main and main.tool) or other.run.steps[other.failing].name
        calls = [line.position for line in self.lines if line.step.kind == "tool" and line.step.name == tool]
        place = other.failing
        return min(calls, key=lambda position: abs(position - place), default=place)

    def said_of(self, finding: Finding) -> str:
        """Where the finding only quotes the start of a traceback, its last line."""
        at, steps = finding.position, self.run.steps
        output = (steps[at].output or "") if at is not None and at < len(steps) else ""
        return (output.startswith(finding.detail) and last_line(output)) or finding.detail

    @cached_property
    def _all_lines(self) -> list[TranscriptLine]:
        steps, found = self.run.steps, defaultdict(list)
        for finding in self.findings:
            found[finding.position].append(finding)
        has_several = len({step.agent for step in steps} - {None}) > 1
        lines = []
        for at, (step, within) in enumerate(zip(steps, _callers(steps), strict=True)):
            agent, is_failing = step.agent if has_several else None, at == self.failing
            lines.append(TranscriptLine(at, step, found[at], is_failing, within, agent, self._matches(step)))
        return lines

    def _matches(self, step: Step) -> bool:
        pattern = self.pattern
        return bool(pattern and any(re.search(pattern, t) for t in (step.name, step.input, step.output) if t))


def nested(lines: Sequence[TranscriptLine], depth: int = 0) -> list[TranscriptLine | SubagentLines]:
    """The lines, with each sub-agent's gathered under its name."""
    items: list[TranscriptLine | SubagentLines] = []
    for caller, group in groupby(lines, lambda line: line.within[depth : depth + 1]):
        inner = list(group)
        if caller:
            own = (line.agent for line in inner if len(line.within) == depth + 1)
            items.append(SubagentLines(next(filter(None, own), None), caller[0], nested(inner, depth + 1)))
        else:
            items += inner
    return items


def _has_content(line: TranscriptLine) -> bool:
    step, is_marked = line.step, line.findings or line.is_failing or line.is_match
    return bool(step.output or step.original().kind == "tool" or step.is_error or is_marked)


def is_measured(step: Step) -> bool:
    return bool(step.input_tokens or (step.started_at and step.ended_at and step.ended_at > step.started_at))


def _callers(steps: Sequence[Step]) -> list[tuple[int, ...]]:
    """A call or a grade is on the level of its reply. Any other child of a step is a level down."""
    callers: list[tuple[int, ...]] = []
    for step, parent in zip(steps, _parents(steps), strict=True):
        within: tuple[int, ...] = ()
        if parent is not None and 0 <= parent < len(callers):
            within = callers[parent]
            is_call = step.original().kind == "tool" and steps[parent].original().kind == "model"
            if not is_call and step.kind != "grade":
                within = (*within, parent)[:_DEEPEST]
        callers.append(within)
    return callers


def _parents(steps: Sequence[Step]) -> list[int | None]:
    """Some tracers record a sub-agent beside its caller. Only the times show that it ran inside a call."""
    parents = [step.parent for step in steps]
    running: list[tuple[int, datetime, datetime]] = []
    for at, step in enumerate(steps):
        if not (step.agent and (start := step.started_at) and (end := step.ended_at)):
            continue
        running = [call for call in running if call[2] >= start]
        around = [
            i
            for i, began, ended in running
            if began < start and end <= ended and steps[i].agent != step.agent
        ]
        if step.kind == "tool":
            running.append((at, start, end))
        elif step.kind == "model" and step.parent is None and around:
            asked = takewhile(lambda i: steps[i].kind in ("system", "user"), reversed(range(at)))
            for inner in (at, *asked):
                parents[inner] = around[-1]
    return parents


class Compared(NamedTuple):
    case_id: str
    before: TranscriptView | None
    after: TranscriptView | None
    cut: int | None = None


def compare(connection: Connection, pairs: Sequence[Pair]) -> list[Compared]:
    run_ids = [run.run_id for pair in pairs for run in (pair.before, pair.after) if run]
    findings = load_findings(connection, run_ids) if run_ids else []

    def transcript(run: Run | None) -> TranscriptView | None:
        return TranscriptView(run, [f for f in findings if f.run_id == run.run_id]) if run else None

    return [
        Compared(pair.case_id, transcript(pair.before), transcript(pair.after), pair.cut) for pair in pairs
    ]
