"""A model that lanewise refuses goes to the real ONNX Runtime, unless it is broken or over a limit."""

import pickle
import queue
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import lanewise
import lanewise.onnxruntime as ort
from lanewise import ModelError, UnsupportedError
from lanewise.onnxruntime.capi import _pybind_state as state
from tests.support.availability import require
from tests.support.onnx_models import noise

pytestmark = pytest.mark.filterwarnings("error")

X, W = noise(2, 2), np.float32([3, 4])
REFUSED = "g (float[N,2] x) => (float[N,2] y) { i = com.microsoft.Inverse(x)  y = Add(i, w) }"
# Only the first run tells that the convolution has four spatial axes.
REFUSED_LATE = "g (float[] x, float[] k) => (float[] y) { c = Conv(x, k)  y = Mul(c, w) }"
LATE_FEEDS = {"x": noise(1, 1, 3, 3, 3, 3), "k": noise(1, 1, 2, 2, 2, 2)}


def parsed(text, opset=17):
    opsets = f'"": {opset}, "com.microsoft": 1, "ai.onnx.ml": 1'
    model = onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{opsets}]>{text}")
    model.graph.initializer.append(numpy_helper.from_array(W, "w"))
    return model


def written(path, text, external=False):
    onnx.save(parsed(text), path, save_as_external_data=external, size_threshold=0, location="weights")
    return path


def handed_over(source, *arguments, cause="Inverse"):
    with pytest.warns(UserWarning, match=f"runs on ONNX Runtime, not on lanewise: .*{cause}") as warned:
        session = ort.InferenceSession(source, *arguments)
    assert [warning.filename for warning in warned] == [__file__]
    return session


def expected(text, feeds, **options):
    return onnxruntime.InferenceSession(parsed(text, **options).SerializeToString()).run(None, feeds)


@pytest.fixture
def no_peer(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)


def test_the_session_is_still_ours(tmp_path):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.execution_mode = 1, ort.ExecutionMode.ORT_PARALLEL
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("N", 2)
    session = handed_over(written(tmp_path / "net.onnx", REFUSED, external=True), options)
    (y,) = expected(REFUSED, {"x": X})

    theirs = session._peer.session.get_session_options()
    assert (theirs.intra_op_num_threads, theirs.execution_mode.name) == (1, "ORT_PARALLEL")
    assert theirs.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert type(session) is ort.InferenceSession and session.get_session_options() is options
    assert session.get_inputs() == [ort.NodeArg("x", "tensor(float)", [2, 2])]
    assert session.get_modelmeta().graph_name == "g"
    session.set_providers(["CPUExecutionProvider"])
    assert session.get_providers() == session._providers == ["CPUExecutionProvider"]

    value, binding, answers = ort.OrtValue.ortvalue_from_numpy(X), session.io_binding(), queue.Queue()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(bound := np.empty_like(X)))
    session.run_with_iobinding(binding)
    session.run_async(None, {"x": X}, lambda outputs, *rest: answers.put(outputs[0]), None)
    run_options = ort.RunOptions()
    run_options.logid = "mine"
    for found in (
        bound,
        answers.get(timeout=60),
        session.run(["y"], {"x": X.tolist()}, run_options)[0],
        session.run_with_ort_values(None, {"x": value})[0].numpy(),
    ):
        np.testing.assert_array_equal(found, y)
    assert Path(session.end_profiling()).read_text().count("model_run") == 4
    with pytest.raises(state.InvalidArgument):
        session.run(None, {"x": X.astype(float)})
    with pytest.raises(ValueError, match="missing"):
        session.run(None, {})

    pickled = pickle.dumps(session)
    for file in tmp_path.iterdir():
        file.unlink()
    with pytest.warns(match="Inverse"):
        np.testing.assert_array_equal(pickle.loads(pickled).run(None, {"x": X})[0], y)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("then", ["kept", "deleted", "replaced"])
def test_a_refusal_at_the_first_run(tmp_path, external, then):
    options = ort.SessionOptions()
    session = ort.InferenceSession(written(tmp_path / "net.onnx", REFUSED_LATE, external), options)
    options.register_custom_ops_library("absent.so")  # too late to count
    for file in tmp_path.iterdir() if then != "kept" else ():
        file.unlink() if then == "deleted" else file.write_bytes(bytes(8))
    with pytest.warns(match="runs on ONNX Runtime") as warned:
        outputs = [session.run(None, LATE_FEEDS) for _ in range(2)]
    assert len(warned) == 1
    np.testing.assert_array_equal(outputs, 2 * [expected(REFUSED_LATE, LATE_FEEDS)])


