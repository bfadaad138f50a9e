"""Cases drafted from a cluster's runs, which a person completes before they join the case file."""

from dataclasses import dataclass, field
from pathlib import Path

from climber.analysis.case_tools.appending import Fields, append_rows
from climber.analysis.case_tools.checking import unfit
from climber.config import Config
from climber.domain.case import Case
from climber.domain.case_file import COLUMNS, case_rows, load_cases, parse_case
from climber.errors import SetupError
from climber.store import Connection
from climber.store.clusters import load_findings, runs_of
from climber.store.runs import load_runs
from climber.util.text import as_text, input_key, one_line

_PAGE = 200  # runs read at once
_SHOWN = 1000  # characters of a run's output that its draft shows


@dataclass
class Drafted:
    drafts: list[Fields] = field(default_factory=list)
    known: int = 0  # runs whose input is a case or a draft already
    no_input: int = 0


@dataclass
class Accepted:
    accepted: list[str] = field(default_factory=list)  # ids
    known: list[str] = field(default_factory=list)  # accepted before
    incomplete: list[str] = field(default_factory=list)
    rejected: list[str] = field(default_factory=list)  # a message for each


def default_path(config: Config) -> Path:
    """Drafts hold private text, so they wait where git and agents do not look."""
    suffix = config.cases_path.suffix.lower()
    return config.state / f"drafts{suffix if suffix in ('.csv', '.tsv') else '.json'}"


def draft(connection: Connection, cluster_id: str, cases: list[Case], path: Path, most: int) -> Drafted:
    """Adds a draft to `path` for each of the cluster's newest inputs that has no case or draft."""
    earlier = [parse_case(row, path.name)[0] for row in case_rows(path)] if path.exists() else []
    # A person may have reworded an input, and then its id still tells where it came from.
    taken = {key for case in (*cases, *earlier) for key in (input_key(case.input), case.id)}
    result, run_ids = Drafted(), runs_of(connection, cluster_id, limit=2**31)
    for start in range(0, len(run_ids), _PAGE):
        page = run_ids[start : start + _PAGE]
        problems = {found.run_id: found.detail for found in load_findings(connection, page) if found.main}
        for run in load_runs(connection, page):
            key = input_key(run.input)
            if run.input is None or not as_text(run.input).strip():
                result.no_input += 1
            elif run.origin == "rollout" or not taken.isdisjoint([key, f"run-{key[:10]}"]):
                result.known += 1
            elif len(result.drafts) < most:
                taken.add(key)
                result.drafts.append(
                    {
                        "id": f"run-{key[:10]}",
                        "input": run.input,
                        "expected": run.expected,
                        "split": "dev",
                        "problem": problems.get(run.run_id),
                        "output": None if run.output is None else one_line(run.output, _SHOWN),
                        "run_id": run.run_id,
                    }
                )
        if len(result.drafts) == most:
            break
    if result.drafts:
        append_rows(path, result.drafts, case_rows)
    return result


def accept(config: Config, path: Path) -> Accepted:
    """Adds the completed drafts to the case file, as dev. The drafts' own file is left as it is."""
    cases = config.load_cases() if config.cases_path.exists() else []
    grader = config.settings.grader
    optional = bool(cases) and all(case.expected is None for case in cases)
    optional |= grader is not None and grader.kind in ("reported", "rubric")
    by_id, by_input = {case.id: case for case in cases}, {input_key(case.input): case for case in cases}
    unseen_groups = {case.group for case in cases if case.split == "holdout"} - {None}
    result, fresh = Accepted(), []
    for row in case_rows(path, result.rejected):
        try:
            case, split = parse_case(row, path.name)
        except SetupError as error:
            result.rejected.append(str(error))
            continue
        twin = by_id.get(case.id) or by_input.get(input_key(case.input))
        if twin and twin.id == case.id and _contents(twin) == _contents(case):
            result.known.append(case.id)
        elif case.expected is None and not optional:
            result.incomplete.append(case.id)
        elif problem := _obstacle(case, twin, split == "holdout" or case.group in unseen_groups) or unfit(
            case, grader
        ):
            result.rejected.append(f"{path.name}:{row.line}: {problem}")
        else:
            by_id[case.id] = by_input[input_key(case.input)] = case
            fresh.append(case)
    if fresh:
        rows = [{name: value for name in COLUMNS if (value := getattr(c, name)) is not None} for c in fresh]
        append_rows(config.cases_path, rows, lambda copy: _verify(copy, config, cases, fresh))
    result.accepted = [case.id for case in fresh]
    return result


def _obstacle(case: Case, twin: Case | None, held_out: bool) -> str | None:
    if twin:
        same = "id" if twin.id == case.id else "input"
        return f'the case "{one_line(twin.id)}" has this {same} already. Change that case, or this draft.'
    if held_out:
        return "analysis has seen this run, so its case is dev. Take it out of the holdout, or holdout group."
    return None


def _contents(case: Case) -> list[str]:
    """What survives a trip through a spreadsheet's cells."""
    return [input_key(case.input), " ".join(as_text(case.expected).split())]


def _verify(copy: Path, config: Config, before: list[Case], fresh: list[Case]) -> None:
    after = load_cases(copy, columns=config.settings.cases.columns)
    kept, added = after[: len(before)], after[len(before) :]
    if kept != before or [input_key(c.input) for c in added] != [input_key(c.input) for c in fresh]:
        raise SetupError(
            f"{copy.name} would not read back the same, so it is unchanged. Add the cases by hand."
        )
