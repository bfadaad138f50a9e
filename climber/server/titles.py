"""Titles by which the runs of one list can be told apart."""

from collections import defaultdict
from collections.abc import Sequence
from os.path import commonprefix

from climber.store.pages import PageRow
from climber.util.text import one_line

_SHOWN, _ALIKE, _LEAD = 130, 70, 30  # characters: of a title, that make two look alike, and before a gap


def add_titles(rows: Sequence[PageRow]) -> None:
    """Sets `title`, from the input, and `tag`: the case and, unless that is enough, an id."""
    texts = [" ".join((row["input"] or "").split()) for row in rows]
    alike = defaultdict(list)
    for row, text in zip(rows, texts, strict=True):
        row["title"] = one_line(_telling_part(text, texts), _SHOWN) or "No input"
        row["tag"] = f"case {one_line(row['case_id'], _ALIKE + _LEAD)}" if row["case_id"] else ""
        alike[row["title"], row["tag"]].append(row)
    for group in alike.values():
        own_ids = {row["source_id"] for row in group if 0 < len(row["source_id"] or "") <= _LEAD}
        name = "source_id" if len(own_ids) == len(group) else "run_id"
        for row in group if group[1:] or not group[0]["tag"] else ():
            row["tag"] = " · ".join(filter(None, [row["tag"], one_line(row[name])]))


def _telling_part(text: str, texts: Sequence[str]) -> str:
    """Inputs that fill one template are shown from where they first differ."""
    shared = commonprefix([other for other in texts if other[:_ALIKE] == text[:_ALIKE]])  # noqa: RUF071
    if len(shared) < _ALIKE or len(shared) == len(text):
        return text
    lead, start = text[:_LEAD].rsplit(" ", 1)[0], shared.rfind(" ", len(shared) - _LEAD) + 1 or len(shared)
    return f"{lead} … {text[start:]}"
