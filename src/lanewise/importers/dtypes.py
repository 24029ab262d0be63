"""The element types that import rules take."""

import numpy as np

from lanewise.graph.node import FLOAT, INT32, DType

BOOL: DType = np.dtype(bool)
INT64: DType = np.dtype(np.int64)
FLOATS = frozenset({FLOAT})
NARROW: frozenset[DType] = frozenset(map(np.dtype, ("int8", "uint8", "int16", "uint16")))
# Generated code computes in float32, which holds every value of these types exactly.
EXACT = FLOATS | NARROW | {BOOL}
NATIVE = EXACT | {INT32, INT64}
NUMBERS = NATIVE | {np.dtype(name) for name in ("float16", "float64", "uint32", "uint64")}
