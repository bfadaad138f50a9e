"""`climber nightly`, `climber propose`, `climber evaluate` and `climber revise`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from climber.cli.output import json_option, note, print_json, print_table, say
from climber.cli.progress import showing_progress
from climber.cli.summary import summarized
from climber.config import load_config
from climber.evaluation.gate.verdict import is_regression
from climber.nightly import commands, revising
from climber.nightly.context import Options
from climber.nightly.report import NightReport, describe_outcome, lay_out_outcome
from climber.review import prose
from climber.review.blocks import as_plain
from climber.review.layout import describe
from climber.sync.clones import with_remote
from climber.util.text import counted

_Command = TypeVar("_Command", bound=Callable[..., Any])
_SEED = click.IntRange(0, 2**63 - 1)
_scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run the rollouts on this Dask cluster."
)


def night_options(command: _Command) -> _Command:
    for option in (
        json_option,
        click.option("--workers", type=click.IntRange(1, 1024), help="Rollouts to run at once."),
        click.option("--seed", type=_SEED, help="Makes the night's choices repeatable."),
        click.option(
            "--budget",
            type=click.IntRange(1, 10**9),
            metavar="ROLLOUTS",
            help="The most rollouts to run, the gate included. For a backtest, the most model calls.",
        ),
    ):
        command = option(command)
    return command


def report(outcome: NightReport, as_json: bool, prefix: str = "") -> None:
    if as_json:
        print_json(describe_outcome(outcome))
    else:
        say("\n" + as_plain(lay_out_outcome(outcome, prefix)))
    if outcome.rejected or outcome.fetch_error:
        raise click.exceptions.Exit(3)


@click.command()
@night_options
@_scheduler_option
@click.option("--force", is_flag=True, help="Run even if a winner awaits review, or nothing has changed.")
@click.option("--share", is_flag=True, help="Sync with the git remote before and after, as [share] does.")
@click.option(
    "--summary", type=click.Path(path_type=Path), metavar="FILE", help="Write the summary here too."
)
def nightly(as_json: bool, share: bool, summary: Path | None, **given: Any) -> None:
    """Ingest new traces, cluster the failures, write edits, and take the best of them to the gate.

    It never moves the base branch. A night that was stopped goes on where it left off.
    """

    def night() -> NightReport:
        with showing_progress() as progress:
            config = load_config()
            return commands.nightly(with_remote(config) if share else config, Options(**given), progress)

    report(summarized(night, summary), as_json)


@click.command()
@click.argument("branch", required=False)
@night_options
@_scheduler_option
@click.option("--force", is_flag=True, help="Take the same edits to the gate again.")
@click.option(
    "--check", is_flag=True, help="For CI: compare BRANCH on dev cases, and exit with 4 if it is worse."
)
def evaluate(branch: str | None, check: bool, as_json: bool, **given: Any) -> None:
    """Race the open candidates, or take BRANCH (any branch, commit or candidate id) to the gate.

    With --check, BRANCH is HEAD if it is not given, and no look at the holdout is spent.
    """
    config, options = load_config(), Options(**given)
    with showing_progress() as progress:
        if check:
            outcome = commands.check_branch(config, branch or "HEAD", options, progress)
        elif branch is None:
            outcome = commands.evaluate_edits(config, options, progress)
        else:
            outcome = commands.evaluate_branch(config, branch, options, progress)
    report(outcome, as_json)
    if outcome.check and is_regression(outcome.check, config.settings.goal.accept):
        raise click.exceptions.Exit(4)


@click.command()
@click.argument("name", metavar="ID")
@click.argument("more", metavar="--without EDIT...", nargs=-1)
@click.option("--without", metavar="EDIT...", multiple=True, required=True, help="The edits to leave out.")
@night_options
@_scheduler_option
@click.option("--force", is_flag=True, help="Take the same edits to the gate again.")
def revise(name: str, more: tuple[str, ...], without: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Build a winner without some of its edits, and take that to the gate.

    It has the budget of `climber evaluate`, and spends a look at the holdout.
    """
    edits = [edit.strip() for each in (*without, *more) for edit in each.split(",") if edit.strip()]
    if not edits:
        raise click.UsageError("--without names no edit. `climber review ID` lists them.")
    with showing_progress() as progress:
        outcome = revising.revise(load_config(), name, edits, Options(**given), progress)
    report(outcome, as_json)


@click.command()
@click.argument("clusters", metavar="[CLUSTER]...", nargs=-1)
@click.option(
    "--limit", type=click.IntRange(1), default=5, show_default=True, help="The most edits to write."
)
@click.option("--seed", type=_SEED, default=0, help="Another seed gives other edits.")
@json_option
def propose(clusters: tuple[str, ...], limit: int, seed: int, as_json: bool) -> None:
    """Write an edit, as a branch, for each of the largest clusters or for those named.

    It runs no rollout, so it needs traces and `editable`, but no cases, agent or grader.
    """
    with showing_progress() as progress:
        edits, skipped = commands.propose(load_config(), list(clusters), limit, seed, progress)
    for reason in dict.fromkeys(skipped.values()):
        note(f"No edit for {', '.join(key for key in skipped if skipped[key] == reason)}. {reason}")
    if as_json:
        reasons = [{"cluster_id": key, "reason": reason} for key, reason in skipped.items()]
        print_json({"candidates": [describe(edit) for edit in edits], "skipped": reasons})
    elif edits:
        rows = [
            (e.id, e.branch or "-", prose.state(e) if e.reason else prose.label(e), e.title) for e in edits
        ]
        print_table(("ID", "Branch", "State", "Title"), rows)
        if any(edit.branch for edit in edits):
            say("\nRead one with `climber review ID`. With cases, test them with `climber evaluate`.")
    elif skipped:
        say(f"No new edits for {counted(len(skipped), 'cluster')}.")
    else:
        say("There are no clusters to write edits for. Read traces with `climber ingest PATH` first.")
