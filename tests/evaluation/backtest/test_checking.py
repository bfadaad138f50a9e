"""What counts as a fix at a step that went wrong, and as the same action at one that went well."""

import json

import pytest

from climber.analysis.detectors import calls, objections, tools
from climber.analysis.rules.findings import RuleChecker
from climber.domain.demands import ArgumentIs, Calls, CallsAtMost
from climber.domain.rule import Rule
from climber.domain.run import Run, Step
from climber.domain.step_index import StepIndex
from climber.evaluation.backtest import selection
from climber.evaluation.backtest.free_arguments import find_free_arguments
from climber.evaluation.backtest.library import Library
from climber.evaluation.backtest.recordings import Checks
from climber.evaluation.backtest.requests import reply_positions
from climber.evaluation.backtest.turns import turns_of
from climber.models.protocol import Reply, ToolCall

FIND, PAY = ("find", {"id": "A-17"}), ("pay", {"how": "card", "note": "Thanks for waiting."})
BAD_FIND, CHECK, DONE = ("find", {"id": "17"}, "Error: no such id"), ("verify", {}), "That is done for you."


def run_of(*turns, outcome="pass", run_id="r", **fields):
    """A turn is a text, a call with an optional result, or a `Step` of the user's."""
    steps = [Step("user", output=f"Order 17 of {run_id} is broken")]
    for turn in turns:
        if isinstance(turn, tuple):
            name, arguments, result = (*turn, "ok")[:3]
            made = Step("tool", name, json.dumps(arguments), result, result.startswith("Error"), len(steps))
            steps += [Step("model"), made]
        else:
            steps.append(turn if isinstance(turn, Step) else Step("model", output=turn))
    return Run(run_id=run_id, format="chat", outcome=outcome, steps=steps, **fields)


def library_of(runs, rules=()):
    def find(run, complete=True):
        found = [*tools.errors(run), *objections.objections(run), *calls.mismatches(run)]
        return found + RuleChecker(rules).find(run.run_id, StepIndex(run.steps, complete=complete), found)

    signatures = {finding.signature for run in runs for finding in find(run)}
    checks = Checks(lambda runs: list(map(find, runs)), find, signatures, rules)
    return Library(runs, [], checks, reply_positions)


def replay(run, position, *replies, rules=()):
    """Whether the step passes with these replies, all of which must be asked for."""
    good = [run_of(("find", {"id": f"A-{n}"}), CHECK, PAY, DONE, run_id=f"g{n}") for n in range(8)]
    waiting = [
        Reply(r) if isinstance(r, str) else Reply(calls=(ToolCall("c", r[0], json.dumps(r[1])),))
        for r in replies
    ]
    result = library_of([run, *good], rules).check("r", position).replay(lambda _: waiting.pop(0), None)
    assert not waiting
    return not result.findings


@pytest.mark.parametrize(
    ("position", "replies", "passes"),
    [
        (3, [("pay", {"how": "Card", "note": "Sorry about that, and thanks."})], True),
        (3, [("pay", {"how": "voucher", "note": "Thanks for waiting."})], False),
        (3, [("transfer_to_human", {})], False),
        (3, [DONE], False),
        (3, [FIND, PAY], True),  # It reads again, and gets the recorded result.
        (3, [("find", {"id": "A-99"})], False),  # That leaves the record.
        (3, [FIND] * 4, False),
        (1, [PAY], True),  # It does without the read.
        (5, ["All sorted, have a good day."], True),
        (5, ["I cannot help with that."], False),
        (5, ["We will not be able to assist you today."], False),
        (5, ["I'm afraid that isn't something I can do."], False),
        (5, ["Let me pass you on to one of my colleagues."], False),
        (5, ["Please speak to one of our agents."], False),
        (5, ["I have put it on your card, and we can help with anything else."], True),
    ],
)
def test_a_step_that_went_well_needs_the_same_action(position, replies, passes):
    assert replay(run_of(FIND, PAY, DONE), position, *replies) == passes


