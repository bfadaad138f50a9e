"""Finds the tools and hooks in a harness's Python files."""

import inspect
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, get_args, get_type_hints

from climber.agent.steps import Hook, Step
from climber.agent.tools import Tool, describe
from climber.errors import SetupError

# The harnesses that this process has loaded, each with those of its modules that are set aside. The last is
# the one whose modules can be imported, since another may have modules of the same names.
_folders: dict[Path, dict[str, ModuleType]] = {}
_switching = threading.Lock()


def load_code(folder: Path) -> tuple[list[Tool], list[Hook]]:
    """Runs tools.py and hooks.py. They can import each other, and the modules beside them."""
    _switch_to(folder, afresh=True)
    tools = _each(folder / "tools.py", lambda name, function: Tool(function, name=name))
    return tools, _each(folder / "hooks.py", lambda _, function: _hook(function))


@contextmanager
def imports_from(folder: Path) -> Iterator[None]:
    """For a harness that runs inside another, and may import a module only when it needs it."""
    before = next(reversed(_folders))
    _switch_to(folder)
    try:
        yield
    finally:
        _switch_to(before)


def locate(error: BaseException, folder: Path) -> str:
    """An error, with the last line of the harness that it passed through."""
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    own = [(Path(name), line) for name, line in frames if Path(name).is_relative_to(folder)]
    own = [(path, line) for path, line in own if "site-packages" not in path.parts]
    return (
        f"{describe(error)} ({own[-1][0].relative_to(folder)}, line {own[-1][1]})" if own else describe(error)
    )


def _each(path: Path, make: Callable[[str, Any], Any]) -> list[Any]:
    """What `make` gives for each public function that the file defines, or for each in its `__all__`."""
    if not path.exists():
        return []
    made, place = [], str(path)
    try:
        module = _load(path)
        own = [name for name, value in vars(module).items() if _is_public(name, value, module)]
        for name in getattr(module, "__all__", own):
            place = f"{name} in {path}"
            made.append(make(name, getattr(module, name)))
    except (Exception, SystemExit) as error:
        cause = locate(error, path.parent).partition("\n")[0]
        raise SetupError(f"{place} cannot be loaded: {cause.rstrip('.')}. See docs/harness.md.") from error
    return made


def _load(path: Path) -> ModuleType:
    """From its source: cached bytecode misses an edit that keeps the file's size within one second."""
    module = sys.modules.get(path.stem)
    if module is None or getattr(module, "__file__", None) != str(path):
        module = sys.modules[path.stem] = ModuleType(path.stem)
        module.__file__ = str(path)
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _switch_to(folder: Path, afresh: bool = False) -> None:
    with _switching:
        for other, aside in _folders.items():
            for path in other.glob("*.py"):
                if getattr(sys.modules.get(path.stem), "__file__", None) == str(path):
                    aside[path.stem] = sys.modules.pop(path.stem)
        own = _folders.pop(folder, {})
        sys.modules.update({} if afresh else own)
        _folders[folder] = {}
        sys.path[:] = [str(folder), *(entry for entry in sys.path if Path(entry) not in _folders)]


def _is_public(name: str, value: Any, module: ModuleType) -> bool:
    is_function = callable(value) and inspect.isfunction(inspect.unwrap(value))
    return is_function and not name.startswith("_") and value.__module__ == module.__name__


def _hook(function: Callable[[Any], Step | None]) -> Hook:
    """A hook sees only the steps that its parameter's annotation names."""
    signature = inspect.signature(function)
    if inspect.iscoroutinefunction(function) or len(signature.parameters) != 1:
        raise TypeError("a hook is a plain function of one step, and a helper's name starts with _")
    wanted = get_type_hints(function).get(next(iter(signature.parameters)), Step)
    wanted = Step if wanted in (Any, object) else wanted
    if not set(get_args(wanted) or [wanted]) <= set(get_args(Step)):
        raise TypeError("a hook takes a step, such as a ToolCall, and a helper's name starts with _")
    return lambda step: function(step) if isinstance(step, wanted) else None
