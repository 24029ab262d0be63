"""Operations that run in NumPy: as fallbacks, or once while planning if they read no run-time data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lanewise.errors import ModelError
from lanewise.graph.limits import MOST_AXES
from lanewise.graph.node import Array, DType, Node, constant
from lanewise.graph.operators.tables import elements_of, tensor_of
from lanewise.importers.compositions.decompositions import LARGEST_FOLD
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Operands
from lanewise.shapes.sizes import unfixed


@dataclass(frozen=True)
class Interpreted:
    """An operation as a NumPy function, which takes None for an omitted input."""

    run: Callable[[Sequence[Array | None]], Sequence[Array]]
    results: Sequence[DType]
    foldable: bool
    # The number of elements that `run` would make, as far as that can be told beforehand.
    elements: Callable[[Sequence[Array | None]], int] = lambda arrays: 0
    fault: str = ""  # why it must not run after all


Interpret = Callable[[Operation, Operands], Interpreted | None]


def folded_results(interpreted: Interpreted, operation: Operation, *inputs: Node | None) -> list[Node]:
    values = [x.value() if x else None for x in inputs]
    if (elements := interpreted.elements(values)) > LARGEST_FOLD:
        raise ModelError(f"a constant of {elements} elements is too large to work out")
    results = [constant(array) for array in interpreted.run(values)]
    if any(x.varies for x in inputs if x):
        return [_unfixed(result) for result in results]
    return results


def _unfixed(x: Node) -> Node:
    """Sizes that come out of a fallback must not shape kernels, or each new one would need new code."""
    if x.dtype.kind not in "iuf" or math.prod(x.shape) > MOST_AXES:
        return x
    return tensor_of([unfixed(number) for number in elements_of(x)], x.shape, x.dtype)
