"""The operators of `ai.onnx.ml` that prepare features.

The reference's compute in the input's type, take only matrices, or lose a default or the ends of strings.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun

from lanewise.graph.limits import check_shape
from lanewise.graph.node import Array

_DEFAULTS: dict[type, str] = {str: "default_string", int: "default_int64", float: "default_float"}
_NORMS: dict[str, Callable[[Array], Array]] = {
    "MAX": lambda x: x.max(-1, keepdims=True),
    "L1": lambda x: np.abs(x).sum(-1, keepdims=True),
    "L2": lambda x: np.sqrt(np.square(x).sum(-1, keepdims=True)),
}


class ClassicalOp(OpRun):
    op_domain = "ai.onnx.ml"


class Scaler(ClassicalOp):
    def _run(self, x: Array, offset: Any, scale: Any) -> tuple[Array]:
        if offset is None or scale is None:
            raise ValueError("expected an offset and a scale")
        x = x if x.dtype.kind == "f" else x.astype(np.float32)
        return ((x - _by_feature(offset, x)) * _by_feature(scale, x),)


class Imputer(ClassicalOp):
    def _run(self, x: Array, **given: Any) -> tuple[Array]:
        kind = "float" if x.dtype.kind == "f" else "int64"
        values, replaced = given[f"imputed_value_{kind}s"], given[f"replaced_value_{kind}"]
        if not values:
            raise ValueError(f"expected imputed_value_{kind}s")
        return (np.where(np.isnan(x) if np.isnan(replaced) else x == replaced, _by_feature(values, x), x),)


def _by_feature(values: list[float], x: Array) -> Array:
    """The features lie along the last axis. ONNX Runtime counts those of the second."""
    if len(values) != 1 and x.shape[-1:] + x.shape[:2][-1:] != (len(values), len(values)):
        raise ValueError(f"{len(values)} values do not fit the features of shape {x.shape}")
    return np.array(values[0] if len(values) == 1 else values, x.dtype)


class Normalizer(ClassicalOp):
    def _run(self, x: Array, norm: str) -> tuple[Array]:
        divisors = _NORMS[norm](x := x.astype(np.float64))
        return (x / np.where(divisors == 0, 1, divisors),)


class FeatureVectorizer(ClassicalOp):
    def _run(self, *inputs: Array, inputdimensions: list[int]) -> tuple[Array]:
        """A vector is one row. Each input is cut or padded to its width."""
        rows = len(inputs[0]) if inputs[0].ndim > 1 else 1
        check_shape((rows, sum(inputdimensions)), 4)
        parts = []
        for x, width in zip(inputs, inputdimensions, strict=True):
            part = x.reshape(rows, math.prod(x.shape[x.ndim > 1 :]))[:, :width]
            parts.append(np.pad(part, [(0, 0), (0, width - part.shape[1])]))
        return (np.concatenate(parts, axis=1),)


class OneHotEncoder(ClassicalOp):
    def _run(self, x: Array, cats_int64s: Any, cats_strings: Any, zeros: int) -> tuple[Array]:
        categories = np.array(cats_strings, object) if cats_strings else np.array(cats_int64s, np.int64)
        check_shape((*x.shape, len(categories)), 4)
        is_hot = x.astype(categories.dtype)[..., np.newaxis] == categories
        if not zeros and not is_hot.any(-1).all():
            raise ValueError("a value is in no category, and `zeros` is 0")
        return (is_hot,)


class LabelEncoder(ClassicalOp):
    def _run(self, x: Array, **given: Any) -> tuple[Array]:
        if classes := given.get("classes_strings"):  # opset 1
            numbers = list(range(len(classes)))
            keys, values = (classes, numbers) if x.dtype.kind in "OU" else (numbers, classes)
        else:
            keys, values = _listed(given, "keys"), _listed(given, "values")
        table, kind = dict(zip(keys, values, strict=True)), type(values[0])
        tensor = given.get("default_tensor")
        default = given[_DEFAULTS[kind]] if tensor is None else tensor.item()
        found = [table.get(key, default) for key in x.ravel().tolist()]
        return (np.array(found, object if kind is str else kind).reshape(x.shape),)


def _listed(given: dict[str, Any], what: str) -> list[Any]:
    spellings = [given.get(f"{what}_{kind}") for kind in ("floats", "int64s", "strings", "tensor")]
    (values,) = [values for values in spellings if values is not None]
    return list(np.asarray(values).tolist())


OPERATORS: list[type[OpRun]] = [FeatureVectorizer, Imputer, LabelEncoder, Normalizer, OneHotEncoder, Scaler]
