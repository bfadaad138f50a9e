"""The tools that a version offers at a recorded step."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from climber.domain.run import Run
from climber.evaluation.backtest.requests import tools
from climber.evaluation.backtest.requests.data_files import FileText
from climber.evaluation.backtest.requests.locating import Locator, Occurrence
from climber.evaluation.backtest.requests.tools import ToolFields
from climber.evaluation.backtest.requests.versions import Baseline, VersionTexts
from climber.models.protocol import ToolSpec
from climber.util.values import as_dict

ToolsByName = dict[str, ToolFields]


class ToolSets:
    """`named` are the files that settings give for runs that recorded no definitions."""

    def __init__(
        self, baseline: Baseline, locator: Locator, named: Sequence[str], runs: Iterable[Run]
    ) -> None:
        self._known, self._locator, self._named = baseline.known, locator, named
        self._inferred = tools.inferred_tools(runs)
        self._sources: dict[bytes, tuple[list[str], list[Occurrence]]] = {}

    def offered(
        self, version: VersionTexts, run: Run, recorded: ToolsByName, defaults: Mapping[str, str]
    ) -> tuple[ToolSpec, ...]:
        if not (recorded or run.tools):
            paths = self.files_for(run)
            declared = {name: tool for path in paths for name, tool in version.of(path).tools.items()}
            taken = {name for path in paths for name in self._known[path][0].tools} | declared.keys()
            others = [tool for name, tool in self.inferred(run).items() if name not in taken]
            return tuple(map(tools.spec, [*declared.values(), *others]))

        def rewrite(text: str, about: tuple[str, ...]) -> str | None:
            if not self._locator.locate(text, "description", about):
                return None
            return self._locator.rewrite(text, "description", version.value, defaults, about)

        if (key := msgspec.json.encode(recorded)) not in version.tool_sets:
            version.tool_sets[key] = tuple(map(tools.spec, self._edited(version, recorded, rewrite)))
        return version.tool_sets[key]

    def sources(self, recorded: ToolsByName) -> tuple[list[str], list[Occurrence]]:
        """The files that define any of them whole, and the editable texts in the others' descriptions."""
        if (key := msgspec.json.encode(recorded)) not in self._sources:
            paths = {name: self._declared_in(tool) for name, tool in recorded.items()}
            found: list[Occurrence] = []

            def note(text: str, about: tuple[str, ...]) -> None:
                found.extend(self._locator.all_in(text, "description", about))

            for name in (name for name, path in paths.items() if path is None):
                tools.described(recorded[name], note, (name,))
            self._sources[key] = list(filter(None, dict.fromkeys(paths.values()))), found
        return self._sources[key]

    def files_for(self, run: Run) -> list[str]:
        """For a run with no definitions: the files that settings name, or else that define what is called."""
        if self._named:
            return [path for path in self._named if path in self._known]
        called = self.inferred(run).keys()
        return [path for path, known in self._known.items() if called & known[0].tools.keys()]

    def inferred(self, run: Run) -> ToolsByName:
        shared = self._inferred.get(run.agent, {})
        if all(step.name in shared for step in run.steps if step.kind == "tool"):
            return shared
        return tools.inferred_tools([run]).get(run.agent, {}) | shared

    def _edited(
        self, version: VersionTexts, recorded: ToolsByName, rewrite: tools.Redescribe
    ) -> Iterator[ToolFields]:
        paths = {name: self._declared_in(tool) for name, tool in recorded.items()}
        for name, tool in recorded.items():
            if (path := paths[name]) is None:
                yield _with_additions(tools.described(tool, rewrite, (name,)), version.additions())
            elif wanted := version.of(path).tools.get(name):
                known = [one.tools[name] for one in self._known[path] if name in one.tools]
                yield tools.edited(tool, known, wanted, rewrite, (name,))
        added: ToolsByName = {}
        for path in filter(None, dict.fromkeys(paths.values())):
            had = {name for name in paths if paths[name] == path}
            # An agent that was given only some of a file's tools is not given the rest now.
            if not any(had == one.tools.keys() for one in self._known[path]):
                had = set(self._known[path][0].tools)
            added |= {name: tool for name, tool in version.of(path).tools.items() if name not in had}
        yield from (tool for name, tool in added.items() if name not in recorded)

    def _declared_in(self, tool: ToolFields) -> str | None:
        """The file that holds a tool's whole definition, or once did."""
        found = [
            (known.tools[tool["name"]]["description"] != tool["description"], age, path)
            for path, versions in self._known.items()
            for age, known in enumerate(versions)
            if tool["name"] in known.tools
        ]
        return min(found)[2] if found else None


def _with_additions(tool: ToolFields, added: list[FileText]) -> ToolFields:
    """Gives a tool or a parameter that had no description the one that an edit wrote for it."""
    properties = as_dict(tool["parameters"].get("properties"))
    # Only some frameworks read parameters from a docstring. The others send it whole.
    reads_parameters = any(as_dict(one).get("description") for one in properties.values())
    for text in added:
        names = [name for name in text.names if name not in ("parameters", "input_schema", "properties")]
        if text.form == "" and names[-1:] == ["description"]:
            names.pop()
        elif text.form != "lead" and not (text.form == "parameter" and reads_parameters):
            continue
        is_parameter = names[-2:-1] == [tool["name"]] and isinstance(properties.get(names[-1]), dict)
        fields = properties[names[-1]] if is_parameter else tool if names[-1:] == [tool["name"]] else {}
        fields["description"] = fields.get("description") or text.value
    return tool
