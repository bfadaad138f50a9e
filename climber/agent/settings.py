"""harness.toml: its settings and their defaults."""

import difflib
import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError
from pydantic import model_validator as rule

from climber.agent.hosts import checked_hosts, checked_url
from climber.config import Dollars, GraderSettings, ModelName, ModelSettings, Seconds, Section, Strings
from climber.errors import SetupError
from climber.graders.answers import parsed
from climber.util.text import Json, fold, read_text

FILE_NAME = "harness.toml"
END = "end"  # where a transition leads that ends the run


def _file_name(name: str) -> str:
    if not re.fullmatch(r"[^\W_]([\w-]*[^\W_])?", name):
        raise ValueError(
            f'"{name}" cannot name a prompt\'s file. Use letters and digits, with "_" or "-" between'
        )
    return name


def _folded(value: object) -> object:
    """A choice in any letter case. One toolkit need not be in a list."""
    if isinstance(value, list):
        return list(map(_folded, value))
    return fold(value) if isinstance(value, str) else value


ShapeName = Literal["react", "plan", "reflect", "tree", "debate", "states"]
SHAPES: tuple[str, ...] = get_args(ShapeName)
ToolkitName = Literal["files", "code", "web", "memory"]
RoleName = Annotated[str, AfterValidator(_file_name)]


class VerifySettings(GraderSettings):
    kind: Literal["exact", "contains", "regex", "json", "tool_calls", "rubric", "person"] | None = None  # type: ignore[assignment]
    expected: Json = None
    attempts: int = Field(default=3, gt=0)

    @rule(mode="after")
    def _once(self) -> Self:
        if self.persistent:
            raise ValueError("persistent is not a setting here: the grader starts anew for each answer")
        return self


class PlanSettings(Section):
    attempts: int = Field(default=3, gt=0)  # plans, the first included


class ReflectSettings(Section):
    rounds: int = Field(default=2, gt=0)  # criticisms


class TreeSettings(Section):
    width: int = Field(default=3, gt=1)


class DebateSettings(Section):
    debaters: list[RoleName] = Field(default=["solver", "skeptic"], min_length=2)
    rounds: int = Field(default=2, gt=0)  # answers of each debater

    @rule(mode="after")
    def _distinct(self) -> Self:
        if len({*self.debaters, "judge", "rebuttal"}) < len(self.debaters) + 2:
            raise ValueError(
                'each of the debaters needs a name of its own, other than "judge" and "rebuttal"'
            )
        return self


class StateSettings(Section):
    tools: Strings = Field(default=[])
    next: Annotated[Strings, AfterValidator(lambda names: list(dict.fromkeys(names)) or [END])] = Field(
        default=[END]
    )


class CodeSettings(Section):
    timeout: Seconds = 60
    needs_approval: bool = True
    python: str | None = None  # the interpreter


class WebSettings(Section):
    hosts: Annotated[Strings, AfterValidator(checked_hosts)] = Field(default=[])
    search: Annotated[str, AfterValidator(checked_url)] | None = None
    timeout: Seconds = 30
    max_bytes: int = Field(default=2_000_000, gt=0)


class MemorySettings(Section):
    path: str = "memories.jsonl"
    model: ModelName | None = None

    @rule(mode="after")
    def _usable(self) -> Self:
        if not self.path.endswith(".jsonl"):
            raise ValueError('path is that of a JSON Lines file, so it must end with ".jsonl"')
        if self.model and not self.model.startswith("openai:"):
            raise ValueError("only OpenAI's API has embeddings, so model must be openai:NAME, or left out")
        return self


def _check_graph(states: dict[str, StateSettings]) -> dict[str, StateSettings]:
    def reached(start: str) -> set[str]:
        found, edge = set[str](), {start}
        while edge:
            found |= edge
            edge = {other for name in edge - {END} for other in states[name].next} - found
        return found

    names = [name.lower() for name in (*states, END)]
    if len(set(names)) < len(names):
        raise ValueError(f'no state may be called "{END}", nor differ from another only in letter case')
    for name, state in states.items():
        if unknown := [other for other in state.next if other not in (*states, END)]:
            choices = ", ".join([*states, END])
            raise ValueError(
                f'"{name}" leads to "{unknown[0]}", which is no state. The choices are {choices}'
            )
    for name in states:
        if name not in reached(first := next(iter(states))):
            raise ValueError(f'nothing leads to "{name}" from the first state, "{first}". Add it to a `next`')
        if END not in reached(name):
            raise ValueError(
                f'a run could never end once in "{name}". Add "{END}" to a `next` that it reaches'
            )
    return states


