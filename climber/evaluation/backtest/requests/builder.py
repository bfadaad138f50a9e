"""Puts a request together from a recorded one and the text of one version's files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from climber.config import BacktestSettings, split_editable
from climber.domain.run import Run
from climber.evaluation.backtest.requests.conversation import RecordedRequest
from climber.evaluation.backtest.requests.locating import Age, Locator, Occurrence, Where
from climber.evaluation.backtest.requests.reasons import RebuildError
from climber.evaluation.backtest.requests.templates import Values, fill, likeliest
from climber.evaluation.backtest.requests.tool_sets import ToolSets
from climber.evaluation.backtest.requests.versions import Baseline, FileTexts, VersionTexts
from climber.models.protocol import Message, Request, ToolSpec
from climber.util.text import Json, as_text
from climber.util.values import as_float, dig

_PLACES: dict[str, Where] = {"system": "system", "user": "user", "tool": "result"}


@dataclass(frozen=True)
class Provenance:
    """Where the parts of one request come from."""

    prompt: list[Occurrence]  # the editable texts in its system prompt and its messages
    descriptions: list[Occurrence]  # and in those of its tools that no file defines whole
    supplied: list[str]  # the files that give it whole definitions, or a prompt that the trace lacks
    has_own_prompt: bool
    tools: Literal["recorded", "files", "inferred", "none"]

    @property
    def files(self) -> dict[str, Age]:
        """Each file whose text the request holds, and how near to that the recording was."""
        ages: dict[str, Age] = dict.fromkeys(self.supplied, "current")
        for found in (*self.prompt, *self.descriptions):
            if ages.get(found.source.path, "current") == "current":
                ages[found.source.path] = found.age
        return ages


class RequestBuilder:
    """Touches no disk, git or process. `history` has each file's earlier texts, newest first."""

    def __init__(
        self,
        settings: BacktestSettings,
        base: FileTexts,
        history: Mapping[str, Sequence[str]] | None = None,
        runs: Iterable[Run] = (),
    ) -> None:
        self._settings, self.baseline = settings, Baseline(base, history or {})
        self._locator = Locator(self.baseline.texts)
        self._tools = ToolSets(self.baseline, self._locator, settings.tools, runs)
        self._prompt_paths = [split_editable(entry)[0] for entry in settings.prompt]

    def read(self, files: FileTexts) -> VersionTexts:
        return VersionTexts(files, self.baseline)

    def request(self, version: VersionTexts, run: Run, recorded: RecordedRequest) -> Request:
        defaults = self._defaults(run)
        system = [self._locator.rewrite(text, "system", version.value, defaults) for text in recorded.system]
        if self._lacks_prompt(recorded):
            system = [*(_prompt(version, entry, defaults) for entry in self._settings.prompt), *system]
        if any(recorded.system) and not any(map(str.strip, system)):
            raise RebuildError(
                "the edit leaves no system prompt. If it moves the prompt, set [backtest] render."
            )
        return self.complete(version, run, recorded, "\n\n".join(filter(None, system)))

    def complete(
        self,
        version: VersionTexts,
        run: Run,
        recorded: RecordedRequest,
        system: str,
        tools: tuple[ToolSpec, ...] | None = None,
    ) -> Request:
        """The request with this system prompt, and with these tools if any are given."""
        if recorded.messages[-1].role == "assistant" and self._settings.model.startswith("anthropic:"):
            raise RebuildError(
                "the reply follows another of the model's, which Anthropic's API does not allow."
            )
        if tools is None:
            tools = self._tools.offered(version, run, recorded.tools, _as_texts(self._settings.variables))
        temperature, shape = (
            run.metadata.get("temperature"),
            dig(run.metadata, "response_format", "json_schema"),
        )
        return Request(
            system,
            self._messages(version, run, recorded),
            tools,
            schema=shape.get("schema") if dig(shape, "strict") else None,
            temperature=as_float(temperature),
        )

    def _messages(self, version: VersionTexts, run: Run, recorded: RecordedRequest) -> tuple[Message, ...]:
        defaults = self._defaults(run)

        def rewritten(message: Message) -> Message:
            if message.role not in _PLACES:
                return message
            text = self._locator.rewrite(message.text, _PLACES[message.role], version.value, defaults)
            return message if text is message.text else replace(message, text=text)

        return tuple(map(rewritten, recorded.messages))

    def provenance(self, run: Run, recorded: RecordedRequest) -> Provenance:
        lacks_prompt, (files, descriptions) = (
            self._lacks_prompt(recorded),
            self._tools.sources(recorded.tools),
        )
        supplied = [*(self._prompt_paths if lacks_prompt else []), *files]
        prompt = self._found(recorded.system, recorded.messages)
        has_own = bool(recorded.system) and not lacks_prompt
        if run.tools:
            return Provenance(prompt, descriptions, supplied, has_own, "recorded")
        if files := self._tools.files_for(run):
            return Provenance(prompt, [], supplied + files, has_own, "files")
        return Provenance(prompt, [], supplied, has_own, "inferred" if self._tools.inferred(run) else "none")

    def _found(self, system: list[str], messages: list[Message]) -> list[Occurrence]:
        said: list[tuple[str, Where]] = [(text, "system") for text in system]
        said += [(message.text, _PLACES[message.role]) for message in messages if message.role in _PLACES]
        return [found for text in said for found in self._locator.all_in(*text)]

    def _defaults(self, run: Run) -> dict[str, str]:
        return _as_texts(self._settings.variables | run.metadata)

    def _lacks_prompt(self, recorded: RecordedRequest) -> bool:
        """A trace may keep a framework's short system message, and leave out the agent's own."""
        if recorded.is_nested or not self._prompt_paths:
            return False
        found = self._found(recorded.system, recorded.messages[:1])
        return not any(one.source.path in self._prompt_paths for one in found)


def _as_texts(values: Mapping[str, Json]) -> dict[str, str]:
    return {name: as_text(value) for name, value in values.items() if isinstance(value, str | int | float)}


def _prompt(version: VersionTexts, entry: str, defaults: Mapping[str, str]) -> str:
    path, name = split_editable(entry)
    contents, wanted = version.of(path), tuple(name.split(".")) if name else ()
    texts = (text for text in contents.texts if text.form == ("body" if contents.is_prose else ""))
    value = next((text.value for text in texts if text.names[-len(wanted) :] == wanted), None)
    if value is None:
        how = f'Name one string in it, as in "{path}:SYSTEM_PROMPT".' if contents.texts else "Commit it."
        raise RebuildError(f'[backtest] prompt names "{entry}", which holds no prompt. {how}')
    return fill(likeliest(value, defaults.keys()), Values(), defaults).strip()
