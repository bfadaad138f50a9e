"""`climber ingest` and `climber forget`."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

import click
from rich.console import Console

from climber import ingest as ingesting
from climber.cli.output import json_option, note, print_json, say
from climber.config import load_config
from climber.errors import SetupError
from climber.ingest.report import IngestReport, Remark
from climber.store import Store, forgetting
from climber.store.journal import open_journal
from climber.util.text import counted, listed, storable
from climber.util.times import parse_moment

_SHOWN = 20  # lines of one kind; --json has more
_OUTCOMES = {"pass": "passed", "fail": "failed", "unknown": "with no outcome"}


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option(
    "--scores", multiple=True, metavar="FILE", help="CSV or JSON Lines with id, score and feedback."
)
@click.option("--again", is_flag=True, help="Read unchanged files too, and replace their stored runs.")
@click.option("--agent", metavar="NAME", help="The agent of the runs whose traces name none.")
@json_option
def ingest(
    paths: tuple[str, ...], scores: tuple[str, ...], again: bool, agent: str | None, as_json: bool
) -> None:
    """Read traces into the store.

    A PATH is a file, a folder, a glob, or - for standard input. The format is detected. With no PATH and
    no --scores, the paths under [ingest] are read: by default, the folder traces/.
    """
    if agent is not None and not agent.strip():
        raise SetupError("--agent is empty. Give the agent's name, or leave the option out.")
    config = load_config()
    given = bool(paths or scores)
    console = Console(stderr=True, quiet=not sys.stderr.isatty())
    with console.status("Reading") as status:
        report = ingesting.ingest(
            paths if given else config.settings.ingest.paths,
            config,
            Store(config.state),
            score_files=scores,
            base=Path.cwd() if given else None,
            required=True,
            again=again,
            agent=agent and storable(agent.strip()),
            progress=lambda runs: status.update(f"Reading: {counted(runs, 'run')}"),
        )
    for line in [*_shortened(report.rejections, report.rejected), *report.warnings]:
        note(line)
    if as_json:
        remarks = ("rejections", "passed_over", "unfinished")
        print_json(asdict(report) | {name: [r._asdict() for r in getattr(report, name)] for name in remarks})
    else:
        say("\n".join(_summary(report)))
    if report.rejected:
        click.get_current_context().exit(3)


@click.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option(
    "--older-than", metavar="AGE", help="An age such as 30d, 12h or 8w, or a date such as 2026-01-31."
)
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@json_option
def forget(ids: tuple[str, ...], older_than: str | None, dry_run: bool, as_json: bool) -> None:
    """Remove runs and rollouts, by age or id, with all that was taken from them.

    An ID is a run_id or a source_id. Trace files are left alone, and the runs do not come back from them.
    """
    if bool(ids) == (older_than is not None):
        raise SetupError("Name the runs to forget either by ID or by --older-than AGE.")
    before = None if older_than is None else parse_moment("--older-than", older_than)
    store = Store(load_config().state)
    removing = store.path.exists() and not dry_run
    with open_journal(store) if removing else nullcontext():
        with store.read() as connection:
            named = {_only(id, forgetting.runs_named(connection, id)) for id in ids}
            run_ids = forgetting.runs_before(connection, before) if before else sorted(named)
        if removing:
            forgetting.forget_runs(store, run_ids, before)
    if as_json:
        print_json({"forgotten_runs": len(run_ids), "run_ids": run_ids, "dry_run": dry_run})
    else:
        say(f"{'Would forget' if dry_run else 'Forgot'} {counted(len(run_ids), 'run')}.")


def _only(id: str, run_ids: list[str]) -> str:
    if not run_ids:
        raise SetupError(f'No run has the id "{id}". Give a run_id or source_id from the runs view.')
    if len(run_ids) > 1:
        raise SetupError(
            f'{len(run_ids)} runs have the id "{id}". Name each by its run_id: {" ".join(run_ids[:_SHOWN])}'
        )
    return run_ids[0]


def _summary(report: IngestReport) -> Iterator[str]:
    updated = f" ({report.updated_runs:,} updated)" if report.updated_runs else ""
    rejected = f", {report.rejected:,} rejected" if report.rejected else ""
    yield f"{counted(report.new_runs, 'new run')}, {report.known_runs:,} known{updated}{rejected}."
    if report.new_runs:
        yield "  " + ", ".join(f"{n:,} {_OUTCOMES[outcome]}" for outcome, n in report.outcomes.items())
        yield "  " + ", ".join(f"{n:,} {format}" for format, n in report.formats.items())
    if report.unnamed:
        names = [f'"{name}"' for name in report.unnamed]
        shown = listed([*names[:3], f"{len(names) - 3:,} more"] if names[3:] else names)
        unnamed = counted(sum(report.unnamed.values()), "run")
        yield f"No agent is named in {unnamed}, now listed under {shown}. To name it, use --agent NAME."
    if report.files_unchanged:
        yield f"Skipped {counted(report.files_unchanged, 'unchanged file')}."
    if report.forgotten_runs:
        yield f"Left out {counted(report.forgotten_runs, 'forgotten run')}."
    if report.scores:
        yield f"Read {counted(report.scores, 'score')}."
    if report.waiting_scores:
        yield f"Keeping {counted(report.waiting_scores, 'score')} whose run has not been read yet."
    yield from (f"{remark} It will be read next time." for remark in report.unfinished[:_SHOWN])
    yield from _passed_over(report.passed_over)
    if report.new_runs or report.updated_runs:
        yield "Next: climber analyze"


def _passed_over(remarks: list[Remark]) -> Iterator[str]:
    """Files of one folder that share a reason share a line."""
    groups = defaultdict(list)
    for remark in remarks:
        groups[Path(remark.file).parent, remark.cause].append(Path(remark.file).name)
    lines = []
    for (folder, cause), names in sorted(groups.items(), key=lambda group: len(group[0][0].parts)):
        listing = ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if names[3:] else "")
        lines.append(Remark(str(folder / (f"{{{listing}}}" if names[1:] else listing)), None, cause))
    if lines:
        yield f"Passed over {counted(len(remarks), 'file')}:"
        yield from (f"  {line}" for line in _shortened(lines, len(lines)))


def _shortened(remarks: list[Remark], total: int) -> Iterator[str]:
    yield from map(str, remarks[:_SHOWN])
    if total > _SHOWN:
        yield f"… and {total - _SHOWN:,} more; --json lists them."
