"""Operations that run in NumPy: as fallbacks, or once while planning if they read no run-time data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lanewise.errors import ModelError
from lanewise.graph.node import Array, DType, Node, constant
from lanewise.graph.operators.tables import unfixed_constant
from lanewise.importers.compositions.decompositions import LARGEST_FOLD
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Operands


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
        raise ModelError(f"a constant of {elements} elements is too large to fold")
    results = [constant(array) for array in interpreted.run(values)]
    if any(x.varies for x in inputs if x):
        return [unfixed_constant(result) for result in results]
    return results
