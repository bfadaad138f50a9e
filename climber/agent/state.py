"""All that a run needs in order to go on. It is plain data, so it can be saved as JSON."""

import re
from dataclasses import asdict
from itertools import count

import msgspec
from msgspec.structs import replace

from climber.agent.steps import Grade, Result
from climber.domain.speakers import AGENT_PATH, OFFERED
from climber.models.protocol import Message, Reply, ToolCall
from climber.models.sizes import clip
from climber.models.spending import Spend
from climber.util.text import Json, storable

LONGEST_RESULT = 16_000  # bytes


class LoopState(msgspec.Struct):
    messages: list[Message] = []  # what the model is shown, cut to fit
    transcript: list[Json] = []  # the whole conversation, in OpenAI chat form
    replies: list[Reply] = []  # as the model gave them, before any hook; those of inner loops too
    output: str = ""
    waiting: list[ToolCall] = []  # calls that have no result yet
    running: bool = False  # the first of those has been started
    unchecked: bool = False  # the output is an answer, and is yet to be verified
    grade: Grade | None = None  # of the latest answer
    failures: int = 0
    finished: bool = False
    delegated: ToolCall | None = None  # the first waiting call, as the hooks left it, once a sub-agent has it
    inner: dict[str, "LoopState"] = {}  # of the loops that this one has started, in order
    function_turns: int = 0  # replies to model-backed functions, which are not among `replies`
    answers: dict[str, str] = {}  # those functions' results, by all that decides them
    kept: dict[str, Json] = {}  # by toolkits, such as cookies. It is in no trace.
    # Of an inner loop:
    agent: str = ""
    prompts: list[str] = []  # the parts of its system prompt, its own last
    tool_names: list[str] = []
    at: int = 0  # how long the outer loop's transcript was when it started
    mark: str = ""  # DISCARDED or ADVISORY, for its messages in the trace
    # Of a sub-agent, so that its own limits hold across a resume:
    spent: Spend = Spend()
    seconds: float = 0.0

    @property
    def at_work(self) -> list["LoopState"]:
        """This one, and each inner one that the one before it waits for."""
        busy = [each for each in self.inner.values() if each.at == len(self.transcript) and not each.finished]
        return [self, *(busy[-1].at_work if busy else ())]

    @property
    def innermost(self) -> "LoopState":
        return self.at_work[-1]

    def flattened(self, path: tuple[str, ...] = (), marks: tuple[str, ...] = ()) -> list[Json]:
        """The transcript, with those of inner loops where they took place."""
        mark: dict[str, Json] = {AGENT_PATH: list(path)} if path else {}
        mark |= dict.fromkeys(filter(None, marks), True)
        messages = [
            {"role": "system", "content": prompt, OFFERED: self.tool_names, **mark} for prompt in self.prompts
        ]
        shown = 0
        for inner in self.inner.values():
            messages += [message | mark for message in self.transcript[shown : inner.at]]
            messages += inner.flattened((*path, inner.agent), (*marks, inner.mark))
            shown = inner.at
        return messages + [message | mark for message in self.transcript[shown:]]

    def tell(self, text: str) -> None:
        self.messages.append(Message("user", storable(text)))
        self.transcript.append({"role": "user", "content": storable(text)})

    def add_reply(self, reply: Reply, **marks: Json) -> None:
        # Providers refuse a history that holds a name which no tool could have.
        calls = tuple(
            replace(c, name=re.sub(r"[^A-Za-z0-9_-]", "_", c.name)[:64] or "_") for c in reply.calls
        )
        self.messages.append(Message("assistant", reply.text, calls, signed=reply.signed))
        written = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in reply.calls
        ]
        extra = {"tool_calls": written} if written else {}
        self.transcript.append({"role": "assistant", "content": reply.text, **extra, **marks})
        self.output, self.waiting = reply.text, list(reply.calls)
        self.unchecked = not reply.calls and reply.ending == "done"

    def add_result(self, result: Result, longest: int) -> None:
        call_id, failed = self.waiting[0].id, result.is_error
        self.messages.append(Message("tool", clip(result.text, longest), call_id=call_id, is_error=failed))
        text = clip(result.text, LONGEST_RESULT)
        extra = {"is_error": True} if failed else {}
        self.transcript.append({"role": "tool", "tool_call_id": call_id, "content": text, **extra})
        self.waiting, self.running, self.delegated = self.waiting[1:], False, None

    def add_grade(self, grade: Grade | None, attempts: int) -> None:
        self.grade, self.unchecked = grade, False
        if grade:
            self.transcript[-1] = {**self.transcript[-1], "grade": asdict(grade)}
            self.failures += not grade.passed
        self.finished = not grade or grade.passed or self.failures >= attempts
        if grade and not self.finished:
            self.tell(f"Your answer did not pass its check. {grade.feedback}".strip() + "\n\nAnswer again.")

    def identified(self, reply: Reply) -> Reply:
        """With an id of its own for every call, which small models' servers do not always give."""
        calls, used = [], {message.get("tool_call_id") for message in self.transcript}
        for call in reply.calls:
            if call.id in used or not re.fullmatch(r"[A-Za-z0-9_-]{1,128}", call.id):
                call = replace(
                    call, id=next(new for n in count(len(used)) if (new := f"call_{n}") not in used)
                )
            used.add(call.id)
            calls.append(call)
        return replace(reply, calls=tuple(calls))
