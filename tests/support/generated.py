"""Compiles what a test writes with a builder, and calls it."""

import ctypes
import itertools

import numpy as np

from lanewise.codegen.llvm import object_code
from lanewise.codegen.values import element_type
from lanewise.codegen.vectors import VectorBuilder
from lanewise.runtime.loader import load_code
from tests.support.guarded import on_host

LANES = 8
_numbers = itertools.count()


def generated(emit, *parameters):
    """`emit(k, *values)` as a function. A parameter is `int`, or the dtype of an array."""
    k, symbol = VectorBuilder(on_host("avx2")), f"test_{next(_numbers)}"
    values = [
        k.integer_parameter() if kind is int else k.pointer_parameter(element_type(np.dtype(kind)))
        for kind in parameters
    ]
    result = emit(k, *values)
    code = object_code(k.finish(symbol, None if result is None else k.scalar(result)), k.target)
    types = [ctypes.c_ssize_t if kind is int else np.ctypeslib.ndpointer(kind) for kind in parameters]
    return ctypes.CFUNCTYPE(ctypes.c_ssize_t, *types)(load_code({symbol: code})[symbol])
