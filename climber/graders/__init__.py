"""Graders: each takes a request and gives a score from 0 to 1, with feedback."""

from collections.abc import Callable

from climber.graders import answers, reported, tool_calls
from climber.util.text import Json

# Raises OutageError where it cannot grade.
Grader = Callable[[dict[str, Json]], tuple[float, str]]

# For each kind: its grader, and what it finds wrong with a case's `expected`.
KINDS: dict[str, tuple[Grader, Callable[[Json], str | None]]] = {
    "exact": answers.with_alternatives(answers.exact, answers.check_given),
    "contains": answers.with_alternatives(answers.contains, answers.check_parts),
    "regex": answers.with_alternatives(answers.regex, answers.check_pattern),
    "json": answers.with_alternatives(answers.same_json, answers.check_given),
    "tool_calls": (tool_calls.grade, tool_calls.check),
    "reported": (reported.grade, lambda _: None),
}
