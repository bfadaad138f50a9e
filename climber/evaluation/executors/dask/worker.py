"""What runs on a Dask worker: one night's executor, for as long as the client wants it."""

import os
import pickle
import stat
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from distributed import get_worker

from climber.config import Settings
from climber.domain.case import Case
from climber.errors import ClimberError, OutageError, SetupError
from climber.evaluation.backtest.asking import Attempted, ModelCaller
from climber.evaluation.executors.dask.transfer import (
    DeliveredHarness,
    Delivery,
    Manifest,
    Pieces,
    WorkerSetup,
)
from climber.evaluation.executors.local import LocalExecutor
from climber.evaluation.executors.programs import WorkerLostError
from climber.models import Models
from climber.models.protocol import Request
from climber.processes import Answer, Children
from climber.processes.children import StoppedError
from climber.repo import Copies, HarnessRepo
from climber.util.text import Json

_WATCH_EVERY = 0.5  # seconds
_sessions: dict[str, "WorkerSession"] = {}


class _Copies(Copies):
    def __init__(self, harness: HarnessRepo) -> None:
        super().__init__(harness, Path(tempfile.mkdtemp(dir=harness.repository.top)))


class WorkerSession:
    def __init__(self) -> None:
        self._cleanup, self._calls = ExitStack(), threading.Condition()
        self._running, self._closed = 0, False
        self._executor: LocalExecutor | None = None
        self._caller: ModelCaller | None = None
        self._folders: dict[str, Path] = {}
        self._workspaces: dict[str, ExitStack] = {}
        folder = _new_folder()
        self._cleanup.callback(_remove_if_empty, folder.parent)
        self._cleanup.enter_context(closing(Children())).adopt(folder)
        self._delivery = Delivery(folder.parent, folder)

    @property
    def executor(self) -> LocalExecutor:
        assert self._executor
        return self._executor

    def receive(self, pieces: Pieces) -> None:
        self._delivery.receive(pieces)

    def begin(self, plan: WorkerSetup, threads: int) -> None:
        self._harness = DeliveredHarness(plan, self._delivery)
        executor = LocalExecutor(self._harness, threads, _Copies, plan.checkout)
        self._cleanup.callback(executor.close)
        executor.start(Models(plan.settings))
        self._executor = executor

    def begin_backtest(self, settings: Settings) -> None:
        self._caller = ModelCaller(settings)

    def call_model(self, request: Request) -> Attempted:
        assert self._caller
        return self._caller.attempt(request)

    def prepare(self, name: str, version: Manifest, wanted: Collection[str]) -> None:
        for unwanted in self._folders.keys() - wanted:
            self.executor.remove_copy(self._folders.pop(unwanted))
        self._folders[name] = self.executor.make_copy(self._harness.learn(version))

    def ask_agent(self, name: str, request: dict[str, Json]) -> Answer:
        return self.executor.ask_agent(self._folders[name], request)

    def ask_grader(self, request: dict[str, Json]) -> Answer:
        return self.executor.ask_grader(request)

    def ask_user(self, request: dict[str, Json]) -> Answer:
        return self.executor.ask_user(request)

    def enter(self, case: Case, seed: int) -> dict[str, Json]:
        held = ExitStack()
        given = held.enter_context(self.executor.workspace(case, seed))
        self._workspaces[given["workspace"]] = held
        return given

    def leave(self, workspace: str) -> None:
        self._workspaces.pop(workspace).close()

    def do(self, method: Callable[..., Any], *args: Any) -> Any:
        with self._calls:
            if self._closed:
                raise StoppedError
            self._running += 1
        try:
            return method(self, *args)
        finally:
            with self._calls:
                self._running -= 1
                self._calls.notify_all()

    def close(self) -> None:
        with self._calls:
            self._closed = True
            if self._running and self._executor:
                self._executor.stop()
            if self._caller:
                self._caller.stop()
            self._calls.wait_for(lambda: not self._running)  # or one could write after the sweep
            self._cleanup.close()


class PickledCall:
    """Loading its pickle makes the call. So the scheduler sees only bytes, and needs no Climber."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._parts = (function, *args)

    def __reduce__(self) -> tuple[Any, ...]:
        return _answer, self._parts


def open_session(key: str) -> str:
    """The session lasts as long as Dask keeps the task `key`, which it drops when the client goes.

    Its name is made here, so a task that Dask runs again after a worker's death finds no session.
    """
    worker, name = get_worker(), uuid.uuid4().hex
    _sessions[name] = WorkerSession()

    def watch() -> None:
        while name in _sessions and key in worker.state.tasks:
            time.sleep(_WATCH_EVERY)
        close_sessions([name])

    threading.Thread(target=watch, name="climber-session", daemon=True).start()
    return name


def at_session(name: str, method: Callable[..., Any], *args: Any) -> Any:
    if not (session := _sessions.get(name)):
        raise StoppedError
    return session.do(method, *args)


def close_sessions(names: list[str]) -> None:
    for name in names:
        if session := _sessions.get(name):
            session.close()
            _sessions.pop(name, None)


def _answer(function: Callable[..., Any], *args: Any) -> bytes:
    """Errors are returned: Dask logs the arguments of a task that raises, and those may be secret."""
    try:
        return pickle.dumps(function(*args))
    except StoppedError:
        return pickle.dumps(WorkerLostError())
    except ClimberError as error:
        return pickle.dumps(error)
    except Exception as error:
        return pickle.dumps(OutageError(f"{type(error).__name__}: {error}"))


def _new_folder() -> Path:
    """A machine's workers share a parent, so that the sandbox hides each one's answers from all agents."""
    parent = Path(tempfile.gettempdir()).resolve(strict=True) / f"climber-workers-{os.getuid()}"
    while True:
        with suppress(FileExistsError):
            parent.mkdir(0o700)
        with suppress(FileNotFoundError):  # Another worker has just removed it.
            found = parent.lstat()
            if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
                raise SetupError(f"{parent} is not this user's folder. Remove it, or set TMPDIR.")
            return Path(tempfile.mkdtemp(dir=parent))


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
