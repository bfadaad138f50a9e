import inspect
import json

import pytest

from climber.config import BacktestSettings
from climber.domain.messages import to_steps
from climber.domain.run import Run
from climber.evaluation.backtest.requests import RebuildError
from climber.evaluation.backtest.requests.builder import RequestBuilder
from climber.evaluation.backtest.requests.conversation import recorded_request


def tool(name, description, **parameters):
    properties = {
        key: {"type": "string"} | ({"description": text} if text else {}) for key, text in parameters.items()
    }
    function = {
        "name": name,
        "description": description,
        "parameters": {"type": "object", "properties": properties},
    }
    return {"type": "function", "function": function}


def offered(base, edited, recorded, history=None, **settings):
    call = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": '{"order": "A"}'}}
    steps = to_steps([{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [call]}])
    run = Run(format="plain", steps=steps, tools=recorded)
    builder = RequestBuilder(BacktestSettings(model="openai:m", **settings), base, history)
    found = builder.request(builder.read(base | edited), run, recorded_request(run, 1)).tools
    fields = ({"name": t.name, "description": t.description, "parameters": t.parameters} for t in found)
    return [{"type": "function", "function": function} for function in fields]


REFUND, SHIP = tool("refund", "Pay back.", order="The id."), tool("ship", "Send it.", order="The id.")


@pytest.mark.parametrize("path", ["t.json", "t.yaml", "t.py", "t.ts"])
def test_whole_definitions_follow_the_file(path):
    def files(*tools):
        return {path: {"t.py": "TOOLS = ", "t.ts": "export const tools = "}.get(path, "") + json.dumps(tools)}

    new = tool("refund", "Pay back, once.", order="The id, with #.", why=None), tool("note", "Write it down.")
    new[0]["function"]["parameters"]["required"] = ["order"]
    assert offered(files(REFUND, SHIP), {}, [REFUND, SHIP]) == [REFUND, SHIP]
    assert offered(files(REFUND, SHIP), files(*new), [REFUND, SHIP]) == list(new)
    assert offered(files(REFUND, SHIP), files(new[0], SHIP), [REFUND]) == [new[0]]
    assert offered(files(REFUND, SHIP), files(*new), []) == list(new)
    assert offered(files(*new), {}, [REFUND, SHIP], {path: [files(REFUND, SHIP)[path]]}) == list(new)


def test_json_may_have_comments_but_an_edit_may_not_break_it():
    strict = json.dumps([REFUND])
    loose = f"// Our tools\n{strict[:-1]},]"
    edited = offered({"t.json": loose}, {"t.json": loose.replace("Pay back", "Refund")}, [REFUND])
    assert edited == [tool("refund", "Refund.", order="The id.")]
    for broken in (loose, strict[:20]):
        with pytest.raises(RebuildError, match="does not parse"):
            offered({"t.json": strict}, {"t.json": broken}, [REFUND])


def test_what_the_agents_code_adds_to_a_definition_stays():
    def sent(words):
        found = tool("refund", f"Pay back at most 50 euros{words}.", order="The id.")
        found["function"]["parameters"]["additionalProperties"] = False
        return [found]

    base, edited = (
        {"t.json": json.dumps([tool("refund", f"Pay back at most {{limit}} euros{words}.", order="The id.")])}
        for words in ("", ", once")
    )
    assert offered(base, edited, sent("")) == sent(", once")


DOCSTRINGS = '''
def refund(order, why):
    """Pay back.

    Args:
        order: The id.
    """

def ship(order):
    """Send it.

    Args:
        order: The id.
    """

def note(): pass
'''


def test_a_docstring_is_sent_in_the_parts_that_the_framework_sent():
    edited = DOCSTRINGS.replace("Pay back.", "Pay back.\n\n    Only once.").replace("pass", '"Write it."')
    edited = edited.replace("The id.", "The id, with #.\n        why: A reason.", 1)
    base, edited = {"t.py": DOCSTRINGS}, {"t.py": edited}
    recorded = [tool("refund", "Pay back.", order="The id.", why=None), SHIP, tool("note", "")]
    wanted = tool("refund", "Pay back.\n\nOnly once.", order="The id, with #.", why="A reason.")
    assert offered(base, edited, recorded) == [wanted, SHIP, tool("note", "Write it.")]

    def whole(files):
        exec(files["t.py"], scope := {})
        return [tool("refund", inspect.getdoc(scope["refund"]), order=None, why=None)]

    assert offered(base, edited, whole(base)) == whole(edited)


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("t.ts", "refund = tool({description: 'Pay back.', input: {order: z.string().describe('The id.')}})"),
        ("t.py", "@tool(description='Pay back.')\ndef refund(order: Annotated[str, 'The id.']): ..."),
        ("t.toml", "[refund]\ndescription = 'Pay back.'\norder = 'The id.'"),
    ],
)
def test_descriptions_in_other_forms(path, source):
    edited = source.replace("Pay back", "Refund").replace("The id", "Its number")
    assert offered({path: source}, {path: edited}, [REFUND]) == [
        tool("refund", "Refund.", order="Its number.")
    ]


def test_tools_that_nothing_defines_are_inferred_from_the_calls():
    assert offered({"p.md": "Be kind."}, {}, []) == [tool("refund", "", order=None)]
