"""A run as the model's turns, and when two turns take the same action."""

import re
from collections import defaultdict
from dataclasses import dataclass

from climber.domain.conversation import said_by
from climber.domain.run import Run, Step
from climber.domain.step_index import ASK_USER, fields_of, is_read_only, plain
from climber.evaluation.backtest.requests import reply_position
from climber.graders.answers import equal, parsed
from climber.util.text import Json, fold

TEXT = "(text)"  # the action of a turn with no call

_PERSON = (
    r"(?:manager|supervisor|operator|representative|colleague|specialist|staff|(?:live|human)[ _]?agent)"
)
_HAND_OVER = re.compile(
    r"escalat|hand_?(?:off|over)|human|give_?up|live_?agent|"
    r"(?:^|[\W_])transfer(?:$|_?to|_?(?:call|chat|ticket|conv))|"
    rf"(?:^|[\W_])(?:call|ask|contact|request|forward|route|connect|refer|pass)_?(?:to_?)?{_PERSON}$",
    re.I,
)
_HELP = r"(?:help|assist|do|process|complete|handle|proceed|answer)\b"
_GIVING_UP = re.compile(
    r"\b(?:I|we)(?: can.?t| cannot| won.t| will not|(?:.m| am|.re| are) (?:unable|not able))(?: be able)?"
    rf"(?: to)? {_HELP}|(?:\bnot|n.t) something (?:that )?(?:I|we) can {_HELP}|"
    r"\b(?:transfer|connect|hand|escalat)\w* (?:you|this|it)\b|"
    rf"\b(?:pass|forward|refer|put)\w* (?:you|this|it) (?:on |over |through )?to (?:\w+ ){{0,3}}{_PERSON}|"
    r"\b(?:contact|reach out to|call) (?:our |the |a )?(?:customer )?(?:support|service|human)|"
    rf"\bplease (?:speak|talk) (?:to|with) (?:\w+ ){{0,3}}(?:{_PERSON}|agent|human|support)",
    re.I,
)
_SENTENCE = re.compile(r"\S+\s+\S+\s+\S+\s+\S|\s\S+[.!?]\s*$")
_LONGEST_ANSWER = 3  # words. A longer reply, or a sentence, is prose
_LABEL_TRIM = " .\"'`*"


@dataclass(frozen=True)
class Turn:
    """One reply of the model, with its calls."""

    position: int
    text: str
    calls: tuple[Step, ...]
    call_positions: tuple[int, ...]
    after: str = ASK_USER  # the tool whose result it answers, or the user
    follows_error: bool = False

    @property
    def tools(self) -> list[str]:
        return [call.name or "" for call in self.calls]

    @property
    def changes(self) -> list[Step]:
        return [call for call in self.calls if not is_read_only(call.name or "")]

    @property
    def hands_over(self) -> bool:
        return any(_HAND_OVER.search(tool) for tool in self.tools)

    @property
    def gives_up(self) -> bool:
        return self.hands_over if self.calls else not self.text.strip() or bool(_GIVING_UP.search(self.text))


def turns_of(run: Run) -> list[Turn]:
    """Those of the run itself, and not of its history, or of a conversation that was its input."""
    steps, made = run.steps, defaultdict(list)
    for at in (at for at, step in enumerate(steps) if step.kind == "tool"):
        made[reply_position(run, at)].append(at)
    turns, after, failed, given = [], ASK_USER, False, said_by("assistant", run.input)
    last_request = max((at for at, step in enumerate(steps) if step.kind == "user"), default=0)
    for at, step in enumerate(steps):
        if step.kind == "user":
            after, failed = ASK_USER, False
        elif at < last_request and at not in made and step.output in given:
            continue
        elif at in made or (step.kind == "model" and step.output is not None and not step.is_error):
            text, calls = step.output if step.kind == "model" else None, tuple(steps[n] for n in made[at])
            turns.append(turn := Turn(at, text or "", calls, tuple(made[at]), after, failed))
            after, failed = (turn.tools or [TEXT])[-1], any(call.is_error for call in calls)
    return turns


def is_identical(one: Step, other: Step) -> bool:
    return one.name == other.name and equal(parsed(one.input or "{}"), parsed(other.input or "{}"))


def differences(recorded: Step, call: Step, told: str) -> list[str]:
    """The arguments in which two calls to one tool differ, apart from the model's own wording. `told` is all
    that it had been told, as `plain` gives it: what it copied from there is data, however many words."""
    before, after = fields_of(recorded.input), fields_of(call.input)

    def is_wording(values: list[Json]) -> bool:
        return any(isinstance(v, str) and _SENTENCE.search(v) and plain(v) not in told for v in values)

    return [
        path
        for path in sorted(before.keys() | after.keys())
        if recorded.input is not None
        and list(map(_comparable, before.get(path, []))) != list(map(_comparable, after.get(path, [])))
        and not is_wording(before.get(path) or after[path])
    ]


def is_same_answer(recorded: str, text: str) -> bool:
    """A label, a number or JSON must be the same. Prose may be worded in any way."""
    if isinstance(fields := parsed(recorded), dict | list):
        one, other = (Step("tool", input=side) for side in (recorded, text))
        return isinstance(parsed(text), type(fields)) and not differences(one, other, "")
    if len(words := recorded.split()) > _LONGEST_ANSWER or (words[1:] and words[-1][-1] in ".!?"):
        return True
    return fold(recorded).strip(_LABEL_TRIM) == fold(text).strip(_LABEL_TRIM)


def _comparable(value: Json) -> str:
    return fold(str(int(value) if isinstance(value, float) and value.is_integer() else value))
