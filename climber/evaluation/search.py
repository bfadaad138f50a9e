"""The schedule: sample, screen, stack and trim. It decides what to run, and leaves running to a `Field`."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from climber.candidates import Candidate, Target
from climber.config import GoalSettings
from climber.evaluation import batch, limits, tuning
from climber.evaluation.board import Board, Problem
from climber.evaluation.ledger import BASE, REPEATS_TO_TRUST, Job, Version
from climber.evaluation.screen import screen
from climber.evaluation.trials import SettingTrials, Trials
from climber.evaluation.trim import Trimmer
from climber.evaluation.waves import Field, Waves
from climber.findings import Cluster
from climber.text import Json, counted, one_line

_FIRST_SAMPLE, _LATER_SAMPLE = 0.15, 0.05  # shares of the search's budget
_SMALLEST_SAMPLE = 16
_PASSES = 4  # over the dev cases. A budget with that many shows the first edits every failure
_KEPT_FOR_HARM = 0.2  # a new edit is worth less than nothing if there is no budget left to check it
_MOST_KEPT_FOR_HARM = 100
_ROLLOUTS_AN_EDIT = 4
_REPEATS_AT_ONCE = 24
_SCREENABLE = 10  # unquoted cases that an edit needs, if it teaches by example, to be screened alone
_COMBINABLE = 8  # edits among which the sampler can learn anything
_COMBINATIONS = 3
_LAST_EDIT = 12  # rollouts, below which no edit is tried
_ON_BASE = 2  # cases of a cluster that are run on the base, unless it is known to be the base's own
_RECURRED, _CLEARED = 2, 4  # either is enough to know of a symptom
_AMPLE = 250  # rollouts left
_IMPATIENT = 0.5  # the chance that an edit helps, below which no wide wave waits for more of its screen


class Search:
    def __init__(
        self, board: Board, field: Field, trials: Trials, goal: GoalSettings, required: Sequence[str] = ()
    ) -> None:
        self.board, self._field, self._trials = board, field, trials
        self._goal, self._required = goal, required
        self._trimmer = Trimmer(board, field.workable)
        self._waves = Waves(board, field, self._trimmer)
        self.has_batched = False  # since the last sample
        self._within_limits = BASE

    @property
    def can_try_more(self) -> bool:
        return self._field.left > min(_LAST_EDIT, self._kept_for_harm)

    def begin(self) -> None:
        """In two parts, since the first shows how many rollouts the night's dollars and time will buy."""
        cases = len(self.board.cases)
        for most in (max(_SMALLEST_SAMPLE, self._field.width), cases):
            budget = self._field.ceiling
            wanted = (
                cases if budget >= _PASSES * cases else max(_SMALLEST_SAMPLE, int(budget * _FIRST_SAMPLE))
            )
            self._sample(min(most, wanted, budget // 2) - self.board.seen())

    def sample(self) -> bool:
        """Runs the stack on more dev cases, and says whether there were any to run."""
        if self.has_batched:  # That was as good as a sample.
            self.has_batched = False
            return True
        if self._waves.is_wide:
            self._trimmer.weigh()
            if any(self._waves.run(self._waves.probes())):
                return True
        count = max(_SMALLEST_SAMPLE, int(self._field.ceiling * _LATER_SAMPLE))
        return self._sample(count) or bool(self._field.collect(last=True))

    def learn(self, cluster_of: Mapping[str, Cluster]) -> None:
        """Takes each failed run's cluster. Later runs with the same symptoms need no clustering."""
        failed = (result for result in self.board.ledger if result.failed)
        ranked = sorted(failed, key=lambda result: result.run_id in cluster_of)
        self.board.cluster_of = {result.symptoms: cluster_of.get(result.run_id) for result in ranked}

    def failed_runs(self) -> list[str]:
        return [result.run_id for result in self.board.ledger if result.failed]

    @property
    def has_unclustered(self) -> bool:
        return any(r.failed and r.symptoms not in self.board.cluster_of for r in self.board.ledger)

    def reproduces(self, cluster: Cluster) -> bool:
        return any(result.shows(cluster.signatures) for result in self.board.ledger)

    def trim(self) -> None:
        """Looks into newly failing cases, a few at a time, since each result changes what to ask next."""
        while self.board.stack:
            self._drop_culprits()
            if self._waves.is_wide or not any(self._waves.run(self._waves.probes())):
                break
        self._keep_limits()

    def settle(self) -> None:
        """Ends the rounds: nothing more is run behind the search's own jobs."""
        self._waves.is_over = True
        self._field.collect(last=True)

    def tune(self, trials: SettingTrials, make: tuning.Make) -> None:
        """Spends what is left on the user's settings, and stacks the best values if they hold up."""
        board = self.board

        def runnable(values: Mapping[str, Json]) -> Candidate | None:
            edit = make(values)
            if edit and (obstacle := self._field.obstacle(tuning.with_settings(board, edit))):
                self._field.move(edit, "refused", obstacle)
            return edit if edit and edit.state != "refused" else None

        ranked = self._waves.drive([tuning.tune(board, self._goal, trials, runnable, self._field.left)])[0]
        for found in ranked:
            if found.edit.id in board.stack:
                continue
            if found is ranked[0] and found.survives:
                version = tuning.with_settings(board, found.edit)
                for old in board.stack - version:
                    self._field.move(board.edits[old], "superseded", f"{found.edit.id} did better")
                board.stack = version
                self._trimmer.mends[found.edit.id] = max(found.merit, 0.0) + self._goal.tolerance
            self._field.move(found.edit, "stacked" if found.edit.id in board.stack else "dropped", str(found))
            self._tell(found.edit)

    def finish(self) -> None:
        """With no attempt left to make, an edit stays only if it is likely to mend more than it breaks."""
        self._trimmer.weigh()
        while self._drop(self._trimmer.culprit(final=True)):
            self._trimmer.weigh()
        if returning := [self.board.edits[edit] for edit in self._trimmer.second_best()]:
            self._stack(returning, "it breaks some dev cases, but mends far more, and nothing did better")
        self._keep_limits()
        ledger = self.board.ledger
        if self.board.stack and len(self.board.cases) > REPEATS_TO_TRUST and not ledger.noisy:
            # This costs far less than the repeats that the gate can then leave out.
            failed = [result.case for result in ledger.firsts(BASE) if result.failed] * REPEATS_TO_TRUST
            self._field.run([Job(BASE, case, "repeat") for case in failed[: ledger.repeats_to_trust]])

    def _keep_limits(self) -> None:
        board, field = self.board, self._field
        while board.stack != self._within_limits:
            inquiries = [limits.required_breaker(board, case, field.workable) for case in self._required]
            inquiries.append(limits.dearest(board, self._goal, field.growth, self._trimmer.mended))
            if not self._drop(next(filter(None, self._waves.drive(inquiries)), None)):
                self._within_limits = board.stack

    def _drop_culprits(self) -> None:
        self._field.collect()
        self._trimmer.weigh()
        is_scarce = self._field.left < _AMPLE
        while self.can_try_more and self._drop(self._trimmer.culprit(final=False, is_scarce=is_scarce)):
            self._trimmer.weigh()

    def _drop(self, culprit: limits.Culprit | None) -> bool:
        if culprit:
            self._unstack(*culprit)
            self._tell(self.board.edits[culprit[0]])
        return culprit is not None

    def _tell(self, edit: Candidate) -> None:
        state = "kept" if edit.state == "stacked" else edit.state
        self._field.note(f"  {edit.id} {state}: {one_line(edit.title, 60)} ({edit.reason or 'not run'})")

    def targets(self, worth_trying: "Worth") -> list[Target]:
        """The clusters to write edits for, the most promising first."""
        if not self.can_try_more:
            return []
        if self._waves.is_wide:
            self._drop_culprits()
        self._repeat(worth_trying)
        # A symptom that mostly goes away by itself is dear to screen, so it waits until all else is done.
        least = 0.5 if self.board.has_unchecked else 0.3
        problems = [p for p in self._open_problems(worth_trying) if min(p.recurrence, p.on_base) >= least]
        # So does one whose cases all have another fault too, which would hide whether it is gone.
        inherent = self.board.inherent()
        problems = [
            p
            for p in problems
            if not all(self.board.is_blocked(c, inherent - {p.cluster.id}) for c in p.failing)
        ] or problems
        # Late in the night, an edit's harm would not be found, so it must promise more than it risks.
        risk = self._trimmer.risk() * max(0.0, 1 - self._field.left / self._kept_for_harm)
        problems = [p for p in problems if len(p.failing) / self.board.seen() >= risk]
        room = self._field.left // 2 // _ROLLOUTS_AN_EDIT
        return [self.board.target(problem) for problem in problems[: max(1, room)]]

    def race(self, edits: Sequence[Candidate]) -> bool:
        """Screens or batches the edits and stacks the survivors. Says whether the stack grew."""
        board, problems, before = self.board, self.board.problems(), self.board.stack
        alone, together, untested = [], [], []
        for edit in (edit for edit in edits if not edit.values):
            problem = problems.get(edit.cluster_id or "")
            cases = [case for case in problem.failing if case not in edit.quoted] if problem else []
            edit.cases = list(problem.failing) if problem else edit.cases
            if problem and problem.failing and edit.quoted and len(cases) < _SCREENABLE:
                together.append(edit)
            elif obstacle := self._field.obstacle(board.stack | {edit.id}):
                self._field.move(edit, "refused", obstacle)
            elif problem and cases:
                alone.append((edit, problem, cases))
            else:
                untested.append(edit)
        if together:  # The batch's rollouts are paid for already, so others of its kind may as well join.
            together += [edit for edit, _, _ in alone if edit.quoted]
            alone = [entry for entry in alone if not entry[0].quoted]
        self._screen(alone)
        self._batch(together)
        for edit in untested:
            edit.untested = True
            self._stack([edit], "no dev case reproduces its cluster, so it is only checked for harm")
        return board.stack != before

    @property
    def _kept_for_harm(self) -> int:
        return min(int(self._field.ceiling * _KEPT_FOR_HARM) + 1, _MOST_KEPT_FOR_HARM, len(self.board.cases))

    def _sample(self, count: int) -> bool:
        idle = -count % self._waves.width if self._field.left > 4 * self._waves.width else 0
        cases = self._waves.unchecked()[: max(0, count + idle)]
        return any(self._waves.run([Job(self.board.stack, case, "sample") for case in cases]))

    def _open_problems(self, worth_trying: "Worth") -> list[Problem]:
        problems = [
            p
            for p in self.board.problems().values()
            if p.failing and worth_trying(p.cluster, list(p.failing))
        ]
        return sorted(
            problems, key=lambda problem: (-len(problem.failing) * problem.recurrence, problem.cluster.id)
        )

    def _repeat(self, worth_trying: "Worth") -> None:
        """Runs failed cases again, to learn how often each symptom goes away by itself. One that was
        first seen on the stack is run on the base, since an edit may be its cause."""
        board = self.board
        while not board.ledger.deterministic and self.can_try_more:
            inherent, most = board.inherent(), _RECURRED + 1 if self._waves.is_wide else 1
            problems = self._open_problems(worth_trying)
            jobs = [job for p in problems for job in self._repeats(p, p.cluster.id in inherent)[:most]]
            done = self._waves.run(jobs[:_REPEATS_AT_ONCE])
            if self._waves.is_wide or not any(result and result.score is not None for result in done):
                return

    def _repeats(self, problem: Problem, is_inherent: bool) -> list[Job]:
        board = self.board
        unseen = [case for case in problem.failing if all(r.version for r in board.ledger.tried(case))]
        if unseen and not is_inherent and len(unseen) + _ON_BASE > len(problem.failing):
            return [Job(BASE, case, "repeat") for case in unseen]
        if problem.recurred >= _RECURRED or problem.cleared >= _CLEARED:
            return []
        cases = [case for again in (0, 1) for case, done in problem.unrepeated.items() if done <= again]
        return [Job(board.stack, case, "repeat") for case in cases]

    def _screen(self, entries: list[tuple[Candidate, Problem, list[str]]]) -> None:
        board, step = self.board, min(4, max(1, self._waves.width // max(1, len(entries))))
        least = _IMPATIENT if self._waves.is_wide else 0.0
        inquiries = [
            screen(
                board.stack | {edit.id},
                problem,
                cases,
                board.ledger,
                self._trials.ask("screen", frozenset([edit.id])),
                step,
                least,
            )
            for edit, problem, cases in entries
        ]
        seen = max(1, board.seen())
        verdicts = list(zip(entries, self._waves.drive(inquiries), strict=True))
        for (edit, _, _), found in verdicts:
            self._trimmer.mends[edit.id] = len(edit.cases) / seen * found.gone / max(1, found.rollouts)
        # The better edit goes first, so that it is the one kept where two conflict.
        for (edit, _, _), found in sorted(verdicts, key=lambda pair: -self._trimmer.mends[pair[0][0].id]):
            if found.survives:
                self._stack([edit], str(found))
            elif found.rollouts or self._field.left:
                self._field.move(edit, "dropped", str(found))
            self._tell(edit)

    def _batch(self, edits: list[Candidate]) -> None:
        board = self.board
        everything = self._fitting(sorted(edits, key=lambda edit: -len(edit.cases)))
        if everything and self._field.obstacle(board.stack | everything):
            for edit in (edit for edit in edits if edit.id in everything):
                if obstacle := self._field.obstacle(board.stack | {edit.id}):
                    self._field.move(edit, "refused", obstacle)
                    everything -= {edit.id}
        tried: dict[Version, batch.Comparison] = {}
        for attempt in range(1 + _COMBINATIONS if 1 < len(everything) <= _COMBINABLE else bool(everything)):
            trial, chosen = self._trials.ask_among(everything, everything=not attempt)
            if chosen in tried or not chosen or self._field.obstacle(board.stack | chosen):
                trial.finish(tried[chosen].chance if chosen in tried else 0.0)
                continue
            found = tried[chosen] = self._waves.drive([batch.compare(board, chosen, trial)])[0]
            self._field.note(
                f"  {counted(len(chosen), 'edit')} together {found}: "
                f"{'kept' if found.survives else 'dropped'}"
            )
            if found.survives:
                self._keep_batch(chosen, found)
            if found.survives or not found.fixed or not self.can_try_more:
                break
        for edit in (edit for edit in edits if edit.state == "open"):
            if everything in tried and tried[everything].pairs:
                self._field.move(edit, "dropped", f"its batch {tried[everything]}")

    def _keep_batch(self, chosen: Version, found: batch.Comparison) -> None:
        board, tested = self.board, self.board.stack | chosen
        harmful = batch.harmful(board, chosen, found)
        for edit, reason in harmful.items():
            self._field.move(board.edits[edit], "dropped", reason)
        kept = [board.edits[edit] for edit in sorted(chosen - set(harmful))]
        for candidate in kept:
            candidate.untested = found.is_untested
        self._stack(kept, f"its batch {found}")
        board.near.add(tested)
        self.has_batched = True

    def _fitting(self, edits: list[Candidate]) -> Version:
        """Those that combine with the stack and with the ones before them."""
        stack, fitting = self.board.stack, frozenset(edit.id for edit in edits)
        if self._field.workable(stack | fitting) == stack | fitting:
            return fitting
        fitting = frozenset()
        for edit in edits:
            version = stack | fitting | {edit.id}
            if self._field.workable(version) == version:
                fitting |= {edit.id}
            else:
                self._field.move(edit, "superseded", "it conflicts with a better edit")
        return fitting

    def _stack(self, edits: list[Candidate], reason: str) -> None:
        fitting = self._fitting(edits)
        obstacle = self._field.obstacle(self.board.stack | fitting)
        for edit in (edit for edit in edits if edit.id in fitting):
            if obstacle:
                self._field.move(edit, "superseded", f"together with the edits before it, {obstacle}")
            else:
                self.board.stack |= {edit.id}
                self._field.move(edit, "stacked", reason)

    def _unstack(self, edit: str, reason: str) -> None:
        board = self.board
        rest = self._field.workable(board.stack - {edit})
        self._field.move(board.edits[edit], "dropped", reason)
        for other in board.stack - rest - {edit}:
            self._field.move(board.edits[other], "superseded", f"it builds on {edit}, which was dropped")
        board.stack = rest
        board.near = {version for version in board.near if edit not in version}


class Worth(Protocol):
    def __call__(self, cluster: Cluster, cases: list[str]) -> bool:
        """Whether the analyst should be asked about this cluster, which these cases are failing in."""
