"""The editable files of the base, with their history, and those of another version beside them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache

from climber.evaluation.backtest.requests.data_files import FileContents, FileText
from climber.evaluation.backtest.requests.locating import BaseText
from climber.evaluation.backtest.requests.reasons import RebuildError
from climber.evaluation.backtest.requests.texts import contents_of, counterparts
from climber.models.protocol import ToolSpec

FileTexts = Mapping[str, str]  # by path


class Baseline:
    """What traces may have been recorded under. A file that does not parse is left out."""

    def __init__(self, files: FileTexts, history: Mapping[str, Sequence[str]]) -> None:
        self.known = {  # each file as it is now, then as it was
            path: [*now, *_parsing(path, history.get(path, ()))]
            for path, source in files.items()
            if (now := list(_parsing(path, [source])))
        }
        self.texts = [text for path, known in self.known.items() for text in _base_texts(path, known)]


class VersionTexts:
    def __init__(self, files: FileTexts, baseline: Baseline) -> None:
        self._files, self._known = files, baseline.known
        self._paired = cache(lambda path: counterparts(self._known[path][0].texts, self.of(path).texts))
        self.additions = cache(self._additions)
        self.tool_sets: dict[bytes, tuple[ToolSpec, ...]] = {}  # those built so far, by what a run recorded

    def of(self, path: str) -> FileContents:
        try:
            found = contents_of(path, self._files[path]) if path in self._files else FileContents()
        except ValueError as error:
            raise RebuildError(f"{path} does not parse ({error}).") from error
        if not found.is_valid and path in self._known and self._known[path][0].is_valid:
            raise RebuildError(f"{path} does not parse.")
        return found

    def value(self, text: BaseText) -> str:
        return self._paired(text.path)[text.number] or ""

    def _additions(self) -> list[FileText]:
        """The strings that the base has none for, or an empty one."""
        added = []
        for path, (now, *_) in self._known.items():
            had = {text.names for text in now.texts if text.value}
            with suppress(RebuildError):
                added += [text for text in self.of(path).texts if text.value and text.names not in had]
        return added


def _parsing(path: str, sources: Sequence[str]) -> Iterator[FileContents]:
    for source in sources:
        with suppress(ValueError):
            yield contents_of(path, source)


def _base_texts(path: str, known: list[FileContents]) -> Iterator[BaseText]:
    now, seen = known[0], set()
    before = [counterparts(now.texts, one.texts) for one in known[1:]]
    for number, text in enumerate(now.texts):
        older = dict.fromkeys(value for values in before if (value := values[number]) and value != text.value)
        # Another form of a string often says the same, as does the body of a file with no front matter.
        if (key := (text.names, text.value, *older)) not in seen or not text.form:
            yield BaseText(path, number, text, tuple(older), now.is_prose)
        seen.add(key)
