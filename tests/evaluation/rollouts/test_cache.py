"""Scores that were got by different methods never mix."""

from datetime import UTC, datetime

from msgspec.structs import replace

from climber.config import load_config
from climber.domain.case_file import load_cases
from climber.evaluation.executors import BuiltVersion
from climber.evaluation.rollouts.cache import RolloutCache, RolloutRequest
from climber.store import Store
from climber.store.journal import Journal
from climber.store.nights import load_nights, load_rollouts
from tests.projects import Project


def test_a_night_of_another_method_is_given_none_of_the_stored_rollouts(first_night):
    config, long_ago = load_config(first_night.root), datetime(2000, 1, 1, tzinfo=UTC)
    with Store(config.state).read() as connection:
        same = replace(load_nights(connection)[0], number=2)
        other = replace(same, method="another")
        stored = load_rollouts(connection, same, long_ago)
        assert load_rollouts(connection, other, long_ago) == []
    rollout = stored[0]
    case = next(case for case in load_cases(config.cases_path) if case.id == rollout.case_id)
    request = RolloutRequest(BuiltVersion(None, rollout.commit, rollout.files), case, "sample", rollout.seed)
    found = [
        RolloutCache(Journal(Store(config.state)), night, config.settings, stored).get(request)
        for night in (same, other)
    ]
    assert found == [rollout, None]
    assert not same.is_like(other)
    assert first_night.sql("SELECT DISTINCT method FROM rollouts") == [{"method": "rollouts"}]


def test_a_seed_repeats_a_night_although_the_agent_s_code_names_its_own_folder(tmp_path, run):
    def rollouts(name):
        project = Project(tmp_path / name, cases=12)
        assert str(tmp_path / name) in (project.root / "agent.py").read_text()
        run(project, "nightly", "--seed", 3, "--budget", 40, "--workers", 1)
        return [(asked["case_id"], asked["seed"], asked["prompt"]) for asked in project.requests()]

    here = rollouts("here")
    assert len({prompt for _, _, prompt in here}) > 1
    assert sorted(here) == sorted(rollouts("there"))
