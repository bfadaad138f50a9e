"""Tries a version by really running the user's agent and grader. Subclasses say where they run."""

import hashlib
import json
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Generic, TypeVar

from climber.config import AgentSettings, GraderSettings, UserSettings
from climber.domain.case import Case, is_check
from climber.domain.conversation import Scenario, scenario_of
from climber.domain.messages import to_steps
from climber.domain.rollout import Method, Rollout
from climber.errors import OutageError, SpendingCapError
from climber.evaluation.executors.conversation.turns import converse
from climber.evaluation.executors.conversation.users import (
    INSTRUCTIONS,
    ModelUser,
    ProgramUser,
    User,
    recorded_user,
)
from climber.evaluation.executors.protocol import BuildError, BuiltVersion, Execution
from climber.graders import KINDS, Grader, cluster_check, reported
from climber.graders.evals.program import suite_program
from climber.graders.evals.results import SuiteResults
from climber.graders.timed import TimedGrader
from climber.models import Models
from climber.processes import Answer
from climber.processes.variables import borrowed_settings, rollout_masker
from climber.repo import HarnessRepo, Snapshot
from climber.repo.harness import SCRIPTS
from climber.repo.repository import TreeEntry
from climber.util.globs import matches
from climber.util.retries import retrying
from climber.util.text import Json, digest, one_line, storable

_Copy = TypeVar("_Copy")  # how a subclass knows one of its copies

_COPIES_KEPT = 12
_MOST_REPLAYS = 8  # for one version


class WorkerLostError(OutageError):
    """A cluster's worker is gone, with whatever it was doing."""


