"""The StableHLO operators that converters leave in a file, where TFLite has none that fits."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import tflite

from lanewise.errors import ModelError
from lanewise.graph.node import Node
from lanewise.graph.operators.indexing import Combine
from lanewise.graph.operators.movement import Reshape
from lanewise.graph.window import WindowAxis
from lanewise.importers.compositions.decompositions import check_same_type
from lanewise.importers.compositions.shaping import integers
from lanewise.importers.compositions.slices import SliceAxes
from lanewise.importers.compositions.windows import WindowFunction, combined, reduce_windows, spaced
from lanewise.importers.dtypes import BOOL, NATIVE
from lanewise.importers.rules.operation import Body, Operation
from lanewise.importers.rules.registry import Limit, Operands, Rules, type_of
from lanewise.importers.tflite.operation import LiteOperation
from lanewise.shapes.sizes import specialise

RULES = Rules()
_in_any_type = partial(RULES.add, types=NATIVE, exact_types=True)

# The operators that have a body, and the option that names its subgraph.
BODY_OPTIONS = {
    "STABLEHLO_REDUCE_WINDOW": "BodySubgraphIndex",
    "STABLEHLO_SCATTER": "UpdateComputationSubgraphIndex",
}
_ARITHMETIC: dict[str, WindowFunction] = {
    "STABLEHLO_ADD": "sum",
    "STABLEHLO_MULTIPLY": "prod",
    "STABLEHLO_MAXIMUM": "max",
    "STABLEHLO_MINIMUM": "min",
}
_LOGIC: dict[str, WindowFunction] = {
    "STABLEHLO_AND": "min",
    "STABLEHLO_OR": "max",
    "LOGICAL_AND": "min",
    "LOGICAL_OR": "max",
}
_BODIES: dict[str, WindowFunction] = {"ADD": "sum", "MUL": "prod", "MAXIMUM": "max", "MINIMUM": "min"}
_BODIES |= _ARITHMETIC | _LOGIC
_REPLACING = "the second argument"
_COMBINE: dict[WindowFunction, Combine] = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}
_FUNCTIONS = {
    tflite.ReduceWindowFunction.ADD: "ADD",
    tflite.ReduceWindowFunction.MUL: "MUL",
    tflite.ReduceWindowFunction.MINIMUM: "MINIMUM",
    tflite.ReduceWindowFunction.MAXIMUM: "MAXIMUM",
    tflite.ReduceWindowFunction.ALL: "LOGICAL_AND",
    tflite.ReduceWindowFunction.ANY: "LOGICAL_OR",
}


def body_options(body: Body) -> dict[str, Any]:
    """What the rules need of a body: the kind of its operator, if it does no more than apply one."""
    if len(body.inputs) == 2 and not body.operations and body.outputs == body.inputs[1:]:
        return {"body": _REPLACING}
    if len(body.inputs) == 2 and len(body.operations) == 1:
        (op,) = body.operations
        is_plain = sorted(op.inputs) == sorted(body.inputs) and not op.integer("FusedActivationFunction", 0)
        if is_plain and op.outputs == body.outputs:
            return {"body": op.kind}
    return {}


def _body(op: Operation) -> str:
    return op.attributes.get("body") or _FUNCTIONS.get(op.integer("ReduceFunction", 0), "")


def _has_other_body(op: Operation, operands: Operands) -> bool:
    if _body(op) == _REPLACING:
        return op.kind != "STABLEHLO_SCATTER"
    return _body(op) not in _BODIES or (_body(op) in _LOGIC and type_of(operands, 0) != BOOL)


def _is_quantised(op: Operation, operands: Operands) -> bool:
    """LiteRT would compute on the stored integers, and StableHLO on the values that they stand for."""
    assert isinstance(op, LiteOperation)
    return any(tensor and tensor.params for tensor in op.input_tensors + op.output_tensors)


_UNQUANTISED: dict[str, Limit] = {"quantised tensors": _is_quantised}
_PLAIN_BODY = _UNQUANTISED | {"an unusual body": _has_other_body}


def _scalar_like(x: Node, value: Node) -> Node:
    check_same_type(x, value)
    if math.prod(value.shape) != 1:
        raise ModelError(f"expected one value to start from or to pad with, found shape {value.shape}")
    return Reshape(())(value)


def _listed(op: Operation, name: str, default: int, count: int) -> tuple[int, ...]:
    values = op.integers(name, ()) or (default,) * count
    if len(values) != count:
        raise ModelError(f"{name} has {len(values)} entries, but needs {count}")
    return values


@RULES.add("STABLEHLO_AND", "STABLEHLO_OR", types=frozenset({BOOL}))
@_in_any_type(*_ARITHMETIC, limits=_UNQUANTISED)
def elementwise(op: Operation, a: Node, b: Node) -> Node:
    return combined(_BODIES[op.kind], a, b)


@_in_any_type("STABLEHLO_PAD", limits=_UNQUANTISED)
def pad(op: Operation, x: Node, fill: Node) -> Node:
    names = "EdgePaddingLow", "EdgePaddingHigh", "InteriorPadding"
    before, after, gaps = [_listed(op, name, 0, x.rank) for name in names]
    return spaced(x, gaps, list(zip(before, after, strict=True)), _scalar_like(x, fill))


@_in_any_type("DILATE", needs_value=(1,), limits=_UNQUANTISED)
def dilate(op: Operation, x: Node, dilations: Node, fill: Node) -> Node:
    return spaced(x, [step - 1 for step in integers(dilations)], [(0, 0)] * x.rank, _scalar_like(x, fill))


@_in_any_type("STABLEHLO_REDUCE_WINDOW", limits=_PLAIN_BODY)
def reduce_window(op: Operation, x: Node, initial: Node, *others: Node) -> Node:
    """With `others`, its body would take more than two arguments, and is refused."""
    names = "WindowDimensions", "WindowStrides", "WindowDilations", "BaseDilations"
    taps, strides, dilations, steps = [_listed(op, name, 1, x.rank) for name in names]
    padding = _listed(op, "Padding", 0, 2 * x.rank)
    axes = list(map(WindowAxis, taps, strides, dilations, padding[::2], padding[1::2]))
    return reduce_windows(_BODIES[_body(op)], x, _scalar_like(x, initial), axes, [n - 1 for n in steps])


@_in_any_type("REDUCE_WINDOW", needs_value=(2, 3, 4), limits=_PLAIN_BODY)
def unpadded_reduce_window(
    op: Operation, x: Node, initial: Node, taps: Node, strides: Node, dilations: Node
) -> Node:
    lists: Sequence[tuple[int, ...]] = [specialise(integers(each)) for each in (taps, strides, dilations)]
    if any(len(each) != x.rank for each in lists):
        raise ModelError(f"a window of {lists[0]}, {lists[1]} and {lists[2]} does not fit shape {x.shape}")
    axes = list(map(WindowAxis, *lists))
    return reduce_windows(_BODIES[_body(op)], x, _scalar_like(x, initial), axes, [0] * x.rank)


def _slice_axes(op: Operation, x: Node, *names: str) -> SliceAxes:
    if not x.rank:
        raise ModelError("cannot index a scalar")
    within, collapsed, indexed = [op.integers(name, ()) for name in names]
    return SliceAxes(within, collapsed, indexed, op.integer("IndexVectorDim"))


@_in_any_type("STABLEHLO_GATHER")
def gather(op: Operation, x: Node, indices: Node) -> Node:
    axes = _slice_axes(op, x, "OffsetDims", "CollapsedSliceDims", "StartIndexMap")
    return axes.gather(x, indices, op.integers("SliceSizes"))


@_in_any_type("STABLEHLO_SCATTER", limits=_PLAIN_BODY)
def scatter(op: Operation, x: Node, indices: Node, updates: Node, *others: Node) -> Node:
    """With `others`, its body would take more than two arguments, and is refused."""
    axes = _slice_axes(op, x, "UpdateWindowDims", "InsertedWindowDims", "ScatterDimsToOperandDims")
    combine = "replace" if _body(op) == _REPLACING else _COMBINE[_BODIES[_body(op)]]
    return axes.scatter(x, indices, updates, combine)
