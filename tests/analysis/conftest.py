import pytest

from climber.models import embeddings
from tests.analysis.runs import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def embedding_model():
    if embeddings.best_likeness() is embeddings.BY_WORDS:
        pytest.skip(f"{embeddings.MODEL} cannot be had on this machine")
