"""Fixtures: a small model in a file, an empty cache, and a way to run code in a new process."""

import subprocess
import sys
import textwrap

import onnx
import pytest

from tests.support.onnx_models import Net, noise


def _block(shape):
    """Large enough that two threads share its steps."""
    net = Net()
    x = net.Relu(net.Conv(net.input(noise(1, 3, 48, 48), shape), noise(16, 3, 3, 3), pads=[1] * 4))
    net.Conv(net.Conv(x, noise(16, 1, 3, 3), group=16, pads=[1] * 4), noise(8, 16, 1, 1))
    return net.model()


@pytest.fixture
def fixed(tmp_path):
    onnx.save(_block(None), tmp_path / "fixed.onnx")
    return tmp_path / "fixed.onnx"


@pytest.fixture
def dynamic(tmp_path):
    onnx.save(_block(["n", 3, "h", "w"]), tmp_path / "dynamic.onnx")
    return tmp_path / "dynamic.onnx"


@pytest.fixture(params=["fixed", "dynamic"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def x():
    return noise(1, 3, 48, 48)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


_PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import lanewise
path, x = sys.argv[1], np.random.default_rng(0).random((1, 3, 48, 48), np.float32)
"""


@pytest.fixture
def script():
    """Runs code in a new process, which must end in silence. Returns what it printed."""

    def run(code, path):
        command = [
            sys.executable,
            "-Wignore::DeprecationWarning",
            "-c",
            _PRELUDE + textwrap.dedent(code),
            path,
        ]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run