ZIP_MAP = """g (float[N,2] x) => (seq(map(int64, float)) y)
    { y = ai.onnx.ml.ZipMap<classlabels_int64s = [5, 7]>(x) }"""
SEQUENCE = "g (seq(float[2,2]) x) => (seq(float[2,2]) y) { y = SequenceInsert(x, w) }"
TREE = """g (float[N,2] x) => (float[N,1] y) { y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1,
    nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [1, 0, 0],
    nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [0.0, 0.0, 0.0],
    nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0],
    target_nodeids = [1, 2], target_ids = [0, 0], target_weights = [5.0, 6.0]>(x) }"""
TEXT = "g (string[1] x) => (string[1] y) { y = StringConcat(x, x) }"
SLOW = [(TREE, X, "TreeEnsembleRegressor"), (TEXT, np.array(["ab"]), "StringConcat")]


@pytest.mark.parametrize(("text", "x", "cause"), [(ZIP_MAP, X, "tensors"), (SEQUENCE, [X], "tensors"), *SLOW])
def test_what_is_not_arithmetic_on_tensors(text, x, cause):
    session = handed_over(parsed(text, 20).SerializeToString(), cause=cause)
    np.testing.assert_equal(session.run(None, {"x": x}), expected(text, {"x": x}, opset=20))


@pytest.mark.parametrize(("text", "x", "cause"), SLOW)
def test_without_the_peer_trees_and_strings_fall_back(no_peer, text, x, cause):
    with pytest.warns(match=f"slowly, in NumPy: .*{cause}"):
        session = ort.InferenceSession(parsed(text, 20).SerializeToString())
    np.testing.assert_equal(session.run(None, {"x": x}), expected(text, {"x": x}, opset=20))


CONVOLUTION = """g (float[1,16,8,8] x) => (float[1,16,8,8] y) {
    s = Constant<value_ints = [16, 16, 1, 1]>()  k = ConstantOfShape<value = float[1] {0.5}>(s)
    y = Conv(x, k) }"""


def optimised(path, text=CONVOLUTION):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(path), 4
    onnxruntime.InferenceSession(parsed(text).SerializeToString(), options)
    return path


@pytest.mark.parametrize("as_bytes", [False, True])
def test_an_ort_file(tmp_path, as_bytes):
    path, feeds = optimised(tmp_path / "net.ort"), {"x": noise(1, 16, 8, 8)}
    session = handed_over(path.read_bytes() if as_bytes else path, cause=r"\.ort file")
    np.testing.assert_array_equal(session.run(None, feeds), expected(CONVOLUTION, feeds))


def test_a_file_with_nchwc_operators(tmp_path):
    path, feeds = optimised(tmp_path / "net.onnx"), {"x": noise(1, 16, 8, 8)}
    if not any(node.domain.endswith("nchwc") for node in onnx.load(path).graph.node):
        require(False, "needs a processor for which ONNX Runtime writes nchwc operators")
    session = handed_over(path, cause="ORT_ENABLE_EXTENDED")
    np.testing.assert_array_equal(session.run(None, feeds), expected(CONVOLUTION, feeds))


SUM = "g (float[N,2] x) => (float[N,2] y) { y = Add(x, w) }"


@pytest.mark.parametrize("way", ["initializer", "external initializer", "file in memory"])
def test_weights_from_the_options(tmp_path, way):
    model = written(tmp_path / "net.onnx", SUM, external=way != "initializer").read_bytes()
    options, w = ort.SessionOptions(), np.float32([10, 20])
    if way == "initializer":
        options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(w))
    elif way == "external initializer":
        options.add_external_initializers(["w"], [ort.OrtValue.ortvalue_from_numpy(w)])
    else:
        options.add_external_initializers_from_files_in_memory(["weights"], [w], [w.nbytes])
    session = handed_over(model, options, cause="replace weights")
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], X + w)


def test_only_a_refused_model_needs_the_custom_library(tmp_path):
    options = ort.SessionOptions()
    options.register_custom_ops_library(str(tmp_path / "custom.so"))
    np.testing.assert_array_equal(ort.InferenceSession(parsed(SUM), options).run(None, {"x": X})[0], X + W)
    with pytest.raises(state.Fail, match=r"Inverse.*refuses it too.*custom\.so"):
        ort.InferenceSession(parsed(REFUSED), options)


def test_a_lora_adapter(tmp_path):
    file = onnxruntime.AdapterFormat()
    file.set_parameters({"w": onnxruntime.OrtValue.ortvalue_from_numpy(w := np.float32([10, 20]))})
    file.export_adapter(str(tmp_path / "adapter"))
    adapter, options = ort.LoraAdapter(), ort.RunOptions()
    adapter.Load(str(tmp_path / "adapter"))
    options.add_active_adapter(adapter)
    session = ort.InferenceSession(parsed(SUM.replace("x) =>", "x, float[2] w) =>")))
    with pytest.warns(match="LoRA"):
        np.testing.assert_array_equal(session.run(None, {"x": X}, options)[0], X + w)


