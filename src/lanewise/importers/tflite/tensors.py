"""A TFLite tensor's type, quantisation and stored elements."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite

from lanewise.errors import ModelError, UnsupportedError
from lanewise.graph.limits import MOST_AXES, check_shape
from lanewise.graph.node import FLOAT, Array, Constant, DType, Node, constant
from lanewise.graph.sizes import Shape
from lanewise.importers.decompositions import cast, computed_type
from lanewise.importers.dtypes import NARROW
from lanewise.importers.quantisation import QuantParams

_NUMBERS = ("float16", "float32", "float64", "bool", "int8", "int16", "int32", "int64")
_UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
_TYPES = {getattr(tflite.TensorType, name.upper()): np.dtype(name) for name in _NUMBERS + _UNSIGNED}
_TYPES[tflite.TensorType.INT4] = np.dtype(np.int8)
_INDEX_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}
_LARGEST_SPARSE = 1 << 28


def listed(vector: Any, most: int = 1 << 20) -> tuple[Any, ...]:
    """The bindings give 0 for a vector that is absent."""
    if isinstance(vector, int):
        return ()
    if len(vector) > most:
        raise ModelError(f"a list of {len(vector)} numbers is too long; the most is {most}")
    return tuple(vector.tolist())


def shape_of(table: tflite.Tensor) -> Shape:
    shape = listed(table.ShapeAsNumpy(), MOST_AXES)
    if min(shape, default=0) < 0:
        raise ModelError(f"a tensor has shape {shape}")
    check_shape(shape)
    return shape


def name_of(table: tflite.Tensor) -> str:
    return bytes(table.Name() or b"").decode(errors="replace")


@dataclass(frozen=True)
class TensorEntry:
    table: tflite.Tensor
    dtype: DType  # `object` for strings, resources and the like
    params: QuantParams | None

    @classmethod
    def read(cls, table: tflite.Tensor) -> "TensorEntry":
        dtype = _TYPES.get(table.Type(), np.dtype(object))
        return cls(table, dtype, _params(table, dtype) if dtype in NARROW else None)

    @property
    def computed(self) -> DType:
        return FLOAT if self.params else computed_type(self.dtype)

    def stored(self, data: Array) -> Node:
        """The real values of a constant, given its bytes."""
        shape, sparsity = shape_of(self.table), self.table.Sparsity()
        if self.dtype.hasobject:
            raise UnsupportedError(f"tensor type {self.table.Type()} is not supported")
        if self.dtype == np.int8 and self.table.Type() == tflite.TensorType.INT4:
            data = _unpacked_nibbles(data)[
                : None if len(data) != (math.prod(shape) + 1) // 2 else math.prod(shape)
            ]
        if len(data) % self.dtype.itemsize or not (
            sparsity or len(data) == math.prod(shape) * self.dtype.itemsize
        ):
            raise ModelError(f"{len(data)} bytes of data are not {self.dtype}{list(shape)}")
        elements = data != 0 if self.dtype.kind == "b" else data.view(self.dtype)
        node = Constant(_dense(elements, shape, sparsity) if sparsity else elements.reshape(shape))()
        if self.params:
            return self.params.along(self.table.Quantization().QuantizedDimension(), shape).values(node)
        return cast(node, self.computed)


def _params(table: tflite.Tensor, dtype: DType) -> QuantParams | None:
    quantisation = table.Quantization()
    if quantisation and quantisation.DetailsType():
        raise UnsupportedError("custom and blockwise quantisation are not supported")
    scales = quantisation.ScaleAsNumpy() if quantisation else 0
    if isinstance(scales, int) or not scales.any():
        return None
    zeros = np.asarray(quantisation.ZeroPointAsNumpy(), FLOAT).ravel()
    if not (scales.min() >= 0 and scales.max() < math.inf) or len(zeros) not in (1, len(scales)):
        raise ModelError(f"invalid quantisation: {len(zeros)} zero points, and scales from {scales.min()}")
    scale, zero = [constant(values.reshape(()) if len(values) == 1 else values) for values in (scales, zeros)]
    return QuantParams(scale, zero, dtype)


def _unpacked_nibbles(data: Array) -> Array:
    return (np.stack([data << 4, data], axis=1).view(np.int8) >> 4).ravel()


def _index_vector(kind: int, table: Any) -> Array:
    vector = _INDEX_VECTORS[kind]()
    vector.Init(table.Bytes, table.Pos)
    return np.asarray(vector.ValuesAsNumpy(), np.int64).ravel()


def _dense(values: Array, shape: Shape, sparsity: tflite.SparsityParameters) -> Array:
    """The values are the leaves of a tree with a level for each axis, and then for each axis of a block."""
    order, blocked = (
        listed(sparsity.TraversalOrderAsNumpy(), 2 * MOST_AXES),
        listed(sparsity.BlockMapAsNumpy()),
    )
    if sorted(order) != list(range(len(shape) + len(blocked))) or math.prod(shape) > _LARGEST_SPARSE:
        raise ModelError(f"a sparse tensor of shape {shape} has the traversal order {order}")
    places: dict[int, Array] = {}
    sizes, count = {}, 1
    for level, axis in enumerate(order):
        metadata = sparsity.DimMetadata(level)
        sizes[axis] = metadata.DenseSize()
        if metadata.Format() == tflite.DimensionType.DENSE:
            if not 0 <= count * sizes[axis] <= math.prod(shape):
                raise ModelError(f"a sparse tensor of shape {shape} has a level of size {sizes[axis]}")
            children, indices = np.full(count, sizes[axis]), np.tile(np.arange(sizes[axis]), count)
        else:
            children = np.diff(_index_vector(metadata.ArraySegmentsType(), metadata.ArraySegments()))
            indices = _index_vector(metadata.ArrayIndicesType(), metadata.ArrayIndices())[: children.sum()]
        if len(children) != count or children.sum() != len(indices):
            raise ModelError("a sparse tensor's segments do not fit its indices")
        places = {known: np.repeat(place, children) for known, place in places.items()} | {axis: indices}
        count = len(indices)
    if len(values) != count:
        raise ModelError(f"a sparse tensor has {len(values)} values for {count} places")
    for block, axis in enumerate(blocked, start=len(shape)):
        places[axis] = places[axis] * sizes[block] + places[block]
    dense = np.zeros(shape, values.dtype)
    dense.reshape(-1)[np.ravel_multi_index([places[axis] for axis in range(len(shape))], shape)] = values
    return dense
