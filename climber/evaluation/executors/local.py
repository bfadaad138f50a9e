"""Runs the agent and the grader on this machine, each in a copy of the harness."""

import json
import logging
import shutil
import threading
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from climber.domain.case import Case
from climber.errors import OutageError, SetupError
from climber.evaluation.executors import reads
from climber.evaluation.executors.commands import check_command, check_program
from climber.evaluation.executors.programs import ProgramExecutor, described
from climber.evaluation.executors.protocol import BuildError, BuiltVersion
from climber.processes import Answer, Children, Runner
from climber.processes.file_limit import IDLE_PER_WORKER, fit_workers
from climber.processes.imports import import_variables
from climber.processes.programs import ROLLOUT_ENV
from climber.processes.sandbox import Sandbox
from climber.processes.variables import agent_variables
from climber.repo import Copies, HarnessRepo, Snapshot
from climber.util.text import Json

_LOG = logging.getLogger(__name__)


class LocalExecutor(ProgramExecutor[Path]):
    """`checkout` is the top of the user's own repository, where that is not the harness's."""

    def __init__(
        self, harness: HarnessRepo, workers: int, copier: type[Copies] = Copies, checkout: Path | None = None
    ) -> None:
        super().__init__(harness)
        self._workers, self._copier = workers, copier
        self._checkout = checkout or harness.repository.top
        self._answered: set[Path] = set()  # copies in which the agent has replied
        self._base_copy: Path | None = None
        self._base_lock = threading.Lock()

    def _connect(self) -> int:
        harness, root, workers = self.harness, self.harness.config.root, self._fitting_workers()
        self._own_variables = agent_variables(harness.config.settings)
        self._children = Children()
        self._cleanup.callback(self._children.close)
        # The grader's copy holds the answers, so it is nowhere near the agent's.
        self.copies, self._base_copies = self._copier(harness), self._copier(harness)
        for copies in (self.copies, self._base_copies):
            self._children.adopt(copies.root)
        self._workspaces = self.copies.new_folder()
        borrowed = self.copies.without_hidden(self.copies.borrowed())
        shown = [root / path for path in (*borrowed, ".venv", "venv")]
        hidden = [harness.repository.top, self._base_copies.root]
        self._sandbox = Sandbox(
            self.agent, self.copies.root, self._workspaces, hidden, shown, self._own_variables
        )
        children, wrap, most_idle = self._children, self._sandbox.wrap, IDLE_PER_WORKER * (workers + 1)
        self._agent = Runner("agent", self.agent, root, children, most_idle, wrap, self._agent_variables)
        self._grader_program = Runner("grader", self.grading, root, children, workers, None, self._variables)
        self._user_program = None
        if self.user and not self.user.model:
            self._user_program = Runner("user", self.user, root, children, workers, None, self._variables)
        for runner in filter(None, (self._agent, self._grader_program, self._user_program)):
            self._cleanup.callback(runner.release)
        self._check_programs()
        return workers

    def _fitting_workers(self) -> int:
        workers = fit_workers(self._workers, [self.agent, self.grading, *filter(None, [self.user])])
        if workers < self._workers:
            _LOG.warning(
                "The limit on open files leaves room for %d of the %d workers. Raise `ulimit -n` to use all.",
                workers,
                self._workers,
            )
        return workers

    def stop(self) -> None:
        super().stop()
        self._children.stop_all()

    def make_copy(self, snapshot: Snapshot) -> Path:
        folder = self.copies.make(snapshot, suite=bool(self.harness.config.settings.evals))
        reads.mark_unread(folder, self.harness.paths(snapshot))
        return self.build(folder)

    def ignored(self, version: BuiltVersion, paths: Collection[str]) -> bool:
        folder = self._prepared.get(version.files)
        if not (folder and folder in self._answered and paths):
            return False
        return reads.unread(folder, paths) == list(paths) and reads.records_reads(folder)

    def remove_copy(self, copy: Path) -> None:
        self._agent.release(copy)
        self.copies.remove(copy)

    def base_copy(self) -> Path:
        """Where the grader and the simulated user run. It alone has the withheld files."""
        with self._base_lock:
            if self._base_copy is None:
                copy = self._base_copies.make(self.harness.base, withheld=True)
                self._base_copy = self.build(copy, confined=False)
            return self._base_copy

    def build(self, folder: Path, confined: bool = True) -> Path:
        settings = self.harness.settings
        if settings.build:
            command = self._sandbox.wrap(settings.build, folder) if confined else settings.build
            ended = self._children.run(command, folder, settings.build_timeout, extra=self._variables(folder))
            if ended.code:
                raise BuildError(
                    f"the build failed: {'it timed out' if ended.timed_out else ended.last_words}"
                )
        return folder

    @contextmanager
    def workspace(self, case: Case, seed: int) -> Iterator[dict[str, Json]]:
        if not self.agent.workspace:
            yield described(case)
            return
        folder = self._workspaces / uuid.uuid4().hex[:12]
        folder.mkdir()
        try:
            given = described(case) | {"workspace": str(folder)}
            if self.agent.setup:
                data = json.dumps({**given, "seed": seed}).encode() + b"\n"
                env = (
                    self._agent_variables(self.base_copy()) | ROLLOUT_ENV | {"CLIMBER_WORKSPACE": str(folder)}
                )
                ended = self._children.run(self.agent.setup, self.base_copy(), self.agent.timeout, data, env)
                if ended.code:
                    raise OutageError(f"the workspace's setup failed: {ended.last_words}")
            yield given
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def ask_agent(self, copy: Path, request: dict[str, Json]) -> Answer:
        answer = self._agent.ask(copy, request)
        if answer.reply:
            self._answered.add(copy)
        return answer

    def ask_grader(self, request: dict[str, Json]) -> Answer:
        return self._grader_program.ask(self.base_copy(), request)

    def ask_user(self, request: dict[str, Json]) -> Answer:
        assert self._user_program
        return self._user_program.ask(self.base_copy(), request)

    def _agent_variables(self, folder: Path) -> dict[str, str]:
        return self._variables(folder, self._own_variables)

    def _variables(self, folder: Path, own: dict[str, str] | None = None) -> dict[str, str]:
        prefix = Path(self.harness.repository.prefix)
        top = (folder / "_").parents[len(prefix.parts)]
        return import_variables(self._checkout, self._checkout / prefix, top, own)

    def _check_programs(self) -> None:
        """Builds the base, and sees that the agent and the grader can start."""
        harness, agent = self.harness, self.agent
        try:
            folder = self.make_copy(harness.base)
            if not self.grading.kind:
                check_program(harness, "grader", self.grading, self._grader_program, self.base_copy())
            if self.user and self._user_program:
                check_program(harness, "user", self.user, self._user_program, self.base_copy())
            if agent.setup:
                check_command(harness, "[agent] setup", agent.setup, self.base_copy())
        except BuildError as error:
            raise SetupError(
                f"In a copy of {harness.base_branch}, {error}. Correct [harness] build, or list what it "
                "needs under [harness] untracked."
            ) from error
        if agent.sandbox:
            command = ["bwrap"] if agent.sandbox == "bubblewrap" else agent.sandbox
            check_command(harness, "[agent] sandbox", command, folder)
        if agent.harness is None:
            if not isinstance(agent.sandbox, list):  # A container has programs of its own.
                check_program(harness, "agent", agent, self._agent, folder)
        elif problem := self.load_problem(folder):
            raise SetupError(
                f'[agent] harness = "{agent.harness}" cannot run in a copy of {harness.base_branch}, '
                f"which has only the committed files: {problem}"
            )
        self.remove_copy(folder)
