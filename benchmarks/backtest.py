"""The backtest on a simulated world: its true gain, its false wins, and how its gain tracks the truth.

backtest.py gain [--world NAME] [--no-detectors] [--http]   whole nights on production traces alone
backtest.py forced [--worlds N]     a useless edit taken to the gate, in worlds where no edit does anything
backtest.py edits [--worlds N]      single edits and stacks at the gate, harmful ones too, beside the truth
backtest.py screen                  with cases too: the gain at equal model calls, with and without screening

To save time the world's model answers in Climber's own process, in the place of the HTTP client. With --http
it is served on a loopback port. Either way it keeps its own tally of calls.
"""

import argparse
import contextlib
import json
import os
import random
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import correlation, fmean, linear_regression, stdev
from typing import Any
from unittest import mock

import world as desk
from nights import WORLDS, Json, nightly, tally, warm_world, world_in_a_repository
from worlds import helpdesk

from climber.models.protocol import Reply, Request, ToolCall, Usage

_EDITS_A_WORLD = 10


class WorldModel:
    """A provider that asks the world directly."""

    def __init__(self, world: helpdesk.World) -> None:
        self.world, self.calls, self._rng = world, 0, random.Random(world.seed)

    def stream(self, request: Request) -> Iterator[Reply]:
        self.calls += 1
        messages = [
            {
                "role": message.role,
                "content": message.text,
                "tool_calls": [
                    {"function": {"name": c.name, "arguments": c.arguments}} for c in message.calls
                ],
            }
            for message in request.messages
        ]
        tools = [{"function": {"description": tool.description}} for tool in request.tools]
        said = self.world.model(request.system, tools).reply(messages, self._rng)
        calls = (ToolCall(call["id"], **call["function"]) for call in said.get("tool_calls", []))
        yield Reply(said["content"] or "", tuple(calls), usage=Usage(len(request.system) // 4, 20))


@contextlib.contextmanager
def served(repo: Path, http: bool) -> Iterator[Callable[[], int]]:
    """Gives the model's own count of calls."""
    if not http:
        model = WorldModel(desk.load(repo))
        with (
            mock.patch.dict(os.environ, OPENAI_BASE_URL="http://127.0.0.1/unused"),
            mock.patch("climber.models.waiting.Patience.follow", lambda _, source: source),
            mock.patch("climber.models.openai_either.ChatOrResponses", lambda _: model),
        ):
            yield lambda: model.calls
        return
    with desk.model_server(repo) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (path := desk.beside(repo, "calls")).touch()
        with mock.patch.dict(os.environ, OPENAI_BASE_URL=f"http://127.0.0.1:{server.server_port}/v1"):
            yield lambda: len(path.read_text().splitlines())
        server.shutdown()


def outcome(repo: Path, night: Json, **more: object) -> Json:
    winner, world = night["winner"] or {}, desk.load(repo)
    is_real = winner and not world.null
    true = desk.truth(repo, winner["commit"]) - desk.truth(repo, "main") if is_real else 0.0
    row = {"world": world.seed, "true": true} | {k: winner.get(k) for k in ("gain", "verdict")} | more
    print(json.dumps(row), file=sys.stderr, flush=True)
    return row


def one_night(world: helpdesk.World, traces: int, budget: int, detectors: bool, http: bool) -> Json:
    with warm_world(world, traces=traces) as repo, served(repo, http) as calls:
        if not detectors:
            settings = repo / "climber.toml"
            settings.write_text(re.sub(r"detectors = .*\n", "", settings.read_text()))
        started = time.process_time()
        night = nightly(repo, "--budget", budget, "--seed", world.seed)
        if calls() > budget:
            raise RuntimeError(f"World {world.seed} made {calls()} calls on a budget of {budget}.")
        return outcome(repo, night, calls=calls(), seconds=round(time.process_time() - started, 1))


def gate_on(repo: Path, name: str, files: helpdesk.Files, budget: int) -> Json:
    desk.git(repo, "switch", "-qc", name)
    for path, text in files.items():
        (repo / path).write_text(text)
    desk.git(repo, "commit", "-qm", "Edit", *desk.NAMES)
    desk.git(repo, "switch", "-q", "main")
    return outcome(repo, nightly(repo, name, "--budget", budget, "--seed", 0, "--force", command="evaluate"))


def advised(world: helpdesk.World, files: helpdesk.Files, salt: int) -> helpdesk.Files:
    """With one more of the analyst's edits, which no search has tested."""
    runs = [world.rollout(10**5 + 10 * salt + n, files, "advice") for n in range(3)]
    return world.advise(files, runs, salt)[0]


def forced_gate(world: helpdesk.World, traces: int, budget: int) -> Json:
    with world_in_a_repository(world, traces) as repo, served(repo, False):
        return gate_on(repo, "edit", advised(world, world.start(), 0), budget)


def several_gates(world: helpdesk.World, traces: int, budget: int) -> Json:
    """Most are single edits. The last few are stacks, as a winner is."""
    rows = []
    with world_in_a_repository(world, traces) as repo, served(repo, False):
        for number in range(_EDITS_A_WORLD):
            files = world.start()
            for depth in range(max(1, 2 * (number - 5))):
                files = advised(world, files, 100 * number + depth)
            rows.append(gate_on(repo, f"edit-{number}", files, budget))
    return {"rows": rows}


def night_with_cases(world: helpdesk.World, traces: int, budget: int, screens: bool) -> Json:
    """Both sides have the traces, and no detectors. A rollout counts as its mean number of calls."""
    with warm_world(world) as repo, served(repo, False) as calls:
        (repo / "traces").mkdir()
        (repo / "traces/production.jsonl").write_text(desk.production(world, traces))
        if screens:
            with (repo / "climber.toml").open("a") as settings:
                settings.write('\n[backtest]\nmodel = "openai:helpdesk"\n')
        night = nightly(repo, "--budget", budget, "--seed", world.seed)
        rollouts = len(tally(repo))
        return outcome(
            repo, night, rollouts=rollouts, calls=calls() + round(rollouts * calls_a_rollout(world))
        )


def calls_a_rollout(world: helpdesk.World) -> float:
    runs = (world.rollout(ticket, world.start(), "count") for ticket in range(300))
    return fmean(sum(message["role"] == "assistant" for message in run) for run in runs)


def at_equal_calls(world: helpdesk.World, traces: int, budget: int) -> Json:
    screened = night_with_cases(world, traces, budget, True)
    plain = night_with_cases(world, traces, round(screened["calls"] / calls_a_rollout(world)), False)
    return {"with screening": screened, "without": plain}


def each(work: Callable[..., Json], jobs: Iterable[tuple[Any, ...]], processes: int) -> list[Json]:
    with ProcessPoolExecutor(processes) as pool:
        return list(pool.map(work, *zip(*jobs, strict=True)))


def report_gain(name: str, rows: list[Json]) -> None:
    gains = [row["true"] for row in rows]
    error = stdev(gains) / len(gains) ** 0.5 if gains[1:] else 0
    confirmed = [row["true"] for row in rows if row["verdict"] == "confirmed"]
    print(
        f"{name}: true gain {fmean(gains):.3f} ± {error:.3f} over {len(rows)} worlds, and "
        f"{sum(confirmed) / len(rows):.3f} from the {len(confirmed)} that were confirmed. The gate measured "
        f"{fmean(row['gain'] or 0 for row in rows):.3f}. "
        f"Model calls: {fmean(row['calls'] for row in rows):.0f} "
        f"on average, and {max(row['calls'] for row in rows)} at most."
    )


def report_edits(rows: list[Json]) -> None:
    true, measured = ([row[key] for row in rows] for key in ("true", "gain"))
    slope, intercept = linear_regression(true, measured)
    print(
        f"{len(rows)} edits: correlation {correlation(true, measured):.2f}, measured = {slope:.2f} * true "
        f"{intercept:+.3f}, mean absolute error {fmean(abs(r['true'] - r['gain']) for r in rows):.3f}."
    )
    for low, high in ((-1, -0.05), (-0.05, -0.01), (-0.01, 0.01), (0.01, 0.05), (0.05, 1)):
        if own := [row for row in rows if low <= row["true"] < high]:
            means = ", ".join(f"{key} {fmean(row[key] for row in own):+.3f}" for key in ("true", "gain"))
            print(f"True gain {low:+} to {high:+}: {len(own)}, {means}, {Counter(r['verdict'] for r in own)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["gain", "forced", "edits", "screen"])
    parser.add_argument("--world", choices=["helpdesk", "rentals"], default="helpdesk")
    parser.add_argument("--first", type=int, default=0, help="the first world's seed")
    parser.add_argument("--worlds", type=int, default=20)
    parser.add_argument("--traces", type=int, default=900)
    parser.add_argument("--budget", type=int, default=4000)
    parser.add_argument("--no-detectors", action="store_true")
    parser.add_argument("--http", action="store_true")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    args = parser.parse_args()
    seeds = range(args.first, args.first + args.worlds)
    jobs = [
        (WORLDS[args.world](seed, null=args.part == "forced"), args.traces, args.budget) for seed in seeds
    ]
    if args.part == "gain":
        rows = each(one_night, [(*job, not args.no_detectors, args.http) for job in jobs], args.processes)
        report_gain(args.world, rows)
    elif args.part == "forced":
        verdicts = Counter(row["verdict"] for row in each(forced_gate, jobs, args.processes))
        print(f"Of {len(seeds)} gates, {verdicts['confirmed']} confirmed and {verdicts['worse']} worse.")
    elif args.part == "edits":
        report_edits([row for own in each(several_gates, jobs, args.processes) for row in own["rows"]])
    else:
        rows = each(at_equal_calls, jobs, args.processes)
        for name in rows[0]:
            report_gain(name, [row[name] for row in rows])


if __name__ == "__main__":
    main()
