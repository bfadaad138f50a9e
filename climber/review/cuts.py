"""A backtest's case as a reviewer sees it: the conversation up to the cut, and then each side's reply."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from climber.domain.messages import to_steps
from climber.domain.rollout import Rollout
from climber.domain.run import Run, Step
from climber.review.blocks import Block, Code, Table
from climber.store import Connection
from climber.store.runs import load_runs
from climber.util.text import counted, one_line

_REPLY, _CELL = 2000, 160  # characters of a reply: in full, and in a table


def at_the_cut(
    connection: Connection, rollouts: Sequence[Rollout | None], runs: Sequence[Run | None]
) -> tuple[list[Run | None], int | None]:
    """Each side as the recorded run up to the last step that both were asked, with its own reply after that.
    Gives the runs as they are, and no cut, unless they are a backtest's."""
    asked = [dict((r.reply or {}).get("steps", ())) if r and r.method == "backtest" else {} for r in rollouts]
    source = next((run.metadata.get("run") for run in runs if run and run.format == "backtest"), None)
    recorded = load_runs(connection, [source]) if source and any(asked) else []
    if not recorded:
        return list(runs), None
    cut = min(max(own) for own in asked if own)

    def whole(run: Run, steps: dict[int, list[object]]) -> Run:
        new = [s if s.parent is None else replace(s, parent=s.parent + cut) for s in to_steps(steps[cut])]
        if cut < max(steps):  # It passed here, and went on to a later step.
            return replace(
                run, steps=[*recorded[0].steps[:cut], *new], outcome="pass", score=1, feedback=None
            )
        return replace(run, steps=[*recorded[0].steps[:cut], *new, *run.steps[-1:]])

    return [
        whole(run, own) if run and cut in own else None for run, own in zip(runs, asked, strict=True)
    ], cut


def lay_out_cut(before: Run | None, after: Run | None, cut: int, most: int | None = None) -> Iterator[Block]:
    """With at `most` that many steps before the cut, beside the user's first message."""
    shown = before or after
    assert shown
    steps = [step for step in map(Step.original, shown.steps[:cut]) if step.kind != "system" and _line(step)]
    lines = [one_line(_line(step), _REPLY if most is None else 2 * _CELL) for step in steps]
    if most is not None and len(lines) > most + 2:
        lines[1:-most] = [f"({counted(len(lines) - most - 1, 'more step')})"]
    yield Code("\n".join(lines))
    replies = [
        " Then ".join(filter(None, map(_reply, run.steps[cut:]))) if run else "not asked"
        for run in (before, after)
    ]
    if most is None and max(map(len, replies)) > _CELL:
        yield from (
            Code(f"{side}: {text[:_REPLY]}")
            for side, text in zip(("Base", "Candidate"), replies, strict=True)
        )
    verdicts = [_verdict(run) if run else "" for run in (before, after)]
    rows = [[one_line(cell, _CELL) for cell in row] for row in (replies, verdicts)]
    yield Table([("The base's reply", "The candidate's reply"), *rows])


def _verdict(run: Run) -> str:
    return "Passes." if run.outcome == "pass" else f"Fails. {run.feedback}"


def _reply(step: Step) -> str:
    if step.kind == "tool":
        return f"{step.name}({step.input or ''})"
    return step.output or "" if step.kind == "model" else ""


def _line(step: Step) -> str:
    if step.kind == "tool":
        return f"tool: {_reply(step)} -> {step.output or ''}"
    return f"{step.kind}: {step.output}" if step.output else ""
