"""The logbook: what clones tell each other of nights, candidates and decisions.

It holds no text of a trace, a case or an analyst. Each entry only ever moves forward, so two logbooks
merge alike in whichever order.
"""

import re
from collections.abc import Callable, Hashable, Iterable
from datetime import UTC, datetime

import msgspec

from climber.domain.candidate import DECIDED, LIVE, SET_ASIDE, Candidate, Decision
from climber.domain.night import Night, upgraded_night
from climber.errors import ClimberError
from climber.store.sharing import History
from climber.util.text import Json

LogEntry = dict[str, Json]
LogRank = tuple[int | datetime, ...]

_VERSION = 2
# Numbers and flags always travel. Any other field stays behind unless it is named here.
_NIGHT = (
    "kind commit method base_commit base_files agent grader cases started_at ended_at stop_reason model_spend"
)
_NIGHT += " inputs winner setup"
_CANDIDATE = "id kind state commit base_branch base_commit base_files cluster_id fingerprint edits evidence"
_CANDIDATE += " tool also_fixes values cases quoted dev_fixed dev_broken decided_at setup needs"
_STAGES = (*LIVE, *SET_ASIDE, *DECIDED)
_ID, _COMMIT = re.compile(r"[a-z]\d{1,9}"), re.compile(r"[0-9a-f]{40,64}")


class Logbook(msgspec.Struct):
    version: int = _VERSION
    nights: list[LogEntry] = []
    candidates: list[LogEntry] = []
    decisions: list[Decision] = []
    retired: dict[str, datetime] = {}  # hashes of the holdout inputs that a person has opened

    @property
    def commits(self) -> set[str]:
        """Those that another clone may need: to stack, review, land or revert."""
        wanted = (c for c in self.candidates if c["state"] not in SET_ASIDE or c.get("evidence"))
        return {candidate["commit"] for candidate in wanted if candidate.get("commit")}


def encode(book: Logbook) -> bytes:
    return msgspec.json.format(msgspec.json.encode(book, order="deterministic"), indent=1) + b"\n"


def decode(data: bytes, place: str) -> Logbook:
    try:
        if msgspec.json.decode(data, type=LogEntry).get("version") not in range(1, _VERSION + 1):
            raise ClimberError(f"{place} was written by another version of Climber. Upgrade this one.")
        book = msgspec.json.decode(data, type=Logbook)
        book.version, book.nights = _VERSION, [upgraded_night(night) for night in book.nights]
        for candidate in read(book).candidates:
            commits = filter(None, (candidate.commit, candidate.base_commit))
            if not _ID.fullmatch(candidate.id) or not all(map(_COMMIT.fullmatch, commits)):
                raise ValueError("a candidate's id or commit is malformed")
    except (msgspec.DecodeError, ValueError) as error:
        raise ClimberError(f"{place} cannot be read ({error}). Revert the commit that changed it.") from error
    return book


def write(history: History) -> Logbook:
    nights = [
        _entry(night, _NIGHT)
        | {
            "rollouts": history.rollouts.get(night.number, 0),
            "agent_usd": history.agent_usd.get(night.number, 0),
        }
        for night in history.nights
    ]
    candidates = [
        _entry(
            candidate,
            # An edit's branch is named after its title, and only a person's reason is sure to quote nothing.
            _CANDIDATE + " branch" * (candidate.kind != "edit") + " reason" * (candidate.state in DECIDED),
        )
        for candidate in history.candidates
    ]
    return Logbook(_VERSION, nights, candidates, history.decisions, history.retired)


def read(book: Logbook) -> History:
    """A night that another clone left unfinished is never resumed here: its gate would be a free look."""
    nights = [msgspec.convert(entry, Night) for entry in book.nights]
    for night in nights:
        if not night.ended_at:
            night.ended_at, night.stop_reason = night.started_at, "abandoned"
        elif night.stop_reason == "failed":
            night.error = "It failed in another clone, whose log says why."
    return History(
        nights,
        [_candidate(entry) for entry in book.candidates],
        [msgspec.structs.replace(d, decided_at=d.decided_at.astimezone(UTC)) for d in book.decisions],
        {key: when.astimezone(UTC) for key, when in book.retired.items()},
        {entry["number"]: msgspec.convert(entry.get("rollouts"), int) for entry in book.nights},
        {entry["number"]: msgspec.convert(entry.get("agent_usd"), float) for entry in book.nights},
    )


