"""A night on the multi-turn example. One scripted model plays both the desk and the customer."""

import json
import re

import pytest

from tests.model_server import call, say_json

pytestmark = pytest.mark.slow


def customer(prompt):
    goal, heard = prompt.splitlines()[1], re.findall(r"^Agent: (.*)", prompt, re.MULTILINE)
    address = re.search(r'"(.+)"', goal)
    answers = {
        None: f'Please deliver to "{address[1]}".' if address else "I would like to cancel.",
        "Which order?": re.search(r"T\d+", goal)[0],
        "Shall I go ahead?": "Yes.",
    }
    message = answers.get(heard[-1] if heard else None, "")
    return say_json(message=message, done=not message)


def desk(system, messages):
    """Refunds a cancelled order only where its prompt speaks of refunds."""
    asked, *answers = (message["content"] for message in messages if message["role"] == "user")
    called = [made["function"]["name"] for message in messages for made in message.get("tool_calls") or []]
    if not answers:
        return "Which order?"
    order, address = answers[0], re.search(r'"(.+)"', asked)
    if len(answers) == 1:
        return "Shall I go ahead?" if called else call("find_order", order_id=order)
    plan = [call("change_address", order_id=order, address=address[1])] if address else []
    plan = plan or [call(name, order_id=order) for name in ("cancel_order", "refund_order")]
    plan = plan if "refund" in system else plan[:1]
    return [*plan, "That is done."][len(called) - 1]


def model(body):
    system, *messages = body["messages"]
    return desk(system["content"], messages) if body.get("tools") else customer(messages[0]["content"])


def test_a_night_teaches_the_desk_to_refund(example):
    asked = []
    project = example("multi-turn", lambda body: asked.append(body) or model(body))
    winner, changed = project.night(budget=60)
    assert (changed, winner["verdict"]) == (["desk/prompt.md"], "confirmed")

    run, steps = project.transcript("fail")
    assert run["input"] == "I would like to cancel."
    assert [kind for kind, *_ in steps].count("user") == 3
    found, cancelled = (json.loads(output) for kind, _, _, output in steps if kind == "tool")
    assert (found["status"], cancelled["status"]) == ("packing", "cancelled")
    assert "Do not bring up money" not in str([body for body in asked if body.get("tools")])
