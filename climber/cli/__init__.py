"""The command line. A command's module is imported only when that command runs."""

import gc
import importlib
from typing import Any

import click

from climber.errors import ClimberError, disk_error

# Between collections of garbage. At Python's 700, they take a tenth of a night's own time.
_ALLOCATIONS = 100_000
# Each command's module and summary, in the order of a night.
_COMMANDS = {
    "demo": ("demo", "Make an example agent and run a night on it."),
    "init": ("setup", "Write a commented climber.toml."),
    "doctor": ("setup", "Check the whole set-up with one rollout."),
    "nightly": ("night", "Ingest, analyze, propose and evaluate, in rounds."),
    "ingest": ("ingest", "Read traces into the store."),
    "runs": ("runs", "List and search the runs."),
    "analyze": ("analyze", "Find failures and cluster them."),
    "clusters": ("analyze", "List the clusters, or show one."),
    "rules": ("rules", "List what passing runs do, and failed runs do not."),
    "label": ("labels", "Say whether a run passed or failed, and why."),
    "labels": ("labels", "List the labels, or the runs to label next."),
    "cases": ("cases", "List, check and draft cases."),
    "propose": ("night", "Write edits as branches."),
    "candidates": ("review", "List the candidates."),
    "evaluate": ("night", "Race the open candidates, or take a branch to the gate."),
    "status": ("review", "Show what needs a person."),
    "review": ("review", "Show a candidate's packet."),
    "serve": ("serve", "Serve the review site; receive traces and events."),
    "approve": ("decide", "Land a candidate on the base branch."),
    "reject": ("decide", "Turn a candidate down, with a reason."),
    "revise": ("night", "Take a winner to the gate without some of its edits."),
    "rollback": ("decide", "Revert a promotion."),
    "reopen": ("decide", "Take back a rejection, a rollback or a drop."),
    "sync": ("upkeep", "Exchange nights and decisions with the git remote."),
    "run": ("run", "Run a harness on a task."),
    "replay": ("run", "Feed a run's recorded replies to the current tools."),
    "prompts": ("prompts", "Copy a shape's prompts into a harness, to edit them."),
    "sql": ("sql", "Run read-only SQL on the store."),
    "export": ("export", "Write runs as Parquet, CSV or examples to train on."),
    "forget": ("ingest", "Remove runs by age or id."),
    "gc": ("upkeep", "Remove old copies and dead branches."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        gc.set_threshold(_ALLOCATIONS)
        module = importlib.import_module(f"climber.cli.{_COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except Exception as error:
            from climber.cli.output import note

            if not (known := error if isinstance(error, ClimberError) else disk_error(error)):
                raise
            note(f"Error: {known}")
            ctx.exit(known.exit_code)
        except KeyboardInterrupt:
            click.echo("\nInterrupted. Finished work is kept; run the same command to go on.", err=True)
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="harness-climber", prog_name="climber")
def main() -> None:
    """Climber turns an agent's failures into tested git branches, for a person to approve."""
