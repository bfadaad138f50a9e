"""Puts a request together from a recorded run and the text of one version's files."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from msgspec.structs import replace

from climber.config import BacktestSettings, split_editable
from climber.domain.run import Run
from climber.evaluation.backtest.requests import tools
from climber.evaluation.backtest.requests.conversation import Shown, shown_before
from climber.evaluation.backtest.requests.data_files import FileContents
from climber.evaluation.backtest.requests.locating import Age, Locator, Source, Where
from climber.evaluation.backtest.requests.reasons import RebuildError
from climber.evaluation.backtest.requests.templates import Hole, Values, fill, readings
from climber.evaluation.backtest.requests.texts import contents_of, counterparts
from climber.evaluation.backtest.requests.tools import Definition
from climber.models.protocol import Message, Request, ToolSpec
from climber.util.text import as_text, digest

Files = Mapping[str, str]  # text by path

_PLACES: dict[str, Where] = {"user": "user", "tool": "result"}


@dataclass(frozen=True)
class Provenance:
    """Where the parts of one request come from."""

    files: dict[str, Age]  # those whose text it holds
    has_own_prompt: bool
    tools: str  # "recorded", "files", "inferred" or "none"


class Prompts:
    """One version's files, read once."""

    def __init__(self, files: Files, base: Mapping[str, FileContents]) -> None:
        self.contents: dict[str, FileContents] = {}
        self.problems: dict[str, str] = {}
        for path, source in files.items():
            try:
                self.contents[path] = contents_of(path, source)
            except ValueError as error:
                self.problems[path] = f"{path} does not parse ({error})."
        self.paired = cache(lambda path: counterparts(base[path].texts, self.of(path).texts))
        self.tools: dict[str, tuple[ToolSpec, ...]] = {}  # by what a run recorded

    def of(self, path: str) -> FileContents:
        if path in self.problems:
            raise RebuildError(self.problems[path])
        return self.contents.get(path) or FileContents()

    def value(self, source: Source) -> str:
        return self.paired(source.path)[source.number] or ""


