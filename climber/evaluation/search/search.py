"""One night's search: what its phases share, and how edits join and leave the stack."""

import copy
from collections.abc import Sequence

from climber.config import GoalSettings
from climber.domain.candidate import DOES_NOT_PAY, Candidate
from climber.domain.night import NightEnding
from climber.domain.rollout import EditSet
from climber.evaluation.search import policy
from climber.evaluation.search.dispatcher import Dispatcher, JobRunner
from climber.evaluation.search.state import SearchState
from climber.evaluation.search.trials import Trials
from climber.evaluation.search.trimmer import Trimmer
from climber.util.text import counted, listed, one_line


class Search:
    """`share` is how much of the runner's allowance the rounds of edits may use."""

    def __init__(
        self,
        state: SearchState,
        runner: JobRunner,
        trials: Trials,
        goal: GoalSettings,
        required: Sequence[str] = (),
        share: float = 1.0,
    ) -> None:
        self.state, self.runner, self.trials, self.goal, self.required = state, runner, trials, goal, required
        self.trimmer = Trimmer(state, runner.workable)
        self.dispatcher = Dispatcher(state, runner, self.trimmer, share, samples_ahead=True)
        self.made_way: list[EditSet] = []  # edits that were dropped for harm, in the hope of better ones

    def after_rounds(self) -> "Search":
        """The same search with all of its allowance, and with nothing run behind its own jobs."""
        later = copy.copy(self)
        later.dispatcher = Dispatcher(self.state, self.runner, self.trimmer, 1.0, samples_ahead=False)
        return later

    @property
    def can_try_more(self) -> bool:
        least = min(policy.MIN_ROLLOUTS_FOR_AN_EDIT, len(self.state.cases), self.dispatcher.ceiling // 5 + 1)
        return self.dispatcher.left > least

    @property
    def limit_reached(self) -> NightEnding | None:
        return None if self.can_try_more else self.runner.tightest_limit

    @property
    def clusters_at_once(self) -> int:
        """One at a time needs the fewest rollouts, since the stack then stays as it is between attempts."""
        if self.state.results.deterministic:
            return max(1, self.dispatcher.left // policy.MIN_ROLLOUTS_FOR_AN_EDIT)
        return self.dispatcher.width // 2 if self.dispatcher.is_wide else 1

    @property
    def reruns_at_once(self) -> int:
        return policy.CLEAR_LEAD + 1 if self.dispatcher.is_wide else 1

    def length(self, edits: EditSet) -> int:
        """The bytes that these edits add to the rest of the stack."""
        stack = self.state.stack
        return self.runner.growth(stack | edits) - self.runner.growth(stack - edits)

    def price(self, edits: EditSet) -> float:
        """The score that these edits must gain to pay for their length."""
        return self._price_of(self.length(edits))

    def saving(self, version: EditSet) -> float:
        """The score that it is worth giving up, to have this shorter version in place of the stack."""
        return self._price_of(self.runner.growth(self.state.stack) - self.runner.growth(version))

    def _price_of(self, length: int) -> float:
        return max(0, length) / self.goal.characters_per_point / 100

    def too_long(self, edits: EditSet, gain: float) -> str:
        length = counted(self.length(edits), "character")
        whose = f"together, {listed(sorted(edits))} have a gain" if len(edits) > 1 else "it has a gain"
        return f"{whose} of about {gain * 100:.1f} points, which {DOES_NOT_PAY} {length}"

    def group(self, edit: str) -> EditSet:
        """A stacked edit, with those that it was kept together with."""
        return frozenset([edit, *self.state.edits[edit].needs]) & self.state.stack

    def can_add(self, edits: EditSet) -> bool:
        version = self.state.stack | edits
        return self.runner.workable(version) == version

    def fitting(self, edits: list[Candidate]) -> EditSet:
        """Those that combine with the stack and with the ones before them."""
        if self.can_add(fitting := frozenset(edit.id for edit in edits)):
            return fitting
        fitting = frozenset()
        for edit in edits:
            if self.can_add(fitting | {edit.id}):
                fitting |= {edit.id}
            else:
                self.runner.move(edit, "superseded", "it conflicts with a better edit")
        return fitting

    def keep(self, edits: list[Candidate], reason: str) -> None:
        fitting = self.fitting(edits)
        obstacle = self.runner.obstacle(self.state.stack | fitting)
        for edit in (edit for edit in edits if edit.id in fitting):
            if obstacle:
                self.runner.move(edit, "superseded", f"together with the edits before it, {obstacle}")
            else:
                self.state.stack |= {edit.id}
                self.runner.move(edit, "stacked", reason)

    def drop(self, edit: str, reason: str, *, alone: bool = False) -> None:
        """Unless `alone`, an edit that works only together with it goes too, and may find another partner."""
        state = self.state
        partners = frozenset() if alone else self.group(edit) - {edit}
        rest = self.runner.workable(state.stack - partners - {edit})
        self.runner.move(state.edits[edit], "dropped", reason)
        for other in (state.edits[other] for other in sorted(state.stack - rest - {edit})):
            other.may_combine = other.id in partners
            if other.may_combine:
                self.runner.move(other, "dropped", f"it works only together with {edit}, which was dropped")
            else:
                self.runner.move(other, "superseded", f"it builds on {edit}, which was dropped")
        state.stack = rest
        state.near = {version for version in state.near if edit not in version}
        self.replace_partner(edit)
        self.report(state.edits[edit], was_kept=True)

    def replace_partner(self, gone: str, *successors: str) -> None:
        """For when an edit has left the stack, and those that it was kept together with stay."""
        for edit in (self.state.edits[edit] for edit in sorted(self.state.stack)):
            if gone in edit.needs:
                edit.needs = sorted({*edit.needs, *successors} - {gone})
                self.runner.move(edit, "stacked", edit.reason or "")

    def report(self, edit: Candidate, *, was_kept: bool = False) -> None:
        may_return = edit.state == "dropped" and edit.may_combine and not was_kept
        fate = "kept" if edit.state == "stacked" else "not kept yet" if may_return else edit.state
        self.runner.note(f"  {edit.id} {fate}: {one_line(edit.title, 60)} ({edit.reason or 'not run'})")
