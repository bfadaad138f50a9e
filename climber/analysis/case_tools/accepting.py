"""Adds completed drafts to the case file."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from climber.analysis.case_tools.appending import append_rows
from climber.analysis.case_tools.drafts import was_seen
from climber.analysis.case_tools.from_runs import guess_read_only, read_only_line, require_grader_for
from climber.config import FILE_NAME, Config
from climber.domain.case import Case
from climber.domain.case_file import COLUMNS, case_rows, load_cases, parse_case
from climber.errors import SetupError
from climber.graders import tool_calls
from climber.graders.fitness import unfit
from climber.store import Store, drafting
from climber.store.cases import sync_cases
from climber.store.sealing import note_shown
from climber.util.atomic import replacing
from climber.util.text import as_text, input_key, one_line

NEED_NO_EXPECTED = ("reported", "rubric")  # graders
_GRADER_HEADER = re.compile(rb"^[ \t]*\[[ \t]*grader[ \t]*\][^\r\n]*(\r\n?|\n)", re.IGNORECASE | re.MULTILINE)


@dataclass
class Accepted:
    accepted: list[str] = field(default_factory=list)  # ids
    known: list[str] = field(default_factory=list)  # accepted before
    incomplete: list[str] = field(default_factory=list)
    rejected: list[str] = field(default_factory=list)  # a message for each
    holdout: list[str] = field(default_factory=list)  # those of `accepted` that joined it
    read_only: list[str] | None = None  # the guess that was written to the settings, if one was


def accept(config: Config, path: Path) -> Accepted:
    """The drafts' own file is left as it is."""
    if evals := config.settings.evals:
        raise SetupError(f"The cases are the tests of [evals]. Add the drafts there, as {evals.tool} tests.")
    cases = config.load_cases() if config.cases_path.exists() else []
    grader, result, store = config.settings.grader, Accepted(), Store(config.state)
    optional = bool(cases) and all(case.expected is None for case in cases)
    optional |= grader is not None and grader.kind in NEED_NO_EXPECTED
    by_id, by_input = {case.id: case for case in cases}, {input_key(case.input): case for case in cases}
    groups = {case.group: case.split for case in cases if case.group is not None}
    drafts, fresh = _read(path, result.rejected), list[Case]()
    unseen = _unseen(store, [(case, run_id) for case, run_id in drafts if case.split == "holdout"])
    for case, _ in drafts:
        twin = by_id.get(case.id) or by_input.get(input_key(case.input))
        if twin and twin.id == case.id and _contents(twin) == _contents(case):
            result.known.append(case.id)
        elif case.expected is None and not optional:
            result.incomplete.append(case.id)
        elif problem := _obstacle(case, twin, groups.get(case.group or ""), unseen) or unfit(case, grader):
            result.rejected.append(f"{path.name}:{case.line}: {problem}")
        else:
            by_id[case.id] = by_input[input_key(case.input)] = case
            groups |= {case.group: case.split} if case.group else {}
            fresh.append(case)
    if not fresh:
        return result
    from_runs = {case.id for case, run_id in drafts if run_id}
    result.read_only = _missing_read_only(config, store, cases, [c for c in fresh if c.id in from_runs])
    rows = [{name: value for name in COLUMNS if (value := getattr(c, name)) is not None} for c in fresh]
    append_rows(config.cases_path, rows, lambda copy: _verify(copy, config, cases, fresh))
    if result.read_only is not None:
        _add_setting(config.root / FILE_NAME, read_only_line(result.read_only))
    result.accepted = [case.id for case in fresh]
    result.holdout = [case.id for case in fresh if case.split == "holdout"]
    if store.path.exists():
        added = set(result.accepted) - set(result.holdout)
        with store.write() as connection:  # The run behind a dev case must never be sealed as evidence.
            note_shown(connection, [run_id for case, run_id in drafts if case.id in added])
        sync_cases(config, store)
    return result


def _read(path: Path, problems: list[str]) -> list[tuple[Case, str]]:
    """Each draft, with the id of its run."""
    drafts = []
    for row in case_rows(path, problems):
        try:
            case, split = parse_case(row, path.name)
        except SetupError as error:
            problems.append(str(error))
        else:
            drafts.append((replace(case, split=split or "dev"), as_text(row.fields.get("run_id") or "")))
    return drafts


def _unseen(store: Store, drafts: list[tuple[Case, str]]) -> set[str]:
    """The drafts that may still join the holdout. An analysis may have run since they were written."""
    if not (drafts and store.path.exists()):
        return set()
    with store.read() as connection:
        sources = drafting.find_sources(connection, [run_id for _, run_id in drafts], withheld=True)
        inputs = {sources[run_id]: case.input for case, run_id in drafts if run_id in sources}
        fair = sources.keys() - was_seen(connection, inputs)
    return {case.id for case, run_id in drafts if run_id in fair}


def _obstacle(case: Case, twin: Case | None, group_side: str | None, unseen: set[str]) -> str | None:
    if twin:
        same = "id" if twin.id == case.id else "input"
        return f'the case "{one_line(twin.id)}" has this {same} already. Change that case, or this draft.'
    if case.split == "holdout" and case.id not in unseen:
        return 'only a run that no analysis has seen can be a holdout case. Change its "split" to dev.'
    if group_side not in (None, case.split):
        return f"it is a {case.split} case, and the others of its group are {group_side}. Leave it out."
    return None


def _missing_read_only(
    config: Config, store: Store, cases: list[Case], drafted: list[Case]
) -> list[str] | None:
    """The guess that drafted calls were made with, where the grader needs it and it changes no other case."""
    grader = config.settings.grader
    if not (grader and store.path.exists()) or all(tool_calls.check(case.expected) for case in drafted):
        return None
    with store.read() as connection:
        guess = guess_read_only(tools := drafting.called_tools(connection))
    require_grader_for((case.expected for case in drafted), tools, grader)
    if grader.kind != "tool_calls" or grader.read_only is not None:
        return None
    calls = [call for c in (*cases, *drafted) if not tool_calls.check(c.expected) for call in c.expected]
    if expected := sorted({call["name"] for call in calls} & set(guess)):
        why = f"some cases expect a call to {one_line(', '.join(expected))}, which it would then ignore"
    elif not _GRADER_HEADER.search((config.root / FILE_NAME).read_bytes()):
        why = f"it finds no line [grader] in {FILE_NAME}"
    else:
        return guess
    raise SetupError(
        "Drafts expect only the calls that change something, so the grader must know which tools only read. "
        f"Climber has not set that itself, since {why}. Add this under [grader], with your corrections, and "
        f"accept again: {read_only_line(guess)}"
    )


def _add_setting(path: Path, line: str) -> None:
    data = _GRADER_HEADER.sub(lambda found: found[0] + line.encode() + found[1], path.read_bytes(), count=1)
    with replacing(path) as copy:
        copy.write_bytes(data)


def _contents(case: Case) -> list[str]:
    """What survives a trip through a spreadsheet's cells."""
    return [input_key(case.input), " ".join(as_text(case.expected).split())]


def _verify(copy: Path, config: Config, before: list[Case], fresh: list[Case]) -> None:
    after = load_cases(copy, columns=config.settings.cases.columns, listed=config.listed_sides())
    kept, added = after[: len(before)], after[len(before) :]
    if kept != before or [input_key(c.input) for c in added] != [input_key(c.input) for c in fresh]:
        raise SetupError(
            f"{copy.name} would not read back the same, so it is unchanged. Add the cases by hand."
        )
