"""What a finder of `init` gives, and the plainest one: an agent that is run on a file of cases."""

import json
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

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
kind = "exact"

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
    command, cases = None if harness else agent_command(folder), cases_file(folder)
    sections = _SECTIONS.format(
        cases=f"path = {toml(cases)}" if cases else f"# path = {toml(_CASES[0])}",
        header="[agent]" if command or harness else "# [agent]",
        command=f"command = {toml(command)}" if command else '# command = ["python", "FILE"]',
        harness=f"harness = {toml(harness)}" if harness else '# harness = "FOLDER"',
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
    return Setup(editable, sections, steps[:: 2 if cases else 1])


def agent_command(folder: Path) -> list[str] | None:
    script = next((name for name in _AGENTS if (folder / name).is_file()), None)
    if script is None or _AGENTS[script] != "python":
        return [_AGENTS[script], script] if script else None
    own = [f"{home}/bin/python" for home in (".venv", "venv") if (folder / home / "bin/python").exists()]
    return [own[0] if own else "python" if shutil.which("python") else "python3", script]


def cases_file(folder: Path) -> str | None:
    return next((name for name in _CASES if (folder / name).is_file()), None)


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
