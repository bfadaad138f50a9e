"""Runs many nights on a simulated world, through the command line.

Each night is `climber nightly --json` with one worker, since the worlds run side by side. To save the time
that imports take, its process is forked from one that has imported Climber, and the world's programs
are started by warm.py. Neither changes a result.
"""

import contextlib
import io
import json
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

import landscape
import warm
import world as desk
from worlds import helpdesk, rentals

Json = dict[str, Any]
World = landscape.World | helpdesk.World
WORLDS = {"helpdesk": helpdesk.World, "rentals": rentals.World, "landscape": landscape.World}
_RULE = re.compile(r"(?:- | )Take care with [^\[]*\[[^\]]*\]\n?")


def programs_of(world: World) -> ModuleType:
    """The module that makes the world's repository, and knows the truth about it."""
    return landscape if isinstance(world, landscape.World) else desk


def in_parallel(work: Callable[..., Json], jobs: Iterable[tuple[Any, ...]]) -> Iterator[Json]:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["climber.cli.night", "climber.proposals.command", "polars"])
    with ProcessPoolExecutor(os.cpu_count(), context, max_tasks_per_child=1) as pool:
        yield from pool.map(work, *zip(*jobs, strict=True))


@contextlib.contextmanager
def world_in_a_repository(world: World, traces: int = 0) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="world-"))
    try:
        programs_of(world).init(folder / "agent", world, *[traces] * bool(traces))
        yield folder / "agent"
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def warm_world(world: World, *flags: str, traces: int = 0) -> Iterator[Path]:
    with world_in_a_repository(world, traces) as repo:
        address, settings = str(repo.with_suffix(".socket")), repo / "climber.toml"

        def command(line: re.Match[str]) -> str:
            role = json.loads(line[1])[-2]
            return "command = " + json.dumps([sys.executable, "-S", "-c", warm.CLIENT, address, role])

        settings.write_text(re.sub("command = (.*)", command, settings.read_text()))
        serving = [sys.executable, "-S", warm.__file__, address, landscape.world_path(repo), *flags]
        with subprocess.Popen(serving, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as server:
            assert server.stdout and server.stdout.readline()
            try:
                yield repo
            finally:
                server.kill()


def tally(repo: Path) -> list[str]:
    """The agent's own record of its rollouts."""
    path = landscape.world_path(repo).with_suffix(".rollouts")
    return path.read_text().splitlines() if path.exists() else []


def nightly(repo: Path, *arguments: object, command: str = "nightly") -> Json:
    from climber.cli import main

    out, err = io.StringIO(), io.StringIO()
    with contextlib.chdir(repo), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main([command, "--json", "--workers", "1", *map(str, arguments)], standalone_mode=False)
    if code:
        raise RuntimeError(f"The night ended with exit code {code}:\n{err.getvalue()}")
    night: Json = json.loads(out.getvalue())
    return night


def one_night(world: World, budget: int) -> Json:
    """The winner's verdict and true gain."""
    with warm_world(world) as repo:
        winner = nightly(repo, "--budget", budget, "--seed", world.seed)["winner"]
        if (rollouts := len(tally(repo))) > budget:
            raise RuntimeError(f"World {world.seed} ran {rollouts} rollouts on a budget of {budget}.")
        truth = programs_of(world).truth
        gain = truth(repo, winner["commit"]) - truth(repo, "main") if winner else 0.0
        found = {"verdict": winner and winner["verdict"], "gain": gain, "rollouts": rollouts}
        if winner and isinstance(world, helpdesk.World):
            found |= count_rules(world, desk.files_at(repo, winner["commit"]))
        print(json.dumps({"world": world.seed, "budget": budget, **found}), file=sys.stderr, flush=True)
        return found


def count_rules(world: helpdesk.World, files: helpdesk.Files) -> Json:
    """A winner's rules, those without which its true pass rate is no lower, and the characters it adds."""
    rules = [(name, found[0]) for name, text in files.items() for found in _RULE.finditer(text)]
    without = (files | {name: files[name].replace(rule, "")} for name, rule in rules)
    whole = world.truth(files)
    useless = sum(world.truth(other) >= whole for other in without)
    added = sum(map(len, files.values())) - sum(map(len, world.start().values()))
    return {"rules": len(rules), "useless": useless, "added": added}


def untested_edit(world: helpdesk.World) -> helpdesk.Files:
    runs = [world.rollout(ticket, world.start(), "forced") for ticket in range(10)]
    return world.advise(world.start(), runs, "forced")[0]


def commit_edit(repo: Path, files: helpdesk.Files) -> None:
    """On the branch "edit"."""
    desk.git(repo, "switch", "-qc", "edit")
    for name, text in files.items():
        (repo / name).write_text(text)
    desk.git(repo, "commit", "-qm", "Edit", *desk.NAMES)
    desk.git(repo, "switch", "-q", "main")


def forced_gate(world: helpdesk.World, budget: int) -> Json:
    """The verdict on one of the analyst's edits, which no search has tested."""
    with warm_world(world) as repo:
        commit_edit(repo, untested_edit(world))
        night = nightly(repo, "edit", "--budget", budget, "--seed", world.seed, command="evaluate")
        return {"verdict": night["winner"]["verdict"]}


def many_nights(world: World, budget: int, nights: int) -> Json:
    """Each night's verdict. Nothing is approved, and every night is forced to search."""
    with warm_world(world) as repo:
        arguments = ["--budget", budget, "--seed", world.seed, "--force"]
        winners = [nightly(repo, *arguments)["winner"] for _ in range(nights)]
        return {"verdicts": [winner and winner["verdict"] for winner in winners]}
