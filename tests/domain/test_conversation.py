import pytest

from climber.domain.conversation import recording_problem, scenario_of


def test_a_recording_is_read_as_people_and_sdks_write_it():
    recorded = [
        {"role": "system", "content": "The policy."},
        {"Role": " User", "Content": [{"type": "text", "text": "Hi"}]},
        {"role": "human", "content": 42},
        {"role": "assistant", "content": None, "tool_calls": []},
        {"role": "tool", "content": "A result"},
        {"role": "AI", "content": "Yes?"},
    ]
    scenario = scenario_of(given := {"Goal": "Pay", "Recorded_Conversation": recorded})
    assert (scenario.goal, recording_problem(given)) == ("Pay", None)
    assert scenario.recorded == [
        {"role": "user", "content": "Hi\n\n42"},
        {"role": "assistant", "content": "Yes?"},
    ]


@pytest.mark.parametrize("odd", [{"role": "client", "content": "Bye"}, "Bye", {"content": "Bye"}])
def test_no_turn_is_dropped_in_silence(odd):
    assert recording_problem({"recorded_conversation": [{"role": "user", "content": "Hi"}, odd]})
