"""A harness is a folder: a prompt, and optional tools, hooks, settings, memory, examples and a schema."""

import json
import math
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path

from climber.agent.assembly import Assembly
from climber.agent.loop import Loop
from climber.agent.modules import load_code
from climber.agent.settings import FILE_NAME, load_settings
from climber.agent.steps import Person
from climber.agent.subagents import folders_of
from climber.agent.verification import Schema, Verification
from climber.config import ModelSettings, NightSettings, Settings
from climber.errors import SetupError
from climber.models import Model, Models, Spend
from climber.models.spending import Account
from climber.util.tables import read_rows
from climber.util.text import Json, as_text, read_text, storable

MEMORY = "memory.md"
_NOTHING = Spend()


class Harness:
    """Loading one runs its Python files. `changes` take the place of settings in harness.toml."""

    def __init__(self, folder: str | Path, **changes: Json) -> None:
        self.folder = folder = Path(folder).resolve()
        if not (folder / "prompt.md").is_file():
            raise SetupError(
                f"{folder} is not a harness: it has no prompt.md. `climber init --harness` writes a starter."
            )
        self.settings = load_settings(folder, changes)
        self.schema = Schema(folder / "schema.json") if (folder / "schema.json").exists() else None
        self.examples = _examples(folder / "examples.jsonl")
        parts = [_text(folder / "prompt.md")]
        if memory := _text(folder / MEMORY):
            parts.append(f"Notes from earlier runs:\n{memory}")
        if self.schema:  # Servers that enforce a schema do not all show it to the model.
            shape = json.dumps(self.schema.value, ensure_ascii=False)
            parts.append(f"Answer with JSON that fits this schema:\n{shape}")
        self.system = storable("\n\n".join(filter(None, parts)))
        self.agents: dict[str, Harness] = {}
        for place in folders_of(folder):
            if not self.settings.max_depth:
                raise SetupError(
                    f"{place} is nested too deep. Move it up, or raise max_depth in the top {FILE_NAME}."
                )
            self.agents[place.name] = Harness(place, max_depth=self.settings.max_depth - 1)
        self.tools, self.hooks = load_code(folder)
        self.loaded_in = Path.cwd()  # which may not be the workspace
        Assembly(self, lambda _: None).check()

    def models(self, project: Settings | None = None, spent: Spend = _NOTHING) -> Models:
        """Under this harness's caps. What `project` says of a model comes before what the harness says."""
        settings, project = self.settings, project or Settings()
        return _models(
            _known_models(self) | project.models,
            project.night,
            settings.max_cost,
            settings.max_tokens,
            spent,
        )

    def loop(
        self,
        *,
        person: Person | None = None,
        models: Models | None = None,
        case: dict[str, Json] | None = None,
    ) -> Loop:
        """A new run. `case` is what its grader is told, where the run is a rollout."""
        settings, models = self.settings, models or self.models()
        if settings.model is None:
            raise SetupError(
                f'No model is named. Set model = "openai:NAME" in {self.folder / FILE_NAME}, or give --model.'
            )
        model = models.get(settings.model, fallback=settings.fallback, seconds=settings.timeout or math.inf)
        given = {"case_id": None, "workspace": str(Path.cwd()), **(case or {})}

        def verification(harness: Harness) -> Verification:
            # A sub-agent's input is the task that it was handed.
            told = {name: value for name, value in given.items() if harness is self or name != "input"}
            return Verification(harness.folder, harness.settings.verify, harness.schema, models, person, told)

        return Assembly(self, verification, person).loop(model)

    def remember(self, correction: str) -> None:
        """Adds a line to memory.md, unless it is there."""
        path, line = self.folder / MEMORY, f"- {' '.join(storable(correction).split())}"
        known = _text(path)
        if correction.strip() and line not in known.splitlines():
            try:
                path.write_text(f"{known}\n{line}\n".lstrip(), "utf-8")
            except OSError as error:
                raise SetupError(f"{path} cannot be written: {error.strerror}.") from error


def open_model(name: str, *, max_tokens: int | None = None, timeout: float | None = None) -> Model:
    """A model for one `Loop`, by a name such as "openai:NAME". The time counts from now."""
    return _models({}, NightSettings(), None, max_tokens, _NOTHING).get(name, seconds=timeout or math.inf)


def _known_models(harness: Harness) -> dict[str, ModelSettings]:
    """What a harness says of a model comes before what its sub-agents say."""
    return dict(ChainMap(harness.settings.models, *map(_known_models, harness.agents.values())))


def _models(
    known: Mapping[str, ModelSettings],
    night: NightSettings,
    usd: float | None,
    tokens: int | None,
    spent: Spend,
) -> Models:
    account = Account(usd, tokens, "max_cost", "max_tokens", spent)
    return Models(Settings(models=dict(known), night=night), account=account)


def _text(path: Path) -> str:
    return read_text(path).replace("\r\n", "\n").strip() if path.exists() else ""


def _examples(path: Path) -> list[tuple[str, str]]:
    examples = []
    for row in read_rows(path, ()) if path.exists() else []:
        asked, answer = row.fields.get("input"), row.fields.get("output", row.fields.get("expected"))
        if asked is None or answer is None:
            raise SetupError(
                f'{path}:{row.line}: an example needs "input" and "output". See docs/harness.md.'
            )
        examples.append((as_text(asked), as_text(answer)))
    return examples
