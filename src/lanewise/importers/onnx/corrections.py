"""Where `onnx.reference` would silently give a wrong answer: such a node is mended, or else refused."""

import math
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper
from onnx.reference.op_run import OpRun
from onnx.reference.ops import op_batch_normalization, op_one_hot, op_optional

from lanewise.errors import UnsupportedError
from lanewise.graph.node import Array
from lanewise.graph.sizes import ceil_div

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


OPERATORS: list[type[OpRun]] = [BatchNormalization, MaxPool, OneHot, Optional]
