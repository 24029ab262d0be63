"""Arrays that pass between the parts of a model, and from them to the caller."""

import itertools

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import lanewise
from lanewise.runtime.watching import Watcher
from tests.support.onnx_models import Net, noise, runtime_session

pytestmark = pytest.mark.filterwarnings("ignore:these operators run slowly")

X = noise(8, 8)
FIRST_STATES = {
    "broadcast": "ConstantOfShape <value = float[1] {2}> (shape)",
    "transposed": "Transpose (w)",
    "reversed": "Slice (w, last, before_first, last, last)",
    "expanded": "Expand (row, shape)",
}


def loop_from(first_state):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 19]>
    g (float[8,8] x, int64 trips) => (float[8,8] y)
    <int64[2] shape = {{8, 8}}, int64[1] last = {{-1}}, int64[1] before_first = {{-9}}> {{
        first = {first_state}
        y = Loop (trips, "", first) <body = b (int64 i, bool c, float[8,8] a) => (bool d, float[8,8] b) {{
            d = Identity (c)
            b = Add (a, x)
        }}>
    }}""")
    for name, array in (("w", noise(8, 8, seed=1)), ("row", noise(8))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


@pytest.mark.parametrize("kind", FIRST_STATES)
def test_a_loop_may_start_from_a_constant_that_is_not_in_c_order(kind):
    network = loop_from(FIRST_STATES[kind])
    model, oracle = lanewise.load(network), runtime_session(network)
    for trips in (0, 0, 2):
        feeds = {"x": X, "trips": np.array(trips)}
        y = model.run(feeds)["y"]
        assert_array_equal(y, oracle(feeds)["y"])
        y[...] = np.nan  # the caller owns it, so no later call may notice


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize("disguise", [np.asfortranarray, unaligned])
def test_a_fallback_may_give_any_layout(disguise):
    class Disguising(Watcher):
        def fallback(self, part, function, arrays):
            return [*map(disguise, function(arrays))]

    net = Net()
    determinants = net.Det(net.input(noise(4, 5, 2, 2)))
    network = net.model(determinants, net.Neg(determinants))
    outputs = lanewise.load(network)._loaded().run(net.feeds, Disguising())
    for name, expected in runtime_session(network)(net.feeds).items():
        np.testing.assert_allclose(outputs[name], expected, atol=1e-5)
        assert outputs[name].flags.carray


def test_outputs_share_no_memory():
    network = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 19]>
    g (float[2] x, int64 trips) => (float[2] x, float[2] w, float[2] n, float[2] a, float[2] b, float[2] c)
    <float[2] w = {1, 2}> {
        n = Neg (x)
        a, b, c = Loop (trips, "", n, x, w)
        <body = body (int64 i, bool go, float[2] p, float[2] q, float[2] r)
        => (bool on, float[2] s, float[2] t, float[2] u) {
            on = Identity (go)
            s = Identity (p)
            t = Identity (p)
            u = Identity (r)
        }>
    }""")
    model, x = lanewise.load(network), noise(2)
    arrays = [x, *[y for trips in (0, 0, 1) for y in model(x, np.array(trips))]]
    assert all(array.flags.carray for array in arrays)
    assert not any(itertools.starmap(np.shares_memory, itertools.combinations(arrays, 2)))