def news(book: Logbook, other: Logbook) -> Logbook:
    """What `other` would learn from `book`."""
    decided = set(map(_decision_key, other.decisions))
    return Logbook(
        _VERSION,
        _ahead(book.nights, other.nights, "number", _night_rank),
        _ahead(book.candidates, other.candidates, "id", _candidate_rank),
        [decision for decision in book.decisions if _decision_key(decision) not in decided],
        {key: when for key, when in book.retired.items() if key not in other.retired},
    )


def merge(book: Logbook, other: Logbook) -> Logbook:
    """They must not clash."""
    added = news(other, book)
    nights = {entry["number"]: entry for entry in (*book.nights, *added.nights)}
    candidates = {entry["id"]: entry for entry in (*book.candidates, *added.candidates)}
    return Logbook(
        _VERSION,
        [nights[number] for number in sorted(nights)],
        sorted(candidates.values(), key=lambda entry: (_number(entry["id"]), entry["id"])),
        sorted([*book.decisions, *added.decisions], key=_decision_key),
        book.retired | added.retired,
    )


def clashes(ours: Logbook, theirs: Logbook) -> tuple[dict[int, int], dict[str, str]]:
    """New numbers for our nights and new ids for our candidates, where theirs have the same ones.

    If one must move, all that they lack move with it, so that the order is kept.
    """
    starts = {night["number"]: night["started_at"] for night in theirs.nights}
    nights = [n["number"] for n in ours.nights if starts.get(n["number"]) != n["started_at"]]
    last = max([0, *starts, *nights])
    numbers = {old: last + n for n, old in enumerate(nights, 1)} if starts.keys() & nights else {}
    marks = {candidate["id"]: _mark(candidate) for candidate in theirs.candidates}
    own = [c["id"] for c in ours.candidates if marks.get(c["id"]) != _mark(c) or c.get("night") in numbers]
    last = max([0, *map(_number, [*marks, *own])])
    ids = {old: f"{old[0]}{last + n}" for n, old in enumerate(own, 1)} if marks.keys() & own else {}
    return numbers, ids


def _entry(item: Night | Candidate, names: str) -> LogEntry:
    fields: LogEntry = msgspec.json.decode(msgspec.json.encode(item))
    wanted = names.split()
    return {
        name: value
        for name, value in fields.items()
        if value not in (None, [], {}) and (name in wanted or isinstance(value, int | float))
    }


def _ahead(
    entries: list[LogEntry], others: Iterable[LogEntry], key: str, rank: Callable[[LogEntry], LogRank]
) -> list[LogEntry]:
    ranks = {other[key]: rank(other) for other in others}
    return [entry for entry in entries if rank(entry) > ranks.get(entry[key], ())]


def _night_rank(night: LogEntry) -> tuple[int, ...]:
    ended = night.get("stop_reason") not in (None, "abandoned")
    return ended, "look" in night, "winner" in night, night["rollouts"]


def _candidate_rank(entry: LogEntry) -> LogRank:
    """A person's word outranks evidence, and evidence all else. What has landed outranks a rejection, and
    the evidence of a later look that of an earlier one."""
    candidate = _candidate(entry)
    looks = candidate.evidence.nights[-1:] if candidate.evidence else []
    latest = max([datetime.min.replace(tzinfo=UTC), *looks])
    return *candidate.standing, candidate.evidence is not None, latest, _STAGES.index(candidate.state)


def _candidate(entry: LogEntry) -> Candidate:
    return msgspec.convert(entry | {"title": "Made in another clone"}, Candidate)


def _decision_key(decision: Decision) -> tuple[datetime, str, str]:
    return decision.decided_at, decision.candidate_id, decision.action


def _mark(candidate: LogEntry) -> Hashable:
    """What tells two candidates with one id apart. An edit's cluster may be merged into another."""
    own = candidate.get("commit") or candidate.get("cluster_id")
    return own, candidate.get("night"), candidate.get("base_commit")


def _number(candidate_id: str) -> int:
    return int(candidate_id[1:])
