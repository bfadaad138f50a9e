"""Notes what each model call of a trace was sent, where the transcript alone would not tell.

One transcript holds the calls of all the trace's agents, and a call may have had another prompt, fewer
messages or fewer tools than those before it.
"""

from collections.abc import Mapping

import msgspec

from climber.domain.run import Shown, Step
from climber.ingest.spans.conversation import ConversationEntry
from climber.ingest.spans.operation import Operation
from climber.util.values import dig


def note_requests(
    conversation: list[ConversationEntry],
    positions: Mapping[ConversationEntry, int],
    steps: list[Step],
    all_tools: set[str],  # those that any model call of the trace lists
) -> None:
    earlier: list[ConversationEntry] = []
    with_tools = {entry.sent[0] for entry in conversation if entry.sent and entry.span and entry.span.tools}
    for entry in conversation:
        if (span := entry.span or entry.during) and entry.step.kind == "model" and not entry.is_history:
            sent = [one for one in dict.fromkeys(entry.sent) if _says_something(one)]
            is_news = (
                sent != earlier and all(one in positions for one in sent) and _is_whole(sent, earlier, entry)
            )
            tools = tool_names(span)
            # Some tracers list the tools only with an agent's first call.
            is_listed = tools or not (entry.calls or with_tools.issuperset(entry.sent[:1]))
            shown = Shown(
                [positions[one] for one in sent] if is_news else None,
                tools if is_listed and set(tools) != all_tools else None,
            )
            if shown != Shown():
                steps[positions[entry]].shown = msgspec.json.encode(shown).decode()
        earlier += filter(_says_something, (entry, *entry.calls))


def tool_names(call: Operation) -> list[str]:
    return [str(dig(tool, "function", "name")) for tool in call.tools or []]


def _says_something(entry: ConversationEntry) -> bool:
    return entry.step.kind == "tool" or bool(entry.step.output)


def _is_whole(
    sent: list[ConversationEntry], earlier: list[ConversationEntry], call: ConversationEntry
) -> bool:
    """Some tracers record only what is new in a request, or only its prompt. A whole request has the user's
    words, and either the latest step or this agent's own latest."""
    own = next((one for one in reversed(earlier) if one.step.agent == call.step.agent), None)
    return any(one.step.kind == "user" for one in sent) and (earlier[-1] in sent or own in sent)
