"""`climber cases`."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import click

from climber.analysis.case_tools import accepting, drafts
from climber.analysis.case_tools.checking import check_file
from climber.analysis.case_tools.from_runs import Expect, read_only_line
from climber.cli.analyze import choose, refresh
from climber.cli.cases_split import offer_split, split
from climber.cli.listing import with_tests_listed
from climber.cli.output import json_option, note, print_json, print_table, say
from climber.config import Config, load_config
from climber.domain.case import Case, Split
from climber.domain.case_file import COLUMNS
from climber.errors import SetupError
from climber.store import Store
from climber.store.cases import load_retired
from climber.util.text import counted, one_line

_FILE = click.Path(dir_okay=False, path_type=Path)
_SHOWN = 30  # problems of one kind; --json has all


@click.group(invoke_without_command=True)
@click.option("--holdout", is_flag=True, help="Show the holdout's cases too. Seeing them weakens the gate.")
@json_option
@click.pass_context
def cases(context: click.Context, holdout: bool, as_json: bool) -> None:
    """List the dev cases, check or split the case file, or draft cases from stored runs."""
    if context.invoked_subcommand:
        context.default_map = {context.invoked_subcommand: {"as_json": as_json}}
        return
    config = with_tests_listed(load_config())
    found = config.load_cases(_retired(config))
    shown = [case for case in found if holdout or case.split == "dev"]
    if holdout:
        note(
            "These include the holdout. Do not tune the harness to them, or show them to an analyst: the "
            "gate's verdict holds only for cases that no edit was written for."
        )
    if as_json:
        listed = [
            {
                name: getattr(case, name)
                for name in (COLUMNS if holdout or case.split == "dev" else ("id", "split"))
            }
            for case in found
        ]
        print_json(_sizes(found) | {"cases": listed})
        return
    if shown:
        rows = [
            (
                one_line(c.id, 40),
                c.split,
                one_line(c.input, 70),
                "" if c.expected is None else one_line(c.expected, 50),
            )
            for c in shown
        ]
        print_table(("ID", "Split", "Input", "Expected"), rows)
        say()
    say(_summary(config.cases_path, found))
    if len(shown) < len(found):
        say("The holdout is not shown: it is a fair test only while unseen. See --holdout.")


@cases.command()
@click.argument("file", type=_FILE, required=False)
@json_option
def check(file: Path | None, as_json: bool) -> None:
    """List all that is wrong with the case file, or with FILE. Exits with 2 if a night could not start."""
    from climber.evaluation.preflight import FEWEST_CASES  # slow to import

    config = load_config() if file else with_tests_listed(load_config())
    path = file or config.cases_path
    found = check_file(path, config, _retired(config), FEWEST_CASES)
    if not file and (offer := offer_split(config)):
        found.warnings.insert(0, offer)
    if as_json:
        alike = [[case.id for case in each] for each in found.near_duplicates]
        lists = {"errors": found.errors, "warnings": found.warnings, "near_duplicates": alike}
        print_json(_sizes(found.cases) | lists)
    else:
        for word, lines in (("Error", found.errors), ("Warning", found.warnings)):
            for line in lines[:_SHOWN]:
                say(f"{word}: {line}")
            if lines[_SHOWN:]:
                say(f"--json lists {len(lines) - _SHOWN:,} more.")
        problems = f"{counted(len(found.errors), 'error')}, {counted(len(found.warnings), 'warning')}."
        say(f"{_summary(path, found.cases)} {problems}")
    if found.errors:
        click.get_current_context().exit(SetupError.exit_code)


@cases.command()
@click.argument("cluster_id", metavar="[CLUSTER]", required=False)
@click.option("--run", "run_id", metavar="ID", help="Draft from this one run.")
@click.option("--sample", type=click.IntRange(1), metavar="N", help="Draft N cases from all stored runs.")
@click.option("--agent", metavar="NAME", help='Sample only this agent. "" is the runs that name none.')
@click.option("--limit", type=click.IntRange(1), default=10, show_default=True, help="Drafts from a cluster.")
@click.option("--split", type=click.Choice(["dev", "holdout"]), help="Draft only cases for this side.")
@click.option(
    "--expect",
    type=click.Choice(["calls", "check"]),
    help="Expect only state-changing calls, or only the cluster's check. By default, whichever a run gives.",
)
@click.option("--first-message", is_flag=True, help="Keep only the run's input, not its conversation.")
@click.option("--to", "file", type=_FILE, help="A .json, .jsonl or .csv file; by default, one in .climber/.")
@json_option
def draft(
    cluster_id: str | None,
    run_id: str | None,
    sample: int | None,
    agent: str | None,
    limit: int,
    split: Split | None,
    expect: Expect | None,
    first_message: bool,
    file: Path | None,
    as_json: bool,
) -> None:
    """Draft cases from a cluster, from one run, or from a sample of all runs."""
    if [cluster_id, run_id, sample].count(None) != 2 or (agent is not None and not sample):
        raise SetupError("Say what to draft from, with one of: CLUSTER, --run ID, --sample N [--agent NAME].")
    config = load_config()
    options = drafts.DraftOptions(_drafts_path(config, file), split, expect, first_message)
    if cluster_id is not None:
        cluster = choose(refresh(config, Store(config.state)), cluster_id)
        cluster_id, source = cluster.id, f"from: {cluster.title}"
        result = drafts.draft_cluster(config, cluster.id, limit, options)
    elif sample:
        source, result = "from a sample of the runs.", drafts.draft_sample(config, agent, sample, options)
    else:
        source, result = "from one run.", drafts.draft_run(config, run_id or "", options)
    if as_json:
        print_json(asdict(result) | {"path": str(result.path.resolve()), "cluster_id": cluster_id})
        return
    say(f"{counted(len(result.drafts), 'draft')} added to {os.path.relpath(result.path)}, {source}")
    for line in _about_drafts(config, result):
        say(line)
    if result.drafts:
        command = "climber cases accept" + (f" {file}" if file else "")
        say(f"Look the drafts over, and delete any that you do not want. Then: {command}")


def _about_drafts(config: Config, result: drafts.Drafted) -> Iterator[str]:
    from climber.evaluation.preflight import FEWEST_CASES  # slow to import

    if held := sum(row["split"] == "holdout" for row in result.drafts):
        yield f"For the holdout: {held:,}. Accept them before the next analysis, and write no edit for them."
    if result.known:
        yield f"Left out {counted(result.known, 'run')} whose input is a case or a draft already."
    if result.no_input:
        yield f"Left out {counted(result.no_input, 'run')} with no input."
    if result.other_side:
        yield (
            f"Left out {counted(result.other_side, 'run')} that cannot be on that side: an analyzed run is "
            "dev, a sealed one is holdout, and a session stays together."
        )
    grader = config.settings.grader
    if result.incomplete and not (grader and grader.kind in accepting.NEED_NO_EXPECTED):
        calls = grader is None or grader.kind == "tool_calls"
        form = '[{"name": "TOOL", "arguments": {...}}]' if calls else "what your grader should find"
        yield (
            f'Fill in "expected" in {counted(result.incomplete, "draft")}, for which no passing run or check '
            f"gave it, with {form}. `accept` leaves out any that has none, and cases from passing runs alone "
            'leave a night little to gain. To type nothing, give [grader] kind = "rubric" with a model and a '
            "rubric. Or accept the rest, delete the drafts, and draft from a cluster: a learnt rule, or the "
            "judge's question after `climber analyze --judge`, then grades the case."
        )
    if result.read_only is not None:
        yield f"Expected calls are those to: {one_line(', '.join(result.state_changing), 1000) or 'no tool'}."
    if result.read_only is not None and (grader is None or grader.read_only is None):
        has_kind = grader is not None and grader.kind == "tool_calls"
        how = "`accept` adds this under [grader]" if has_kind else 'Give [grader] kind = "tool_calls" and'
        yield f"By their names, the other tools only read. {how}:\n  {read_only_line(result.read_only)}"
        yield f"If that is wrong, set it yourself, delete {result.path.name}, and draft again."
    if result.sides["holdout"] < FEWEST_CASES:
        yield (
            f"A night needs {FEWEST_CASES} holdout cases, and with these drafts there are "
            f"{result.sides['holdout']}. Only runs that are sealed or were never analyzed can give more: "
            "ingest new traces, and run `climber cases draft --sample N` before any analysis or night."
        )


@cases.command()
@click.argument("file", type=_FILE, required=False)
@json_option
def accept(file: Path | None, as_json: bool) -> None:
    """Add the completed drafts to the case file."""
    config = load_config()
    path = _drafts_path(config, file)
    if not path.is_file():
        raise SetupError(f"There are no drafts at {path}. Write some with `climber cases draft`.")
    result = accepting.accept(config, path)
    for line in result.rejected:
        note(line)
    if as_json:
        print_json({"path": str(config.cases_path)} | asdict(result))
    else:
        added = counted(len(result.accepted) - len(result.holdout), "dev case")
        added += f" and {counted(len(result.holdout), 'holdout case')}" if result.holdout else ""
        say(f"{added} added to {os.path.relpath(config.cases_path)}.")
        if result.read_only is not None:
            say(f"Added under [grader] in climber.toml: {read_only_line(result.read_only)}")
        if result.known:
            say(f"Left out {counted(len(result.known), 'draft')} accepted before.")
        if result.incomplete:
            say(f'Left out {counted(len(result.incomplete), "draft")} with no "expected" yet.')
    if result.rejected:
        click.get_current_context().exit(3)


cases.add_command(split)


def _drafts_path(config: Config, file: Path | None) -> Path:
    if file and file.resolve() == config.cases_path.resolve():
        raise SetupError(f"{file} is the case file itself. Keep drafts in another file.")
    return file or drafts.default_path(config)


def _retired(config: Config) -> frozenset[str]:
    store = Store(config.state)
    if not store.path.exists():
        return frozenset()
    with store.read() as connection:
        return load_retired(connection)


def _sizes(found: list[Case]) -> dict[str, object]:
    return {side: sum(case.split == side for case in found) for side in ("dev", "holdout")}


def _summary(path: Path, found: list[Case]) -> str:
    sizes = _sizes(found)
    return (
        f"{path.name}: {counted(len(found), 'case')}, {sizes['dev']:,} dev and {sizes['holdout']:,} holdout."
    )
