"""How well clustering recovers planted faults, with embeddings and by words alone.

python benchmarks/clusters.py TRACES...
"""

import argparse
import copy
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from faults import FAULTS, HARMLESS, OTHER_FAULTS, VAGUE, Plant
from sklearn.metrics import adjusted_rand_score

from climber.analysis import analyze
from climber.config import load_config
from climber.domain.finding import OTHER
from climber.domain.run import Run
from climber.models import embeddings
from climber.store import Store
from climber.store.clusters import main_clusters
from climber.store.runs import load_runs, save_runs

PASSED, FAILED = 600, 400


def ingested(*paths: Path) -> list[Run]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "climber", "ingest", *(str(path.resolve()) for path in paths)]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        with Store(Path(folder) / ".climber").read() as connection:
            rows = connection.execute("SELECT run_id FROM runs ORDER BY 1").fetchall()
            return load_runs(connection, [run_id for (run_id,) in rows])


def passing_runs(traces: list[Path]) -> list[Run]:
    return [run for run in ingested(*traces) if run.outcome == "pass"]


def plant(
    hosts: list[Run], faults: dict[str, tuple[int, Plant]], rng: random.Random
) -> tuple[list[Run], dict[str, str]]:
    """Copies of the hosts, each a case of its own, and the fault in each one that now fails."""
    runs, truth = [], {}
    for number in range(PASSED + FAILED):
        run = copy.copy(rng.choice(hosts))
        run.run_id = run.case_id = f"run-{number}"
        run.steps, run.feedback = list(run.steps), None
        run.agent = None  # Clusters are kept apart by agent, and the hosts are of several.
        run.tools = []  # the planted tools are not among the host's
        for harmless in HARMLESS:
            if rng.random() < 0.2:
                harmless(run, rng)
        if number < FAILED:
            [name] = rng.choices(list(faults), [share for share, _ in faults.values()])
            run.outcome, run.feedback = "fail", rng.choice([*VAGUE, None, None])
            faults[name][1](run, rng)
            truth[run.run_id] = name
        runs.append(run)
    rng.shuffle(runs)
    return runs, truth


def rand_index(runs: list[Run], truth: dict[str, str], batches: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        config = load_config(Path(folder))
        store = Store(config.state)
        for batch in range(batches):
            with store.write() as connection:
                save_runs(connection, runs[batch::batches])
            analyze(config, store)
        with store.read() as connection:
            found = main_clusters(connection, truth)
    # A run in the catch-all was grouped with nothing.
    labels = [run_id if found[run_id] == OTHER else found[run_id] for run_id in truth]
    return float(adjusted_rand_score(list(truth.values()), labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--batches", type=int, default=1, help="how many analyses the runs arrive over")
    args = parser.parse_args()
    hosts = passing_runs(args.traces)
    print(f"Faults in {FAILED} of {PASSED + FAILED} runs, made from {len(hosts)} passing runs")
    if embeddings.best_likeness() is embeddings.BY_WORDS:
        sys.exit("The embedding model is needed for this comparison.")
    ways = {"embeddings": embeddings.best_likeness(), "words": embeddings.BY_WORDS}
    for label, faults in (("first", FAULTS), ("other", OTHER_FAULTS)):
        worlds = [plant(hosts, faults, random.Random(seed)) for seed in range(args.seeds)]
        for name, likeness in ways.items():
            with mock.patch.object(embeddings, "best_likeness", return_value=likeness):
                scores = [rand_index(runs, truth, args.batches) for runs, truth in worlds]
            print(
                f"{len(faults)} {label} faults, by {name}: adjusted Rand index {statistics.mean(scores):.3f} "
                f"(lowest {min(scores):.3f})",
                flush=True,
            )


if __name__ == "__main__":
    main()