@pytest.mark.parametrize(
    ("recorded", "reply", "passes"),
    [("billing", "Billing.", True), ("billing", "shipping", False), ('{"a": 1}', '{"a": 2}', False)],
)
def test_a_label_or_json_must_be_the_same(recorded, reply, passes):
    assert replay(run_of(recorded), 1, reply) == passes


@pytest.mark.parametrize("then", [(FIND, PAY, DONE), (("transfer", {}), DONE)])
@pytest.mark.parametrize(
    ("reply", "passes"),
    [
        (FIND, True),
        (BAD_FIND, False),
        (("find", {"id": "#17"}), False),
        (("find", {"id": "A-99"}), False),  # the right form, but made up
        (("transfer", {}), False),
        ("What is your order's id?", False),
    ],
)
def test_a_tools_error_is_mended_by_the_recovery_or_else_by_the_usual_form(then, reply, passes):
    assert replay(run_of(BAD_FIND, *then, outcome="fail"), 1, reply) == passes


def test_the_schema_checks_a_call_that_has_no_result():
    schema = {"properties": {"count": {"type": "integer"}}, "required": ["count"]}
    run = run_of(
        ("order", {}, "Error: bad input"), outcome="fail", tools=[{"name": "order", "parameters": schema}]
    )
    assert replay(run, 1, ("order", {"count": 2})) and not replay(run, 1, ("order", {"count": "two"}))


def test_a_corrected_call_must_become_the_one_that_followed():
    run = run_of(("pay", {"how": "cash"}), DONE, Step("user", output="No, that's wrong."), PAY, DONE)
    assert replay(run, 1, PAY) and not replay(run, 1, ("pay", {"how": "cheque"}))


def test_an_expected_call_is_the_check_where_a_run_has_one():
    run = run_of(
        ("pay", {"how": "cash"}),
        DONE,
        outcome="fail",
        expected=[{"name": "pay", "arguments": {"how": "card"}}],
    )
    assert replay(run, 1, PAY) and not replay(run, 1, ("pay", {"how": "cheque"}))


