"""What an ingest did."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Remark(NamedTuple):
    """Something said of a file, or of one of its lines."""

    file: str
    line: int | None
    cause: str

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.cause.rstrip('.')}."


@dataclass
class IngestReport:
    new_runs: int = 0
    known_runs: int = 0  # in the store before, whether their file was read again or skipped
    updated_runs: int = 0  # known runs that grew, or got another outcome
    forgotten_runs: int = 0  # left out, because `forget` removed them
    rejected: int = 0
    rejections: list[Remark] = field(default_factory=list)  # the first of them, from each file
    passed_over: list[Remark] = field(default_factory=list)  # files that gave nothing, and why
    unfinished: list[Remark] = field(default_factory=list)  # last lines that are still being written
    files_read: int = 0
    files_unchanged: int = 0
    scores: int = 0  # ratings read apart from their runs
    waiting_scores: int = 0  # all in the store whose runs have not come
    formats: dict[str, int] = field(default_factory=dict)  # the new runs, by format
    outcomes: dict[str, int] = field(default_factory=dict)  # and by outcome
    unnamed: dict[str, int] = field(default_factory=dict)  # runs that took their agent's name from a file's
    warnings: list[str] = field(default_factory=list)
