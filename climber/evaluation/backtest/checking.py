"""Asks the model again at one recorded turn, and checks what it does now."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec

from climber.domain.demands import ArgumentFrom, ArgumentIs, ArgumentWithin, Calls
from climber.domain.finding import DIAGNOSIS, Finding
from climber.domain.run import Run, Step
from climber.domain.step_index import ASK_USER, StepIndex, fields_of, is_read_only, plain
from climber.evaluation.backtest.habits import Habits
from climber.evaluation.backtest.recordings import (
    CUSTOM,
    EXPECTED_CALLS,
    REFUSED_CALLS,
    WRONG_OUTPUT,
    AnswerGrader,
    Checks,
    Recording,
    expected_calls,
    has_answer,
)
from climber.evaluation.backtest.turns import TEXT, Turn, differences, is_identical, is_same_answer, turns_of
from climber.graders.answers import equal, parsed
from climber.models.protocol import Reply
from climber.util.text import one_line

_OnArgument = ArgumentIs | ArgumentFrom | ArgumentWithin

DEPARTURE = "departure"  # the kind of finding for a reply that shows no known fault, and is not right either
MOST_CALLS = 4  # at one turn. A model that is still reading by then has not reached the step
_NEVER_RIGHT = ("invalid_arguments", "empty_reply", "truncated_reply")  # whether or not any run has failed so

# Gives the model's next reply, after the steps that it has taken since the cut.
AskModel = Callable[[Sequence[Step]], Reply]
# Answers a model-written check about a transcript. None where it gave no answer.
AskJudge = Callable[[str, Run], bool | None]


@dataclass
class StepResult:
    steps: list[Step]  # the model's new ones, with the results that the record has for them
    findings: list[Finding]  # none if it passed
    mended: list[str] = field(default_factory=list)  # the signatures of the turn's faults that are gone


class StepCheck:
    """It holds no state of one replay, so threads may share it."""

    def __init__(
        self, recording: Recording, position: int, checks: Checks, habits: Habits, grade: AnswerGrader | None
    ) -> None:
        turn = recording.turn_at(position)
        assert turn
        self._recording, self._turn, self._run = recording, turn, recording.run
        self._faults = recording.faults.get(position, [])
        self._checks, self._habits, self._grade = checks, habits, grade
        self._is_last = turn is recording.turns[-1]
        self._seen: dict[bytes, list[Finding] | None] = {}

    def replay(self, ask: AskModel, judge: AskJudge) -> StepResult:
        """Where the reply is a call that the run has on record, it gives the recorded result and goes on."""
        steps: list[Step] = []
        cut = self._turn.position
        for _ in range(MOST_CALLS):
            steps += self._as_steps(ask(steps), cut + len(steps))
            replies = [turn for turn in turns_of(self._transcript(steps)) if turn.position >= cut]
            reply, found = replies[-1], self._findings(steps)
            shown = {finding.signature: finding for finding in found or []}
            mended = []
            for fault in (fault for fault in self._faults if fault.signature not in shown):
                mends = self._mends(fault, reply, is_read=found is not None)
                if mends and fault.kind == DIAGNOSIS:
                    question = next(q.text for q in self._checks.questions if q.signature == fault.signature)
                    said = judge(question, self._transcript(steps))
                    mends = None if said is None else not said
                if mends:
                    mended.append(fault.signature)
                elif mends is not None:
                    shown[fault.signature] = replace(fault, position=reply.position + bool(reply.calls))
            is_right = len(mended) == len(self._faults) if self._faults else self._is_same(replies)
            if shown or is_right:
                return StepResult(steps, list(shown.values()), mended)
            if reply.hands_over or not reply.calls or any(call.output is None for call in reply.calls):
                break
        return StepResult(steps, [self._departure(reply)], mended)

    def _as_steps(self, reply: Reply, position: int) -> list[Step]:
        ending = {"cut_off": "length", "refused": "refusal"}.get(reply.ending)
        steps = [Step("model", output=reply.text or (None if reply.calls else ""), stop_reason=ending)]
        for call in reply.calls:
            steps.append(step := Step("tool", call.name, call.arguments, parent=position, call_id=call.id))
            if recorded := self._on_record(step):
                step.output, step.is_error = recorded.output, recorded.is_error
        return steps

    def _on_record(self, call: Step) -> Step | None:
        """The next such call of the run. A read may also have been made since anything last changed."""
        steps, cut = self._run.steps, self._turn.position
        earlier = []
        for step in reversed(steps[:cut]) if is_read_only(call.name or "") else ():
            if step.kind == "tool" and not is_read_only(step.name or ""):
                break
            earlier.append(step)
        return next((s for s in (*steps[cut:], *earlier) if s.kind == "tool" and is_identical(s, call)), None)

    def _transcript(self, steps: Sequence[Step]) -> Run:
        """Without what was said of the recorded run, which is not true of this one."""
        whole = [*self._run.steps[: self._turn.position], *steps]
        said = steps[-1].output if steps[-1].kind == "model" else None
        return msgspec.structs.replace(
            self._run, steps=whole, output=said, expected=None, feedback=None, stop_reason=None
        )

    def _detect(self, steps: Sequence[Step]) -> list[Finding] | None:
        """The faults from the cut on. A model often repeats itself, so they are kept."""
        key = msgspec.json.encode([(s.name, s.input, s.output, s.stop_reason) for s in steps])
        if key not in self._seen:
            found = self._checks.find_in_start(self._transcript(steps), self._is_over(steps))
            self._seen[key] = found and [
                finding
                for finding in found
                if self._checks.is_fault(finding) or finding.kind in _NEVER_RIGHT
                if finding.position is None or finding.position >= self._turn.position
            ]
        return self._seen[key]

    def _is_over(self, steps: Sequence[Step]) -> bool:
        return self._is_last and steps[-1].kind == "model"

    @cached_property
    def _in_recorded_turn(self) -> set[str]:
        """What the checks find in the recorded turn, given as they get a reply: with no results, and no end.
        Only of those faults does it mean anything that they are gone. And any other comes of the cut."""
        turn = self._turn
        bare = [Step("model", output=turn.text, stop_reason=self._run.steps[turn.position].stop_reason)]
        bare += [Step("tool", c.name, c.input, parent=turn.position, call_id=c.call_id) for c in turn.calls]
        return {finding.signature for finding in self._detect(bare) or []}

    def _findings(self, steps: Sequence[Step]) -> list[Finding] | None:
        found, own = self._detect(steps), {fault.signature for fault in self._faults}
        return found and [f for f in found if f.signature in own or f.signature not in self._in_recorded_turn]

    def _is_same(self, replies: list[Turn]) -> bool:
        """Whether the model has taken the action of a turn that went well."""
        turn, reply = self._turn, replies[-1]
        if not turn.calls:
            if reply.calls or (reply.gives_up and not turn.gives_up):
                return False
            if self._is_last and self._grade and has_answer(self._run):
                return self._is_expected_answer(reply)
            return is_same_answer(turn.text, reply.text)
        later = [other for other in self._recording.turns if other.position >= turn.position]
        calls = [call for each in replies for call in each.calls]
        recorded = [call for other in later for call in other.calls]
        if not all(self._among(call, recorded) for each in replies for call in each.changes):
            return False
        if turn.changes:
            return all(any(self._is_like(wanted, call) for call in calls) for wanted in turn.changes)
        # Reads may come in any order, and one that the next action can do without may be left out.
        acting = next((n for n, other in enumerate(later) if other.changes or not other.calls), len(later))
        ahead = [call for other in later[: acting + 1] for call in other.calls]
        return any(self._among(call, ahead) for call in reply.calls)

    def _is_like(self, recorded: Step, call: Step) -> bool:
        free = self._habits.free.get(call.name or "", set())
        return recorded.name == call.name and free.issuperset(
            differences(recorded, call, self._recording.told)
        )

    def _among(self, call: Step, recorded: Sequence[Step]) -> bool:
        return any(self._is_like(other, call) for other in recorded)

    def _mends(self, fault: Finding, reply: Turn, *, is_read: bool) -> bool | None:
        """For a reply in which the checks did not find the fault. False if it has it all the same, and None
        if it has not reached the step. Unless `is_read`, the checks could not read it."""
        rule = self._checks.rule_of(fault)
        if fault.kind == WRONG_OUTPUT:
            return None if reply.calls else self._is_expected_answer(reply)
        if fault.kind in EXPECTED_CALLS:
            tool = fault.tool or next((step.name for step in [self._recording.call_of(fault)] if step), None)
            if any(call.name == tool and self._is_expected_call(call) for call in reply.calls):
                return True
            return None if reply.calls and not reply.changes and tool not in reply.tools else False
        if rule and isinstance(rule.demand, Calls) and rule.tool in (reply.tools or [ASK_USER]):
            return self._is_sensible(reply) or None
        if fault.kind == "extra_call" and not reply.calls and reply.text:
            return True  # To decline is right where nothing was to be done.
        if reply.gives_up:
            return False if self._turn.gives_up else None
        failed = self._recording.call_of(fault)
        again = [call for call in reply.calls if failed and call.name == failed.name]
        if failed and self._corrects(fault, failed, reply):
            return True
        if fault.kind == "extra_call":
            return all(map(self._is_expected_call, again)) and self._moves_on(reply)
        if not (fault.kind == DIAGNOSIS or (is_read and self._is_visible(fault))):
            if failed and any(self._has_same_flaw(failed, call) for call in again):
                return False
            return self._moves_on(reply) if rule and reply.calls and not again else None
        if failed and again and not any(self._stands_for(failed, call) for call in again):
            return None if self._is_due(fault, failed) else self._is_sensible(reply) or None
        if again or not (reply.calls or self._turn.calls):
            return self._is_sensible(reply) or None
        return None if failed and self._is_due(fault, failed) else self._moves_on(reply)

    def _stands_for(self, failed: Step, call: Step) -> bool:
        """Whether it is that call mended. It is not one that was made beside it, and where rules blame some
        arguments, it keeps the others that were copied from the conversation."""
        if any(is_identical(other, call) for other in self._turn.calls if other is not failed):
            return False
        rules = [self._checks.rule_of(fault) for fault in self._faults]
        demands = [rule.demand for rule in rules if rule and isinstance(rule.demand, _OnArgument)]
        if len(demands) < len(rules):
            return True
        told, given = self._recording.told, fields_of(failed.input)
        copied = {path for path, values in given.items() if all(plain(value) in told for value in values)}
        suspect = {demand.argument for demand in demands} | self._habits.odd_arguments(failed)
        return (copied - suspect).isdisjoint(differences(failed, call, told))

    def _is_visible(self, fault: Finding) -> bool:
        """Whether the checks can see it in a call that has no result, so that its absence means something."""
        breaks_schema = fault.kind == "invalid_arguments" and any(
            signature.startswith(f"{fault.kind}:{fault.tool}:") for signature in self._in_recorded_turn
        )
        return breaks_schema or fault.signature in self._in_recorded_turn

    def _corrects(self, fault: Finding, failed: Step, reply: Turn) -> bool:
        """Whether it makes the call with which the run recovered or, if it never did, one like good runs'."""
        if recovery := self._recording.recovery(fault):
            return any(
                is_identical(recovery, call)
                or (self._is_like(recovery, call) and not self._is_like(failed, call))
                or (fault.kind in REFUSED_CALLS and self._has_values_of(recovery, failed, call))
                for call in reply.calls
            )
        return fault.kind in REFUSED_CALLS and any(self._habits.mends_form(failed, c) for c in reply.calls)

    def _has_values_of(self, recovery: Step, failed: Step, call: Step) -> bool:
        """In the arguments that were at fault. The run may have changed others too, for no reason."""
        told = self._recording.told
        at_fault = self._habits.odd_arguments(failed) & {*differences(failed, recovery, told)}
        return (
            bool(at_fault)
            and call.name == recovery.name
            and at_fault.isdisjoint(differences(recovery, call, told))
        )

    def _is_due(self, fault: Finding, failed: Step) -> bool:
        """A call that belongs here has to be made. Only one that does not may give way to another action."""
        if rule := self._checks.rule_of(fault):
            return isinstance(rule.demand, _OnArgument | Calls)
        if fault.kind in (CUSTOM, DIAGNOSIS):
            return self._habits.is_usual(self._turn.after, failed.name or "")
        return fault.kind in REFUSED_CALLS

    def _has_same_flaw(self, failed: Step, call: Step) -> bool:
        odd = self._habits.odd_arguments
        return self._is_like(failed, call) or bool(odd(failed) & odd(call))

    def _is_sensible(self, reply: Turn) -> bool:
        if not reply.calls:
            return not reply.gives_up
        # An argument that the recorded call had wrong too is another fault's business.
        known = {
            path for call in self._turn.calls if call.is_error for path in self._habits.odd_arguments(call)
        }
        return not any(self._habits.odd_arguments(call) - known for call in reply.calls)

    def _moves_on(self, reply: Turn) -> bool | None:
        """Whether it does what the run went on to do, what was expected, or what good runs do here."""
        following = next((t for t in self._recording.sound if t.position > self._turn.position), None)
        action = (reply.tools or [TEXT])[0]
        is_next = following is not None and (
            any(self._among(call, following.calls) for call in reply.calls)
            if following.calls
            else not reply.calls
        )
        is_right = (
            is_next
            or any(map(self._is_expected_call, reply.calls))
            or self._habits.is_usual(self._turn.after, action)
        )
        return (is_right and not reply.gives_up and self._is_sensible(reply)) or None

    def _is_expected_answer(self, reply: Turn) -> bool:
        assert self._grade
        return self._grade({"expected": self._run.expected, "output": reply.text})[0] == 1

    def _is_expected_call(self, call: Step) -> bool:
        """One that the run has made already does not count again."""
        given = arguments if isinstance(arguments := parsed(call.input), dict) else {}
        made = (step for step in self._run.steps[: self._turn.position] if not step.is_error)
        return not any(step.kind == "tool" and is_identical(step, call) for step in made) and any(
            wanted["name"] == call.name
            and isinstance(listed := parsed(wanted.get("arguments") or {}), dict)
            and all(key in given and equal(value, given[key]) for key, value in listed.items())
            for wanted in expected_calls(self._run) or []
        )

    def _departure(self, reply: Turn) -> Finding:
        turn = self._turn
        wanted = f"a call to {' and '.join(turn.tools)}" if turn.calls else "its answer"
        if reply.gives_up:
            key, said = "gives up", "It gives up or hands over"
        elif reply.calls and not reply.changes and reply.tools != turn.tools:
            key, said = "reads", f"It calls {reply.tools[0]}, which leaves the record"
        elif self._faults:
            key, said = "unchecked", "No check shows that its reply is right"
        elif reply.tools == turn.tools and reply.calls:
            paths = differences(turn.calls[0], reply.calls[0], self._recording.told)
            key, said = "arguments", f"It calls {turn.tools[0]} with another {', '.join(paths) or 'value'}"
        elif reply.tools == turn.tools:
            key, said = "answer", f'It no longer answers "{one_line(turn.text, 80)}"'
        else:
            done = f"calls {reply.tools[0]}" if reply.calls else "writes to the user"
            key, said = "action", f"It {done}, in the place of {wanted}"
        signature = f"{DEPARTURE}::{key}"
        return Finding(self._run.run_id, DEPARTURE, signature, f"{said}.", reply.position, title=said)

    def kept_rules(self, steps: Sequence[Step]) -> list[str]:
        """The signatures of the rules that the new steps reach and keep."""
        index = StepIndex(self._transcript(steps).steps, complete=self._is_over(steps))
        checked = ((rule, rule.check(index)) for rule in self._checks.rules)
        cut = self._turn.position
        return [rule.signature for rule, (state, at) in checked if state == "kept" and (at or 0) >= cut]
