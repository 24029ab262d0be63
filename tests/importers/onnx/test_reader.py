"""The ways in which an ONNX file stores things."""

import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import lanewise
from lanewise.importers import read_model
from tests.importers.agreement import assert_gives
from tests.support.onnx_models import Net, floats, ints, noise


@pytest.mark.parametrize(
    "dtype", ["float16", "float32", "float64", "bool", "int8", "uint16", "int64", "uint32"]
)
@pytest.mark.parametrize("raw", [True, False])
def test_tensors_are_read_from_bytes_and_from_lists(dtype, raw):
    net, array = Net(), np.array([[1.5, 0, -3]]).astype(np.float32 if "float" in dtype else int).astype(dtype)
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = helper.make_tensor("c", element, array.shape, array.tobytes() if raw else array.ravel(), raw)
    result = net.Cast(net.Constant(value=tensor), to=TensorProto.FLOAT)
    assert_gives(net.model(), {}, {result: array.astype(np.float32)})


@pytest.mark.parametrize("indices", [ints(1, 5), ints([0, 1], [1, 2])], ids=["flat", "coordinates"])
def test_sparse_tensors(indices):
    net = Net()
    tensors = numpy_helper.from_array(floats(7, 8), "s"), numpy_helper.from_array(indices)
    result = net.Add(
        net.input(noise(2, 3)), net.Constant(sparse_value=helper.make_sparse_tensor(*tensors, [2, 3]))
    )
    assert_gives(net.model(), net.feeds, {result: noise(2, 3) + floats([0, 7, 0], [0, 0, 8])})


def test_the_interface_is_as_the_file_declares_it():
    net = Net()
    net.Relu(net.input(noise(1, 2, 3, 4).astype(np.float16), ["?", -1, "?", None]))
    model = net.model()
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT16
    helper.set_model_props(model, {"character": "a\n字"})
    loaded = lanewise.load(model)
    assert loaded.inputs[0].shape == ("?", None, "?", None)
    assert loaded.metadata == {"character": "a\n字"}
    np.testing.assert_array_equal(loaded(net.feeds["x0"]), np.maximum(net.feeds["x0"], 0), strict=True)


def test_the_callers_model_is_left_alone():
    net = Net()
    net.Add(net.input(noise(2).astype(np.float16)), net.Det(noise(2, 3, 3).astype(np.float16)))
    model = net.model()
    before = model.SerializeToString()
    read_model(model, "error")
    assert model.SerializeToString() == before


def test_a_plain_model_is_read_without_the_slow_imports(tmp_path):
    net, path = Net(), tmp_path / "net.onnx"
    net.Add(net.input(noise(2)), noise(2))
    path.write_bytes(net.model().SerializeToString())
    script = f"""if True:
        import sys
        from lanewise.importers import read_model
        read_model({str(path)!r}, "error")
        assert not {{"onnx", "tflite"}} & sys.modules.keys()
        import onnx
        read_model(onnx.load({str(path)!r}), "error")
    """
    subprocess.run([sys.executable, "-c", script], check=True)
