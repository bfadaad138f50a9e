"""A packet as a document, and on disk."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from climber.domain.candidate import LIVE, Candidate, Evidence
from climber.domain.conversation import said_by
from climber.domain.rollout import unit
from climber.domain.run import Run
from climber.repo.diff_lines import characters_added, parse_diff
from climber.review import prose, trade
from climber.review.blocks import Block, Code, Heading, Items, Table, as_markdown
from climber.review.cuts import lay_out_cut
from climber.review.packets import Pair, ReviewPacket, ShownEdit
from climber.store.database import make_private_folder
from climber.util.text import Json, as_text, counted, listed, one_line

_SIGNS = {"added": "+", "removed": "-"}
_CLUSTERS, _IDS, _CASES = 8, 12, 5  # listed, where there are more
_STEP_LENGTH = 2000
_FOR_POOLING = ("scores", "first", "checks")
_CUTS, _STEPS_BEFORE_CUT = 3, 6
_EXPLAINED = ("id", "title", "rationale", "risks", "doubts", "also_fixes", "dev_gain", "needs", "is_rewrite")


def describe(candidate: Candidate) -> dict[str, Json]:
    """A candidate in JSON output. This is public."""
    names = "id kind state title branch commit base_branch base_commit night reason cluster_id edits"
    evidence = candidate.evidence
    return {name: getattr(candidate, name) for name in names.split()} | {
        "gain": evidence and evidence.gain,
        "interval": evidence and [evidence.low, evidence.high],
        "verdict": evidence and evidence.verdict,
        "method": evidence and evidence.method,
        "suite": evidence and describe_suite(evidence),
        "look": evidence and evidence.look,
        "cheaper": evidence is not None and evidence.is_cheaper,
        "breaches": evidence.breaches if evidence else [],
    }


def describe_suite(evidence: Evidence) -> dict[str, Json] | None:
    """The claim about the very cases that were run. This is public."""
    if (suite := evidence.suite) is None:
        return None
    found = {"gain": suite.gain, "interval": [suite.low, suite.high], "verdict": suite.verdict}
    return found | {"exact": suite.exact, "pairs": evidence.pairs}


def describe_packet(packet: ReviewPacket) -> dict[str, Json]:
    candidate, evidence = packet.candidate, packet.candidate.evidence
    return describe(candidate) | {
        "summary": packet.opening,
        "stale": packet.stale,
        "revise": packet.offer and packet.offer.command,
        "veto": packet.veto,
        "clusters": [{"id": f.cluster_id, "title": f.title, "cases": f.cases} for f in packet.failing],
        "explanations": [
            {name: getattr(shown.edit, name) for name in _EXPLAINED}
            | {"diff": shown.diff, "characters": shown.characters}
            | {"dev_fixed": shown.cases.fixed, "dev_broken": shown.cases.broken}
            for shown in packet.edits
        ],
        "left_out": [
            {name: getattr(shown.edit, name) for name in ("id", "title", "dev_gain", "reason")}
            | {"characters": shown.characters}
            for shown in packet.left_out
        ],
        "diff": packet.diff,
        "evidence": evidence
        and {k: v for k, v in msgspec.to_builtins(evidence).items() if k not in _FOR_POOLING},
        "reply_length": evidence
        and {"before": evidence.base_cost.characters, "after": evidence.cost.characters},
        "dev_fixed": candidate.dev_fixed,
        "dev_broken": candidate.dev_broken,
        "cautions": packet.cautions,
        "decisions": msgspec.to_builtins(packet.decisions),
    }


def write_packet(packet: ReviewPacket, root: Path) -> Path:
    folder = root / "candidates" / packet.candidate.id
    make_private_folder(folder)
    (folder / "packet.md").write_text(as_markdown(lay_out(packet)), encoding="utf-8")
    (folder / "packet.json").write_bytes(msgspec.json.format(msgspec.json.encode(describe_packet(packet))))
    (folder / "changes.diff").write_text(packet.diff, encoding="utf-8", newline="")
    return folder


def lay_out(packet: ReviewPacket, *, traces: bool = True) -> Iterator[Block]:
    """Without `traces`, nothing of any run's text is in it, beyond clusters' titles and the diff."""
    candidate = packet.candidate
    yield Heading(f"{candidate.id}: {candidate.title}", 1)
    yield packet.opening
    if candidate.kind == "winner" and candidate.rationale:
        yield candidate.rationale
    if tally := prose.tally(candidate):
        yield tally
    yield prose.gated_in(packet.gated_in) if packet.gated_in else prose.summary(candidate)
    if packet.stale:
        yield f"Stale: {packet.stale}. What follows may not hold for what would land."
    if candidate.commit:
        place = f"{candidate.branch or 'Commit'} at {candidate.commit[:10]}"
        yield f"{place}, for {candidate.base_branch}. It is {prose.state(candidate)}."
    yield from _what_was_failing(packet, traces)
    yield from _what_changed(packet, traces)
    yield Heading("Is it better?")
    yield from [prose.gated_in(packet.gated_in)] if packet.gated_in else prose.verdict(candidate)
    if packet.could_settle:
        yield prose.WILL_GATHER
    if candidate.evidence:
        yield f"It fixed {counted(len(candidate.evidence.fixed), 'holdout case')}" + (
            f", and {counted(len(candidate.dev_fixed), 'dev case')} in the search."
            if candidate.dev_fixed
            else "."
        )
    if traces:
        yield from _contrasts(packet.fixed[:_CASES])
    if lines := faults(packet):
        yield from (Heading("Is the fault gone?", 3), Items(lines))
    yield from _what_got_worse(packet, traces)
    yield from _what_it_costs(packet)
    yield from _decide(packet)


def faults(packet: ReviewPacket) -> list[str]:
    """For each cluster that it was written for, whether the gate's runs still fail that way."""
    evidence = packet.candidate.evidence
    if evidence is None or evidence.suite is None:
        return []
    return [
        prose.fault(each.title, evidence.faults.get(each.cluster_id)) for each in packet.failing[:_CLUSTERS]
    ]


