"""climber.toml: its settings, their defaults, and where it is."""

import difflib
import math
import posixpath
import re
import shlex
import tomllib
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic import model_validator as rule
from pydantic_core import ErrorDetails

from climber.domain.case import Case, Split
from climber.domain.case_file import COLUMNS, load_cases, load_sides
from climber.errors import SetupError
from climber.util.syntax_hints import syntax_advice
from climber.util.text import fold, read_text

FILE_NAME = "climber.toml"
_MODULE_FILES = [top + "{}" + end for top in ("", "src/") for end in (".py", "/__init__.py", "/__main__.py")]


def _shaped(pattern: str, example: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f'"{value}" should look like "{example}"')
        return value

    return AfterValidator(check)


def _regex(value: str) -> str:
    try:
        re.compile(value)
    except re.error as error:
        raise ValueError(f'"{value}" is not a regular expression ({error})') from error
    return value


def split_editable(entry: str) -> tuple[str, str | None]:
    """The glob, and the string in its files where one is named, as in `prompts.py:SYSTEM_PROMPT`."""
    named = re.fullmatch(r"(.+\.\w+):([\w$.]+)", entry)
    return (named[1], named[2]) if named else (entry, None)


def _editable(entries: list[str]) -> list[str]:
    for glob, name in map(split_editable, entries):
        if name and not re.search(r"\.(py|[cm]?[jt]s|[jt]sx)$", glob):
            raise ValueError(
                f'"{glob}:{name}" names a string, which works only in Python, JavaScript and TypeScript. '
                f'Give "{glob}", and put the rest of it between climber:freeze and climber:unfreeze'
            )
    return entries


def _columns(columns: dict[str, str | list[str]]) -> dict[str, str | list[str]]:
    if unknown := [name for name in columns if name not in COLUMNS]:
        raise ValueError(
            f'"{unknown[0]}" is not one of {", ".join(COLUMNS)}. Put the field first: input = "prompt"'
        )
    return columns


