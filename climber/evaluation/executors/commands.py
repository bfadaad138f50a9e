"""Sees that a command of the user's can start in a copy, and says why not where it cannot."""

import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from climber.config import FILE_NAME, Program
from climber.errors import SetupError
from climber.processes import Runner
from climber.repo import HarnessRepo
from climber.repo.harness import SCRIPTS


def check_program(harness: HarnessRepo, role: str, program: Program, runner: Runner, folder: Path) -> None:
    if program.command:
        check_command(harness, f"[{role}] command", program.command, folder)
        return
    ended = runner.run_once(folder, b"")
    if ended.code:
        raise SetupError(
            f'[{role}] python = "{program.python}" cannot be loaded by {runner.command[0]}: '
            f"{ended.last_words}. "
            f"Commit the module on {harness.base_branch}, or set [{role}] interpreter to the Python that "
            "has its packages."
        )


def check_command(harness: HarnessRepo, place: str, command: list[str], folder: Path) -> None:
    program, *arguments = command
    if "/" not in program and not shutil.which(program):
        raise SetupError(f'{place}: "{program}" is not on PATH. Install it, or give its path.')
    first = next((word for word in arguments if not word.startswith("-")), "")
    scripts = [first] if first.endswith(SCRIPTS) and " " not in first and "{" not in first else []
    for name in [program, *scripts] if "/" in program else scripts:
        if not (folder / name).exists():
            raise SetupError(f"{place}: {_why_absent(harness, name)}")
    if "/" in program and not shutil.which(str(folder / program)):
        raise SetupError(f"{place}: {program} is not executable. Run `chmod +x` on it, and commit that.")


def check_reach(harness: HarnessRepo, changing: Collection[str]) -> None:
    """Refuses a set-up that would give the agent the checkout's own file in place of one that changes."""
    root, agent = harness.config.root, harness.config.settings.agent
    own = {os.path.normpath(root.resolve() / path): path for path in changing}
    for word in (agent and agent.command) or []:
        if (named := word.rpartition("=")[2]).startswith("/") and (path := own.get(os.path.realpath(named))):
            raise SetupError(
                f"[agent] command names {named}, which is in your checkout, so all versions run alike. "
                f'Write it as "{path}", and each version gets its own.'
            )
    for link in _package_links(harness):
        if path := next((own[file] for file in own if Path(file).is_relative_to(link.resolve())), None):
            raise SetupError(
                f"{harness.relative(link)} links to your checkout, so the agent would load your own {path} "
                "whichever version is tried. Take node_modules out of [harness] untracked, and install it in "
                'each copy instead, with [harness] build = ["npm", "ci"] or the like.'
            )


def _package_links(harness: HarnessRepo) -> Iterator[Path]:
    """Those that workspaces and `npm link` leave in a node_modules that the copies share."""
    for pattern in harness.settings.untracked:
        for folder in (path for path in harness.config.root.glob(pattern) if path.name == "node_modules"):
            yield from (path for path in (*folder.glob("*"), *folder.glob("@*/*")) if path.is_symlink())


def _why_absent(harness: HarnessRepo, name: str) -> str:
    if not (harness.config.root / name).exists():
        return f"{name} does not exist. Paths are relative to {FILE_NAME}."
    if harness.is_withheld(name) and name not in harness.user_scripts:
        return f"{name} is hidden, so it is not in the copy. Take it out of [harness] hidden."
    if name.startswith("../"):
        return f"{name} is outside this folder, so it is not in the copy. Add it to [harness] include."
    return (
        f"{name} is not committed on {harness.base_branch}, so it is not in the copy. "
        "Commit it, or list it under [harness] untracked."
    )
