import pytest

import lanewise
from tests.deploying.environments import ROOT, Environment, require_index


@pytest.fixture(scope="session")
def index(tmp_path_factory):
    require_index(tmp_path_factory.mktemp("downloads"))


@pytest.fixture(scope="session")
def runtime(index, tmp_path_factory):
    """An environment after `pip install ./runtime`."""
    environment = Environment(tmp_path_factory.mktemp("runtime"))
    environment.install(ROOT / "runtime")
    return environment


@pytest.fixture(scope="session")
def classifier(shared, tmp_path_factory):
    """A compiled file that is large enough to be mapped, and has work for two threads."""
    path = tmp_path_factory.mktemp("classifier") / "mobilenet.lanewise"
    return lanewise.compile(shared / "models/tflite/mobilenet_v1_025_f32.tflite", path, threads=2)
