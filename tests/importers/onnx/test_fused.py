"""What ONNX Runtime's optimiser saves, against ONNX Runtime."""

import numpy as np
import pytest

from tests.importers.agreement import assert_matches_onnx_runtime
from tests.support.onnx_models import Net, noise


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
