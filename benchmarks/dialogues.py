"""Climber, GEPA and five written sentences, on a language model that must call tools rightly.

    dialogues.py DATA RESULTS --base-url http://127.0.0.1:8081/v1 --model local

DATA holds tools.json, train.jsonl and test.jsonl. RESULTS gets every reply as it comes, each night's
repository, and report.md. After a kill, the same command carries on. docs/dialogues.md has the recipe.
"""

import argparse
import difflib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import dialogue_agent
from dialogue_agent import NAMES, TEMPERATURE, TIMEOUT, Files, Json
from dialogue_replies import Replies

from climber.domain.case import Case
from climber.domain.case_file import load_cases
from climber.domain.messages import to_steps
from climber.domain.run import Run
from climber.errors import ClimberError
from climber.evaluation.statistics import interval
from climber.util.text import digest

# The plan. All of it was fixed before any test case ran.
PROMPT = "You are a travel and lifestyle assistant. Call the tool that serves the user's request.\n"
# Model-written, from the first 120 training cases, before any reply of the agent was seen.
SENTENCES = """\
Today is Friday, 1 March 2019.
Write dates as YYYY-MM-DD, and times as HH:MM on the 24-hour clock.
Write every value as a string: numbers in digits, such as "2", and yes or no as "True" or "False".
Give a city by its full name alone, with no state or country: "SF" is "San Francisco".
Give every argument that the user has stated, and leave out the others.
"""
CASES, RECORDED_RUNS, BUDGET, SEED = 120, 200, 200, 0
# A proposal that GEPA keeps costs two minibatches and a validation, so these give three proposals in exactly
# 200 rollouts. Its default minibatch of 3 would show the analyst few of the faults, and would mostly tie on
# cases that have several. So few proposals leave no front to choose from, so each builds on the best.
GEPA = {"val": 20, "reflection_minibatch_size": 20, "candidate_selection_strategy": "current_best"}
COMPARISONS = [
    ("sentences", "base"),
    ("climber", "base"),
    ("gepa", "base"),
    ("backtest", "base"),
    ("climber", "sentences"),
    ("climber", "gepa"),
]


@dataclass
class Benchmark:
    data: Path
    results: Path
    replies: Replies
    workers: int
    block: int

    @property
    def start(self) -> Files:
        return {"prompt.md": PROMPT, "tools.json": (self.data / "tools.json").read_text()}

    def training_cases(self, count: int) -> list[Case]:
        return load_cases(self.data / "train.jsonl")[:count]

    def repository(self, name: str, settings: str, more: Files) -> Path:
        """It gets its name only once it is whole."""
        repo, draft = self.results / name, self.results / f"{name}.draft"
        if not repo.exists():
            shutil.rmtree(draft, ignore_errors=True)
            head = f"[harness]\neditable = {json.dumps(NAMES)}\n\n[night]\nblock_cases = {self.block}\n\n"
            files = {**self.start, **more, "climber.toml": head + settings, ".gitignore": "traces/\n"}
            for path, text in files.items():
                (draft / path).parent.mkdir(parents=True, exist_ok=True)
                (draft / path).write_text(text)
            git(draft, "init", "-q", "-b", "main")
            git(draft, "config", "user.name", "Benchmark")
            git(draft, "config", "user.email", "benchmark@example.com")
            git(draft, "add", ".")
            git(draft, "commit", "-q", "--no-gpg-sign", "-m", "Add the harness")
            draft.rename(repo)
        return repo

    def night(self, repo: Path) -> Json:
        """A winner counts whatever its verdict, unless that is `worse`."""
        saved = repo.with_suffix(".night.json")
        if not (saved.exists() and saved.read_text().endswith("}\n")):
            flags = ["--json", f"--budget={BUDGET}", f"--seed={SEED}", f"--workers={self.workers}"]
            with saved.open("w") as file:
                command = [sys.executable, "-m", "climber", "nightly", *flags]
                code = subprocess.run(command, cwd=repo, stdout=file, check=False).returncode
            if code:
                saved.unlink()
                sys.exit(f"The night in {repo} ended with exit code {code}. The same command resumes it.")
        night = json.loads(saved.read_text())
        if (night["night"] or 1) > 1:
            sys.exit(f"{repo} has had more than one night, and so more than its budget. Use new results.")
        winner = night["winner"] or {"verdict": "no winner"}
        commit = "main" if winner["verdict"] in ("no winner", "worse") else winner["commit"]
        return {
            "files": {name: git(repo, "show", f"{commit}:{name}") for name in NAMES},
            "calls": night["rollouts"],
            "note": night["reason"] or winner["verdict"],
        }


