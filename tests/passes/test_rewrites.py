"""Each pass fires where it should, holds back where it must, and keeps the graph's meaning."""

import numpy as np
import pytest

from lanewise.graph import activations
from lanewise.graph.compositions import average_pool
from lanewise.graph.expression import X, Y, Z, call
from lanewise.graph.node import constant
from lanewise.graph.operators.arithmetic import Map, MatMul
from lanewise.graph.operators.movement import Concat, Pad, Reshape, Slice, Transpose
from lanewise.graph.operators.spatial import Pool
from lanewise.graph.traversal import computed_nodes
from lanewise.passes import optimise
from tests.support.graphs import conv, conv_transpose, graph_of, resampled, square, tensor, weights
from tests.support.guarded import assert_matches, seeded_inputs

FRAME = Pad(((0, 0), (0, 0), (1, 0), (0, 2)))
relu = Map(activations.relu(X))


def batch_norm(x):
    return Map(X * Y + Z)(x, weights(x.shape[1], 1, 1), weights(1, x.shape[1], 1, 1))


def spelled_hard_swish(x):
    gate = Map(activations.relu6(X))(Map(X + Y)(x, constant(3, np.float32)))
    return Map(X / Y)(Map(X * Y)(x, gate), constant(6, np.float32))


def doubled(x):
    return resampled(x, (12, 16), True)


def focus(x, starts=((0, 0), (1, 0), (0, 1), (1, 1))):
    return Concat(1)(*[Slice(3, column, 4, 2)(Slice(2, row, 3, 2)(x)) for row, column in starts])


def shuffled(x):
    return Reshape(x.shape)(Transpose((0, 2, 1, 3))(Reshape((2, 2, x.shape[1] // 2, 48))(x)))


CASES = {
    "batch norm": (lambda x: conv(batch_norm(conv(x, 5, square(3))), 4), "Conv Conv"),
    "batch norm, transposed": (
        lambda x: conv(batch_norm(conv_transpose(x, 6, square(3, 2), 2)), 4),
        "ConvTranspose Conv",
    ),
    "batch norm of an output": (lambda x: batch_norm(conv(x, 5, square(3))), "Fused"),
    "batch norm after relu": (lambda x: conv(batch_norm(relu(conv(x, 5))), 4), "Fused Conv"),
    "second reader": (lambda x: (conv(batch_norm(y := conv(x, 5)), 4), y), "Conv Map Conv"),
    "scale per column": (lambda x: conv(Map(X * Y)(conv(x, 8), weights(8)), 4), "Fused Conv"),
    "spelled activation": (lambda x: spelled_hard_swish(conv(x, 5)), "Fused"),
    "residual": (lambda x: relu(Map(X + Y)(x, conv(x, 16))), "Fused"),
    "cast to float, then scaled": (
        lambda x: Map(X * 3)(Map(X)(Map(X * 9, np.dtype(np.int32))(x))),
        "Map Map",
    ),
    "cast between maps": (lambda x: relu(Map(X * 9, np.dtype(np.int32))(x)), "Map Map"),
    "zero padding": (lambda x: conv(FRAME(x), 5, square(3)), "Conv"),
    "padding before a maximum": (lambda x: Pool("max", square(2))(FRAME(x)), "Pad Pool"),
    "channels last": (
        lambda x: conv(Transpose((0, 3, 1, 2))(relu(Transpose((0, 2, 3, 1))(conv(x, 5)))), 3),
        "Fused Conv",
    ),
    "linear layer": (
        lambda x: relu(Map(X + Y)(MatMul()(x, weights(8, 5)), weights(5))),
        "Reshape Transpose Fused Transpose Reshape",
    ),
    "large pool": (lambda x: Pool("max", square(9))(x), "Pool Pool"),
    "shuffle": (lambda x: Slice(1, 3, 9)(shuffled(Concat(1)(x, relu(x)))), "Map Select"),
    "upsampling": (lambda x: conv(doubled(x), 5), "Conv Resample"),
    "upsampled join": (
        lambda x: conv(Concat(1)(doubled(x), relu(doubled(x))), 5),
        "Conv Resample Fused Fused",
    ),
    "join of several upsampled": (
        lambda x: conv(Concat(1)(doubled(relu(x)), doubled(x)), 5),
        "Map Conv Resample Conv Fused",
    ),
    "two linear layers": (lambda x: conv(relu(conv(conv(x, 32), 8)), 4), "Fused Conv"),
    "a bottleneck": (lambda x: conv(conv(x, 4), 16), "Conv Conv"),
    "two linear layers, both read": (lambda x: (conv(y := conv(x, 32), 8), y), "Conv Conv"),
    "focus": (lambda x: conv(focus(x), 5, square(3)), "Conv"),
    "a phase twice": (
        lambda x: conv(focus(x, ((0, 0), (0, 0), (0, 1), (1, 1))), 5),
        "Slice " * 8 + "Concat Conv",
    ),
    "one output": (lambda x: conv(x, 1, square(5)), "Conv Conv"),
    "heads": (lambda x: (conv(x, 1), relu(conv(x, 4)), conv(x, 5)), "Conv Slice Slice Map Conv"),
    "a head that reads another": (lambda x: Map(X * Y)(conv(x, 3), conv(x, 1)), "Conv Slice Slice Map"),
    "unlike heads": (lambda x: (conv(x, 2), conv(x, 2, square(3))), "Conv Conv"),
    "thin transpose that overlaps": (
        lambda x: conv_transpose(x, 3, square(4, 2, pad=1)),
        "Conv Reshape Transpose Reshape Slice Slice",
    ),
    "thin transpose of a cell and a half": (
        lambda x: conv_transpose(x, 2, square(3, 2, pad=0)),
        "Conv Fused Reshape Transpose Reshape Slice Slice",
    ),
    "thin transpose with gaps": (lambda x: conv_transpose(x, 3, square(2, 8, pad=0)), "ConvTranspose"),
    "thin transpose": (
        lambda x: relu(conv_transpose(x, 2, square(2, 2, pad=0))),
        "Fused Reshape Transpose Reshape",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_rewrite(name):
    build, expected = CASES[name]
    graph = graph_of(build, tensor(2, 16, 6, 8))
    optimised, arrays = optimise(graph), seeded_inputs(graph)
    assert [type(node.op).__name__ for node in computed_nodes(optimised)] == expected.split()
    assert_matches(optimised.evaluate(*arrays), graph.evaluate(*arrays))


@pytest.mark.parametrize(
    "middle",
    [
        spelled_hard_swish,
        Map(activations.gelu(X)),
        Map(activations.leaky_relu(X * 3 + 1)),
        lambda x: average_pool(x, square(3), count_padding=True),
        lambda x: average_pool(x, square(3), count_padding=False),
    ],
)
def test_layers_before_trained_weights_neither_divide_nor_keep_their_rounding(middle):
    graph = graph_of(lambda x: Map(call("floor", X))(conv(middle(conv(x, 5)), 3)), tensor(2, 16, 6, 8))
    operators = repr([node.op for node in computed_nodes(optimise(graph))])
    assert "div(" not in operators and "strict" not in operators
