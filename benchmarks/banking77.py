"""Climber and GEPA on Banking77, both with the built-in analyst. Give the folder that holds router.py.

Banking77 is by Casanueva, Temčinas, Gerz, Henderson and Vulić (PolyAI, 2020), CC BY 4.0.
"""

import argparse
import copy
import functools
import importlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from gepa_analyst import AnalystAdapter

from climber.domain.case import Case
from climber.domain.case_file import load_cases
from climber.domain.run import Run, Step
from climber.graders import tool_calls

# GEPA's default minibatch shows the analyst about one failure, so it is also given larger ones.
PEERS = [{"val": 100, "reflection_minibatch_size": size} for size in (3, 30)] + [
    {"val": 300, "reflection_minibatch_size": 300}
]


class Routing:
    """The agent's own router, for any tools.json. A text is embedded only once."""

    def __init__(self, router: Any, tools: str) -> None:
        self._router, self._rows = router.Router(tools), router.rows("test.csv")
        self._router.embed = functools.cache(self._router.embed)

    def router(self, tools: str) -> Any:
        router = copy.copy(self._router)
        router.tools = [tool["function"] for tool in json.loads(tools)]
        router.vectors = np.stack([router.embed(tool["description"]) for tool in router.tools])
        return router

    def truth(self, tools: str) -> float:
        router = self.router(tools)
        return float(np.mean([router.route(text) == name for text, name in self._rows]))

    def run(self, files: dict[str, str], cases: list[Case]) -> list[Run]:
        router = self.router(files["tools.json"])
        return [as_run(case, router.route(case.input)) for case in cases]


def as_run(case: Case, name: str) -> Run:
    score, feedback = tool_calls.grade(
        {"expected": case.expected, "output": [{"name": name}], "messages": None}
    )
    return Run(
        format="rollout",
        origin="rollout",
        case_id=case.id,
        outcome="pass" if score else "fail",
        score=score,
        input=case.input,
        output=name,
        expected=case.expected,
        feedback=feedback,
        steps=[
            Step("user", output=case.input),
            Step("tool", name, "{}", "ticket opened"),
            Step("model", output=name),
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--budget", type=int, default=6000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=["climber", "gepa"])
    parser.add_argument("--quoting", action=argparse.BooleanOptionalAction, default=True)
    args = parser.parse_args()
    if not (args.folder / "router.py").is_file():
        sys.exit(f"{args.folder} has no router.py, so Banking77 is not run.")
    sys.path.insert(0, str(args.folder))
    router = importlib.import_module("router")
    with tempfile.TemporaryDirectory() as scratch:
        repo = Path(scratch, "agent")
        router.init(repo, 1500)
        with (repo / "climber.toml").open("a") as settings_file:
            settings_file.write(f"\n[analyst]\nquote_requests = {json.dumps(args.quoting)}\n")
        router.git(repo, "commit", "--all", "--message", "Choose the analyst")
        start = (repo / "tools.json").read_text()
        routing = Routing(router, start)
        print(f"Base: {routing.truth(start):.3f}", flush=True)
        if args.only != "gepa":
            command = [
                sys.executable,
                "-m",
                "climber",
                "nightly",
                "--json",
                f"--budget={args.budget}",
                f"--seed={args.seed}",
            ]
            night = json.loads(subprocess.run(command, cwd=repo, stdout=subprocess.PIPE, check=True).stdout)
            winner = night["winner"] or {"commit": "HEAD", "verdict": "no winner"}
            tools = router.git(repo, "show", f"{winner['commit']}:tools.json")
            print(
                f"Climber: {routing.truth(tools):.3f}, {winner['verdict']}, in {night['rollouts']} rollouts, "
                f"{len(tools.encode()) - len(start.encode()):,} bytes added",
                flush=True,
            )
        cases = load_cases(repo / "cases.jsonl")
        for settings in PEERS if args.only != "climber" else []:
            adapter = AnalystAdapter(routing.run, repo, Path(scratch))
            best = adapter.optimize({"tools.json": start}, cases, args.budget, args.seed, settings)
            print(f"GEPA {settings}: {routing.truth(best['tools.json']):.3f}", flush=True)


if __name__ == "__main__":
    main()