def base(benchmark: Benchmark) -> Json:
    return {"files": benchmark.start, "calls": 0, "note": ""}


def sentences(benchmark: Benchmark) -> Json:
    return {"files": benchmark.start | {"prompt.md": PROMPT + SENTENCES}, "calls": 0, "note": ""}


def climber(benchmark: Benchmark) -> Json:
    command = [sys.executable, "-B", dialogue_agent.__file__]
    settings = (
        f"[agent]\ncommand = {json.dumps(command)}\npersistent = true\ntimeout = {TIMEOUT}\n\n"
        '[grader]\nkind = "tool_calls"\n'
    )
    cases = benchmark.training_cases(CASES)
    rows = ({"id": case.id, "input": case.input, "expected": case.expected} for case in cases)
    return benchmark.night(benchmark.repository("climber", settings, {"cases.jsonl": as_lines(rows)}))


def gepa(benchmark: Benchmark) -> Json:
    """After a kill, GEPA takes the same steps again, and finds their replies on disk."""
    from gepa_analyst import AnalystAdapter

    asked = Counter[tuple[str, str]]()

    def run(files: Files, cases: list[Case]) -> list[Run]:
        keys = [(digest(files), case.id) for case in cases]
        replies = benchmark.replies.graded(files, cases, [asked[key] for key in keys])
        asked.update(keys)
        return list(map(as_run, cases, replies))

    cases = benchmark.training_cases(CASES)
    with tempfile.TemporaryDirectory() as scratch:
        repo = benchmark.repository("gepa", "", {})
        adapter = AnalystAdapter(run, repo, Path(scratch), cases[GEPA["val"] :])
        files = adapter.optimize(benchmark.start, cases, BUDGET, SEED, GEPA)
    return {"files": files, "calls": asked.total(), "note": ""}


def backtest(benchmark: Benchmark) -> Json:
    """The recordings stand for production, so they are not counted among the calls."""
    cases = benchmark.training_cases(RECORDED_RUNS)
    traces = (
        {"id": case.id, "input": case.input, **{key: reply[key] for key in ("messages", "tools", "score")}}
        for case, reply in zip(cases, benchmark.replies.graded(benchmark.start, cases), strict=True)
    )
    model = json.dumps(f"openai:{os.environ['MODEL']}")
    settings = f"[backtest]\nmodel = {model}\ntemperature = {TEMPERATURE}\n"
    found = benchmark.night(
        benchmark.repository("backtest", settings, {"traces/base.jsonl": as_lines(traces)})
    )
    return found | {"note": f"{found['note']}; from {len(cases)} recorded runs"}


# Each run's row, and what gives its files and the model calls that they took.
RUNS: dict[str, tuple[int, Callable[[Benchmark], Json]]] = {
    "base": (1, base),
    "sentences": (1, sentences),
    "climber": (2, climber),
    "gepa": (3, gepa),
    "backtest": (4, backtest),
}


def git(repo: Path, *arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=repo, check=True, stdout=subprocess.PIPE, text=True).stdout


