"""A rollout is a trace too: this gives it the shape of one."""

from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta

from climber.config import GraderSettings
from climber.domain.candidate import Cost
from climber.domain.case import Case, is_check
from climber.domain.conversation import scenario_of
from climber.domain.finding import Finding
from climber.domain.messages import to_steps
from climber.domain.rollout import Rollout, reported_usage
from climber.domain.run import Outcome, Run, Step
from climber.store.replies import LongReply
from climber.util.masking import Masker
from climber.util.text import as_text


def as_run(rollout: Rollout, case: Case, grader: GraderSettings, masker: Masker) -> Run:
    reply = rollout.reply or {}
    asked, output = masker.value(case.input), reply.get("output")
    steps = to_steps(reply.get("messages") or [])
    if reply.get("user") and scenario_of(
        case.input, has_user=True
    ):  # As in a trace, it is the first message.
        asked = next((step.output for step in steps if step.kind == "user"), asked)
    if not steps:
        steps = [
            Step("user", output=as_text(asked)),
            *([Step("model", output=as_text(output))] if reply else []),
        ]
    outcome: Outcome = "unknown"
    if rollout.score is not None:
        outcome = "pass" if rollout.score >= grader.pass_score else "fail"
        steps.append(Step("grade", grader.kind or "grader", output=rollout.feedback or None))
    stop_reason = rollout.fault or ("outage" if rollout.error else reply.get("stop_reason"))
    tokens_in, tokens_out, usd = usage(rollout)
    return Run(
        run_id=rollout.run_id,
        format="rollout",
        origin="rollout",
        case_id=case.id,
        commit=rollout.commit,
        metadata=masker.value(case.metadata) if isinstance(case.metadata, dict) else {},
        started_at=rollout.ended_at - timedelta(seconds=rollout.seconds),
        ended_at=rollout.ended_at,
        outcome=outcome,
        score=rollout.score,
        stop_reason=None if stop_reason is None else as_text(stop_reason),
        input=asked,
        output=output,
        expected=None if is_check(case.expected) else masker.value(case.expected),
        feedback=rollout.feedback or rollout.error,
        tools=tools if isinstance(tools := reply.get("tools"), list) else [],
        input_tokens=tokens_in,
        output_tokens=tokens_out,
        cost_usd=usd,
        steps=steps,
    )


class Transcripts(Mapping[str, tuple[Run, list[Finding]]]):
    """Runs with their findings, by id. One with a long reply is built anew each time that it is asked for."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[Run | Callable[[], Run], list[Finding]]] = {}

    def add(self, rollout: Rollout, run: Run, findings: list[Finding], build: Callable[[], Run]) -> None:
        self._kept[run.run_id] = build if isinstance(rollout.reply, LongReply) else run, findings

    def findings(self, run_id: str) -> list[Finding]:
        """The list itself, which may be changed."""
        return self._kept[run_id][1]

    def __getitem__(self, run_id: str) -> tuple[Run, list[Finding]]:
        run, findings = self._kept[run_id]
        return run if isinstance(run, Run) else run(), findings

    def __contains__(self, run_id: object) -> bool:
        return run_id in self._kept

    def __iter__(self) -> Iterator[str]:
        return iter(self._kept)

    def __len__(self) -> int:
        return len(self._kept)


def cost_of(rollout: Rollout) -> Cost:
    """A backtest's is for one call. It stops at a failure, so the better side would seem the dearer."""
    tokens_in, tokens_out, usd = usage(rollout)
    tokens = None if (tokens_in, tokens_out) == (None, None) else (tokens_in or 0) + (tokens_out or 0)
    output = (rollout.reply or {}).get("output")
    amounts = rollout.seconds, tokens, usd, None if output is None else len(as_text(output))
    if (calls := calls_of(rollout)) == 1:
        return Cost(*amounts)
    return Cost(*(amount / calls if calls and amount is not None else None for amount in amounts))


def calls_of(rollout: Rollout) -> int:
    """What it took of the budget."""
    return int((rollout.reply or {}).get("calls", 1)) if rollout.method == "backtest" else 1


def usage(rollout: Rollout) -> tuple[int | None, int | None, float | None]:
    """Tokens in, tokens out and dollars, where the agent reported them."""
    return reported_usage(rollout.reply or {})
