"""`lanewise.onnxruntime` against the real thing."""

import json
import os
import pickle
import queue
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import lanewise
import lanewise.onnxruntime as ort
from lanewise import InputError, LanewiseError
from tests.support.onnx_models import Net, ints, noise
from tests.support.small_models import saved, two_layers


@pytest.fixture
def net():
    net = Net()
    x, bias = net.input(noise(2, 3), ["batch", 3]), net.constant(noise(3))
    net.inputs.append(helper.make_tensor_value_info(bias, TensorProto.FLOAT, [3]))
    net.ArgMax(net.Add(x, bias), axis=1)
    net.Identity(net.input(ints(1, 2), [None]))
    return net


def observed(module, net):
    model = net.model()
    del model.graph.output[:]
    model.graph.output.append(helper.make_tensor_value_info("t0_0", TensorProto.FLOAT, ["batch", 3]))
    model.graph.output.append(helper.make_tensor_value_info("t1_0", TensorProto.INT64, ["batch", 1]))
    model.producer_name, model.model_version, model.doc_string = "maker", 7, "about"
    helper.set_model_props(model, {"key": "value"})
    options = module.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = module.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = module.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = module.InferenceSession(model.SerializeToString(), options, [("CPUExecutionProvider", {})])
    meta = session.get_modelmeta()
    arguments = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    return [
        [[(argument.name, argument.type, argument.shape) for argument in group] for group in arguments],
        (meta.custom_metadata_map, meta.producer_name, meta.graph_name, meta.version, meta.description),
        (session.get_providers(), session.get_provider_options(), module.get_device()),
        (session._providers, session._provider_options, session._model_path, session._model_bytes),
        (session.end_profiling(), module.get_version_string() == module.__version__),
        session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning"),
        [
            [array.tolist() for array in session.run(names, net.feeds, module.RunOptions())]
            for names in (None, [], ["t1_0"], ["t1_0", "t0_0"])
        ],
    ]


def test_a_caller_sees_the_same(net):
    assert observed(ort, net) == observed(onnxruntime, net)
    assert all(hasattr(onnxruntime, name) for name in ort.__all__ if name != "install")


def test_mistakes(net):
    with pytest.warns(match="CUDAExecutionProvider"):
        session = ort.InferenceSession(net.model().SerializeToString(), providers=["CUDAExecutionProvider"])
    np.testing.assert_array_equal(session.run(None, net.feeds)[0], [1, 2])
    with pytest.raises(InputError, match=r"no outputs \['y'\]"):
        session.run(["y"], net.feeds)


def test_lists_as_inputs_and_an_output_that_is_listed_twice():
    net = Net()
    x = net.input(noise(2))
    negated, size = net.Neg(x), net.Abs(x)
    model = net.model(negated, negated, size).SerializeToString()
    expected = [[-1, 2], [-1, 2], [1, 2]]
    np.testing.assert_array_equal(ort.InferenceSession(model).run(None, {x: [1, -2.0]}), expected)
    np.testing.assert_array_equal(lanewise.load(model)(np.float32([1, -2])), expected)


SUM = "g (float[N,3] x, float[M,3] z) => (float[N,3] y) { y = Add(x, z) }"
X = noise(2, 3)


def loading(text):
    return lambda module, folder: module.InferenceSession(saved(folder / "net.onnx", text))


def running(feeds, names=None, terminate=False):
    def run(module, folder):
        options = module.RunOptions()
        options.terminate = terminate
        loading(SUM)(module, folder).run(names, feeds, options)

    return run


