"""The inputs that ONNX Runtime takes and a lanewise Model does not."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise.errors import ignoring
from lanewise.program.interface import Interface, TensorInfo


def as_taken_there(interface: Interface, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """None stands for an input that is not given, whatever its name."""
    declared = interface.declared
    given = {name: value for name, value in feeds.items() if value is not None}
    return given | {name: _converted(declared[name], given[name]) for name in given.keys() & declared.keys()}


def ranks_of_scalars(interface: Interface, feeds: Mapping[str, Any]) -> tuple[tuple[str, int], ...]:
    """The inputs that are declared as scalars and given with axes. ONNX Runtime takes any shape for those."""
    scalars = [info.name for info in interface.inputs if info.shape == ()]
    return tuple([(name, rank) for name in scalars if (rank := getattr(feeds.get(name), "ndim", 0))])


def _converted(info: TensorInfo, value: Any) -> Any:
    """A list takes its input's type. The model names whatever still does not fit."""
    with ignoring(ValueError, TypeError, OverflowError):
        array = np.array(value, info.dtype) if isinstance(value, list) else np.asarray(value)
        if info.dtype.hasobject and array.dtype.kind == "S":
            array = np.strings.decode(array, "utf-8")
        return array.astype(object) if info.dtype.hasobject and array.dtype.kind in "UT" else array
    return value