def _words(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value


def _ids(value: object) -> object:
    items = value if isinstance(value, list) else [value]
    return [str(item) if isinstance(item, int) else item for item in items]


def _variable(value: object) -> object:
    if not isinstance(value, str | int | float) or "\0" in str(value):  # The message must not quote it.
        raise ValueError("each value must be text, a number, true or false")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _not_ours(name: str) -> str:
    if name.startswith(("CLIMBER_", "GIT_CEILING")):
        raise ValueError(f"Climber sets {name} itself")
    return name


VariableName = Annotated[str, _shaped(r"[A-Za-z_]\w*", "LOG_LEVEL"), AfterValidator(_not_ours)]
Command = Annotated[list[str], BeforeValidator(_words), Field(min_length=1)]
Strings = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Paths = Annotated[Strings, AfterValidator(lambda paths: [posixpath.normpath(path) for path in paths])]
Function = Annotated[str, _shaped(r"[^:\s]+:[\w.]+", "module:function")]
ModelName = Annotated[str, _shaped(r"(openai|anthropic):\S+", "openai:NAME or anthropic:NAME")]
Seconds = Annotated[float, Field(gt=0, le=7 * 86400)]
Dollars = Annotated[float, Field(ge=0)]
GraderKind = Annotated[
    Literal["exact", "contains", "regex", "json", "tool_calls", "rubric", "reported"],
    BeforeValidator(lambda value: fold(value) if isinstance(value, str) else value),
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    def _one_of(self, *names: str, required: bool = True) -> Self:
        given = [name for name in names if getattr(self, name) is not None]
        if len(given) > 1 or (required and not given):
            raise ValueError(f"give exactly one of {', '.join(names)}")
        return self


class HarnessSettings(Section):
    editable: Annotated[Strings, AfterValidator(_editable)] = []
    base: str | None = None
    include: Strings = ["**"]
    hidden: Strings = []
    untracked: Strings = []
    build: Command | None = None
    build_timeout: Seconds = 600
    max_growth: int = Field(default=4000, gt=0)  # characters that one edit may add

    @property
    def editable_globs(self) -> list[str]:
        """They match every file of which any part is editable."""
        return [split_editable(entry)[0] for entry in self.editable]


class CaseSettings(Section):
    path: str = "cases.jsonl"
    columns: Annotated[dict[str, str | list[str]], AfterValidator(_columns)] = {}
    required: Annotated[list[str], BeforeValidator(_ids)] = []


class Program(Section):
    """Something that Climber runs in a subprocess."""

    command: Command | None = None
    python: Function | None = None
    interpreter: str | None = None
    persistent: bool = False
    timeout: Seconds = 300

    def named_paths(self) -> set[str]:
        """The files that its words and modules may stand for."""
        words = self.command or []
        modules = [after for before, after in pairwise(words) if before == "-m"]
        modules += [self.python.rpartition(":")[0]] if self.python else []
        files = [form.format(module.replace(".", "/")) for module in modules for form in _MODULE_FILES]
        return {posixpath.normpath(word) for word in (*words, *modules, *files)}


class AgentSettings(Program):
    harness: str | None = None  # a folder that Climber's own loop runs
    model: ModelName | None = None  # for the harness, in the place of that in its harness.toml
    replay: bool = True  # whether edits to its code are first tried on recorded runs
    workspace: bool = False
    setup: Command | None = None
    sandbox: Literal["bubblewrap"] | Command | None = None
    sandbox_network: bool = True
    env: dict[VariableName, Annotated[str, BeforeValidator(_variable)]] = {}

    @rule(mode="after")
    def _check(self) -> Self:
        if self.setup and not self.workspace:
            raise ValueError("setup prepares a workspace, so it needs workspace = true")
        if self.model and self.harness is None:
            raise ValueError('model is for a harness, so it needs harness = "DIR"')
        if self.harness is not None and self.harness.startswith(("/", "~")):
            raise ValueError(f"harness must be relative to {FILE_NAME}, so that each candidate has its own")
        return self._one_of("command", "python", "harness")


class GraderSettings(Program):
    kind: GraderKind | None = None
    pass_score: float = Field(default=1.0, gt=0, le=1)
    model: ModelName | None = None
    rubric: str | None = None
    read_only: Strings | None = None  # with it, tool_calls compares only the calls that changed something

    @rule(mode="after")
    def _check(self) -> Self:
        if self.read_only is not None and self.kind != "tool_calls":
            raise ValueError('read_only is for kind = "tool_calls"')
        if self.kind == "rubric" and not self.model:
            raise ValueError('the rubric grader needs model = "openai:NAME" or "anthropic:NAME"')
        return self._one_of("kind", "command", "python")


class UserSettings(Program):
    """Who plays the user in a case of several turns."""

    model: ModelName | None = None
    instructions: str = ""
    max_turns: int = Field(default=20, gt=0)

    @rule(mode="after")
    def _check(self) -> Self:
        if self.instructions and not self.model:
            raise ValueError("instructions are for a model")
        return self._one_of("model", "command", "python")


class EvalSettings(Section):
    """Another tool's suite, which takes the place of the cases, the agent and the grader."""

    pytest: Annotated[Paths, Field(min_length=1)] | None = None
    promptfoo: Annotated[Paths, Field(min_length=1, max_length=1)] | None = None
    inspect: Annotated[Paths, Field(min_length=1)] | None = None
    args: Annotated[list[str], BeforeValidator(_words)] = []
    model: str | None = None
    task_args: dict[str, Any] = {}
    scorers: Strings = []

    @rule(mode="after")
    def _check(self) -> Self:
        self._one_of(*_EVAL_OPTIONS)
        if foreign := sorted(self.model_fields_set - {*_EVAL_OPTIONS, *_EVAL_OPTIONS[self.tool]}):
            raise ValueError(f"{foreign[0]} is not for {self.tool}")
        if any(path.startswith(("/", "~")) for path in self.paths):
            raise ValueError(f"{self.tool} must be relative to {FILE_NAME}, so that each copy has its own")
        return self

    @property
    def tool(self) -> str:
        return next(name for name in _EVAL_OPTIONS if getattr(self, name))

    @property
    def paths(self) -> list[str]:
        return list(getattr(self, self.tool))

    @property
    def files(self) -> list[str]:
        """The paths, less the name of a test or a task within one."""
        return [re.split(r"::|(?<=\.py)@", path)[0] for path in self.paths]


_EVAL_OPTIONS = {"pytest": ["args"], "promptfoo": ["model"], "inspect": ["model", "task_args", "scorers"]}


class AnalystSettings(Section):
    model: ModelName | None = None
    command: Command | None = None
    base_url: str | None = None
    fallback: list[ModelName] = []
    tools: bool | None = None  # whether the model can call tools; found out if omitted
    max_turns: int = Field(default=30, gt=0)
    max_tries: int = Field(default=2, ge=0)
    timeout: Seconds = 900
    quote_requests: bool = False  # whether the built-in analyst may copy users' requests into the harness

    @rule(mode="after")
    def _check(self) -> Self:
        return self._one_of("model", "command", required=False)


class BacktestSettings(Section):
    """With these and traces, a night needs no cases, agent or grader."""

    model: ModelName
    temperature: float | None = Field(default=None, ge=0, le=2)
    prompt: Paths = []  # for traces that lack the system prompt
    tools: Paths = []  # for traces that lack the tools' definitions
    variables: dict[str, str | int | float | bool] = {}  # for placeholders that a trace does not fill
    render: Command | None = None
    render_persistent: bool = False
    render_timeout: Seconds = 60


class ModelSettings(Section):
    """How to reach one model, under `[models."openai:NAME"]`. Prices are dollars a million tokens."""

    base_url: str | None = None
    api_key_env: str | None = None
    api: Literal["responses", "chat"] | None = None  # for openai: models; chosen by the server, if omitted
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    context_tokens: int | None = Field(default=None, gt=0)
    max_output_tokens: int | None = Field(default=None, gt=0)
    input_price: Dollars | None = None
    cached_price: Dollars | None = None
    output_price: Dollars | None = None
    timeout: Seconds = 300


class NightSettings(Section):
    budget: int = Field(default=500, gt=0)
    workers: int = Field(default=2, gt=0)
    block_cases: int = Field(default=1, gt=0)
    attempts: int = Field(default=20, gt=0)  # edits tried for one cluster in a night
    retries: int = Field(default=2, ge=0)
    retry_wait: float = Field(default=1.0, ge=0)
    expiry_days: float = Field(default=7, ge=0)
    max_model_usd: Dollars | None = None
    max_model_tokens: int | None = Field(default=None, gt=0)
    max_usd: Dollars | None = None  # the agent's `cost_usd` and Climber's own model calls together
    max_minutes: float | None = Field(default=None, gt=0)


class MonthSettings(Section):
    """Ceilings for all the nights of a calendar month, in UTC."""

    budget: int | None = Field(default=None, gt=0)
    max_usd: Dollars | None = None
    max_minutes: float | None = Field(default=None, gt=0)


class GoalSettings(Section):
    """Caps are on what a winner may add to the mean run."""

    accept: Literal["verdict", "suite"] = "verdict"  # the claim that an approval needs to have confirmed
    max_added_tokens: float | None = None
    max_added_usd: float | None = None
    max_added_seconds: float | None = None
    cheaper: Literal["tokens", "usd", "seconds"] | None = None  # makes "no worse, but cheaper" a win
    tolerance: float = Field(default=0.05, gt=0, lt=1)  # the loss of score that still counts as no worse
    characters_per_point: float = Field(default=500, gt=0)  # that an edit may add for each point it gains

    def caps(self) -> dict[Literal["tokens", "usd", "seconds"], float]:
        measures: list[Literal["tokens", "usd", "seconds"]] = ["tokens", "usd", "seconds"]
        return {
            measure: cap for measure in measures if (cap := getattr(self, f"max_added_{measure}")) is not None
        }


class SearchParameter(Section):
    """A value in one of the agent's files that nights may search, under `[search.NAME]`."""

    file: Annotated[str, AfterValidator(posixpath.normpath)]
    key: str | None = None  # its dotted path in that file; NAME, if omitted
    choices: Annotated[list[bool | int | float | str], Field(min_length=1)] | None = None
    range: tuple[int | float, int | float] | None = None  # whole numbers, if both ends are
    step: Annotated[int | float, Field(gt=0)] | None = None
    log: bool = False

    @rule(mode="after")
    def _check(self) -> Self:
        if self.range and not -math.inf < self.range[0] < self.range[1] < math.inf:
            raise ValueError("range needs two numbers, the lower one first")
        if (self.log or self.step) and not self.range:
            raise ValueError("step and log go with a range")
        if self.log and self.range and (self.step or self.range[0] <= 0):
            raise ValueError("log needs a range above 0, and no step")
        return self._one_of("choices", "range")


class IngestSettings(Section):
    paths: Strings = ["traces"]
    pass_score: float = 1.0
    mask: list[Annotated[str, AfterValidator(_regex)]] = []
    mask_emails: bool = False
    command: Command | None = None  # fetches new traces, before a night reads `paths`
    timeout: Seconds = 1800


class ShareSettings(Section):
    remote: str | None = None  # the git remote through which clones share nights and decisions


class AnalysisSettings(Section):
    detectors: Strings = []  # "module:function", or the path of a .sql file
    agent: str | None = None  # the name that traces give the agent of [agent]
    judge: ModelName | None = None
    judge_max_usd: Dollars = 1.0
    judge_max_runs: int = Field(default=200, gt=0)
    slow_turn_seconds: Seconds | None = None
    runaway_cost_usd: Dollars | None = None


class EventSettings(Section):
    """One thing that makes `climber serve` start a harness, under `[events.NAME]`."""

    secret_env: str | None = None  # a webhook: the variable that holds its secret
    cron: str | None = None
    timezone: str = "UTC"  # of `cron`
    folder: str | None = None
    pattern: str = "*"  # the files in `folder` that count
    harness: str | None = None  # that of [agent], if omitted
    task: str = "{body}"
    max_per_day: int = Field(default=100, gt=0)
    timeout: Seconds = 3600
    retry_wait: float = Field(default=60, ge=0)

    @rule(mode="after")
    def _check(self) -> Self:
        return self._one_of("secret_env", "cron", "folder")


class Settings(Section):
    harness: HarnessSettings = HarnessSettings()
    cases: CaseSettings = CaseSettings()
    agent: AgentSettings | None = None
    grader: GraderSettings | None = None
    user: UserSettings | None = None
    evals: EvalSettings | None = None
    backtest: BacktestSettings | None = None
    analyst: AnalystSettings = AnalystSettings()
    models: dict[ModelName, ModelSettings] = {}
    night: NightSettings = NightSettings()
    month: MonthSettings = MonthSettings()
    goal: GoalSettings = GoalSettings()
    search: dict[str, SearchParameter] = {}
    ingest: IngestSettings = IngestSettings()
    share: ShareSettings = ShareSettings()
    analysis: AnalysisSettings = AnalysisSettings()
    events: dict[Annotated[str, _shaped(r"[a-z0-9][a-z0-9_-]{0,39}", "new-ticket")], EventSettings] = {}

    @rule(mode="before")
    @classmethod
    def _search_the_harness(cls, raw: Any) -> Any:
        """A searched setting that names no file is one of harness.toml, where the agent is a harness."""
        match raw:
            case {"agent": {"harness": str(folder)}, "search": dict(search)}:
                own = {"file": posixpath.join(folder, "harness.toml")}
                return raw | {"search": {k: own | v if isinstance(v, dict) else v for k, v in search.items()}}
        return raw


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
    known = list(_SECTIONS[section].model_fields if rest else _SECTIONS)
    close = difflib.get_close_matches(str(error["loc"][-1]), known, n=1)
    fix = f'Did you mean "{close[0]}"?' if close else f"The choices are {', '.join(known)}."
    return f"{place} is not a setting. {fix}"


_SECTIONS: dict[str, type[Section]] = {
    "harness": HarnessSettings,
    "cases": CaseSettings,
    "agent": AgentSettings,
    "grader": GraderSettings,
    "user": UserSettings,
    "evals": EvalSettings,
    "backtest": BacktestSettings,
    "analyst": AnalystSettings,
    "models": ModelSettings,
    "night": NightSettings,
    "month": MonthSettings,
    "goal": GoalSettings,
    "search": SearchParameter,
    "ingest": IngestSettings,
    "share": ShareSettings,
    "analysis": AnalysisSettings,
    "events": EventSettings,
}
