"""landscape.py, with a second's sleep in each rollout. The start of each is noted beside the world's file."""

import sys
import time
from pathlib import Path

import landscape


def log_of(world_file: Path) -> Path:
    return world_file.with_suffix(".sleeps")


def slow_down(world_file: Path) -> None:
    rollout = landscape.World.rollout

    def slowly(*arguments: object) -> landscape.Json:
        with log_of(world_file).open("a") as log:
            print(time.time(), file=log)
        time.sleep(1)
        return rollout(*arguments)

    landscape.World.rollout = slowly


if __name__ == "__main__":
    slow_down(Path(sys.argv[2]))
    landscape.main()
