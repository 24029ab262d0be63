"""A loop runs the parts of its body once for each trip. Python counts the trips and hands values on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lanewise.errors import ModelError, ignoring
from lanewise.graph.limits import Limits, check_shape, in_force
from lanewise.graph.node import Array, DType, Input, constant, made_from
from lanewise.importers.dtypes import BOOL, INT64
from lanewise.importers.rules.operation import Body, Operation
from lanewise.importers.rules.registry import OperandInfo, Operands
from lanewise.program.source import Part, Subgraph
from lanewise.shapes.sizes import Shape, concrete


def looping(op: Operation, body: Body) -> Operation:
    """The operation, which then also lists what its body reads from outside.

    Its inputs are the most trips and whether to start, both optional, and then the carried values.
    The body takes the trip's number, a true value and the carried values. It gives whether to go on, the
    next carried values, and last the scanned ones, which are stacked over all trips.
    """
    given = (*op.inputs, "", "")[: len(body.inputs)]
    if len(given) < max(len(body.inputs), 2) or not all(given[2:]):
        raise ModelError(f"its body takes {len(body.inputs)} inputs, which its own do not match")
    if len(body.outputs) <= max(len(op.outputs), len(given) - 2) or not all(body.inputs + body.outputs):
        raise ModelError(f"its body gives {len(body.outputs)} outputs, which its own do not match")
    own = {"", *body.inputs, *[name for inner in body.operations for name in inner.outputs]}
    read = [*body.outputs, *[name for inner in body.operations for name in inner.reads]]
    captured = [name for name in dict.fromkeys(read) if name not in own]
    return replace(op, inputs=(*given, *captured), attributes={}, body=body)


def body_operands(body: Body, operands: Operands) -> dict[str, OperandInfo]:
    for what, dtype, given in zip(("trip count", "condition"), (INT64, BOOL), operands, strict=False):
        if given and given.dtype != dtype:
            raise ModelError(f"the {what} must be {dtype}, not {given.dtype}")
    types = [INT64, BOOL, *[carried.dtype for carried in operands[2 : len(body.inputs)] if carried]]
    return dict(zip(body.inputs, map(OperandInfo, types), strict=True))


def check_results(taken: Sequence[DType], given: Sequence[DType]) -> None:
    """The types of the body's inputs and outputs."""
    if list(given[: len(taken) - 1]) != list(taken[1:]):
        raise ModelError(f"its body takes {[*map(str, taken[1:])]}, but gives {[*map(str, given)]}")


@dataclass(frozen=True)
class Trips:
    """The `trips` of a Loop."""

    op: Operation
    body: Body
    parts: Sequence[Part]  # of the body
    results: Sequence[DType]
    constants: dict[str, Array]  # those among the operation's inputs that Python reads
    limits: Limits = field(default_factory=in_force)

    def __call__(self, values: dict[str, Array], counter: Iterator[int]) -> Iterator[None]:
        op, body = self.op, self.body
        values.update(self.constants)
        if op.guard and not values[op.guard].size:
            self._give(values, [np.zeros(0, dtype) for dtype in self.results])
            return
        most, starts, *carried_names = op.inputs[: len(body.inputs)]
        carried = [values[name] for name in carried_names]
        scanned_names = body.outputs[1 + len(carried) :]
        limit = self._single(values[most], "trip count") if most else np.inf
        goes_on = not starts or self._single(values[starts], "condition")
        # The body may declare its counter and its condition as scalars or as lists of one.
        number_shape, true_shape = [(1,) * len(body.shapes.get(name, ())) for name in body.inputs[:2]]
        true, scanned, scanned_bytes = np.full(true_shape, True), list[list[Array]](), 0
        while goes_on and len(scanned) < limit:
            self._require("nodes", next(counter), "the loops of one call make more than {} trips")
            number = np.full(number_shape, len(scanned), INT64)
            values.update(zip(body.inputs, (number, true, *carried), strict=True))
            yield
            goes_on = self._single(values[body.outputs[0]], "condition")
            carried = [values[name] for name in body.outputs[1 : 1 + len(carried)]]
            scanned.append([values[name] for name in scanned_names])
            scanned_bytes += sum([array.nbytes for array in scanned[-1]])
            self._require("memory_bytes", scanned_bytes, "the scan outputs have more than {} bytes")
        types = self.results[len(carried) :]
        if scanned or not scanned_names:
            stacks = [self._stacked(arrays) for arrays in zip(*scanned, strict=True)]
        else:
            first_inputs = zip(body.inputs, (np.zeros(number_shape, INT64), true, *carried), strict=True)
            shapes = {**body.shapes, **self._shapes_in_a_trip(values | dict(first_inputs))}
            stacks = [
                self._empty(shapes.get(name, ()), dtype)
                for name, dtype in zip(scanned_names, types, strict=True)
            ]
        self._give(values, [*carried, *stacks])

    def _give(self, values: dict[str, Array], results: Sequence[Array]) -> None:
        values.update([pair for pair in zip(self.op.outputs, results, strict=False) if pair[0]])

    def _shapes_in_a_trip(self, values: dict[str, Array]) -> dict[str, Shape]:
        """Those that tracing the body's first part can tell, with nothing run."""
        shapes = {
            name: values[name].shape for name in self.body.outputs if hasattr(values.get(name), "shape")
        }
        if self.parts and isinstance(first := self.parts[0], Subgraph):
            with ignoring(ModelError):  # the body need not be able to take inputs that it never gets
                inputs = [
                    constant(values[name])
                    if name in first.by_value
                    else Input(name, values[name].shape, values[name].dtype)()
                    for name in first.inputs
                ]
                shapes.update(
                    zip(first.outputs, [concrete(y.shape) for y in first.trace(inputs)], strict=True)
                )
        return shapes

    def _empty(self, row: Shape, dtype: DType) -> Array:
        with made_from(self.op.label):
            check_shape((0, *row))
        return np.zeros((0, *row), dtype)

    def _stacked(self, arrays: Sequence[Array]) -> Array:
        if len(shapes := {array.shape for array in arrays}) > 1:
            raise ModelError(f"{self.op.label}: a scan output changes shape: {sorted(shapes)[:2]}")
        return np.stack(arrays)

    def _single(self, array: Array, what: str) -> int:
        if array.size != 1:
            raise ModelError(f"{self.op.label}: the {what} must have one element, not shape {array.shape}")
        return int(array.item())

    def _require(self, name: str, amount: int, what: str) -> None:
        if amount > (most := getattr(self.limits, name)):
            raise ModelError(f"{self.op.label}: {what.format(most)}, which is Limits.{name}")
