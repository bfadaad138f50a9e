import ast
import re
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

ROOT = Path(__file__).parent.parent
# A script that users copy into their own project, where they install the client that they need.
RECIPE = ROOT / "climber/pipelines/fetch_traces.py"
# These run in the user's Python, which has the tool that they serve.
HOSTS = list((ROOT / "climber/graders/evals/hosts").glob("*.py"))


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def provided(requirement):
    """Its modules. Whole names are needed, since several libraries share a package such as `google`."""
    for file in distribution(re.match(r"[\w.-]+", requirement)[0]).files:
        if file.suffix in (".py", ".so"):
            yield ".".join([*file.parent.parts, file.name.partition(".")[0]]).removesuffix(".__init__")


def test_every_library_that_the_package_imports_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        each for name, extra in project["optional-dependencies"].items() if name != "dev" for each in extra
    ]
    known = {module for each in project["dependencies"] + extras for module in provided(each)}
    known |= {"climber", *sys.stdlib_module_names}
    undeclared = {
        f"{name} in {path.name}"
        for path in set((ROOT / "climber").rglob("*.py")) - {RECIPE, *HOSTS}
        for name in imported(path)
        if known.isdisjoint(name.rsplit(".", cut)[0] for cut in range(name.count(".") + 1))
    }
    assert not undeclared
