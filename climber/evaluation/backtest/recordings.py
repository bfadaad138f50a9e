"""Recorded runs as a backtest reads them: the turns that went wrong, and those that went well."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from climber.domain.finding import DIAGNOSIS, Finding
from climber.domain.rule import RULE, Rule
from climber.domain.run import Run, Step
from climber.domain.step_index import plain
from climber.evaluation.backtest.turns import TEXT, Turn, is_identical, turns_of
from climber.graders import answers
from climber.util.text import Json

CUSTOM, WRONG_OUTPUT = "custom", "wrong_output"
REFUSED_CALLS = frozenset({"tool_error", "invalid_arguments", "unknown_tool"})
OBJECTIONS = frozenset({"denied_call", "correction"})
EXPECTED_CALLS = frozenset({"missing_call", "wrong_arguments"})
# The kinds of finding for which a new reply can be checked, with no model's help.
CHECKABLE = frozenset(
    {RULE, CUSTOM, WRONG_OUTPUT, "extra_call", "repeated_call", "refusal", "empty_reply", "truncated_reply"}
).union(REFUSED_CALLS, OBJECTIONS, EXPECTED_CALLS)

_LEAST_AGREEMENT = 0.9  # of a grader with the runs' own ratings, to be taken for the one that gave them

AnswerGrader = Callable[[dict[str, Json]], tuple[float, str]]


@dataclass(frozen=True)
class Question:
    """A model-written check, to which the answer is yes where a transcript shows a cluster's cause."""

    signature: str
    text: str
    title: str
    steps: Mapping[str, int]  # the decisive one of each run that was diagnosed with the cause
    symptoms: Collection[str] = ()  # the signatures of its cluster

    def finding(self, run_id: str, turn: Turn) -> Finding:
        at, tool = (turn.call_positions[0], turn.tools[0]) if turn.calls else (turn.position, None)
        return Finding(run_id, DIAGNOSIS, self.signature, self.title, at, tool, self.title)


@dataclass(frozen=True)
class Checks:
    """What analysis has found on dev runs, with which any run or reply can be checked."""

    find: Callable[[Sequence[Run]], list[list[Finding]]]  # by the detectors and the learnt rules
    # The same for the start of a run, or all of it if the flag is set. None if a detector cannot read that.
    find_in_start: Callable[[Run, bool], list[Finding] | None]
    signatures: Collection[str] = ()  # of the findings that go with failure, beside rules and the user's own
    rules: Sequence[Rule] = ()
    questions: Sequence[Question] = ()

    def is_fault(self, found: Finding) -> bool:
        return found.kind in (RULE, CUSTOM) or (
            found.kind in CHECKABLE and found.signature in self.signatures
        )

    def rule_of(self, found: Finding) -> Rule | None:
        return next((rule for rule in self.rules if found.signature.endswith(f"#{rule.id}")), None)


@dataclass
class Recording:
    run: Run
    turns: list[Turn]
    faults: dict[int, list[Finding]] = field(default_factory=dict)  # by the position of their turn
    sound: list[Turn] = field(default_factory=list)

    @property
    def is_unexplained(self) -> bool:
        """It failed, and no check can see why. To repeat its steps, or not to, shows nothing."""
        return self.run.outcome == "fail" and not self.faults

    @property
    def missed_in_words(self) -> list[Turn]:
        """The texts that stand where an expected call is missing. The right reply may be another text, such
        as an offer to make the call, and only a model can check that."""
        at = {at for at, own in self.faults.items() if all(fault.kind == "missing_call" for fault in own)}
        return [turn for turn in self.turns if turn.position in at and not turn.calls]

    def turn_at(self, position: int | None) -> Turn | None:
        """The turn that a step belongs to. A finding with no step is about the last."""
        if position is None:
            return self.turns[-1] if self.turns else None
        return next((turn for turn in self.turns if position in (turn.position, *turn.call_positions)), None)

    def call_of(self, fault: Finding) -> Step | None:
        step = None if fault.position is None else self.run.steps[fault.position]
        return step if step and step.kind == "tool" else None

    def recovery(self, fault: Finding) -> Step | None:
        """The call with which the run got past a refused one, or to which the user corrected it."""
        if (failed := self.call_of(fault)) is None or fault.kind not in REFUSED_CALLS | OBJECTIONS:
            return None
        later = [
            (call, turn)
            for turn in self.turns
            if turn.position > (fault.position or 0) and turn.position not in self.faults
            for call in turn.calls
            if not (call.is_error or turn.hands_over or is_identical(call, failed))
        ]
        same = (call for call, _ in later if call.name == failed.name)
        is_wrong_tool = fault.kind in OBJECTIONS or fault.kind == "unknown_tool"
        others = (call for call, turn in later if call in turn.changes or fault.kind == "unknown_tool")
        return next(same, None) or (next(others, None) if is_wrong_tool else None)

    @cached_property
    def told(self) -> str:
        return "".join(plain(s.output or "") for s in self.run.steps if s.original().kind in ("user", "tool"))


