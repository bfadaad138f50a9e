"""What the grader said, and expected against actual output."""

import re
from collections.abc import Iterator

from climber.analysis.detectors import calls, limits, weights
from climber.analysis.wording import finding, gist, last_reply, mask
from climber.domain.finding import Finding
from climber.domain.run import Run
from climber.graders.answers import parsed
from climber.util.text import Json, as_text, fold, one_line

WRONG_OUTPUT = "wrong_output"
ANY_OUTPUT = f"{WRONG_OUTPUT}::"  # the signature where the expected value is no label
ANY_OUTPUT_TITLE = "The answer is not the expected one"

_MOST_POINTS = 30
_WORDS = re.compile(r"[^\W\d_]")
_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])?\s+")
_LABEL = re.compile(r"(?=.*[^\W\d])\S+(?: \S+){0,3}")
_SIDE_RATING = re.compile(r"[\w. -]{1,60} = -?[\d.]+(?::|$)")  # such as "toxicity = 0: none found"
_COMPARISON = re.compile(r'expected (?:a match for )?(?:["\[{\d-]|true|false|null).*, got ')
_COMPARING_WORDS = re.compile(
    r"(?:\W|\b(?:expected|wanted|got|received|actual|answer|output|reply|was|is|be|should|but|not?|the|an?|"
    r"nothing|none|null|empty|string)\b)*"
)


def grades(run: Run) -> Iterator[Finding]:
    if run.outcome == "pass" or run.stop_reason in limits.DIED:
        return
    feedback = (run.feedback or "").strip()
    expects_calls = calls.expects_calls(run)
    has_answer = run.expected is not None and not expects_calls
    if has_answer and run.outcome == "fail" and _only_compares(run, feedback):
        yield _wrong_output(run)
        return
    points = _points(feedback)
    # A rating that did not decide the outcome may as well be praise.
    points = [line for line in points if not _SIDE_RATING.match(line)] or (
        points if run.outcome == "fail" else []
    )
    for line in points:
        wording = mask(line)
        if not (expects_calls and calls.restates(run, line)) and not _repeats_an_error(run, wording):
            yield finding(run, "feedback", f"Feedback: {wording}", line, last_reply(run), wording=wording)


def _points(feedback: str) -> list[str]:
    """Each line of a list of failed checks, or the one telling line of a program's output."""
    lines = [line for line in feedback.splitlines() if _WORDS.search(line) and not line.endswith(":")]
    # pytest follows a test's own message with the assertion, and that with its values, which only restate it.
    if (at := next((n for n, line in enumerate(lines) if line.startswith("assert ")), None)) is not None:
        lines = lines[: at or 1]
    if len(lines) > _MOST_POINTS or "Traceback (most" in feedback:
        return [gist(feedback)]
    return [_BULLET.sub("", line) for line in lines]


def _only_compares(run: Run, feedback: str) -> bool:
    """Whether the feedback says no more than that the output is not what was expected."""
    if not feedback:
        return True
    if _COMPARISON.match(feedback[:2000]):
        return "\n" not in feedback
    expected, said = fold(as_text(run.expected)), fold(feedback)
    if len(said) > 500:
        return False
    output = "" if run.output is None else fold(as_text(run.output))
    if not (expected and output):  # Any feedback has an empty text in it, so that shows nothing.
        rest = said.replace(expected or output, " ") if expected or output else said
        return rest != said and _COMPARING_WORDS.fullmatch(rest) is not None
    quotes_both = all(
        value in said and re.search(rf"(?<!\w){re.escape(value)}(?!\w)", said) for value in (expected, output)
    )
    return quotes_both and len(said.replace(expected, "").replace(output, "").split()) <= 8


def _repeats_an_error(run: Run, wording: str) -> bool:
    said = wording.casefold().rstrip(".!")
    errors = (mask(gist(step.output)).casefold() for step in run.steps if step.is_error and step.output)
    return any(
        (said in error and 3 * len(said) > len(error)) or (error in said and 2 * len(error) > len(said))
        for error in errors
    )


def _wrong_output(run: Run) -> Finding:
    field, expected = _first_difference(run.expected, run.output)
    label = fold(as_text(expected)) if isinstance(expected, str | bool) else ""
    if len(label) <= 60 and _LABEL.fullmatch(label):
        key, title = f"{field}={label}", f'Does not answer "{label}" when it should'
        title = f'Does not set {field} to "{label}" when it should' if field else title
    else:
        key, title = field, f"The answer has the wrong {field}" if field else ANY_OUTPUT_TITLE
    detail = f"Expected {one_line(run.expected, 400)}, got {one_line(run.output, 400)}."
    return finding(run, WRONG_OUTPUT, title, detail, last_reply(run), key=key, weight=weights.WEAK)


def _first_difference(expected: Json, output: Json) -> tuple[str, Json]:
    """The first field that differs (empty for the whole answer), and its expected value."""
    if isinstance(fields := parsed(expected), dict) and isinstance(given := parsed(output), dict):
        return next(((key, value) for key, value in fields.items() if given.get(key) != value), ("", None))
    if isinstance(expected, list) and isinstance(output, str):  # parts that the answer should contain
        return "", next((part for part in expected if fold(as_text(part)) not in fold(output)), None)
    return "", expected
