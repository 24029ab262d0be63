"""ONNX's operators that choose elements by their values."""

import math

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.expression import X, Y, call
from lanewise.graph.node import FLOAT, INT32, INT64, Node, constant
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Concat, Reshape, Slice
from lanewise.graph.operators.ranking import Suppress
from lanewise.importers.compositions import choosing, indexing
from lanewise.importers.compositions.decompositions import cast
from lanewise.importers.compositions.shaping import axis_of
from lanewise.importers.dtypes import ARITHMETIC, NATIVE
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import ImportRule, Rules, always, type_of
from lanewise.shapes.sizes import larger, smaller

RULES = Rules()


@RULES.add(
    "TopK",
    needs_value=(1,),
    types=ARITHMETIC | {np.dtype(np.uint64)},
    exact_types=True,
    results=lambda op, operands: [type_of(operands, 0), INT64],
)
def top(op: Operation, x: Node, k: Node | None = None) -> list[Node]:
    """Sorted even where that is not asked for."""
    count = choosing.one_integer(k) if k else op.integer("k")
    axis = axis_of(op.integer("axis", -1), x.rank)
    values, positions = choosing.top(x, axis, count, bool(op.integer("largest", 1)))
    return [values, cast(positions, INT64)]


def _coordinates(op: Operation, count: Node, positions: Node) -> Node:
    """A scalar counts as a vector, as in ONNX Runtime."""
    return choosing.stacked(
        choosing.unravelled(choosing.first_positions(count, positions), positions.shape), 0
    )


@RULES.add(
    "NonZero",
    types=NATIVE,
    results=always(*choosing.COUNT_AND_POSITIONS),
    counted=ImportRule(_coordinates, needs_value=(0,), results=always(INT64)),
)
def non_zero(op: Operation, x: Node) -> list[Node]:
    return choosing.true_positions(x)


def _selected(op: Operation, count: Node, positions: Node, kept: Node) -> Node:
    flat = choosing.first_positions(count, positions)
    image, category, _ = choosing.unravelled(flat, kept.shape)
    boxes = Reshape((math.prod(kept.shape),))(kept)
    return choosing.stacked([image, category, indexing.slices(boxes, 0, flat).take(boxes)], 1)


@RULES.add(
    "NonMaxSuppression",
    needs_value=(2,),
    results=always(*choosing.COUNT_AND_POSITIONS, INT32),
    counted=ImportRule(_selected, needs_value=(0,), results=always(INT64)),
)
def suppress(
    op: Operation,
    boxes: Node,
    scores: Node,
    most: Node | None = None,
    overlap: Node | None = None,
    least_score: Node | None = None,
) -> list[Node]:
    if boxes.rank != 3 or boxes.shape[2] != 4:
        raise ModelError(f"expected boxes of shape (batch, n, 4), found {boxes.shape}")
    if (centred := op.integer("center_point_box", 0)) not in (0, 1):
        raise ModelError(f"center_point_box is {centred}; expected 0 or 1")
    if centred:
        centres, sides = Slice(2, 0, 2)(boxes), Slice(2, 2, 2)(boxes)
        half = call("max", Y, 0) * 0.5
        boxes = Concat(2)(Map(X - half)(centres, sides), Map(X + half)(centres, sides))
    if least_score:
        scores = choosing.candidates(scores, call("less", Y, X), least_score)
    count = smaller(larger(choosing.one_integer(most), 0), boxes.shape[1]) if most else 0
    kept = Suppress(count)(boxes, scores, choosing.one_float(overlap or constant(0, FLOAT)))
    return [*choosing.true_positions(choosing.is_kept(kept)), kept]
