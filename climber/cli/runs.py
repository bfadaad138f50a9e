"""`climber runs`."""

from typing import Any

import click

from climber.cli.analyze import choose
from climber.cli.choices import scope_options
from climber.cli.output import json_option, note, print_json, print_table, say
from climber.config import load_config
from climber.store import Store, holdout, run_search
from climber.store.agent_names import require_agent
from climber.store.clusters import load_clusters
from climber.store.run_search import Match, RunFilter
from climber.store.scope import Scope
from climber.util.text import counted, one_line


@click.command()
@click.argument("words", nargs=-1, metavar="[TEXT]")
@scope_options
@click.option("--outcome", type=click.Choice(run_search.OUTCOMES), help="Only runs with this outcome.")
@click.option("--tool", metavar="NAME", help="Only runs that call this tool.")
@click.option("--error", metavar="TEXT", help="Only runs with an error that says this, or any, or none.")
@click.option("--cluster", metavar="ID", help="Only the runs of this cluster.")
@click.option("--sort", type=click.Choice(list(run_search.SORTS)), default="newest", show_default=True)
@click.option("--limit", type=click.IntRange(1, 10**9), default=20, show_default=True, help="Runs to show.")
@json_option
def runs(
    words: tuple[str, ...], scope: Scope, cluster: str | None, limit: int, as_json: bool, **filters: Any
) -> None:
    """List runs, or those that have TEXT anywhere in their transcript, in any letter case.

    Runs of holdout cases are neither listed nor searched.
    """
    config = load_config()
    with Store(config.state).read() as connection:
        if problem := holdout.follow(connection, config):
            raise problem
        require_agent(connection, scope.agent)
        cluster = None if cluster is None else choose(load_clusters(connection), cluster).id
        wanted = RunFilter(scope, " ".join(words), cluster=cluster, **filters)
        total, run_ids = run_search.find_runs(connection, wanted, limit)
        rows = run_search.describe_runs(connection, run_ids, wanted)
        if undated := run_search.count_undated(connection, scope):
            note(f"The period leaves out {counted(undated, 'run')} with no time in the trace.")
    if as_json:
        print_json({"total": total, "runs": [row | {"match": _document(row["match"])} for row in rows]})
    elif rows:
        print_table(("Run", "Outcome", "Agent", "Started", "Step", "What happened"), map(_line, rows))
        say()
        say(f"{len(rows):,} of {counted(total, 'run')}." + " See more with --limit." * (total > len(rows)))
    else:
        say("No run matches.")


def _document(match: Match | None) -> dict[str, object] | None:
    return (
        {"place": match.place, "position": match.position, "text": "".join(match.snippet)} if match else None
    )


def _line(row: dict[str, Any]) -> list[object]:
    match, started = row["match"], row["started_at"]
    said = f"{match.place}: {''.join(match.snippet)}" if match else row["detail"] or row["input"] or ""
    return [
        row["run_id"],
        row["outcome"],
        one_line(row["agent"], 30),
        f"{started:%Y-%m-%d %H:%M}" if started else "-",
        match.position if match else row["position"],
        one_line(said, 160),
    ]
