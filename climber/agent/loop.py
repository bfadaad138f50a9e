"""The loop: ask the model, run the tools that it calls, check its answer, and go on until stopped."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from climber.agent import current, history
from climber.agent.state import LONGEST_RESULT, LoopState
from climber.agent.steps import (
    Grade,
    Hook,
    Paused,
    Person,
    Result,
    S,
    Step,
    Stop,
    StopReason,
    TurnLimitError,
    Veto,
    consult,
)
from climber.agent.tools import Mistake, Tool, describe, is_passing
from climber.errors import SpendingCapError
from climber.models.model import Model, Prompt, too_small, unfinished
from climber.models.protocol import Message, ModelError, Reply, Request, ToolCall
from climber.models.sizes import clip, size
from climber.models.spending import TokenCapError
from climber.models.waiting import Stopped
from climber.util.retries import retrying
from climber.util.text import Json, one_line

# Takes the answer and the conversation in OpenAI chat form. None lets the answer stand, ungraded.
Verifier = Callable[[str, list[Json]], Grade | None]

_LEAST_ROOM = 1500  # bytes
_TOOL_RETRIES = 2
_NOT_RUN = "Not run: the run stopped."
UNSURE = "It may or may not have taken effect. Check before you call it again."


@dataclass
class Loop:
    """One run of an agent. Its limits on time, tokens and dollars are those of `model`."""

    model: Model
    system: str
    tools: Sequence[Tool] = ()
    hooks: Sequence[Hook] = ()
    max_turns: int = 30
    verify: Verifier | None = None
    attempts: int = 3  # answers that may fail verification
    person: Person | None = None
    examples: Sequence[tuple[str, str]] = ()  # requests with their answers, shown as earlier turns
    schema: Json = None  # of the answer
    temperature: float | None = None
    max_output_tokens: int | None = None
    seed: int | None = None
    retry_wait: float = 1.0
    state: LoopState = field(default_factory=LoopState)
    save: Callable[[], None] = lambda: None  # called whenever `state` has changed

    @property
    def turns(self) -> int:
        return len(self.state.replies) + self.state.function_turns

    @property
    def outermost(self) -> "Loop":
        return self._lineage()[0]

    @property
    def room(self) -> int:
        """Bytes for the examples and the conversation."""
        return self.model.room - size(self.system) - size([tool.spec for tool in self.tools])

    @property
    def longest_result(self) -> int:
        return min(self.room // 4, LONGEST_RESULT)

    def run(self, task: Prompt) -> Iterator[Step]:
        """Whatever ends the run, Ctrl-C included, is in the Stop that comes last. Call again to go on."""
        reason: StopReason = "done"
        error, left = None, []
        try:
            yield from self._steps(task)
        except TurnLimitError as raised:
            reason = _reason(raised)
        except (Exception, KeyboardInterrupt, SystemExit) as raised:
            reason, error = _reason(raised), raised
        finally:
            if not isinstance(error, Paused):
                left = self._abandon_calls(error)
        stop = Stop(reason, self.state.output, self.turns, error)
        try:
            self.save()
            self._watched([*left, stop])
        except Exception as raised:
            stop = stop if stop.error else Stop("error", stop.output, stop.turns, raised)
        yield from left
        yield stop

    def _steps(self, task: Prompt) -> Iterator[Step]:
        state = self.state
        while not state.finished:
            if state.waiting:
                yield from self._answer_call(state.waiting[0])
            elif state.unchecked:
                yield from self._check_answer()
            else:
                yield from self._take_turn(task)

    def _lineage(self) -> Sequence["Loop"]:
        """The loops whose turns a reply uses up, from the outermost to this one."""
        return (self,)

    def _count(self, reply: Reply) -> None:
        for loop in self._lineage():
            loop.state.replies.append(replace(reply, signed=()))

    def _take_turn(self, task: Prompt) -> Iterator[Step]:
        state = self.state
        for loop in self._lineage():
            if loop.turns >= loop.max_turns:
                raise TurnLimitError(loop)
        if state.messages and state.messages[-1].role == "assistant":
            state.tell("That reply was not finished. Give it again.")
        written = yield from self._ask(task)
        given = state.identified(written)
        self._count(given)
        try:
            reply = state.identified(self._hooked(given))
        except Veto as veto:
            state.tell(f"Your reply was not accepted: {veto}")
            self.save()
            return
        state.add_reply(reply if reply == written else replace(reply, signed=history.unbound(given.signed)))
        if reply.ending != "done":  # Its calls may be cut short, so they are never saved as waiting.
            yield reply
            raise unfinished(self.model.name, reply)
        self.save()
        yield reply

    def _ask(self, task: Prompt) -> Generator[Step, None, Reply]:
        state, specs = self.state, tuple(tool.spec for tool in self.tools)
        while True:
            whole = self.room
            if whole < _LEAST_ROOM:
                raise too_small(self.model.name)
            examples = history.as_turns(self.examples, min(whole * 2 // 3, whole - _LEAST_ROOM))
            room = whole - history.weight(examples)
            if not state.messages or history.weight(state.messages[:1]) > room * 2 // 3:
                text = task if isinstance(task, str) else task(room // 2)
                if not state.messages:
                    state.tell(text)
                rest = (replace(m, signed=history.unbound(m.signed)) for m in state.messages[1:])
                state.messages = [Message("user", clip(text, room // 2)), *rest]
            state.messages = history.fit(state.messages, room)
            messages, limit = (*examples, *state.messages), self.max_output_tokens
            request = Request(self.system, messages, specs, self.schema, limit, self.seed, self.temperature)
            try:
                with closing(self.model.stream(request)) as events:
                    for event in events:
                        if isinstance(event, Reply):
                            return event
                        with suppress(Veto):
                            yield self._hooked(event)
            except ModelError as error:
                if error.trouble != "overflow" or self.room >= whole:
                    raise

    def _answer_call(self, asked: ToolCall) -> Iterator[Step]:
        call, done = self.state.delegated or asked, False
        try:
            if self.state.running:  # The process was killed while it ran.
                raise Mistake(f"The call was interrupted. {UNSURE}")
            if self.state.delegated:  # It has passed the hooks and the person already.
                tool = self._tool(call)
            else:
                call = replace(self._hooked(asked), id=asked.id)
                yield call
                tool = self._permitted(call)
            result, done = Result(call, (yield from self._use(tool, call))), tool.final
        except (Mistake, Veto) as error:
            result = Result(call, f"{'Not run' if isinstance(error, Veto) else 'Error'}: {error}", True)
        try:
            changed = self._hooked(result)
            result = Result(call, changed.text, changed.is_error)
        except Veto as veto:
            result, done = Result(call, f"The result was withheld: {veto}", True), False
        self.state.add_result(result, self.longest_result)
        self.state.finished = done
        self.save()
        yield result

    def _tool(self, call: ToolCall) -> Tool:
        tool = next((tool for tool in self.tools if tool.name == call.name), None)
        if tool is None:
            names = ", ".join(tool.name for tool in self.tools) or "none"
            raise Mistake(f'There is no tool "{one_line(call.name)}". The tools are: {names}.')
        return tool

    def _permitted(self, call: ToolCall) -> Tool:
        tool = self._tool(call)
        if tool.needs_approval:
            tool.check(call.arguments)  # so that nobody is asked about a call that cannot run
            if not (verdict := consult(self.person, call)).passed:
                raise Veto(f"A person turned this call down. {verdict.feedback}".strip())
        return tool

    def _use(self, tool: Tool, call: ToolCall) -> Generator[Step, None, str]:
        """A generator, since a sub-agent takes steps of its own."""
        yield from ()
        patience = self.model.patience
        patience.check()
        self.state.running = True
        self.save()

        def attempt() -> str:
            try:
                with patience.alarm(), current.serving(self):
                    return tool(call.arguments)
            except Exception as error:
                if tool.needs_approval and _may_pass(error):  # One approval is for one try.
                    raise Mistake(f"{describe(error).rstrip('.')}. {UNSURE}") from error
                raise

        return retrying(_may_pass, retries=_TOOL_RETRIES, first_wait=self.retry_wait, sleep=patience.sleep)(
            attempt
        )

    def _check_answer(self) -> Iterator[Step]:
        grade = None
        if self.verify:
            self.model.patience.check()
            with current.serving(self):
                grade = self.verify(self.state.output, self.state.flattened()[len(self.state.prompts) :])
        if grade:
            try:
                grade = self._hooked(grade)
            except Veto as veto:
                grade = Grade(False, str(veto), grader=grade.grader)
        self.state.add_grade(grade, self.attempts)
        self.save()
        if grade:
            yield grade

    def _abandon_calls(self, error: BaseException | None) -> list[Step]:
        """Every call gets a result, since providers refuse a history in which one has none.

        Only a call to a sub-agent goes on waiting, so that a resumed run takes that agent up where it was.
        """
        state = self.state.innermost
        results: list[Step] = []
        for call in [] if state.delegated else state.waiting:
            cause = describe(error) if error and _reason(error) == "error" else "The call was interrupted"
            text = f"Error: {cause.rstrip('.')}. {UNSURE}" if state.running else _NOT_RUN
            results.append(result := Result(call, text, True))
            state.add_result(result, self.longest_result)
        return results

    def _watched(self, steps: list[Step]) -> list[Step]:
        """Once a loop has stopped, hooks only watch."""
        for step in steps:
            with suppress(Veto):
                self._hooked(step)
        return steps

    def _hooked(self, step: S) -> S:
        for hook in self.hooks:
            with current.serving(self):
                changed = hook(step)
            if isinstance(changed, type(step)):
                step = changed
            elif changed is not None:
                raise TypeError(f"A hook returned a {type(changed).__name__} for a {type(step).__name__}.")
        return step


def _may_pass(outcome: object) -> bool:
    """A call to a model from inside a tool has had retries of its own."""
    return isinstance(outcome, Exception) and is_passing(outcome) and not isinstance(outcome, ModelError)


def _reason(error: BaseException) -> StopReason:
    match error:
        case TurnLimitError():
            return "max_turns"
        case Paused():
            return "paused"
        case KeyboardInterrupt():
            return "cancelled"
        case Stopped():
            return error.reason
        case TokenCapError() | ModelError(trouble="cut_off"):
            return "max_tokens"
        case SpendingCapError():
            return "max_cost"
    return "error"
