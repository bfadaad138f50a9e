import pytest

from tests.model_server import call


@pytest.fixture
def use(desk, server):
    """Gives what the model is told of one call, in a run of its own."""

    def use(name, **arguments):
        server.script = [call(name, **arguments), "Done."]
        [result] = desk.results()
        return result

    return use
