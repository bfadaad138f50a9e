"""[search] on the settings of Climber's own loop, which have defaults."""

import tomllib
from contextlib import ExitStack, closing

import pytest

from climber.config import load_config
from climber.errors import SetupError
from climber.evaluation.parameters import SearchParameters
from climber.repo import HarnessRepo


@pytest.fixture
def parameters(make):
    with ExitStack() as cleanup:

        def parameters(toml, **search):
            files = {"desk/prompt.md": "Help."} | ({} if toml is None else {"desk/harness.toml": toml})
            project = make(files=files)
            project.configure(agent={"command": None, "persistent": None, "harness": "desk"}, search=search)
            return SearchParameters(cleanup.enter_context(closing(HarnessRepo(load_config(project.root)))))

        yield parameters


@pytest.mark.parametrize(
    "toml", [None, "# Mine\nmax_turns = 9\n[tree]\n[reflect]  # too", 'shape = "react"\n']
)
def test_a_setting_need_not_be_in_the_file_nor_the_file_be_named(parameters, toml):
    searched = parameters(
        toml,
        shape={"choices": ["react", "reflect"]},
        rounds={"key": "reflect.rounds", "range": [1, 3]},
        temperature={"range": [0.0, 1.0]},
    )
    assert (searched.current["shape"], searched.current["rounds"]) == ("react", 2)
    turned = searched.turned({"shape": "reflect", "rounds": 3, "temperature": 0.0})
    wanted = {"shape": "reflect", "reflect": {"rounds": 3}, "temperature": 0.0}
    assert (
        tomllib.loads(turned.replaced["desk/harness.toml"].data.decode())
        == tomllib.loads(toml or "") | wanted
    )


@pytest.mark.parametrize(
    ("search", "error"),
    [
        ({"shape": {"choices": ["react", "plann"]}}, r"\[search.shape\]: with plann, shape: Input should be"),
        ({"shape": {"choices": ["states"]}}, r"with states, .* needs a \[states.NAME\]"),
        ({"shap": {"choices": ["plan"]}}, 'desk/harness.toml has no "shap"'),
    ],
)
def test_a_value_that_could_not_run_is_refused_before_the_night(parameters, search, error):
    with pytest.raises(SetupError, match=error):
        parameters("", **search)
