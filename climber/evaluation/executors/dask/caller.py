"""Makes a backtest's model calls on Dask workers. Requests are built, and replies checked, on the client."""

from climber.config import Settings
from climber.domain.night import Progress
from climber.errors import OutageError
from climber.evaluation.backtest.asking import Attempted
from climber.evaluation.executors.dask.client import ClusterClient, Worker
from climber.evaluation.executors.dask.worker import WorkerSession
from climber.models.protocol import Request


class DaskCaller:
    def __init__(self, settings: Settings, address: str, workers: int | None, progress: Progress) -> None:
        self._settings, self._workers, self._is_connected = settings, workers, False
        self._cluster = ClusterClient(address, self._equip, progress)

    def start(self) -> int:
        self._cluster.connect()
        self._is_connected = True
        threads = self._cluster.start()
        return self._workers or threads

    def attempt(self, request: Request) -> Attempted:
        try:
            with self._cluster.lend() as worker:
                return worker.do(WorkerSession.call_model, request)
        except OutageError as error:  # such as a lost worker, which another can stand in for
            self._cluster.check_running()
            return Attempted(None, str(error), may_pass=True)

    def stop(self) -> None:
        self._cluster.stop()

    def close(self) -> None:
        if self._is_connected:
            self._cluster.close()

    def _equip(self, worker: Worker) -> None:
        """Each worker reads the key from its own environment."""
        worker.do(WorkerSession.begin_backtest, self._settings)
