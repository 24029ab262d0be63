"""Compiles what a test writes with a builder, and calls it."""

import ctypes
import itertools
import sys
from functools import cache

import numpy as np

from lanewise.codegen.llvm import object_code
from lanewise.codegen.values import element_type
from lanewise.codegen.vectors import VectorBuilder
from lanewise.compiler.code import machine_code, symbol_for
from lanewise.runtime.linked_code import load_code
from lanewise.runtime.loader import native_function
from lanewise.settings import host_target
from lanewise.targets import X86_64
from tests.support.guarded import on_host

LANES = 8
_numbers = itertools.count()
_callbacks = []  # kept alive, as code is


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
    return native_function(load_code({symbol: code})[symbol], ctypes.c_ssize_t, *types)


@cache
def address_of_function(generator):
    """Loads one of the driver's functions, as it is compiled for the host."""
    symbol = symbol_for(generator, host_target())
    return load_code(machine_code({symbol: generator}, host_target()))[symbol]


def address_of_ir(ir):
    """Loads a function whose text calls it `@function`."""
    symbol = f"test_{next(_numbers)}"
    return load_code({symbol: object_code(ir.replace("@function", f"@{symbol}"), host_target())})[symbol]


def callback(function, count=0):
    """An address at which generated code can call a Python function of `count` words that returns an int."""
    _callbacks.append(ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * count)(function))
    address = ctypes.cast(_callbacks[-1], ctypes.c_void_p).value
    convention = "win64cc" if sys.platform == "win32" and host_target().architecture == X86_64 else ""
    words = ", ".join(f"i64 %word{i}" for i in range(count))
    return address_of_ir(f"""define i32 @function({words}) nounwind {{
        %result = call {convention} i32 inttoptr (i64 {address} to ptr)({words})
        ret i32 %result }}""")
