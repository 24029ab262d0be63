"""`OrtValue`, which on the CPU is a NumPy array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.forking import imported
from lanewise.graph.node import Array, DType
from lanewise.onnxruntime import errors

_TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}


def type_name(dtype: DType) -> str:
    return f"tensor({_TYPE_NAMES.get(dtype.name, dtype.name)})"


def element_dtype(element_type: Any) -> DType:
    """From a NumPy type, or from its number in `onnx.TensorProto`."""
    if isinstance(element_type, int):
        element_type = imported("onnx.helper").tensor_dtype_to_np_dtype(element_type)
    dtype: DType = np.dtype(element_type)
    return dtype


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise errors.BadCall(f"there is no device {device_type!r}; lanewise runs on the CPU")


class OrtValue:
    def __init__(self, array: Array) -> None:
        """A model that was handed over can also give a sequence or a map."""
        self._array = array

    @property
    def content(self) -> Any:
        return self._array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """Shares the array's memory, if that is in C order."""
        require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        require_cpu(device_type)
        return cls(np.zeros(shape, element_dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Array:
        return self._array.view()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        array = np.asarray(data)
        if (array.size, array.dtype) != (self._array.size, self._array.dtype):
            raise errors.BadCall(
                f"expected {self._array.dtype} {self._array.shape}, not {array.dtype} {array.shape}"
            )
        self._array[...] = array.reshape(self._array.shape)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self.content:
            return f"seq({type_name(self.content[0].dtype)})"
        return type_name(self._array.dtype)

    def element_type(self) -> int:
        return int(imported("onnx.helper").np_dtype_to_tensor_dtype(self._array.dtype))

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def has_value(self) -> bool:
        return self.content is not None

    def is_tensor(self) -> bool:
        return isinstance(self.content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self.content, list) and all(isinstance(item, np.ndarray) for item in self.content)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()
