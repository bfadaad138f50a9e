"""Stops a night that is paying for nothing, and takes back the scores that the trouble caused."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime

from msgspec.structs import replace

from climber.domain.case import Case, Split
from climber.domain.night import Night
from climber.domain.rollout import Rollout
from climber.errors import OutageError, SetupError
from climber.evaluation.executors import BuiltVersion
from climber.evaluation.rollouts.cache import RolloutCache, RolloutRequest
from climber.evaluation.rollouts.streaks import FailureStreak, failure_of
from climber.util.text import counted, one_line

MOST_UNSCORED = 5  # among the latest `_WINDOW` rollouts. Retries have failed for each, so half is no blip
_WINDOW = 10
_CRASHES_AT_START = 10  # of the base, with never a reply: the agent cannot run here at all
_ENOUGH_ALIKE = 10  # cases, for one reply to all of them to be a fault and not a poor agent
_AGAIN = "None was counted as a failure, and finished rollouts are kept. Run again when that is mended."
_COPY = (
    "It runs in a copy of the committed files: check its keys, list anything else that it needs under "
    "[harness] untracked, and try it with `climber doctor`."
)

# Runs one more rollout at once. None where the budget does not allow that.
Probe = Callable[[RolloutRequest], Rollout | None]


class OutageMonitor:
    """`earlier` are the base's rollouts of other nights."""

    def __init__(
        self,
        cache: RolloutCache,
        night: Night,
        base: BuiltVersion,
        cases: Iterable[Case],
        earlier: Sequence[Rollout],
    ) -> None:
        self._cache, self._night, self._base = cache, night, base
        self._cases = {case.key: case for case in cases}
        self._recent: deque[Rollout] = deque(maxlen=_WINDOW)
        self._streak = FailureStreak(base.files, [*earlier, *(r for r in cache if r.night == night.number)])
        # All of tonight's rollouts while they are all crashes, and None once the agent has worked.
        self._crashes: list[Rollout] | None = None if any(r.reply for r in cache) else []
        self._affected: Sequence[Rollout] = []  # by the trouble that stopped the night

    def add_cases(self, cases: Iterable[Case]) -> None:
        self._cases |= {case.key: case for case in cases}

    @property
    def began(self) -> datetime | None:
        """When the trouble that stopped the night first showed, if there was any."""
        return min((rollout.ended_at for rollout in self._affected), default=None)

    def observe(self, request: RolloutRequest, rollout: Rollout, probe: Probe) -> None:
        if rollout.is_skipped:
            return
        self._recent.append(rollout)
        if rollout.score is not None:
            self._check_start(rollout)
            self._streak.add(rollout)
            if self._streak.length >= (self._streak.needed or math.inf):
                self._check_streak(request.case.split, probe)
        if len(self._unscored) >= MOST_UNSCORED and not self._is_candidates_fault(request.case.split, probe):
            raise self._too_many()

    def check_latest(self, probe: Probe) -> None:
        """For a pause in the search, which may run nothing more: follows up trouble that has only begun."""
        if self._streak.is_new:
            self._check_streak("dev", probe)
        if (first := next(iter(self._cache), None)) and all(rollout.is_skipped for rollout in self._cache):
            raise nothing_ran(first.error)
        if not self._recent or self._recent[-1].score is not None:
            return
        if all(rollout.score is None for rollout in self._cache):
            raise self._too_many()
        for case in itertools.cycle(self._usable(self._streak.answered(), "dev")):
            if not (again := probe(self._cache.fresh_request(self._base, case, "control"))):
                return
            self._recent.append(again)
            if again.score is not None:
                return
            if len(self._unscored) >= MOST_UNSCORED:
                raise self._too_many()

    def require_a_working_side(self, pairs: Sequence[tuple[Rollout, Rollout]]) -> None:
        """Two sides that both cannot run would look equally good."""
        base, both = [pair[0] for pair in pairs], [rollout for pair in pairs for rollout in pair]
        if not pairs or any(rollout.score != 0 for rollout in both):
            return
        # A search has seen the agent work, and would have stopped at a streak.
        is_alike = len({r.case_id for r in base}) >= _ENOUGH_ALIKE and not self._night.searches
        if all(rollout.fault for rollout in base) or (is_alike and len(set(map(failure_of, base))) == 1):
            self._affected = both
            raise OutageError(
                f"Neither side passed a case, and the base failed them all alike ({_cause(base[0])}), so "
                f"there is no verdict. {_COPY}"
            )

    def withdraw_scores(self) -> None:
        """Leaves unscored what the trouble failed, including rollouts that ended after it was noticed."""
        failures, began = set(map(failure_of, self._affected)) - {None}, self.began
        for rollout in self._cache:
            if began and rollout.ended_at >= began and failure_of(rollout) in failures:
                unscored = replace(rollout, score=None, feedback="", error=_cause(rollout), fault=None)
                unscored.reply = unscored.output_key = unscored.output_shape = None
                self._cache.add(unscored, self._cases[rollout.case_key])

    def _on_base(self, rollout: Rollout) -> bool:
        return rollout.files == self._base.files

    def _check_start(self, rollout: Rollout) -> None:
        if self._crashes is None or rollout.fault != "crash":
            self._crashes = None
            return
        self._crashes.append(rollout)
        if sum(map(self._on_base, self._crashes)) == _CRASHES_AT_START:
            self._affected = self._crashes
            raise (SetupError if self._night.searches else OutageError)(
                f"The agent crashed on each of its first {_CRASHES_AT_START} cases ({rollout.feedback}). "
                + _COPY
            )

    def _check_streak(self, split: Split, probe: Probe) -> None:
        """Tells an outage from a bad candidate, by running the base on cases that it used to manage."""
        streak = self._streak
        if not ((needed := streak.needed) and (cases := self._usable(streak.worked_before(), split))):
            return
        for case in itertools.islice(itertools.cycle(cases), needed):
            again = probe(self._cache.fresh_request(self._base, case, "control"))
            if again is None or failure_of(again) != streak.failure:
                streak.blame_candidates()
                return
            streak.rollouts.append(again)
        self._affected = streak.rollouts
        raise OutageError(
            f"The base now fails on cases that it used to run, so the night stopped. The last "
            f"{counted(len(streak.rollouts), 'rollout')} all ended alike ({_cause(streak.rollouts[-1])}). "
            + _AGAIN
        )

    def _is_candidates_fault(self, split: Split, probe: Probe) -> bool:
        """Whether the base is still being scored, so that it is no outage."""
        if on_base := list(filter(self._on_base, self._recent)):
            lost = sum(recent.score is None for recent in on_base)
            return lost < len(on_base) and 2 * lost < len(self._unscored)
        cases = self._usable(self._streak.answered(), split)
        again = probe(self._cache.fresh_request(self._base, cases[0], "control")) if cases else None
        if works := again is not None and again.score is not None:
            self._recent.clear()
        return works

    def _usable(self, keys: Iterable[str], split: Split) -> list[Case]:
        """Holdout cases are run only while the gate is running them anyway."""
        return [case for key in keys if (case := self._cases.get(key)) and case.split in ("dev", split)]

    @property
    def _unscored(self) -> list[Rollout]:
        return [recent for recent in self._recent if recent.score is None]

    def _too_many(self) -> OutageError:
        self._affected = self._unscored
        return OutageError(
            "Too many rollouts could not be scored, so the night stopped. The last: "
            f"{str(self._affected[-1].error).removesuffix('.')}. {_AGAIN}"
        )


def nothing_ran(error: str | None) -> SetupError:
    return SetupError(
        f"No test ran: each time, {error}. Set any key that the tests ask for, or list its file under "
        "[harness] untracked."
    )


def _cause(rollout: Rollout) -> str:
    return f"it answered: {one_line(rollout.reply['output'], 300)}" if rollout.reply else rollout.feedback
