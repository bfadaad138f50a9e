"""Finds and reads climber.toml, and explains what is wrong with it."""

import difflib
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from climber.config.settings import FILE_NAME, SECTIONS, Settings
from climber.domain.case import Case, Split
from climber.domain.case_file import load_cases, load_sides
from climber.errors import SetupError
from climber.util.syntax_hints import syntax_advice
from climber.util.text import read_text


@dataclass(frozen=True)
class Config:
    """The settings, and the folder that their paths are relative to."""

    root: Path
    settings: Settings
    found: bool = True  # whether there is a climber.toml

    @property
    def state(self) -> Path:
        return self.root / ".climber"

    @property
    def cases_path(self) -> Path:
        """For [evals], it is where the suite's tests were last listed."""
        return self.state / "evals.jsonl" if self.settings.evals else self.root / self.settings.cases.path

    @property
    def is_backtest(self) -> bool:
        """Whether a backtest decides. With an agent, a grader and cases too, it only screens edits."""
        settings = self.settings
        return bool(settings.backtest) and not (
            settings.evals or (settings.agent and settings.grader and self.cases_path.is_file())
        )

    def load_cases(self, retired: frozenset[str] = frozenset()) -> list[Case]:
        return load_cases(self.cases_path, retired, self.settings.cases.columns, self.listed_sides())

    @property
    def sides_path(self) -> Path:
        return self.root / "climber.split.json"

    def listed_sides(self) -> dict[str, Split]:
        return load_sides(self.sides_path)


def load_config(start: Path | None = None) -> Config:
    """The nearest climber.toml at or above `start`, else the defaults in `start` itself."""
    start = (start or Path.cwd()).resolve()
    root = next((folder for folder in (start, *start.parents) if (folder / FILE_NAME).is_file()), None)
    if root is None:
        return Config(start, Settings(), found=False)
    text = re.sub("\r\n?", "\n", read_text(root / FILE_NAME))
    try:
        raw = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        at = re.search(r"at line (\d+)", str(error))
        advice = syntax_advice(text.split("\n")[int(at[1]) - 1] if at else "")
        raise SetupError(f"{FILE_NAME} is not valid TOML: {error}. {advice}") from error
    try:
        return Config(root, Settings.model_validate(_with_evals(_lowered(raw))))
    except ValidationError as error:
        raise SetupError(f"{FILE_NAME}: {_explain(error.errors()[0])} See docs/configuration.md.") from error


def _with_evals(raw: dict[str, Any]) -> dict[str, Any]:
    """A suite is a persistent agent that reports its score. The executor completes its command."""
    taken = {"cases": ["path", "columns"], "agent": ["command", "python", "harness"]}
    taken["grader"] = ["kind", "command", "python"]
    if "evals" not in raw or not all(isinstance(raw.get(name, {}), dict) for name in ("evals", *taken)):
        return raw
    if clash := [f"[{name}] {key}" for name in taken for key in taken[name] if key in raw.get(name, {})]:
        raise SetupError(
            f"{FILE_NAME}: [evals] takes the place of {', '.join(clash)}. Remove one or the other; see "
            "docs/evals.md."
        )
    command = ["node" if "promptfoo" in raw["evals"] else "python3"]
    agent = raw.get("agent", {}) | {"command": command, "persistent": True}
    return raw | {"agent": agent, "grader": raw.get("grader", {}) | {"kind": "reported"}}


def _lowered(table: dict[str, Any], keep: bool = False) -> dict[str, Any]:
    """Names in any letter case. Those of models, searched settings and variables are kept as written."""
    return {
        key if keep else key.lower(): _lowered(
            item, key.lower() in ("models", "search", "variables", "env", "task_args")
        )
        if isinstance(item, dict)
        else item
        for key, item in table.items()
    }


def _explain(error: ErrorDetails) -> str:
    section, *rest = (str(part) for part in error["loc"])
    place = " ".join([f"[{section}]", *rest[: 2 if section in ("models", "events", "search") else 1]])
    if error["type"] != "extra_forbidden":
        given = "" if error["type"] == "value_error" else f", not {error['input']!r}"
        return f"{place}: {error['msg'].removeprefix('Value error, ')}{given}."
    known = list(SECTIONS[section].model_fields if rest else SECTIONS)
    close = difflib.get_close_matches(str(error["loc"][-1]), known, n=1)
    fix = f'Did you mean "{close[0]}"?' if close else f"The choices are {', '.join(known)}."
    return f"{place} is not a setting. {fix}"
