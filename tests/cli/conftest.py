import json
from pathlib import Path
from typing import NamedTuple

import pytest

from lanewise.cli import main
from tests.support.small_models import saved, two_layers


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def net(tmp_path):
    return two_layers(tmp_path / "net.onnx")


@pytest.fixture
def colours(cli):
    """A classifier whose scores are a picture's mean red, green and blue."""
    Path("labels.txt").write_text("red\ngreen\nblue\n")
    text = "g (float[1,3,8,8] x) => (float[1,3] y) { m = GlobalAveragePool (x) y = Flatten (m) }"
    return saved("colours.onnx", text)
