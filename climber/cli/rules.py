"""`climber rules`."""

import click

from climber.cli.analyze import refresh
from climber.cli.choices import scope_options
from climber.cli.output import json_option, print_json, print_table, say
from climber.config import load_config
from climber.store import Store
from climber.store.rules import list_rules
from climber.store.scope import Scope
from climber.util.text import one_line


@click.command()
@scope_options
@json_option
def rules(scope: Scope, as_json: bool) -> None:
    """List the rules that passing runs keep, and how many runs break each."""
    config = load_config()
    store = Store(config.state)
    refresh(config, store, scope=scope, or_as_stored=True)
    with store.read() as connection:
        found = list_rules(connection, scope)
    if as_json:
        print_json({"rules": found})
    elif not found and (scope.since or scope.until):
        say("No agent that has rules has runs in that period.")
    elif not found:
        say(
            "No rule tells the failed runs from those that passed. Rules are learnt from runs that have a "
            "score, where the detectors leave failures unexplained; see docs/rules.md."
        )
    else:
        columns = {
            "ID": [rule["id"] for rule in found],
            "Agent": [one_line(rule["agent"] or "-", 40) for rule in found],
            **{
                name.title(): [f"{rule[name]:,}" for rule in found]
                for name in ("failed", "passed", "unknown")
            },
            "Cluster": [rule["cluster_id"] or "-" for rule in found],
            "Rule": [rule["words"] for rule in found],
        }
        if not any(rule["agent"] for rule in found):
            del columns["Agent"]
        print_table(list(columns), zip(*columns.values(), strict=True))
        say()
        say("The counts are of the runs that break each rule. See them with `climber clusters CLUSTER`.")
