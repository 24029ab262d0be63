import pytest

from lanewise.graph.expression import X, Y
from lanewise.graph.operators.arithmetic import Map, MatMul
from lanewise.graph.operators.movement import Reshape, Slice, Transpose
from lanewise.graph.operators.rowwise import Attention, Normalise, Softmax
from lanewise.graph.traversal import computed_nodes
from lanewise.passes.simplify.hoist_slices import hoist_slices
from tests.support.graphs import graph_of, tensor, weights
from tests.support.guarded import assert_matches, seeded_inputs

TOKEN = Slice(1, 3, 1)


def linear(x):
    return Map(X + Y)(MatMul()(x, weights(6, 6)), weights(6))


def block(x):
    heads = Transpose((0, 2, 1, 3))(Reshape((2, 6, 2, 3))(linear(x)))
    mixed = Attention(X + Y, X)(heads, heads, heads, weights(6, 6))
    x = Map(X + Y)(x, linear(Reshape(x.shape)(Transpose((0, 2, 1, 3))(mixed))))
    return Map(X + Y)(x, linear(Normalise((2,), 1e-3)(x)))


CASES = {  # with the rows that each product computes
    "a block": (lambda x: TOKEN(block(x)), [6, 1, 1, 1]),
    "two blocks": (lambda x: TOKEN(block(block(x))), [6, 6, 6, 6, 6, 1, 1, 1]),
    "a run-time right side": (lambda x: TOKEN(MatMul()(y := linear(x), y)), [6, 1]),
    "a second reader": (lambda x: (TOKEN(linear(y := linear(x))), y), [6, 1]),
    "two tokens": (lambda x: (TOKEN(y := linear(x)), Slice(1, 0, 1)(y)), [6]),
    "a softmax across tokens": (lambda x: TOKEN(Softmax((1,))(linear(x))), [6]),
    "a feature": (lambda x: Slice(2, 3, 1)(linear(x)), [6]),
    "regrouped tokens": (lambda x: TOKEN(Reshape((3, 6, 4))(linear(x))), [6]),
}


@pytest.mark.parametrize("name", CASES)
def test_products_compute_only_the_token_that_is_kept(name):
    build, expected = CASES[name]
    graph = graph_of(build, tensor(2, 6, 6))
    hoisted, arrays = hoist_slices(graph), seeded_inputs(graph)
    products = [node for node in computed_nodes(hoisted) if isinstance(node.op, MatMul | Attention)]
    assert [node.shape[-2] for node in products] == expected
    assert_matches(hoisted.evaluate(*arrays), graph.evaluate(*arrays))
