"""What ONNX Runtime's optimiser saves, against ONNX Runtime."""

import numpy as np
import pytest

import lanewise
from lanewise.graph.node import Graph, Input
from lanewise.graph.operators.fused import Fused
from lanewise.graph.operators.quantised import Integer
from lanewise.graph.operators.spatial import Conv
from lanewise.graph.traversal import computed_nodes
from lanewise.graph.window import Window
from lanewise.passes import optimise
from tests.importers.agreement import assert_gives, assert_matches_onnx_runtime
from tests.support.graphs import only_subgraph
from tests.support.onnx_models import Net, noise, runtime_session


def add(net, kind, *inputs, **attributes):
    return net.add(kind, *inputs, domain="com.microsoft", **attributes)


def test_fused_convolution():
    net = Net()
    x, residual = net.input(noise(1, 3, 6, 7)), net.input(noise(1, 5, 4, 5))
    activations = [{"activation": kind} for kind in ("Relu", "Sigmoid", "Tanh")]
    for kind, params in (("Clip", [-0.5, 1.5]), ("HardSigmoid", [0.3, 0.4]), ("LeakyRelu", [0.2])):
        activations.append({"activation": kind, "activation_params": params})
    weight, bias = noise(5, 3, 3, 3), noise(5)
    outputs = [add(net, "FusedConv", x, weight, bias, residual, **chosen) for chosen in [{}, *activations]]
    assert_matches_onnx_runtime(net, *outputs, add(net, "FusedConv", x, weight, activation="Relu"))


@pytest.mark.parametrize("flags", ["", "transA", "transB transBatchB", "transA transBatchA transBatchB"])
def test_fused_products(flags):
    net = Net()
    a, b = net.input(noise(3, 3, 3, 3)), net.input(noise(3, 3, 3, 3))
    product = add(net, "FusedMatMul", a, b, alpha=0.7, **dict.fromkeys(flags.split(), 1))
    leaky = {"activation": "LeakyRelu", "activation_alpha": 0.3, "alpha": 2.0}
    assert_matches_onnx_runtime(net, product, add(net, "FusedGemm", net.Flatten(a), noise(27, 4), **leaky))


def test_gelus_and_skip_normalisation():
    net = Net()
    x, skip = net.input(noise(2, 5, 12)), net.input(noise(1, 5, 12))
    gelus = [add(net, "QuickGelu", x), add(net, "QuickGelu", x, alpha=1.0)]
    gelus += [add(net, kind, x, noise(12)) for kind in ("BiasGelu", "FastGelu")]
    full = add(net, "SkipLayerNormalization", x, skip, *noise(3, 12), epsilon=0.1, outputs=4)
    bare = add(net, "SkipLayerNormalization", x, skip, noise(12))
    assert_matches_onnx_runtime(net, *gelus, full[0], full[3], bare)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantised_where(dtype):
    net = Net()
    a, b = (net.input((noise(*shape) * 20 + 60).clip(0, 127).astype(dtype)) for shape in ((4, 9), (9,)))
    scales = [(np.float32(scale), dtype(zero)) for scale, zero in ((0.113, 3), (0.171, 90), (0.129, 70))]
    add(net, "QLinearWhere", net.input(noise(4, 1) > 0), a, *scales[0], b, *scales[1], *scales[2])
    assert_matches_onnx_runtime(net)


def test_root_mean_square_normalisations():
    net = Net()
    x, skip = net.input(noise(2, 5, 12)), net.input(noise(2, 5, 12, seed=1))
    plain = net.SimplifiedLayerNormalization(x, noise(5, 12), axis=1, epsilon=0.2)
    last = net.SimplifiedLayerNormalization(x, noise(12), outputs=2)
    full = add(net, "SkipSimplifiedLayerNormalization", x, skip, *noise(2, 12), epsilon=0.1, outputs=4)
    bare = add(net, "SkipSimplifiedLayerNormalization", x, skip, noise(12))
    assert_matches_onnx_runtime(net, plain, *last, *full, bare)


def embedding(net, ids, segment_ids=None, mask=None, position_ids=None, **attributes):
    given = [x if x is None else net.input(np.int32(x)) for x in (ids, segment_ids, mask, position_ids)]
    tables = noise(9, 12), noise(4, 12), segment_ids and noise(2, 12)
    return add(net, "EmbedLayerNormalization", *given[:2], *tables, *noise(2, 12), *given[2:], **attributes)


