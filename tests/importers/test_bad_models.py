"""A bad file is refused at load, by a message that names the cause."""

import numpy as np
import pytest
from onnx import TensorProto

import lanewise
from lanewise import InputError, ModelError
from tests.support.onnx_models import Net, floats, ints, noise
from tests.support.tflite_models import LiteNet

WEIGHT = noise(4, 3, 3, 3)


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes", "message"),
    [
        ("Conv", [], {}, "needs 2 inputs"),
        ("Relu", [WEIGHT], {}, "at most 1 inputs"),
        ("Conv", [WEIGHT], {"strides": [0, 1]}, "must be positive"),
        ("Conv", [WEIGHT], {"strides": [1.0, 1.0]}, "'strides' has the wrong type"),
        ("Conv", [WEIGHT], {"dilations": [1]}, "expected 2 values in dilations"),
        ("Conv", [WEIGHT], {"pads": [-1, 0, 0, 0]}, "must not be negative"),
        ("Conv", [WEIGHT], {"group": 0}, "0 groups"),
        ("Conv", [WEIGHT], {"kernel_shape": [5, 5]}, "kernel_shape is"),
        ("Conv", [WEIGHT], {"auto_pad": "SAME"}, "auto_pad is 'SAME'"),
        ("Conv", [WEIGHT, noise(5)], {}, "the bias has shape"),
        ("Conv", [noise(4, 8, 3, 3)], {}, "Is the array NHWC"),
        ("ConvTranspose", [noise(3, 1, 2, 2)], {"pads": [9] * 4}, "the padding leaves"),
        ("MaxPool", [], {}, "'kernel_shape' is missing"),
        ("MaxPool", [], {"kernel_shape": [9, 9]}, "the window spans 9"),
        ("AveragePool", [], {"kernel_shape": [3, 3], "pads": [2**31, 0, 0, 0]}, "cannot average"),
        ("Reshape", [ints(-1, -1)], {}, "cannot reshape"),
        ("Reshape", [floats(192)], {}, "expected integers"),
        ("Transpose", [], {"perm": [0, 0, 1, 2]}, "not an order"),
        ("Gather", [ints(-2)], {}, "index -2"),
        ("Slice", [ints(0), ints(1), ints(0), ints(0)], {}, "must not be zero"),
        ("Split", [ints(1, 1)], {"axis": 1, "outputs": 2}, "cannot split"),
        ("Softmax", [], {"axis": 4}, "no axis 4"),
        ("Add", [noise(5)], {}, "do not broadcast"),
        ("Add", [ints(5)], {}, "cannot combine float32 and int64"),
        ("Resize", [None, floats(1, 1, np.nan, 1)], {}, "factor of nan"),
        ("Resize", [None, None, ints(1, 3, 8, 2**40)], {}, "cannot list"),
        ("Expand", [ints(2**40, 2**40, 1, 1, 1, 1)], {}, "too large"),
        ("Unsqueeze", [ints(*range(20))], {}, "rank 24"),
        ("DepthToSpace", [], {"blocksize": 0}, "blocks of 0"),
        ("Cast", [], {"to": 999}, "no ONNX element type 999"),
    ],
)
def test_a_bad_node_is_named(kind, inputs, attributes, message):
    net = Net()
    net.add(kind, net.input(noise(1, 3, 8, 8)), *inputs, **attributes)
    with pytest.raises(ModelError, match=f"^{kind} 'n0': .*{message}"):
        lanewise.load(net.model())


@pytest.mark.parametrize("kind", ["Det", "ReduceSum"])
def test_a_vast_constant_is_refused_before_it_is_made(kind):
    net = Net()
    net.Add(net.input(noise(1)), net.add(kind, net.Expand(noise(4), ints(2**34, 4, 4))))
    with pytest.raises(ModelError):
        lanewise.load(net.model())


def onnx_model():
    net = Net()
    net.Relu(net.Conv(net.input(noise(1, 3, 8, 8)), WEIGHT))
    return net.model()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda m: m.graph.node[0].input.__setitem__(0, "t1_0"), "cycle"),
        (lambda m: m.graph.node[1].input.__setitem__(0, "ghost"), "nothing produces tensor 'ghost'"),
        (lambda m: m.graph.node[1].output.__setitem__(0, "t0_0"), "already has a value"),
        (lambda m: m.graph.input.append(m.graph.input[0]), "distinct names"),
        (lambda m: m.graph.ClearField("output"), "no outputs"),
        (lambda m: m.graph.initializer[0].dims.append(2), "has 432 bytes"),
        (lambda m: m.graph.initializer[0].dims.extend([-1, -1]), "has shape"),
        (
            lambda m: setattr(m.graph.output[0].type.tensor_type, "elem_type", TensorProto.INT8),
            "declared as int8",
        ),
        (lambda m: setattr(m.opset_import[0], "version", 6), "opset 6"),
        (lambda m: setattr(m.graph.node[1], "op_type", "\x1b[2J"), r"'\\x1b\[2J'"),
    ],
)
def test_a_bad_onnx_graph(damage, message):
    model = onnx_model()
    damage(model)
    with pytest.raises(ModelError, match=message):
        lanewise.load(model.SerializeToString())


def lite_net():
    net = LiteNet()
    x = net.input(noise(1, 8, 8, 3))
    net.add("RELU", net.add("CONV_2D", x, WEIGHT, noise(4), options="Conv2D", strideH=1, strideW=1))
    return net


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda n: n.graph.operators[0].inputs.__setitem__(0, 4), "cycle"),
        (lambda n: n.graph.operators[0].inputs.__setitem__(0, 99), "no tensor 99"),
        (lambda n: n.graph.operators[0].inputs.__setitem__(0, -7), "no tensor -7"),
        (lambda n: n.graph.tensors[1].shape.__setitem__(0, 5), "432 bytes of data are not"),
        (lambda n: setattr(n.graph.tensors[1], "buffer", 99), "no buffer 99"),
        (lambda n: setattr(n.graph.tensors[1], "buffer", 0), "nothing produces"),
        (lambda n: setattr(n.graph.operators[0], "opcodeIndex", 9), "no operator code 9"),
        (lambda n: setattr(n.graph.operators[0], "builtinOptions", None), "'StrideH' is missing"),
        (lambda n: setattr(n.graph.operators[0].builtinOptions, "strideW", 0), "must be positive"),
        (lambda n: setattr(n.graph.operators[0].builtinOptions, "padding", 7), "no padding mode 7"),
        (lambda n: setattr(n.file, "version", 2), "version 3"),
    ],
)
def test_a_bad_tflite_graph(damage, message):
    net = lite_net()
    damage(net)
    with pytest.raises(ModelError, match=message):
        lanewise.load(net.model())


@pytest.mark.parametrize("make", [lambda: onnx_model().SerializeToString(), lambda: lite_net().model()])
def test_a_truncated_file(make):
    data = make()
    for length in range(0, len(data) - 8, 7):
        with pytest.raises(ModelError):
            lanewise.load(data[:length])


def test_what_is_not_a_model(tmp_path):
    for model, error, message in [
        (tmp_path / "gone.onnx", ModelError, "cannot read the model .*gone.onnx"),
        (tmp_path, ModelError, "cannot read the model"),
        (b"<!DOCTYPE html>", ModelError, "expected an ONNX or TFLite model"),
        (b"version https://git-lfs.github.com/spec/v1\n", ModelError, "Git LFS pointer"),
        (3, InputError, "not int"),
    ]:
        with pytest.raises(error, match=message):
            lanewise.load(model)
