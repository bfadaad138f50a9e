"""The built-in analyst. It needs no model: it writes the general rule that the failures teach, or nothing."""

from collections.abc import Callable, Iterator
from pathlib import Path

from climber.domain.finding import DIAGNOSIS, PARTING, TOPIC
from climber.domain.rule import RULE
from climber.errors import ClimberError
from climber.proposals.aim import agent_at_fault
from climber.proposals.briefs import Brief, Proposal
from climber.proposals.builtin import arguments, conduct, conventions, feedback, learnt, removals, routing
from climber.proposals.builtin.lessons import Lesson, Study
from climber.proposals.builtin.places import EditableFiles
from climber.proposals.builtin.wording import clean

Teacher = Callable[[Study], Iterator[Lesson]]

_REMOVAL_RISK = "The line may be there for a situation that no case covers."
_ANSWERS: list[Teacher] = [
    conduct.answer_form,
    routing.labels,
    conduct.corrected_examples,
    feedback.missing_text,
]
# For each kind of finding, the kinds of edit in the order that they are tried.
_TEACHERS: dict[str, list[Teacher]] = {
    "missing_call": [routing.missing_call],
    "extra_call": [routing.extra_call],
    "unknown_tool": [routing.unknown_tool],
    RULE: [learnt.instructions, feedback.demands, feedback.missing_text],
    "tool_error": [learnt.instructions, arguments.tool_error],
    "invalid_arguments": [conventions.schema_types, learnt.instructions, arguments.tool_error],
    "wrong_arguments": [conventions.conventions, arguments.wrong_arguments],
    "wrong_output": _ANSWERS,
    "feedback": [feedback.rules, *_ANSWERS],
    **dict.fromkeys(("other", DIAGNOSIS, PARTING, TOPIC), _ANSWERS),
    # No wording mends these.
    "crash": [],
    "model_error": [],
    "infrastructure": [],
}


class BuiltinAnalyst:
    def __init__(self, *, quote_requests: bool = False) -> None:
        self._may_quote = quote_requests

    def propose(self, brief: Brief, folder: Path) -> Proposal:
        """Makes the first edit that is new and has a place in the harness."""
        try:
            aim = agent_at_fault(brief)
            harness = EditableFiles(
                folder,
                brief.files,
                brief.editable,
                aim.prompts,
                sub_agent=aim.agent if aim.is_apart else None,
            )
            return _propose(Study(brief, harness, may_quote=self._may_quote), folder)
        except OSError as error:
            raise ClimberError(
                f"The built-in analyst cannot use {error.filename}: {error.strerror}."
            ) from error


def _lessons(study: Study) -> Iterator[Lesson]:
    kind = study.brief.cluster.kind
    teachers = _TEACHERS.get(kind, [conduct.rules] if kind in conduct.RULES else _TEACHERS["feedback"])
    for teacher in [*teachers, removals.suspect_lines] if teachers else []:
        yield from teacher(study)


def _propose(study: Study, folder: Path) -> Proposal:
    homeless: dict[str | None, None] = {}
    said: set[str] = set()
    for lesson in _lessons(study):
        places = study.harness.places(lesson.about, lesson.parameter)
        if (gist := lesson.gist or lesson.text or lesson.replaces) in said or not study.is_new(lesson):
            said.add(gist)
            continue
        # A less likely place is no stand-in for a description or prompt that is frozen.
        for document, place in [pair for pair in places if pair[1].rank == places[0][1].rank]:
            if data := document.edited(place, lesson.text, lesson.replaces):
                (folder / document.path).write_bytes(data)
                tool = lesson.about if lesson.is_tool else None
                risks = (*lesson.risks, study.advice, None if lesson.text else _REMOVAL_RISK)
                return Proposal(lesson.title, lesson.reason, tool, risks=tuple(filter(None, risks)))
        if lesson.text:
            homeless[lesson.about] = None
    has_edit = any(edit.diff and edit.cluster_id == study.brief.cluster.id for edit in study.brief.history)
    has_said = bool(said) or has_edit or conventions.has_convention(study)
    return Proposal(fault=study.advice or _why_not(study, list(homeless), has_said))


def _why_not(study: Study, homeless: list[str | None], has_said: bool) -> str:
    described = study.tool and study.tool not in homeless and study.harness.places(study.tool)
    if homeless and not (has_said or described):
        wanted = " or ".join(
            f"description of {clean(name, 80)}" if name else "prompt" for name in homeless[:3]
        )
        return f"The editable files have no {wanted} that can be added to. Check [harness] editable."
    found = (
        "has nothing to add that the harness or an earlier edit does not say"
        if has_said
        else "finds no general rule in these failures"
    )
    return f"The built-in analyst {found}. A model or a command as [analyst] can try other kinds of edit."
