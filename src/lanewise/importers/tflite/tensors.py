"""A TFLite tensor's type, quantisation and stored elements."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite

from lanewise.errors import ModelError, UnsupportedError
from lanewise.graph.limits import MOST_AXES, check_shape
from lanewise.graph.node import FLOAT, INT8, Array, DType, Node, constant
from lanewise.graph.operators.movement import Broadcast
from lanewise.graph.operators.quantised import Unpack
from lanewise.importers.compositions.decompositions import cast, computed_type
from lanewise.importers.compositions.quantisation import QuantParams, unpacked
from lanewise.importers.dtypes import NARROW
from lanewise.shapes.sizes import FixedShape

_NUMBERS = ("float16", "float32", "float64", "complex64", "bool", "int8", "int16", "int32", "int64")
_UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
_TYPES = {getattr(tflite.TensorType, name.upper()): np.dtype(name) for name in _NUMBERS + _UNSIGNED}
_INT2, _UINT4 = 19, 20  # newer than the `tflite` package
_PACKED_BITS = {tflite.TensorType.INT4: 4, _UINT4: 4, _INT2: 2}
_TYPES |= {tflite.TensorType.INT4: np.dtype(np.int8), _UINT4: np.dtype(np.uint8), _INT2: np.dtype(np.int8)}
_INDEX_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}
_LARGEST_SPARSE = 1 << 28
_BLOCKWISE = 2  # in the schema's union QuantizationDetails


def listed(vector: Any, most: int = 1 << 20) -> tuple[Any, ...]:
    """The bindings give 0 for a vector that is absent."""
    if isinstance(vector, int):
        return ()
    if len(vector) > most:
        raise ModelError(f"a list of {len(vector)} numbers is too long; the most is {most}")
    return tuple(vector.tolist())


def shape_of(table: tflite.Tensor) -> FixedShape:
    shape = listed(table.ShapeAsNumpy(), MOST_AXES)
    if min(shape, default=0) < 0:
        raise ModelError(f"a tensor has shape {shape}")
    check_shape(shape)
    return shape


def dtype_of(table: tflite.Tensor) -> DType:
    return _TYPES.get(table.Type(), np.dtype(object))


def is_blockwise(table: tflite.Tensor) -> bool:
    quantisation = table.Quantization()
    return quantisation is not None and quantisation.DetailsType() == _BLOCKWISE


def name_of(table: tflite.Tensor) -> str:
    return bytes(table.Name() or b"").decode(errors="replace")


@dataclass(frozen=True)
class TensorEntry:
    table: tflite.Tensor
    dtype: DType  # `object` for strings, resources and the like
    params: QuantParams | None  # None if it is not quantised, or is quantised in blocks
    is_variable: bool = False  # whether operators change it in place

    @classmethod
    def read(cls, table: tflite.Tensor) -> "TensorEntry":
        dtype = dtype_of(table)
        return cls(table, dtype, _params(table, dtype) if dtype in NARROW else None, bool(table.IsVariable()))

    @property
    def computed(self) -> DType:
        return FLOAT if self.params else computed_type(self.dtype)

    @property
    def is_packed(self) -> bool:
        """Whether several elements share a byte."""
        return self.table.Type() in _PACKED_BITS

    def elements(self, data: Array) -> Node:
        """The elements of a constant, given its bytes. Those of a quantised one are not scaled."""
        shape, sparsity = shape_of(self.table), self.table.Sparsity()
        if self.dtype.hasobject:
            raise UnsupportedError(f"tensor type {self.table.Type()} is not supported")
        if self.is_packed:
            unpack = Unpack(_PACKED_BITS[self.table.Type()], self.dtype)
            if not sparsity:
                return unpacked(data, unpack, shape)
            data = unpack.evaluate(data)
        has_every_element = len(data) == math.prod(shape) * self.dtype.itemsize
        if len(data) % self.dtype.itemsize or not (sparsity or has_every_element):
            raise ModelError(f"{len(data)} bytes of data are not {self.dtype}{list(shape)}")
        elements = data != 0 if self.dtype.kind == "b" else data.view(self.dtype)
        return constant(_dense(elements, shape, sparsity) if sparsity else elements.reshape(shape))

    def zeros(self) -> Node:
        """The elements of a variable that has been reset. LiteRT heeds the zero point only for int8."""
        zero = self.params.zero.value().flat[0] if self.params and self.dtype == INT8 else 0
        return Broadcast(shape_of(self.table))(cast(constant(zero, FLOAT), self.dtype))

    def values(self, elements: Node) -> Node:
        """The real values that a constant's elements stand for."""
        if self.params:
            axis = self.table.Quantization().QuantizedDimension()
            return self.params.along(axis, elements.shape).dequantised(elements)
        return cast(elements, self.computed)


def _params(table: tflite.Tensor, dtype: DType) -> QuantParams | None:
    quantisation = table.Quantization()
    if is_blockwise(table):
        return None
    if quantisation and quantisation.DetailsType():
        raise UnsupportedError("custom and multi-axis quantisation are not supported")
    scales = quantisation.ScaleAsNumpy() if quantisation else 0
    if isinstance(scales, int) or not scales.any():
        return None
    zeros = np.asarray(quantisation.ZeroPointAsNumpy(), FLOAT).ravel()
    if not (scales.min() >= 0 and scales.max() < math.inf) or len(zeros) not in (1, len(scales)):
        raise ModelError(f"invalid quantisation: {len(zeros)} zero points, and scales from {scales.min()}")
    scale, zero = [constant(values.reshape(()) if len(values) == 1 else values) for values in (scales, zeros)]
    return QuantParams(scale, zero, dtype)


def _index_vector(kind: int, table: Any) -> Array:
    vector = _INDEX_VECTORS[kind]()
    vector.Init(table.Bytes, table.Pos)
    return np.asarray(vector.ValuesAsNumpy(), np.int64).ravel()


def _dense(values: Array, shape: FixedShape, sparsity: tflite.SparsityParameters) -> Array:
    """The values are the leaves of a tree with a level for each axis, and then for each axis of a block."""
    order = listed(sparsity.TraversalOrderAsNumpy(), 2 * MOST_AXES)
    blocked = listed(sparsity.BlockMapAsNumpy())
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
