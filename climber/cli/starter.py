"""The climber.toml that `init` writes."""

from collections.abc import Callable
from importlib import resources
from pathlib import Path
from string import Template

from climber.cli.starter_evals import find_evals, find_tests
from climber.cli.starter_setup import Setup, agent_setup, git_output, toml
from climber.cli.starter_traces import find_traces
from climber.config import FILE_NAME
from climber.errors import SetupError

# Each looks at the project's folder for one way to test edits. The first to find its way is taken.
FINDERS: list[Callable[[Path], Setup | None]] = [
    find_evals,
    find_traces,
    find_tests,
]

_UNTRACKED = (".env", ".venv", "venv", "node_modules")
_TOOLS_RUN = (
    "#\n# A night runs the agent hundreds of times, and its tools really run. Point them at test systems.\n"
)
_BUDGETS = {
    True: "# The most rollouts (one case, run once) that a night may use, the gate included.\nbudget = 500",
    False: "# The most model calls that a night may make, the gate included.\nbudget = 2000",
}


def find_setup(folder: Path, harness: str | None = None, traces: tuple[str, ...] = ()) -> Setup:
    """`harness` is the folder of one that Climber's own loop runs. `traces` are paths that the user named."""
    if (folder / FILE_NAME).exists():
        raise SetupError(f"{FILE_NAME} is here already. Edit it, or remove it to start again.")
    if harness:
        return agent_setup(folder, harness)
    found = [find_traces(folder, traces)] if traces else (find(folder) for find in FINDERS)
    return next(filter(None, found), None) or agent_setup(folder)


def write_settings(folder: Path, setup: Setup) -> Path:
    path, branch = folder / FILE_NAME, _branch(folder)
    untracked = [name for name in _UNTRACKED if setup.runs_agent and (folder / name).exists()]
    text = Template((resources.files("climber.cli") / "starter.toml").read_text("utf-8")).substitute(
        warning=_TOOLS_RUN if setup.runs_agent else "",
        editable=toml(setup.editable),
        base=f"base = {toml(branch)}" if branch not in ("", "main", "master") else '# base = "main"',
        untracked=f"untracked = {toml(untracked)}" if untracked else '# untracked = [".env", ".venv"]',
        sections=setup.sections,
        budget=_BUDGETS[setup.runs_agent],
    )
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise SetupError(f"{path} cannot be written: {error.strerror}.") from error
    return path


def _branch(folder: Path) -> str:
    """The branch to improve, where it has neither of the usual names."""
    usual = git_output(folder, "branch", "--list", "main", "master").strip()
    return "" if usual else git_output(folder, "branch", "--show-current").strip()
