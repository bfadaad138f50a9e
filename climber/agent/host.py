"""Serves a harness over the agent protocol: `python -m climber.agent.host DIR OPTIONS`, in a copy.

Beside rollouts it answers `{"replay": MESSAGES}`, with what went wrong or with "". With no messages, that
only loads the harness.
"""

import gc
import importlib
import json
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from climber.agent import reports
from climber.agent.earlier_turns import take_up
from climber.agent.harness import Harness
from climber.agent.replay import replay
from climber.agent.settings import load_settings
from climber.agent.steps import Stop
from climber.config import AgentSettings, Settings
from climber.domain.conversation import CARRIED
from climber.domain.messages import to_steps
from climber.errors import SetupError
from climber.models import Models
from climber.models.protocol import MissingKeyError, Retry
from climber.models.waiting import Stopped
from climber.util.text import Json, as_text

# Importing a provider's SDK takes about a second, so one process stays up and forks for each request:
# tools still start every case with fresh state. On macOS, forking is unsafe once system libraries are loaded.
_FORKS = sys.platform == "linux"
_ANSWERED = 100  # an exit code that tells a reply from a tool's own exit
_SDKS = {"openai": "openai", "anthropic": "anthropic.resources.messages"}
_SHARE_OF_TIMEOUT = 0.8  # of [agent] timeout, whose clock also runs while this process starts


def as_program(settings: Settings, root: Path) -> AgentSettings:
    """`[agent]`, with a command in the place of `harness`."""
    agent = settings.agent
    assert agent and agent.harness is not None
    python = agent.interpreter or sys.executable
    shared = settings.model_dump(
        include={"models": True, "night": {"retries", "retry_wait"}}, exclude_defaults=True
    )
    options = json.dumps({"model": agent.model, "settings": shared, "timeout": agent.timeout}, sort_keys=True)
    command = [
        str(root / python) if "/" in python else python,
        "-P",
        "-B",
        "-m",
        __name__,
        agent.harness,
        options,
    ]
    return agent.model_copy(update={"command": command, "persistent": _FORKS})


def answer(
    folder: Path, model: str | None, settings: Settings, timeout: float, request: dict[str, Json]
) -> dict[str, Json]:
    deadline = time.monotonic() + _SHARE_OF_TIMEOUT * timeout
    os.chdir(request.get("workspace") or ".")
    try:
        harness = Harness(folder, model=model)
        models = harness.models(settings)
        case: dict[str, Json] = {
            name: request[name] for name in ("case_id", "input", "metadata") if name in request
        }
        loop = harness.loop(models=models, case=case)
    except SetupError as error:
        problem = str(error).replace(str(folder), folder.name)
        if "replay" in request:
            return {"output": problem}
        if isinstance(error, MissingKeyError):
            return {"error": problem}
        sys.exit(problem)
    if "replay" in request:
        crash = request["replay"] and replay(harness, to_steps(request["replay"])).crash
        return {"output": crash or ""}
    loop.seed = request["seed"]
    if "turn" in request:
        take_up(loop, request["messages"])
        loop.state.kept = request.get(CARRIED, {})
    retried, timer = None, None
    for step in loop.run(as_text(request["input"])):
        if isinstance(step, Retry):
            retried = step.reason
            if timer is None:  # Waits for the provider must not end as the agent's own time-out.
                timer = threading.Timer(deadline - time.monotonic(), models.cancel)
                timer.daemon = True
                timer.start()
    stop = step
    assert isinstance(stop, Stop)
    if retried and isinstance(stop.error, Stopped):
        return {"error": f"The time ran out after a model call had to be tried again. {retried}"}
    why = reports.explain(stop.error, folder)
    if reports.is_outage(stop):
        return {"error": why}
    reply = reports.report(loop, stop, models.spent)
    if "turn" in request and loop.state.kept:
        reply[CARRIED] = loop.state.kept
    # What it said or called before it stopped must not pass for an answer.
    return (
        reply | {"failure": why or "It was interrupted."}
        if stop.reason in ("error", "paused", "cancelled")
        else reply
    )


def main() -> None:
    folder, options = Path(sys.argv[1]).resolve(), json.loads(sys.argv[2])
    settings = Settings.model_validate(options["settings"])
    sys.path.append(str(Path.cwd()))
    # Tools get neither pipe, so that what they print or read cannot disturb the protocol.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    _warm_up(folder, options["model"], settings)
    for line in requests:
        if not (child := _FORKS and os.fork()):
            reply = answer(folder, options["model"], settings, options["timeout"], json.loads(line))
            print(json.dumps(reply), file=replies, flush=True)
            os._exit(_ANSWERED if _FORKS else 0)
        if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != _ANSWERED:
            sys.exit(code or "The harness ended its own process.")


def _warm_up(folder: Path, model: str | None, settings: Settings) -> None:
    """Imports what every request would. It runs none of the harness's code, and connects to nothing."""
    with suppress(SetupError):  # Each request reports it.
        own = load_settings(folder, {"model": model})
        if own.model:
            importlib.import_module(_SDKS[own.model.partition(":")[0]])
            Models(Settings(models=own.models | settings.models)).get(own.model)
    if (folder / "schema.json").exists():
        importlib.import_module("jsonschema")
    gc.freeze()  # or each fork's collector would touch, and so copy, all of it


if __name__ == "__main__":
    main()
