import inspect
import os
import socket
import subprocess
import sys

import pytest

from climber.analysis import linkage
from climber.analysis.grouping import group
from climber.models import embeddings
from climber.store.symptoms import Signature
from tests.analysis.runs import call, run, several


def groups(*wordings, kind="feedback"):
    rows = [Signature(text, kind, None, text, text, 1, None) for text in wordings]
    symptoms = group(rows, [])
    return [list(dict.fromkeys(symptoms.values())).index(symptoms[text]) for text in wordings]


@pytest.fixture
def by_words(monkeypatch):
    monkeypatch.setattr(embeddings, "best_likeness", lambda: embeddings.BY_WORDS)


def test_feedback_is_grouped_by_meaning(embedding_model):
    said = [
        "The reply was rude.",
        "It gave the wrong price.",
        "The agent was impolite to the customer.",
        "The cost quoted is incorrect.",
    ]
    assert groups(*said) == [0, 1, 0, 1]


def test_errors_that_differ_in_one_telling_word_stay_apart(embedding_model):
    errors = ["user <id> not found", "order <id> not found", "could not find user <id>"]
    assert groups(*errors, kind="tool_error") == [0, 1, 0]


def test_texts_that_name_different_tools_stay_apart(by_words):
    said = ["never ran reset_the_modem", "never ran reset_the_router", "it never ever ran reset_the_modem"]
    assert groups(*said) == [0, 1, 0]


def test_past_the_limit_a_wording_goes_with_its_nearest(by_words, monkeypatch):
    monkeypatch.setattr(linkage, "MAX_WORDINGS", 2)
    assert groups("wrong refund total", "rude tone", "very rude tone", "slow", "refund total") == [
        0,
        1,
        1,
        2,
        0,
    ]


def test_a_cluster_keeps_its_id_and_title_when_a_new_wording_outgrows_the_first(project, by_words):
    [before] = project.analyze(several(2, feedback="The refund total is wrong"))
    [after] = project.analyze(several(5, feedback="Wrong total for the refund of order 7"))
    assert (after.id, after.title, after.runs, len(after.signatures)) == (before.id, before.title, 7, 2)


def test_a_telling_error_is_one_cluster_across_tools_and_a_terse_one_is_not(project, by_words):
    errors = [call(tool, f"Error: {text}") for tool in "ab" for text in ("the card has expired", "not found")]
    found = project.analyze([run(error) for error in errors * 2])
    assert {(c.tool, c.runs) for c in found} == {(None, 4), ("a", 2), ("b", 2)}
    assert found[0].title == "Several tools fail: the card has expired"


def test_without_onnxruntime_errors_are_grouped_by_words(project, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr(embeddings, "best_likeness", inspect.unwrap(embeddings.best_likeness))
    texts = ("the card has expired", "this card expired last month", "no seats are left on the flight")
    found = project.analyze([run(call("pay", f"Error: {text}")) for text in texts * 2])
    assert [cluster.runs for cluster in found] == [4, 2] and "compared by their words" in caplog.text


def test_a_hub_that_never_answers_gives_a_notice_and_words(tmp_path):
    code = "from climber.models import embeddings as m\n"
    code += "m.REACH_SECONDS = 0.5; print(m.best_likeness() is m.BY_WORDS)"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hub = {"HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        env = os.environ | hub | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        done = subprocess.run(
            [sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=60
        )
    assert done.stdout == "True\n"
    assert done.stderr.startswith("Texts are compared by their words")
    assert done.stderr.count("\n") == 1


def test_a_graders_heading_makes_nothing_alike(by_words):
    said = ["rude tone", "refund total", "slow search", "very rude tone", "late parcel"]
    assert groups(*(f"Policy review result: {text}" for text in said)) == [0, 1, 2, 0, 3]


def test_an_error_that_passes_have_too_is_not_joined_to_one_that_only_failures_have(project, by_words):
    harmless, fatal = (call("pay", f"Error: the card is {text}") for text in ("new", "declined"))
    found = project.analyze(several(4, fatal), several(4, harmless), several(6, harmless, outcome="pass"))
    assert [(c.title, c.runs) for c in found] == [("pay fails: the card is declined", 4)]


def test_in_rollouts_faults_that_are_named_differently_stay_apart_with_no_model(project, monkeypatch):
    monkeypatch.setattr(embeddings, "best_likeness", lambda: pytest.fail("the model was loaded"))
    names = [
        f"the {thing} {part} is wrong" for thing in ("refund", "bill", "fee") for part in ("total", "date")
    ]

    def failures():
        errors = [run(call("pay", f"Error: {name}"), feedback=name) for name in names]
        return project.roll_out([*errors, *(run(feedback=name) for name in names)])

    assert project.analyze(failures()) == []
    assert [(c.runs, len(c.signatures)) for c in project.analyze(failures())] == [(2, 1)] * 12


def test_long_feedback_in_rollouts_goes_by_meaning_until_it_proves_a_set_phrase(project, by_words):
    total, date = (
        f"The reply to this request about a refund gave a {part} that the records do not bear out"
        for part in ("total", "date")
    )
    [joined] = project.analyze(project.roll_out([run(feedback=total), run(feedback=date)]))
    found = project.analyze(project.roll_out([run(feedback=total), run(feedback=date)]))
    assert {(c.title, c.runs) for c in found} == {(f"Feedback: {text}", 2) for text in (total, date)}
    assert joined.id in {c.id for c in found}
