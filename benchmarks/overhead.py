"""Climber's own time for each rollout, and how busy it keeps 32 workers."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import landscape
from nights import world_in_a_repository

# Runs the command line, and reports the processor time of that process alone: not the agent's.
TIMED = """
import atexit, sys, time
from climber.cli import main
atexit.register(lambda: print(time.process_time(), file=sys.stderr))
main()
"""
# The landscape's agent, with a second's sleep in each rollout. It notes when each sleep began.
SLEEPER = """
import sys, time
sys.path.insert(0, {here!r})
import landscape
rollout = landscape.World.rollout

def slowly(*arguments):
    with open({log!r}, "a") as log:
        print(time.time(), file=log)
    time.sleep(1)
    return rollout(*arguments)

landscape.World.rollout = slowly
landscape.main()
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


def busy(budget: int, cases: int) -> None:
    """Only the sleep counts as busy: not an agent's start, and not grading."""
    with world_in_a_repository(landscape.World(0, cases=cases)) as repo:
        sleeper, log, settings = repo.parent / "sleeper.py", repo.parent / "sleeps", repo / "climber.toml"
        real = Path(landscape.__file__).resolve()
        sleeper.write_text(SLEEPER.format(here=str(real.parent), log=str(log)))
        settings.write_text(settings.read_text().replace(json.dumps(str(real)), json.dumps(str(sleeper)), 1))
        for name, command in (("A whole night", ["nightly"]), ("The gate alone", ["evaluate", "winner"])):
            rollouts, wall, _ = timed(repo, *command, "--budget", budget, "--workers", WORKERS, "--seed", 0)
            starts = [float(line) for line in log.read_text().split()]
            span = max(starts) + 1 - min(starts)
            log.unlink()
            winner = landscape.git(repo, "branch", "--list", "climber/w*").split()[-1]
            landscape.git(repo, "branch", "--force", "winner", winner)
            print(
                f"{name}, {cases} cases, {rollouts} rollouts: {WORKERS} workers were "
                f"{rollouts / WORKERS / wall:.0%} busy from the command's start to its end, and "
                f"{rollouts / WORKERS / span:.0%} from the first rollout to the last. "
                f"True gain {landscape.truth(repo, winner) - landscape.truth(repo, 'main'):.3f}.",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["own", "busy"])
    only = parser.parse_args().only
    for budget in (400, 1000, 2000) if only != "busy" else ():
        own_time(budget)
    for budget, cases in ((3000, 1500), (1000, 300)) if only != "own" else ():
        busy(budget, cases)


if __name__ == "__main__":
    main()
