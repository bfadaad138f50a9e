"""`climber init` and `climber doctor`."""

import os
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import click

from climber.cli.output import json_option, note, print_json, say
from climber.cli.starter import find_setup, write_settings
from climber.config import FILE_NAME, load_config
from climber.errors import ClimberError, SetupError

_PIPELINES = ["github", "systemd", "launchd", "cron", "langfuse", "langsmith"]
_WARNING = (
    "Warning: a night runs your agent hundreds of times, and its tools really run. They can send mail, "
    "spend\nmoney and change data. Point them at test systems; they can tell a rollout by "
    "CLIMBER_ROLLOUT=1."
)
_BACKTEST_NOTE = "A night sends recorded conversations to the model under [backtest]. No tool runs."


@click.command()
@click.option("--harness", is_flag=True, help="Also write a starter agent in harness/, for `climber run`.")
@click.option(
    "--pipeline",
    type=click.Choice(_PIPELINES, case_sensitive=False),
    help="Also write what starts each night, or fetches its traces. An existing climber.toml is kept.",
)
@click.option(
    "--traces", multiple=True, metavar="PATH", help="Set up a backtest on these traces, if not in traces/."
)
@json_option
def init(harness: bool, pipeline: str | None, traces: tuple[str, ...], as_json: bool) -> None:
    """Write a commented climber.toml in this folder, with guesses from the files that are here.

    Where there are traces and no cases, it finds the files that hold their prompt, and sets up a backtest.
    """
    if harness and traces:
        raise SetupError("--harness starts a new agent, and --traces improves one that exists. Give one.")
    if pipeline:
        from climber.pipelines import writing

        writing.plan(pipeline, load_config())  # So that nothing is written if it cannot be.
    is_new = harness or traces or not (pipeline and load_config().found)
    setup = find_setup(Path.cwd(), "harness" if harness else None, traces) if is_new else None
    written, steps = [write_settings(Path.cwd(), setup)] if setup else [], []
    if harness:
        from climber.agent.starter import write_starter

        written += write_starter(Path.cwd() / "harness")
    if pipeline:
        planned = writing.plan(pipeline, load_config())
        written, steps = written + writing.write(planned), planned.steps
    if setup and setup.runs_agent:
        from climber.cli.cases_split import OFFER, offer_split

        setup.steps.insert(-1, offer_split(load_config()) or OFFER)
    warning = _WARNING if (setup.runs_agent if setup else load_config().settings.agent) else _BACKTEST_NOTE
    note(warning)
    if as_json:
        paths, found = [str(path) for path in written], setup.found if setup else []
        steps = steps or (setup.steps if setup else [])
        print_json({"written": paths, "warning": " ".join(warning.split()), "steps": steps, "found": found})
        return
    if setup:
        say("\n" + "".join(f"Found {line}.\n" for line in setup.found) + f"Wrote {FILE_NAME}. Next:")
        say("\n".join(f"  {number}. {step}" for number, step in enumerate(setup.steps, 1)))
    if pipeline:
        say(f"\nWrote {' and '.join(os.path.relpath(path) for path in planned.files)}. Next:")
        say("\n".join(f"  {number}. {step}" for number, step in enumerate(steps, 1)))
    if harness:
        say(
            "\nThe agent is in harness/. Name its model in harness/harness.toml, and try it:\n"
            '  climber run harness "Where is order A1?"'
        )


@click.command()
@click.option(
    "--calls",
    type=click.IntRange(min=0),
    default=20,
    show_default=True,
    help="For a backtest: the most model calls to make. With 0, nothing is sent.",
)
@json_option
def doctor(calls: int, as_json: bool) -> None:
    """Check the settings, git, the cases, the agent and the grader, with one rollout on a dev case.

    For a backtest, read the traces and say how many runs can be rebuilt, how often the model repeats what
    they recorded, and what a night will cost.
    """
    from climber.evaluation import preflight
    from climber.evaluation.doctor import Check, examine
    from climber.nightly.eval_cases import list_eval_cases
    from climber.repo import HarnessRepo
    from climber.store import Store
    from climber.store.cases import sync_cases

    config, checks, figures = load_config(), [], {}

    def show(found: Iterable[Check]) -> None:
        for check in found:
            checks.append(check)
            (note if as_json else say)(
                f"{'warning' if check.warning else 'ok':<8}{check.name:<10}{check.detail}"
            )

    with closing(HarnessRepo(config)) as harness:
        preflight.check_settings(harness, running=not config.is_backtest)
        show(Check("evals", line, True) for line in list_eval_cases(harness, editing=True))
        if not config.is_backtest:
            show(examine(harness, sync_cases(config, Store(config.state), required=True)))
        if config.settings.backtest:
            from climber.nightly.backtest.doctor import BacktestDoctor

            backtest = BacktestDoctor(harness, calls, note)
            try:
                show(backtest.examine())
            except ClimberError as error:
                if as_json:  # What was found before the failure is still worth having.
                    done = [asdict(check) for check in checks]
                    print_json({"checks": done, "backtest": asdict(backtest.report), "error": str(error)})
                raise
            figures["backtest"] = asdict(backtest.report)
    if as_json:
        print_json({"checks": [asdict(check) for check in checks], **figures})
    else:
        say("\nReady for `climber nightly`.")
