"""Pools. The reference's drop NaN from sums, and are wrong with most pads and in their indices."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx.reference.op_run import OpRun

from lanewise.graph.node import Array
from lanewise.shapes.sizes import ceil_div


def _windows(x: Array, given: Mapping[str, Any], padding: Any, overhang: Any) -> Array:
    """Each window's cells along a last axis. `overhang` fills those that `ceil_mode` adds to the padding."""
    taps, mode = given["kernel_shape"], given["auto_pad"]
    rank = len(taps)
    strides, dilations = (given[name] or [1] * rank for name in ("strides", "dilations"))
    pads = given["pads"] or [0] * 2 * rank
    spans = [(count - 1) * dilation + 1 for count, dilation in zip(taps, dilations, strict=True)]
    widths, starts = [(0, 0), (0, 0)], []
    for axis, (extent, span, stride) in enumerate(zip(x.shape[2:], spans, strides, strict=True)):
        before, after = pads[axis], pads[rank + axis]
        if mode.startswith("SAME"):
            total = max((ceil_div(extent, stride) - 1) * stride + span - extent, 0)
            before = (total + (mode == "SAME_LOWER")) // 2
            after = total - before
        last = before + extent + after - span
        if given["ceil_mode"]:
            last = min(last + stride - 1, before + extent - 1)
        widths.append((before, after))
        starts.append(slice(0, max(last + 1, 0), stride))

    padded = np.pad(x, widths, constant_values=padding)
    padded = np.pad(padded, [(0, stride) for stride in (0, 0, *strides)], constant_values=overhang)
    view = sliding_window_view(padded, spans, tuple(range(2, x.ndim)))
    view = view[:, :, *starts, *[slice(None, None, dilation) for dilation in dilations]]
    return np.asarray(view.reshape(*view.shape[: x.ndim], math.prod(taps)))


class AveragePool(OpRun):
    def _run(self, x: Array, **given: Any) -> tuple[Array]:
        counts = _windows(np.ones_like(x[:1, :1]), given, given["count_include_pad"], 0).sum(-1)
        return (_windows(x, given, 0, 0).sum(-1) / np.maximum(counts, 1),)


class LpPool(OpRun):
    def _run(self, x: Array, p: int, **given: Any) -> tuple[Array]:
        powers = np.abs(x.astype(np.float64)) ** p
        return ((_windows(powers, given, 0, 0).sum(-1) ** (1 / p)).astype(x.dtype),)


class MaxPool(OpRun):
    def _run(self, x: Array, **given: Any) -> tuple[Array, ...]:
        lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        values = _windows(x, given, lowest, lowest)
        largest = values.max(-1, keepdims=True)
        if len(self.output) == 1:
            return (largest[..., 0],)
        order = (0, 1, *range(x.ndim - 1, 1, -1)) if given["storage_order"] else tuple(range(x.ndim))
        places = _windows(np.arange(x.size).reshape(x.transpose(order).shape).transpose(order), given, -1, -1)
        first = (~(values < largest) & (places >= 0)).argmax(-1, keepdims=True)
        return largest[..., 0], np.take_along_axis(places, first, -1)[..., 0]


OPERATORS: list[type[OpRun]] = [AveragePool, LpPool, MaxPool]
