"""Runs the agent, the grader's program and their workspaces on Dask workers."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress

from climber.domain.case import Case
from climber.domain.night import Progress
from climber.errors import OutageError
from climber.evaluation.executors.dask.client import ClusterClient, Worker
from climber.evaluation.executors.dask.transfer import UNTRACKED, Manifest, Transfer
from climber.evaluation.executors.dask.worker import WorkerSession
from climber.evaluation.executors.programs import ProgramExecutor, WorkerLostError, described
from climber.evaluation.executors.protocol import BuildError
from climber.processes import Answer
from climber.repo import Copies, HarnessRepo, Snapshot
from climber.util.text import Json

_FREE_TRIES = 3  # for what costs no rollout, where its worker is lost


class DaskExecutor(ProgramExecutor[str]):
    """A copy is only a name here: each worker makes its own when it first needs it."""

    def __init__(self, harness: HarnessRepo, address: str, workers: int | None, progress: Progress) -> None:
        super().__init__(harness)
        self.cluster = ClusterClient(address, self._equip, progress)
        self._workers = workers
        self._manifests: dict[str, Manifest] = {}  # by copy
        self._hosts: dict[str, Worker] = {}  # by workspace
        self._ungraded: set[str] = set()  # workspaces that were lost with their workers

    def _connect(self) -> int:
        with closing(Copies(self.harness)) as copies:
            self._transfer = Transfer(self.harness, copies.borrowed())
        self.cluster.connect()
        self._cleanup.callback(self.cluster.close)
        threads = self.cluster.start()
        return self._workers or threads

    def stop(self) -> None:
        super().stop()
        self.cluster.stop()

    def make_copy(self, snapshot: Snapshot) -> str:
        name = uuid.uuid4().hex
        self._manifests[name] = self._transfer.pack(snapshot)
        if self.harness.settings.build:  # One worker builds it now, so that a failure refuses the edit.
            for _ in range(_FREE_TRIES):
                with suppress(WorkerLostError), self.cluster.lend() as worker:
                    self._install(worker, name)
                    break
            else:
                raise BuildError(f"the build failed: {_FREE_TRIES} workers were lost while they ran it")
        return name

    def remove_copy(self, copy: str) -> None:
        del self._manifests[copy]  # A worker removes its copy when it next makes one.

    @contextmanager
    def workspace(self, case: Case, seed: int) -> Iterator[dict[str, Json]]:
        if not self.agent.workspace:
            yield described(case)
            return
        with self.cluster.lend() as worker:
            given = worker.do(WorkerSession.enter, case, seed)
            workspace = given["workspace"]
            self._hosts[workspace] = worker
            try:
                yield given
            finally:
                del self._hosts[workspace]
                with suppress(OutageError):
                    worker.do(WorkerSession.leave, workspace)
            if workspace in self._ungraded:
                raise WorkerLostError(f"the worker {worker.address} was lost, with the workspace")

    def ask_agent(self, copy: str, request: dict[str, Json]) -> Answer:
        def ask(worker: Worker) -> Answer:
            self._install(worker, copy)
            return worker.do(WorkerSession.ask_agent, copy, request)

        return self._on_a_worker(ask, request)

    def ask_grader(self, request: dict[str, Json]) -> Answer:
        return self._in_base_copy(WorkerSession.ask_grader, request)

    def ask_user(self, request: dict[str, Json]) -> Answer:
        return self._in_base_copy(WorkerSession.ask_user, request)

    def _in_base_copy(
        self, method: Callable[[WorkerSession, dict[str, Json]], Answer], request: dict[str, Json]
    ) -> Answer:
        def ask(worker: Worker) -> Answer:
            return worker.do(method, request)

        for _ in range(0 if self.agent.workspace else _FREE_TRIES - 1):
            with suppress(WorkerLostError):
                return self._on_a_worker(ask, request)
        return self._on_a_worker(ask, request)

    def _on_a_worker(self, ask: Callable[[Worker], Answer], request: dict[str, Json]) -> Answer:
        """On the one that has the request's workspace, or else on the least busy."""
        host = self._hosts.get(request.get("workspace", ""))
        try:
            with nullcontext(host) if host else self.cluster.lend() as worker:
                return ask(worker)
        except (OutageError, BuildError) as error:  # Another worker has built the same files.
            self.cluster.check_running()
            if isinstance(error, WorkerLostError) and "replay" not in request:
                if host:
                    self._ungraded.add(request["workspace"])
                raise
            return Answer(None, 0, "outage", str(error))

    def _equip(self, worker: Worker) -> None:
        self._send(worker, self._transfer.plan.base)
        worker.do(WorkerSession.begin, self._transfer.plan, worker.threads)

    def _install(self, worker: Worker, name: str) -> None:
        if name in worker.has:
            return
        with worker.sending:
            if name not in worker.has:
                self._send(worker, self._manifests[name])
                worker.do(WorkerSession.prepare, name, self._manifests[name], list(self._manifests))
                worker.has.add(name)

    def _send(self, worker: Worker, manifest: Manifest) -> None:
        missing = {UNTRACKED, *(entry.sha for entry in manifest.listing.values())} - worker.has
        for pieces in self._transfer.batches(missing):
            worker.do(WorkerSession.receive, pieces)
        worker.has |= missing
