"""Pickling, and the rare needs for a model's files after it has been loaded."""

import io
import multiprocessing
import operator
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import lanewise
from tests.support.onnx_models import Net, floats, noise
from tests.support.tflite_models import LiteNet


def test_a_pickle_needs_no_file(either, x):
    onnx.save(onnx.load(either), either, save_as_external_data=True, location="weights", size_threshold=0)
    model = lanewise.load(either)
    data = pickle.dumps(model)
    either.unlink()
    (either.parent / "weights").unlink()
    twice = pickle.loads(pickle.dumps(pickle.loads(data)))
    assert_array_equal(twice(x), model(x))
    assert twice.inputs == model.inputs


def test_a_pickle_keeps_the_limits_and_takes_the_default_threads_of_its_new_home(dynamic, x, monkeypatch):
    data = pickle.dumps(lanewise.load(dynamic, limits=lanewise.Limits(tensor_bytes=1 << 16)))
    monkeypatch.setenv("LANEWISE_THREADS", "3")
    model = pickle.loads(data)
    assert model._loaded().threads == 3
    with pytest.raises(lanewise.ModelError, match="tensor_bytes is 65536"):
        model(x)


def test_a_pickle_names_one_function_and_holds_only_builtins(fixed):
    named = []

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            named.append(f"{module}.{name}")
            return lambda *arguments: arguments

    model = lanewise.load(fixed, np.int64(2), limits=lanewise.Limits(nodes=99))
    version, files, options, used = Spy(io.BytesIO(pickle.dumps(model))).load()
    assert (named, version, files, used) == (["lanewise._unpickle"], 2, {None: fixed.read_bytes()}, False)
    assert (options["threads"], options["fallback"], options["limits"]["nodes"]) == (2, "warn", 99)
    for newer in ((3, files, options), (2, files, options | {"unheard_of": 1}, used)):
        with pytest.raises(lanewise.ModelError, match="newer lanewise"):
            lanewise._unpickle(*newer)


def test_a_pickle_of_the_first_release_opens(shared):
    model = pickle.loads((shared / "released/3e16507.pickle").read_bytes())
    arrays = np.load(shared / "cases/depthwise_then_add.npz")
    np.testing.assert_allclose(model(arrays["x0"]), arrays["expected:relu5"], rtol=1e-4, atol=1e-5)
    assert model._loaded().options.limits.nodes == 5000


def test_a_tflite_model_reaches_a_spawned_process():
    net, x = LiteNet(), noise(2, 5)
    net.add("RELU", net.input(x))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_array_equal(pool.submit(operator.call, lanewise.load(net.model()), x).result(), x.clip(0))


@pytest.fixture
def with_default(tmp_path):
    net = Net()
    net.Add(net.input(floats(1, 2)), floats(10, 20))
    net.inputs.append(onnx.helper.make_tensor_value_info("w0", onnx.TensorProto.FLOAT, [2]))
    onnx.save(net.model(), tmp_path / "add.onnx")
    return tmp_path / "add.onnx"


def test_an_optional_input_works_cold_and_warm(with_default, empty_cache):
    for _ in range(2):
        model = lanewise.load(with_default)
        assert_array_equal(*model.run({"x0": floats(1, 2), "w0": floats(5, 5)}).values(), [6, 7])
        assert_array_equal(model(floats(1, 2)), [11, 22])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda path: path.write_bytes(path.read_bytes().replace(floats(10).tobytes(), bytes(4))),
            "has changed",
        ),
        (lambda path: path.unlink(), "No such file"),
    ],
)
def test_a_file_that_has_changed_is_refused_by_name(with_default, change, message):
    model, ones = lanewise.load(with_default), np.ones(2, np.float32)
    change(with_default)
    for use in (lambda: model.run({"x0": ones, "w0": ones}), lambda: pickle.dumps(model)):
        with pytest.raises(lanewise.ModelError, match=rf"add\.onnx.*{message}"):
            use()
    assert_array_equal(model(ones), [11, 21])
