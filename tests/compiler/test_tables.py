"""Tensors that follow from open dimensions are steps: one template, and the bits of the fixed shape."""

import numpy as np
import pytest

import lanewise
from lanewise.compiler import templates
from lanewise.compiler.pipeline import plan_graph
from lanewise.graph.node import FLOAT, INT32, INT64, Graph
from lanewise.graph.operators.tables import ramp, tensor_of
from lanewise.shapes.sizes import unfixed
from tests.support.graphs import traced
from tests.support.guarded import assert_matches, assert_same_bits, check, on_host, run_guarded
from tests.support.onnx_models import Net, filters, floats, ints, noise, runtime_session

F, I = np.float32, np.int64  # noqa: E741


def _extent(net, x, axis):
    return net.Gather(net.Shape(x), I(axis))


def _counting(net, x, axis):
    return net.Range(I(0), _extent(net, x, axis), I(1))


def resizes(net, x):
    doubled = net.Resize(x, None, floats(1, 1, 2, 1.5))
    return (
        doubled,
        net.Resize(doubled, None, None, net.Shape(x), mode="linear"),
        net.Resize(x, None, None, ints(1, 4, 8, 9), mode="cubic"),
    )


def averages(net, x):
    y = net.Conv(x, filters(8, 4, 1, 1))
    window = {"kernel_shape": [3, 4], "strides": [1, 2], "pads": [1, 2, 1, 1]}
    return net.AveragePool(y, **window), net.GlobalAveragePool(y)


def grid(net, x):
    columns = net.Div(
        net.Add(net.Cast(_counting(net, x, 3), to=1), F(0.5)), net.Cast(_extent(net, x, 3), to=1)
    )
    places = net.Expand(net.Add(net.Mul(columns, F(1.7)), F(-0.3)), net.Shape(x))
    return net.Conv(net.Concat(x, places, axis=1), filters(8, 8, 3, 3)), places, net.Shape(x)


def mask(net, x):
    rows, columns = net.Unsqueeze(_counting(net, x, 2), ints(1)), _counting(net, x, 3)
    distance = net.Mod(net.Div(net.Sub(net.Mul(rows, I(1 << 40)), columns), I(3)), I(7))
    ones = net.ConstantOfShape(net.Shape(x))
    return net.Where(net.Less(distance, I(3)), x, net.Trilu(net.Add(ones, F(2)))), distance


def learned_positions(net, x):
    sliced = net.Slice(noise(4, 64, 64), ints(0, 0), net.Shape(x, start=2), ints(1, 2))
    resized = net.Resize(noise(1, 4, 5, 5), None, None, net.Shape(x), mode="linear")
    return net.Add(x, sliced), net.Mul(x, net.Gather(noise(64), _counting(net, x, 3))), net.Add(x, resized)


def sinusoids(net, x):
    angles = net.Mul(net.Cast(_counting(net, x, 3), to=1), noise(4, 1, 1))
    return (net.Add(x, net.Sin(angles)),)


def in_float64(net, x):
    places = net.Mul(net.Cast(_counting(net, x, 3), to=11), np.float64(0.1))
    return (net.Add(x, net.Cast(places, to=1)),)


def _model(build, shape=(1, 4, "h", "w")):
    net = Net(19)
    return net.model(*build(net, net.input(noise(1, 4, 8, 8), list(shape))))


@pytest.mark.parametrize("build", [resizes, averages, grid, mask, learned_positions, sinusoids, in_float64])
def test_an_open_shape_gives_what_the_fixed_one_does(build, monkeypatch, empty_cache):
    made, make = [], templates.Compiler.template
    monkeypatch.setattr(templates.Compiler, "template", lambda *given: made.append(1) or make(*given))
    model, oracle = lanewise.load(_model(build), 1), runtime_session(_model(build))
    for height, width in [(20, 21), (33, 18), (19, 40), (24, 27)]:
        feeds = {"x0": noise(1, 4, height, width)}
        found = list(model.run(feeds).values())
        assert_matches(found, oracle(feeds).values())
    assert len(made) == (4 if build is in_float64 else 1)  # no kernel has float64, so NumPy does that
    if build not in (sinusoids, learned_positions):  # NumPy's sines and blends may differ in the last bit
        assert_same_bits(found, lanewise.load(_model(build, (1, 4, 24, 27)), 1).run(feeds).values())


def test_a_table_is_computed_once_however_many_read_it():
    def build(net, x):
        return [net.Resize(y, None, floats(1, 1, 2, 2)) for y in (x, net.Relu(x), net.Neg(x))]

    (graph,) = traced(_model(build), (1, 4, 8, 8))
    assert [step.label for step in plan_graph(graph, on_host("avx2"), 1).steps].count("table") == 2


def test_a_mask_is_written_once_in_the_layout_that_attention_reads():
    net = Net(23)
    x = net.input(noise(1, 2, 8, 16), [1, 2, "tokens", 16])
    places = net.Range(np.int64(0), net.Squeeze(net.Shape(x, start=2, end=3)), np.int64(1))
    mask = net.LessOrEqual(places, net.Unsqueeze(places, ints(1)))
    bias = net.Where(mask, np.float32(0), np.float32(-99))
    for _ in range(3):
        x = net.MatMul(net.Softmax(net.Add(net.MatMul(x, net.Transpose(x, perm=[0, 1, 3, 2])), bias)), x)
    (graph,) = traced(net.model(), (1, 2, 37, 16))
    steps = plan_graph(graph, on_host("avx2"), 1).steps
    assert {step.label for step in steps if step.shape[-2:] == (37, 37)} == {"elementwise"}
    check(graph, on_host("avx2"))


def test_a_vast_table_is_refused():
    def build(net, x):
        places = net.Cast(_counting(net, x, 3), to=1)
        return (net.ReduceMax(net.Add(net.Unsqueeze(places, ints(1)), places)),)

    with pytest.raises(lanewise.ModelError, match="too large"):
        lanewise.load(_model(build))(noise(1, 4, 1, 20_000))


def test_numbers_reach_kernels_whole():
    wide = [0, -1, 2**31, -(2**31) - 1, 2**63 - 1, -(2**63)]
    fractions = [-0.0, 0.1, -3e38, np.inf, 2**24 + 1]
    listed = [(wide, INT64), ([-(2**31), 7], INT32), (fractions, FLOAT)]
    tables = [tensor_of(list(map(unfixed, numbers)), (len(numbers),), dtype) for numbers, dtype in listed]
    ramps = [(5, -3, 9, INT32), (2**60 + 1, 3, 6, INT64), (0.1, 0.7, 1001, FLOAT), (1, 1, 0, INT64)]
    tables += [ramp(unfixed(first), step, (unfixed(count),), dtype) for first, step, count, dtype in ramps]
    expected = [np.array(numbers, dtype) for numbers, dtype in listed]
    expected += [(first + step * np.arange(count)).astype(dtype) for first, step, count, dtype in ramps]
    assert_same_bits(run_guarded(Graph((), tuple(tables)), [], on_host("avx2")), expected)