def lay_out_case(pair: Pair) -> Iterator[Block]:
    yield Heading(f"Case {pair.case_id}", 1)
    if pair.cut is not None:
        yield from lay_out_cut(pair.before, pair.after, pair.cut)
        return
    for side, run in (("On the base", pair.before), ("On the candidate", pair.after)):
        yield Heading(f"{side}: {run.outcome if run else 'not run'}")
        for step in run.steps if run else []:
            name = " ".join(filter(None, [step.kind, step.name if step.kind == "tool" else None]))
            text = " -> ".join(filter(None, [step.input if step.kind == "tool" else None, step.output]))
            if text:
                cut = f"… ({len(text):,} characters)" if len(text) > _STEP_LENGTH else ""
                yield Code(f"{name}{' (error)' if step.is_error else ''}: {text[:_STEP_LENGTH]}{cut}")


def _what_was_failing(packet: ReviewPacket, traces: bool) -> Iterator[Block]:
    yield Heading("What was failing")
    if not packet.failing:
        yield "This change was not written for a cluster of failures."
    lines = []
    for failing in packet.failing[:_CLUSTERS]:
        size = counted(failing.cases, "dev case") if failing.cases else "no dev case reproduces it"
        example = f" For example: {_brief(failing.examples[0])}" if traces and failing.examples else ""
        lines.append(f"{failing.title} ({size}).{example}")
    if rest := packet.failing[_CLUSTERS:]:
        lines.append(f"{len(rest)} smaller clusters ({counted(sum(f.cases for f in rest), 'dev case')}).")
    yield Items(lines)


def _what_changed(packet: ReviewPacket, traces: bool) -> Iterator[Block]:
    yield Heading("What changed")
    yield from packet.cautions
    is_alone = len(packet.edits) == 1 and packet.candidate.kind != "branch"
    is_rewritten = any(shown.edit.is_rewrite for shown in packet.edits)
    whole: list[Block] = [Code(packet.diff, "diff") if packet.diff else "There is no diff."]
    if is_rewritten and not is_alone:
        yield from (*whole, prose.REWRITTEN)
    for shown in packet.edits:
        yield from (
            [] if packet.candidate.kind == "edit" else [Heading(f"{shown.edit.id}: {shown.edit.title}", 3)]
        )
        yield from _edit(shown, traces, with_lines=not (is_alone or shown.edit.is_rewrite))
    if is_alone or not is_rewritten:
        yield from [Heading("The whole diff", 3)] if packet.edits and not is_alone else []
        yield from whole


def _edit(shown: ShownEdit, traces: bool, *, with_lines: bool) -> Iterator[Block]:
    edit = shown.edit
    if traces and edit.rationale:
        yield edit.rationale
    if with_lines and (lines := _changed_lines(shown.diff)):
        yield Code(lines, "diff")
    notes = [
        *(f"Risk of {edit.id}: {risk}" for risk in edit.risks),
        *(f"Doubt beside {edit.id}: {doubt}" for doubt in edit.doubts),
        *(f"Cluster {key} has the cause that {edit.id} is meant to mend." for key in edit.also_fixes),
    ]
    needs = [f"It works only together with {listed(edit.needs)}."] if edit.needs else []
    yield Items([*_changed_cases(shown), *needs, *(notes if traces else [])])


def _changed_lines(diff: str) -> str:
    lines = []
    for file in parse_diff(diff):
        lines += [
            f"@@ {file.name}",
            *(_SIGNS[line.kind] + line.text for line in file.lines if line.kind in _SIGNS),
        ]
    return "\n".join(lines)


def _changed_cases(shown: ShownEdit) -> list[str]:
    said = [
        f"{verb} {counted(len(ids), 'dev case')}: {_some(ids)}."
        for verb, ids in (("Fixed", shown.cases.fixed), ("Broke", shown.cases.broken))
        if ids
    ]
    said += [prose.NONE_BROKEN] if shown.cases.fixed and not shown.cases.broken else []
    return said if said or shown.edit.is_rewrite else [prose.no_case_changed(shown.edit)]


