"""`climber approve`, `climber reject`, `climber rollback` and `climber reopen`."""

import click
import msgspec

from climber.cli.output import json_option, print_json, say
from climber.config import load_config
from climber.domain.candidate import Decision
from climber.errors import ClimberError, SetupError
from climber.review import consequences, decisions
from climber.review.blocks import Block, Code, as_plain
from climber.review.revisions import open_offer
from climber.review.state import open_review
from climber.sync.clones import decide
from climber.util.text import printable

_yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


@click.command()
@click.argument("name", metavar="ID")
@_yes_option
@click.option("--override", metavar="REASON", help="Approve although it is not confirmed, or is stale.")
@click.option("--reason", metavar="TEXT", help="Recorded with the decision.")
@json_option
def approve(name: str, yes: bool, override: str | None, reason: str | None, as_json: bool) -> None:
    """Merge the commit that was evaluated into the base branch. Uncommitted work is kept."""
    decision = decide(load_config(), decisions.approve, name, override, reason, _asking(yes))
    _report(
        decision,
        as_json,
        f"Approved {decision.candidate_id}",
        f" Undo it with `climber rollback {decision.candidate_id}`.",
    )


@click.command()
@click.argument("name", metavar="ID")
@click.option("--reason", metavar="TEXT", required=True, help="Recorded, and shown to the analyst.")
@json_option
def reject(name: str, reason: str, as_json: bool) -> None:
    """Turn down a candidate, whose edits then cannot land until it is reopened, or an analyst's doubt."""
    config = load_config()
    decision = decide(config, decisions.reject, name, reason)
    with open_review(config) as review:
        offer = open_offer(review, decision.candidate_id)
        found = review.candidates.get(key := decision.candidate_id)  # None for an analyst's doubt
        follows = f" {consequences.of_rejection(review, found)}" if found else ""
    if as_json:
        print_json(msgspec.to_builtins(decision) | {"next": offer and offer.command})
    else:
        next_step: list[Block] = [offer.summary, Code(offer.command)] if offer else []
        undo: list[Block] = ["To undo it:", Code(f'climber reopen {key} --reason "TEXT"')] if found else []
        say(as_plain([f"Rejected {key}.{follows}", *next_step, *undo]))


@click.command()
@click.argument("name", metavar="ID")
@_yes_option
@click.option("--reason", metavar="TEXT", help="Recorded, and shown to the analyst.")
@json_option
def rollback(name: str, yes: bool, reason: str | None, as_json: bool) -> None:
    """Revert a promotion, with a new commit on the base branch. Later changes stay."""
    decision = decide(load_config(), decisions.rollback, name, reason, _asking(yes))
    _report(decision, as_json, f"Rolled back {decision.candidate_id}")


@click.command()
@click.argument("name", metavar="ID")
@click.option("--reason", metavar="TEXT", required=True, help="Recorded with the decision.")
@json_option
def reopen(name: str, reason: str, as_json: bool) -> None:
    """Take back a rejection or a rollback, so that it may be approved, or have a dropped edit tried again."""
    decision = decide(load_config(), decisions.reopen, name, reason)
    key = decision.candidate_id
    _report(decision, as_json, f"Reopened {key}", f" See where it stands with `climber review {key}`.")


def _asking(yes: bool) -> decisions.Confirm:
    def confirm(question: str) -> None:
        try:
            agreed = yes or click.confirm(printable(question), err=True)
        except click.Abort as error:
            if isinstance(error.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from error
            raise SetupError("Nothing was changed: nobody answered. In a script, give --yes.") from error
        if not agreed:
            raise ClimberError("Nothing was changed.")

    return confirm


def _report(decision: Decision, as_json: bool, done: str, after: str = "") -> None:
    if as_json:
        print_json(msgspec.to_builtins(decision))
    else:
        say(done + (f", as commit {decision.landed_commit[:10]}." if decision.landed_commit else ".") + after)
