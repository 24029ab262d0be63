"""Reading an image at places that may be known only at run time."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.node import FLOAT, INT32, Array, DType, Node, Operator
from lanewise.graph.operators.movement import broadcast_shapes
from lanewise.graph.operators.spatial import PIXEL_TYPES
from lanewise.shapes.sizes import Dim, Shape


@dataclass(frozen=True)
class Sample(Operator):
    """Each output pixel is the sum, or the largest, of weighted pixels where some rows and columns cross.

    Inputs: an image; int32 rows and their weights; int32 columns and their weights; and optionally, for each
    output image, the int32 number of the image that it reads. Rows, columns and weights have the axes
    (batch, tap, output row, output column), and broadcast on all but the taps.

    Any index is safe. A negative one is skipped, and one past the end ends its list of taps.
    """

    kind: Literal["sum", "max"] = "sum"

    def shape(self, *inputs: Node) -> Shape:
        x, rows, row_weights, columns, column_weights, *images = inputs
        if x.rank != 4 or x.dtype not in PIXEL_TYPES or 0 in x.shape[2:]:
            raise ModelError(f"cannot sample {x.dtype} of shape {x.shape}")
        for indices, weights in ((rows, row_weights), (columns, column_weights)):
            if (indices.dtype, weights.dtype, indices.rank, weights.rank) != (INT32, FLOAT, 4, 4):
                raise ModelError(f"expected int32 indices and float32 weights, found {indices} and {weights}")
            if not indices.shape[1] == weights.shape[1] > 0:
                raise ModelError(f"taps of shape {indices.shape} cannot have weights of {weights.shape}")
        if any((numbers.dtype, numbers.rank) != (INT32, 1) for numbers in images):
            raise ModelError(f"expected a list of int32 image numbers, found {images[0]}")
        batch = (images[0] if images else x).shape[0]
        tables = [(table.shape[0], *table.shape[2:]) for table in inputs[1:5]]
        wanted, height, width = broadcast_shapes(*tables)
        if wanted != batch and wanted != 1:
            raise ModelError(f"cannot sample {batch} images at the places of {wanted}")
        return batch, x.shape[1], height, width

    def dtype(self, *inputs: Node) -> DType:
        return FLOAT

    @property
    def identity(self) -> float:
        """The result for no taps."""
        return 0.0 if self.kind == "sum" else -math.inf

    def effort(self, node: Node) -> Dim:
        return (super().effort(node) + 10_000) * node.inputs[1].shape[1] * node.inputs[3].shape[1]

    def evaluate(self, *inputs: Array) -> Array:
        x, rows, row_weights, columns, column_weights, *images = inputs
        numbers = (images[0] if images else np.arange(len(x))).reshape(-1, 1, 1)
        size = np.broadcast_shapes(numbers.shape, *[table[:, 0].shape for table in inputs[1:5]])
        result = np.full((*size, x.shape[1]), self.identity)
        exists = np.broadcast_to((numbers >= 0) & (numbers < len(x)), size)
        rows_read, columns_read = _is_read(rows, x.shape[2]), _is_read(columns, x.shape[3])
        combine = np.add if self.kind == "sum" else np.fmax
        for i, j in np.ndindex(rows.shape[1], columns.shape[1]):
            read = exists & rows_read[:, i] & columns_read[:, j]
            with np.errstate(all="ignore"):
                tap = (numbers, rows[:, i], columns[:, j], row_weights[:, i] * column_weights[:, j])
                image, row, column, weight = (np.broadcast_to(array, size)[read] for array in tap)
                result[read] = combine(result[read], x[image, :, row, column] * weight[:, None])
        return np.moveaxis(result, 3, 1).astype(FLOAT)


def _is_read(indices: Array, extent: int) -> Array:
    return np.asarray((indices >= 0) & np.logical_and.accumulate(indices < extent, axis=1))