class RequestBuilder:
    """Touches no disk, git or process. `history` has each file's earlier texts, newest first."""

    def __init__(
        self,
        settings: BacktestSettings,
        base: Files,
        history: Mapping[str, Sequence[str]] | None = None,
        runs: Iterable[Run] = (),
    ) -> None:
        self._settings, self._inferred = settings, tools.inferred_tools(runs)
        self._base = Prompts(base, {}).contents
        self._known = {
            path: [now, *_parsing(path, (history or {}).get(path, ()))] for path, now in self._base.items()
        }
        self._locator = Locator([one for path in self._base for one in _sources(path, self._known[path])])

    def read(self, files: Files) -> Prompts:
        return Prompts(files, self._base)

    def request(self, version: Prompts, run: Run, position: int) -> Request:
        shown, defaults = shown_before(run, position), self._defaults(run)

        def rewrite(text: str, where: Where) -> str:
            return self._locator.rewrite(text, where, version.value, defaults)

        def message(one: Message) -> Message:
            text = rewrite(one.text, _PLACES[one.role]) if one.role in _PLACES else one.text
            return one if text is one.text else replace(one, text=text)

        system = [rewrite(text, "system") for text in shown.system]
        if self._lacks_prompt(shown):
            system = [*(self._prompt(version, entry, defaults) for entry in self._settings.prompt), *system]
        text = "\n\n".join(filter(None, system))
        return Request(text, tuple(map(message, shown.messages)), self._tools(version, run, defaults))

    def provenance(self, run: Run, position: int) -> Provenance:
        shown = shown_before(run, position)
        files: dict[str, Age] = {}

        def note(text: str, where: Where, about: tuple[str, ...] = ()) -> None:
            for found in self._locator.all_in(text, where, about):
                if files.get(found.source.path, "current") == "current":
                    files[found.source.path] = found.age

        for text in shown.system:
            note(text, "system")
        for message in (message for message in shown.messages if message.role in _PLACES):
            note(message.text, _PLACES[message.role])
        if lacks_prompt := self._lacks_prompt(shown):
            files |= {split_editable(entry)[0]: "current" for entry in self._settings.prompt}
        recorded = tools.recorded_tools(run.tools)
        for name, tool in recorded.items():
            if path := self._declared_in(tool):
                files.setdefault(path, "current")
            else:
                tools.described(tool, lambda text, about: note(text, "description", about), (name,))
        named = [] if recorded else self._tool_files(run)
        files |= dict.fromkeys(named, "current")
        inferred = "inferred" if self._inferred_for(run) else "none"
        has_own = bool(shown.system) and not lacks_prompt
        return Provenance(files, has_own, "recorded" if recorded else "files" if named else inferred)

    def _defaults(self, run: Run) -> dict[str, str]:
        given = {**self._settings.variables, **run.metadata}
        return {name: as_text(value) for name, value in given.items() if isinstance(value, str | int | float)}

    def _lacks_prompt(self, shown: Shown) -> bool:
        """A trace may keep a framework's short system message, and leave out the agent's own."""
        paths = {split_editable(entry)[0] for entry in self._settings.prompt}
        if not paths:
            return False
        said: list[tuple[str, Where]] = [(text, "system") for text in shown.system]
        said += [(message.text, "user") for message in shown.messages[:1]]
        return not any(one.source.path in paths for text in said for one in self._locator.all_in(*text))

    def _prompt(self, version: Prompts, entry: str, defaults: Mapping[str, str]) -> str:
        path, name = split_editable(entry)
        contents, wanted = version.of(path), tuple(name.split(".")) if name else ()
        texts = (text for text in contents.texts if text.form == ("body" if contents.is_prose else ""))
        value = next((text.value for text in texts if text.names[-len(wanted) :] == wanted), None)
        if value is None:
            how = f'Name one string in it, as in "{path}:SYSTEM_PROMPT".' if contents.texts else "Commit it."
            raise RebuildError(f'[backtest] prompt names "{entry}", which holds no prompt. {how}')
        # With no recording to go by, the syntax is the one in which most placeholders have a value.
        templates = [template for template, reading in readings(value).items() if not reading.spacing]
        holes = [{node.name for node in one if isinstance(node, Hole)} for one in templates]
        likely = [n for n, one in enumerate(templates) if not any(map(_has_placeholder, one))] or [0]
        best = max(likely, key=lambda n: (len(holes[n] & defaults.keys()), -len(holes[n])))
        return fill(templates[best], Values(), defaults)

    def _tools(self, version: Prompts, run: Run, defaults: Mapping[str, str]) -> tuple[ToolSpec, ...]:
        def rewrite(text: str, about: tuple[str, ...]) -> str | None:
            if not self._locator.locate(text, "description", about):
                return None
            return self._locator.rewrite(text, "description", version.value, defaults, about)

        if not (recorded := tools.recorded_tools(run.tools)):
            declared = [tool for path in self._tool_files(run) for tool in version.of(path).tools.values()]
            known = {name for path in self._tool_files(run) for name in self._base[path].tools}
            others = [tool for name, tool in self._inferred_for(run).items() if name not in known]
            return tuple(map(tools.spec, {tool["name"]: tool for tool in [*others, *declared]}.values()))
        key = digest(recorded, defaults if "{" in as_text(list(recorded.values()))[1:] else None)
        if key not in version.tools:
            version.tools[key] = tuple(map(tools.spec, self._edited_tools(version, recorded, rewrite)))
        return version.tools[key]

    def _edited_tools(
        self, version: Prompts, recorded: dict[str, Definition], rewrite: tools.Rewrite
    ) -> Iterator[Definition]:
        paths = {name: self._declared_in(tool) for name, tool in recorded.items()}
        for name, tool in recorded.items():
            if (path := paths[name]) is None:
                yield tools.described(tool, rewrite, (name,))
            elif wanted := version.of(path).tools.get(name):
                known = [one.tools[name] for one in self._known[path] if name in one.tools]
                yield tools.edited(tool, known, wanted, rewrite, (name,))
        added: dict[str, Definition] = {}
        for path in filter(None, dict.fromkeys(paths.values())):
            # An agent that was given only some of a file's tools is not given the rest now.
            had = {name for name in paths if paths[name] == path}
            had = (
                had
                if any(had == one.tools.keys() for one in self._known[path])
                else set(self._base[path].tools)
            )
            added |= {name: tool for name, tool in version.of(path).tools.items() if name not in had}
        yield from (tool for name, tool in added.items() if name not in recorded)

    def _declared_in(self, tool: Definition) -> str | None:
        """The file that holds a tool's whole definition, or once did."""
        found = [
            (known.tools[tool["name"]]["description"] != tool["description"], age, path)
            for path, versions in self._known.items()
            for age, known in enumerate(versions)
            if tool["name"] in known.tools
        ]
        return min(found)[2] if found else None

    def _tool_files(self, run: Run) -> list[str]:
        """For a run with no definitions: the files that settings name, or else that define what is called."""
        if self._settings.tools:
            return [path for path in self._settings.tools if path in self._base]
        called = self._inferred_for(run).keys()
        return [path for path, contents in self._base.items() if called & contents.tools.keys()]

    def _inferred_for(self, run: Run) -> dict[str, Definition]:
        return tools.inferred_tools([run]).get(run.agent, {}) | self._inferred.get(run.agent, {})


def _has_placeholder(node: object) -> bool:
    return isinstance(node, str) and any(
        len(one) > 1 for one, how in readings(node).items() if 0 < how.syntax < 7
    )


def _parsing(path: str, sources: Iterable[str]) -> Iterator[FileContents]:
    for source in sources:
        yield from Prompts({path: source}, {}).contents.values()


def _sources(path: str, known: list[FileContents]) -> Iterator[Source]:
    now = known[0]
    before = [counterparts(now.texts, one.texts) for one in known[1:]]
    seen: Counter[tuple[object, ...]] = Counter()
    for number, text in enumerate(now.texts):
        older = dict.fromkeys(value for values in before if (value := values[number]) and value != text.value)
        seen[key := (text.names, text.value, *older)] += 1
        if not text.form or seen[key] == 1:  # such as a file's body, where it has no front matter
            yield Source(path, number, text, tuple(older), now.is_prose)
