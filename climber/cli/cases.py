"""`climber cases`."""

import os
from dataclasses import asdict
from pathlib import Path

import click

from climber.analysis.case_tools import drafts
from climber.analysis.case_tools.checking import check_file
from climber.cli.analyze import choose, refresh
from climber.cli.output import json_option, note, print_json, print_table, say
from climber.config import Config, load_config
from climber.domain.case import Case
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
    """List the dev cases, check the case file, or draft cases from a cluster's runs."""
    if context.invoked_subcommand:
        context.default_map = {context.invoked_subcommand: {"as_json": as_json}}
        return
    config = load_config()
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

    config = load_config()
    path = file or config.cases_path
    found = check_file(path, config.settings, _retired(config), FEWEST_CASES)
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
@click.argument("cluster_id", metavar="CLUSTER")
@click.option("--limit", type=click.IntRange(1), default=10, show_default=True, help="Drafts to write.")
@click.option("--to", "file", type=_FILE, help="A .json, .jsonl or .csv file; by default, one in .climber/.")
@json_option
def draft(cluster_id: str, limit: int, file: Path | None, as_json: bool) -> None:
    """Draft cases from a cluster's runs, for you to complete."""
    config = load_config()
    path, store = _drafts_path(config, file), Store(config.state)
    cluster = choose(refresh(config, store), cluster_id)
    known = config.load_cases() if config.cases_path.exists() else []
    with store.read() as connection:
        result = drafts.draft(connection, cluster.id, known, path, limit)
    if as_json:
        print_json({"path": str(path.resolve()), "cluster_id": cluster.id} | asdict(result))
        return
    say(f"{counted(len(result.drafts), 'draft')} added to {os.path.relpath(path)}, from: {cluster.title}")
    if result.known:
        say(f"Left out {counted(result.known, 'run')} whose input is a case or a draft already.")
    if result.no_input:
        say(f"Left out {counted(result.no_input, 'run')} with no input.")
    if result.drafts:
        command = "climber cases accept" + (f" {file}" if file else "")
        say(f'Read each input, fill in "expected", and delete any that you do not want. Then: {command}')


@cases.command()
@click.argument("file", type=_FILE, required=False)
@json_option
def accept(file: Path | None, as_json: bool) -> None:
    """Add the completed drafts to the case file, as dev cases."""
    config = load_config()
    path = _drafts_path(config, file)
    if not path.is_file():
        raise SetupError(f"There are no drafts at {path}. Write some with `climber cases draft CLUSTER`.")
    result = drafts.accept(config, path)
    for line in result.rejected:
        note(line)
    if as_json:
        print_json({"path": str(config.cases_path)} | asdict(result))
    else:
        say(f"{counted(len(result.accepted), 'dev case')} added to {os.path.relpath(config.cases_path)}.")
        if result.known:
            say(f"Left out {counted(len(result.known), 'draft')} accepted before.")
        if result.incomplete:
            say(f'Left out {counted(len(result.incomplete), "draft")} with no "expected" yet.')
    if result.rejected:
        click.get_current_context().exit(3)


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
