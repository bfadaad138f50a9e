"""`climber run` and `climber replay`."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path

import click

from climber.agent import Harness, runs
from climber.agent import replay as replaying
from climber.agent.settings import SHAPES
from climber.cli.attendant import Attendant
from climber.cli.output import json_option, note, print_json, say
from climber.config import Config, load_config
from climber.domain.messages import to_steps
from climber.domain.run import Step
from climber.errors import SetupError
from climber.util.text import Json, counted, one_line, storable

_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True)
_PROMPT_CAVEAT = (
    "A replay tells nothing about an edit to the prompt or a description: the replies are the recorded ones."
)


@click.command()
@click.argument("folder", metavar="DIR", required=False)
@click.argument("task", required=False)
@click.option("--model", metavar="openai:NAME", help="Or anthropic:NAME.")
@click.option("--shape", type=click.Choice(SHAPES, case_sensitive=False), help="How the run is organized.")
@click.option("--max-turns", type=click.IntRange(1), metavar="N", help="Model replies; 30 by default.")
@click.option("--max-tokens", type=click.IntRange(1), metavar="N", help="Tokens in and out, together.")
@click.option("--max-cost", type=click.FloatRange(0), metavar="USD", help="Needs the model's prices.")
@click.option("--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS")
@click.option("--expected", metavar="TEXT", help="What the grader under [verify] compares with.")
@click.option("--workspace", type=_FOLDER, help="Where the tools work; the current folder by default.")
@click.option("--id", "run_id", metavar="ID", help="Name the run. A run that has this id is resumed.")
@click.option("--resume", metavar="RUN", help="Go on with a saved run, by its id or path.")
@click.option("--approve", is_flag=True, help="Say yes to what the run has paused for.")
@click.option("--reject", metavar="TEXT", help="Say no to it, and tell the model why.")
@click.option("--remember", is_flag=True, help="Keep the text of --reject in memory.md.")
@click.option("--unattended", is_flag=True, help="Pause instead of asking, even at a terminal.")
@json_option
def run(
    folder: str | None,
    task: str | None,
    workspace: str | None,
    run_id: str | None,
    resume: str | None,
    approve: bool,
    reject: str | None,
    remember: bool,
    unattended: bool,
    as_json: bool,
    **limits: Json,
) -> None:
    """Run the harness in DIR on a TASK, and leave a trace in the inbox.

    A TASK of - is read from standard input. Options take the place of settings in harness.toml.
    """
    config, decided = load_config(), approve or reject is not None
    if (approve and reject is not None) or (decided and not resume) or (remember and not reject):
        raise click.UsageError(
            "Give --resume RUN with --approve, or with --reject TEXT and perhaps --remember."
        )
    if resume and (folder or run_id):
        raise click.UsageError("A saved run knows its harness, task and id. Give --resume RUN without them.")
    saved = runs.load(_saved_run(config, resume)) if resume else _new_run(folder, task, run_id)
    with runs.claim(config, saved.id) as path, _hosting(config):
        if path.exists():
            known = runs.load(path)
            if not resume and (known.harness, known.task) != (saved.harness, saved.task):
                raise SetupError(f"Run {saved.id} has another harness or task. Choose another --id.")
            saved = known
        if decided and not saved.question:
            raise SetupError(f"Run {saved.id} is not waiting for a person, so there is nothing to decide.")
        attendant = Attendant(may_ask=not unattended, streams=not as_json)
        summary = saved.summary if saved.state.finished else None
        if summary is None:
            saved.workspace = workspace or saved.workspace
            saved.changes |= {name: _storable(value) for name, value in limits.items() if value is not None}
            running = runs.HarnessRun(config, path, saved)
            attendant.remember = running.remember
            if decided:
                attendant.decide(saved.question, approve, storable(reject or ""), remember)
            summary = running.go(attendant.ask, attendant.watch)
    if as_json:
        print_json(summary)
    elif summary["output"] and not attendant.has_shown(summary["output"]):
        say(summary["output"])
    for line in _ending(summary):
        note(line)
    is_good = summary["stop_reason"] == "done" and summary["outcome"] != "fail"
    click.get_current_context().exit(0 if is_good else 130 if summary["stop_reason"] == "cancelled" else 1)


@click.command()
@click.argument("name", metavar="RUN")
@click.option("--harness", "folder", type=_FOLDER, help="By default the run's own, or that under [agent].")
@click.option("--workspace", type=_FOLDER, help="Where the tools work; the current folder by default.")
@json_option
def replay(name: str, folder: str | None, workspace: str | None, as_json: bool) -> None:
    """Feed a run's recorded model replies to the current tools and hooks, and show where they part.

    RUN is a saved run's id or path, or an id in the store. No model is called, but the tools really run,
    except those that need approval. Exits with 4 where the two part.
    """
    config = load_config()
    path = runs.find(config, name)
    path, steps = (path, []) if path else _stored_run(config, name)
    saved = runs.load(path) if path else None
    if saved:
        steps = to_steps(saved.state.flattened())
    if not any(step.kind in ("model", "tool") for step in steps):
        raise SetupError(f"Run {one_line(name)} holds no model reply, so there is nothing to replay.")
    named = config.settings.agent and config.settings.agent.harness
    folder = folder or (saved.harness if saved else None) or (str(config.root / named) if named else None)
    if folder is None:
        raise SetupError("It is not known which harness to replay this run on. Give --harness DIR.")
    with _hosting(config):
        harness = Harness(folder, shape=saved and saved.shape)
        note(f"The tools of {harness.folder.name} really run, in {workspace or Path.cwd()}.")
        with chdir(workspace or "."):
            result = replaying.replay(harness, steps, saved.state.replies if saved else None)
    is_same = not (result.partings or result.crash or result.outage)
    if as_json:
        print_json({"run": name, "same": is_same, **asdict(result), "note": _PROMPT_CAVEAT})
    else:
        say("\n".join([*_partings(result), _PROMPT_CAVEAT]))
    click.get_current_context().exit(0 if is_same else 1 if result.outage else 4)


def _new_run(folder: str | None, task: str | None, run_id: str | None) -> runs.Checkpoint:
    task = sys.stdin.buffer.read().decode("utf-8-sig", "replace").strip() if task == "-" else task
    if not (folder and task and task.strip()):
        raise click.UsageError('Give a harness and a task, as in `climber run DIR "task"`, or --resume RUN.')
    return runs.Checkpoint(
        id=run_id or runs.new_id(),
        harness=str(Path(folder).resolve()),
        workspace=str(Path.cwd()),
        task=storable(task),
        started_at=datetime.now(UTC),
    )


def _saved_run(config: Config, name: str) -> Path:
    path = runs.find(config, name)
    if path is None:
        raise SetupError(f'There is no saved run "{one_line(name)}". They are in {config.state / "runs"}.')
    return path


def _stored_run(config: Config, name: str) -> tuple[Path | None, list[Step]]:
    """Its steps, and the saved run behind it if there is one: that is not masked, and no hook changed it."""
    from climber.store import Store, holdout
    from climber.store.runs import load_runs

    query = "SELECT run_id, split FROM runs WHERE ? IN (run_id, source_id) ORDER BY stored_at DESC"
    with Store(config.state).read() as connection:
        holdout.follow(connection, config)
        found = connection.execute(query, [storable(name)]).fetchone()
        if found is None:
            raise SetupError(
                f'There is no run "{one_line(name)}", saved or in the store. '
                'List them with `climber sql "SELECT run_id, input FROM runs"`.'
            )
        if found[1] == "holdout":
            raise SetupError(f"Run {name} is of a holdout case, which stays unseen. Replay a dev run.")
        [stored] = load_runs(connection, [found[0]])
    return runs.find(config, stored.source_id or "", by_path=False), stored.steps


def _ending(summary: dict[str, Json]) -> Iterator[str]:
    reason, again = summary["stop_reason"], f"climber run --resume {summary['id']}"
    verdict = {"pass": " It passed verification.", "fail": " It failed verification."}.get(
        summary["outcome"], ""
    )
    verdict = verdict if reason == "done" else ""
    yield f"Run {summary['id']}: {reason} after {counted(summary['turns'], 'turn')}.{verdict}"
    if said := summary["error"] or (summary["outcome"] == "fail" and summary["feedback"]):
        yield said
    if call := summary["call"]:
        yield f"  {call['name']} {one_line(call['arguments'], 10_000)}"
    if reason == "paused":
        yield f'Answer with `{again} --approve`, or with --reject "why".'
    elif reason.startswith("max_"):
        yield f"Go on with `{again}` and a higher limit."
    elif reason != "done":
        yield f"Go on with `{again}`."


def _partings(result: replaying.Replay) -> Iterator[str]:
    for parting in result.partings:
        what = (
            f"{one_line(parting.tool)} {one_line(parting.arguments or '')}" if parting.tool else "the reply"
        )
        yield f"Turn {parting.turn}, {what}"
        pairs = zip(parting.recorded or "", parting.replayed or "", strict=False)
        same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        start = same - 40 if same > 100 else 0
        for label, text in (("recorded:", parting.recorded), ("now:", parting.replayed)):
            shown = "(no such step)" if text is None else "…" * bool(start) + one_line(text[start:], 200)
            yield f"  {label:<9} {shown}"
    if stopped := result.crash or result.outage:
        yield f"The replay stopped in turn {result.turns}: {stopped}"
    elif result.partings:
        places = counted(len(result.partings), "place")
        yield f"They part in {places}. From the first on, the model might have replied otherwise."
    else:
        yield f"No difference in {counted(result.turns, 'turn')} and {counted(result.calls, 'tool call')}."
    if result.skipped:
        names = ", ".join(dict.fromkeys(result.skipped))
        yield f"Not run or compared, since they need approval or a model: {names}."


def _storable(value: Json) -> Json:
    return storable(value) if isinstance(value, str) else value


@contextmanager
def _hosting(config: Config) -> Iterator[None]:
    """Lets a harness import the project's code, and sends what it and its subprocesses print to stderr."""
    path, bytecode, kept = list(sys.path), sys.dont_write_bytecode, os.dup(1)
    on_terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.path.append(str(config.root))
    sys.dont_write_bytecode = True
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
        sys.path[:], sys.dont_write_bytecode = path, bytecode
        signal.signal(signal.SIGTERM, on_terminate)
