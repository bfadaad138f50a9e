"""Climber's own time for each rollout, and how busy it keeps 32 workers."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import landscape
import sleeper
from nights import warm_world, world_in_a_repository

# Runs the command line, and reports the processor time of that process alone: not the agent's.
TIMED = """
import atexit, sys, time
from climber.cli import main
atexit.register(lambda: print(time.process_time(), file=sys.stderr))
main()
"""
WORKERS = 32


def timed(repo: Path, *arguments: object) -> tuple[int, float, float]:
    """Rollouts, seconds from start to end, and Climber's own processor seconds."""
    started = time.monotonic()
    command = [sys.executable, "-c", TIMED, *map(str, arguments), "--json"]
    done = subprocess.run(command, cwd=repo, capture_output=True, text=True, check=True)
    return json.loads(done.stdout)["rollouts"], time.monotonic() - started, float(done.stderr.split()[-1])


def own_time(budget: int) -> None:
    with world_in_a_repository(landscape.World(0)) as repo:
        rollouts, wall, own = timed(repo, "nightly", "--budget", budget, "--seed", 0)
    print(
        f"A night of {rollouts} rollouts: {own / rollouts * 1000:.1f} ms of Climber's processor time for "
        f"each, start-up included; {wall / rollouts * 1000:.1f} ms from start to end, the agent's time "
        "included."
    )


@contextmanager
def sleepy_world(cases: int, is_forked: bool) -> Iterator[Path]:
    """Each change to the stack starts 32 agents. Forked, they are ready at once. Otherwise each takes about a
    tenth of a second of processor time."""
    world = landscape.World(0, cases=cases)
    with warm_world(world, "--slow") if is_forked else world_in_a_repository(world) as repo:
        settings = repo / "climber.toml"
        usual, slow = (json.dumps(str(Path(module.__file__).resolve())) for module in (landscape, sleeper))
        settings.write_text(settings.read_text().replace(usual, slow, 1))
        yield repo


def busy(repo: Path, *command: object) -> str:
    """Only the sleep counts as busy: not an agent's start, and not grading."""
    rollouts, wall, _ = timed(repo, *command, "--workers", WORKERS, "--seed", 0)
    log = sleeper.log_of(landscape.world_path(repo))
    starts = [float(line) for line in log.read_text().split()]
    log.unlink()
    span = max(starts) + 1 - min(starts)
    return (
        f"{rollouts} rollouts kept {WORKERS} workers {rollouts / WORKERS / wall:.0%} busy from the command's "
        f"start to its end, and {rollouts / WORKERS / span:.0%} from the first rollout to the last"
    )


def busy_night(budget: int, cases: int, is_forked: bool) -> None:
    print(f"{cases} cases, with agents that are {'forked' if is_forked else 'started afresh'}:")
    with sleepy_world(cases, is_forked) as repo:
        night = busy(repo, "nightly", "--budget", budget)
        winner = landscape.git(repo, "branch", "--list", "climber/w*").split()[-1]
        gain = landscape.truth(repo, winner) - landscape.truth(repo, "main")
        print(f"  In a night that gained {gain:.3f}, {night}.", flush=True)
        if not is_forked:
            print(f"  In the gate alone, {busy(repo, 'evaluate', winner, '--budget', 1100)}.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["own", "busy"])
    only = parser.parse_args().only
    for budget in (400, 1000, 2000) if only != "busy" else ():
        own_time(budget)
    for night in ((3000, 1500, True), (3000, 1500, False), (1000, 300, True)) if only != "own" else ():
        busy_night(*night)


if __name__ == "__main__":
    main()
