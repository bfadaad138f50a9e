"""The rollouts that have been paid for, so that none is paid for twice."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from climber.config import Settings
from climber.domain.case import Case
from climber.domain.messages import to_steps
from climber.domain.night import Night
from climber.domain.rollout import Purpose, Rollout, RolloutKey
from climber.domain.run import Run
from climber.evaluation.executors import BuiltVersion
from climber.evaluation.rollouts.transcripts import as_run
from climber.processes.variables import rollout_masker
from climber.store.journal import Journal
from climber.store.replies import LongReplies
from climber.util.text import digest


@dataclass(frozen=True)
class RolloutRequest:
    version: BuiltVersion
    case: Case
    purpose: Purpose
    seed: int


class RolloutCache:
    def __init__(self, journal: Journal, night: Night, settings: Settings, stored: Iterable[Rollout]) -> None:
        assert settings.grader
        self._journal, self._night, self._grading = journal, night, settings.grader
        self.masker = rollout_masker(settings)
        self._stored = {rollout.key: rollout for rollout in stored}
        self._long_replies = LongReplies(journal.store)
        for rollout in self._stored.values():
            self._long_replies.set_aside(rollout)
        self._taken = set(self._stored)  # keys that have a rollout, or soon will

    def __iter__(self) -> Iterator[Rollout]:
        return iter(list(self._stored.values()))  # Workers may add to it meanwhile.

    def key(self, request: RolloutRequest) -> RolloutKey:
        night = self._night
        return RolloutKey(night.method, request.version.files, night.agent, request.case.key, request.seed)

    def get(self, request: RolloutRequest) -> Rollout | None:
        return self._stored.get(self.key(request))

    def fresh_request(self, version: BuiltVersion, case: Case, purpose: Purpose) -> RolloutRequest:
        """With a seed that these files have not had for this case. It does not depend on their text, so a
        night's own seed repeats the night wherever the agent is installed."""
        seeds = (self._night.seed_for(version.edits, case.id, n) for n in itertools.count())
        requests = (RolloutRequest(version, case, purpose, seed) for seed in seeds)
        request = next(request for request in requests if self.key(request) not in self._taken)
        self._taken.add(self.key(request))
        return request

    def withdraw(self, request: RolloutRequest) -> None:
        self._taken.discard(self.key(request))

    def add(self, rollout: Rollout, case: Case) -> None:
        """It is on disk when this returns."""
        self._journal.add(rollout, self._to_store(rollout, case))
        self._long_replies.set_aside(rollout)
        self._stored[rollout.key] = rollout

    def discard(self, rollout: Rollout) -> None:
        """For this night only. It stays in the store."""
        del self._stored[rollout.key]

    def transcript(self, rollout: Rollout, case: Case) -> Run:
        return as_run(rollout, case, self._grading, self.masker)

    def _to_store(self, rollout: Rollout, case: Case) -> Run:
        return self.transcript(rollout, case)

    def has_passed(self, rollout: Rollout) -> bool:
        return (rollout.score or 0) >= self._grading.pass_score

    def is_current(self, rollout: Rollout, case: Case) -> bool:
        """Whether tonight's grader has had it, with what is expected today."""
        same = (rollout.grader, rollout.expected_key) == (self._night.grader, digest(case.expected))
        return same and (rollout.score is not None or rollout.night == self._night.number)

    def passes(self, cases: dict[str, Case]) -> Iterator[tuple[Case, Rollout]]:
        """Passing runs of these cases, in turns by the tools that they called, so that a few cover many."""
        groups: dict[frozenset[str | None], dict[str, tuple[Case, Rollout]]] = {}
        for rollout in filter(self.has_passed, self):
            case = cases.get(rollout.case_id)
            if case and case.key == rollout.case_key and rollout.reply and not rollout.masked:
                tools = frozenset(s.name for s in to_steps(rollout.reply["messages"]) if s.kind == "tool")
                groups.setdefault(tools, {})[case.id] = case, rollout
        ordered = (groups[tools].values() for tools in sorted(groups, key=len, reverse=True))
        for row in itertools.zip_longest(*ordered):
            yield from filter(None, row)
