"""Decides whether a run is one that is already known, a longer version of one, or new.

An id such as "1" proves nothing, and many runs have none. So a run is known by a chain of hashes: its ids
and first message, then that with the next step, and so on. One run is an earlier version of another if
its last hash is in the other's chain. Hashes are taken before masking, so they outlast a change to it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec
import xxhash

from climber.domain.run import Run, Step
from climber.store.identities import Identity
from climber.store.scores import alias_of

_SAME_MOMENT = 1.0  # seconds; exports cut times short
_MOST_TRIED = 100  # runs with the same steps, latest first


def fingerprint(data: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def trace_run_id(trace_id: str) -> str:
    return fingerprint(msgspec.json.encode(["trace", trace_id]))


def log_run_id(run: Run) -> str:
    """For a run whose reader knows an id that is unique in the world."""
    return fingerprint(msgspec.json.encode([run.format, run.run_id]))


def chain(run: Run) -> list[int]:
    """Take it before the run is completed, since a later version may fill in another start."""
    if run.run_id:
        return [int(run.run_id, 16)]
    start = run.started_at and int(run.started_at.timestamp())
    ids = [run.source_id, run.agent, run.session_id, run.case_id, start, str(run.metadata.get("trial"))]
    if not any("user" in (step.kind, step.original_kind) for step in run.steps):
        ids.append(run.input)
    mark = xxhash.xxh3_64_intdigest(msgspec.json.encode(ids))
    events, hashed = _events(run.steps, _delegating(run)), xxhash.xxh3_64_intdigest
    marks = [mark := hashed(event.encode(), mark) for event in events]
    for at, event in enumerate(events):
        if not event.startswith("system"):
            return marks[at:]
    return [mark]


def identify(run: Run, marks: list[int], settings: bytes) -> Identity:
    anonymous = not run.run_id and run.source_id is None
    verdict = run.score if run.score is not None else {"pass": 1.0, "fail": 0.0}.get(run.outcome)
    ended = run.ended_at.timestamp() if run.ended_at else None
    telling = [marks[-1], verdict if anonymous else None, ended and int(ended)]
    return Identity(
        run_id=run.run_id or fingerprint(msgspec.json.encode(telling)),
        marks=marks,
        alias=None if run.source_id is None else alias_of(str(run.source_id)),
        anonymous=anonymous,
        verdict=verdict,
        ended=ended,
        fingerprint=fingerprint(settings + _encoded(run)),
    )


def _encoded(run: Run) -> bytes:
    """Steps go as tuples, since the names of their fields would take longer than their values."""
    parts = msgspec.structs.replace(run, steps=[]), list(map(msgspec.structs.astuple, run.steps))
    try:
        return msgspec.msgpack.encode(parts)  # much quicker than JSON, but only for integers up to 64 bits
    except OverflowError:
        return msgspec.json.encode(parts)


class Index:
    """The identities that incoming runs may belong to."""

    def __init__(self, identities: Iterable[Identity]) -> None:
        self._by_id: dict[str, Identity] = {}
        self._by_last: dict[int, list[Identity]] = defaultdict(list)
        self._by_mark: dict[int, Identity] = {}
        # Most runs begin as no other does, so chains wait under their first mark until that is looked for.
        self._waiting: dict[int, list[tuple[Identity, list[int]]]] = defaultdict(list)
        self._released: dict[tuple[int, float], Identity] = {}  # by first mark and time of ending
        for identity in identities:
            self.add(identity)
            if identity.as_released and identity.ended and not identity.anonymous:
                self._released[identity.marks[0], identity.ended] = identity

    def add(self, identity: Identity) -> None:
        """Also call it after an identity has grown."""
        self._by_id[identity.run_id] = identity
        self._waiting[identity.marks[0]].append((identity, identity.marks))

    def find(self, incoming: Identity) -> Identity | None:
        if known := self._by_id.get(incoming.run_id):
            return known
        for identity, marks in self._waiting.pop(incoming.marks[0], ()):
            self._by_last[marks[-1]].append(identity)
            self._by_mark.update(dict.fromkeys(marks, identity))
        if incoming.marks[0] not in self._by_mark:
            return None
        return next((known for known in self._candidates(incoming) if _same_run(known, incoming)), None)

    def find_released(self, incoming: Identity) -> Identity | None:
        """A run of which release 0.1 made other steps, but which has the same ids, beginning and end."""
        known = self._released.get((incoming.marks[0], incoming.ended or 0))
        return known if known and known.as_released else None

    def _candidates(self, incoming: Identity) -> Iterator[Identity]:
        """Runs as long as this one, then a longer one, then ever shorter ones."""
        for mark in reversed(incoming.marks):
            ending_here = self._by_last.get(mark, [])[-_MOST_TRIED:]
            yield from (known for known in reversed(ending_here) if known.marks[-1] == mark)
            if mark == incoming.marks[-1] and mark in self._by_mark:
                yield self._by_mark[mark]


def _same_run(known: Identity, incoming: Identity) -> bool:
    """For two runs of which one begins with the other."""
    short, long = sorted((known, incoming), key=lambda identity: len(identity.marks))
    lead = 0.0 if short.ended is None or long.ended is None else short.ended - long.ended
    if len(short.marks) == len(long.marks):
        differ = (
            short.anonymous and None not in (short.verdict, long.verdict) and short.verdict != long.verdict
        )
        return abs(lead) < _SAME_MOMENT and not differ
    # With no id to go by, a run that was graded or forgotten is over, and a longer one is another.
    over = short.anonymous and (short.verdict is not None or short.forgotten)
    return lead < _SAME_MOMENT and not over


def _delegating(run: Run) -> set[int | None]:
    """The replies that call a sub-agent. A run may stop inside one, and gain their results when resumed."""
    opened = (s.parent for s in run.steps if s.kind == "system") if run.format == "plain" else ()
    return {run.steps[at].parent for at in opened if at is not None and run.steps[at].kind == "tool"}


def _events(steps: list[Step], delegating: set[int | None]) -> list[str]:
    """Steps in the order that a growing log gains them: a turn's results come after all its calls."""
    events: list[str] = []
    results: list[str] = []
    for step in steps:
        kind = step.original_kind or step.kind
        if kind == "tool":
            events.append(f"tool\0{step.name}\0{step.call_id}\0{step.input}")
            if step.output is not None and step.parent not in delegating:
                results.append(f"result\0{step.output}")
        elif kind != "grade":
            if results:
                events += results
                results = []
            events.append(f"{kind}\0{step.output or ''}")
    return events + results
