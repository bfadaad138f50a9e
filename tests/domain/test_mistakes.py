import pytest
from hypothesis import given
from hypothesis import strategies as st

from climber.domain.mistakes import TITLES, mistake_in
from climber.domain.run import Run, Step

RUN = Run(
    format="chat",
    steps=[
        Step("system", output="Tomorrow is 2031-07-03."),
        Step("user", output="Send three crates by rail"),
        Step("tool", "slots", "{}", '["2031-07-09 08:30", "2031-07-10"]'),
    ],
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12), st.lists, max_leaves=3
)


@pytest.mark.parametrize(
    ("wanted", "wrote", "mistake"),
    [
        ("2031-07-03", "tomorrow", "date"),
        ("2031-07-03", "2024-07-03", "date"),
        ("2031-07-03T09:00:00Z", "2031-07-03 9am", "date"),
        ("2031-07-09", "9 July", "date"),
        ("2031-07-09", "2031-07-10", None),
        ("17:00", "5 pm", "time"),
        ("17:00", "05:00", "time"),
        ("08:30", "09:30", None),
        ("3", 3, "type"),
        (3, "three", "type"),
        (True, "yes", "type"),
        ("False", False, "type"),
        (3, 4, None),
        ("007", 7, None),
        (True, False, None),
        ("Lyon", "Lyon, France", "name"),
        ("Buenos Aires", "BA", "name"),
        ("Rio de Janeiro", "Rio", "name"),
        ("Northern Steel", "North St", "name"),
        ("Buenos Aires", "Lima", None),
        ("Gate 12", "Gate", None),
        ("second_class", "class", None),
        ("rail", None, "omission"),
        (3, None, "omission"),
        ("road", None, None),
        ("", None, None),
        (["a"], ["b"], None),
    ],
)
def test_a_mistake_is_told_from_a_wrong_choice(wanted, wrote, mistake):
    assert mistake_in(RUN, wanted, wrote) == mistake


@given(VALUES, VALUES)
def test_any_two_values_can_be_compared(wanted, wrote):
    assert mistake_in(RUN, wanted, wrote) in (None, *TITLES)
