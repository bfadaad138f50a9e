"""Candidates as pull requests, through GitHub's `gh`."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal

from climber.domain.candidate import LIVE, VETOED, Candidate, Decision
from climber.errors import ClimberError, SetupError
from climber.repo import HarnessRepo
from climber.review import prose
from climber.review.blocks import Block, Code, as_markdown
from climber.review.layout import lay_out
from climber.review.packets import ReviewPacket, build_packet
from climber.review.promotions import supersede_vetoed
from climber.review.state import ReviewState
from climber.store.candidates import BRANCH_PREFIX, CandidateStore
from climber.sync.logbook_branch import remote_of
from climber.util.text import Json, one_line

_BODY = 60_000  # bytes; GitHub takes 65,536 characters
_TIMEOUT = 120  # seconds
_FIELDS = "url,state,closedAt,comments,isCrossRepository,headRefName,headRefOid"
_TRUSTED = ("OWNER", "MEMBER", "COLLABORATOR")
_HOSTED = re.compile(r"(?:\w+://(?:[^/]*@)?|[^/@:]+@)([^/:]+)(?::\d+/|[:/])([^/]+/[^/]+?)(?:\.git)?/?")


@dataclass(frozen=True)
class PullRequest:
    candidate: str
    url: str
    action: Literal["opened", "already_open", "rejected", "closed"]


def open_request(review: ReviewState, candidate: Candidate, *, traces: bool = False) -> PullRequest:
    """Pushes the candidate's commit and opens a request, unless one is open. All but wins are drafts."""
    if not (candidate.branch and candidate.commit):
        raise SetupError(f"{candidate.id} has no branch to push. It is {prose.state(candidate)}.")
    if veto := review.veto(candidate):
        raise SetupError(veto)
    if candidate.state not in LIVE:
        raise SetupError(f"{candidate.id} needs no pull request: it is {prose.state(candidate)}.")
    if review.has_moved(candidate):
        raise ClimberError(
            f"{candidate.id} is stale: {review.staleness(candidate)}. Evaluate the branch as it is now: "
            f"`climber evaluate {candidate.id}`."
        )
    harness, packet = review.harness, build_packet(review, candidate, public=True)
    remote_of(harness).push({f"refs/heads/{candidate.branch}": candidate.commit})
    body = _body(packet, traces)
    if found := _requests(harness, "--head", candidate.branch, "--state", "open"):
        _gh(harness, "edit", found[0]["url"], "--body-file", "-", stdin=body)
        return PullRequest(candidate.id, found[0]["url"], "already_open")
    flags = ["--head", candidate.branch, "--base", candidate.base_branch, "--body-file", "-"]
    flags += ["--title", one_line(f"{candidate.id}: {candidate.title} ({prose.label(candidate)})", 200)]
    flags += [] if review.accepts(candidate) else ["--draft"]
    return PullRequest(candidate.id, _gh(harness, "create", *flags, stdin=body).strip(), "opened")


def sync_requests(review: ReviewState, candidates: CandidateStore) -> Iterator[PullRequest]:
    """Brings winners and their requests into agreement, in both directions."""
    review, harness = replace(review, candidates=candidates.by_id), review.harness
    waiting = {c.branch: c for c in review.candidates.values() if c.branch and c.state == "in_review"}
    requests = {branch: _requests_for(harness, candidate) for branch, candidate in waiting.items()}
    for branch, found in requests.items():
        if found and all(request["state"] == "CLOSED" for request in found):
            candidates.record(_rejection(waiting[branch], found[0]))
            yield PullRequest(waiting[branch].id, found[0]["url"], "rejected")
    supersede_vetoed(harness.repository, candidates)
    for candidate in (candidate for candidate in waiting.values() if candidate.state == "in_review"):
        found = requests[str(candidate.branch)]
        if still := [request for request in found if request["state"] == "OPEN"]:
            yield PullRequest(candidate.id, still[0]["url"], "already_open")
        elif not found and candidate.kind == "winner" and _is_worth_opening(review, candidate):
            yield open_request(review, candidate)
    offered = (c for c in review.candidates.values() if c.evidence or c.kind == "edit")
    ours = {c.branch: c for c in offered if (c.branch or "").startswith(BRANCH_PREFIX)}
    dead = {
        branch: c for branch, c in ours.items() if c.state in ("superseded", *VETOED) or c.is_no_improvement
    }
    for request in _requests(harness, "--state", "open", "--limit", "200") if dead else []:
        gone = dead.get(request["headRefName"])
        if gone and request["headRefOid"] == gone.commit and (gone.kind == "winner" or review.veto(gone)):
            comment = as_markdown([f"{gone.id} is {prose.state(gone)}."])
            _gh(harness, "close", request["url"], "--comment", comment)
            yield PullRequest(gone.id, request["url"], "closed")


