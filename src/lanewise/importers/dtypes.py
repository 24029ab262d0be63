"""The element types that import rules take."""

import numpy as np

from lanewise.graph.node import FLOAT, INT32, DType
from lanewise.graph.node import INT64 as INT64

BOOL: DType = np.dtype(bool)
FLOAT16: DType = np.dtype(np.float16)
FLOATS = frozenset({FLOAT})
NARROW: frozenset[DType] = frozenset(map(np.dtype, ("int8", "uint8", "int16", "uint16")))
# float32 holds every value of these types exactly.
EXACT = FLOATS | NARROW | {BOOL}
NATIVE = EXACT | {INT32, INT64}
INTEGERS = NARROW | {INT32, INT64}
ARITHMETIC = FLOATS | INTEGERS
NUMBERS = NATIVE | {np.dtype(name) for name in ("float16", "float64", "uint32", "uint64")}
