"""Finds the descriptions and prompts in a harness, and edits them without touching another byte."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path, PurePosixPath

from climber.domain.speakers import function_of
from climber.proposals import syntax
from climber.proposals.builtin.places.json_files import read_json
from climber.proposals.builtin.places.prose_files import prose_places
from climber.proposals.builtin.places.python_files import python_places
from climber.proposals.builtin.places.script_files import script_places
from climber.proposals.builtin.places.templates import inert
from climber.proposals.builtin.places.toml_files import read_toml
from climber.proposals.builtin.places.tree import Place, Rank, Slot, places_in
from climber.proposals.builtin.places.yaml_files import read_yaml
from climber.proposals.guards import frozen, is_editable
from climber.proposals.guards.hunks import is_prose
from climber.proposals.guards.named_strings import named_strings
from climber.proposals.guards.paths import editable_names
from climber.proposals.guards.quotes import phrase, unescaped, words
from climber.util.encoding import DecodedFile, decode
from climber.util.scripts import SCRIPT_GRAMMARS

MAX_FILE_BYTES = 1_000_000

_DATA = {
    ".json": read_json,
    ".jsonc": read_json,
    ".jsonl": read_json,
    ".yaml": read_yaml,
    ".yml": read_yaml,
    ".toml": read_toml,
}
_NOT_PROMPTS = re.compile(
    r"readme|license|licence|changelog|notice|requirements.*|constraints|\..*", re.IGNORECASE
)


@dataclass(frozen=True)
class Document:
    path: str
    data: bytes
    saved: DecodedFile
    words: str
    places: dict[str | None, list[Place]]  # by the key of their name

    def edited(self, place: Place, sentence: str, old: str = "") -> bytes | None:
        """The file with a sentence added, or put in the place of `old`. With no sentence, the line `old` is
        removed. None where that would break the file."""
        slot, text = place.slot, self.saved.text
        if not old:
            space = " " if slot.text.strip() and not slot.own_line else ""
            if space and slot.text.rstrip()[-1].isalnum() and sentence[0].isupper():
                space = ". "
            start, end, new = slot.at, slot.at + slot.replaces, slot.write(space + inert(sentence, slot))
        elif sentence:
            old, new = _written(slot, old), _written(slot, inert(sentence, slot))
            start = text.rfind(old, 0, slot.at)
            end = start + len(old)
        else:
            (start, end), new = _line(text, slot, old), ""
        if start < 0:
            return None
        edited = text[:start] + new + text[end:]
        data = self.saved.encode(edited)
        sound = frozen.is_intact(text, edited) and not syntax.new_problem(self.path, self.data, data)
        return data if sound else None


class EditableFiles:
    def __init__(
        self,
        folder: Path,
        files: list[str],
        editable: list[str],
        shown: Collection[str] = (),
        *,
        sub_agent: str | None = None,
    ) -> None:
        """`shown` are the system prompts that the agent was seen to have.

        If that agent is a `sub_agent`, any other prompt is another agent's.
        """
        self._sub_agent = sub_agent
        self._documents, self._shown = list(_documents(folder, files, editable)), shown

    def places(self, name: str | None, parameter: str | None = None) -> list[tuple[Document, Place]]:
        """Where this tool, parameter or label is described, or with None the prompts; the likeliest first."""
        if name is None:
            return self._prompts
        found = next(filter(None, (self._ranked(key, name, parameter) for key in _keys(name))), [])
        # Two agents may each have a tool of this name.
        home = self._sub_agent.split("/") if self._sub_agent else []
        return [pair for pair in found if PurePosixPath(pair[0].path).parent.name in home] or found

    @cached_property
    def _prompts(self) -> list[tuple[Document, Place]]:
        if function := function_of(self._sub_agent):  # Its docstring is its prompt.
            return self._ranked(_key(function), function, None)
        found, shown = (
            self._ranked(None, None, None),
            frozenset[tuple[str, str]]().union(*map(_pairs, self._shown)),
        )
        if same := [pair for pair in found if pair[1].slot.text.strip() in self._shown]:
            return same[:1]
        shared = [len(_pairs(place.slot.text) & shown) for _, place in found] if shown else []
        # A template has parts that were left out, and a prompt may be put together from several texts.
        overlaps = [
            (count / len(_pairs(pair[1].slot.text) | shown), pair)
            for count, pair in zip(shared, found, strict=False)
            if 2 * count > min(len(_pairs(pair[1].slot.text)), len(shown))
        ]
        if overlaps:
            return [max(overlaps, key=lambda overlap: overlap[0])[1]]
        return [pair for pair in found if pair[1].rank != Rank.UNNAMED and not self._sub_agent]

    def _ranked(
        self, key: str | None, name: str | None, parameter: str | None
    ) -> list[tuple[Document, Place]]:
        found = [
            (document, place)
            for document in self._documents
            for place in document.places.get(key, [])
            if place.parameter == parameter
        ]
        # Of equals, one with the very name, and then the longest text, is the one in use.
        return sorted(found, key=lambda pair: (pair[1].rank, pair[1].name != name, -len(pair[1].slot.text)))

    def names(self) -> set[str]:
        places = (
            place for document in self._documents for group in document.places.values() for place in group
        )
        return {place.name for place in places if place.name}

    def says(self, words: str) -> bool:
        return any(words in document.words for document in self._documents)


def _documents(folder: Path, files: list[str], editable: list[str]) -> Iterator[Document]:
    for name in files:
        file = folder / name
        if file.is_symlink() or not file.is_file() or file.stat().st_size > MAX_FILE_BYTES:
            continue
        data = file.read_bytes()
        if is_editable(name, editable, data) and (document := _read(name, data)):
            names = editable_names(name, editable)
            yield _within(document, names) if names else document


def _within(document: Document, names: list[str]) -> Document:
    """With only the places in these strings. One that describes nothing is taken for a prompt."""
    strings = named_strings(document.path, document.saved.text, names)
    places = {
        key: [place for place in group if any(s.start < place.slot.at < s.end for s in strings)]
        for key, group in document.places.items()
    }
    described = {place.slot.at for key, group in places.items() if key for place in group}
    prompts = (place for place in places.get(None, []) if place.slot.at not in described)
    places[None] = [replace(place, rank=min(place.rank, Rank.POSSIBLE)) for place in prompts]
    return replace(document, places=places)


@lru_cache(maxsize=256)  # a round asks about many clusters, and the files stay the same
def _read(path: str, data: bytes) -> Document | None:
    saved = decode(data)
    if saved is None:
        return None
    places: dict[str | None, list[Place]] = {}
    try:
        for place in _places(path, saved.text):
            places.setdefault(place.name and _key(place.name), []).append(place)
    except (ValueError, RecursionError):
        return None
    return Document(path, data, saved, phrase(unescaped(saved.text)) + phrase(saved.text), places)


def _places(path: str, text: str) -> Iterable[Place]:
    file = PurePosixPath(path)
    suffix, stem = file.suffix.lower(), file.name.partition(".")[0]
    if suffix in _DATA:
        return places_in(_DATA[suffix](text), stem)
    if suffix == ".py":
        return python_places(text)
    if suffix in SCRIPT_GRAMMARS:
        return script_places(text, suffix, stem)
    if is_prose(path) and stem and not _NOT_PROMPTS.fullmatch(stem) and not text.startswith("#!"):
        return prose_places(text, stem, str(file.parent))
    return []


def _key(name: str) -> str:
    """`getOrder`, `get_order` and "Get order" are one name."""
    return re.sub(r"[\W_]", "", name.casefold()) or name


def _keys(name: str) -> Iterator[str]:
    yield _key(name)
    yield _key(re.split(r"__|[./:]", name)[-1])  # without its server or namespace
    yield _key(name) + "tool"


@lru_cache(maxsize=1024)
def _pairs(text: str) -> frozenset[tuple[str, str]]:
    return frozenset(pairwise(words(text)))


def _written(slot: Slot, text: str) -> str:
    """As the file has it, without the line break or bullet that would come with a new sentence."""
    head, _, tail = slot.write("0").rpartition("0")
    return slot.write(text).removeprefix(head).removesuffix(tail)


def _line(text: str, slot: Slot, line: str) -> tuple[int, int]:
    """Where a whole line is, with its line break, which may be an escape. Negative unless there is one."""
    forms = "|".join(map(re.escape, {line, _written(slot, line)}))
    found = list(re.finditer(rf"(?:^|(?<=\\n))[ \t]*(?:{forms})[ \t]*(?:\r?\n|\\n|\Z)", text, re.MULTILINE))
    return found[0].span() if len(found) == 1 and found[0].start() < slot.at else (-1, -1)
