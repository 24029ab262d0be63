"""Operators with bodies, sequences and optionals."""

from typing import Any

import numpy as np
import onnx
from onnx.reference.op_run import OpRun
from onnx.reference.ops import op_split_to_sequence

from lanewise.errors import ModelError, UnsupportedError
from lanewise.graph.node import Array
from lanewise.importers.onnx.sequences.items import checked_position
from lanewise.importers.onnx.tensors import element_type


class _WithBody(OpRun):
    """Its body may read tensors from outside."""

    def need_context(self) -> bool:
        return True


class Loop(_WithBody):
    """The reference's never runs without a condition, and joins scan outputs where it should stack them."""

    def _run(
        self, trips: Any = None, condition: Any = None, *carried: Any, context: Any, body: Any, **options: Any
    ) -> tuple[Any, ...]:
        # The body may declare its counter and its condition as scalars or as lists of one.
        counter_shape, condition_shape = [(1,) * len(t.tensor_type.shape.dim) for t in body.input_types[:2]]
        count = len(carried)
        goes_on = condition is None or condition.item()
        scanned: list[list[Array]] = []  # for each trip
        while goes_on and (trips is None or len(scanned) < trips.item()):
            arguments = [
                np.full(counter_shape, len(scanned), np.int64),
                np.full(condition_shape, True),
                *carried,
            ]
            feeds = context | dict(zip(body.input_names, arguments, strict=True))
            condition, *results = body.run(None, feeds)
            goes_on, carried = condition.item(), tuple(results[:count])
            scanned.append(results[count:])
        if not scanned:
            return (*carried, *map(_empty_scan, body.output_types[1 + count :]))
        return (*carried, *map(np.stack, zip(*scanned, strict=True)))


def _empty_scan(declared: onnx.TypeProto) -> Array:
    tensor = declared.tensor_type
    if not tensor.HasField("shape"):
        raise UnsupportedError("a loop that makes no trips must declare the shapes of its scan outputs")
    return np.zeros((0, *[axis.dim_value for axis in tensor.shape.dim]), element_type(tensor.elem_type))


class Scan(_WithBody):
    """The reference's takes a negative axis for the first, if another axis is the first."""

    def _run(self, *inputs: Array, context: Any, body: Any, **given: Any) -> tuple[Array, ...]:
        count = len(inputs) - given["num_scan_inputs"]

        def walks(end: str, tensors: Any) -> Any:
            """Each tensor, with its axis and its step along it."""
            axes, backwards = (
                given[f"scan_{end}_{name}"] or [0] * len(tensors) for name in ("axes", "directions")
            )
            return zip(tensors, axes, [-1 if flag else 1 for flag in backwards], strict=True)

        carried, scanned = list(inputs[:count]), []
        rows = [np.moveaxis(x, axis, 0)[::step] for x, axis, step in walks("input", inputs[count:])]
        for items in zip(*rows, strict=True):
            arguments = zip(body.input_names, [*carried, *map(np.asarray, items)], strict=True)
            results = body.run(None, context | dict(arguments))
            carried = results[:count]
            scanned.append(results[count:])
        stacks = (
            map(np.stack, zip(*scanned, strict=True))
            if scanned
            else map(_empty_scan, body.output_types[count:])
        )
        return (*carried, *[np.moveaxis(y[::step], 0, axis) for y, axis, step in walks("output", [*stacks])])


class SequenceMap(_WithBody):
    """The reference's walks along at most two sequences, and hands any other to the body whole."""

    def _run(self, *inputs: Any, context: Any, body: Any, **options: Any) -> tuple[list[Array], ...]:
        lengths = {len(x) for x in inputs if isinstance(x, list)}
        if len(lengths) != 1:
            raise ModelError(f"expected sequences of one length, found {sorted(lengths)}")
        trips = []
        for position in range(lengths.pop()):
            items = [x[position] if isinstance(x, list) else x for x in inputs]
            trips.append(body.run(None, context | dict(zip(body.input_names, items, strict=True))))
        return tuple([[results[i] for results in trips] for i in range(len(body.output_names))])


class SequenceAt(OpRun):
    """The position may be a list of one."""

    def _run(self, items: list[Array], position: Array) -> tuple[Array]:
        return (items[checked_position(position.ravel().tolist(), len(items), len(items) - 1)],)


class SequenceErase(OpRun):
    """The position may be a list of one."""

    def _run(self, items: list[Array], position: Any = -1) -> tuple[list[Array]]:
        place = checked_position(np.ravel(position).tolist(), len(items), len(items) - 1)
        return (items[:place] + items[place + 1 :],)


class SequenceInsert(OpRun):
    """The reference's takes the position modulo the length, so the end becomes the start."""

    def _run(self, items: list[Array], x: Array, position: Array | None = None) -> tuple[list[Array]]:
        end = len(items)
        place = end if position is None else checked_position(position.ravel().tolist(), end, end)
        return ([*items[:place], x, *items[place:]],)


class SplitToSequence(op_split_to_sequence.SplitToSequence):
    def _run(self, mat: Array, split: Array | None = None, axis: int = 0, keepdims: int = 1) -> Any:
        """Pieces of one lose their axis if `keepdims` says so, as in ONNX Runtime. PyTorch relies on that."""
        is_one = split is not None and split.ndim == 0 and split == 1
        return super()._run(mat, None if is_one else split, axis, keepdims)


class Optional(OpRun):
    """The reference's wraps any value in a list, which its other operators take for the element.

    An operator may not give None, so an empty optional is still `[None]`.
    """

    def _run(self, x: Any = None, type: Any = None) -> tuple[Any]:
        return ([None] if x is None else x,)


def _is_empty(optional: Any) -> bool:
    return optional is None or (isinstance(optional, list) and any(item is None for item in optional))


class OptionalHasElement(OpRun):
    def _run(self, optional: Any = None) -> tuple[Array]:
        return (np.array(not _is_empty(optional)),)


class OptionalGetElement(OpRun):
    def _run(self, optional: Any) -> tuple[Any]:
        if _is_empty(optional):
            raise ModelError("the optional is empty")
        return (optional,)


OPERATORS: list[type[OpRun]] = [
    Loop,
    Optional,
    OptionalGetElement,
    OptionalHasElement,
    Scan,
    SequenceAt,
    SequenceErase,
    SequenceInsert,
    SequenceMap,
    SplitToSequence,
]
