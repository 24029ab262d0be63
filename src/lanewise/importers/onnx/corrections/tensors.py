"""Operators from tensors to tensors."""

from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun
from onnx.reference.ops import (
    op_attention,
    op_batch_normalization,
    op_cum_prod,
    op_cum_sum,
    op_one_hot,
    op_resize,
    op_stft,
)

from lanewise.graph.node import Array
from lanewise.importers.compositions.shaping import axes_of
from lanewise.importers.onnx.attention import FIRST_PADDING_OPSET
from lanewise.importers.onnx.movement import slice_bounds


class AffineGrid(OpRun):
    """The reference's miscounts long axes. With aligned corners a lone pixel is at 1, as in ONNX Runtime."""

    def _run(self, theta: Array, size: Array, align_corners: Any = None) -> tuple[Array]:
        def places(extent: int) -> Array:
            end = 1 if align_corners else 1 - 1 / extent
            return np.linspace(end, -end, extent)[::-1]

        grids = np.meshgrid(*map(places, size[2:]), indexing="ij")
        points = np.stack([*grids[::-1], np.ones_like(grids[0])], -1)
        return (np.einsum("nij,...j->n...i", theta, points).astype(theta.dtype),)


class Attention(op_attention.Attention):
    """The reference's joins causality to a mask before it has broadcast that, and pads in every opset."""

    def _run(self, *inputs: Any, **given: Any) -> Any:
        inputs += (None,) * (5 - len(inputs))
        queries, keys, values, mask, past_keys, *others = inputs
        if mask is not None:
            pads = self.run_params["opsets"][""] >= FIRST_PADDING_OPSET
            columns = 1 if pads else keys.shape[-2] + (0 if past_keys is None else past_keys.shape[-2])
            mask = np.broadcast_to(mask, np.broadcast_shapes(mask.shape, (queries.shape[-2], columns)))
        return super()._run(queries, keys, values, mask, past_keys, *others, **given)


class BatchNormalization(op_batch_normalization.BatchNormalization_14):
    """The reference's for earlier opsets always trains."""


class Compress(OpRun):
    """The condition may be longer than the axis."""

    def _run(self, x: Array, condition: Array, axis: Any = None) -> tuple[Array]:
        return (np.compress(condition[: x.size if axis is None else x.shape[axis]], x, axis),)


class CumProd(op_cum_prod.CumProd):
    def _run(self, x: Array, axis: Array, exclusive: Any = None, reverse: Any = None) -> Any:
        """The axis may be a list of one."""
        return super()._run(x, axis.reshape(()), exclusive, reverse)  # type: ignore[no-untyped-call]


class CumSum(op_cum_sum.CumSum):
    def _run(self, x: Array, axis: Array, exclusive: Any = None, reverse: Any = None) -> Any:
        """The axis may be a list of one."""
        return super()._run(x, axis.reshape(()), exclusive, reverse)  # type: ignore[no-untyped-call]


class MeanVarianceNormalization(OpRun):
    """The reference's subtracts the squared mean from the mean square, which loses a small variance."""

    def _run(self, x: Array, axes: Any, epsilon: float = 1e-9) -> tuple[Array]:
        wide, axes = x.astype(np.float64), tuple(axes) or None
        centred = wide - wide.mean(axes, keepdims=True)
        return ((centred / (wide.std(axes, keepdims=True) + epsilon)).astype(x.dtype),)


class OneHot(op_one_hot.OneHot):
    def _run(self, indices: Array, depth: Array, values: Array, axis: Any = None) -> Any:
        """The depth may be a list of one."""
        return super()._run(indices, depth.reshape(()), values, axis)  # type: ignore[no-untyped-call]


class Resize(op_resize.Resize):
    """The reference's rounds the linear interpolation of integers, which ONNX Runtime cuts towards zero."""

    def _run(self, x: Array, *others: Any, **given: Any) -> Any:  # type: ignore[override]
        cuts = x.dtype.kind in "iu" and given["mode"] == "linear" and not given["antialias"]
        (y,) = super()._run(x.astype(np.float64) if cuts else x, *others, **given)
        # The weights' sum may fall just short of one, which must not cost a whole number a unit.
        return (np.trunc(y.round(5)).astype(x.dtype) if cuts else y,)


class Slice(OpRun):
    """The reference's takes the bounds as Python would. Before opset 10 they are attributes."""

    def _run(self, x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> tuple[Array]:
        starts, ends = np.ravel(starts), np.ravel(ends)
        axes = range(len(starts)) if axes is None else np.ravel(axes)
        steps = [1] * len(starts) if steps is None else np.ravel(steps)
        slices = [slice(None)] * x.ndim
        for axis, start, end, step in zip(axes_of(axes, x.ndim), starts, ends, steps, strict=True):
            slices[axis] = slice(*slice_bounds(start, end, step, x.shape[axis]), step)
        return (x[tuple(slices)],)


class STFT(op_stft.STFT):
    """The reference's takes no signal of rank 2, which PyTorch's exporter writes."""

    def _run(self, x: Array, *others: Any, **given: Any) -> Any:
        signal = x[..., None] if x.ndim == 2 else x
        return super()._run(signal, *others, **given)  # type: ignore[no-untyped-call]


class Unsqueeze(OpRun):
    """Before opset 13, the reference's inserts the axes one by one, which needs them in order."""

    def _run(self, x: Array, axes: Any) -> tuple[Array]:
        return (np.expand_dims(x, tuple(np.ravel(axes).tolist())),)


OPERATORS: list[type[OpRun]] = [
    AffineGrid,
    Attention,
    BatchNormalization,
    Compress,
    CumProd,
    CumSum,
    MeanVarianceNormalization,
    OneHot,
    Resize,
    Slice,
    STFT,
    Unsqueeze,
]