def test_the_peer_writes_an_ort_file(tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.ort")
    handed_over(parsed(SUM), options, cause=r"cannot write a \.ort")
    assert (tmp_path / "saved.ort").read_bytes()[4:8] == b"ORTM"


def test_the_peer_gets_the_seed(monkeypatch):
    monkeypatch.setattr("lanewise.settings.default_seed", None)  # so that it is restored
    model = parsed(REFUSED.replace("Add(i, w)", "RandomNormalLike(i)"))

    def draw(seed):
        ort.set_seed(seed)
        return handed_over(model).run(None, {"x": X})[0].tolist()

    assert draw(1) == draw(1) != draw(2)


def test_without_the_peer_the_error_says_what_would_help(no_peer):
    with pytest.raises(state.NotImplemented, match=r"Inverse.*pip install onnxruntime"):
        ort.InferenceSession(parsed(REFUSED))
    with pytest.raises(state.NotImplemented, match="pip install onnxruntime"):
        ort.InferenceSession(parsed(REFUSED_LATE)).run(None, LATE_FEEDS)


def test_load_and_the_fallback_switch_hand_nothing_over(monkeypatch):
    with pytest.raises(UnsupportedError, match="Inverse"):
        lanewise.load(parsed(REFUSED))
    monkeypatch.setenv("LANEWISE_FALLBACK", "error")
    for text in (REFUSED, TREE, ZIP_MAP, REFUSED_LATE):
        with pytest.raises(state.NotImplemented):
            ort.InferenceSession(parsed(text)).run(None, LATE_FEEDS)


def with_nodes(nodes):
    """The reader stops at the output's type, before it has looked at these."""
    return parsed(ZIP_MAP.replace("{ y =", f"{{ {nodes}  y =", 1))


def stored_in(location):
    tensor = TensorProto(
        name="hidden", data_type=TensorProto.FLOAT, dims=[2], data_location=TensorProto.EXTERNAL
    )
    tensor.external_data.add(key="location", value=location)
    return tensor


def with_weights(tensor, opset=6):
    model = parsed(SUM, opset)
    model.graph.initializer.append(tensor)
    return model


def in_attribute(**attribute):
    model = parsed(REFUSED)
    model.graph.node[0].attribute.append(helper.make_attribute(*attribute.popitem()))
    return model


def in_function(tensor):
    model, node = parsed(REFUSED), helper.make_node("Constant", [], ["c"], value=tensor)
    model.functions.append(helper.make_function("local", "Unused", [], ["c"], [node], model.opset_import))
    return model


def with_vast_filter(nodes, dtype):
    model = with_nodes(nodes)
    model.graph.initializer.append(numpy_helper.from_array(np.ones((1, 1, 5000), dtype), "k"))
    return model


AFTER = "g (float[2,2] x) => (float[?,?] y) <float[2,2] i> {{ i = com.microsoft.Inverse(x)  {} }}"
OUTSIDE = stored_in("../secret")
FAULTY = {
    "data outside": (with_weights(OUTSIDE), "outside the model's folder"),
    "data through a link": (with_weights(stored_in("link")), "link to outside"),
    "data outside, in a list": (in_attribute(tensors=[OUTSIDE]), "outside"),
    "data outside, in a body": (in_attribute(body=helper.make_graph([], "b", [], [], [OUTSIDE])), "outside"),
    "data outside, in a function": (in_function(OUTSIDE), "outside"),
    "missing data": (with_weights(stored_in("absent")), "not a file beside"),
    "short data": (
        with_weights(TensorProto(name="v", data_type=1, dims=[9], raw_data=b"1234")),
        "has 4 bytes",
    ),
    "a cycle": (with_nodes("a = Neg(b)  b = Neg(a)"), "cycle"),
    "a missing tensor": (with_nodes("a = Neg(b)"), "nothing produces"),
    "a vast input": (parsed(REFUSED.replace("N", "9999999999")), "Limits.tensor_bytes"),
    "a vast result": (
        parsed(AFTER.format("s = Constant<value_ints = [9999999999, 2, 2]>()  y = Expand(i, s)")),
        "Limits.tensor_bytes",
    ),
    "a vast stride": (
        parsed(AFTER.format("y = MaxPool<kernel_shape = [1], strides = [9999]>(i)")),
        "Limits.stride",
    ),
    "a vast filter": (with_vast_filter("a = Conv(x, k)", np.float32), "Limits.filter_size"),
    "a vast quantised filter": (
        with_vast_filter(
            "s = Constant<value_float = 1.0>()  f = DequantizeLinear(k, s)  a = Conv(x, f)", np.int8
        ),
        "Limits.filter_size",
    ),
    "a vast result in a branch": (
        with_nodes(
            """c = Cast<to = 9>(x)  a = If<else_branch = e () => (float[] p) { p = Neg(x) }, then_branch =
            t () => (float[] q) { s = Constant<value_ints = [9999999999, 2]>()  q = ConstantOfShape(s)
            }>(c)"""
        ),
        "Limits.tensor_bytes",
    ),
    "shapes that clash": (
        parsed(AFTER.format("c = Constant<value_floats = [1.0, 2.0, 3.0]>()  y = Add(i, c)")),
        "inconsistent",
    ),
}


@pytest.fixture
def nothing_is_handed_over(monkeypatch):
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *given: pytest.fail("it was handed over"))


