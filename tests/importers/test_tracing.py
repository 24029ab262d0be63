"""What a new input shape may change: dynamic extents, and nothing else."""

import numpy as np
import pytest

from lanewise.graph.node import Input, topological_order
from lanewise.graph.operators.spatial import Conv
from lanewise.shapes.sizes import fixed, unfixed
from tests.support.graphs import only_subgraph
from tests.support.onnx_models import Net, floats, ints, noise


def traced(model, *shapes):
    """For each shape, with every extent but the channels dynamic."""
    trace = only_subgraph(model)
    marked = [tuple(n if n == 3 else unfixed(n) for n in shape) for shape in shapes]
    return [trace([Input("x", shape)()])[0] for shape in marked]


def batch_then(net, x, *extents):
    batch = net.Unsqueeze(net.Gather(net.Shape(x), np.int64(0)), ints(0))
    return net.Concat(batch, ints(*extents), axis=0)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda net, x: net.Reshape(x, batch_then(net, x, 3, -1)), (None, 3, None)),
        (lambda net, x: net.Reshape(net.GlobalMaxPool(x), batch_then(net, x, -1)), (None, 3)),
        (lambda net, x: net.Reshape(x, net.Mul(net.Shape(x), ints(1))), (None, 3, None, None)),
        (lambda net, x: net.Slice(x, ints(1, 0), ints(9, 99), ints(1, 2)), (None, 2, None, None)),
        (lambda net, x: net.Resize(x, None, floats(1, 1, 2, 2)), (None, 3, None, None)),
        (lambda net, x: net.Resize(x, None, None, batch_then(net, x, 3, 4, 4)), (None, 3, 4, 4)),
        (
            lambda net, x: net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], auto_pad="SAME_UPPER"),
            (None, 3, None, None),
        ),
        (
            lambda net, x: net.Add(net.GlobalMaxPool(x), net.ConstantOfShape(net.Shape(x))),
            (None, 3, None, None),
        ),
    ],
)
def test_marks_and_structure_do_not_depend_on_the_size(build, expected):
    net = Net()
    build(net, net.input(noise(1, 3, 4, 4), ["n", 3, "h", "w"]))
    results = traced(net.model(), (1, 3, 4, 4), (2, 3, 1, 7))
    assert [tuple(map(fixed, result.shape)) for result in results] == [expected] * 2
    first, second = ([type(node.op) for node in topological_order([result])] for result in results)
    assert first == second


@pytest.mark.parametrize("name", ["onnx/ppocr_cls.onnx", "onnx/shufflenet_v2_int8.onnx"])
def test_every_trace_derives_the_same_weights(shared, name):
    first, second = (
        [
            weight.key()
            for node in topological_order([result])
            if type(node.op) is Conv
            for weight in node.inputs[1:]
        ]
        for result in traced(shared / "models" / name, (1, 3, 224, 224), (1, 3, 222, 223))
    )
    assert len(first) > 100
    assert first == second
