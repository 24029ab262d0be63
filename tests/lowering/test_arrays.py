"""The operators on array layouts against their meaning, inside a graph, where `ops` never puts them."""

import pytest

from lanewise.graph.node import Graph, Input
from lanewise.graph.operators.arrays import (
    ArrayLayout,
    BatchToSpace,
    FromLayout,
    Im2Col,
    SpaceToBatch,
    ToLayout,
)
from lanewise.graph.operators.movement import Slice, Transpose
from lanewise.graph.window import Window, WindowAxis
from tests.support.guarded import check, on_host

WIDTHS = (1, 0), (2, 1)


@pytest.mark.parametrize("layout", [ArrayLayout("NHWC", 4), ArrayLayout("CHWNc", 8)], ids=str)
def test_operators_on_views_of_other_tensors(layout):
    x = Input("x", layout.array_shape((5, 11, 6, 6))[::-1])()
    array = Transpose(tuple(reversed(range(x.rank))))(x)
    image = Slice(0, 1, 4)(Slice(2, 1, 5)(FromLayout(layout, 11)(array)))
    operators = [
        ToLayout(layout),
        SpaceToBatch(layout, (2, 3), WIDTHS),
        BatchToSpace(layout, (2, 2), WIDTHS),
        Im2Col(Window(WindowAxis(2, before=1), WindowAxis(3, 2)), 1, 7),
    ]
    results = [Transpose(tuple(reversed(range(y.rank))))(y) for y in [op(image) for op in operators]]
    check(Graph((x,), tuple(results)), on_host("avx2"))
