"""How long each page of the site takes, with the demo's night and many more runs in the store.

python benchmarks/pages.py [--runs N] [--calls N] [--folder DIR]

Processor time is the server's and git's together, on all cores, and is read from Linux's /proc.
"""

import argparse
import http.client
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from analyze import make_run

from climber.domain.messages import to_messages
from climber.util.text import Json

CLIMBER = [sys.executable, "-m", "climber"]
PAGE_TARGET, HELP_TARGET = 1.0, 0.2  # seconds
REPEATS = 5
AGENTS = ("billing", "returns", "shipping", "sales")
LONG_RUN = 250  # tool calls in the first run


def climber(folder: Path, *args: str) -> Json:
    done = subprocess.run([*CLIMBER, *args, "--json"], cwd=folder, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def build(folder: Path, runs: int, calls: int) -> None:
    climber(folder.parent, "demo", folder.name)
    rng, now = random.Random(0), datetime.now(UTC)
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        for number in range(runs):
            run = make_run(number, calls if number else LONG_RUN, rng)
            record = {"id": run.run_id, "score": int(run.outcome == "pass"), "feedback": run.feedback}
            record["agent"] = rng.choice(AGENTS)
            record["started_at"] = (now - timedelta(days=60 * rng.random())).isoformat()
            print(json.dumps(record | {"messages": to_messages(run.steps)}), file=file, flush=True)
        climber(folder, "ingest", file.name)
    climber(folder, "analyze")


def addresses(folder: Path) -> list[str]:
    query = """SELECT
        (SELECT count(*) FROM runs) AS runs,
        (SELECT sum(coalesce(strlen(input), 0) + coalesce(strlen(output), 0)) FROM steps) AS bytes,
        (SELECT mode(run_id) FROM steps) AS longest,
        (SELECT arg_max(id, runs) FROM clusters WHERE id != 'other') AS cluster,
        (SELECT max(run_id) FROM cluster_runs) AS run,
        (SELECT max(winner_id) FROM nights) AS winner,
        (SELECT min(case_id) FROM rollouts WHERE purpose != 'gate') AS dev_case"""
    [found] = climber(folder, "sql", query)
    print(f"{found['runs']:,} runs in the store, with {found['bytes'] / 1e6:,.0f} MB of text in their steps")
    return [
        "/",
        "/candidates",
        f"/candidates/{found['winner']}",
        f"/candidates/{found['winner']}/case?id={found['dev_case']}",
        "/history",
        "/clusters",
        "/clusters?agent=billing&since=30d&sort=growth",
        f"/clusters/{found['cluster']}",
        "/runs",
        f"/runs?page={found['runs'] // 60}",
        "/runs?q=BROKEN+card",
        "/runs?q=not+enough+seats",
        "/runs?q=%C3%A9cole",
        "/runs?q=card&agent=billing&since=30d&outcome=fail",
        "/runs?tool=get_card&error=any&sort=steps",
        f"/runs/{found['longest']}?q=card",
        f"/runs/{found['run']}",
        f"/runs/{found['run']}/steps/0",
        f"/runs/{found['run']}/case",
        "/labels",
        "/labels/next",
        "/events",
    ]


def get(server: str, cookie: str, address: str) -> str:
    """Returns the cookie that the answer sets, if any."""
    connection = http.client.HTTPConnection(server.removeprefix("http://"))
    connection.request("GET", address, headers={"Cookie": cookie})
    response = connection.getresponse()
    if not (response.read() and response.status == 200) and response.status != 303:
        sys.exit(f"{address} answered {response.status}.")
    connection.close()
    return response.headers.get("set-cookie", "").partition(";")[0]


def processor_time(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def measure(name: str, work: Callable[[], object], used: Callable[[], float], target: float) -> bool:
    walls, before = [], used()
    for _ in range(REPEATS):
        started = time.perf_counter()
        work()
        walls.append(time.perf_counter() - started)
    median, processor = statistics.median(walls), (used() - before) / REPEATS
    print(f"{name:<56}{walls[0]:8.3f}{median:8.3f}{processor:11.3f}  {'' if median <= target else 'MISSED'}")
    return median <= target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50_000)
    parser.add_argument("--calls", type=int, default=5, help="tool calls in each run")
    parser.add_argument("--folder", type=Path, help="keep the project here, and use it again if it is there")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or Path(scratch) / "project").resolve()
        if not folder.exists():
            build(folder, args.runs, args.calls)
        pages = addresses(folder)
        print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
        print(f"{'Seconds':<56}{'first':>8}{'median':>8}{'processor':>11}")
        command = [*CLIMBER, "serve", "--port", "0", "--json"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout
                printed = json.loads(process.stdout.readline())
                cookie = get(
                    printed["address"], "", f"/?token={printed['token']}"
                )  # so that pages have forms
                ask = partial(get, printed["address"], cookie)
                used = partial(processor_time, process.pid)
                met = [measure(page, partial(ask, page), used, PAGE_TARGET) for page in pages]
            finally:
                process.terminate()
    show_help = partial(subprocess.run, [*CLIMBER, "--help"], stdout=subprocess.DEVNULL, check=True)
    children = partial(resource.getrusage, resource.RUSAGE_CHILDREN)
    met.append(measure("climber --help", show_help, lambda: sum(children()[:2]), HELP_TARGET))
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
