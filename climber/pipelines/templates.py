"""Fills in the templates. Each format quotes a path in its own way."""

import json
import re
import shlex
import sys
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from string import Template
from textwrap import indent
from xml.sax.saxutils import escape

from climber.errors import SetupError
from climber.pipelines.python_project import PythonProject

RECIPE = "fetch_traces.py"
# For each service that it fetches from: the SDK, the variables that it needs, and those that it may use.
SERVICES = {
    "langfuse": ("langfuse>=5", ["LANGFUSE_BASE_URL", "LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY"], []),
    "langsmith": ("langsmith>=0.18", ["LANGSMITH_API_KEY", "LANGSMITH_PROJECT"], ["LANGSMITH_ENDPOINT"]),
}

_CRON_LINE = 990  # bytes; cron refuses or cuts a command of 1,000


@dataclass(frozen=True)
class Deployment:
    """Where the nights are to run."""

    name: str  # letters, digits and hyphens
    root: str  # the folder of climber.toml
    prefix: str  # the same, from the repository's top
    base: str
    logbook: str
    python: str
    path: str  # the value of PATH
    source: str | None  # what pip can install Climber from on another machine
    python_version: str = "3.11"  # Climber's own
    project: PythonProject = field(default_factory=PythonProject)
    shares_python: bool = False  # whether the agent runs in Climber's own interpreter, as a harness does
    service: str | None = None  # the one that `[ingest] command` fetches from
    promptfoo: tuple[str, str] | None = (
        None  # the versions of Node and of promptfoo, for a suite that needs them
    )
    key_names: tuple[str, ...] = ()  # the variables that settings name, or a coding agent reads


class _Template(Template):
    pattern = r"@\{(?P<named>[a-z]+)\}|(?P<escaped>(?!))|(?P<braced>(?!))|(?P<invalid>(?!))"  # type: ignore[assignment]


def workflow(site: Deployment) -> str:
    _refuse(
        "a workflow", r"\$\{\{", site.prefix, site.base, site.project.folder, site.project.version_file or ""
    )
    default = " || '{}'".format(site.source.replace("'", "''")) if site.source else ""
    return _fill(
        "github.yml",
        name=site.name,
        title=_yaml("Climber" if site.prefix == "." else f"Climber ({site.prefix})"),
        logbook=site.logbook,
        folder=_yaml(site.prefix),
        base=_yaml(site.base),
        python=site.python_version,
        source=_yaml(f"${{{{ vars.CLIMBER_SOURCE{default} }}}}"),
        tools="".join(indent(step, " " * 6) + "\n\n" for step in _tool_steps(site)),
        home=_yaml(site.project.folder),
        install=indent("\n".join(_install_script(site)), " " * 10),
        secrets="\n".join(f"{' ' * 10}{name}: ${{{{ secrets.{name} }}}}" for name in _secrets(site)),
    )


def _tool_steps(site: Deployment) -> list[str]:
    project, steps = site.project, []
    if (project.version_file or project.version) and not site.shares_python:
        setting = "python-version-file" if project.version_file else "python-version"
        steps.append(
            "- name: Set up Python for the agent\n  uses: actions/setup-python@v6\n"
            f"  with:\n    {setting}: {_yaml(project.version_file or project.version or '')}"
        )
    if project.installer != "pip":
        steps.append(f"- name: Install {project.installer}\n  run: pipx install {project.installer}")
    if site.promptfoo:
        node, version = site.promptfoo
        steps += [
            f"- name: Set up Node\n  uses: actions/setup-node@v6\n  with:\n    node-version: {_yaml(node)}",
            "- name: Install promptfoo\n  run: |\n    if [ -f package-lock.json ]; then npm ci; fi\n"
            f"    if [ ! -d node_modules/promptfoo ]; then npm install --global promptfoo@{version}; fi",
        ]
    return steps


