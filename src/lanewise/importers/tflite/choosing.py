"""TFLite's operators that choose elements by their values."""

from lanewise.errors import ModelError
from lanewise.graph.expression import X, Y, call
from lanewise.graph.node import FLOAT, INT32, INT64, Node
from lanewise.graph.operators.arithmetic import Reduce
from lanewise.graph.operators.movement import Pad, Reshape
from lanewise.graph.operators.ranking import Suppress
from lanewise.importers.compositions import choosing, indexing
from lanewise.importers.compositions.decompositions import cast, scalar
from lanewise.importers.dtypes import ARITHMETIC, NATIVE
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import ImportRule, Operands, Rules, always, operand, type_of
from lanewise.importers.tflite.operation import LiteOperation
from lanewise.shapes.sizes import smaller

RULES = Rules()


@RULES.add(
    "TOPK_V2",
    needs_value=(1,),
    types=ARITHMETIC,
    exact_types=True,
    results=lambda op, operands: [type_of(operands, 0), op.output_tensor(-1).dtype],
)
def top(op: LiteOperation, x: Node, k: Node) -> list[Node]:
    values, positions = choosing.top(x, x.rank - 1, choosing.one_integer(k))
    return [values, cast(positions, op.output_tensor(-1).dtype)]


def _coordinates(op: Operation, count: Node, positions: Node) -> Node:
    if not positions.rank:
        raise ModelError("the condition must have an axis")
    return choosing.stacked(
        choosing.unravelled(choosing.first_positions(count, positions), positions.shape), 1
    )


@RULES.add(
    "WHERE",
    types=NATIVE,
    results=always(*choosing.COUNT_AND_POSITIONS),
    counted=ImportRule(_coordinates, needs_value=(0,), results=always(INT64)),
)
def non_zero(op: Operation, x: Node) -> list[Node]:
    return choosing.true_positions(x)


def _is_soft(op: Operation, operands: Operands) -> bool:
    sigma = operand(operands, 5)
    return not (sigma and sigma.constant and scalar(sigma.constant) == 0)


@RULES.add("NON_MAX_SUPPRESSION_V4", needs_value=(2,), results=always(INT32, INT32))
@RULES.add(
    "NON_MAX_SUPPRESSION_V5",
    needs_value=(2,),
    results=always(INT32, FLOAT, INT32),
    limits={"soft NMS": _is_soft},
)
def suppress(
    op: Operation,
    boxes: Node,
    scores: Node,
    most: Node,
    overlap: Node,
    least_score: Node,
    sigma: Node | None = None,
) -> list[Node]:
    """The positions and, from version 5, the scores, both padded with zeros; then their number."""
    if scores.rank != 1 or (room := choosing.one_integer(most)) < 0:
        raise ModelError(f"expected a vector of scores and a count of 0 or more; found {scores.shape}")
    passing = choosing.candidates(Reshape((1, 1, *scores.shape))(scores), call("less", Y, X), least_score)
    count = smaller(room, scores.shape[0])
    rows = Reshape((1, *boxes.shape))(boxes)
    positions = Reshape((count,))(Suppress(count, inclusive=True)(rows, passing, choosing.one_float(overlap)))
    kept, results = choosing.is_kept(positions), [positions]
    if op.kind.endswith("5"):
        results.append(indexing.slices(scores, 0, positions).take(scores))
    padded = [Pad(((0, room - count),))(choosing.zero_unless(kept, x)) for x in results]
    return [*padded, Reshape(())(Reduce("sum", (0,))(cast(kept, INT32)))]
