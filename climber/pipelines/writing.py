"""Writes a pipeline for the user's repository."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from climber.config import FILE_NAME, Config
from climber.errors import SetupError
from climber.graders.evals import PACKAGES
from climber.graders.evals.program import find_promptfoo
from climber.pipelines import templates
from climber.pipelines.python_project import find_project
from climber.pipelines.templates import SERVICES, Deployment
from climber.pipelines.with_keys import KEYS_FILE
from climber.processes.variables import borrowed_secrets
from climber.proposals.coding_agents import coding_agent
from climber.repo import Repository
from climber.sync.logbook_branch import logbook_branch
from climber.util.text import Json, digest, read_text

_SYSTEM_PATH = ["/usr/local/bin", "/usr/bin", "/bin"]
_PROGRAMS = ("git", "python", "python3", "node")


@dataclass(frozen=True)
class Pipeline:
    files: dict[Path, str]
    steps: list[str]  # what is left for the user to do


def plan(kind: str, config: Config) -> Pipeline:
    """Finds everything that is wrong before any file is written."""
    pipeline = _recipe(kind, config) if kind in SERVICES else _scheduler(kind, config)
    for path, text in pipeline.files.items():
        if os.path.lexists(path) and not (path.is_file() and path.read_bytes() == text.encode()):
            raise SetupError(f"{path} is here already, and differs. Edit it, or remove it to start again.")
    return pipeline


def write(pipeline: Pipeline) -> list[Path]:
    for path, text in pipeline.files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise SetupError(f"{path} cannot be written: {error.strerror}.") from error
    return list(pipeline.files)


def source_of(installed: dict[str, Json], top: Path) -> str | None:
    """What pip could install on another machine, given a direct_url.json. It holds no password."""
    url, vcs = urlsplit(installed.get("url", "")), installed.get("vcs_info")
    if url.scheme == "file":
        path = Path(unquote(url.path)).resolve()
        return f"./{path.relative_to(top)}" if path.is_relative_to(top) and not vcs else None
    if url.scheme not in ("http", "https") or url.query or "@" in url.netloc:
        return None  # A runner would lack the key or the token.
    inner = f"#subdirectory={installed['subdirectory']}" if installed.get("subdirectory") else ""
    return f"{vcs['vcs']}+{url.geturl()}@{vcs['commit_id']}{inner}" if vcs else url.geturl() + inner


def _recipe(kind: str, config: Config) -> Pipeline:
    package, (*others, last), _ = SERVICES[kind]
    command = json.dumps(["python", f"pipelines/{templates.RECIPE}", kind])
    steps = [
        f"Install the SDK, with `pip install '{package}'`, and set {', '.join(others)} and {last}.",
        f"Under [ingest] in {FILE_NAME}, add: command = {command}",
        "If a GitHub workflow runs the nights, install the SDK there too, and add those as secrets.",
    ]
    return Pipeline({config.root / "pipelines" / templates.RECIPE: templates.recipe()}, steps)


def _scheduler(kind: str, config: Config) -> Pipeline:
    with closing(Repository(config.root)) as repository:
        top, site = repository.top, _site(kind, config, repository)
        if kind == "github":
            site = _with_dependencies(site, config, repository)
    folder = config.root / "pipelines"
    if kind == "github":
        path = top / ".github" / "workflows" / f"{site.name}.yml"
        return Pipeline({path: templates.workflow(site)}, _github_steps(site, config))
    keys = f"Put the agent's keys in {KEYS_FILE}, as lines of NAME=value."
    if kind == "cron":
        path = folder / f"{site.name}.cron"
        add = f"Add it to your crontab: (crontab -l; cat {shlex.quote(str(path))}) | crontab -"
        return Pipeline({path: templates.crontab(site)}, [keys, add])
    if kind == "launchd":
        path = folder / f"{site.name}.plist"
        return Pipeline({path: templates.launch_agent(site)}, [keys, *_launchd_steps(path)])
    files = {folder / name: text for name, text in templates.units(site).items()}
    steps = [
        keys,
        f"Install it: install -Dm644 -t ~/.config/systemd/user {shlex.join(map(str, files))}",
        f"Start it: systemctl --user daemon-reload && systemctl --user enable --now {site.name}.timer",
        "Let it run while you are logged out: loginctl enable-linger",
    ]
    return Pipeline(files, steps)


def _launchd_steps(path: Path) -> list[str]:
    agents = "~/Library/LaunchAgents"
    steps = [
        f"Install it: mkdir -p {agents} && install -m 644 {shlex.quote(str(path))} {agents}",
        f"Start it: launchctl bootstrap gui/$(id -u) {agents}/{path.name}",
    ]
    if any(path.is_relative_to(Path.home() / name) for name in ("Desktop", "Documents", "Downloads")):
        steps.append("macOS keeps background jobs out of this folder. Move the project, and run this again.")
    return steps


def _github_steps(site: Deployment, config: Config) -> list[str]:
    steps = [
        "Edit the two steps marked EDIT, for the agent's dependencies and secrets. Commit it, and push.",
        "Under Settings > Actions > General, allow GitHub Actions to create pull requests.",
        "A pull request opened with github.token starts no CI by itself. For your checks to run on it, set "
        "the secret CLIMBER_PR_TOKEN to a token that can read the repository and write pull requests.",
    ]
    if site.service:
        steps.append(f"Add the fetcher's secrets: {', '.join(SERVICES[site.service][1])}.")
    if config.settings.agent and Path(config.settings.agent.interpreter or "").is_absolute():
        steps.append(
            "Remove [agent] interpreter, which is a path on this machine. The runner uses its .venv."
        )
    if not site.source:
        steps.append(
            "Set the repository variable CLIMBER_SOURCE to a git or wheel URL of Climber. A runner cannot "
            "reach the place that this one was installed from."
        )
    if not config.settings.share.remote:
        steps.append(
            f'To review in your clone, run `climber sync`, or add [share] remote = "origin" to {FILE_NAME}.'
        )
    return steps


def _site(kind: str, config: Config, repository: Repository) -> Deployment:
    # A workflow's name must be unique in its repository, and a unit's on its machine.
    place = repository.prefix if kind == "github" else str(config.root)
    words = "-".join(re.findall("[a-z0-9]+", config.root.name.lower()))[:30].strip("-")
    installed = metadata.distribution("harness-climber").read_text("direct_url.json")
    return Deployment(
        name="climber" if place == "." else "-".join(filter(None, ["climber", words, digest(place)[:4]])),
        root=str(config.root),
        prefix=repository.prefix,
        base=config.settings.harness.base or repository.default_branch(),
        logbook=logbook_branch(repository),
        python=sys.executable,
        path=_path(config),
        source=source_of(json.loads(installed or "{}"), repository.top),
        python_version="{}.{}".format(*sys.version_info),
    )


def _with_dependencies(site: Deployment, config: Config, repository: Repository) -> Deployment:
    """Adds what a runner must install and be given, which this machine already has."""
    settings = config.settings
    agent, fetcher = settings.agent, " ".join(settings.ingest.command or [])
    named = [model.api_key_env or "" for model in settings.models.values()] + borrowed_secrets(settings)
    if analyst := coding_agent(settings.analyst.command or []):
        named.append(analyst.key_env)
    tool = settings.evals.tool if settings.evals else ""
    return replace(
        site,
        project=find_project(repository, config.root, PACKAGES.get(tool)),
        promptfoo=_promptfoo_versions(config.root) if tool == "promptfoo" else None,
        shares_python=bool(agent and agent.harness is not None and not agent.interpreter),
        service=next((service for service in SERVICES if service in fetcher), None),
        # GitHub allows no other name for a secret.
        key_names=tuple(name for name in named if re.fullmatch(r"(?i)(?!GITHUB_)[a-z_][a-z0-9_]*", name)),
    )


def _promptfoo_versions(root: Path) -> tuple[str, str]:
    """Node's and its own, as they are on this machine. Where one is missing, the latest."""
    node = version = None
    with suppress(OSError):
        node = re.match(
            r"v(\d+)", subprocess.run(["node", "--version"], capture_output=True, text=True).stdout
        )
    with suppress(SetupError):
        version = re.search(r'"version":\s*"([\w.-]+)"', read_text(find_promptfoo(root) / "package.json"))
    return node[1] if node else "lts/*", version[1] if version else "latest"


def _path(config: Config) -> str:
    """A scheduler's PATH is bare. This has the folders in which the user's finds the night's programs."""
    settings = config.settings
    sections = (settings.agent, settings.grader, settings.analyst, settings.ingest)
    commands = [settings.harness.build, *(section.command for section in sections if section)]
    programs = [*_PROGRAMS, *(command[0] for command in commands if command)]
    needed = {Path(found).parent for found in map(shutil.which, programs) if found}
    own = [folder for folder in os.get_exec_path() if Path(folder) in needed and Path(folder).is_absolute()]
    return os.pathsep.join(dict.fromkeys([*own, *_SYSTEM_PATH]))