class RunSettings(Section):
    model: ModelName | None = None
    fallback: list[ModelName] = Field(default=[])
    temperature: float | None = Field(default=None, ge=0)
    max_turns: int = Field(default=30, gt=0)
    max_tokens: int | None = Field(default=None, gt=0)
    max_cost: Dollars | None = None
    timeout: Seconds | None = None
    needs_approval: Strings = Field(default=[])
    verify: VerifySettings | None = None
    models: dict[ModelName, ModelSettings] = Field(default={})
    read_only: Strings = Field(default=[])
    max_depth: int = Field(default=2, ge=0)  # of sub-agents
    shape: Annotated[ShapeName, BeforeValidator(_folded)] = "react"
    plan: PlanSettings = PlanSettings()
    reflect: ReflectSettings = ReflectSettings()
    tree: TreeSettings = TreeSettings()
    debate: DebateSettings = DebateSettings()
    states: Annotated[dict[RoleName, StateSettings], AfterValidator(_check_graph)] = Field(default={})
    toolkits: Annotated[
        list[ToolkitName],
        BeforeValidator(lambda value: _folded([value] if isinstance(value, str) else value)),
    ] = Field(default=[])
    code: CodeSettings = CodeSettings()
    web: WebSettings = WebSettings()
    memory: MemorySettings = MemorySettings()

    @rule(mode="after")
    def _complete(self) -> Self:
        if self.shape == "states" and not self.states:
            raise ValueError('shape = "states" needs a [states.NAME] for each state')
        if "web" in self.toolkits and not (self.web.hosts or self.web.search):
            raise ValueError(
                'the web toolkit reaches only the hosts that you list. Add [web] hosts = ["NAME"]'
            )
        return self


_TABLES: dict[object, type[Section]] = {
    "verify": VerifySettings,
    "models": ModelSettings,
    "plan": PlanSettings,
    "reflect": ReflectSettings,
    "tree": TreeSettings,
    "debate": DebateSettings,
    "states": StateSettings,
    "code": CodeSettings,
    "web": WebSettings,
    "memory": MemorySettings,
}


def load_settings(folder: Path, changes: dict[str, Json]) -> RunSettings:
    """`changes` take the place of the file's settings. `expected` among them is that of [verify]."""
    path = folder / FILE_NAME
    try:
        raw = tomllib.loads(read_text(path)) if path.exists() else {}
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path} is not valid TOML: {error}. Correct that line.") from error
    validated(raw, f"{path}: ")
    raw |= {name: value for name, value in changes.items() if value is not None}
    if "expected" in raw:
        if "verify" not in raw:
            raise SetupError(
                f"An expected answer needs a grader. Add [verify] to {path}; see docs/harness.md."
            )
        expected = raw.pop("expected")
        is_list = raw["verify"].get("kind") == "tool_calls"
        raw["verify"] = {**raw["verify"], "expected": parsed(expected) if is_list else expected}
    return validated(raw, "")


def validated(raw: dict[str, Json], source: str) -> RunSettings:
    try:
        return RunSettings.model_validate(raw)
    except ValidationError as error:
        first = error.errors()[0]
        place, problem = first["loc"], f": {first['msg'].removeprefix('Value error, ')}."
        if first["type"] == "extra_forbidden":
            known = list((_TABLES[place[0]] if place[1:] else RunSettings).model_fields)
            close = difflib.get_close_matches(str(place[-1]).lower(), known, n=1)
            fix = f'Did you mean "{close[0]}"?' if close else f"The choices are {', '.join(known)}."
            problem = f" is not a setting. {fix}"
        where = ".".join(str(part) for part in place if part != "[key]")
        raise SetupError(f"{source}{(where + problem).removeprefix(': ')} See docs/harness.md.") from error
