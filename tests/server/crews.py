"""A run of two agents, for the tests of reading."""

from climber.domain.run import Step
from tests.analysis.runs import run

TRACEBACK = (
    "Traceback (most recent call last):\n" + '  File "a.py", line 1\n    go()\n' * 40 + "KeyError: 'zip'"
)


def crew():
    """A long run, in which a helper works inside a call. Its errors are on two pages."""
    steps = [Step("model", agent="lead"), Step("tool", "ask", "{}", "Done", parent=2, agent="lead")]
    for number in range(120):
        output, at = TRACEBACK if number in (3, 110) else "ok", len(steps) + 2
        arguments = f'{{"command": "cd /app\\nmake {number}"}}'
        steps.append(Step("model", parent=3, agent="helper"))
        steps.append(Step("tool", "shell", arguments, output, output != "ok", parent=at, agent="helper"))
    return run(*steps, run_id="crew", agent="lead")
