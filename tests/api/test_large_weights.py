"""Weights that stay in their file until they are packed, a piece at a time."""

import mmap
import pickle
import sys

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

import lanewise
from benchmarks import large_models
from lanewise import snapshots
from lanewise.importers.onnx.wire import without_weights
from lanewise.lowering import pieces
from tests.support.onnx_models import Net, filters, noise, runtime_session
from tests.support.tflite_models import LiteNet
from tests.support.weight_only import MS, Blocks


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name == "ONNX, one matrix" else [pytest.mark.slow])
        for name in large_models.MODELS
    ],
)
def test_the_peak_is_little_more_than_the_packed_weights(name, tmp_path):
    large_models.MODELS[name](tmp_path / "model", 160_000_000)
    assert 160e6 < large_models.peak_of(tmp_path / "model", tmp_path / "cache") <= 1.5 * 160e6 + 100e6


def dense(net):
    net.MatMul(net.input(noise(3, 70)), filters(70, 300))


def half(net):
    x = net.Cast(net.input(noise(3, 300)), to=onnx.TensorProto.FLOAT16)
    net.Cast(net.Gemm(x, filters(250, 300).astype(np.float16), transB=1), to=onnx.TensorProto.FLOAT)


def normalised(net):
    y = net.Conv(net.input(noise(1, 40, 5, 5)), filters(300, 40, 1, 2), noise(300))
    net.BatchNormalization(y, noise(300, seed=1), noise(300, seed=2), noise(300, seed=3), noise(300) ** 2 + 1)


def grouped(net):
    net.Conv(net.input(noise(1, 100, 4, 4)), filters(120, 20, 2, 2), noise(120), group=5)


def quantised(net):
    stored = (noise(70, 300) * 30).astype(np.int8)
    net.MatMul(net.input(noise(3, 70)), net.DequantizeLinear(stored, np.abs(noise(300)) / 300, axis=1))


def four_bits(net):
    operands, attributes = Blocks((300, 70), (1, 32)).matmul_nbits()
    net.MatMulNBits(net.input(noise(3, 70)), *operands, **attributes, **MS)


def operand(net):
    net.Add(net.input(noise(90, 70)), net.Transpose(noise(70, 90)))


@pytest.mark.parametrize("build", [dense, half, normalised, grouped, quantised, four_bits, operand])
def test_constants_are_packed_in_pieces(build, monkeypatch, empty_cache):
    gathered, gather = [], pieces._gathered
    monkeypatch.setattr(pieces, "PIECE_BYTES", 10_000)
    monkeypatch.setattr(pieces, "_gathered", lambda *arguments: gathered.append(0) or gather(*arguments))
    net = Net()
    build(net)
    (found,) = lanewise.load(net.model()).run(net.feeds).values()
    (expected,) = runtime_session(net.model())(net.feeds).values()
    assert len(gathered) > 1
    assert_allclose(found, expected, atol=5e-3 if build is half else 2e-5)


def everywhere():
    """Large tensors in each place and form that a file can have them."""
    net, large = Net(), [noise(130, 130, seed=seed) for seed in range(5)]
    x = net.Add(net.input(noise(130, 130)), large[0])
    net.initializers.append(
        helper.make_tensor("listed", onnx.TensorProto.FLOAT, [130, 130], large[1].ravel())
    )
    x = net.Add(net.Add(x, "listed"), net.Constant(value=numpy_helper.from_array(large[2])))
    branches = {
        f"{name}_branch": helper.make_graph(
            [helper.make_node("Add", [x, name], [f"{name}_sum"])],
            name,
            [],
            [helper.make_tensor_value_info(f"{name}_sum", onnx.TensorProto.FLOAT, None)],
            [numpy_helper.from_array(array, name)],
        )
        for name, array in (("then", large[3]), ("else", large[4]))
    }
    net.If(net.input(np.array([True])), **branches)
    return net


def test_large_tensors_are_left_in_the_file():
    net = everywhere()
    assert len(without_weights(net.model().SerializeToString())) < 2000
    (expected,) = runtime_session(net.model())(net.feeds).values()
    assert_allclose(*lanewise.load(net.model()).run(net.feeds).values(), expected, atol=1e-5)


def test_the_last_of_two_raw_fields_counts_as_in_protobuf():
    first, last = (numpy_helper.from_array(noise(130, 130, seed=seed), "w0") for seed in (1, 2))
    tensor = first.SerializeToString() + onnx.TensorProto(raw_data=last.raw_data).SerializeToString()
    graph = onnx.TensorProto(string_data=[tensor]).SerializeToString().replace(b"\x32", b"\x2a", 1)
    more = onnx.TensorProto(string_data=[graph]).SerializeToString().replace(b"\x32", b"\x3a", 1)
    net = Net()
    net.Add(net.input(np.zeros((130, 130), np.float32)), "w0")
    model = lanewise.load(net.model().SerializeToString() + more)
    assert_array_equal(model(*net.feeds.values()), numpy_helper.to_array(last))


def test_a_file_that_ends_inside_a_large_tensor_is_refused():
    data = everywhere().model().SerializeToString()
    for length in range(1, len(data) - 100, 20_011):
        with pytest.raises(lanewise.ModelError):
            lanewise.load(data[:length])


@pytest.mark.parametrize("form", ["inline", "external", "tflite"])
def test_a_mapped_model_outlives_its_files_cold_and_warm(form, tmp_path, monkeypatch, empty_cache):
    monkeypatch.setattr(snapshots, "_LARGEST_IN_MEMORY", 0)
    weights, folder = filters(130, 130), tmp_path / "files"
    folder.mkdir()
    for rows in (9, 40):
        if form == "tflite":
            net = LiteNet()
            x = net.input(noise(1, 130), dynamic=[0])
            net.add("FULLY_CONNECTED", x, weights, None, options="FullyConnected")
            (folder / "model").write_bytes(net.model())
        else:
            net = Net()
            net.Gemm(net.input(noise(1, 130), ["n", 130]), weights, transB=1)
            options = {"save_as_external_data": form == "external", "location": "weights"}
            onnx.save(net.model(), folder / "model", format="protobuf", **options)
        model = lanewise.load(folder / "model")
        copy = pickle.dumps(model)
        for path in folder.iterdir():
            path.write_bytes(b"")
            path.unlink()
        for each in (model, pickle.loads(copy)):
            assert_allclose(each(noise(rows, 130)), noise(rows, 130) @ weights.T, atol=1e-5)


def test_without_a_cache_a_snapshot_is_in_memory(tmp_path, monkeypatch, empty_cache):
    monkeypatch.setattr(snapshots, "_LARGEST_IN_MEMORY", 0)
    (tmp_path / "file").write_bytes(b"weights")
    assert isinstance(snapshots.snapshot(tmp_path / "file"), mmap.mmap)
    for switch, value in (("LANEWISE_CACHE_DIR", str(tmp_path / "file")), ("LANEWISE_CACHE", "off")):
        with monkeypatch.context() as patch:
            patch.setenv(switch, value)
            assert snapshots.snapshot(tmp_path / "file") == b"weights"
