"""Lessons for the prompt: the form of an answer, corrected examples, and rules of conduct."""

import re
from collections import Counter
from collections.abc import Iterator

from climber.domain.run import Run
from climber.proposals.builtin.lessons import Lesson, Study
from climber.proposals.builtin.requests import expected_calls, request_of
from climber.proposals.builtin.wording import clean, parsed, quote, sentence, shown
from climber.proposals.guards.quotes import phrase
from climber.util.text import as_text, counted, listed

_BE_BRIEF = {
    "Ask for fewer steps": "Work in as few steps as your instructions allow, and answer as soon as you have "
    "what you need."
}
_ASK_FOR_LESS = {
    "Ask for smaller tool results": "Ask tools only for the part that you need, and do not repeat their "
    "results in your replies."
}
# For each kind of finding, the titles and texts of the rules to try.
RULES = {
    "repeated_call": {
        "Forbid repeating a call to {tool}": "Never call {tool} twice with the same arguments: use the "
        "result that you already have.",
        "Say what to do when {tool} does not help": "If {tool} does not give what you need, change the "
        "arguments, try another tool or tell the user.",
    },
    "no_result": {
        "Say to wait for the result of {tool}": "Call {tool} by itself, and wait for its result before you "
        "go on or answer."
    },
    "budget_stop": {
        **_BE_BRIEF,
        "Say when to stop trying": "If two tries at a step bring no progress, stop and say what you found.",
    },
    "timeout": _BE_BRIEF,
    "slow_turn": _BE_BRIEF | _ASK_FOR_LESS,
    "runaway_cost": _BE_BRIEF | _ASK_FOR_LESS,
    "context_overflow": _ASK_FOR_LESS,
    "truncated_reply": {
        "Ask for short replies": "Keep each reply short, and put the answer first, so that it is never "
        "cut off."
    },
    "empty_reply": {
        "Ask for a reply in words": "Always end with a reply in words, even when a tool has done the work "
        "or found nothing."
    },
    "refusal": {
        "Say when to decline": "Help with any request that your instructions and tools cover; decline only "
        "what they forbid."
    },
    "double_turn": {
        "Ask for one message a turn": "Send one message a turn, and then wait for the user or for a tool's "
        "result."
    },
}
# How the built-in graders' feedback shows that `expected` is not the whole answer.
_PARTIAL = {r"expected a match for ": "should match", r"expected .* in the output": "should include"}


def rules(study: Study) -> Iterator[Lesson]:
    cluster = study.brief.cluster
    reason = (
        f"{counted(len(study.brief.failures), 'failed run')} showed this: {sentence(clean(cluster.title))}"
    )
    tool = clean(study.tool or "a tool", 80)
    for title, rule in RULES.get(cluster.kind, {}).items():
        for about in [None, study.tool] if study.tool and "{tool}" in rule else [None]:
            yield Lesson(about, rule.format(tool=tool), title.format(tool=tool), reason)


def answer_form(study: Study) -> Iterator[Lesson]:
    """Where most answers are right but for their form."""
    failures = study.brief.failures
    for rule, count in Counter(filter(None, map(_form_rule, failures))).most_common():
        if 2 * count >= len(failures):
            reason = f"{count} of {counted(len(failures), 'failed answer')} had the wrong form."
            yield Lesson(None, rule, "Say what form the answer takes", reason)


def corrected_examples(study: Study) -> Iterator[Lesson]:
    failures = [run for run in study.brief.failures if run.expected not in (None, "", [])]
    if examples := study.examples(failures):
        reason = f"{counted(len(failures), 'run')} failed; the prompt now corrects {len(examples)}."
        text = " ".join(f"For {quote(request_of(run))}, {_right_answer(run)}." for run in examples)
        yield Lesson(None, text, "Add corrected examples to the prompt", reason)


def _right_answer(run: Run) -> str:
    if calls := expected_calls(run):
        return "call " + listed(
            [clean(name, 80) + (f" with {shown(given)}" if given else "") for name, given in calls.items()]
        )
    expected = parsed(run.expected)
    verb = next((verb for sign, verb in _PARTIAL.items() if re.match(sign, run.feedback or "")), "is")
    return f"the answer {verb} {shown(expected)}"


def _form_rule(run: Run) -> str | None:
    expected, output = parsed(run.expected), parsed(run.output)
    if isinstance(expected, dict) and expected:
        if isinstance(output, dict) and output.keys() == expected.keys():
            return None
        keys = listed([quote(key) for key in expected])
        return f"Reply with one JSON object and nothing else, with exactly the keys {keys}."
    if expected is None or isinstance(expected, list) or output is None:
        return None
    wanted, given = as_text(expected).strip(), as_text(output).strip()
    if wanted != given and wanted in (given.lower(), given.upper()):
        return f"Write the answer in {'lower' if wanted.islower() else 'upper'} case."
    if wanted != given and phrase(wanted).strip() and phrase(wanted) in phrase(given):
        return "Reply with the answer alone, with no other words or punctuation around it."
    return None
