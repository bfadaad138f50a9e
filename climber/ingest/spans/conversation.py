"""One agent's conversation, rebuilt from model calls that each repeat it and tool spans that echo it."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from climber.domain.messages.payloads import arguments_of, literal, result_of, tool_message
from climber.domain.messages.records import ChatCall, ChatMessage, ChatResult
from climber.domain.run import Step
from climber.ingest.spans.operation import Operation
from climber.ingest.spans.trace import overlap
from climber.util.values import as_str

_OPEN_CALLS = 200  # how far back a span or a result looks for its call
_CUT_NOTE_CHARS = 40  # room for a note such as "...[truncated]" at the end of a text that was cut


@dataclass(eq=False)
class ConversationEntry:
    step: Step
    calls: list["ConversationEntry"] = field(default_factory=list)  # of a reply
    span: Operation | None = None  # that recorded it
    asked: bool = False  # a message holds this call
    repeated: bool = False  # a later request has shown it
    is_cut: bool = False  # its span holds only the beginning of it
    is_history: bool = False  # it is of a turn before this trace's
    during: Operation | None = None  # the span that was being read when it first showed
    sent: list["ConversationEntry"] = field(default_factory=list)  # what a reply's request held, if whole


class Conversation:
    """Takes operations in order of time. `entries` are its messages, and calls that follow no reply."""

    def __init__(self) -> None:
        self.entries: list[ConversationEntry] = []
        self._reply: ConversationEntry | None = None
        self._said: defaultdict[tuple[str, str], list[ConversationEntry]] = defaultdict(list)
        self._calls: list[ConversationEntry] = []
        self._by_key: defaultdict[tuple[str | None, ...], list[ConversationEntry]] = defaultdict(list)
        self._earlier_turns = 0
        self._question: tuple[str, str] | None = None  # what the user said to begin this trace's turn
        self._in_history = False
        self._heard: list[ConversationEntry] = []  # in the latest request
        self.reading: Operation | None = None

    def hear(self, history: list[ChatMessage]) -> None:
        """Adds what is new in a request. The n-th copy of a message in it is the n-th one known."""
        seen: Counter[tuple[str | None, ...]] = Counter()
        waiting: list[tuple[ChatCall, ConversationEntry]] = []
        last_reply = max((n for n, message in enumerate(history) if message.role == "model"), default=-1)
        reply: ConversationEntry | None = None
        moved_on = False
        turn, heard = self._start_of_turn(history), list[ConversationEntry]()
        for number, message in enumerate(history):
            self._in_history = number < turn
            if message.is_cut and not self._is_news(message):
                continue
            if message.role == "model":
                reply, calls, first_time = self._hear_reply(message, seen, reply)
                waiting += zip(message.calls, calls, strict=True)
                if reply and not (reply.span or reply.sent):  # only this request shows what it answered
                    reply.sent = list(heard)
                heard += [reply, *calls] if reply and message.text else calls
                # History may have been trimmed, so counting would miss a user who says "yes" again.
                moved_on = first_time and number == last_reply
            else:
                reply = None
            for result in message.results:
                self._hear_result(result, waiting, seen)
            if message.role in ("system", "user") and message.text:
                known = _nth(self._said.get(key := _text_key(message.role, message.text)), key, seen)
                if known is None or (moved_on and message.role == "user"):
                    known = self._add(ConversationEntry(Step(message.role, output=message.text)))
                heard.append(known)
        self._in_history = False
        self._heard = [] if any(message.is_cut for message in history) else heard

    def _start_of_turn(self, history: list[ChatMessage]) -> int:
        """Where this trace's own turn begins in a request. What comes before, an earlier trace recorded."""
        asked = [n for n, m in enumerate(history) if m.role == "user" and m.text and not m.results]
        if self._question is not None:
            asked = [n for n in asked if _text_key("user", history[n].text or "") == self._question]
        if not asked:
            return 0
        start = asked[-1]
        self._question = _text_key("user", history[start].text or "")
        while start and history[start - 1].role in ("user", "system") and not history[start - 1].results:
            start -= 1
        return start

    def _is_news(self, cut: ChatMessage) -> bool:
        """Whether a message that is cut off says what no whole one has said."""
        if cut.role not in ("system", "user") or not cut.text:
            return False
        if (
            cut.fields is None and self.entries
        ):  # it is the text of a whole request, which could not be parsed
            return False
        role, text = _text_key(cut.role, cut.text)
        opening = text[: max(len(text) - _CUT_NOTE_CHARS, len(text) // 2)]
        return not any(key[0] == role and key[1].startswith(opening) for key in self._said)

    def begin(self) -> None:
        """Marks the calls so far as history from before this trace, which no span here can be."""
        self._earlier_turns = len(self._calls)

    def reply(self, span: Operation, messages: list[ChatMessage]) -> None:
        said = "\n".join(message.text for message in messages if message.text and message.role == "model")
        step = Step("model", span.model, output=said or span.error or None, is_error=span.error is not None)
        step.started_at, step.ended_at, step.stop_reason = span.started_at, span.ended_at, span.stop_reason
        step.input_tokens, step.output_tokens = span.input_tokens, span.output_tokens
        step.cached_tokens, step.cost_usd = span.cached_tokens, span.cost_usd
        step.agent = next((message.agent for message in messages if message.agent), None)
        self._reply = reply = self._add(ConversationEntry(step, span=span, sent=self._heard))
        for message in messages:
            reply.is_cut |= message.is_cut
            if message.text and message.text != said:
                self._said[_text_key("model", message.text)].append(reply)
            waiting = [(call, self._ask(call, reply)) for call in message.calls]
            for result in message.results:
                self._hear_result(result, waiting, Counter())

    def run(self, span: Operation) -> None:
        """Gives a call its span. A span that is not marked as a tool's counts only if a call has its name."""
        if span.kind != "tool" and ("name", span.name) not in self._by_key:
            return
        call_id = span.call_id or as_str(tool_message(span.output).get("tool_call_id"))
        call = ChatCall(call_id, span.name, arguments_of(span.input))
        entry = self._call_of(span, call)
        if entry is None and span.kind != "tool":
            return
        entry = entry or self._traced_twice(span, call) or self._new_call(call, self._reply)
        step, entry.span = entry.step, span
        text, failed = result_of(span.output)
        step.name, step.call_id = step.name or call.name, step.call_id or call.id
        step.input = call.arguments if step.input is None else step.input
        step.output = step.output if text is None else text
        step.is_error |= failed or span.error is not None
        step.started_at, step.ended_at = span.started_at, span.ended_at

    def _traced_twice(self, span: Operation, call: ChatCall) -> ConversationEntry | None:
        """A call that the model made once, and that has another tracer's span of the same time."""
        for entry in self._reply.calls if self._reply else ():
            is_alike = call.arguments is None or _canonical(call.arguments) == _canonical(entry.step.input)
            is_alike &= entry.step.name == call.name and call.id in (None, entry.step.call_id)
            if is_alike and entry.asked and entry.span and span.started_at and overlap(entry.span, span):
                return entry
        return None

    def _call_of(self, span: Operation, call: ChatCall) -> ConversationEntry | None:
        free = [
            entry
            for entry in self._calls[max(self._earlier_turns, len(self._calls) - _OPEN_CALLS) :]
            if not entry.is_history
            and (entry.span is None or (span.kind == "tool" and entry.span.kind != "tool"))
        ]
        named = [entry for entry in free if entry.step.name == call.name]
        same_id = [entry for entry in named or free if call.id and entry.step.call_id == call.id]
        fitting = same_id or named
        alike = [entry for entry in fitting if _canonical(entry.step.input) == _canonical(call.arguments)]
        fitting = alike or fitting
        latest = [entry for entry in fitting if self._reply and entry in self._reply.calls]
        return next(iter(latest or fitting), None)

    def _hear_reply(
        self, message: ChatMessage, seen: Counter[tuple[str | None, ...]], previous: ConversationEntry | None
    ) -> tuple[ConversationEntry | None, list[ConversationEntry], bool]:
        """Gives the reply where it is new, its calls, and whether no earlier request showed it."""
        calls = [self._known_call(call, seen) for call in message.calls]
        key = _text_key("model", message.text or "")
        known = _nth(self._said.get(key), key, seen) if message.text else None
        shown = [entry for entry in (known, *calls) if entry]
        first_time = not all(entry.repeated for entry in shown) or not shown
        for entry in shown:
            entry.repeated = True
        reply = known
        latest = self._reply
        if (
            message.text
            and not known
            and latest
            and not self._in_history
            and _lacks_text(latest)
            and (not shown or shown[0] in latest.calls)
        ):
            latest.step.output, latest.is_cut, reply = message.text, False, latest
            self._said[key].append(latest)
        elif not shown and (message.text or message.calls):
            # The Responses API lists one reply's text and each of its calls as messages of their own.
            reply = previous if not message.text else None
            if reply is None and latest and _lacks_text(latest) and not (latest.repeated or self._in_history):
                reply = latest
            if reply is None:
                self._reply = reply = self._add(
                    ConversationEntry(Step("model", output=message.text, agent=message.agent))
                )
        if reply:
            reply.repeated = True
        entries = [
            entry or self._ask(call, reply or self._reply)
            for call, entry in zip(message.calls, calls, strict=True)
        ]
        for entry in entries:
            entry.repeated = True
        return reply, entries, first_time

    def _known_call(self, call: ChatCall, seen: Counter[tuple[str | None, ...]]) -> ConversationEntry | None:
        by_id, by_content = ("id", call.id, call.name), ("content", call.name, _canonical(call.arguments))
        found = [_nth(self._by_key.get(key), key, seen) for key in (by_id, by_content)]
        if len(self._by_key.get(by_id, ())) > 1:
            found.reverse()  # this model reuses ids
        unasked = (entry for entry in self._calls[-_OPEN_CALLS:] if not entry.asked and not entry.repeated)
        entry = found[0] or found[1] or next((e for e in unasked if e.step.name == call.name), None)
        if entry and not entry.asked:
            self._adopt(entry, call)
        return entry

    def _hear_result(
        self,
        result: ChatResult,
        waiting: list[tuple[ChatCall, ConversationEntry]],
        seen: Counter[tuple[str | None, ...]],
    ) -> None:
        ids = [
            pair
            for pair in reversed(waiting)
            if result.id and result.id in (pair[0].id, pair[1].step.call_id)
        ]
        others = [pair for pair in waiting if result.name in (None, pair[0].name)]
        elsewhere = self._by_key.get(("result", result.id))
        if pair := next(iter(ids or ([] if elsewhere else others)), None):
            waiting.remove(pair)
            entry = pair[1]
        elif elsewhere:
            entry = elsewhere[-1]
        else:
            entry = self._unpaired(result, seen)
        text, failed = result_of(result.text)
        if entry.step.output is None:
            entry.step.output = text or ""
        entry.step.is_error |= failed or bool(result.failed)

    def _unpaired(self, result: ChatResult, seen: Counter[tuple[str | None, ...]]) -> ConversationEntry:
        """The call of a result that comes without it, as when a server keeps the history."""
        key = ("answered", result.id, result.text)
        if known := _nth(self._by_key.get(key), key, seen):
            return known
        fitting = [
            entry
            for entry in (self._reply.calls if self._reply else self._calls)
            if not entry.repeated and result.name in (None, entry.step.name)
        ]
        same = [entry for entry in fitting if entry.step.output == result.text]
        entry = next(iter(same or fitting), None) or self._new_call(
            ChatCall(result.id, result.name, None), self._reply
        )
        entry.repeated = True
        self._by_key[key].append(entry)
        return entry

    def _ask(self, call: ChatCall, reply: ConversationEntry | None) -> ConversationEntry:
        """A clock that is coarse or off may have put the call's span before the reply that asks for it."""
        early = [entry for entry in self._by_key.get(("id", call.id, call.name), []) if not entry.asked]
        if early and reply:
            entry = early[0]
            for siblings in (self.entries, *(other.calls for other in self.entries)):
                if entry in siblings:
                    siblings.remove(entry)
            reply.calls.append(entry)
            self._adopt(entry, call)
            return entry
        entry = self._new_call(call, reply)
        entry.asked = True
        return entry

    def _adopt(self, entry: ConversationEntry, call: ChatCall) -> None:
        """What the model wrote replaces what the tool's span made of it."""
        entry.asked = True
        entry.step.call_id = entry.step.call_id or call.id
        entry.step.input = entry.step.input if call.arguments is None else call.arguments
        self._index(entry, call)

    def _new_call(self, call: ChatCall, reply: ConversationEntry | None) -> ConversationEntry:
        entry = ConversationEntry(Step("tool", call.name, call.arguments, call_id=call.id))
        entry.is_history, entry.during = self._in_history, self.reading
        (reply.calls if reply else self.entries).append(entry)
        self._calls.append(entry)
        self._index(entry, call)
        return entry

    def _index(self, entry: ConversationEntry, call: ChatCall) -> None:
        keys: list[tuple[str | None, ...]] = [
            ("content", call.name, _canonical(call.arguments)),
            ("name", call.name),
        ]
        for key in keys + ([("id", call.id, call.name), ("result", call.id)] if call.id else []):
            if entry not in self._by_key[key][-_OPEN_CALLS:]:
                self._by_key[key].append(entry)

    def _add(self, entry: ConversationEntry) -> ConversationEntry:
        entry.is_history, entry.during = self._in_history, self.reading
        self.entries.append(entry)
        if entry.step.output:
            self._said[_text_key(entry.step.kind, entry.step.output)].append(entry)
        if entry.step.kind == "user":
            self._reply = None
        return entry


def _nth(
    known: list[ConversationEntry] | None, key: tuple[str | None, ...], seen: Counter[tuple[str | None, ...]]
) -> ConversationEntry | None:
    seen[key] += 1
    return known[seen[key] - 1] if known and seen[key] <= len(known) else None


def _lacks_text(reply: ConversationEntry) -> bool:
    """Its span did not record what the model said, so the next request is where that shows."""
    return reply.is_cut or (
        reply.span is not None and reply.span.output is None and reply.step.output is None
    )


def _text_key(role: str, text: str) -> tuple[str, str]:
    return role, "".join(text.split())


def _canonical(arguments: str | None) -> str:
    return json.dumps(literal(arguments) or {}, sort_keys=True)
