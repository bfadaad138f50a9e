"""The workflow installs what the project's own files say."""

import os
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.commands import cli, git, script

pytestmark = pytest.mark.slow

OWN = "{}.{}".format(*sys.version_info)
APP = '[project]\nname = "a"\nversion = "1"\n'
BUILT = '[build-system]\nrequires = ["setuptools"]\n'
POETRY = '[tool.poetry.dependencies]\npython = "^3.10"\n'


def steps_for(top, files):
    """The workflow's steps by name, for an agent in the folder `a b`. actionlint must pass them."""
    git(top, "init", "-q", "-b", "main")
    for name, text in ({"a b/climber.toml": ""} | files).items():
        (top / name).parent.mkdir(exist_ok=True)
        (top / name).write_text(text)
    (path,) = cli(top / "a b", "init", "--pipeline", "github", "--json").json["written"]
    if shutil.which("actionlint"):
        subprocess.run(["actionlint", path], check=True)
    steps = yaml.safe_load((top / path).read_text())["jobs"]["night"]["steps"]
    return {step.get("name"): step for step in steps}


def requiring(versions):
    return {"a b/pyproject.toml": f'{APP}requires-python = "{versions}"\n'}


@pytest.mark.parametrize(
    ("files", "setting"),
    [
        ({}, None),
        (requiring(">=3.8"), {"python-version": OWN}),
        (requiring(">=3.9, <3.11"), {"python-version": "3.10"}),
        (requiring("~=3.20.2"), {"python-version": "3.20"}),
        (requiring("==3.12.4"), {"python-version": "3.12.4"}),
        (requiring(">=3.8") | {".python-version": "3.13\n"}, {"python-version-file": ".python-version"}),
        ({"a b/.python-version": "3.10\n", ".gitignore": ".python-version"}, {"python-version": "3.10"}),
        ({"a b/.python-version": "# ours\ncpython@3.12\n3.9\n"}, {"python-version": "3.12"}),
        ({"a b/.python-version": "my-pyenv-environment\n"}, None),
        ({"a b/pyproject.toml": POETRY}, {"python-version-file": "a b/pyproject.toml"}),
    ],
)
def test_the_agent_gets_the_projects_python_and_climber_its_own(tmp_path, files, setting):
    steps = steps_for(tmp_path, files)
    assert steps.get("Set up Python for the agent", {}).get("with") == setting
    assert steps["Set up Python for Climber"]["with"] == {"python-version": OWN}


@pytest.mark.parametrize(
    ("files", "folder", "command"),
    [
        ({"requirements.txt": "", "a b/pyproject.toml": "[tool.ruff]"}, ".", "-r requirements.txt"),
        ({"a b/pyproject.toml": APP + BUILT}, "a b", "--editable ."),
        ({"a b/pyproject.toml": APP, "a b/uv.lock": ""}, "a b", "uv sync --locked"),
        (
            {"a b/pyproject.toml": APP, "uv.lock": "", "pyproject.toml": "[tool.uv.workspace]"},
            "a b",
            "uv sync",
        ),
        ({"a b/pyproject.toml": APP, "uv.lock": "", "pyproject.toml": APP}, "a b", "dependencies.txt"),
        ({"pyproject.toml": APP, "uv.lock": "", ".gitignore": "*.lock"}, ".", "dependencies.txt"),
        ({"a b/pyproject.toml": APP, "a b/poetry.lock": ""}, "a b", "poetry install"),
    ],
)
def test_packages_come_from_the_nearest_project_by_its_installer(tmp_path, files, folder, command):
    steps = steps_for(tmp_path, files)
    step = steps["Install the agent's dependencies"]
    assert step["working-directory"] == folder and command in step["run"].splitlines()[-1]
    assert ("Install uv" in steps) == command.startswith("uv")


