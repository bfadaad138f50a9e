"""`reflect`: criticize the answer, and try again with the criticism."""

from pydantic import BaseModel, Field

from climber.agent.nesting import Answering
from climber.agent.shapes.roles import Roles


class Criticism(BaseModel):
    criticism: str = Field(description="What is wrong or missing, if anything, and how to mend it.")
    passed: bool = Field(description="Whether the answer can stand as it is.")


def answer(roles: Roles) -> Answering:
    draft = yield from roles.work("author")
    for _ in range(roles.settings.reflect.rounds):
        review = yield from roles.advise("critic", Criticism, calls_made=roles.calls, answer=draft.output)
        if review.passed:
            break
        roles.begin_again()
        request = roles.show("criticism", review.criticism), roles.prompts["revise"]
        draft = yield from roles.work("author", *request, after=draft)
    return draft.output
