"""The settings of climber.toml, with their defaults."""

import math
import posixpath
import re
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic import model_validator as rule

from climber.config.values import (
    Command,
    Dollars,
    Function,
    GraderKind,
    ModelName,
    Paths,
    Seconds,
    Strings,
    VariableName,
    as_ids,
    as_variable,
    as_words,
    shaped,
    split_editable,
    valid_columns,
    valid_editable,
    valid_regex,
)

FILE_NAME = "climber.toml"
_MODULE_FILES = [top + "{}" + end for top in ("", "src/") for end in (".py", "/__init__.py", "/__main__.py")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    def _one_of(self, *names: str, required: bool = True) -> Self:
        given = [name for name in names if getattr(self, name) is not None]
        if len(given) > 1 or (required and not given):
            raise ValueError(f"give exactly one of {', '.join(names)}")
        return self


class HarnessSettings(Section):
    editable: Annotated[Strings, AfterValidator(valid_editable)] = []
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
    columns: Annotated[dict[str, str | list[str]], AfterValidator(valid_columns)] = {}
    required: Annotated[list[str], BeforeValidator(as_ids)] = []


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
    env: dict[VariableName, Annotated[str, BeforeValidator(as_variable)]] = {}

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
    args: Annotated[list[str], BeforeValidator(as_words)] = []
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
    mask: list[Annotated[str, AfterValidator(valid_regex)]] = []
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
    events: dict[Annotated[str, shaped(r"[a-z0-9][a-z0-9_-]{0,39}", "new-ticket")], EventSettings] = {}

    @rule(mode="before")
    @classmethod
    def _search_the_harness(cls, raw: Any) -> Any:
        """A searched setting that names no file is one of harness.toml, where the agent is a harness."""
        match raw:
            case {"agent": {"harness": str(folder)}, "search": dict(search)}:
                own = {"file": posixpath.join(folder, "harness.toml")}
                return raw | {"search": {k: own | v if isinstance(v, dict) else v for k, v in search.items()}}
        return raw


SECTIONS: dict[str, type[Section]] = {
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
