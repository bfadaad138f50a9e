"""`climber cases split`."""

import os
from contextlib import suppress

import click

from climber.analysis.case_tools.splitting import HOLDOUT_SHARE, plan_split, write_split
from climber.cli.listing import with_tests_listed
from climber.cli.output import json_option, print_json, say
from climber.config import Config, load_config
from climber.errors import ClimberError
from climber.util.text import counted

OFFER = "With fewer than about 100 cases, run `climber cases split` to balance dev and holdout."


@click.command()
@click.option(
    "--share",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="The holdout's share of all cases. By default, a third.",
)
@click.option("--dry-run", is_flag=True, help="Say what the split would be, and write nothing.")
@json_option
def split(share: float | None, dry_run: bool, as_json: bool) -> None:
    """Write a balanced split for the cases that have none, and that no night has seen."""
    from climber.cli.upkeep import caught_up  # slow to import, as is the next
    from climber.evaluation.preflight import FEWEST_CASES

    config = with_tests_listed(load_config())
    if config.settings.share.remote:
        caught_up(config)
    plan = plan_split(config, FEWEST_CASES, share or HOLDOUT_SHARE)
    path = write_split(config, plan) if plan.sides and not dry_run else None
    sizes = {"dev": len(plan.cases) - plan.holdout, "holdout": plan.holdout}
    if as_json:
        print_json(
            sizes | {"path": path, "assigned": len(plan.sides), "moved": plan.moved, "seen": plan.seen}
        )
        return
    if not plan.sides:
        say("Nothing was written: each case has a split of its own, or has been seen.")
    else:
        done = f"Wrote to {os.path.relpath(path)}" if path else "It would write"
        say(f"{done} the sides of {counted(len(plan.sides), 'case')}, of which {len(plan.moved):,} change.")
    if path == str(config.sides_path):
        say("The cases' own file is another tool's, or cannot be written, so it is as it was. Commit both.")
    if plan.seen:
        say(f"{counted(plan.seen, 'case')} kept a side, since a night or a person may have seen them.")
    say(f"That makes {sizes['dev']:,} dev and {sizes['holdout']:,} holdout.")


def offer_split(config: Config) -> str | None:
    """For cases that can be read, and whose split is far from balanced."""
    from climber.evaluation.preflight import FEWEST_CASES

    with suppress(ClimberError):
        return plan_split(config, FEWEST_CASES).offer
    return None