def test_a_harness_and_its_fetcher_get_their_packages_in_climbers_python_and_their_secrets(tmp_path):
    settings = """
        agent.harness = "harness"
        agent.env = { LOGIN = "${SHOP_TOKEN}", DATA = "${HOME}/data" }
        ingest.command = ["python", "pipelines/fetch_traces.py", "langsmith"]
        analyst.command = "npx @openai/codex@latest exec"
        models."openai:m".api_key_env = "TOGETHER_KEY"
    """
    needs = APP + """dependencies = ["rich>=1; os_name == 'posix'", "httpx"]"""
    steps = steps_for(tmp_path, {"a b/climber.toml": settings, "a b/pyproject.toml": needs})
    script(tmp_path / "bin/python", f'#!/bin/sh\n[ "$1" = -m ] && echo "$*" || "{sys.executable}" "$@"\n')
    (tmp_path / "venv").symlink_to(".")
    env = {"RUNNER_TEMP": str(tmp_path), "GITHUB_ENV": os.devnull, "GITHUB_PATH": "paths", "PATH": os.defpath}
    command = ["bash", "-ec", steps["Install the agent's dependencies"]["run"]]
    printed = subprocess.check_output(command, cwd=tmp_path / "a b", env=env, text=True)
    assert (tmp_path / "dependencies.txt").read_text() == "rich>=1; os_name == 'posix'\nhttpx\n"
    assert printed.endswith("/dependencies.txt\n-m pip install --quiet langsmith>=0.18\n")
    given = steps["Run the night"]["env"]
    assert all(
        given[name] == f"${{{{ secrets.{name} }}}}"
        for name in ("LANGSMITH_API_KEY", "TOGETHER_KEY", "CODEX_API_KEY", "SHOP_TOKEN")
    )
    assert given.keys().isdisjoint(["LANGFUSE_SECRET_KEY", "HOME"])


@pytest.mark.parametrize(
    "text", ["[project", f'{APP}requires-python = "three"', f'{APP}requires-python = "<3"']
)
def test_a_pyproject_that_makes_no_sense_is_named_and_nothing_is_written(tmp_path, text):
    git(tmp_path, "init", "-q", "-b", "main")
    (tmp_path / "pyproject.toml").write_text(text)
    assert "pyproject.toml" in cli(tmp_path, "init", "--pipeline", "github", code=2).stderr
    assert not (tmp_path / "climber.toml").exists()


PYTEST = {"a b/climber.toml": '[evals]\npytest = "tests"\n'}
EXTRA = '[project.optional-dependencies]\ndocs = ["pytest-docs"]\ntest = ["PyTest>=8", "pytest-asyncio"]\n'
GROUP = '[dependency-groups]\nevals = [{include-group = "x"}, "pytest"]\n'


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({}, "install --quiet pytest\n"),
        ({"a b/climber.toml": '[evals]\ninspect = "task.py"\n'}, "install --quiet inspect-ai\n"),
        ({"a b/requirements-dev.txt": "pytest==8\n"}, "-r requirements-dev.txt"),
        ({"a b/pyproject.toml": APP + EXTRA + BUILT}, "--editable '.[test]'"),
        ({"a b/pyproject.toml": APP + EXTRA}, '["optional-dependencies"]["test"]'),
        ({"a b/pyproject.toml": APP + GROUP}, "install --quiet --group evals"),
        ({"a b/pyproject.toml": APP + EXTRA + GROUP, "a b/uv.lock": ""}, '" --extra test --group evals'),
        ({"a b/pyproject.toml": APP + EXTRA, "a b/poetry.lock": ""}, "--no-interaction --extras test"),
    ],
)
def test_a_suites_tool_comes_with_what_is_listed_beside_it(tmp_path, files, command):
    assert command in steps_for(tmp_path, PYTEST | files)["Install the agent's dependencies"]["run"]


def test_promptfoo_is_installed_in_the_version_that_the_project_has(tmp_path):
    package = tmp_path / "node_modules/promptfoo/package.json"
    package.parent.mkdir(parents=True)
    package.write_text('{"version": "0.121.20"}')
    steps = steps_for(tmp_path, {"a b/climber.toml": '[evals]\npromptfoo = "promptfooconfig.yaml"\n'})
    assert "promptfoo@0.121.20" in steps["Install promptfoo"]["run"] and "Set up Node" in steps