def test_embeddings():
    net, ids = Net(), [[8, 0, 3], [1, 1, 5]]
    full = embedding(net, ids, [[0, 0, 1], [1, 0, 1]], [[1, 0, 1], [1, 2, 0]], epsilon=0.1, outputs=3)
    assert_matches_onnx_runtime(net, *full, *embedding(net, ids, position_ids=[[3, 0, 2]], outputs=2))


@pytest.mark.parametrize("has_segments", [True, False])
def test_quantised_embeddings(has_segments):
    net, random = Net(), np.random.default_rng(0)
    ids, segment_ids, mask = (net.input(random.integers(0, n, (2, 3), np.int32)) for n in (400, 2, 2))
    stored = [random.integers(0, 256, shape, np.uint8) for shape in ((400, 12), (4, 12), (2, 12), 12, 12)]
    scales, zeros = list(np.float32([1, 2, 3, 4, 5]) / 300), list(np.uint8([120, 130, 7, 100, 128]))
    if not has_segments:
        segment_ids = stored[2] = scales[2] = zeros[2] = None
    add(net, "QEmbedLayerNormalization", ids, segment_ids, *stored, mask, *scales, *zeros, outputs=2)
    assert_matches_onnx_runtime(net)


def test_the_optimisers_domain_need_not_be_imported():
    net = Net()
    add(net, "Gelu", net.input(noise(5)))
    model = net.model()
    del model.opset_import[1:]
    assert_gives(model, net.feeds, runtime_session(model)(net.feeds))


@pytest.mark.parametrize(("ids", "cause"), [([-1], "index -1"), ([9], "index 9"), ([0] * 5, "4 positions")])
def test_a_token_without_an_embedding_is_an_error(ids, cause):
    net = Net()
    embedding(net, [ids], outputs=2)
    with pytest.raises(lanewise.LanewiseError, match=cause):
        lanewise.load(net.model()).run(net.feeds)


@pytest.mark.parametrize(("dtype", "shape"), [(np.int8, (20,)), (np.uint8, ()), (np.int8, (1,))])
def test_dynamically_quantised_products(dtype, shape):
    net, weights = Net(), np.random.default_rng(0).integers(0, 256, (13, 20)).astype(dtype)
    scale, zero = np.abs(noise(*shape)) * np.float32(0.01), np.abs(noise(*shape) * 30).astype(dtype)
    x = net.input(noise(2, 5, 13))
    a, a_scale, a_zero = net.DynamicQuantizeLinear(x, outputs=3)
    outputs = [
        add(net, "DynamicQuantizeMatMul", x, weights, scale, zero, noise(20)),
        add(net, "DynamicQuantizeMatMul", x, weights, scale),
        add(net, "MatMulIntegerToFloat", a, weights, a_scale, scale, a_zero, zero, noise(20)),
        add(net, "MatMulIntegerToFloat", a, net.input(weights), a_scale, scale),
    ]
    assert_matches_onnx_runtime(net, *outputs)


def test_a_dynamically_quantised_product_multiplies_integers():
    net = Net()
    add(net, "DynamicQuantizeMatMul", net.input(noise(5, 16)), np.ones((16, 8), np.int8), np.float32(0.1))
    x = Input("x0", (5, 16))()
    nodes = computed_nodes(optimise(Graph((x,), tuple(only_subgraph(net.model())([x])))))
    assert Integer(Conv(Window())) in [Fused.of(node).producer for node in nodes]


@pytest.mark.parametrize(
    ("opset", "mode", "size"), [(10, "nearest", 2**31), (13, "nearest", 2**31), (10, "linear", 99)]
)
def test_int32_is_resized_without_losing_bits(opset, mode, size):
    net = Net(opset)
    x = net.input(np.random.default_rng(0).integers(-size, size, (2, 3, 5, 6), np.int32), [2, 3, "h", "w"])
    net.Resize(x, *[None] * (opset > 10), np.float32([1, 1, 2, 0.5 if opset > 10 else 4]), mode=mode)
    (expected,) = runtime_session(net.model())(net.feeds).values()
    np.testing.assert_array_equal(
        lanewise.load(net.model(), fallback="error")(net.feeds[x]), expected, strict=True
    )


@pytest.mark.parametrize(("opset", "options"), [(11, {}), (11, {"axis": 0}), (13, {}), (13, {"axis": -2})])
def test_hardmax_marks_the_first_of_the_largest(opset, options):
    net = Net(opset)
    net.Hardmax(net.input(np.round(noise(3, 4, 19))), **options)
    assert_matches_onnx_runtime(net)
