"""Resizing goes before a cast or a normalisation, so that no large image is converted only to be shrunk.

Map(float(x) / 255) -> Resample   becomes   Resample -> Map(float(x) / 255)
"""

import math

from lanewise.graph.expression import IDENTITY, STRICT, Expression
from lanewise.graph.node import FLOAT, Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Transpose
from lanewise.graph.operators.spatial import PIXEL_TYPES, Resample
from lanewise.graph.traversal import Readers
from lanewise.passes.rewriting import standing_for
from lanewise.passes.sink_transposes import reshaped, transposed, with_rank
from lanewise.shapes.sizes import fixed, same_shape

_SAME_ORDER: tuple[int, ...] = (0, 1, 2, 3)
_LONGEST_CHAIN = 8
_PLAIN = {strict: name for name, strict in STRICT.items()}


def resample_first(node: Node, op: Resample, readers: Readers, limit: int = _LONGEST_CHAIN) -> Node | None:
    image, *places = node.inputs
    source, order = image, _SAME_ORDER
    if isinstance(image.op, Transpose):
        source, order = image.inputs[0], image.op.order
    if not limit or not isinstance(source.op, Map) or source.dtype != FLOAT:
        return None
    x, *others = source.inputs
    if x.dtype not in PIXEL_TYPES or not same_shape(x.shape, source.shape):
        return None
    is_cast = source.op.expression == IDENTITY
    if not (is_cast or _shrinks(node)) or (op.linear and source.op.expression.fold(_degree) > 1):
        return None
    operands = [transposed(reshaped(other, with_rank(other.shape, 4)), order) for other in others]
    if any(fixed(extent) != 1 for operand in operands for extent in operand.shape[2:]):
        return None
    small = op(transposed(x, order), *places)
    small = resample_first(small, op, readers, limit - 1) or small
    return small if is_cast and small.dtype == FLOAT else standing_for(source.op(small, *operands), source)


def _shrinks(node: Node) -> bool:
    """An image of any size that is brought to one fixed size is taken to be the larger."""
    before, after = (fixed(math.prod(x.shape[2:])) for x in (node.inputs[0], node))
    return after is not None and (before is None or before > after)


def _degree(term: Expression, operands: list[float]) -> float:
    """As a polynomial in the first argument. Interpolation commutes with one of degree 1."""
    function = _PLAIN.get(term.function, term.function)
    if not any(operands):
        return term == IDENTITY
    if function in ("add", "sub", "neg") or (function == "div" and not operands[1]):
        return max(operands)
    return sum(operands) if function == "mul" else math.inf
