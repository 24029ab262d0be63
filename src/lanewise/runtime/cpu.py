"""Whether this processor can run a target."""

import ctypes
import sys
from functools import cache

from numpy._core._multiarray_umath import __cpu_features__ as numpy_features  # type: ignore[import-not-found]

from lanewise.executable.features import CPUID_CODE, EAX, EXTENDED, XGETBV_CODE, cpuid_masks, xgetbv_mask
from lanewise.runtime.loader import executable_copy
from lanewise.targets import AARCH64, TARGETS, X86_64, Target

# On ARM, NumPy has asked the system. On x86 its table lacks AVX-VNNI, so the processor is asked.
_NUMPY_NAMES = {"neon": "ASIMD", "dotprod": "ASIMDDP"}


def can_run(target: Target) -> bool:
    if target.architecture.word_bits != 8 * ctypes.sizeof(ctypes.c_void_p):
        return False
    if target.architecture == X86_64:
        return numpy_features["SSE2"] and _x86_has(target.features)
    if target.architecture == AARCH64:
        return all(numpy_features[_NUMPY_NAMES[feature]] for feature in target.features)
    return False


def has_spare_adders() -> bool:
    """Whether this is an x86 core with four units that add vectors. AMD's are, and alone have SSE4a."""
    return can_run(TARGETS["sse2"]) and _x86_has(("sse4a",))


def _x86_has(features: tuple[str, ...]) -> bool:
    masks = cpuid_masks(features)
    for word, mask in masks.items():
        if _ask(CPUID_CODE, word.leaf & EXTENDED, 0)[EAX] < word.leaf:
            return False
        if _ask(CPUID_CODE, word.leaf, word.subleaf)[word.register] & mask != mask:
            return False
    saved = xgetbv_mask(features, sys.platform == "darwin")
    return not masks or _ask(XGETBV_CODE, 0, 0)[EAX] & saved == saved


_loaded = cache(executable_copy)


@cache
def _ask(routine: bytes, eax: int, ecx: int) -> list[int]:
    registers = (ctypes.c_uint32 * 3)(eax, 0, ecx)
    ctypes.CFUNCTYPE(None)(_loaded(routine))(*[registers] * 4)
    return list(registers)
