"""`climber export`."""

from dataclasses import asdict
from pathlib import Path

import click

from climber.cli.output import json_option, print_json, say
from climber.config import load_config
from climber.errors import SetupError
from climber.project import exports
from climber.project.training import Trainer
from climber.util.text import counted

_UNUSABLE = {
    "chat": ("passed run", "with no whole conversation"),
    "pairs": ("failed run", "with no passed run of the same input to set against"),
}


@click.command()
@click.argument("kind", metavar="WHAT", type=click.Choice(exports.KINDS, case_sensitive=False))
@click.argument("path", metavar="FILE", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--where", metavar="SQL", help="Only the runs that meet this condition on the runs view.")
@click.option(
    "--for",
    "trainer",
    type=click.Choice(["openai", "trl"], case_sensitive=False),
    help="Whose form chat and pairs take.  [default: openai]",
)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@json_option
def export(
    kind: str, path: Path, where: str | None, trainer: Trainer | None, force: bool, as_json: bool
) -> None:
    """Write WHAT to FILE, with nothing of the holdout.

    A view goes to a .parquet or .csv file: runs, steps, findings, clusters, cluster_runs, cases, candidates,
    rollouts, labels, decisions or nights. Examples to train on go to a .jsonl file: chat has the passed runs,
    and pairs has a passed and a failed reply to the same input.
    """
    if trainer and kind not in exports.EXAMPLES:
        raise SetupError(f"--for applies to chat and pairs, not to {kind}. Leave it out.")
    if path.exists() and not force:
        raise SetupError(f"{path} exists. Give another name, or replace it with --force.")
    done = exports.export(load_config(), kind, path, where, trainer or "openai")
    if as_json:
        print_json({"path": str(path.absolute()), "what": kind, **asdict(done)})
        return
    say(f"Wrote {counted(done.rows, 'example' if kind in exports.EXAMPLES else 'row')} to {path}.")
    if done.holdout_runs:
        say(f"Left out {counted(done.holdout_runs, 'run')} of holdout cases.")
    if done.unusable:
        noun, why = _UNUSABLE[kind]
        say(f"Left out {counted(done.unusable, noun)} {why}.")
    if done.duplicates:
        say(f"Left out {counted(done.duplicates, 'duplicate')}.")
