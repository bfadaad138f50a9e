"""`climber label` and `climber labels`."""

from dataclasses import asdict

import click

from climber.analysis import labelling
from climber.cli.choices import scope_options
from climber.cli.output import json_option, print_json, print_table, say
from climber.config import Config, load_config
from climber.domain.label import Label
from climber.errors import SetupError
from climber.store import Connection, Store
from climber.store import labels as stored
from climber.store.cases import sync_cases
from climber.store.label_queue import queue_runs
from climber.store.scope import Scope
from climber.util.text import counted, one_line

_NONE = "none"


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option("--pass", "passed", is_flag=True, help="It passed, whatever its score or the judge says.")
@click.option("--fail", "failed", is_flag=True, help="It failed.")
@click.option("--note", metavar="TEXT", help='What went wrong, for the analyst. "" removes the note.')
@click.option("--step", metavar="N", help=f'The step that went wrong, from 0. "{_NONE}" removes the mark.')
@click.option("--cluster", metavar="ID", help=f'Move it to this cluster. "{_NONE}" leaves that to analysis.')
@click.option("--clear", is_flag=True, help="Take the whole label back.")
@click.option("--by", metavar="NAME", help="Who says so.  [default: your user name]")
@json_option
def label(
    runs: tuple[str, ...],
    passed: bool,
    failed: bool,
    note: str | None,
    step: str | None,
    cluster: str | None,
    clear: bool,
    by: str | None,
    as_json: bool,
) -> None:
    """Say whether runs passed or failed, and why. What you leave out stays as it was.

    A RUN is a run_id, the start of one, or a source_id. The next analysis takes the label in.
    """
    changes = _changes(passed, failed, note, step, cluster)
    if bool(changes) == clear:
        raise SetupError("Give any of --pass, --fail, --note, --step and --cluster, or else --clear alone.")
    config = load_config()
    store = _store(config)
    if not store.path.exists():
        raise SetupError("There are no runs here yet. Read some with `climber ingest PATH`.")
    with store.write() as connection:
        changes = changes or labelling.TAKEN_BACK
        done = [labelling.label_run(connection, config, name, by, **changes) for name in runs]
    if as_json:
        print_json({"labels": [asdict(each) for each in done]})
    for each in [] if as_json else done:
        say(_said(each))


@click.command()
@click.option("--queue", is_flag=True, help="List instead the runs whose label would teach most.")
@scope_options
@click.option("--limit", type=click.IntRange(1, 10**9), default=20, show_default=True, help="Runs to show.")
@json_option
def labels(queue: bool, scope: Scope, limit: int, as_json: bool) -> None:
    """List people's labels, the newest first, and how often the judge agrees with them."""
    with _store(load_config()).read() as connection:
        (_list_queue if queue else _list)(connection, scope, limit, as_json)


def _list(connection: Connection, scope: Scope, limit: int, as_json: bool) -> None:
    rows, agreement = stored.list_labels(connection, scope), stored.measure_agreement(connection, scope)
    if as_json:
        print_json(
            {"total": len(rows), "labels": rows[:limit], "agreement": [a._asdict() for a in agreement]}
        )
        return
    if not rows:
        say("No run has a label. `climber labels --queue` lists those to start with.")
        return
    names = ("run_id", "outcome", "position", "cluster_id", "labelled_by")
    cells = [[*(row[name] for name in names), one_line(row["note"] or "")] for row in rows[:limit]]
    print_table(("Run", "Label", "Step", "Moved to", "By", "Note"), cells)
    say()
    say(
        counted(len(rows), "label") + (f", of which these are the newest {limit:,}." if rows[limit:] else ".")
    )
    for found in agreement:
        say(labelling.describe_agreement(found))
    if not any(found.source == "judge" for found in agreement):
        say("The judge has read none of these runs. It reads those with no score: `climber analyze --judge`.")


def _list_queue(connection: Connection, scope: Scope, limit: int, as_json: bool) -> None:
    total, queued = queue_runs(connection, limit, scope)
    if as_json:
        print_json({"total": total, "queue": [run._asdict() | {"why": run.why} for run in queued]})
    elif queued:
        inputs = stored.load_inputs(connection, [run.run_id for run in queued])
        cells = [(run.run_id, one_line(inputs[run.run_id] or "", 50), run.why) for run in queued]
        print_table(("Run", "Input", "Why"), cells)
        say(f"\n{counted(total, 'run')} to label. Read them in `climber serve`, or use `climber label RUN`.")
    else:
        say("No run waits for a label.")


def _store(config: Config) -> Store:
    store = Store(config.state)
    if store.path.exists():
        sync_cases(config, store)
    return store


def _changes(
    passed: bool, failed: bool, note: str | None, step: str | None, cluster: str | None
) -> labelling.LabelChanges:
    changes: labelling.LabelChanges = {}
    if passed and failed:
        raise SetupError("Give --pass or --fail, not both.")
    if passed or failed:
        changes["outcome"] = "pass" if passed else "fail"
    if note is not None:
        changes["note"] = note
    if step is not None:
        changes["position"] = None if step == _NONE else labelling.parse_step(step)
    if cluster is not None:
        changes["cluster_id"] = None if cluster == _NONE else cluster
    return changes


def _said(label: Label) -> str:
    if label.is_empty:
        return f"{label.run_id} has no label now."
    parts = [
        {"pass": "passed", "fail": "failed", None: "keeps its outcome"}[label.outcome],
        label.position is not None and f"at step {label.position}",
        label.cluster_id and f"in cluster {label.cluster_id}",
    ]
    note = f': "{one_line(label.note)}"' if label.note else "."
    return f"{label.run_id} {' '.join(part for part in parts if part)}{note}"
