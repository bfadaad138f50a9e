"""Times `climber ingest` against DuckDB's own read_json on the same file, and watches its memory.

    python benchmarks/ingest.py [--runs 100000] [--rounds 5] [--array] [--sample FILE]

The file repeats the runs of a tau-bench result, each with its own trial number and user messages. Both
sides start a process and write a database file. Memory is read from /proc, so this needs Linux.
Times vary by a tenth or more on shared hardware, so the sides take turns, and the median round counts.
It needs ../shared, or --sample with a file from historical_trajectories/ in sierra-research/tau-bench.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

SAMPLE = Path(__file__).resolve().parents[2] / "shared/traces/tau-bench/sierra/gpt-4o-airline.json"
DUCKDB, WHOLE, TENTH = "DuckDB read_json", "ingest", "ingest, a tenth"
BASELINE = """
import duckdb, sys
with duckdb.connect("baseline.duckdb") as connection:
    connection.execute(
        "CREATE TABLE steps AS "
        "SELECT task_id, trial, reward, unnest(traj, recursive := true) FROM read_json(?)",
        [sys.argv[1]],
    )
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int  # resident, summed over the process and all its children
    stdout: str


def write_traces(path, sample, runs, as_array):
    with path.open("w") as file:
        file.write("[" if as_array else "")
        for number in range(runs):
            run = sample[number % len(sample)]
            traj = [
                m | {"content": f"{m['content']} #{number}"} if m["role"] == "user" else m
                for m in run["traj"]
            ]
            file.write("," if as_array and number else "")
            file.write(json.dumps(run | {"trial": number, "traj": traj}, separators=(",", ":")) + "\n")
        file.write("]" if as_array else "")


def resident(pid):
    with suppress(OSError):
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
        return pages * resource.getpagesize() + sum(map(resident, children.split()))
    return 0


def measure(arguments, folder):
    folder.mkdir(exist_ok=True)
    before, start, peak = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        with subprocess.Popen([sys.executable, *map(str, arguments)], cwd=folder, stdout=output) as process:
            while process.poll() is None:
                peak = max(peak, resident(process.pid))
                time.sleep(0.05)
        seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        if process.returncode:
            sys.exit(f"{arguments[:3]} ended with exit code {process.returncode}.")
        output.seek(0)
        return Cost(seconds, sum(after[:2]) - sum(before[:2]), peak, output.read())


def ingest(path, folder, expect):
    cost = measure(["-m", "climber", "ingest", path, "--json"], folder)
    report = json.loads(cost.stdout)
    if any(report[key] != value for key, value in expect.items()):
        sys.exit(f"Expected {expect}, but the report is {report}.")
    return cost


def one_round(small, large, runs):
    with tempfile.TemporaryDirectory(dir=large.parent) as name:
        folder = Path(name)
        costs = {DUCKDB: measure(["-c", BASELINE, large], folder / "baseline")}
        shutil.rmtree(folder / "baseline")
        costs[WHOLE] = ingest(large, folder / "large", {"new_runs": runs})
        costs[TENTH] = ingest(small, folder / "small", {"new_runs": runs // 10})
        costs["ingest, unchanged"] = ingest(large, folder / "large", {"new_runs": 0, "known_runs": runs})
    return costs


def ratios(rounds, label):
    return [costs[WHOLE].seconds / costs[label].seconds for costs in rounds]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--array", action="store_true", help="one JSON array, and not JSON Lines")
    parser.add_argument("--sample", type=Path, default=SAMPLE, help="a tau-bench result file")
    options = parser.parse_args()
    if not options.sample.is_file():
        sys.exit(f"{options.sample} is missing. Give --sample a file of tau-bench's historical_trajectories.")
    sample, runs = json.loads(options.sample.read_bytes()), options.runs
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small, large = folder / "small.json", folder / "large.json"
        write_traces(small, sample, runs // 10, options.array)
        write_traces(large, sample, runs, options.array)
        print(f"{runs:,} runs, {large.stat().st_size / 1e9:.2f} GB")
        rounds = [one_round(small, large, runs) for _ in range(options.rounds)]
    for label in rounds[0]:
        seconds, cpu, peak = (median(costs[label][at] for costs in rounds) for at in range(3))
        print(f"{label:20}{seconds:7.1f} s{cpu:7.1f} CPU s{peak / 1e9:6.2f} GB")
    against_duckdb = ratios(rounds, DUCKDB)
    print("Times DuckDB's time, in each round:", ", ".join(f"{ratio:.2f}" for ratio in against_duckdb))
    targets = [
        ("times DuckDB's time", median(against_duckdb), 2.5),
        ("GB of memory", max(costs[WHOLE].peak_bytes for costs in rounds) / 1e9, 1.5),
        ("times the time of a tenth of the runs", median(ratios(rounds, TENTH)), 12),
    ]
    for label, figure, most in targets:
        print(f"{figure:.2f} {label}: {'met' if figure <= most else 'MISSED'} (at most {most})")
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[1]:.1f}")
    sys.exit(any(figure > most for _, figure, most in targets))


if __name__ == "__main__":
    main()
