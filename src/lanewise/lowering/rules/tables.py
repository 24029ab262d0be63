"""The sweeps that make tensors from the dimensions."""

from collections.abc import Iterator

from lanewise.graph.node import FLOAT
from lanewise.graph.operators.tables import Computed, SizeTensor, Tabulated, is_table
from lanewise.kernels.tables import (
    TABLE_LANES,
    Listing,
    ListingArguments,
    Tabulation,
    TabulationArguments,
    halves,
)
from lanewise.lowering.calls import Sweep
from lanewise.lowering.rules.stages import PlacedNode
from lanewise.lowering.views import View
from lanewise.shapes.sizes import estimate, fixed, float_bits
from lanewise.tuning import costs

_MOST_UNROLLED = 4  # columns


def computed(placed: PlacedNode, op: Computed) -> Iterator[Sweep]:
    (source,), output = placed.node.inputs, placed.views.output
    if is_table(source) and isinstance(source.op, SizeTensor):
        yield _listing(source.op, output)
    elif is_table(source) and isinstance(source.op, Tabulated):
        yield _tabulation(source.op, output)


def _listing(op: SizeTensor, output: View) -> Sweep:
    numbers = [float_bits(number * 1.0) if op.element == FLOAT else number for number in op.elements]
    arguments = ListingArguments(output.address, tuple(map(halves, numbers)))
    return Sweep(Listing(len(numbers), op.element), arguments, (output,), 1, 1, len(numbers) * costs.STORE)


def _tabulation(op: Tabulated, output: View) -> Sweep:
    columns = fixed(op.columns)
    kernel = Tabulation(
        formula=op.formula,
        numbers=len(op.numbers),
        dtype=op.element,
        columns=columns if columns and columns <= _MOST_UNROLLED else None,
    )
    numbers = tuple([halves(float_bits(number * 1.0)) for number in op.numbers])
    arguments = TabulationArguments(output.address, op.columns, numbers)
    cycles = estimate(op.rows) * estimate(op.columns) / TABLE_LANES * len(list(op.formula.terms()))
    return Sweep(kernel, arguments, (output,), op.rows, TABLE_LANES, cycles)