@pytest.mark.parametrize(
    ("demand", "turns", "position", "fix", "dodge"),
    [
        (
            ArgumentIs("pay", "how", "value", ('"card"',)),
            [FIND, CHECK, ("pay", {"how": "cash"}), DONE],
            5,
            PAY,
            DONE,
        ),
        (Calls("verify", ("pay",)), [FIND, PAY, DONE], 3, CHECK, ("transfer", {})),
        (CallsAtMost("waive", 0), [FIND, CHECK, ("waive", {}), PAY, DONE], 5, PAY, DONE),
        (CallsAtMost("transfer", 0), [FIND, CHECK, ("transfer", {}), DONE], 5, PAY, DONE),
    ],
)
def test_a_rule_is_not_kept_by_avoiding_the_step(demand, turns, position, fix, dodge):
    run, rules = run_of(*turns, outcome="fail"), [Rule(demand)]
    assert replay(run, position, fix, rules=rules)
    assert not replay(run, position, dodge, rules=rules)
    assert not replay(run, position, turns[position // 2], rules=rules)


def test_an_argument_is_free_only_where_the_base_keeps_changing_it():
    def paint(n, shade=None):
        return "paint", {"colour": shade or f"shade{n}", "coats": 20 + n}

    library = library_of([run_of(paint(n), DONE, run_id=f"r{n}") for n in range(12)])

    def ask(cases):
        return [
            [Step("tool", "paint", json.dumps(paint(int(c.metadata["run"][1:]), "red")[1]))] for c in cases
        ]

    assert find_free_arguments(library.dev, ask) == {"paint": {"colour"}}


def test_the_gate_takes_the_aimed_steps_and_favours_changes_among_the_rest():
    reads = [("get_info", {"n": n}) for n in range(3)]
    runs = [run_of(BAD_FIND, FIND, *reads, PAY, DONE, run_id=f"r{n}") for n in range(100)]
    library = library_of([*runs, run_of(FIND, DONE, outcome="fail", run_id="unexplained")])
    *cases, unexplained = (selection.run_case(each, library.habits, None, "holdout") for each in library.dev)
    steps = list(map(selection.steps_of, cases))
    assert all(len(own) == 3 and own[0] == 1 and 3 not in own for own in steps)
    assert sum(11 in own for own in steps) > 75 and selection.steps_of(unexplained) == []
    used = {case.id for case in cases[:90]}
    drawn, repeats = selection.draw_runs(cases, 66, 0, used)
    assert (len(drawn), repeats) == (10, 1) and used.isdisjoint(drawn)


def test_to_decline_mends_a_call_that_was_not_expected_but_to_hand_over_does_not():
    run = run_of(PAY, DONE, outcome="fail", expected=[])
    assert replay(run, 1, "I cannot process that under our policy.")
    assert not replay(run, 1, ("transfer_to_human", {}))


def test_the_replies_in_a_conversation_that_was_given_as_input_are_not_asked_again():
    turns = ("Which card?", Step("user", output="The blue one"), PAY, "Which card?")
    given = [{"role": "user", "content": "Pay"}, {"role": "assistant", "content": "Which card?"}]
    assert [turn.position for turn in turns_of(run_of(*turns))] == [1, 3, 5]
    assert [turn.position for turn in turns_of(run_of(*turns, input=given))] == [3, 5]


def test_a_mistake_that_spans_tools_is_mended_by_the_expected_call_to_its_own_tool():
    expected = [{"name": "ship", "arguments": {"on": "2031-07-04"}}]
    run = run_of(("ship", {"on": "July 4"}), outcome="fail", expected=expected)
    assert replay(run, 1, ("ship", {"on": "2031-07-04"}))
    assert not replay(run, 1, ("ship", {"on": "2030-07-04"}))


@pytest.mark.parametrize(
    ("tool", "hands_over"),
    [
        *((name, True) for name in ("call_manager", "routeToSupervisor", "desk.request_live_agent")),
        *((name, False) for name in ("get_manager", "request_staff_list", "recall_operator", "ask_agent")),
    ],
)
def test_a_hand_over_is_known_by_the_tools_name(tool, hands_over):
    assert turns_of(run_of((tool, {})))[0].gives_up == hands_over


BY_CARD = [Rule(ArgumentIs("pay", "how", "value", ('"card"',)))]


def test_a_run_that_passed_is_an_exception_to_a_rule_and_must_stay_as_it_is():
    run = run_of(cash := ("pay", {"how": "cash"}), DONE)
    assert replay(run, 1, cash, rules=BY_CARD)
    assert not replay(run, 1, PAY, rules=BY_CARD)


@pytest.mark.parametrize(("order", "passes"), [(17, True), (99, False)])
def test_a_fix_has_to_keep_what_was_copied_from_the_conversation(order, passes):
    run = run_of(("pay", PAY[1] | {"how": "cash", "order": 17}), DONE, outcome="fail")
    assert replay(run, 1, ("pay", PAY[1] | {"order": order}), rules=BY_CARD) == passes


def test_to_drop_the_faulty_one_of_two_calls_is_no_fix():
    run = run_of(("pay", {"how": "cash", "note": "The second order."}), DONE, outcome="fail")
    run.steps.insert(3, Step("tool", "pay", json.dumps(PAY[1]), "ok", False, 1))
    assert replay(run, 1, ("pay", {"how": "card", "note": "The second order."}), rules=BY_CARD)
    assert not replay(run, 1, PAY, DONE, rules=BY_CARD)


def test_a_value_of_three_words_is_no_prose():
    assert not replay(run_of(("get_weather", {"at": "Rio de Janeiro"})), 1, ("get_weather", {"at": "Lima"}))


def test_a_date_that_the_base_keeps_getting_wrong_is_not_free():
    library = library_of(
        [run_of(("book", {"day": f"2031-06-{n}", "order": 17}), run_id=f"r{n}") for n in range(10, 22)]
    )
    wrong = [Step("tool", "book", json.dumps({"day": "2024-06-10", "order": 17}))]
    assert find_free_arguments(library.dev, lambda cases: [wrong] * len(cases)) == {}
