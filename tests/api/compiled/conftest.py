import pytest

from tests.api.compiled.models import LARGE, compiled, shifting


@pytest.fixture(scope="session")
def small_file(tmp_path_factory):
    """The contents of `shifting()`, compiled."""
    return compiled(shifting(), tmp_path_factory.mktemp("small")).read_bytes()


@pytest.fixture(scope="session")
def large_file(tmp_path_factory):
    return compiled(shifting(LARGE), tmp_path_factory.mktemp("large")).read_bytes()
