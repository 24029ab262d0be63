"""ONNX's tensors as arrays, wherever and however the file stores them."""

import math
from pathlib import Path

import numpy as np

from lanewise.errors import ModelError, refusing
from lanewise.forking import imported
from lanewise.graph.expression import IDENTITY
from lanewise.graph.limits import check_shape
from lanewise.graph.node import INT8, UINT8, Array, Constant, DType, Node, made_from
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.quantised import Unpack
from lanewise.importers.compositions.decompositions import cast, computed_type
from lanewise.importers.compositions.quantisation import unpacked
from lanewise.importers.dtypes import NUMBERS
from lanewise.importers.locations import ExternalData
from lanewise.importers.onnx.messages import messages

_SPELLINGS = {"float32": "FLOAT", "float64": "DOUBLE"}
_TYPES: dict[int, DType] = {
    getattr(messages.TensorProto, _SPELLINGS.get(t.name, t.name.upper())): t for t in NUMBERS
}
_LISTS: dict[DType, str] = {
    np.dtype(np.float32): "float_data",
    np.dtype(np.float64): "double_data",
    np.dtype(np.int64): "int64_data",
    np.dtype(np.uint32): "uint64_data",
    np.dtype(np.uint64): "uint64_data",
}
PACKED_TYPES = {
    "int2": Unpack(2, INT8),
    "uint2": Unpack(2, UINT8),
    "int4": Unpack(4, INT8),
    "uint4": Unpack(4, UINT8),
}
_LARGEST_SPARSE = 1 << 28
_WIDENED_AT_ONCE = 1 << 16  # elements


def element_type(code: int) -> DType:
    if code in _TYPES:
        return _TYPES[code]
    helper = imported("onnx.helper")
    if code not in helper.get_all_tensor_dtypes():
        raise ModelError(f"there is no ONNX element type {code}")
    dtype: DType = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    return dtype


def read_tensor(tensor: messages.TensorProto, external_data: ExternalData) -> Array:
    """float16 is widened."""
    stored = _stored(tensor, external_data)
    return stored.astype(computed_type(stored.dtype), copy=False)


def read_weights(tensor: messages.TensorProto, external_data: ExternalData) -> Node:
    """Large ones in float16 or in less than a byte are widened only when they are packed."""
    if packed := _packed(tensor, external_data):
        return packed
    stored = _stored(tensor, external_data)
    dtype = computed_type(stored.dtype)
    if stored.size <= _WIDENED_AT_ONCE:
        stored = stored.astype(dtype, copy=False)
    return cast(Constant(stored)(), dtype)


def one_in_each_byte(x: Node) -> Node:
    """Integers of less than a byte as int8 or uint8. Any other tensor stays as it is."""
    if x.dtype.name not in PACKED_TYPES:
        return x
    element = PACKED_TYPES[x.dtype.name].element
    return (
        x.inputs[0] if x.op == Map(IDENTITY, x.dtype) and x.inputs[0].dtype == element else cast(x, element)
    )


def _packed(tensor: messages.TensorProto, external_data: ExternalData) -> Node | None:
    dtype, shape = element_type(tensor.data_type), tuple(tensor.dims[:])
    unpack, count = PACKED_TYPES.get(dtype.name), math.prod(shape)
    if not unpack or count <= _WIDENED_AT_ONCE or min(shape) < 0 or tensor.int32_data:
        return None
    check_shape(shape, dtype.itemsize)
    with made_from(f"tensor {tensor.name!r}"):
        return cast(unpacked(np.frombuffer(_raw(tensor, external_data), np.uint8), unpack, shape), dtype)


def _raw(tensor: messages.TensorProto, external_data: ExternalData) -> bytes | memoryview:
    return (
        _external_bytes(tensor, external_data) if tensor.data_location == tensor.EXTERNAL else tensor.raw_data
    )


def _stored(tensor: messages.TensorProto, external_data: ExternalData) -> Array:
    dtype, shape = element_type(tensor.data_type), tuple(tensor.dims[:])
    if min(shape, default=0) < 0:
        raise ModelError(f"tensor {tensor.name!r} has shape {shape}")
    check_shape(shape, dtype.itemsize)
    raw = _raw(tensor, external_data)
    if dtype not in NUMBERS:
        if tensor.data_location == tensor.EXTERNAL:
            tensor = messages.TensorProto(data_type=tensor.data_type, dims=shape, raw_data=bytes(raw))
        with refusing(f"the data of tensor {tensor.name!r} is not {dtype}{list(shape)}"):
            return np.asarray(imported("onnx.numpy_helper").to_array(tensor))
    data = np.frombuffer(raw, np.uint8) if raw else _listed(tensor, dtype).view(np.uint8)
    if len(data) != math.prod(shape) * dtype.itemsize:
        raise ModelError(f"tensor {tensor.name!r} has {len(data)} bytes, which is not {dtype}{list(shape)}")
    elements = data != 0 if dtype.kind == "b" else data.view(dtype)
    return elements.reshape(shape)


def _listed(tensor: messages.TensorProto, dtype: DType) -> Array:
    """Types narrower than 32 bits are listed as int32, float16 by its bits."""
    if dtype in _LISTS:
        return np.array(getattr(tensor, _LISTS[dtype])[:], dtype)
    return np.array(tensor.int32_data[:], np.int32).astype(f"u{dtype.itemsize}")


def read_sparse_tensor(tensor: messages.SparseTensorProto, external_data: ExternalData) -> Array:
    values, indices = read_tensor(tensor.values, external_data), read_tensor(tensor.indices, external_data)
    shape = tuple(tensor.dims)
    check_shape(shape, values.itemsize)
    with refusing(f"sparse tensor {tensor.values.name!r} is invalid"):
        if math.prod(shape) > _LARGEST_SPARSE or indices.min(initial=0) < 0 or len(indices) != len(values):
            raise ValueError(f"{len(values)} values at {len(indices)} indices in shape {shape}")
        dense = np.zeros(shape, values.dtype)
        dense.reshape(-1)[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, shape)] = values
    return dense


def _external_bytes(tensor: messages.TensorProto, external_data: ExternalData) -> bytes | memoryview:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = str(entries.get("location", ""))
    where = f"tensor {tensor.name!r} is stored in {location!r}"
    with refusing(f"{where}, which cannot be read"):
        file = external_data(location)
        if isinstance(file, Path) and not file.is_file():
            raise ModelError(f"{where}, which is not a file beside the model")
        size = file.stat().st_size if isinstance(file, Path) else len(file)
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if min(offset, length) < 0 or offset + length > size:
            raise ModelError(f"{where} at bytes {offset} to {offset + length}, but that file has {size}")
        if not isinstance(file, Path):
            return memoryview(file)[offset : offset + length]
        with file.open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)
