"""Checks an answer: first against the harness's schema, then with its grader."""

import json
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

from climber.agent import current
from climber.agent.settings import FILE_NAME, VerifySettings
from climber.agent.steps import Grade, Person, consult, replace
from climber.config import Program
from climber.errors import OutageError, SetupError
from climber.graders import KINDS, Grader, reported
from climber.graders.rubric import Rubric
from climber.graders.schema import validator_class
from climber.graders.timed import TimedGrader
from climber.models import Models
from climber.models.protocol import Reply
from climber.processes import Children, Runner
from climber.util.text import Json, one_line, read_text, storable


class Schema:
    """schema.json. Some servers take a schema and do not enforce it, so answers are checked too."""

    def __init__(self, path: Path) -> None:
        import jsonschema

        try:
            self.value = json.loads(read_text(path))
            if not isinstance(self.value, dict):
                raise ValueError("it is not a JSON object")
            validator_class(self.value).check_schema(self.value)
        except (ValueError, jsonschema.SchemaError) as error:
            problem = one_line(getattr(error, "message", str(error)), 200)
            raise SetupError(f"{path} is not a JSON Schema: {problem}. Correct it.") from error


class Verification:
    """`given` is what a grader is told of the case, beside the task and the answer."""

    def __init__(
        self,
        folder: Path,
        settings: VerifySettings | None,
        schema: Schema | None,
        models: Models,
        person: Person | None,
        given: dict[str, Json],
    ) -> None:
        self._settings, self._schema, self._person, self._given = settings, schema, person, given
        self._grader = _choose(folder, settings, models) if settings and settings.kind != "person" else None

    def __call__(self, output: str, messages: list[Json]) -> Grade | None:
        if self._schema:
            asked = {"expected": self._schema.value, "output": output}
            fits, problem = _ask_built_in("schema", (self._settings or Program()).timeout, asked)
            if not fits:
                return Grade(False, problem, 0.0, "schema")
        if self._settings is None:
            return None
        if self._grader is None:
            verdict = consult(self._person, Reply(output))
            return replace(verdict, score=float(verdict.passed), grader="person")
        settings = self._settings
        request = {
            "input": messages[0]["content"],
            **self._given,
            "expected": settings.expected,
            "output": output,
            "messages": messages,
        }
        score, feedback = self._grader(request)
        return Grade(score >= settings.pass_score, storable(feedback), score, settings.kind or "grader")


def _choose(folder: Path, settings: VerifySettings, models: Models) -> Grader:
    if settings.kind == "rubric":
        rubric = Rubric(settings, models)
        return lambda request: rubric(request, loop.model if (loop := current.caller()) else None)
    if settings.kind is None:
        return partial(_ask_program, folder, settings)
    _, check = KINDS[settings.kind]
    if problem := check(settings.expected):
        raise SetupError(
            f"{folder / FILE_NAME}: [verify] expected {problem}. The {settings.kind} grader needs it there, "
            "or as --expected."
        )
    return partial(_ask_built_in, settings.kind, settings.timeout)


def _ask_built_in(kind: str, timeout: float, request: dict[str, Json]) -> tuple[float, str]:
    with closing(TimedGrader(kind, timeout)) as grader:
        return grader(request)


def _ask_program(folder: Path, settings: VerifySettings, request: dict[str, Json]) -> tuple[float, str]:
    program = settings.model_copy(update={"interpreter": settings.interpreter or sys.executable})
    with closing(Children()) as children:
        answer = Runner("grader", program, folder, children, 0).ask(folder, request)
    if answer.reply is None:
        raise OutageError(f"The grader under [verify] failed: {answer.detail}")
    return reported.grade(answer.reply)
