"""What a finder of `init` gives, and the plainest one: an agent that is run on a file of cases."""

import json
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from climber.domain.case import Case
from climber.domain.case_file import load_cases
from climber.domain.conversation import scenario_of
from climber.errors import ClimberError
from climber.graders import tool_calls

_PROMPTS = (
    "*prompt*.md",
    "*prompt*.txt",
    "prompts/*",
    "instructions.*",
    "tools.json",
    "tools.y*ml",
    "tools.md",
)
_AGENTS = {
    "agent.py": "python",
    "main.py": "python",
    "agent.js": "node",
    "agent.mjs": "node",
    "index.js": "node",
}
_CASES = ("cases.jsonl", "cases.json", "cases.csv")
_DATA_FOLDERS = (".", "evals", "eval", "data", "datasets")
_DATA_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".yaml", ".yml")
_LARGEST_DATASET = 20 * 2**20  # bytes that `init` reads to find out
_SECTIONS = """\
[cases]
# JSON Lines, JSON or CSV, with id, input and expected. A third are held out, for the gate.
{cases}

{header}
# Gets {{"case_id", "input", "seed"}} on stdin, and prints {{"output": ...}} or plain text.
{command}
# Or a Python function that takes that request as a dict:
# python = "MODULE:FUNCTION"
# Or a folder that Climber's own loop runs; see docs/harness.md:
{harness}
# Stay up, and answer a line for each line:
# persistent = true
# timeout = 300
# sandbox = "bubblewrap"

[grader]
# exact, contains, regex, json, tool_calls, rubric or reported. Or give `command` or `python`.
kind = "{grader}"

{user}"""
_USER = """\
# The cases have goals, which a simulated user must play; see docs/conversations.md.
# [user]
# model = "openai:NAME"

"""


@dataclass(frozen=True)
class Setup:
    """One way to test edits. It names only files that exist."""

    editable: list[str]
    sections: str  # of climber.toml, between [harness] and [analyst]
    steps: list[str]  # what the user does next
    found: list[str] = field(default_factory=list)  # each goes after "Found"
    runs_agent: bool = True


def agent_setup(folder: Path, harness: str | None = None) -> Setup:
    """`harness` is the folder of one that Climber's own loop runs."""
    command, cases = None if harness else agent_command(folder), cases_file(folder) or dataset_file(folder)
    rows = _cases_in(folder / cases) if cases else []
    expects_calls = any(c.expected for c in rows) and not any(tool_calls.check(c.expected) for c in rows)
    has_goals = any(scenario_of(case.input, has_user=True) for case in rows)
    sections = _SECTIONS.format(
        cases=f"path = {toml(cases)}" if cases else f"# path = {toml(_CASES[0])}",
        header="[agent]" if command or harness else "# [agent]",
        command=f"command = {toml(command)}" if command else '# command = ["python", "FILE"]',
        harness=f"harness = {toml(harness)}" if harness else '# harness = "FOLDER"',
        grader="tool_calls" if expects_calls else "exact",
        user=_USER if has_goals else "",
    )
    steps = [
        "Check `editable`, [agent] and [grader] in it."
        if command or harness
        else "Fill in `editable` and [agent]. To start from traces instead, remove climber.toml and run "
        "`climber init --traces PATH`.",
        f'Put cases in {cases or _CASES[0]}, one a line: {{"id": "1", "input": "...", "expected": "..."}}',
        "Commit the agent, and run `climber doctor`, then `climber nightly`.",
    ]
    editable = [f"{harness}/prompt.md"] if harness else sorted(prompt_files(folder))
    if cases:
        steps[1:2] = ["Name the model that plays the user, under [user]."] if has_goals else []
    return Setup(editable, sections, steps)


def agent_command(folder: Path) -> list[str] | None:
    script = next((name for name in _AGENTS if (folder / name).is_file()), None)
    if script is None or _AGENTS[script] != "python":
        return [_AGENTS[script], script] if script else None
    own = [f"{home}/bin/python" for home in (".venv", "venv") if (folder / home / "bin/python").exists()]
    return [own[0] if own else "python" if shutil.which("python") else "python3", script]


def cases_file(folder: Path) -> str | None:
    return next((name for name in _CASES if (folder / name).is_file()), None)


def dataset_file(folder: Path) -> str | None:
    """The first file that reads as cases with answers, in whichever tool's shape."""
    found = (path for place in _DATA_FOLDERS for path in sorted((folder / place).glob("*.*")))
    for path in (path for path in found if path.suffix in _DATA_SUFFIXES and path.is_file()):
        cases = _cases_in(path) if path.stat().st_size < _LARGEST_DATASET else []
        if cases[1:] and all(case.expected is not None for case in cases):
            return path.relative_to(folder).as_posix()
    return None


def _cases_in(path: Path) -> list[Case]:
    try:
        return load_cases(path)
    except ClimberError:  # `doctor` will say what is wrong.
        return []


def prompt_files(folder: Path) -> list[str]:
    """By their names, the likeliest system prompt first."""
    found = (path for glob in _PROMPTS for path in sorted(folder.glob(glob)) if path.is_file())
    return list(dict.fromkeys(path.relative_to(folder).as_posix() for path in found))


def git_output(folder: Path, *args: str) -> str:
    """Empty outside a repository."""
    if not shutil.which("git"):
        return ""
    done = subprocess.run(["git", *args], cwd=folder, capture_output=True, text=True, errors="replace")
    return done.stdout


def toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
