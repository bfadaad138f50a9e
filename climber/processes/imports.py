"""The variables that decide where a program's imports come from."""

import os
from collections.abc import Mapping
from pathlib import Path

_STARTUP = Path(__file__).with_name("python_startup")


def import_variables(
    checkout: Path, root: Path, copy: Path, own: Mapping[str, str] | None = None
) -> dict[str, str]:
    """They lead Python to `copy` in place of `checkout`, through python_startup/sitecustomize.py.

    Both are tops of the repository, and `root` is the folder of climber.toml. `own` variables are added.
    """
    paths = (own or {}).get("PYTHONPATH", os.environ.get("PYTHONPATH"))
    return {
        **(own or {}),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_STARTUP), paths])),
        "CLIMBER_IMPORTS": "\n".join(str(path.resolve()) for path in (checkout, copy, root)),
    }


def import_settings() -> list[str | None]:
    """The user's variables that decide where a program's modules come from."""
    return [os.environ.get(name) for name in ("PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV", "CONDA_PREFIX")]
