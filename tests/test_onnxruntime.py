"""`lanewise.onnxruntime` against the real thing."""

import json
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

import lanewise
import lanewise.onnxruntime as ort
from lanewise import InputError
from tests.support.availability import require
from tests.support.onnx_models import Net, ints, noise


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
        session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning"),
        [
            [array.tolist() for array in session.run(names, net.feeds, module.RunOptions())]
            for names in (None, [], ["t1_0"], ["t1_0", "t0_0"])
        ],
    ]


def test_a_caller_sees_the_same(net):
    assert observed(ort, net) == observed(onnxruntime, net)
    assert all(hasattr(onnxruntime, name) for name in ort.__all__)


def test_mistakes(net):
    with pytest.warns(match="CUDAExecutionProvider"):
        session = ort.InferenceSession(net.model().SerializeToString(), providers=["CUDAExecutionProvider"])
    np.testing.assert_array_equal(session.run(None, net.feeds)[0], [1, 2])
    with pytest.raises(InputError, match=r"no outputs \['y'\]"):
        session.run(["y"], net.feeds)


_READ_PAGE = """
import importlib, json, sys
sys.modules["onnxruntime"] = importlib.import_module(sys.argv[1])
from rapidocr_onnxruntime import RapidOCR
lines, _ = RapidOCR()(sys.argv[2])
print(json.dumps([text for _, text, _ in lines]))
"""


def test_rapidocr_reads_the_same_text(shared):
    require(find_spec("rapidocr_onnxruntime"), "needs the Python package rapidocr-onnxruntime")
    ours, theirs = (
        json.loads(
            subprocess.check_output([sys.executable, "-c", _READ_PAGE, name, shared / "images/page.png"])
        )
        for name in ("lanewise.onnxruntime", "onnxruntime")
    )
    assert "segmentation" in " ".join(theirs)
    assert ours == theirs


def test_lists_as_inputs_and_an_output_that_is_listed_twice():
    net = Net()
    x = net.input(noise(2))
    negated, size = net.Neg(x), net.Abs(x)
    model = net.model(negated, negated, size).SerializeToString()
    expected = [[-1, 2], [-1, 2], [1, 2]]
    np.testing.assert_array_equal(ort.InferenceSession(model).run(None, {x: [1, -2.0]}), expected)
    np.testing.assert_array_equal(lanewise.load(model)(np.float32([1, -2])), expected)
