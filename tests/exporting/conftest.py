import pytest

from tests.support.small_models import two_layers


@pytest.fixture
def net(tmp_path):
    """Large enough for its plan to use several threads."""
    return two_layers(tmp_path / "net.onnx", "1,3,96,96")