def as_lines(rows: Iterator[Json]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def as_run(case: Case, reply: Json) -> Run:
    return Run(
        format="rollout",
        origin="rollout",
        case_id=case.id,
        outcome="pass" if reply["score"] else "fail",
        input=case.input,
        expected=case.expected,
        steps=to_steps(reply["messages"]),
        **{key: reply[key] for key in ("score", "feedback", "output", "tools")},
    )


def save(path: Path, value: Json) -> None:
    draft = path.with_suffix(".draft-json")
    draft.write_text(json.dumps(value, indent=2) + "\n")
    draft.replace(path)


def measure(benchmark: Benchmark, name: str) -> None:
    """A run's files are saved before they meet a test case, and are never searched for again."""
    path = benchmark.results / f"{name}.json"
    if not path.exists():
        print(f"{name}: preparing its files", file=sys.stderr)
        save(path, RUNS[name][1](benchmark))
    if "scores" not in (run := json.loads(path.read_text())):
        print(f"{name}: running the test cases", file=sys.stderr)
        replies = benchmark.replies.graded(run["files"], load_cases(benchmark.data / "test.jsonl"))
        save(path, run | {"scores": [reply["score"] for reply in replies]})


def report(benchmark: Benchmark) -> Iterator[str]:
    """Of every run that has ended, whichever command ran it."""
    paths = {name: benchmark.results / f"{name}.json" for name in RUNS}
    saved = {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}
    runs, start = {name: run for name, run in saved.items() if "scores" in run}, benchmark.start
    yield "| Row | Run | Test cases passed | Bytes added | Model calls | Note |\n|---|---|---|---|---|---|"
    for name, run in runs.items():
        passed, cases = sum(run["scores"]), len(run["scores"])
        added = sum(len(run["files"][file].encode()) - len(start[file].encode()) for file in NAMES)
        score = f"{passed:.0f} of {cases} ({passed / cases:.1%})"
        yield f"| {RUNS[name][0]} | {name} | {score} | {added:,} | {run['calls']} | {run['note']} |"
    yield "\n| Comparison | Points | 95% interval, paired | Cases won | Cases lost |\n|---|---|---|---|---|"
    for one, other in (pair for pair in COMPARISONS if runs.keys() >= set(pair)):
        changes = [a - b for a, b in zip(runs[one]["scores"], runs[other]["scores"], strict=True)]
        gain, low, high = (f"{100 * value:+.1f}" for value in interval(changes))
        yield f"| {one} less {other} | {gain} | {low} to {high} | {changes.count(1)} | {changes.count(-1)} |"
    yield "\nThe intervals cover the choice of test cases and the model's noise, but not the search's luck."
    for name, run in runs.items():
        sides = ((start[file].splitlines(), run["files"][file].splitlines(), file, file) for file in NAMES)
        if lines := [line for side in sides for line in difflib.unified_diff(*side, n=0, lineterm="")]:
            yield "\n".join([f"\n## {name}\n\n```diff", *lines, "```"])


def check_plan(data: Path, results: Path, model: str) -> None:
    """One folder of results is for one model, one set of data and one plan."""
    paths = [data / name for name in ("tools.json", "train.jsonl", "test.jsonl")]
    if missing := [path.name for path in paths if not path.is_file()]:
        sys.exit(f"{data} has no {' and no '.join(missing)}. docs/dialogues.md says what it should hold.")
    plan = {
        "model": model,
        "data": digest([path.read_text() for path in paths]),
        "plan": digest(PROMPT, SENTENCES, CASES, RECORDED_RUNS, BUDGET, SEED, GEPA),
    }
    results.mkdir(parents=True, exist_ok=True)
    if not (path := results / "plan.json").exists():
        save(path, plan)
    if changed := [key for key, value in json.loads(path.read_text()).items() if plan[key] != value]:
        sys.exit(f"{results} was begun with a different {' and '.join(changed)}. Name a new folder.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--base-url", required=True, help="of an OpenAI-compatible server")
    parser.add_argument("--model", required=True, help="its key, if it needs one, is in OPENAI_API_KEY")
    parser.add_argument("--workers", type=int, default=1, help="requests at a time")
    parser.add_argument("--block", type=int, default=1, help="[night] block_cases, for a server on a CPU")
    parser.add_argument("--rows", type=int, nargs="*", choices=range(1, 5), default=[1, 2, 3, 4])
    args = parser.parse_args()
    if min(args.workers, args.block) < 1:
        parser.error("--workers and --block must be at least 1")
    check_plan(args.data, args.results, args.model)
    key = os.environ.get("OPENAI_API_KEY") or "none"
    os.environ.update(OPENAI_BASE_URL=args.base_url.rstrip("/"), MODEL=args.model, OPENAI_API_KEY=key)
    replies = Replies(args.results / "replies.jsonl", args.workers)
    benchmark = Benchmark(args.data, args.results, replies, args.workers, args.block)
    try:
        for name in (name for name, (row, _) in RUNS.items() if row in args.rows):
            measure(benchmark, name)
    except ClimberError as error:
        sys.exit(str(error))
    finally:
        (args.results / "report.md").write_text(text := "\n".join(report(benchmark)) + "\n")
    print(text, end="")


if __name__ == "__main__":
    main()
