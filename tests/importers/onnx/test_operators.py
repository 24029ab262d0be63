"""What ONNX's node tests leave out: older opsets, constant operands, odd sizes and chains."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto

from tests.importers.agreement import assert_matches_onnx_runtime
from tests.support.onnx_models import Net, floats, ints, noise

IMAGE = noise(2, 6, 4, 6)
HUGE = np.iinfo(np.int64).max
F = np.float32


def case(kind, *inputs, opset=17, x=IMAGE, **attributes):
    return pytest.param(kind, x, inputs, opset, attributes, id=f"{kind}-{opset}")


@pytest.mark.parametrize(
    ("kind", "x", "inputs", "opset", "attributes"),
    [
        case("Clip", opset=7, min=-0.5),
        case("Clip", opset=10, max=0.5),
        case("Clip", None, F(0.5)),
        case("Clip", F(1), F(-1)),
        case("Cast", x=floats(3e9, -5e15, 9e18, -1.5), to=TensorProto.INT64),
        case("BatchNormalization", floats(2), floats(1), floats(3), floats(4), x=noise(5)),
        case("Softmax", opset=11),
        case("Softmax", opset=11, axis=-2),
        case("LogSoftmax", opset=9, axis=2),
        case("Softmax", axis=1, x=IMAGE * 200),
        case("Sigmoid", x=floats(-1e30, -200, -88, 0, 88, 200, 1e30)),
        case("Tanh", x=floats(-1e30, -50, 1e-4, 50, 1e30)),
        case("Softplus", x=floats(-200, -20, 0, 20, 200)),
        *[case("Pow", F(power), x=abs(IMAGE) + 0.1) for power in (-2, -0.5, 0, 0.5, 1, 1.7)],
        case("Pow", F(3)),
        case("Pow", ints(2).reshape(1, 1, 1, 1, 1)),
        case("PRelu", noise(6, 1, 1)),
        case("Slice", opset=9, starts=[1, -3], ends=[1000, -1], axes=[1, 3]),
        case("Pad", opset=10, pads=[0, 1, 2, 0, 0, 0, 1, 3], value=1.5),
        *[case("Pad", ints(0, 0, 2, 1, 0, 0, 3, 0), mode=mode) for mode in ("reflect", "edge")],
        case("Pad", ints(1, 2, 0, -1, 0, 1, -2, 3), mode="edge"),
        case("Pad", ints(0, -1, 1, 0, 0, 2, -2, 0)),
        case("Squeeze", opset=11, axes=[-2], x=noise(1, 3, 1, 2)),
        case("Squeeze", x=noise(1, 3, 1, 2)),
        case("Unsqueeze", opset=11, axes=[5, 0]),
        case("Split", opset=11, axis=1, split=[1, 5], outputs=2),
        case("ReduceMean", opset=11, axes=[-1, 1], keepdims=0),
        case("ReduceSum", opset=11, axes=[0]),
        case("ArgMax", axis=1, select_last_index=1, x=IMAGE.round()),
        case("Gather", np.int64(-2), axis=1),
        case("Gather", ints(5, 3, 1), axis=3),
        case("Gather", ints(0, 0, -1, 2).reshape(2, 2), axis=1),
        case("Gather", ints(), axis=1),
        case("Tile", ints(1, 2, 1, 3)),
        case("Expand", ints(2, 1, 1, 5), x=noise(3, 4, 1)),
        case("Reshape", ints(0, -1, 0, 2)),
        case("SpaceToDepth", blocksize=2),
        *[case("DepthToSpace", blocksize=3, mode=mode, x=noise(2, 18, 2, 3)) for mode in ("DCR", "CRD")],
        case("MatMul", noise(6)),
        case("MatMul", noise(6, 6, 5)),
        *[
            case("Gemm", noise(5, 5), bias, transA=a, transB=b, alpha=0.5, beta=2.0, x=noise(5, 5, seed=1))
            for (a, b), bias in zip(
                [(0, 0), (0, 1), (1, 0), (1, 1)], [noise(5), noise(5, 1), F(2), None], strict=True
            )
        ],
        case("BatchNormalization", noise(5), noise(5), noise(5), abs(noise(5)), x=noise(3, 5), opset=9),
        case("InstanceNormalization", noise(6), noise(6, seed=1), x=IMAGE + 30),
        case("GroupNormalization", noise(6), noise(6, seed=1), num_groups=3, opset=21),
        case("LayerNormalization", noise(4, 6), axis=2),
        case("LRN", size=3, alpha=0.5),
        case("MaxPool", kernel_shape=[2, 2], x=(IMAGE * 40).astype(np.int8)),
        case("Cast", to=TensorProto.UINT8, x=abs(IMAGE) * 50),
        case("Cast", to=TensorProto.FLOAT, x=(abs(IMAGE) * 50).astype(np.uint8)),
        case("Transpose", perm=[1, 0], x=ints(HUGE, -HUGE, 1, 2**24 + 1).reshape(2, 2)),
    ],
)
def test_operator(kind, x, inputs, opset, attributes):
    net = Net(opset)
    net.add(kind, net.input(x), *inputs, **attributes)
    assert_matches_onnx_runtime(net, atol=1e-4 if "Normalization" in kind else 1e-5)


@pytest.mark.parametrize("step", [1, 2, -1, -3, HUGE])
def test_slice_bounds_are_clamped(step):
    net = Net()
    x, bounds = net.input(noise(2, 7)), [-HUGE, -8, -2, 0, 3, 9]
    pairs = itertools.product(bounds, bounds)
    outputs = [net.Slice(x, ints(start), ints(stop), ints(-1), ints(step)) for start, stop in pairs]
    assert_matches_onnx_runtime(net, net.Concat(*outputs, axis=1))


@pytest.mark.parametrize("step", [2**63 - 1, -(2**62)])
def test_a_vast_step_along_an_open_axis(step):
    net = Net()
    net.Slice(net.input(noise(9, 3), ["n", 3]), ints(3), ints(9 if step > 0 else 0), ints(0), ints(step))
    assert_matches_onnx_runtime(net)


def test_integer_constants_fold_exactly():
    net = Net()
    a, b = ints(7, -7, 7, -7, 2**60 + 1), ints(2, 2, -2, -2, 1)
    outputs = [net.add(kind, a, b) for kind in ("Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "Less")]
    outputs += [net.Mod(a[:4], b[:4], fmod=1), net.Where(net.Equal(a, a + ints(0, 1, 0, 1, 1)), a, b)]
    assert_matches_onnx_runtime(net, *outputs, net.Relu(net.input(IMAGE)), atol=0)


@pytest.mark.parametrize("order", list(itertools.permutations(["norm", "relu", "scale"])), ids="-".join)
@pytest.mark.parametrize("groups", [1, 6])
def test_layers_after_a_convolution_keep_their_order_and_their_values(order, groups):
    net = Net()
    stages = [net.Conv(net.input(IMAGE), noise(6, 6 // groups, 3, 3), noise(6), group=groups, pads=[1] * 4)]
    layers = {
        "norm": lambda x: net.BatchNormalization(x, *[noise(6, seed=i) for i in range(3)], abs(noise(6)) + 1),
        "relu": net.Relu,
        "scale": lambda x: net.Mul(x, noise(6, 1, 1)),
    }
    for name in order:
        stages.append(layers[name](stages[-1]))
    assert_matches_onnx_runtime(net, stages[-1], atol=1e-4)
    assert_matches_onnx_runtime(net, *stages, atol=1e-4)


@pytest.mark.parametrize("widths", [(10, 6), (1, 8, 7), (16, 3), (8, 8)])
def test_parts_of_any_width_join_and_split(widths):
    net = Net()
    x = net.input(IMAGE)
    joined = net.Concat(*[net.Conv(x, noise(n, 6, 1, 1, seed=i)) for i, n in enumerate(widths)], axis=1)
    parts = net.Split(joined, ints(*widths[::-1]), axis=1, outputs=len(widths))
    outputs = [
        net.Conv(part, noise(n, 1, 3, 3), group=n) for part, n in zip(parts, widths[::-1], strict=True)
    ]
    assert_matches_onnx_runtime(net, *outputs, atol=1e-4)


@pytest.mark.parametrize("width", [1, 5, 9])
def test_infinities_in_a_dead_buffer_stay_there(width):
    net = Net()
    overflowed = net.Exp(net.Conv(net.input(abs(IMAGE) + 1), np.full((16, 6, 1, 1), 100, F)))
    x = net.Conv(net.Clip(net.MaxPool(overflowed, kernel_shape=[2, 2]), F(0), F(1)), noise(width, 16, 1, 1))
    net.Softmax(net.Conv(net.Reciprocal(x), noise(3, width, 1, 1)), axis=1)
    assert_matches_onnx_runtime(net)


def test_an_index_can_be_narrowed_natively():
    net = Net()
    best = net.ArgMax(net.input(IMAGE), axis=1)
    net.Cast(net.Squeeze(best, ints(1)), to=TensorProto.INT32)
    assert_matches_onnx_runtime(net)


@pytest.mark.parametrize("kind", ["ReduceSum", "ReduceMean", "ReduceMax", "Squeeze"])
def test_an_axis_may_be_named_twice(kind):
    net, x = Net(18), noise(2, 1, 4) if kind == "Squeeze" else noise(2, 3, 4)
    net.add(kind, net.input(x), ints(1, -2, 1))
    assert_matches_onnx_runtime(net)