def _requests_for(harness: HarnessRepo, candidate: Candidate) -> list[dict[str, Json]]:
    """Less those that were closed before a person reopened the candidate."""
    since = candidate.decided_at
    return [
        request
        for request in _requests(harness, "--head", str(candidate.branch), "--state", "all")
        if not (
            since and request["state"] == "CLOSED" and datetime.fromisoformat(request["closedAt"]) < since
        )
    ]


def _is_worth_opening(review: ReviewState, winner: Candidate) -> bool:
    if winner.landings:  # It was rolled back and reopened. The base has its commits, so a host would refuse.
        return False
    return bool(winner.evidence and winner.evidence.verdict != "worse" and not review.staleness(winner))


def _rejection(candidate: Candidate, request: dict[str, Json]) -> Decision:
    """Anyone may comment, and analysts read the reason, so only the repository's own people are quoted."""
    said = [comment for comment in request["comments"] if comment.get("authorAssociation") in _TRUSTED]
    last = f" The last comment: {one_line(said[-1]['body'], 1000)}" if said else ""
    when = datetime.fromisoformat(request["closedAt"]).astimezone(UTC)
    reason = f"Its pull request was closed without a merge.{last}"
    return Decision(candidate.id, "reject", request["url"], when, reason, commit=candidate.commit)


def _body(packet: ReviewPacket, traces: bool) -> str:
    ending = (
        "Merging this, squashed or not, is recorded as the approval. If it is closed, "
        "`climber sync --pr` records that as a rejection. Where nights are shared through git, the commands "
        "above work in any clone after `climber sync`.\n"
    )
    blocks: list[Block] = list(lay_out(packet, traces=traces))[1:]  # The heading is its title.
    if len(as_markdown(blocks).encode()) > _BODY:
        long = "The diff is too long to repeat here. See the files changed."
        blocks = [long if block == Code(packet.diff, "diff") else block for block in blocks]
    if len(as_markdown(blocks).encode()) > _BODY:
        blocks = [block for block in blocks if not (isinstance(block, Code) and block.language == "diff")]
    while len(as_markdown(blocks).encode()) > _BODY:
        blocks.pop()
    return f"{as_markdown(blocks)}\n{ending}"


def _requests(harness: HarnessRepo, *flags: str) -> list[dict[str, Json]]:
    """The newest first. A fork's branch may have the same name as ours, and is left out."""
    listed = json.loads(_gh(harness, "list", *flags, "--json", _FIELDS))
    return [request for request in listed if not request["isCrossRepository"]]


def hosted_at(url: str) -> str | None:
    """A remote's HOST/OWNER/REPO. None for a folder, or an alias of ssh's, which gh resolves itself."""
    match = _HOSTED.fullmatch(url)
    return f"{match[1]}/{match[2]}" if match and re.search(r"\.[a-z]+$", match[1]) else None


def _gh(harness: HarnessRepo, action: str, *args: str, stdin: str = "") -> str:
    # Left to itself, gh prefers a remote named "upstream" to the one that was pushed to.
    place = hosted_at(remote_of(harness).url)
    try:
        done = subprocess.run(
            ["gh", "pr", action, *args],
            cwd=harness.config.root,
            env=({"GH_REPO": place} if place else {}) | dict(os.environ) | {"GH_PROMPT_DISABLED": "1"},
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT,
        )
    except FileNotFoundError as error:
        raise SetupError(
            "Pull requests need GitHub's `gh`, which is not on PATH. Install it, and run `gh auth login`."
        ) from error
    except subprocess.TimeoutExpired as error:
        raise ClimberError(f"`gh pr {action}` gave no answer in {_TIMEOUT} s. Try again.") from error
    if done.returncode:
        raise ClimberError(f"`gh pr {action}` failed: {one_line(done.stderr, 400)}")
    return done.stdout
