"""`climber candidates`, `climber status` and `climber review`."""

from dataclasses import asdict

import click
import msgspec

from climber.cli.output import json_option, note, print_json, print_table, say
from climber.cli.upkeep import caught_up, describe_request
from climber.config import load_config
from climber.domain.candidate import Candidate
from climber.errors import SetupError
from climber.review import prose
from climber.review.blocks import Block, Code, Heading, as_plain
from climber.review.layout import describe, describe_packet, lay_out, lay_out_case
from climber.review.packets import build_packet, open_case
from climber.review.queue import Readiness, attention, readiness
from climber.review.revisions import open_offer
from climber.review.state import ReviewState, open_review
from climber.store.journal import is_busy
from climber.sync.pull_requests import open_request
from climber.util.text import one_line


@click.command()
@json_option
def candidates(as_json: bool) -> None:
    """List the edits, winners and evaluated branches, with what became of each."""
    with open_review(caught_up(load_config())) as state:
        found = list(state.candidates.values())
    if as_json:
        print_json({"candidates": [describe(candidate) for candidate in found]})
    elif found:
        rows = [
            (c.id, c.state.replace("_", " "), one_line(c.title, 60), one_line(_why(c), 120), c.branch)
            for c in found
        ]
        print_table(("ID", "State", "Title", "Why", "Branch"), rows)
        if backtested := [c.id for c in found if c.evidence and c.evidence.method == "backtest"]:
            say(f"\n{', '.join(backtested)}: {prose.BACKTEST_MEASURES}")
    else:
        say("There are no candidates yet. `climber nightly` and `climber propose` write them.")


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show what needs a person, and whether a night may run."""
    with open_review(caught_up(load_config())) as state:
        items = attention(state)
        ready = Readiness("must_wait", "A night is running.") if is_busy(state.store) else readiness(state)
    last, looks = state.nights[-1] if state.nights else None, sum(bool(night.look) for night in state.nights)
    if as_json:
        latest = last and {
            name: getattr(last, name) for name in ("number", "started_at", "stop_reason", "winner")
        }
        print_json(
            {
                "attention": [asdict(item) for item in items],
                "nightly": {"state": ready.state, "reason": ready.reason},
                "last_night": latest,
                "holdout_looks": looks,
            }
        )
        return
    blocks: list[Block] = [Heading("Needs a person") if items else "Nothing needs a person."]
    for item in items:
        blocks += [f"{item.id} ({item.kind.replace('_', ' ')}): {item.summary}", Code(item.command)]
    if last:
        ending = last.stop_reason.replace("_", " ") if last.stop_reason else "unfinished"
        blocks.append(
            f"Last night: {last.number}, started {last.started_at:%Y-%m-%d %H:%M %Z} ({ending}). "
            f"Looks at the holdout so far: {looks}."
        )
    blocks.append(
        f"The next night {ready.state.replace('_', ' ').replace('needs', 'needs a')}. {ready.reason}"
    )
    say(as_plain(blocks))


@click.command()
@click.argument("name", metavar="[ID]", required=False)
@click.option("--case", metavar="CASE", help="Show one case's transcripts. A holdout case is retired to dev.")
@click.option(
    "--html", metavar="FILE", type=click.Path(dir_okay=False), help="Write it as one self-contained page."
)
@click.option("--pr", is_flag=True, help="Push its branch, and open a pull request with `gh`.")
@click.option("--traces", is_flag=True, help="Let the pull request quote runs of dev cases.")
@json_option
def review(
    name: str | None, case: str | None, html: str | None, pr: bool, traces: bool, as_json: bool
) -> None:
    """Show a candidate's packet: by default, that of the first one that awaits review."""
    if html is not None and case is not None:
        raise click.UsageError("--html writes a whole packet. Give it without --case.")
    if (pr and (case, html) != (None, None)) or (traces and not pr):
        raise click.UsageError("Give --pr without --case and --html, and --traces only with --pr.")
    with open_review(caught_up(load_config())) as state:
        candidate = state.find(name) if name else _first(state)
        if case is not None:
            _show_case(state, candidate, case, as_json)
            caught_up(state.harness.config)  # Other clones must learn that a holdout case was seen.
            return
        if pr:
            _open_request(state, candidate, traces, as_json)
            return
        packet = build_packet(state, candidate)
        if html is not None:
            from climber.server.packet_page import write_page

            write_page(state, packet, html)
    if as_json:
        print_json(describe_packet(packet))
    elif html is not None:
        say(f"Wrote {candidate.id}'s packet to {html}. It holds transcripts of dev cases.")
    else:
        say(as_plain(lay_out(packet)))


def _first(state: ReviewState) -> Candidate:
    waiting = [*state.in_review(), *(c for c in state.candidates.values() if c.state == "open")]
    latest = state.candidates.get(state.nights[-1].winner or "") if state.nights else None
    waiting += [latest] if latest and latest.is_no_improvement else []
    if not waiting:
        offer = open_offer(state)
        way_on = (
            f"{offer.summary} Use `{offer.command}`." if offer else "Give an id from `climber candidates`."
        )
        raise SetupError(f"No candidate awaits review. {way_on}")
    return waiting[0]


def _open_request(state: ReviewState, candidate: Candidate, traces: bool, as_json: bool) -> None:
    request = open_request(state, candidate, traces=traces)
    if as_json:
        print_json(describe(candidate) | {"pull_request": asdict(request)})
    else:
        say(describe_request(request))


def _show_case(state: ReviewState, candidate: Candidate, case_id: str, as_json: bool) -> None:
    pair, retired = open_case(state, candidate, case_id)
    if retired:
        note(f"{one_line(case_id)} was a holdout case. Now that it has been seen, it is a dev case.")
    if as_json:
        print_json(msgspec.to_builtins(pair) | {"retired": retired})
    else:
        say(as_plain(lay_out_case(pair)))


def _why(candidate: Candidate) -> str:
    if candidate.is_no_improvement:
        return prose.summary(candidate)
    return candidate.reason or (prose.summary(candidate) if candidate.evidence else prose.label(candidate))
