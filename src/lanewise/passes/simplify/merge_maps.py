"""A chain of elementwise operators becomes one expression.

Map(x + 3) -> Map(clip) -> Map(x * y) -> Map(y / 6)   becomes   Map(x * clip(x + 3) * (1 / 6))
"""

import math
from functools import lru_cache

from lanewise.graph.expression import IDENTITY, INTEGER_PRIMITIVES, Expression, argument, literal
from lanewise.graph.node import FLOAT, Constant, Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.traversal import Readers
from lanewise.passes.support.rewriting import standing_for
from lanewise.shapes.matching import same_shape
from lanewise.shapes.sizes import fixed

_LONGEST_TEXT = 600  # an expression is repeated for every register of a tile
_MOST_INPUTS = 8  # besides single numbers


def merge_maps(node: Node, op: Map, readers: Readers) -> Node | None:
    node = _absorb(node, None, readers) or node
    while True:
        sources = (x for x in node.inputs if isinstance(x.op, Map) and not x.is_constant and readers[x] <= 1)
        for source in sources:
            exact = _may_skip_cast(source, node)
            if exact and same_shape(source.shape, node.shape) and (merged := _absorb(node, source, readers)):
                node = merged
                break
        else:
            return node


def _may_skip_cast(source: Node, reader: Node) -> bool:
    assert isinstance(source.op, Map) and isinstance(reader.op, Map)
    if source.op.expression.function not in INTEGER_PRIMITIVES:
        return source.dtype == FLOAT or needs_no_cast(source)
    name, dtype = INTEGER_PRIMITIVES[source.op.expression.function]
    if source.dtype == FLOAT:  # any primitive that reads it rounds it to float32 too, but a cast does not
        return reader.op.expression != IDENTITY
    return source.dtype == dtype or name in ("less", "less_equal", "equal")


def needs_no_cast(node: Node) -> bool:
    """Whether a Map gives quantised values, or zeros and ones, even without its cast."""
    assert isinstance(node.op, Map)
    formula = node.op.expression
    return formula.quantises or formula.function in (
        "less",
        "less_equal",
        "equal",
    )


def _absorb(node: Node, source: Node | None, readers: Readers) -> Node | None:
    """`node` with `source` written into it, each input listed once, and round numbers as literals."""
    assert isinstance(node.op, Map)
    inputs: dict[Node, Expression] = {}
    repeats: list[Node] = []

    def term(x: Node) -> Expression:
        if x is source and isinstance(x.op, Map):
            return _substitute(x.op.expression, tuple([term(inner) for inner in x.inputs]))
        if x.rank <= 1 < node.rank and (number := _round_number(x)) is not None:
            return literal(number)
        if x in inputs:
            repeats.append(x)
        return inputs.setdefault(x, _ARGUMENTS(len(inputs)))

    expression = _substitute(node.op.expression, tuple([term(x) for x in node.inputs]))
    tensors = sum([not (x.is_constant and fixed(math.prod(x.shape)) == 1) for x in inputs])
    if len(expression.text) > _LONGEST_TEXT or tensors > _MOST_INPUTS:
        return None
    # An unchanged expression is progress only where a cast to float goes.
    if expression == node.op.expression and (source is None or node.dtype != FLOAT):
        return None
    readers.subtract(repeats)
    merged = Node(Map(expression, node.dtype), tuple(inputs), node.shape, node.dtype, node.origin)
    return standing_for(merged, source, node) if source else merged


def _round_number(x: Node) -> float | None:
    """Numbers such as 3 and 0.5 recur from layer to layer. Others stay operands, so layers share code."""
    if not isinstance(x.op, Constant) or x.op.array.size != 1:
        return None
    number = float(x.op.array.item())
    if x.dtype.kind in "iu" and abs(number) > 1 << 24:  # a literal is a float32
        return None
    return number if math.isfinite(number) and (number * 4).is_integer() else None


_ARGUMENTS = lru_cache(maxsize=None)(argument)


@lru_cache(maxsize=1024)
def _substitute(expression: Expression, arguments: tuple[Expression, ...]) -> Expression:
    def multiply_instead(term: Expression, operands: list[Expression]) -> Expression:
        if (
            term.function == "div"
            and operands[1].function == "literal"
            and 1 <= abs(operands[1].number) < 1e6
        ):
            return operands[0] * (1 / operands[1].number)
        return Expression(term.function, tuple(operands), term.number)

    return expression.substitute(arguments).fold(multiply_instead)
