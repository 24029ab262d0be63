"""`IOBinding` and `OrtValue`. Each test also passes with ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto

import lanewise.onnxruntime
from tests.support.onnx_models import noise
from tests.support.small_models import saved


@pytest.fixture(params=[lanewise.onnxruntime, onnxruntime], ids=lambda module: module.__name__)
def ort(request):
    return request.param


@pytest.fixture
def session(ort, tmp_path):
    text = "g (float[N,3] x, float[N,3] z) => (float[N,3] sum, float[N,3] minus) {sum=Add(x,z) minus=Neg(x)}"
    return ort.InferenceSession(saved(tmp_path / "net.onnx", text))


def test_a_value_shares_its_array(ort):
    array = noise(2, 3)
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.device_name(), value.shape(), value.data_type()) == ("cpu", [2, 3], "tensor(float)")
    assert (value.element_type(), value.tensor_size_in_bytes()) == (TensorProto.FLOAT, 24)
    assert value.is_tensor() and value.has_value() and value.data_ptr() == array.ctypes.data
    value.update_inplace(np.ones((2, 3), np.float32))
    assert array.tolist() == value.numpy().tolist() == np.from_dlpack(value).tolist() == [[1, 1, 1]] * 2
    with pytest.raises(RuntimeError):
        value.update_inplace(noise(3))
    with pytest.raises(RuntimeError):
        ort.OrtValue.ortvalue_from_numpy(array, "cuda")
    for element_type in (np.int64, TensorProto.INT64):
        made = ort.OrtValue.ortvalue_from_shape_and_type([4, 1], element_type).numpy()
        assert (made.shape, made.dtype) == ((4, 1), np.int64)


def test_values_as_inputs(ort, session):
    x = noise(2, 3)
    feeds = dict.fromkeys("xz", ort.OrtValue.ortvalue_from_numpy(x))
    np.testing.assert_array_equal(session.run(None, feeds), [x + x, -x])
    np.testing.assert_array_equal(session.run_with_ort_values(["minus"], feeds)[0].numpy(), -x)


def test_outputs_come_in_the_order_of_binding(ort, session):
    x, z, binding = noise(2, 3), noise(2, 3, seed=1), session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_ortvalue_input("z", ort.OrtValue.ortvalue_from_numpy(z))
    binding.bind_output("minus")
    binding.bind_output("sum")
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [-x, x + z])
    np.testing.assert_array_equal([value.numpy() for value in binding.get_outputs()], [-x, x + z])


def test_bound_memory_is_read_and_written_by_each_call(ort, session):
    x, z, total, minus = np.zeros((4, 2, 3), np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_input("z", "cpu", 0, TensorProto.FLOAT, z.shape, z.ctypes.data)
    binding.bind_output("sum", "cpu", 0, np.float32, total.shape, total.ctypes.data)
    binding.bind_ortvalue_output("minus", ort.OrtValue.ortvalue_from_numpy(minus))
    for seed in range(2):
        x[...], z[...] = noise(2, 2, 3, seed=seed)
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal([total, minus], [x + z, -x])
    assert binding.get_outputs()[0].data_ptr() == total.ctypes.data


def test_mistakes(session):
    x, small, binding = noise(2, 3), np.zeros((1, 3), np.float32), session.io_binding()
    with pytest.raises(RuntimeError, match="other"):
        binding.bind_cpu_input("other", x)
    binding.bind_cpu_input("x", x)
    binding.bind_cpu_input("z", x)
    with pytest.raises(RuntimeError, match="output"):
        session.run_with_iobinding(binding)
    with pytest.raises(ValueError, match="element_type"):
        binding.bind_output("sum", buffer_ptr=small.ctypes.data)
    binding.bind_output("sum", "cpu", 0, np.float32, small.shape, small.ctypes.data)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    assert not small.any()
    binding.bind_output("sum")
    binding.clear_binding_inputs()
    with pytest.raises(RuntimeError, match=r"[mM]issing"):
        session.run_with_iobinding(binding)
