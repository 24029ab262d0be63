import numpy as np
import pytest

from lanewise.graph.node import Graph, Input
from lanewise.graph.traversal import computed_nodes
from lanewise.passes import optimise
from tests.importers.agreement import assert_gives, assert_matches_onnx_runtime
from tests.support.graphs import only_subgraph
from tests.support.onnx_models import Net, ints, noise, runtime_session

F = np.float32
MICROSOFT = {"domain": "com.microsoft"}


def random_integers(*shape, dtype=np.uint8, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max + 1, shape).astype(dtype)


def grid(scale, zero=120):
    return F(scale), np.uint8(zero)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
def test_ties_round_to_even_and_extremes_saturate(dtype):
    net = Net(21)
    x = net.input(np.append(np.arange(-20, 20) * 0.05, [-1e9, 1e9]).astype(F))
    quantised = net.QuantizeLinear(x, F(0.1), dtype(3))
    assert_matches_onnx_runtime(net, quantised, net.DequantizeLinear(quantised, F(0.1), dtype(3)), atol=0)


def test_convolution_with_a_scale_for_each_channel():
    net = Net()
    weights = random_integers(5, 3, 3, 3), abs(noise(5)) * 0.01, np.full(5, 128, np.uint8)
    bias = ints(-900, 0, 40, 5000, 7).astype(np.int32)
    net.QLinearConv(
        net.input(random_integers(1, 3, 8, 9)), *grid(0.02), *weights, *grid(0.1), bias, pads=[1] * 4
    )
    assert_matches_onnx_runtime(net, step=1)


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("Sigmoid", {}),
        ("LeakyRelu", {"alpha": 0.2}),
        ("GlobalAveragePool", {"channels_last": 0}),
        ("AveragePool", {"kernel_shape": [2, 3]}),
        ("Softmax", {"axis": 1, "opset": 13}),
    ],
)
def test_onnx_runtimes_unary_operators(kind, attributes):
    net = Net()
    x = net.input(random_integers(2, 5, 4, 6))
    net.add(f"QLinear{kind}", x, *grid(0.03), *grid(1 / 256, 0), **attributes, **MICROSOFT)
    assert_matches_onnx_runtime(net, step=1)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_an_omitted_zero_point_is_a_zero_of_the_inputs_type(dtype):
    """ONNX Runtime's type inference refuses some omissions that its schemas allow, so it is given zeros."""

    def model(zero):
        net = Net()
        x, scale = net.QuantizeLinear(net.input(noise(2, 5, 4, 6)), F(0.021), dtype(9)), F(0.031)
        x = net.Max(x, net.Transpose(x, perm=[0, 1, 2, 3]))  # held as float32, of no type that can be traced
        last = [] if zero is None else [zero]
        outputs = [
            net.QLinearSigmoid(x, scale, zero, F(0.009), zero, **MICROSOFT),
            net.QLinearLeakyRelu(x, scale, dtype(20), F(0.023), *last, alpha=0.3, **MICROSOFT),
            net.QLinearAveragePool(x, scale, zero, F(0.0211), dtype(5), kernel_shape=[2, 3], **MICROSOFT),
            net.QLinearSoftmax(x, scale, zero, F(1 / 256), dtype(0), opset=13, **MICROSOFT),
            net.QLinearAdd(x, scale, zero, x, F(0.017), dtype(7), F(0.053), *last, **MICROSOFT),
            net.QLinearMul(x, scale, dtype(7), x, F(0.017), zero, F(0.053), zero, **MICROSOFT),
        ]
        return net.model(*outputs), net.feeds

    explicit, feeds = model(dtype(0))
    assert_gives(*model(None), runtime_session(explicit)(feeds), step=1)


@pytest.mark.parametrize("options", [{"opset": 11}, {"opset": 13}, {"opset": 11, "axis": 1}])
def test_a_quantised_softmax_is_along_the_last_axis_by_default(options):
    net = Net()
    net.QLinearSoftmax(
        net.input(random_integers(2, 5, 4, 6)), *grid(0.03), *grid(1 / 256, 0), **options, **MICROSOFT
    )
    assert_matches_onnx_runtime(net, step=1)


@pytest.mark.parametrize("counts_padding", [0, 1])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_quantised_average_pool_counts_what_ceil_mode_adds_as_padding(rank, counts_padding):
    net, window = Net(), {"kernel_shape": [3] * rank, "strides": [2] * rank, "pads": [1, 1] * rank}
    x = net.input(random_integers(2, 9, *[6, 4, 8][:rank]))
    options = {"ceil_mode": 1, "count_include_pad": counts_padding, **window}
    net.QLinearAveragePool(x, *grid(0.03), *grid(0.0211), **options, **MICROSOFT)
    assert_matches_onnx_runtime(net, step=1)


def test_a_product_with_a_scale_but_no_zero_point_for_its_result_is_not_rounded():
    net, weights = Net(), (random_integers(6, 5), *grid(0.01))
    net.QGemm(net.input(random_integers(4, 6)), *grid(0.03), *weights, None, F(0.3), **MICROSOFT)
    assert_matches_onnx_runtime(net)


def test_onnx_runtimes_operators_of_several_inputs():
    net = Net()
    a, b = (
        (net.input(random_integers(4, 6)), *grid(0.03)),
        (net.input(random_integers(4, 6, seed=1)), *grid(0.02, 100)),
    )
    weights = random_integers(5, 6), *grid(0.01)
    outputs = [
        net.QLinearAdd(*a, *b, *grid(0.05), **MICROSOFT),
        net.QLinearMul(*a, *b, *grid(0.05), **MICROSOFT),
        net.QLinearConcat(*grid(0.025), *a, *b, axis=1, **MICROSOFT),
        net.QGemm(
            *a, *weights, np.arange(5, dtype=np.int32) * 999, *grid(0.05), transB=1, alpha=0.5, **MICROSOFT
        ),
    ]
    assert_matches_onnx_runtime(net, *outputs, step=1)


@pytest.mark.parametrize(
    ("second", "roundings"), [(grid(0.1), 1), (grid(0.3), 2), ((F(0.1), np.int8(120)), 2)]
)
def test_moved_values_are_rounded_again_only_to_another_grid(second, roundings):
    net = Net()
    x = net.DequantizeLinear(net.QuantizeLinear(net.input(noise(1, 2, 4, 4)), *grid(0.1)), *grid(0.1))
    moved = net.Transpose(net.MaxPool(x, kernel_shape=[2, 2]))
    net.DequantizeLinear(net.QuantizeLinear(moved, *second), *second)
    assert_matches_onnx_runtime(net)
    trace = only_subgraph(net.model())
    x = Input("x0", (1, 2, 4, 4))()
    nodes = computed_nodes(optimise(Graph((x,), tuple(trace([x])))))
    assert sum(repr(node.op).count("saturate") for node in nodes) == roundings
