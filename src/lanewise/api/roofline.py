"""What one core of this machine can do at best, measured."""

import ctypes
import timeit
from functools import cache

import numpy as np

from lanewise.codegen.products import FLOAT32, WIDE, integer_products_of
from lanewise.compiler.code import machine_code, symbol_for
from lanewise.kernels.peak import SUMS, MultiplyAdds
from lanewise.runtime.loader import load_code
from lanewise.runtime.memory import address_of
from lanewise.targets import Target

_LARGEST_COPY = 1 << 27  # past every cache


@cache
def peak_flops(target: Target, arithmetic: str = "float32") -> float:
    products = (FLOAT32, WIDE, *integer_products_of(target))
    kernel = MultiplyAdds(next(product for product in products if product.arithmetic == arithmetic))
    symbol = symbol_for(kernel, target)
    address = load_code(machine_code({symbol: kernel}, target))[symbol]
    loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_ssize_t)(address)
    zeros, repeats = np.zeros((1 + SUMS) * target.lanes, np.float32), 200_000
    seconds = min(timeit.repeat(lambda: loop(address_of(zeros), repeats), number=1, repeat=30))
    return 2 * SUMS * target.lanes * kernel.product.depth * repeats / seconds


def peak_bandwidth(size: int) -> float:
    """Bytes read and written per second by a plain copy that touches about `size` bytes."""
    return _copy_rate(min(1 << max(size.bit_length() - 1, 17), _LARGEST_COPY))


@cache
def _copy_rate(size: int) -> float:
    source, copy = np.ones((2, size // 2), np.uint8)
    return size / min(timeit.repeat(lambda: np.copyto(copy, source), number=1, repeat=9))
