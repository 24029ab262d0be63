"""Random operators, exported."""

from pathlib import Path

import numpy as np
import pytest

import lanewise
from lanewise.settings import host_target
from tests.exporting.machines import build, call, launcher
from tests.support.tflite_models import LiteNet

_EMULATED = [pytest.param(name, marks=pytest.mark.slow) for name in ("aarch64", "armv7")]


@pytest.mark.parametrize("target", [host_target().name, *_EMULATED])
def test_a_state_holds_the_generator_and_a_seed_gives_the_numbers_of_load(target, tmp_path, monkeypatch):
    net = LiteNet()
    net.initialise(total=np.zeros(5, np.float32))
    handle, draws = net.handle("total"), net.add("RANDOM_UNIFORM", np.int32([5]), options="Random")
    net.assign(handle, total := net.add("ADD", net.read(handle), draws, options="Add"))
    code, _, _ = lanewise.export(model := net.model(draws, total), tmp_path, target=target, threads=2)
    program = build(target, tmp_path / "program", f"-I{tmp_path}", Path(__file__).with_name("draws.c"), code)
    monkeypatch.setattr("lanewise.settings.default_seed", 7)
    stream = lanewise.load(model).stream()
    assert call(*launcher(target), program) == stream()[0].tobytes() + stream()[0].tobytes()
