"""Runs rollouts in parallel, within the budget, and has each on disk when it ends."""

import threading
import uuid
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from datetime import UTC, datetime

from climber.config import NightSettings
from climber.domain.case import Case
from climber.domain.night import Night, Progress
from climber.domain.rollout import Charge, Rollout
from climber.evaluation.executors import Executor
from climber.evaluation.executors.protocol import Execution
from climber.evaluation.rollouts.budget import Budget
from climber.evaluation.rollouts.cache import RolloutCache, RolloutRequest
from climber.evaluation.rollouts.outages import MOST_UNSCORED, OutageMonitor
from climber.evaluation.rollouts.streaks import shape_of
from climber.processes.children import StoppedError
from climber.store.journal import Journal
from climber.util.retries import retrying
from climber.util.text import as_text, digest

_FATAL_LOSSES = 3  # A rollout that loses this many workers may be what kills them.


class RolloutPool:
    def __init__(
        self,
        executor: Executor,
        workers: int,
        cache: RolloutCache,
        budget: Budget,
        outages: OutageMonitor,
        journal: Journal,
        night: Night,
        settings: NightSettings,
        progress: Progress,
    ) -> None:
        self.executor, self.workers, self.cache, self.budget = executor, workers, cache, budget
        self._journal, self._night, self._settings, self._progress = journal, night, settings, progress
        self.outages = outages
        self._threads = ThreadPoolExecutor(workers)
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._spare: dict[Future[Rollout | None], RolloutRequest] = {}
        self._unscored = 0  # in a row
        self._has_told_of_skips = False
        self._losses: Counter[str] = Counter()  # workers lost, by rollout
        self._granted = self._ceiling = budget.spent

    def stop(self) -> None:
        """Ends the rollouts that are under way, for Ctrl-C."""
        self._stopped.set()
        self.executor.stop()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def run(
        self,
        requests: list[RolloutRequest],
        ceiling: int,
        spare: Sequence[RolloutRequest] = (),
        *,
        in_turn: bool = False,
    ) -> list[Rollout | None]:
        """Each request's rollout, or None for those that would take the night's count past `ceiling`.

        `spare` requests go to workers that would be idle, now and until the next call. See `collect`.
        With `in_turn`, a case's rollouts run one after another, in the order given.
        """
        self._withdraw()
        with self._lock:  # Another pool may have spent of the same budget.
            self._granted = max(self._granted, self.budget.spent)
        waiting, self._ceiling = deque(r for r in requests if not self.cache.get(r)), ceiling
        begun = {(request.version.files, request.case.id) for request in self.begun()}
        spare = () if self.budget.caps_dollars else spare  # Their cost would be known too late.
        optional = deque(r for r in spare if (r.version.files, r.case.id) not in begun)
        running: dict[Future[Rollout], RolloutRequest] = {}
        try:
            while True:
                while len(running) < self.workers:
                    busy = {request.case.id for request in running.values()} if in_turn else set()
                    at = next((n for n, request in enumerate(waiting) if request.case.id not in busy), None)
                    if at is None or not self._may_start(len(running)):
                        break
                    self.executor.prepare((request := waiting[at]).version)
                    del waiting[at]
                    running[self._threads.submit(self._run_one, request)] = request
                while optional and not waiting and self._may_start(len(running)):
                    self.executor.prepare((request := optional.popleft()).version)
                    self._spare[self._threads.submit(self._run_spare, request)] = request
                if not running:
                    break
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    self._count(running.pop(future), future.result())
        except BaseException as error:
            self._withdraw()
            if isinstance(error, KeyboardInterrupt):
                self.stop()
            raise
        finally:
            wait(running)
        self.executor.release({request.version.files for request in self._spare.values()})
        return [self.cache.get(request) for request in requests]

    def check_for_outage(self) -> None:
        """Raises if the latest rollouts failed because of one."""
        self.outages.check_latest(self._probe)

    def begun(self) -> list[RolloutRequest]:
        """The spare requests that have started, and have yet to be collected."""
        return [request for future, request in self._spare.items() if future.running() or future.done()]

    @property
    def is_idle(self) -> bool:
        return all(future.done() for future in self._spare)

    def collect(self, *, last: bool = False) -> list[Rollout]:
        """The spare rollouts that have ended since the last call. The `last` call waits for the rest."""
        if last:
            self._withdraw()
        ended = []
        for future in [future for future in self._spare if last or future.done()]:
            request = self._spare.pop(future)
            if rollout := future.result():
                self._count(request, rollout)
                ended += [rollout] if self.cache.get(request) else []
        return ended

    def regrade(self, cases: dict[str, Case]) -> list[Rollout]:
        """The stored rollouts of these cases as they are today, all scored by today's grader."""
        cache = self.cache
        usable = [r for r in cache if r.case_id in cases and r.case_key == cases[r.case_id].key]
        stale = [r for r in usable if not cache.is_current(r, cases[r.case_id])]
        if gradable := [r for r in stale if r.reply and not r.masked and self.executor.can_regrade]:
            self._progress.note(f"Grading {len(gradable):,} stored outputs again.")
        list(self._threads.map(lambda rollout: self._regrade(rollout, cases[rollout.case_id]), gradable))
        for rollout in stale:
            if not cache.is_current(rollout, cases[rollout.case_id]):
                cache.discard(rollout)
        return [rollout for rollout in usable if cache.is_current(rollout, cases[rollout.case_id])]

    def _regrade(self, rollout: Rollout, case: Case) -> None:
        assert rollout.reply
        done = self.executor.regrade(case, rollout.seed, dict(rollout.reply))
        if rollout.method == "backtest":  # Its reply holds what the checks found.
            if done.reply is None:
                return
            rollout.reply = self.cache.masker.value(done.reply)
        self._take_grade(rollout, case, done)
        self.cache.add(rollout, case)

    def _withdraw(self) -> None:
        """Takes back the spare requests that have not started."""
        for future in reversed(list(self._spare)):
            if future.cancel():
                self.cache.withdraw(self._spare.pop(future))
                with self._lock:
                    self._granted -= 1

    def _may_start(self, running: int) -> bool:
        return self.budget.allows(running) and self._grant()

    def _grant(self, ceiling: int | None = None) -> bool:
        """Whether the ceiling allows one more start, be it a first one or a retry."""
        with self._lock:
            allowed = self._granted < (self._ceiling if ceiling is None else ceiling)
            self._granted += allowed
            return allowed

    def _count(self, request: RolloutRequest, rollout: Rollout) -> None:
        self.budget.count(rollout)
        if rollout.is_skipped and not self._has_told_of_skips:
            self._has_told_of_skips = True
            self._progress.note(
                f"On {rollout.case_id}, {rollout.error}. Such tests are left out, but use up rollouts. "
                "To save those, mark them `skipif`."
            )
        if self.cache.get(request):
            self.outages.observe(request, rollout, self._probe)
        self._progress.advance(self.budget.spent, self._night.budget, request.purpose)

    def _probe(self, request: RolloutRequest) -> Rollout | None:
        """It may use the gate's share, which is of no use in an outage."""
        if not (self.budget.allows(0) and self._grant(self._night.budget)):
            return None
        self.executor.prepare(request.version)
        self.budget.count(rollout := self._run_one(request))
        return rollout

    def _run_spare(self, request: RolloutRequest) -> Rollout | None:
        """Nothing watches these until they are collected, so they stop by themselves at an outage."""
        if self._unscored < MOST_UNSCORED and self.budget.allows(0):
            return self._run_one(request)
        with self._lock:
            self._granted -= 1
        return None

    def _run_one(self, request: RolloutRequest) -> Rollout:
        retry = retrying(
            lambda ran: isinstance(ran, Rollout) and _met_an_outage(ran) and self._grant(),
            retries=self._settings.retries,
            first_wait=self._settings.retry_wait,
            sleep=self._stopped.wait,
        )
        rollout = retry(self._start_agent, request)
        # One that went with its worker, and cannot be retried, was never run: the gate must not fail it.
        if rollout.reply or rollout.fault or not 0 < self._losses[rollout.run_id] < _FATAL_LOSSES:
            self.cache.add(rollout, request.case)
        with self._lock:
            self._unscored = self._unscored + 1 if rollout.score is None and not rollout.is_skipped else 0
        return rollout

    def _start_agent(self, request: RolloutRequest) -> Rollout:
        if self._stopped.is_set():  # It was queued, and must not be charged for.
            raise StoppedError
        self._charge()
        return self._execute(request)

    def _charge(self) -> None:
        with self._lock:
            is_recorded = self.budget.charge()
        if is_recorded:
            self._journal.add(Charge(uuid.uuid4().hex, self._night.number))

    def _execute(self, request: RolloutRequest) -> Rollout:
        def keep_ungraded(done: Execution) -> None:
            self._journal.add(self._ungraded(request, done))

        done = self.executor.run(request.version, request.case, request.seed, keep_ungraded)
        rollout = self._ungraded(request, done)
        self._take_grade(rollout, request.case, done)
        self._losses[rollout.run_id] += done.worker_lost
        return rollout

    def _ungraded(self, request: RolloutRequest, done: Execution) -> Rollout:
        night, version, reply = self._night, request.version, self.cache.masker.value(done.reply)
        return Rollout(
            run_id=digest(self.cache.key(request))[:20],
            night=night.number,
            purpose=request.purpose,
            method=night.method,
            commit=version.commit,
            files=version.files,
            base_files=night.base_files,
            edits=list(version.edits),
            agent=night.agent,
            case_id=request.case.id,
            case_key=request.case.key,
            seed=request.seed,
            ended_at=datetime.now(UTC),
            seconds=done.seconds,
            reply=reply,
            output_key=reply and digest(reply["output"])[:16],
            output_shape=reply and shape_of(as_text(reply["output"])),
            masked=reply != done.reply,
            fault=done.fault,
        )

    def _take_grade(self, rollout: Rollout, case: Case, done: Execution) -> None:
        mask = self.cache.masker.text
        rollout.grader, rollout.expected_key = self._night.grader, digest(case.expected)
        rollout.score, rollout.feedback = done.score, mask(done.feedback)
        rollout.error = done.outage and mask(done.outage)


def _met_an_outage(rollout: Rollout) -> bool:
    return not (rollout.reply or rollout.fault or rollout.is_skipped)
