"""Finds which Python a project uses and how it installs packages, so that a workflow can do the same."""

import json
import os
import re
import shlex
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from climber.errors import SetupError
from climber.repo import Repository
from climber.util.text import Json, read_text

_MINORS, _PATCHES = range(7, 30), range(40)  # of Python 3: wider than any release that a project can ask for
_LISTS = ("*requirements*.txt", "requirements/*.txt", "tests/requirements*.txt")
_PIP = "python -m pip install --quiet"
# The last three flags keep uv from replacing or pruning the environment, which may be Climber's own.
_UV_SYNC = 'uv sync --locked --active --inexact --python "$VIRTUAL_ENV/bin/python"'


@dataclass(frozen=True)
class PythonProject:
    version: str | None = None
    version_file: str | None = None  # from the repository's top; where there is one, it decides
    installer: Literal["pip", "uv", "poetry"] = "pip"
    folder: str = "."  # where `commands` run, from the repository's top
    commands: tuple[str, ...] = (f"if [ -f requirements.txt ]; then {_PIP} -r requirements.txt; fi",)


def find_project(repository: Repository, root: Path, tool: str | None = None) -> PythonProject:
    """The nearest project at or above `root`. Its commands install into the active virtual environment.

    `tool` is the package that runs its suite. It comes with all that is listed beside it, such as plugins.
    """
    top = repository.top
    folders = [folder for folder in (root, *root.parents) if folder.is_relative_to(top)]

    def is_shared(path: Path) -> bool:
        """A runner will not have a file that git ignores."""
        listing = ("ls-files", "--cached", "--others", "--exclude-standard", "--", f":(literal){path}")
        return path.is_file() and bool(repository.git(*listing))

    def has_packages(folder: Path) -> bool:
        settings = _pyproject(folder)
        is_project = "project" in settings or "poetry" in settings.get("tool", {})
        return is_project or is_shared(folder / "requirements.txt")

    home = next(filter(has_packages, folders), root)
    settings, place = _pyproject(home), os.path.relpath(home, top)
    version, version_file = _nearest_allowed(home, settings), None
    if "python" in settings.get("tool", {}).get("poetry", {}).get("dependencies", {}) and not version:
        version_file = home / "pyproject.toml"  # Poetry's own notation, which setup-python reads.
    pin = next((path for folder in folders if (path := folder / ".python-version").is_file()), None)
    if pin and (pinned := re.search(r"^(?:cpython[-@]?)?(3\.\d+(?:\.\d+)?)", read_text(pin), re.MULTILINE)):
        is_plain = read_text(pin).strip() == pinned[1]
        version, version_file = pinned[1], pin if is_plain and is_shared(pin) else None
    python = (version, os.path.relpath(version_file, top) if version_file else None)

    extras = _naming(tool, settings.get("project", {}).get("optional-dependencies", {}))
    groups = _naming(tool, settings.get("dependency-groups", {}))
    files = {path.relative_to(home).as_posix(): path for glob in _LISTS for path in sorted(home.glob(glob))}
    lists = _naming(tool, {name: read_text(p).splitlines() for name, p in files.items() if is_shared(p)})
    rest = [f"{_PIP} -r {shlex.quote(name)}" for name in lists if name != "requirements.txt"]
    rest += [f"{_PIP} {tool}"] if tool else []  # This does nothing if it has come already.

    workspaces = [f for f in folders if "workspace" in _pyproject(f).get("tool", {}).get("uv", {})]
    if "project" in settings and any(is_shared(folder / "uv.lock") for folder in (home, *workspaces)):
        sync = _UV_SYNC + _flags("--extra", extras) + _flags("--group", groups)
        return PythonProject(*python, "uv", place, (sync, *rest))
    if is_shared(home / "poetry.lock") or (
        "poetry" in settings.get("tool", {}) and "project" not in settings
    ):
        install = "poetry install --no-interaction" + _flags("--extras", extras)
        return PythonProject(*python, "poetry", place, (install, *rest))
    commands = _pip_commands(settings, is_shared(home / "requirements.txt"), extras) or PythonProject.commands
    if groups:  # pip has read them since 25.1.
        commands += (f"{_PIP} 'pip>=25.1'", _PIP + _flags("--group", groups))
    return PythonProject(*python, "pip", place, (*commands, *rest))


def _naming(tool: str | None, lists: dict[str, list[Json]]) -> list[str]:
    """The first of these lists of requirements that has the tool, if any has."""
    for name, lines in lists.items():
        if tool in (re.split(r"[^\w.-]", str(line).strip())[0].lower().replace("_", "-") for line in lines):
            return [name]
    return []


def _flags(flag: str, values: list[str]) -> str:
    return "".join(f" {flag} {shlex.quote(value)}" for value in values)


def _pip_commands(settings: dict[str, Json], has_requirements: bool, extras: list[str]) -> tuple[str, ...]:
    requirements = (f"{_PIP} -r requirements.txt",) if has_requirements else ()
    if "project" not in settings:
        return requirements
    if "build-system" in settings:
        # A plain install would freeze the base's code in the environment, where no edit reaches it.
        return (*requirements, f"{_PIP} --editable {shlex.quote(f'.[{extras[0]}]' if extras else '.')}")
    # An application may not be installable, so only what it depends on is.
    own = requirements or _install_listed('.get("dependencies", [])')
    return own + (_install_listed(f'["optional-dependencies"][{json.dumps(extras[0])}]') if extras else ())


def _install_listed(look_up: str) -> tuple[str, ...]:
    """One list in the table `project`. Climber's Python reads it, since that has tomllib."""
    code = f'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]{look_up}, sep="\\n")'
    listed = '"$RUNNER_TEMP/dependencies.txt"'
    extract = f'"$RUNNER_TEMP/venv/bin/python" -c {shlex.quote(code)} \\'
    return extract, f"  < pyproject.toml > {listed}", f"{_PIP} -r {listed}"


def _nearest_allowed(folder: Path, settings: dict[str, Json]) -> str | None:
    """Of the versions that requires-python allows, the nearest to the one that Climber runs on."""
    if not (required := settings.get("project", {}).get("requires-python")):
        return None
    problem = f'{folder / "pyproject.toml"}: requires-python = "{required}"'
    try:
        allowed = SpecifierSet(str(required))
    except InvalidSpecifier as error:
        raise SetupError(f'{problem} cannot be read. Write it like ">=3.11".') from error
    for minor in sorted(_MINORS, key=lambda minor: abs(minor - sys.version_info.minor)):
        if patches := [patch for patch in _PATCHES if f"3.{minor}.{patch}" in allowed]:
            return f"3.{minor}" if patches[-1] == _PATCHES[-1] else f"3.{minor}.{patches[-1]}"
    raise SetupError(f"{problem} allows no Python that a runner has. Correct it.")


def _pyproject(folder: Path) -> dict[str, Json]:
    path = folder / "pyproject.toml"
    try:
        return tomllib.loads(read_text(path)) if path.is_file() else {}
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path} is not valid TOML: {error}. Correct it, and try again.") from error
