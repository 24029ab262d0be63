"""ONNX's tensors as arrays, wherever and however the file stores them."""

import math
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from lanewise.errors import ModelError
from lanewise.graph.node import Array, DType
from lanewise.importers.formulas import computed_type
from lanewise.importers.operation import NATIVE, refusing
from lanewise.importers.tracing import check_shape

_TYPES = {
    code: np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code)) for code in onnx.helper.get_all_tensor_dtypes()
}
_WHOLE_BYTES = NATIVE | {np.dtype(name) for name in ("float16", "float64", "uint32", "uint64")}
_LARGEST_SPARSE = 1 << 28


def element_type(code: int) -> DType:
    if code not in _TYPES:
        raise ModelError(f"there is no ONNX element type {code}")
    return _TYPES[code]


def read_tensor(tensor: onnx.TensorProto, folder: Path | None) -> Array:
    """float16 is widened. `folder` holds the model file, if there is one."""
    dtype, shape = element_type(tensor.data_type), tuple(tensor.dims[:])
    if min(shape, default=0) < 0:
        raise ModelError(f"tensor {tensor.name!r} has shape {shape}")
    check_shape(shape)
    raw = _external_bytes(tensor, folder) if tensor.data_location == tensor.EXTERNAL else tensor.raw_data
    if raw and dtype in _WHOLE_BYTES and sys.byteorder == "little":
        if len(raw) != math.prod(shape) * dtype.itemsize:
            raise ModelError(
                f"tensor {tensor.name!r} has {len(raw)} bytes, which is not {dtype}{list(shape)}"
            )
        array = np.frombuffer(raw, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(raw, dtype)
        array = array.reshape(shape)
    else:
        if tensor.data_location == tensor.EXTERNAL:
            tensor = onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=shape, raw_data=raw)
        with refusing(f"the data of tensor {tensor.name!r} is not {dtype}{list(shape)}"):
            array = numpy_helper.to_array(tensor)
    return array.astype(computed_type(dtype), copy=False)


def read_sparse_tensor(tensor: onnx.SparseTensorProto, folder: Path | None) -> Array:
    values, indices = read_tensor(tensor.values, folder), read_tensor(tensor.indices, folder)
    shape = tuple(tensor.dims)
    with refusing(f"sparse tensor {tensor.values.name!r} is invalid"):
        if math.prod(shape) > _LARGEST_SPARSE or indices.min(initial=0) < 0 or len(indices) != len(values):
            raise ValueError(f"{len(values)} values at {len(indices)} indices in shape {shape}")
        dense = np.zeros(shape, values.dtype)
        dense.reshape(-1)[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, shape)] = values
    return dense


def _external_bytes(tensor: onnx.TensorProto, folder: Path | None) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    where = f"tensor {tensor.name!r} is stored in {location!r}"
    if folder is None:
        raise ModelError(f"{where}, so the model must be loaded from its path")
    with refusing(f"{where}, which cannot be read"):
        path = (folder / location).resolve()
        if Path(location).is_absolute() or not path.is_relative_to(folder.resolve()):
            raise ModelError(f"{where}, which is outside the model's folder")
        if not path.is_file():
            raise ModelError(f"{where}, which is not a file beside the model")
        size, offset = path.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if min(offset, length) < 0 or offset + length > size:
            raise ModelError(f"{where} at bytes {offset} to {offset + length}, but that file has {size}")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
