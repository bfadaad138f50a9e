"""Whose prompt a cluster's edit belongs in, where a run has agents inside it."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from climber.domain.run import Run, Step
from climber.domain.speakers import RELAYED, function_of, of_subagents, prompt_of
from climber.proposals.briefs import Brief


class AgentAtFault(NamedTuple):
    agent: str | None  # None for the outermost
    prompts: set[str]  # the system prompts that it had at the failures' decisive steps
    is_apart: bool = False  # It is a sub-agent, which sees none of the outer agent's prompt.

    def file_among(self, texts: Mapping[str, str]) -> str | None:
        """The one that is most like an inner agent's prompt. Tonight's edits may have added lines to it."""
        if function := function_of(self.agent):
            return next((path for path, text in texts.items() if f"def {function}(" in text), None)
        shown = {line.strip() for prompt in self.prompts for line in prompt.splitlines()}

        def likeness(path: str) -> tuple[float, int]:
            lines = {line.strip() for line in texts[path].splitlines()} - {""}
            return len(lines & shown) / len(lines | shown), len(lines & shown)

        best = max(texts, key=likeness, default=None) if self.agent else None
        return best if best and likeness(best)[1] else None


def agent_at_fault(brief: Brief) -> AgentAtFault:
    """The agent in which most of the failures went wrong."""
    found = [aim for run in brief.failures if (aim := _aim_in(run, brief))]
    for agent, _ in Counter(aim.agent for aim in found).most_common(1):
        own = [aim for aim in found if aim.agent == agent]
        return AgentAtFault(agent, {prompt for aim in own for prompt in aim.prompts}, own[0].is_apart)
    return AgentAtFault(None, set())


def _aim_in(run: Run, brief: Brief) -> AgentAtFault | None:
    finding, steps = brief.finding_in(run), run.steps
    if not steps:
        return None
    at = _source(steps, min((finding and finding.position) or len(steps), len(steps) - 1))
    if not (prompt := prompt_of(steps, at)):
        return None
    outer = {step.output for step in steps if step.kind == "system" and step.parent is None}
    is_inner = prompt.parent is not None and prompt.output not in outer
    is_apart = is_inner and list(of_subagents(steps))[at]
    return AgentAtFault(steps[at].agent if is_inner else None, {prompt.output or ""}, is_apart)


def _source(steps: list[Step], at: int) -> int:
    """The step that this one passes on: a reply that it repeats, or the last of a sub-agent that failed."""
    step = steps[at]
    replies = [n for n, each in enumerate(steps) if each.kind == "model" and each.parent is not None]
    if step.kind == "tool":
        inside = [n for n in replies if steps[n].parent == at]
        return inside[-1] if step.is_error and inside else at
    said = (step.output or "").strip() if step.kind == "model" else ""
    for n in reversed([n for n in replies if said and n < at and steps[n].parent != step.parent]):
        earlier, cause = (steps[n].output or "").strip(), steps[steps[n].parent or 0]
        is_result = cause.kind == "tool" and earlier == (cause.output or "").strip()
        # Where most of the reply is its own, so is the fault.
        quotes = is_result and earlier in said and 2 * len(earlier) >= len(said)
        if quotes or (step.stop_reason == RELAYED and said in earlier):
            return _source(steps, n)
    return at