MISTAKES = {
    "no file": lambda module, folder: module.InferenceSession(folder / "absent.onnx"),
    "a folder": lambda module, folder: module.InferenceSession(folder),
    "no model": lambda module, folder: module.InferenceSession(b"not a model"),
    "a number": lambda module, folder: module.InferenceSession(3),
    "unknown operator": loading("g (float[3] x) => (float[3] y) { y = Foo(x) }"),
    "custom operator": loading("g (float[3] x) => (float[3] y) { y = acme.Foo(x) }"),
    "shapes in the graph": loading("g (float[3] x, float[4] z) => (float[3] y) { y = Add(x, z) }"),
    "missing input": running({"x": X}),
    "unknown input": running({"x": X, "z": X, "other": X}),
    "unknown output": running({"x": X, "z": X}, ["other"]),
    "type": running({"x": X, "z": X.astype(float)}),
    "shape": running({"x": X, "z": X[:, :2]}),
    "broadcast": running({"x": X, "z": noise(5, 3)}),
    "terminated": running({"x": X, "z": X}, terminate=True),
    "config entry": lambda module, folder: module.SessionOptions().get_session_config_entry("absent"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_what_catches_their_error_catches_ours(tmp_path, mistake):
    with pytest.raises(Exception) as theirs:
        MISTAKES[mistake](onnxruntime, tmp_path)
    with pytest.raises(getattr(ort.capi._pybind_state, theirs.typename, theirs.type)) as ours:
        MISTAKES[mistake](ort, tmp_path)
    assert isinstance(pickle.loads(pickle.dumps(ours.value)), LanewiseError)


def test_every_exception_can_be_imported():
    theirs = vars(onnxruntime.capi.onnxruntime_pybind11_state)
    names = {name for name, kind in theirs.items() if isinstance(kind, type) and issubclass(kind, Exception)}
    assert "Fail" in names and names <= set(vars(ort.capi.onnxruntime_pybind11_state))


@pytest.mark.parametrize("module", [ort, onnxruntime])
def test_run_async(tmp_path, module):
    options, answers = module.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = module.InferenceSession(saved(tmp_path / "net.onnx", SUM), options)
    session.run_async(["y"], {"x": X, "z": X}, lambda *answer: answers.put(answer), "first")
    (y,), user_data, problem = answers.get(timeout=60)
    assert (y.tolist(), user_data, problem) == ((X + X).tolist(), "first", "")
    session.run_async(["y"], {"x": X, "z": noise(5, 3)}, lambda *answer: answers.put(answer), "second")
    outputs, user_data, problem = answers.get(timeout=60)
    assert (outputs, user_data) == ([], "second") and "Add" in problem


@pytest.mark.parametrize("module", [ort, onnxruntime])
def test_a_named_dimension_can_be_fixed(tmp_path, module):
    options = module.SessionOptions()
    options.add_free_dimension_override_by_name("N", 2)
    session = module.InferenceSession(saved(tmp_path / "net.onnx", SUM), options)
    assert [given.shape for given in session.get_inputs()] == [[2, 3], ["M", 3]]
    assert session._model_path == str(tmp_path / "net.onnx")
    np.testing.assert_array_equal(session.run(None, {"x": X, "z": X[:1]})[0], X + X[:1])


@pytest.mark.parametrize("module", [ort, onnxruntime])
def test_a_profile_has_each_call(tmp_path, module):
    options = module.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    session = module.InferenceSession(saved(tmp_path / "net.onnx", SUM), options)
    for _ in range(3):
        session.run(None, {"x": X, "z": X})
    path = Path(session.end_profiling())
    assert path.parent == tmp_path and path.name.startswith("trace_")
    calls = [event for event in json.loads(path.read_text()) if event["name"] == "model_run"]
    assert len(calls) == 3 and calls[0]["ts"] + calls[0]["dur"] <= calls[1]["ts"]


@pytest.mark.filterwarnings("ignore:these operators run slowly")
@pytest.mark.parametrize("module", [ort, onnxruntime])
def test_set_seed_makes_later_sessions_repeatable(module, monkeypatch):
    monkeypatch.setattr("lanewise.settings.default_seed", None)  # so that it is restored
    net = Net()
    x = net.input(noise(5))
    model = net.model(net.RandomNormalLike(x), net.RandomNormalLike(x)).SerializeToString()

    def draws(seed):
        module.set_seed(seed)
        session = module.InferenceSession(model)
        return [y.tobytes() for _ in range(2) for y in session.run(None, net.feeds)]

    assert draws(1) == draws(1) and len({*draws(1), *draws(-100)}) == 8


def test_the_optimised_file_is_a_copy(tmp_path):
    options, path = ort.SessionOptions(), two_layers(tmp_path / "net.onnx")
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    with pytest.warns(match="not optimised"):
        ort.InferenceSession(path, options)
    assert (tmp_path / "saved.onnx").read_bytes() == path.read_bytes()


@pytest.mark.filterwarnings("ignore:.*not optimised")
def test_the_optimised_file_replaces_only_another_model(tmp_path):
    options, path = ort.SessionOptions(), two_layers(tmp_path / "net.onnx")
    os.utime(path, (1, 1))
    options.optimized_model_filepath = str(path)
    ort.InferenceSession(path, options)
    assert path.stat().st_mtime == 1

    options.optimized_model_filepath = str(earlier := saved(tmp_path / "earlier.onnx", SUM))
    ort.InferenceSession(path, options)
    assert Path(earlier).read_bytes() == path.read_bytes()

    (labels := tmp_path / "labels.txt").write_text("cat")
    options.optimized_model_filepath = str(labels)
    with pytest.raises(LanewiseError, match=r"labels\.txt', which is not an ONNX model"):
        ort.InferenceSession(path, options)
    assert labels.read_text() == "cat"


def test_sessions_that_start_at_one_time_each_keep_their_trace(tmp_path, monkeypatch):
    monkeypatch.setattr("lanewise.onnxruntime.profiling.datetime", SimpleNamespace(now=lambda: datetime.min))
    options, paths = ort.SessionOptions(), []
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    for calls in range(3):
        session = ort.InferenceSession(saved(tmp_path / "net.onnx", SUM), options)
        for _ in range(calls):
            session.run(None, {"x": X, "z": X})
        paths.append(Path(session.end_profiling()))
    assert [len(json.loads(path.read_text())) for path in paths] == [0, 1, 2]


def test_the_fallback_switch(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_FALLBACK", "error")
    with pytest.raises(ort.capi._pybind_state.NotImplemented, match="Det"):
        loading("g (float[3,3] x) => (float y) { y = Det(x) }")(ort, tmp_path)


SCALARS = """g (int64[3] x, int64 k) => (int64[3] y, int64 z, int64 picked, int64[N] ramp) {
    y = Add(x, k)  z = Neg(k)  picked = Gather(x, k)  ramp = Range(z, k, k) }"""
SCALAR_SUM = "g (int64 k) => (int64 y) { y = Add(k, k) }"
PARSE = "g (string[2] x) => (float[2] y) { y = Cast<to = 1>(x) }"


@pytest.mark.filterwarnings("error", "ignore:these operators run slowly")
@pytest.mark.parametrize(
    ("text", "feeds"),
    [
        (SCALARS, {"x": ints(4, 5, 6), "k": ints(2)}),
        (SCALAR_SUM, {"k": [[1, 2], [3, 4]]}),
        (SCALAR_SUM, {"k": np.array(3), "unknown": None}),
        (PARSE, {"x": np.array(["1.5", "-20"])}),
        (PARSE, {"x": ["1.5", "-20"]}),
    ],
)
def test_feeds_that_onnx_runtime_takes(tmp_path, text, feeds):
    theirs, ours = [loading(text)(module, tmp_path).run(None, feeds) for module in (onnxruntime, ort)]
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("module", [ort, onnxruntime])
def test_options_that_onnx_runtime_takes(tmp_path, module):
    net, options = Net(), module.SessionOptions()
    net.Add(net.input(X), X)
    onnx.save(net.model(), tmp_path / "net.onnx", save_as_external_data=True, size_threshold=0)
    options.intra_op_num_threads = 257 if module is ort else 1
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    session = module.InferenceSession((tmp_path / "net.onnx").read_bytes(), options)
    np.testing.assert_array_equal(session.run(None, net.feeds)[0], X + X)
    assert len({options, module.RunOptions(), session.get_inputs()[0], session.get_modelmeta()}) == 4
    assert options != module.SessionOptions()
