import pytest

from llmens.situations.labellers import student


@pytest.fixture(scope="module")
def small_forest():
    """Drawn frames need few trees."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(student, "_TREES", 15)
        yield
