"""What each edit gains on dev, against the text that it adds."""

from collections.abc import Sequence

from climber.review import prose
from climber.review.packets import ReviewPacket, ShownEdit
from climber.util.text import counted

HEADER = ("Edit", "Gain on dev", "Characters", "Characters a point")
NOTE = "A gain on dev is the search's estimate, and no evidence: those same runs chose the edits."
LEFT_OUT = "The search left these out, since they do not pay for their length:"
_MOST_LEFT_OUT = 10


def trade_rows(packet: ReviewPacket) -> list[tuple[str, ...]]:
    """The best trade first. A lone edit that the search did not measure has no row."""
    if not (
        packet.edits[1:] or packet.left_out or any(shown.edit.dev_gain is not None for shown in packet.edits)
    ):
        return []
    return [_row(shown) for shown in _best_first(packet.edits)]


def left_out_lines(packet: ReviewPacket) -> list[str]:
    ranked = _best_first(packet.left_out)
    lines = [
        f"{s.edit.id}: {s.edit.title.rstrip('.')} ({counted(s.characters, 'character')}). "
        f"It was dropped: {s.edit.reason}."
        for s in ranked[:_MOST_LEFT_OUT]
    ]
    rest = ranked[_MOST_LEFT_OUT:]
    return lines + ([f"{len(rest):,} more. See `climber candidates`."] if rest else [])


def _best_first(edits: Sequence[ShownEdit]) -> list[ShownEdit]:
    return sorted(edits, key=lambda s: (s.edit.is_rewrite, -(s.edit.dev_gain or 0) / max(1, s.characters)))


def _row(shown: ShownEdit) -> tuple[str, ...]:
    gain, added = shown.edit.dev_gain or 0, shown.characters
    rate = f"{max(1, added / gain / 100):,.0f}" if gain > 0 and added > 0 else ""
    return shown.edit.id, _gain(shown), f"{added:+,}", rate


def _gain(shown: ShownEdit) -> str:
    edit = shown.edit
    if edit.dev_gain is None or edit.values:  # That of a setting may be a saving, and not a score.
        sides = ("fixed", shown.cases.fixed), ("broke", shown.cases.broken)
        cases = ", ".join(f"{verb} {counted(len(ids), 'case')}" for verb, ids in sides if ids)
        return "no worse, as a rewrite" if edit.is_rewrite else cases or "not measured"
    return f"{prose.points(edit.dev_gain)} points"
