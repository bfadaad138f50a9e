"""The strings and tool definitions that a file holds, and which of them are the same in two versions."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from functools import lru_cache
from pathlib import PurePosixPath

import yaml

from climber.evaluation.backtest.requests import other_code
from climber.evaluation.backtest.requests.data_files import LOADERS, FileContents, FileText, data_contents
from climber.evaluation.backtest.requests.python_code import python_data
from climber.evaluation.backtest.requests.script_code import script_data
from climber.util.scripts import SCRIPT_GRAMMARS

_MIN_SIMILARITY = 0.5  # for a string to count as another one, edited and under a new name


@lru_cache(maxsize=512)
def contents_of(path: str, source: str) -> FileContents:
    """Raises ValueError where code does not parse. Data that does not may be a template, so it is prose."""
    suffix = PurePosixPath(path).suffix.lower()
    if suffix == ".py":
        return data_contents(python_data(source))
    if suffix in SCRIPT_GRAMMARS:
        return data_contents(script_data(suffix, source))
    if suffix in other_code.SUFFIXES:
        return data_contents(other_code.literals(source))
    with suppress(ValueError, yaml.YAMLError, RecursionError):
        if suffix in LOADERS and isinstance(data := LOADERS[suffix](source), dict | list):
            found = data_contents(data)
            return FileContents([*found.texts, FileText((), source, "file")], found.tools)
    is_valid = suffix not in LOADERS
    if suffix in (".json", ".jsonc", ".json5"):  # With comments or trailing commas, it is still JavaScript.
        found = data_contents(script_data(".js", f"({source}\n)"))
        if found.tools or suffix != ".json":
            return FileContents(found.texts, found.tools, is_valid=is_valid)
    head, line, rest = source.replace("\r\n", "\n").partition("\n---\n")
    body = rest if line and head.startswith("---\n") else source  # what follows any front matter
    return FileContents([FileText((), source), FileText((), body, "body")], is_prose=True, is_valid=is_valid)


def counterparts(base: list[FileText], other: list[FileText]) -> list[str | None]:
    """What each of the base's strings is in another version of the file. None where it is gone."""
    found: list[str | None] = [None] * len(base)
    spare = Counter(other)
    for number, text in enumerate(base):
        if spare[text]:
            found[number] = text.value
            spare[text] -= 1
    changed = {number: text for number, text in enumerate(base) if found[number] is None}
    for _, number, text in sorted(_likely_pairs(changed, list(+spare)), reverse=True):
        if found[number] is None and spare[text]:
            found[number] = text.value
            spare[text] -= 1
    return found


def _likely_pairs(old: dict[int, FileText], new: list[FileText]) -> Iterator[tuple[float, int, FileText]]:
    for after in new:
        words = SequenceMatcher(None, [], after.value.split())
        for number, before in ((n, text) for n, text in old.items() if text.form == after.form):
            words.set_seq1(before.value.split())
            if (score := (before.names == after.names) + words.quick_ratio()) >= _MIN_SIMILARITY:
                yield score, number, after