def _some(case_ids: list[str]) -> str:
    return ", ".join(one_line(case, 40) for case in case_ids[:_IDS]) + (
        " and more" if case_ids[_IDS:] else ""
    )


def _what_got_worse(packet: ReviewPacket, traces: bool) -> Iterator[Block]:
    candidate, evidence = packet.candidate, packet.candidate.evidence
    yield Heading("What got worse")
    if evidence is None:
        whole = packet.gated_in
        yield f"See `climber review {whole.id}`." if whole else "That is not known until it meets the gate."
        return
    yield Items([f"{breach[0].upper()}{breach[1:]}." for breach in evidence.breaches])
    if evidence.broken:
        retired = [case for case in evidence.broken if case in packet.dev_inputs]
        opening = f"Opening {'any other' if retired else 'one'} retires it to dev"
        yield (
            f"{counted(len(evidence.broken), 'holdout case')} scored lower: {_some(evidence.broken)}. "
            + (f"Since retired to dev: {_some(retired)}. " if retired else "")
            + ("To see one: " if retired == evidence.broken else f"{opening}: ")
            + f"climber review {candidate.id} --case ID"
        )
    else:
        yield "No holdout case scored lower."
    if candidate.dev_broken:
        yield f"{counted(len(candidate.dev_broken), 'dev case')} passed on the base and failed in the search."
        yield from _contrasts(packet.broken[: 2 * _CASES] if traces else [])
    yield from filter(None, [prose.losses(evidence), prose.unseen_harm(evidence)])


def _what_it_costs(packet: ReviewPacket) -> Iterator[Block]:
    yield Heading("What it costs")
    if evidence := packet.candidate.evidence:
        yield Table([(prose.cost_heading(evidence), "Base", "Candidate", "Change"), *prose.costs(evidence)])
    yield price(packet)
    if rows := trade.trade_rows(packet):
        yield from (
            Heading("Gain against added text", 3),
            trade.NOTE,
            Table([trade.HEADER, *rows]),
        )
    if packet.left_out:
        yield from (trade.LEFT_OUT, Items(trade.left_out_lines(packet)))


def price(packet: ReviewPacket) -> str:
    """What the change adds to the harness, and what finding it took."""
    growth = characters_added(packet.diff)
    said = f"The harness {'grows' if growth >= 0 else 'shrinks'} by {counted(abs(growth), 'character')}."
    return said + (
        f" Night {packet.night.number} used {counted(packet.rollouts, unit(packet.night.method))}."
        if packet.night
        else ""
    )


def _decide(packet: ReviewPacket) -> Iterator[Block]:
    candidate = packet.candidate
    yield Heading("Decision")
    yield Items(
        [
            f"{d.action.capitalize()}{' (override)' if d.overridden else ''} by {d.decided_by}, "
            f"{d.decided_at:%Y-%m-%d %H:%M %Z}: {d.reason}"
            for d in packet.decisions
        ]
    )
    if packet.offer:
        yield from (packet.offer.summary, Code(packet.offer.command, "sh"))
    if packet.veto:
        yield packet.veto
    elif candidate.state == "approved" and packet.decisions and packet.decisions[-1].action == "approve":
        yield Code(f"climber rollback {candidate.id}", "sh")
    elif candidate.state in LIVE:
        override = "" if packet.is_accepted and not packet.stale else ' --override "REASON"'
        if (
            not (packet.is_accepted or packet.stale)
            and candidate.evidence
            and candidate.evidence.is_accepted("suite")
        ):
            yield prose.HOW_TO_ACCEPT_SUITE
        yield Code(
            f'climber approve {candidate.id}{override}\nclimber reject {candidate.id} --reason "TEXT"', "sh"
        )
        if packet.is_revisable:
            yield prose.HOW_TO_REVISE
            yield Code(f"climber revise {candidate.id} --without EDIT", "sh")
    elif not packet.decisions:
        yield f"None is needed: it is {prose.state(candidate)}."


def _brief(run: Run) -> str:
    why = (
        one_line("; ".join(run.feedback.splitlines()), 120)
        if run.feedback
        else f'it answered "{one_line(as_text(run.output), 80)}"'
    )
    asked = " / ".join(said_by("user", run.input)) or run.input
    return f'"{one_line(asked, 120)}": {why}'


def _contrasts(pairs: list[Pair]) -> Iterator[Block]:
    yield Items([_contrast(pair) for pair in pairs if pair.cut is None])
    for pair in pairs[:_CUTS]:
        if pair.cut is not None:
            yield Heading(f"Case {pair.case_id}", 3)
            yield from lay_out_cut(pair.before, pair.after, pair.cut, _STEPS_BEFORE_CUT)


def _contrast(pair: Pair) -> str:
    runs = [run for run in (pair.before, pair.after) if run]
    worst = min(runs, key=lambda run: run.score or 0, default=None)
    return (
        f"{one_line(pair.case_id, 40)}, {'now' if worst is pair.after else 'was'} failing: {_brief(worst)}"
        if worst
        else pair.case_id
    )
