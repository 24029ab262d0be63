import numpy as np

import lanewise
from tests.support.onnx_models import Net, ints, noise


def test_a_long_chain_of_transposes_and_reshapes_compiles():
    net, expected = Net(), noise(4, 6)
    x = net.input(expected)
    for _ in range(1000):
        x = net.Relu(net.Reshape(net.Transpose(x), ints(4, 6)))
        expected = np.maximum(expected.T.reshape(4, 6), 0)
    np.testing.assert_array_equal(lanewise.load(net.model())(noise(4, 6)), expected)
