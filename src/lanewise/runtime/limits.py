"""What one core of this machine can do at best, measured."""

import ctypes
import timeit
from dataclasses import dataclass
from functools import cache

import numpy as np

from lanewise.codegen.vectors import VectorBuilder
from lanewise.runtime import code
from lanewise.runtime.memory import address_of
from lanewise.targets import Target

_SUMS = 12
_LARGEST_COPY = 1 << 27  # past every cache


@dataclass(frozen=True)
class MultiplyAdds:
    """Independent multiply-adds in registers, and nothing else."""

    def ir(self, target: Target, symbol: str) -> str:
        k = VectorBuilder(target)
        memory, passes = k.pointer_parameter("float"), k.integer_parameter()
        factor, *sums = (k.load(memory + i * k.lanes) for i in range(1 + _SUMS))
        for _ in k.range(0, passes, carry=sums):
            sums[:] = [total.multiply_add(factor, total) for total in sums]
        for i, total in enumerate(sums):
            k.store(total, memory + i * k.lanes)
        return k.finish(symbol)


@cache
def peak_flops(target: Target) -> float:
    loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_ssize_t)(
        *code.addresses([MultiplyAdds()], target)
    )
    zeros, passes = np.zeros((1 + _SUMS) * target.lanes, np.float32), 200_000
    seconds = min(timeit.repeat(lambda: loop(address_of(zeros), passes), number=1, repeat=30))
    return 2 * _SUMS * target.lanes * passes / seconds


def peak_bandwidth(size: int) -> float:
    """Bytes read and written per second by a plain copy that touches about `size` bytes."""
    return _copy_rate(min(1 << max(size.bit_length() - 1, 17), _LARGEST_COPY))


@cache
def _copy_rate(size: int) -> float:
    source, target = np.ones((2, size // 2), np.uint8)
    return size / min(timeit.repeat(lambda: np.copyto(target, source), number=1, repeat=9))
