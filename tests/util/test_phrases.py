import json
import re

import duckdb
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from climber.util.phrases import phrase_pattern, quick_pattern, snippet

TEXT = st.text("aAsSiI%_'\"\\/.*+?()[]{}^$|#&~- \n\t\0éÉßΣςİж日😀", min_size=1, max_size=8)


@pytest.fixture(scope="module")
def finds():
    """Python and DuckDB must agree."""
    with duckdb.connect() as connection:

        def both(phrase, text):
            pattern = phrase_pattern(phrase)
            [(found,)] = connection.execute("SELECT regexp_matches(?, ?)", [text, pattern]).fetchall()
            assert found == bool(re.search(pattern, text))
            assert not found or re.search(quick_pattern(phrase) or "", text)
            return found

        yield both


@given(TEXT)
def test_a_phrase_finds_itself_in_any_case_and_in_json(finds, phrase):
    assume(phrase.strip())
    for text in (phrase, phrase.upper(), phrase.lower(), json.dumps(phrase)):
        assert finds(phrase, f"x{text}y")


@pytest.mark.parametrize(
    ("phrase", "text", "found"),
    [
        ("100%", "1000", False),
        ("a_b", "a b", False),
        ("a.*", "abc", False),
        ("STRASSE", "Straße", True),
        ("ÉCOLE", "e\u0301cole", True),
        ("ÉCOLE", '"\\u00e9cole"', True),
        ("école", "ecole", False),
        ("istanbul", "İSTANBUL", True),
        ("two  words", "two\n\twords", True),
    ],
)
def test_only_case_and_spacing_may_differ(finds, phrase, text, found):
    assert finds(phrase, text) == found


def test_a_snippet_is_one_line_that_says_where_it_is_cut():
    before, match, after = snippet("a" * 100 + "\nNot  Enough\nseats", phrase_pattern("not enough"))
    assert (before[0], before[-2:], match, after) == ("…", "a ", "Not Enough", " seats")
