"""Where `onnx.reference` would silently give a wrong answer: such a node is mended, or else refused."""

import math
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper
from onnx.reference.op_run import OpRun
from onnx.reference.ops import op_batch_normalization, op_cum_prod, op_cum_sum, op_one_hot, op_optional

from lanewise.errors import UnsupportedError
from lanewise.graph.node import Array
from lanewise.graph.sizes import ceil_div
from lanewise.importers.onnx.movement import slice_bounds
from lanewise.importers.onnx.tensors import element_type
from lanewise.importers.shaping import axes_of

_ACTIVATIONS = {"RNN": [b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"], "LSTM": [b"Sigmoid", b"Tanh", b"Tanh"]}
_SEQUENCE_LENGTHS = 4  # the position of that input
_FIRST_RIGHT_OPSET = {"Softmax": 13, "LogSoftmax": 13, "Hardmax": 13, "Resize": 11}


def wrong_case(node: onnx.NodeProto, opset: int) -> str | None:
    kind, given = node.op_type, {a.name: helper.get_attribute_value(a) for a in node.attribute}
    if opset < _FIRST_RIGHT_OPSET.get(kind, 0):
        return f"{kind} before opset {_FIRST_RIGHT_OPSET[kind]}"
    if kind == "ConvTranspose" and given.get("group", 1) != 1:
        return "a grouped ConvTranspose"
    if kind == "AveragePool" and given.get("ceil_mode") and given.get("count_include_pad"):
        return "AveragePool with both ceil_mode and count_include_pad"
    if usual := _ACTIVATIONS.get(kind):
        if given.get("activations", usual) not in (usual, 2 * usual):
            return f"{kind} with other activations than the default"
        if "clip" in given or given.get("input_forget"):
            return f"{kind} with clip or input_forget"
    return None


def check_inputs(kind: str, arrays: list[Array | None]) -> None:
    if kind in _ACTIVATIONS and len(arrays) > _SEQUENCE_LENGTHS:
        sequences, lengths = arrays[0], arrays[_SEQUENCE_LENGTHS]
        if sequences is not None and lengths is not None and (lengths != len(sequences)).any():
            raise UnsupportedError(f"onnx.reference ignores sequence_lens, so each must be {len(sequences)}")


def mend(node: onnx.NodeProto, opset: int) -> None:
    if node.op_type == "RoiAlign" and opset < 16:
        node.attribute.append(helper.make_attribute("coordinate_transformation_mode", "output_half_pixel"))


class BatchNormalization(op_batch_normalization.BatchNormalization_14):
    """The reference's for earlier opsets always trains."""


class CumProd(op_cum_prod.CumProd):
    def _run(self, x: Array, axis: Array, exclusive: Any = None, reverse: Any = None) -> Any:
        """The axis may be a list of one."""
        return super()._run(x, axis.reshape(()), exclusive, reverse)  # type: ignore[no-untyped-call]


class CumSum(op_cum_sum.CumSum):
    def _run(self, x: Array, axis: Array, exclusive: Any = None, reverse: Any = None) -> Any:
        """The axis may be a list of one."""
        return super()._run(x, axis.reshape(()), exclusive, reverse)  # type: ignore[no-untyped-call]


class Loop(OpRun):
    """The reference's never runs without a condition, and joins scan outputs where it should stack them."""

    def need_context(self) -> bool:
        return True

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
        raise UnsupportedError("a Loop that makes no trips must declare the shapes of its scan outputs")
    return np.zeros((0, *[axis.dim_value for axis in tensor.shape.dim]), element_type(tensor.elem_type))


class MaxPool(OpRun):
    """The reference's is wrong with most pads, and in its indices at stride 1."""

    def _run(self, x: Array, **given: Any) -> tuple[Array, ...]:
        taps, extents = given["kernel_shape"], x.shape[2:]
        rank, padding = len(taps), given["auto_pad"]
        strides, dilations = (given[name] or [1] * rank for name in ("strides", "dilations"))
        pads = given["pads"] or [0] * 2 * rank
        spans = [(count - 1) * dilation + 1 for count, dilation in zip(taps, dilations, strict=True)]
        widths, starts = [(0, 0), (0, 0)], []
        for axis, (extent, span, stride) in enumerate(zip(extents, spans, strides, strict=True)):
            before, after = pads[axis], pads[rank + axis]
            if padding.startswith("SAME"):
                total = max((ceil_div(extent, stride) - 1) * stride + span - extent, 0)
                before = (total + (padding == "SAME_LOWER")) // 2
                after = total - before
            last = before + extent + after - span
            if given["ceil_mode"]:
                last = min(last + stride - 1, before + extent - 1)
            widths.append((before, after + stride))
            starts.append(slice(0, max(last + 1, 0), stride))

        def windows(array: Array, fill: Any) -> Array:
            padded = np.pad(array, widths, constant_values=fill)
            view = sliding_window_view(padded, spans, tuple(range(2, x.ndim)))
            view = view[:, :, *starts, *[slice(None, None, dilation) for dilation in dilations]]
            return np.asarray(view.reshape(*view.shape[: x.ndim], math.prod(taps)))

        values = windows(x, -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min)
        largest = values.max(-1, keepdims=True)
        if len(self.output) == 1:
            return (largest[..., 0],)
        order = (0, 1, *range(x.ndim - 1, 1, -1)) if given["storage_order"] else tuple(range(x.ndim))
        places = windows(np.arange(x.size).reshape(x.transpose(order).shape).transpose(order), -1)
        first = (~(values < largest) & (places >= 0)).argmax(-1, keepdims=True)
        return largest[..., 0], np.take_along_axis(places, first, -1)[..., 0]


class OneHot(op_one_hot.OneHot):
    def _run(self, indices: Array, depth: Array, values: Array, axis: Any = None) -> Any:
        """The depth may be a list of one."""
        return super()._run(indices, depth.reshape(()), values, axis)  # type: ignore[no-untyped-call]


class Optional(op_optional.Optional):
    def _run(self, x: Any = None, type: Any = None) -> Any:
        """The reference's wraps the value in a list, which nothing unwraps."""
        return (x,) if isinstance(x, np.ndarray | list) else super()._run(x, type)  # type: ignore[no-untyped-call]


class Slice(OpRun):
    """The reference's takes the bounds as Python would. Before opset 10 they are attributes."""

    def _run(self, x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> tuple[Array]:
        starts, ends = np.ravel(starts), np.ravel(ends)
        axes = range(len(starts)) if axes is None else np.ravel(axes)
        steps = [1] * len(starts) if steps is None else np.ravel(steps)
        slices = [slice(None)] * x.ndim
        for axis, start, end, step in zip(axes_of(axes, x.ndim), starts, ends, steps, strict=True):
            slices[axis] = slice(*slice_bounds(start, end, x.shape[axis]), step)
        return (x[tuple(slices)],)


OPERATORS: list[type[OpRun]] = [BatchNormalization, CumProd, CumSum, Loop, MaxPool, OneHot, Optional, Slice]
