"""A run as a case: its input, and what to expect of the agent."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal

from climber.config import GraderSettings
from climber.domain.conversation import GOAL, RECORDED, dialogue, scenario_of
from climber.domain.messages import to_messages
from climber.domain.rule import Rule
from climber.domain.run import Run, Step
from climber.domain.speakers import kept_calls
from climber.domain.step_index import StepIndex, is_read_only
from climber.errors import SetupError
from climber.graders import KINDS, tool_calls
from climber.graders.answers import parsed
from climber.graders.cluster_check import ClusterCheck
from climber.store import Connection, drafting
from climber.store.rules import load_rules
from climber.store.runs import load_runs
from climber.util.masking import MASK
from climber.util.text import Json, as_text

Expect = Literal["calls", "check"]

_MOST_WORDS = 6  # in an argument that another run could be expected to word alike
_OF_ANSWERS = ("exact", "contains", "regex", "json")
_CUT_SHORT = ("error", "crash", "timeout")


def input_of(run: Run) -> Json:
    """The conversation, if the user spoke more than once."""
    turns = dialogue(run.steps)
    if turns and turns[-1]["role"] == "user" and run.stop_reason not in _CUT_SHORT:
        last = next(step for step in reversed(run.steps) if step.output and step.kind in ("user", "tool"))
        turns = turns[:-1] if last.kind == "user" else turns  # A goodbye that nothing followed.
    if sum(turn["role"] == "user" for turn in turns) < 2:
        return run.input
    goal = run.metadata.get("goal") or run.metadata.get("instruction")
    return {**({GOAL: goal} if isinstance(goal, str) else {}), RECORDED: turns}


def guess_read_only(tools: Sequence[str]) -> list[str]:
    return [tool for tool in tools if is_read_only(tool)]


def read_only_line(tools: Sequence[str]) -> str:
    return f"read_only = {json.dumps(list(tools))}"


def require_grader_for(expected: Iterable[Json], tools: Sequence[str], grader: GraderSettings | None) -> None:
    """A grader of answers would compare the agent's words with a list of calls, and fail every rollout."""
    calls = (call for each in expected if not tool_calls.check(each) for call in each)
    if grader and grader.kind in _OF_ANSWERS and any(call["name"] in tools for call in calls):
        raise SetupError(
            f'These runs expect tool calls, which the "{grader.kind}" grader does not look at. Set '
            'kind = "tool_calls" under [grader], and try again.'
        )


class Expectations:
    """Finds an `expected` that a passing run meets, or that a failed one does not."""

    def __init__(self, connection: Connection, grader: GraderSettings | None, only: Expect | None) -> None:
        self._connection, self._only = connection, only
        self._kind = "tool_calls" if only == "calls" or grader is None else grader.kind
        self._needs_calls = only == "calls" or (grader is not None and grader.kind == "tool_calls")
        self.tools = drafting.called_tools(connection)
        chosen = grader.read_only if grader else None
        self.read_only = guess_read_only(self.tools) if chosen is None else chosen

    def of(self, run: Run, case_input: Json, main_signature: str | None) -> Json:
        if self._only == "check":
            return self._check(run, main_signature)
        answers = list(self._answers(run, case_input))
        if run.outcome == "pass":
            return next((answer for answer in answers if not self._fails(run, answer)), None)
        # Calls that the run made correctly would let it pass, so they are the last resort.
        telling = [answer for answer in answers if not self.are_calls(answer) or self._fails(run, answer)]
        check = None if telling or self._only else self._check(run, main_signature)
        return next((each for each in (*telling, check, *answers) if each is not None), None)

    def are_calls(self, expected: Json) -> bool:
        return self._kind == "tool_calls" and not tool_calls.check(expected)

    def sorted_tools(self) -> tuple[list[str], list[str]]:
        """Those that only read, and the others that runs have called."""
        return self.read_only, [tool for tool in self.tools if not tool_calls.is_listed(tool, self.read_only)]

    def _answers(self, run: Run, case_input: Json) -> Iterator[Json]:
        takes_calls = self._kind == "tool_calls" and bool(self.tools)
        if run.expected is not None and self.are_calls(run.expected):
            yield self._changing([(call["name"], call.get("arguments")) for call in run.expected])
        elif run.expected is not None and not self._needs_calls:
            yield run.expected
        twin = None if run.outcome == "pass" else drafting.passing_twin(self._connection, run.run_id)
        for passed in [run] if run.outcome == "pass" else load_runs(self._connection, [twin] if twin else []):
            if takes_calls:
                every = list(map(Step.original, passed.steps))
                steps = [every[at] for at, is_advice in kept_calls(every) if not is_advice]
                yield self._changing([(step.name or "", step.input) for step in steps if not step.is_error])
            elif self._kind in ("exact", "json") and passed.output and not scenario_of(case_input):
                yield passed.output

    def _changing(self, calls: list[tuple[str, Json]]) -> list[Json]:
        return [
            {"name": name, "arguments": _repeatable(parsed(arguments))}
            for name, arguments in calls
            if not tool_calls.is_listed(name, self.read_only)
        ]

    def _fails(self, run: Run, expected: Json) -> bool:
        # A pattern is not run here, as it may never end.
        if self._kind in ("exact", "contains", "json") and tool_calls.check(expected):
            grade, check = KINDS[self._kind]
            return not check(expected) and not grade({"expected": expected, "output": run.output})[0]
        if not self.are_calls(expected):
            return False
        request = {"messages": to_messages(run.steps), "output": run.output, "read_only": self.read_only}
        return not tool_calls.grade(request | {"expected": expected})[0]

    def _check(self, run: Run, main_signature: str | None) -> Json:
        """That of the run's cluster. A run in none, such as a sealed one, gets a rule that it breaks."""
        if run.outcome == "pass":
            return None
        index, rules = StepIndex(run.steps), self._rules.get(run.agent or None, [])
        broken = [rule for rule in rules if rule.check(index).state == "broken"]
        main = [rule for rule in broken if (main_signature or "").endswith(f"#{rule.id}")]
        if not main and (asked := drafting.cluster_question(self._connection, run.run_id)):
            return ClusterCheck(question=asked[0], model=asked[1]).as_expected()
        return ClusterCheck.of_rules(main or broken[:1]).as_expected() if broken else None

    @cached_property
    def _rules(self) -> dict[str | None, list[Rule]]:
        return load_rules(self._connection)


def _repeatable(arguments: Json) -> dict[str, Json]:
    """Without prose, which no other run would word alike, and without what was masked."""
    return {
        name: value
        for name, value in (arguments if isinstance(arguments, dict) else {}).items()
        if MASK not in as_text(value) and not (isinstance(value, str) and len(value.split()) > _MOST_WORDS)
    }
