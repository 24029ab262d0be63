"""Composites, IF and WHILE against LiteRT."""

import numpy as np
import pytest

import lanewise
from lanewise.importers import read_model
from tests.importers.agreement import assert_matches_litert
from tests.support.onnx_models import filters, noise
from tests.support.tflite_models import LiteNet

_GRID = {"dtype": np.int8, "grid": (0.05, 3)}


def composite(net, index, *inputs, **options):
    results = net.add("STABLEHLO_COMPOSITE", *inputs, **options)
    operator = net.graph.operators[-1]
    operator.builtinOptions2Type = net.schema.BuiltinOptions2.StableHLOCompositeOptions
    operator.builtinOptions2 = fields = net.schema.StableHLOCompositeOptionsT()
    fields.name, fields.decompositionSubgraphIndex, fields.compositeAttributes = (
        "test.block",
        index,
        [0, 0, 1],
    )
    return results


def composites():
    """One is called twice, and calls another that rounds."""
    net = LiteNet()
    inner, outer = net.subgraph(), net.subgraph()
    quantised = inner.add("QUANTIZE", inner.add("TANH", inner.input(noise(2, 4))), **_GRID)
    inner.returns(inner.add("DEQUANTIZE", quantised))
    x, weight = outer.input(noise(2, 4)), outer.input(noise(4, 4))
    outer.returns(composite(outer, inner.index, outer.add("FULLY_CONNECTED", x, weight, None)))
    x = composite(net, outer.index, net.input(noise(2, 4)), filters(4, 4))
    composite(net, outer.index, x, filters(4, 4, seed=1))
    return net


def branching(flag=True):
    net = LiteNet()
    first, second = net.subgraph(), net.subgraph()
    first.returns(first.add("EXP", first.input(noise(2, 3))))
    x = second.input(noise(2, 3))
    second.returns(second.add("CONCATENATION", x, x, options="Concatenation"))
    indices = {"thenSubgraphIndex": first.index, "elseSubgraphIndex": second.index}
    net.add("IF", net.input(np.array([flag])), net.input(noise(2, 3)), options="If", **indices)
    return net


def looping(most=4):
    """Its weights pass through unchanged."""
    net, arrays = LiteNet(), (np.zeros(1, np.float32), noise(2, 4), filters(4, 4))
    test, body = net.subgraph(), net.subgraph()
    count, _, _ = map(test.input, arrays)
    test.returns(test.add("LESS", count, np.float32([most]), dtype=bool))
    count, x, weight = map(body.input, arrays)
    y = body.add("TANH", body.add("FULLY_CONNECTED", x, weight, None))
    body.returns(body.add("ADD", count, np.float32([1]), options="Add"), y, weight)
    indices = {"condSubgraphIndex": test.index, "bodySubgraphIndex": body.index}
    net.add("WHILE", arrays[0], net.input(arrays[1]), arrays[2], options="While", outputs=3, **indices)
    return net


def test_a_composite_is_its_decomposition():
    assert_matches_litert(composites())
    assert len(read_model(composites().model(), "error").definition.program.body.parts) == 1


@pytest.mark.parametrize("flag", [True, False])
def test_if(flag):
    assert_matches_litert(branching(flag))


@pytest.mark.parametrize("most", [0, 4])
def test_while(most):
    assert_matches_litert(looping(most))


@pytest.mark.parametrize(
    ("index", "message"), [(1, "subgraph 1 calls itself"), (7, "there is no subgraph 7")]
)
def test_bad_calls(index, message):
    net = LiteNet()
    inner = net.subgraph()
    inner.returns(composite(inner, index, inner.input(noise(3))))
    composite(net, inner.index, net.input(noise(3)))
    with pytest.raises(lanewise.ModelError, match=message):
        lanewise.load(net.model())


def test_calls_that_multiply_are_counted():
    net = LiteNet()
    levels = [net, *[net.subgraph() for _ in range(40)]]
    for index, level in enumerate(levels, 1):
        x = level.input(noise(3))
        level.returns(composite(level, index, composite(level, index, x)) if index < len(levels) else x)
    with pytest.raises(lanewise.ModelError, match=r"Limits\.nodes is 500"):
        lanewise.load(net.model(), limits=lanewise.Limits(nodes=500))
