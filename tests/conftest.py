import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from tests.commands import cli
from tests.projects import Project

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# Hypothesis also draws on constants from whichever modules are loaded, so the order of tests would matter.
providers.is_local_module_file = lambda path: False


def pytest_ignore_collect(collection_path, config):
    """pytest imports a module to learn its marks, and some slow ones take many seconds to import."""
    if config.option.markexpr == "not slow" and collection_path.match("test_*.py"):
        return "\npytestmark = pytest.mark.slow\n" in collection_path.read_text() or None
    return None


@pytest.fixture(autouse=True, scope="session")
def _own_git_settings():
    """Keeps the machine's git identity and settings out of every test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        for role in ("AUTHOR", "COMMITTER"):
            patch.delenv(f"GIT_{role}_NAME", raising=False)
            patch.delenv(f"GIT_{role}_EMAIL", raising=False)
        yield


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "traces").is_dir():
        pytest.skip("the public data in ../shared is not on this machine")
    return folder


@pytest.fixture(scope="session")
def climber():
    """Runs the real command line and checks its exit code. With --json, the document is in `.json`."""

    def run(*args, cwd, code=0, **options):
        command = [sys.executable, "-m", "climber", *map(str, args)]
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300, **options)
        assert done.returncode == code, done.stdout + done.stderr
        done.json = json.loads(done.stdout) if "--json" in args and done.stdout else None
        return done

    return run


@pytest.fixture(scope="session")
def run():
    return cli


@pytest.fixture
def make(tmp_path):
    return lambda **options: Project(tmp_path / "agent", **options)


@pytest.fixture(scope="session")
def first_night(tmp_path_factory):
    """A project whose night has left a confirmed winner. Only for tests that change nothing."""
    files = {"notes.txt": "first\n", "docs/readme.txt": "first\n"}
    harness = {"include": ["*.py", "*.md", "notes.txt"]}
    project = Project(tmp_path_factory.mktemp("finished") / "agent", cases=90, files=files, harness=harness)
    project.base = project.git("rev-parse", "main")
    project.night = cli(project, "nightly", "--seed", 1, "--json").json
    project.winner = project.night["winner"]
    project.asked, project.shown = project.requests(), project.briefs()
    return project


@pytest.fixture
def finished(first_night, tmp_path):
    """A project of its own, whose first night has ended with a confirmed winner."""
    return first_night.copied_to(tmp_path / "agent")
