"""Grades a case that has a cluster's check in the place of an answer, whichever grader the others have."""

from collections.abc import Sequence
from functools import partial

import msgspec

from climber.domain.case import CHECK, is_check
from climber.domain.messages import to_steps
from climber.domain.rule import Rule
from climber.domain.run import Run, Step
from climber.errors import OutageError
from climber.graders.questions import ANSWER, CheckReply, question_prompt
from climber.models import Models
from climber.models.waiting import Stopped
from climber.util.text import Json, as_text, one_line


class ClusterCheck(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """Learnt rules to keep, or a question that `model` must answer with no."""

    words: list[str] = []  # the rules, for a person to read
    rules: list[Rule] = []
    question: str = ""
    model: str = ""

    @classmethod
    def of_rules(cls, rules: Sequence[Rule]) -> "ClusterCheck":
        bare = [msgspec.structs.replace(rule, agent=None, follows_from=()) for rule in rules]
        return cls([rule.words for rule in rules], bare)

    @classmethod
    def read(cls, expected: Json) -> "ClusterCheck":
        return msgspec.convert(expected[CHECK], cls)

    def as_expected(self) -> Json:
        return {CHECK: msgspec.json.decode(msgspec.json.encode(self))}


def check(expected: Json) -> str | None:
    assert is_check(expected)
    try:
        found = ClusterCheck.read(expected)
    except msgspec.ValidationError as error:
        return f"is not a check as `climber cases draft` writes it ({one_line(str(error))})"
    if not (found.rules or (found.question and found.model)):
        return 'should have "rules", or a "question" and a "model"'
    return None


def grade(request: dict[str, Json], models: Models, timeout: float) -> tuple[float, str]:
    found = ClusterCheck.read(request["expected"])
    steps = to_steps(request.get("messages") or []) or [
        Step("user", output=as_text(request["input"])),
        Step("model", output=as_text(request["output"])),
    ]
    lines = [line for rule in found.rules if (line := _fault(rule, steps))]
    if found.question and found.model:
        model = models.get(found.model, seconds=timeout)
        prompt = partial(question_prompt, found.question, Run(format="rollout", steps=steps))
        try:
            reply = model.structured(prompt, CheckReply, system=ANSWER, temperature=0)
        except Stopped as error:
            raise OutageError(f"{model.name} did not answer the cluster's check. {error}") from error
        lines += [one_line(reply.reason, 1000) or f"Yes: {found.question}"] if reply.yes else []
    return float(not lines), "\n".join(lines)


def _fault(rule: Rule, steps: list[Step]) -> str | None:
    """A run that never comes to the point has not passed, or an agent that does nothing would."""
    state = rule.check(steps).state
    lead = "It broke this rule" if state == "broken" else "It never reached the step that this rule is about"
    return None if state == "kept" else f"{lead}: {rule.words}"
