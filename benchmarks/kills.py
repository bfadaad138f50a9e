"""Kills nights at 20 random moments, each followed by the same command, and looks for damage."""

import json
import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import landscape
from nights import tally, world_in_a_repository

WORLDS, KILLS, BUDGET, WORKERS = 5, 20, 1000, 2
NIGHT = [
    sys.executable,
    "-m",
    "climber",
    "nightly",
    "--json",
    "--budget",
    str(BUDGET),
    "--workers",
    str(WORKERS),
]


def check_none_left_behind(repo: Path) -> None:
    """Agents, graders and analysts all name the world's file."""
    listed = subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, text=True, check=True).stdout
    if strays := [line for line in listed.splitlines() if str(landscape.world_path(repo)) in line]:
        sys.exit("\n".join(["Processes were left behind:", *strays]))


def kill_once(repo: Path, rng: random.Random, second: bool) -> bool:
    """Mostly after some more rollouts, so that the kills spread over the night; else as it starts.

    False if the night had finished.
    """
    wanted = len(tally(repo)) + (
        rng.randrange(1, BUDGET // KILLS + 10) if second or rng.random() < 0.85 else 0
    )
    with subprocess.Popen(NIGHT, cwd=repo, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as night:
        early = wanted == len(tally(repo))
        while len(tally(repo)) < wanted and night.poll() is None:
            time.sleep(0.002)
        if second:
            subprocess.run(["kill", "-STOP", str(night.pid)], check=True)
            refused = subprocess.run(NIGHT, cwd=repo, capture_output=True, text=True)
            print(f"A second night meanwhile: exit {refused.returncode}. {refused.stderr.strip()}")
            if refused.returncode == 0:
                night.kill()
                sys.exit("The second night was not refused.")
        time.sleep(rng.uniform(0, 3 if early else 0.05))
        if night.poll():
            sys.exit(f"The night failed by itself, with exit code {night.returncode}.")
        night.kill()
    return night.returncode != 0


def killed_night(seed: int) -> bool | None:
    """Whether it came to no harm. None if it finished before the last kill, since nights stop early."""
    rng = random.Random(seed)
    with world_in_a_repository(landscape.World(seed)) as repo:
        in_flight: list[str] = []
        for kill in range(KILLS):
            killed = kill_once(repo, rng, second=kill == 1)
            time.sleep(0.5)
            check_none_left_behind(repo)
            if not killed:
                return None
            in_flight += tally(repo)[-2 * WORKERS :]
        before = len(tally(repo))
        night = json.loads(subprocess.run(NIGHT, cwd=repo, capture_output=True, check=True).stdout)
        check_none_left_behind(repo)
        if night["stop_reason"] == "awaiting_review":
            return None
        asked = tally(repo)
        fsck = subprocess.run(["git", "fsck", "--no-dangling"], cwd=repo, capture_output=True, text=True)
    again = {rollout for rollout, times in Counter(asked).items() if times > 1}
    wasted, damage = again - set(in_flight), (fsck.stdout + fsck.stderr).strip()
    ending = f"a winner that is {night['winner']['verdict']}" if night["winner"] else "no winner"
    print(f"After {KILLS} kills, the last at rollout {before}, night {night['night']} ended with {ending}.")
    print(f"The agent answered {len(asked)} times, on a budget of {BUDGET}.")
    print(f"Run again: {len(again)}, of which {len(wasted)} were not under way at a kill.")
    print(f"No process was left behind. git fsck: {damage or 'clean'}.")
    return night["night"] == 1 and len(asked) <= BUDGET and not (wasted or damage)


def main() -> None:
    results = []
    for seed in range(WORLDS):
        print(f"World {seed}", flush=True)
        results.append(killed_night(seed))
        if results[-1] is None:
            print("The night finished before the last kill, and does not count.")
    sys.exit(False in results or True not in results)


if __name__ == "__main__":
    main()
