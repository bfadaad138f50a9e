"""`plan`: write a plan, carry out each step, and plan again when one fails."""

import re

from pydantic import BaseModel, Field

from climber.agent.nesting import Answering
from climber.agent.shapes.roles import Roles

_ON_FAILURE = 'If you cannot do this step, begin your reply with "FAILED:", and say why.'
# Models also put the step's number first, or say what they tried. A line of a test's output has no colon.
_FAILED = re.compile(r"\A\W*(?:(?i:step) \d+\W*)?(?:FAILED\b|(?i:failed)\W*:)|\n\W*FAILED[*_`]*:")


class WrittenPlan(BaseModel):
    steps: list[str] = Field(description="What is still to do, in order.")


def answer(roles: Roles) -> Answering:
    done, reports = None, list[str]()
    for _ in range(roles.settings.plan.attempts):
        shown = {"steps_so_far": "\n\n".join(reports), "calls_already_made": roles.calls} if reports else {}
        plan = yield from roles.advise("planner", WrittenPlan, **shown)
        listed = "\n".join(f"{number}. {step}" for number, step in enumerate(plan.steps, 1))
        for number, step in enumerate(plan.steps, 1):
            opening = f"The {'new ' * bool(reports)}plan:\n{listed}" if number == 1 else ""
            request = opening, roles.prompts["step"], _ON_FAILURE, f"Step {number}: {step}"
            done = yield from roles.work("executor", *request, after=done, answers=False)
            reports.append(f"Step: {step}\nReport: {done.output}")
            if _FAILED.search(done.output):
                roles.begin_again()
                break
        else:
            break
    return (yield from roles.work("executor", roles.prompts["answer"], after=done)).output
