"""What a night came to, for the morning."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from climber.domain.candidate import Candidate, Evidence
from climber.domain.finding import Cluster
from climber.domain.night import NightEnding
from climber.domain.rollout import Method, unit
from climber.models import Spend
from climber.review import prose
from climber.review.blocks import Block, Code, Heading, Table
from climber.review.layout import describe, describe_suite
from climber.util.text import Json, counted, one_line

_CLUSTERS = 8
_ENDINGS = {
    "budget": "The search used its budget.",
    "spending_cap": "It reached a cap on spending.",
    "time_limit": "It reached its time limit.",
    "nothing_to_try": "Nothing was left to try.",
}


@dataclass
class NightReport:
    stop_reason: NightEnding
    night: int | None = None  # None where no night was started
    rollouts: int = 0
    winner: Candidate | None = None
    clusters: list[Cluster] = field(default_factory=list)
    edits: list[Candidate] = field(default_factory=list)
    spend: Spend = field(default_factory=Spend)
    why: str | None = None  # no night was started
    check: Evidence | None = None  # from dev cases, for `evaluate --check`
    rejected: int = 0  # trace records that could not be read
    fetch_error: str | None = None  # why [ingest] command failed
    method: Method = "rollouts"


def describe_outcome(outcome: NightReport) -> dict[str, Json]:
    """A night in JSON output. This is public."""
    return {
        "night": outcome.night,
        "rollouts": outcome.rollouts,
        "stop_reason": outcome.stop_reason,
        "reason": outcome.why,
        "winner": outcome.winner and describe(outcome.winner),
        "check": outcome.check and _describe_check(outcome.check),
        "clusters": [{"id": c.id, "title": c.title, "runs": c.runs} for c in outcome.clusters],
        "candidates": [describe(edit) for edit in outcome.edits],
        "model_spend": msgspec.structs.asdict(outcome.spend),
        "rejected": outcome.rejected,
        "fetch_error": outcome.fetch_error,
    }


def _describe_check(evidence: Evidence) -> dict[str, Json]:
    fields = {
        name: getattr(evidence, name)
        for name in ("gain", "verdict", "cases", "fixed", "broken", "breaches", "method")
    }
    fields |= {"interval": [evidence.low, evidence.high], "suite": describe_suite(evidence)}
    return fields | {"warnings": prose.warnings(evidence)}


def _lay_out_check(evidence: Evidence) -> Iterator[Block]:
    unsure = "It is not shown to be worse" + (" on new inputs" if evidence.suite_verdict == "worse" else "")
    found = {"worse": "It is worse", "confirmed": "It is better on dev cases"}.get(evidence.verdict, unsure)
    yield f"{found}: {prose.span(evidence)} on {counted(evidence.cases, 'dev case')}."
    if evidence.verdict == "inconclusive" and evidence.suite_verdict in ("confirmed", "worse"):
        yield prose.on_own_cases(evidence)
    yield from filter(None, [prose.measures(evidence), *prose.grouped_runs(evidence)])
    yield from (f"But {breach}." for breach in evidence.breaches)
    yield from prose.warnings(evidence)
    for word, ids in (("Fixed", evidence.fixed), ("Broken", evidence.broken)):
        if ids:
            yield (
                f"{word} ({len(ids)}): "
                f"{', '.join(one_line(case, 40) for case in ids[:20])}{' …' if ids[20:] else ''}"
            )


def lay_out_outcome(outcome: NightReport, prefix: str = "") -> Iterator[Block]:
    """`prefix` goes before the command to type next."""
    if outcome.night is None:
        none = "Nothing was backtested" if outcome.method == "backtest" else "No rollouts were run"
        yield f"{none}. {outcome.why or ''}"
        return
    if outcome.check:
        yield from _lay_out_check(outcome.check)
        return
    yield Heading(f"Night {outcome.night}", 1)
    states = Counter(edit.state for edit in outcome.edits)
    fates = ", ".join(f"{count} {state.replace('stacked', 'kept')}" for state, count in states.most_common())
    tried = f", {counted(len(outcome.edits), 'edit')} ({fates})" if outcome.edits else ""
    spend = outcome.spend
    paid = (
        f", {spend.tokens:,} model tokens" + (f" (${spend.usd:.2f})" if spend.usd else "")
        if spend.tokens
        else ""
    )
    spent = counted(outcome.rollouts, unit(outcome.method))
    yield f"{spent}{tried}{paid}. {_ENDINGS.get(outcome.stop_reason, '')}"
    if outcome.clusters and outcome.stop_reason != "evaluated":
        yield Heading("What was failing")
        shown = outcome.clusters[:_CLUSTERS]
        yield Table(
            [("Cluster", "Runs", "Title"), *((c.id, f"{c.runs:,}", one_line(c.title, 90)) for c in shown)]
        )
        if rest := len(outcome.clusters) - len(shown):
            yield f"For {rest} more: climber clusters"
    if (winner := outcome.winner) is None:
        yield "There is no new winner. To see what became of each edit:"
        yield Code(f"{prefix}climber candidates", "sh")
        return
    if winner.is_no_improvement:
        yield Heading("No improvement found")
        yield f'{winner.id}, "{winner.title}", went to the gate. {prose.summary(winner)}'
        yield "It stays on record, and there is nothing to decide."
        return
    yield Heading(f"{'Winner' if winner.kind == 'winner' else 'Candidate'} {winner.id}: {winner.title}")
    yield prose.summary(winner)
    assert winner.evidence
    evidence = winner.evidence
    yield prose.tally(winner) or (
        f"The mean score went from {evidence.base_score:.1%} to {evidence.score:.1%}. "
        f"{prose.changed_cases(evidence)}"
    )
    yield from (f"But {breach}." for breach in evidence.breaches)
    yield from (*prose.grouped_runs(evidence), *prose.warnings(evidence))
    yield f"It is on {winner.branch or winner.commit}. Nothing has landed on {winner.base_branch}. Next:"
    yield Code(f"{prefix}climber review {winner.id}", "sh")
