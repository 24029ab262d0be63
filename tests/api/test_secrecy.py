"""What may reach the disk: nothing of a model from memory but its kernels, and none of a caller's data."""

import os
import pickle
import tempfile

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import lanewise
import lanewise.backend
from lanewise import cache, ops, snapshots
from lanewise.compiler import code
from lanewise.litert import Interpreter
from lanewise.onnxruntime import InferenceSession
from tests.support.onnx_models import Net, noise
from tests.support.tflite_models import LiteNet

X, WEIGHTS = noise(1, 24), noise(24, 16)


@pytest.fixture
def on_disk(empty_cache, monkeypatch):
    """Gives the contents of the cache's entries. Every kernel is among them, and any file counts as large."""
    monkeypatch.setattr(code, "_objects", {})
    monkeypatch.setattr(snapshots, "_LARGEST_IN_MEMORY", 0)
    return lambda: [bytes(cache.read(path.stem)) for path in empty_cache.glob("*")]


def whole_models(entries):
    return [entry for entry in entries if not entry.startswith(b"\x7fELF")]


def weights_among(entries):
    return sum(any(weight.tobytes() in entry for entry in entries) for weight in WEIGHTS.ravel())


def onnx_bytes(shape=None):
    net = Net()
    net.MatMul(net.input(X, shape), WEIGHTS)
    return net.model().SerializeToString()


def tflite_bytes():
    net = LiteNet()
    net.add("FULLY_CONNECTED", net.input(X), WEIGHTS.T.copy(), None, options="FullyConnected")
    return net.model()


def invoked(interpreter):
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, X)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def through_a_nameless_file():
    if not hasattr(os, "memfd_create"):
        pytest.skip("needs memfd_create")
    with open(os.memfd_create("model"), "wb", buffering=0) as file:
        file.write(onnx_bytes())
        return lanewise.load(f"/proc/self/fd/{file.fileno()}")(X)


FROM_MEMORY = {
    "bytes": lambda: lanewise.load(onnx_bytes())(X),
    "open shape": lambda: lanewise.load(bytearray(onnx_bytes(["n", 24])))(X),
    "tflite": lambda: lanewise.load(memoryview(tflite_bytes()))(X),
    "backend": lambda: lanewise.backend.prepare(onnx.load_from_string(onnx_bytes())).run(X)[0],
    "pickle": lambda: pickle.loads(pickle.dumps(lanewise.load(onnx_bytes(["n", 24]))))(X),
    "session": lambda: InferenceSession(onnx_bytes()).run(None, {"x0": X})[0],
    "interpreter": lambda: invoked(Interpreter(model_content=tflite_bytes())),
    "nameless file": through_a_nameless_file,
    "ops": lambda: ops.conv2d(X.reshape(1, 1, 1, 24), WEIGHTS.T.reshape(16, 24, 1, 1)).reshape(1, 16),
}


@pytest.mark.parametrize("way", FROM_MEMORY)
def test_only_kernels_are_kept_of_a_model_from_memory(way, on_disk, monkeypatch):
    monkeypatch.delattr(tempfile, "TemporaryFile")
    assert_allclose(FROM_MEMORY[way](), X @ WEIGHTS, atol=1e-4)
    assert on_disk() and not whole_models(on_disk()) and not weights_among(on_disk())


@pytest.mark.parametrize(
    "run",
    [lambda path: lanewise.load(path)(X), lambda path: invoked(Interpreter(path))],
    ids=["load", "litert"],
)
def test_a_model_from_a_file_is_kept_unless_the_cache_is_off(
    run, on_disk, empty_cache, tmp_path, monkeypatch
):
    (path := tmp_path / "net.tflite").write_bytes(tflite_bytes())
    with monkeypatch.context() as patch:
        patch.setenv("LANEWISE_CACHE", "off")
        assert_allclose(run(path), X @ WEIGHTS, atol=1e-4)
        assert not empty_cache.exists()
    run(path)
    assert weights_among(whole_models(on_disk())) == WEIGHTS.size


def test_a_plan_with_a_callers_data_compiled_in_is_not_kept(on_disk, tmp_path):
    net, x, weights = Net(), X.reshape(1, 24, 1, 1), WEIGHTS.T.reshape(16, 24, 1, 1)
    net.Conv(net.input(x), net.input(weights))
    onnx.save(net.model(), tmp_path / "net.onnx")
    model = lanewise.load(tmp_path / "net.onnx")
    assert model._loaded().program.body.parts[0].by_value == ("x1",)
    assert_allclose(np.ravel(model(x, weights)), np.ravel(X @ WEIGHTS), atol=1e-4)
    assert not weights_among(on_disk())
