"""With precision "fast", a product of two run-time matrices runs on 16-bit integers.

MatMul(a, b)   becomes   Integer(round(a / row scales), round(b / column scales)) * row scales * column scales

As in kernels/formats/dynamic_int16.py, each row and column gets a length at which no sum can overflow.
"""

from collections.abc import Callable

from lanewise.graph.expression import X, Y, Z, call
from lanewise.graph.node import FLOAT, INT16, Node
from lanewise.graph.operators.arithmetic import Map, MatMul, Reduce
from lanewise.graph.traversal import Readers
from lanewise.passes.quantised.integer_products import integer_matrix_product

_LENGTH = 32_700
_LEAST_PEAK = 2.0**-126  # a smaller one would be flushed to zero

# Values are divided by their peak first, so that no square overflows or vanishes.
_SHARE = call("strict_div", X, Y)
_PEAK = Map(call("max", call("max", X, -Y), _LEAST_PEAK))
_FACTOR = Map(call("strict_div", _LENGTH, call("max", call("sqrt", X), 1)))  # NaN passes through
_QUANTISED = Map(call("saturate", call("strict_mul", _SHARE, Z), -_LENGTH, _LENGTH), INT16)


def quantise_matrices(
    is_quicker: Callable[[Node], bool], node: Node, op: MatMul, readers: Readers
) -> Node | None:
    if any(x.is_constant or _may_count(x) for x in node.inputs) or not is_quicker(node):
        return None
    left, right = node.inputs
    left_values, row_scales = _quantised(left, left.rank - 1)
    right_values, column_scales = _quantised(right, right.rank - 2)
    sums = integer_matrix_product(left_values, right_values)
    return Map(call("strict_mul", call("strict_mul", X, Y), Z))(sums, row_scales, column_scales)


def _may_count(x: Node) -> bool:
    """Floats that were made from integers or booleans, as masks are. Their sums must stay exact."""
    while x.op.moves_data and x.inputs:
        x = x.inputs[0]
    return isinstance(x.op, Map) and any(source.dtype != FLOAT for source in x.inputs)


def _quantised(x: Node, axis: int) -> tuple[Node, Node]:
    """The int16 values, and their scales. A scale is NaN where the axis holds NaN or infinity."""
    peaks = _PEAK(Reduce("max", (axis,))(x), Reduce("min", (axis,))(x))
    factors = _FACTOR(Reduce("sum", (axis,))(Map(_SHARE * _SHARE)(x, peaks)))
    return _QUANTISED(x, peaks, factors), Map(_SHARE)(peaks, factors)