def read_recordings(runs: Sequence[Run], checks: Checks, grade: AnswerGrader | None) -> list[Recording]:
    recordings = [Recording(run, turns_of(run)) for run in runs]
    for recording, findings in zip(recordings, checks.find(runs), strict=True):
        for fault in filter(checks.is_fault, findings):
            if (turn := recording.turn_at(fault.position)) and _can_check(recording, turn, fault, grade):
                recording.faults.setdefault(turn.position, []).append(fault)
    return recordings


def add_questions(recordings: Sequence[Recording], dev: Sequence[Recording], checks: Checks) -> None:
    """A failed run with no other fault is checked by the model's question. One that was never diagnosed, as
    no sealed run is, gets the commonest question, at the kind of turn at which its cause usually shows."""
    places = {question.signature: _usual_action(question, dev) for question in checks.questions}
    diagnosed = {run_id for question in checks.questions for run_id in question.steps}
    # Where only the judge says which runs failed, any run that it has not read may have.
    suspect = ("fail",) if any(each.run.outcome == "fail" for each in dev) else ("fail", "unknown")
    for recording in recordings:
        run_id = recording.run.run_id
        for said in recording.missed_in_words:
            own = {fault.signature for fault in recording.faults[said.position]}
            if asked := next((q for q in checks.questions if not own.isdisjoint(q.symptoms)), None):
                recording.faults[said.position] = [asked.finding(run_id, said)]
        if recording.faults or not (recording.run.outcome in suspect or run_id in diagnosed):
            continue
        for question in sorted(checks.questions, key=lambda q: (run_id not in q.steps, -len(q.steps))):
            alike = [t for t in recording.turns if places[question.signature] in (t.tools or [TEXT])]
            turn = recording.turn_at(question.steps[run_id]) if run_id in question.steps else None
            if turn := turn or next(reversed(alike), None):
                recording.faults[turn.position] = [question.finding(run_id, turn)]
                break


def mark_sound(recording: Recording) -> None:
    """What follows a hand-over, or answers an error, is no step to hold a model to. Nor is a hand-over,
    unless the run is known to have passed, or a call that repeats an earlier fault unseen."""
    passed, faulty = recording.run.outcome == "pass", set[str]()
    for turn in recording.turns:
        has_error = turn.follows_error or any(call.is_error for call in turn.calls)
        is_doubtful = has_error or faulty.intersection(turn.tools) or (turn.gives_up and not passed)
        if turn.position in recording.faults:
            faulty.update(turn.tools)
        elif not (recording.is_unexplained or is_doubtful):
            recording.sound.append(turn)
        if turn.hands_over and not passed:
            recording.faults = {at: own for at, own in recording.faults.items() if at <= turn.position}
            return


def infer_grader(runs: Sequence[Run]) -> AnswerGrader | None:
    """The strictest built-in comparison with `expected` that gives the runs the ratings that they have."""
    rated = [run for run in runs if run.outcome != "unknown" and has_answer(run)]
    for grade in (answers.exact, answers.same_json, answers.contains) if rated else ():
        agreed = (
            (grade({"expected": run.expected, "output": run.output or ""})[0] == 1) == (run.outcome == "pass")
            for run in rated
        )
        if sum(agreed) >= _LEAST_AGREEMENT * len(rated):
            return grade
    return None


def has_answer(run: Run) -> bool:
    return run.expected is not None and expected_calls(run) is None


def expected_calls(run: Run) -> list[dict[str, Json]] | None:
    is_list = isinstance(run.expected, list) and all(
        isinstance(call, dict) and "name" in call and (len(call) == 1 or "arguments" in call)
        for call in run.expected
    )
    return run.expected if is_list else None


def _can_check(recording: Recording, turn: Turn, fault: Finding, grade: AnswerGrader | None) -> bool:
    if fault.kind == RULE and turn.follows_error:  # It only reacts to the error.
        return False
    if fault.kind in (*EXPECTED_CALLS, "extra_call", RULE):  # A run that passed found another way.
        return recording.run.outcome != "pass"
    if fault.kind in OBJECTIONS:
        return recording.recovery(fault) is not None
    return fault.kind != WRONG_OUTPUT or grade is not None


def _usual_action(question: Question, dev: Sequence[Recording]) -> str:
    turns = (r.turn_at(question.steps[r.run.run_id]) for r in dev if r.run.run_id in question.steps)
    actions = Counter((turn.tools or [TEXT])[0] for turn in turns if turn)
    return max(actions, key=actions.__getitem__, default=TEXT)
