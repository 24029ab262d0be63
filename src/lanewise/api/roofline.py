"""What one core of this machine can do at best, measured."""

import ctypes
import timeit
from functools import cache

import numpy as np

from lanewise.compiler import code
from lanewise.kernels.peak import SUMS, MultiplyAdds
from lanewise.runtime.memory import address_of
from lanewise.targets import Target

_LARGEST_COPY = 1 << 27  # past every cache


@cache
def peak_flops(target: Target) -> float:
    loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_ssize_t)(
        *code.addresses([MultiplyAdds()], target)
    )
    zeros, passes = np.zeros((1 + SUMS) * target.lanes, np.float32), 200_000
    seconds = min(timeit.repeat(lambda: loop(address_of(zeros), passes), number=1, repeat=30))
    return 2 * SUMS * target.lanes * passes / seconds


def peak_bandwidth(size: int) -> float:
    """Bytes read and written per second by a plain copy that touches about `size` bytes."""
    return _copy_rate(min(1 << max(size.bit_length() - 1, 17), _LARGEST_COPY))


@cache
def _copy_rate(size: int) -> float:
    source, target = np.ones((2, size // 2), np.uint8)
    return size / min(timeit.repeat(lambda: np.copyto(target, source), number=1, repeat=9))
