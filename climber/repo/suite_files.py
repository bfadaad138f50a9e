"""Which files belong to the suite of [evals], as its last listing found."""

import json
import posixpath
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from climber.config import Config
from climber.util.atomic import replacing
from climber.util.globs import covers


@dataclass(frozen=True)
class SuiteFiles:
    """Every version runs with the base's copy of `own`. Those that only `quote` cases are the agent's."""

    own: frozenset[str] = frozenset()  # files and folders
    quote: frozenset[str] = frozenset()
    patterns: tuple[str, ...] = ()

    @classmethod
    def load(cls, config: Config) -> "SuiteFiles":
        if not (evals := config.settings.evals):
            return cls()
        saved = json.loads(_path(config).read_text("utf-8")) if _path(config).is_file() else {}
        named = {posixpath.normpath(path) for path in evals.files if posixpath.splitext(path)[1]}
        patterns = (*config.settings.harness.hidden, *(["**/conftest.py"] if evals.pytest else []))
        return cls(frozenset({*named, *saved.get("own", [])}), frozenset(saved.get("quote", [])), patterns)

    def save(self, config: Config) -> None:
        with replacing(_path(config)) as draft:
            draft.write_text(json.dumps({"own": sorted(self.own), "quote": sorted(self.quote)}), "utf-8")

    def owns(self, path: str) -> bool:
        if not (self.own or self.patterns):
            return False
        folders = map(str, PurePosixPath(path).parents)
        return path in self.own or not self.own.isdisjoint(folders) or covers(path, self.patterns)

    def withholds(self, path: str) -> bool:
        return path in self.quote or self.owns(path)


def _path(config: Config) -> Path:
    return config.cases_path.with_name("evals-files.json")