class ProgramExecutor(ABC, Generic[_Copy]):
    method: Method = "rollouts"

    def __init__(self, harness: HarnessRepo) -> None:
        settings = harness.config.settings
        assert settings.agent and settings.grader
        self.harness = harness
        self.agent: AgentSettings = settings.agent
        if self.agent.harness is not None:
            from climber.agent.host import as_program

            self.agent = as_program(settings, harness.config.root)
        if settings.evals:
            self.agent = suite_program(harness.config)
        self._suite = SuiteResults(harness.config) if settings.evals else None
        self.grading: GraderSettings = settings.grader
        self.user = settings.user
        self._user: User = recorded_user
        self.can_regrade = not self.agent.workspace
        self._prepared: OrderedDict[str, _Copy] = OrderedDict()  # by files, the last used at the end
        self._built_in = TimedGrader(self.grading.kind or "", self.grading.timeout)
        self._grader: Grader = self._built_in if self.grading.kind in KINDS else self._ask_score
        self._cleanup, self._stopped = ExitStack(), threading.Event()
        self._cleanup.callback(self._built_in.close)

    @abstractmethod
    def _connect(self) -> int: ...

    @abstractmethod
    def make_copy(self, snapshot: Snapshot) -> _Copy:
        """A built copy for the agent. Raises BuildError."""

    @abstractmethod
    def remove_copy(self, copy: _Copy) -> None: ...

    @abstractmethod
    def workspace(self, case: Case, seed: int) -> AbstractContextManager[dict[str, Json]]:
        """What both agent and grader are told of a case, with a fresh folder if one is wanted."""

    @abstractmethod
    def ask_agent(self, copy: _Copy, request: dict[str, Json]) -> Answer: ...

    @abstractmethod
    def ask_grader(self, request: dict[str, Json]) -> Answer: ...

    @abstractmethod
    def ask_user(self, request: dict[str, Json]) -> Answer: ...

    def agent_key(self) -> str:
        # A workspace is gone once graded, and a suite grades as it runs, so neither can be graded again.
        grader = self.grader_key() if self.agent.workspace or self._suite else None
        # A suite's command names this machine's paths, and clones compare their keys.
        settings = self.agent.model_dump(exclude_defaults=True, exclude={"command"} if self._suite else None)
        if borrowed := borrowed_settings(self.harness.config.settings):
            settings["borrowed"] = borrowed
        if self.user:
            settings["user"] = self._user_key(self.user)
        return digest(settings, self.harness.settings.build, _outside_files(self.agent.command), grader)

    def grader_key(self) -> str:
        harness, files = self.harness, [] if self.grading.kind else self._fixed_files()
        settings = self.grading.model_dump(exclude={"timeout", "persistent"}, exclude_defaults=True)
        if evals := harness.config.settings.evals:
            files = sorted(
                item for item in harness.listing(harness.base.commit).items() if harness.suite.owns(item[0])
            )
            settings["evals"] = evals.model_dump(mode="json", exclude_defaults=True)
        model = harness.config.settings.models.get(self.grading.model or "")
        if model and model.reasoning_effort:
            settings["reasoning_effort"] = model.reasoning_effort
        return digest(settings, files, _outside_files(self.grading.command))

    def _user_key(self, user: UserSettings) -> str:
        settings = user.model_dump(exclude={"timeout", "persistent"}, exclude_defaults=True)
        if not user.model:
            return digest(settings, self._fixed_files(), _outside_files(user.command))
        model = self.harness.config.settings.models.get(user.model)
        return digest(settings, INSTRUCTIONS, model and model.reasoning_effort)

    def _fixed_files(self) -> list[tuple[str, TreeEntry]]:
        """Those of the base that a program in its copy may depend on."""
        harness = self.harness
        listing = harness.listing(harness.base.commit).items()
        fixed = [item for item in listing if not matches(item[0], harness.settings.editable_globs)]
        return [item for item in fixed if item[0] not in harness.private]

    def start(self, models: Models) -> int:
        self._models = models
        if self.grading.kind == "rubric":
            from climber.graders.rubric import Rubric

            self._grader = Rubric(self.grading, models)
        if self.user and self.user.model:
            self._user = ModelUser(self.user, models)
        elif self.user:
            self._user = ProgramUser(
                self.ask_user, models, self.harness.config.settings.night, self._stopped.wait
            )
        return self._connect()

    def prepare(self, version: BuiltVersion) -> None:
        if version.files not in self._prepared:
            self._prepared[version.files] = self.make_copy(self.harness.with_base_suite(version.snapshot))
        self._prepared.move_to_end(version.files)

    def release(self, in_use: Collection[str]) -> None:
        for files in list(self._prepared)[:-_COPIES_KEPT]:
            if files not in in_use:
                self.remove_copy(self._prepared.pop(files))

    def obstacle(
        self, version: BuiltVersion, base: BuiltVersion, passes: Iterable[tuple[Case, Rollout]]
    ) -> str | None:
        try:
            if self.harness.settings.build or self.agent.harness is not None:
                self.prepare(version)
            if self.agent.harness is None or not version.edits:
                return None
            if problem := self.load_problem(self._prepared[version.files]):
                return f"the harness does not load: {problem}"
            changes_code = any(path.endswith(".py") for path in version.snapshot.replaced)
            for case, rollout in islice(passes, _MOST_REPLAYS if self.agent.replay and changes_code else 0):
                # A tool may depend on something that has changed since, so the base has to replay it.
                if (crash := self._replay(version, case, rollout)) and not self._replay(base, case, rollout):
                    return f"a replay of the passing run {rollout.run_id} crashed: {crash}"
        except BuildError as error:
            return str(error)
        return None

    def load_problem(self, copy: _Copy) -> str | None:
        """Why Climber's own loop cannot load the harness in this copy, if it cannot."""
        return self._problem(self.ask_agent(copy, {"replay": []}))

    def run(
        self, version: BuiltVersion, case: Case, seed: int, before_grading: Callable[[Execution], None]
    ) -> Execution:
        return self.run_in(self._prepared[version.files], case, seed, before_grading)

    def run_in(
        self, copy: _Copy, case: Case, seed: int, before_grading: Callable[[Execution], None] | None = None
    ) -> Execution:
        try:
            with self.workspace(case, seed) as given:
                done = self._play(copy, case, {**given, "seed": seed})
                if done.reply is None:
                    return done
                is_quick = self.grading.kind in KINDS and self.grading.kind != "regex"
                if before_grading and (is_check(case.expected) or not is_quick):
                    before_grading(done)
                return self._graded(done, case, given)
        except OutageError as error:  # If there was a reply, its workspace was lost before it was graded.
            return Execution(outage=str(error), worker_lost=isinstance(error, WorkerLostError))

    def regrade(self, case: Case, seed: int, reply: dict[str, Json]) -> Execution:
        return self._graded(Execution(reply=reply), case, described(case))

    def ignored(self, version: BuiltVersion, paths: Collection[str]) -> bool:
        return False

    def stop(self) -> None:
        self._stopped.set()
        self._built_in.stop()

    def close(self) -> None:
        self._cleanup.close()

    def scenario(self, case: Case) -> Scenario | None:
        return None if self._suite else scenario_of(case.input, has_user=self.user is not None)

    def _play(self, copy: _Copy, case: Case, request: dict[str, Json]) -> Execution:
        def ask(request: dict[str, Json]) -> Execution:
            answer = self.ask_agent(copy, request)
            return _as_execution(self._suite.read(answer, case) if self._suite else answer)

        if not (scenario := self.scenario(case)):
            return ask(request)
        given = {name: value for name, value in request.items() if name != "input"}
        most_turns = self.user.max_turns if self.user else len(scenario.user_turns)
        return converse(scenario, given, self._user, ask, most_turns, self._models)

    def _graded(self, done: Execution, case: Case, given: dict[str, Json]) -> Execution:
        reply = done.reply
        assert reply is not None
        if (self.agent.harness is not None or self.scenario(case)) and reply.get("failure"):
            return replace(done, score=0.0, feedback=reply["failure"])
        messages = reply.get("messages") if self.grading.kind else reply.get("messages") or []
        request = {**given, "expected": case.expected, "output": reply["output"], "messages": messages}
        if self.grading.read_only is not None:
            request["read_only"] = self.grading.read_only
        try:
            if is_check(case.expected):
                score, feedback = cluster_check.grade(request, self._models, self.grading.timeout)
            else:
                score, feedback = self._grade(reply if self.grading.kind == "reported" else request)
        except (OutageError, SpendingCapError) as error:
            return replace(done, outage=str(error))
        return replace(done, score=score, feedback=feedback)

    def _grade(self, request: dict[str, Json]) -> tuple[float, str]:
        night = self.harness.config.settings.night
        retry = retrying(
            lambda outcome: isinstance(outcome, OutageError),
            retries=0 if self.grading.kind in KINDS else night.retries,
            first_wait=night.retry_wait,
            sleep=self._stopped.wait,
        )
        return retry(self._grader, request)

    def _ask_score(self, request: dict[str, Json]) -> tuple[float, str]:
        answer = self.ask_grader(request)
        if answer.reply is None:
            raise OutageError(f"the grader failed: {answer.detail}")
        score, feedback = reported.grade(answer.reply)
        return score, storable(feedback)

    def _replay(self, version: BuiltVersion, case: Case, rollout: Rollout) -> str | None:
        """Feeds a run's recorded replies to a version's tools. A different result is no problem."""
        assert rollout.reply
        self.prepare(version)
        try:
            with self.workspace(case, rollout.seed) as given:
                request = {**given, "replay": rollout.reply["messages"]}
                request |= {"input": ""} if self.scenario(case) else {}  # It holds the user's goal.
                return self._problem(self.ask_agent(self._prepared[version.files], request))
        except OutageError:
            return None

    def _problem(self, answer: Answer) -> str | None:
        if answer.trouble == "outage":
            return None
        said = answer.reply["output"] if answer.reply else answer.detail
        return one_line(rollout_masker(self.harness.config.settings).value(said), 500) or None


