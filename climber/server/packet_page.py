"""A packet as a page: on the site, or in one file that needs nothing else."""

import base64
import hashlib
from datetime import UTC, datetime
from pathlib import Path

from markupsafe import Markup

from climber.errors import SetupError
from climber.repo.diff_lines import parse_diff
from climber.review import consequences, trade
from climber.review.decisions import doubt_about
from climber.review.layout import faults, price
from climber.review.packets import ReviewPacket
from climber.review.state import ReviewState
from climber.server.rendering import asset, render
from climber.server.transcripts import compare


def packet_context(review: ReviewState, packet: ReviewPacket) -> dict[str, object]:
    candidate = packet.candidate
    with review.store.read() as connection:
        compared = compare(connection, [*packet.fixed, *packet.broken])
    return {
        "packet": packet,
        "candidate": candidate,
        "evidence": candidate.evidence,
        "files": parse_diff(packet.diff),
        "edit_files": {shown.edit.id: parse_diff(shown.diff) for shown in packet.edits},
        "fixed": compared[: len(packet.fixed)],
        "broken": compared[len(packet.fixed) :],
        "trade": trade,
        "faults": faults(packet),
        "price": price(packet),
        "doubt": doubt_about(review, candidate),
        "has_moved": review.has_moved(candidate),
        "wholes": [whole for whole in review.candidates.values() if candidate.id in whole.edits],
        "offer_id": packet.offer and packet.offer.winner_id,
        "rejection": consequences.of_rejection(review, candidate),
        "revision_cost": consequences.of_revision(review, candidate),
    }


def write_page(review: ReviewState, packet: ReviewPacket, file: str) -> None:
    style = asset("style.css") + asset("review.css")
    style_hash = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    context = packet_context(review, packet)
    context |= {"project": review.harness.config.root.name, "written_at": datetime.now(UTC)}
    page = render(
        "candidate.html", **context, refusal=None, job=None, style=Markup(style), style_hash=style_hash
    )
    try:
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text(page, encoding="utf-8")
    except OSError as error:
        raise SetupError(
            f"{file} cannot be written: {error.strerror}. Give another file to --html."
        ) from error
