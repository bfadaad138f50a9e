"""Titles by which the runs of one list can be told apart."""

from collections import defaultdict
from collections.abc import Sequence
from os.path import commonprefix

from climber.store.pages import PageRow
from climber.util.text import one_line

_SHOWN, _ALIKE, _LEAD = 130, 70, 30  # characters: of a title, that make two look alike, and before a gap


def add_titles(rows: Sequence[PageRow]) -> None:
    """Sets `title`, from the input, and `tag`: its case or id, whichever no row with that title shares."""
    texts = [" ".join((row["input"] or "").split()) for row in rows]
    alike = defaultdict(list)
    for row, text in zip(rows, texts, strict=True):
        row["title"] = one_line(_telling_part(text, texts), _SHOWN) or "No input"
        alike[row["title"]].append(row)
    for group in alike.values():
        name = next(name for name in ("case_id", "source_id", "run_id") if _differ(group, name))
        for row in group:
            row["tag"] = _tag(row, name)


def _telling_part(text: str, texts: Sequence[str]) -> str:
    """Inputs that fill one template are shown from where they first differ."""
    shared = commonprefix([other for other in texts if other[:_ALIKE] == text[:_ALIKE]])  # noqa: RUF071
    if len(shared) < _ALIKE or len(shared) == len(text):
        return text
    return f"{text[:_LEAD].rstrip()} … {text[shared.rfind(' ', len(shared) - _LEAD) + 1 or len(shared) :]}"


def _tag(row: PageRow, name: str) -> str:
    return ("case " if name == "case_id" else "") + one_line(row[name] or "", 48)


def _differ(rows: Sequence[PageRow], name: str) -> bool:
    return name == "run_id" or len({_tag(row, name) for row in rows if row[name]}) == len(rows)
