"""Finds a promptfoo, Inspect or pytest suite for `init`, and the prompts that it tests."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

import yaml

from climber.cli.starter_setup import Setup, agent_command, cases_file, dataset_file, toml
from climber.config import Program
from climber.domain.case import strings_in
from climber.graders.evals import HOW_TO_MOVE
from climber.processes.programs import find_interpreter
from climber.util.text import Json, listed

_PASSED_OVER = (
    "node_modules",
    "venv",
    "site-packages",
    "__pycache__",
    "build",
    "dist",
    "traces",
    "candidates",
)
_MOST_FILES = 5000
_TEXT = (".md", ".txt", ".j2", ".jinja", ".jinja2", ".prompt", ".tmpl", ".njk")
_PROMPT_NAME = re.compile("prompt|instruction|system", re.IGNORECASE)
_PROMPT_CONSTANT = re.compile(
    r"""^(\w*(?:PROMPT|INSTRUCTION|SYSTEM)\w*)(?:: *\w+)? *= *[(\s]*f?["']""", re.I | re.M
)
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
_EVAL_NAME = re.compile(r"(?<![a-z])(?:eval(?:uation)?|llm)s?(?![a-z])")
_TASK = re.compile(r"^@(?:inspect_ai\.)?task\b", re.MULTILINE)
_INSIDE = "A prompt inside the suite cannot be edited."
_OPTIONS = {
    "pytest": '# To choose the tests that call the agent:\n# args = "-m llm"',
    "promptfoo": '# The one provider to use, where the config has several:\n# model = "openai:NAME"',
    "inspect": '# Needed, unless the task or INSPECT_EVAL_MODEL names one:\n# model = "openai/NAME"',
}
_SECTIONS = """\
[evals]
# Its tests are the cases and the grader. A third are held out, for the gate. See docs/evals.md.
{tool} = {paths}
{option}

[agent]
# The Python that has the suite's packages, and the seconds that one test may take.
{python}
# timeout = 300

"""
_MODULES = {"pytest": "pytest", "inspect": "inspect_ai"}


def find_evals(folder: Path) -> Setup | None:
    """A suite that is plainly one of evals. Its logs and data could otherwise be taken for traces."""
    files = list(_files(folder))
    if config := next((name for name in files if PurePosixPath(name).stem == "promptfooconfig"), None):
        return _setup(folder, "promptfoo", [config], [config], _promptfoo_prompts(folder, config, files))
    code = _python(folder, files)
    if tasks := [name for name, text in code.items() if "inspect_ai" in text and _TASK.search(text)]:
        return _setup(folder, "inspect", tasks, tasks, _prompts(files, code, tasks))
    return _pytest(folder, files, code, _EVAL_NAME)


def find_tests(folder: Path) -> Setup | None:
    """Any pytest tests. Nearly every Python project has some, so this is the last resort."""
    files = list(_files(folder))
    code = _python(folder, files)
    if agent_command(folder) and (dataset := dataset_file(folder)):
        tests = (text for name, text in code.items() if "test" in name)
        if not any(PurePosixPath(dataset).name in text for text in tests):
            return None  # The tests are likely those of its code.
    return _pytest(folder, files, code, re.compile("test"))


def _pytest(folder: Path, files: list[str], code: dict[str, str], named: re.Pattern[str]) -> Setup | None:
    """The tests that have such a name, by the highest folder that has it."""
    tests = [
        n for n, text in code.items() if _TEST_FILE.fullmatch(PurePosixPath(n).name) and "def test" in text
    ]
    ways = ((*reversed(path.parents), path) for path in map(PurePosixPath, tests))
    paths = {next((str(place) for place in way if named.search(place.name)), "") for way in ways} - {""}
    return _setup(folder, "pytest", sorted(paths), tests, _prompts(files, code, tests)) if paths else None


def _setup(folder: Path, tool: str, paths: list[str], suite: list[str], editable: list[str]) -> Setup | None:
    texts = "\n".join(_text(folder / name) for name in suite)
    if (cases := cases_file(folder)) and agent_command(folder) and cases not in texts:
        return None  # The project has cases and an agent of Climber's own kind.
    python = _interpreter(folder, _MODULES[tool]) if tool in _MODULES else None
    sections = _SECTIONS.format(
        tool=tool,
        paths=toml(paths if paths[1:] else paths[0]),
        option=_OPTIONS[tool],
        python=f"interpreter = {toml(python)}" if python else '# interpreter = "python"',
    )
    found = [
        f"the {tool} suite in {listed(paths)}",
        *([f"its prompt in {listed(editable)}"] if editable else []),
    ]
    unknown = f"Name the prompt's file under `editable`. {_INSIDE} {HOW_TO_MOVE[tool]}."
    steps = ["Check `editable` in it." if editable else unknown]
    has_model = "INSPECT_EVAL_MODEL" in "".join([*os.environ, _text(folder / ".env")]) or "model=" in texts
    if tool == "inspect" and not has_model:
        steps.append("Name the model under [evals], as you would for `inspect eval --model`.")
    steps.append("Commit the suite, and run `climber doctor`, then `climber nightly`.")
    return Setup(editable, sections, steps, found)


def _python(folder: Path, files: list[str]) -> dict[str, str]:
    return {name: _text(folder / name) for name in files if name.endswith(".py")}


def _files(folder: Path) -> Iterator[str]:
    """Those nearest the top first."""
    waiting, count = [folder], 0
    for place in waiting:
        with suppress(OSError):
            for entry in sorted(place.iterdir()):
                if entry.name.startswith(".") or entry.name in _PASSED_OVER or entry.is_symlink():
                    continue
                if (count := count + 1) > _MOST_FILES:
                    return
                if entry.is_file():
                    yield entry.relative_to(folder).as_posix()
                elif not (entry / "pyvenv.cfg").exists():
                    waiting.append(entry)


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""


def _prompts(files: list[str], code: dict[str, str], suite: list[str]) -> list[str]:
    """Files that are named like prompts, or failing that such constants of the code outside the suite."""
    rest = {name: text for name, text in code.items() if name not in suite and "conftest" not in name}
    every = "\n".join(code.values())
    named = [name for name in files if name.endswith(_TEXT) and _PROMPT_NAME.search(name)]
    loaded = re.findall(r"""(?:system_message|prompt_template)\(\s*["']([^"'\n]+)["']""", every)
    named += [name for name in files if any(f"/{name}".endswith(f"/{each}") for each in loaded)]
    used = [name for name in named if PurePosixPath(name).stem in every and not name.startswith("docs/")]
    constants = [f"{name}:{found}" for name, text in rest.items() for found in _PROMPT_CONSTANT.findall(text)]
    return list(dict.fromkeys(used or constants or named))


def _promptfoo_prompts(folder: Path, config: str, files: list[str]) -> list[str]:
    """The text files that its prompts name, or else those that its providers' code may use."""
    parsed: Json = None
    with suppress(yaml.YAMLError, ValueError, RecursionError):
        parsed = yaml.safe_load(_text(folder / config))
    prompts = parsed.get("prompts") if isinstance(parsed, dict) else None
    names = [*strings_in(prompts), *(prompts if isinstance(prompts, dict) else [])]
    paths = (os.path.normpath(PurePosixPath(config).parent / str(n).removeprefix("file://")) for n in names)
    own = [
        path
        for path in paths
        if path.endswith((*_TEXT, ".json", ".yaml", ".yml"))
        and (path in files or "*" in PurePosixPath(path).name)
    ]
    code = {
        name: _text(folder / name) for name in files if name.endswith((".py", ".js", ".mjs", ".cjs", ".ts"))
    }
    text = _text(folder / config)
    # A variable may bring in the system prompt.
    texts = (PurePosixPath(name) for name in files if name.endswith(_TEXT))
    own += [str(path) for path in texts if _PROMPT_NAME.search(path.name) and f"/{path.name}" in text]
    return list(dict.fromkeys(own)) or _prompts(files, code | {config: text}, [config])


def _interpreter(folder: Path, module: str) -> str | None:
    """Climber's own, if that has the tool and the one that it would choose does not."""
    probe = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
    usual = find_interpreter(Program(), folder)
    with suppress(OSError):
        if not find_spec(module) or not subprocess.run([usual, "-c", probe], capture_output=True).returncode:
            return None
    return sys.executable