def _install_script(site: Deployment) -> list[str]:
    if site.shares_python:
        create = ['export VIRTUAL_ENV="$RUNNER_TEMP/venv" # A harness runs in Climber\'s own Python.']
    else:
        create = ["python -m venv .venv", 'export VIRTUAL_ENV="$PWD/.venv"']
    activate = [
        'export PATH="$VIRTUAL_ENV/bin:$PATH"',
        'echo "VIRTUAL_ENV=$VIRTUAL_ENV" >> "$GITHUB_ENV"',
        'echo "$VIRTUAL_ENV/bin" >> "$GITHUB_PATH"',
    ]
    sdk = [f"python -m pip install --quiet '{SERVICES[site.service][0]}'"] if site.service else []
    return [*create, *activate, *site.project.commands, *sdk]


def _secrets(site: Deployment) -> list[str]:
    """One that is not set is empty. Until a service is chosen, both are there, for whichever comes later."""
    names = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", *site.key_names, "CLIMBER_WEBHOOK_URL"]
    for service, (_, needed, optional) in SERVICES.items():
        names += [*needed, *optional] if site.service in (None, service) else []
    return list(dict.fromkeys(names))


def units(site: Deployment) -> dict[str, str]:
    _refuse("a systemd unit", r"\\|\s$", site.root)
    _refuse("a systemd unit", r"""[\\"']""", site.python)
    values = {
        "name": site.name,
        "title": f"Climber in {site.root}",
        "folder": site.root,  # This setting takes no quotes.
        "path": _yaml(f"PATH={site.path}"),
        "python": f'"{site.python}"',
    }
    values = {name: value.replace("%", "%%") for name, value in values.items()}
    return {f"{site.name}.{kind}": _fill(kind, **values) for kind in ("service", "timer")}


def crontab(site: Deployment) -> str:
    """cron ends a command at a percent sign, even within quotes, unless a backslash comes first."""
    given = {"folder": site.root, "path": site.path, "python": site.python}
    _refuse("a crontab", r"\\", *given.values())
    text = _fill("cron", **{name: shlex.quote(value).replace("%", r"\%") for name, value in given.items()})
    if len(text.splitlines()[-1].encode()) > _CRON_LINE:
        raise SetupError(
            "These paths are too long for one line of a crontab. Use --pipeline systemd or launchd."
        )
    return text


def launch_agent(site: Deployment) -> str:
    given = {"folder": site.root, "path": site.path, "python": site.python}
    _refuse("a property list", r"[\ufffe\uffff]", *given.values())
    return _fill("plist", name=site.name, **{name: escape(value) for name, value in given.items()})


def recipe() -> str:
    return _read(RECIPE)


def examples() -> dict[str, str]:
    """What the repository's pipelines/ shows, for an agent in /srv/agent."""
    python, path = "/opt/climber/bin/python", "/usr/local/bin:/usr/bin:/bin"
    site = Deployment("climber", "/srv/agent", ".", "main", "climber/logbook", python, path, None)
    schedules = {**units(site), "climber.cron": crontab(site), "climber.plist": launch_agent(site)}
    return {"climber.yml": workflow(site), **schedules}


def _fill(template: str, /, **values: str) -> str:
    return _Template(_read(f"{template}.template")).substitute(values)


def _read(name: str) -> str:
    return (resources.files("climber.pipelines") / name).read_text("utf-8")


def _yaml(text: str) -> str:
    """A string in double quotes, which YAML and systemd read alike."""
    return json.dumps(text, ensure_ascii=False)


def _refuse(where: str, pattern: str, *values: str) -> None:
    for value in values:
        if found := re.search(rf"{pattern}|[\x00-\x1f\x7f\ud800-\udfff]", value):
            raise SetupError(f"{value!a} cannot be written in {where}, because of {found[0]!a}. Rename it.")


if __name__ == "__main__":
    for file, content in examples().items():
        Path(sys.argv[1], file).write_text(content, encoding="utf-8")