def described(case: Case) -> dict[str, Json]:
    """What both agent and grader are told of a case."""
    given = {"case_id": case.id, "input": case.input}
    return given if case.metadata is None else given | {"metadata": case.metadata}


def _as_execution(answer: Answer) -> Execution:
    if answer.trouble == "outage":
        return Execution(answer.seconds, outage=answer.detail)
    if answer.trouble:
        return Execution(answer.seconds, fault=answer.trouble, score=0.0, feedback=answer.detail)
    try:
        reply = json.loads(storable(json.dumps(answer.reply, ensure_ascii=False)))
        to_steps(reply.get("messages") or [])
    except (ValueError, TypeError, RecursionError) as error:
        feedback = f'its "messages" are not in chat form: {error}'
        return Execution(answer.seconds, fault="crash", score=0.0, feedback=feedback)
    return Execution(answer.seconds, reply)


def _outside_files(command: list[str] | None) -> list[str]:
    """Hashes of the scripts that a command names by absolute path, which no commit covers."""
    paths = [Path(word) for word in command or [] if word.startswith("/") and len(word) < 1000]
    small = [path for path in paths if path.is_file() and path.stat().st_size < 2**20]
    # Any other file may be one that the program writes, such as a log.
    scripts = [path for path in small if path.suffix in SCRIPTS or path.stat().st_mode & 0o100]
    return [hashlib.sha256(path.read_bytes()).hexdigest() for path in scripts]