@pytest.mark.parametrize("fault", FAULTY)
def test_a_refusal_hides_no_fault(tmp_path, nothing_is_handed_over, fault):
    (model, message), folder = FAULTY[fault], tmp_path / "model"
    folder.mkdir()
    (tmp_path / "secret").write_bytes(bytes(8))
    (folder / "link").symlink_to(tmp_path / "secret")
    (path := folder / "net.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(UnsupportedError):
        lanewise.load(path)
    with pytest.raises(ModelError, match=message) as caught:
        ort.InferenceSession(path)
    assert not isinstance(caught.value, UnsupportedError)


SOUND = {
    "a result that inference gives no type": """g (float[N,2] x) => (float[N,2] y) {
        label, scores = ai.onnx.ml.TreeEnsembleClassifier<classlabels_int64s = [0, 1], class_ids = [0, 1],
            class_nodeids = [0, 0], class_treeids = [0, 0], class_weights = [0.25, 0.75],
            nodes_falsenodeids = [0], nodes_truenodeids = [0], nodes_featureids = [0], nodes_nodeids = [0],
            nodes_treeids = [0], nodes_values = [0.0], nodes_modes = ["LEAF"]>(x)
        i = com.microsoft.Inverse(x)  s = Mul(scores, w)  y = Add(s, i) }""",
    "a shape that a call replaces": """g (float[2,2] x, int64[2] s) => (float[] y) <int64[2] s = {1, 4}> {
        i = com.microsoft.Inverse(x)  r = Reshape(x, s)  a = Add(r, x)  y = Add(a, i) }""",
}


@pytest.mark.parametrize("text", SOUND.values(), ids=SOUND)
def test_the_check_turns_no_sound_file_away(text):
    feeds = {"x": X} | ({"s": np.int64([2, 2])} if "int64[2] s" in text else {})
    session = handed_over(parsed(text).SerializeToString())
    np.testing.assert_equal(session.run(None, feeds, onnxruntime.RunOptions()), expected(text, feeds))


def test_nor_one_that_does_not_import_onnx_runtimes_domain():
    model = parsed(REFUSED)
    del model.opset_import[1:]
    np.testing.assert_equal(
        handed_over(model.SerializeToString()).run(None, {"x": X}), expected(REFUSED, {"x": X})
    )


def test_values_that_numpy_lacks_reach_the_peer_and_come_back():
    text = "g (bfloat16[2] x) => (seq(float[]) y) { f = Cast<to = 1>(x)  y = SplitToSequence(f) }"
    session, bits = (
        handed_over(parsed(text).SerializeToString(), cause="tensors"),
        np.uint16([0x3F80, 0x4000]),
    )
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, TensorProto.BFLOAT16, [2], bits.ctypes.data)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].data_type() == "seq(tensor(float))"
    np.testing.assert_equal(binding.copy_outputs_to_cpu(), [[[1], [2]]])


def test_a_faulty_ort_file_is_not_handed_over(tmp_path, request):
    data = optimised(tmp_path / "net.ort").read_bytes()
    vast = optimised(tmp_path / "vast.ort", SUM.replace("N", "9999999999"))
    request.getfixturevalue("nothing_is_handed_over")
    for size in range(8, len(data) - 4, 53):
        with pytest.raises(state.InvalidGraph, match=r"\.ort file (is damaged|has)"):
            ort.InferenceSession(data[:size])
    with pytest.raises(state.InvalidGraph, match=r"Limits\.tensor_bytes"):
        ort.InferenceSession(vast)


def test_a_warning_that_is_an_error_stops_the_hand_over():
    session = ort.InferenceSession(parsed(REFUSED_LATE))
    for _ in range(2):
        with warnings.catch_warnings(action="error"), pytest.raises(UserWarning):
            session.run(None, LATE_FEEDS)
