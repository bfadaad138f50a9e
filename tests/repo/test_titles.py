import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from climber.domain.candidate import Candidate, File
from climber.repo.diffs import unified_diff
from climber.repo.titles import LONGEST_TITLE, own_title, title_of


def diff(before, after):
    return unified_diff("a/prompt.md", File(before.encode()), File(after.encode()), 0).decode()


def edits(*titles):
    base = {"kind": "edit", "state": "stacked", "base_branch": "main", "base_commit": "0", "base_files": "0"}
    return [Candidate(id=f"e{n}", title=title, **base) for n, title in enumerate(titles, 1)]


@pytest.mark.parametrize(
    ("given_title", "after", "title"),
    [
        ("Ask first", "Be kind.\nAsk.\n", "Ask first"),
        ("add a RULE", "Be kind.\nAsk first.\n", 'add a RULE: "Ask first."'),
        ("Add a rule", "Be kind.\nAdd a rule for each refund.\n", "Add a rule, in prompt.md"),
        (None, "Be kind.\n- Ask first.\n", 'Add "Ask first." to prompt.md'),
        (None, "Be kind. Ask first.\n", 'Add "Ask first." to prompt.md'),
        (None, "Be very brief.\n", 'Write "very brief." in prompt.md'),
        ("Add a rule", "", 'Remove "Be kind." from prompt.md'),
        ("Add a rule", "Be kind.\n\n", "Add a rule (e7)"),
    ],
)
def test_an_edit_gets_a_title_of_its_own(given_title, after, title):
    assert own_title("e7", given_title, diff("Be kind.\n", after), ["Add a rule"]) == title


@settings(max_examples=20)
@given(st.none() | st.text(max_size=90), st.lists(st.text(max_size=200), min_size=2, max_size=4))
def test_no_two_titles_are_alike_or_too_long(given_title, texts):
    taken = []
    for n, text in enumerate(texts * 2):
        taken.append(own_title(f"e{n}", given_title, diff("", text), taken))
    assert len(set(taken)) == len(taken)
    assert all(0 < len(title) <= LONGEST_TITLE and "\n" not in title for title in taken)


@pytest.mark.parametrize(
    ("titles", "title"),
    [
        (["Ask first."], "Ask first"),
        (["Ask first", "SKUs go in capitals"], "Ask first, and SKUs go in capitals"),
        (['Describe ship: "by sea"', "Describe pay"], "Describe ship and pay"),
        (["Describe ship better", "Describe pay better"], "Describe ship and pay better"),
        (["Ask " + "x" * 60, "Say " + "y y" * 20, "Go"], "Ask " + "x" * 60 + ", and make 2 more edits"),
    ],
)
def test_a_winners_title_names_its_edits(titles, title):
    assert title_of(edits(*titles)) == title


def test_a_taken_title_with_no_room_for_a_quotation_is_kept():
    long = "Say how to give the delivery address to the shipping tool"
    assert own_title("e7", long, diff("Be kind.\n", "Be kind. Ask.\n"), [long]) == f"{long} (e7)"
