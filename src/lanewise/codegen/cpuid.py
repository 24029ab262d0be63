"""Asking an x86 processor, from generated code, whether it can run a target."""

from lanewise.codegen.linking import INT, EntryBuilder, data_module
from lanewise.codegen.values import Flag, Scalar
from lanewise.targets import Target

# LLVM has no intrinsic for these instructions, and cannot assemble them on a host of another kind.
_ROUTINES = {
    # (leaf, int answers[3]): push rbx; mov eax, edi; xor ecx, ecx; cpuid; store eax, ebx, ecx; pop rbx; ret
    "lanewise.cpuid": "53 89f8 31c9 0fa2 8906 895e04 894e08 5b c3",
    # (int *answer): xor ecx, ecx; xgetbv; store eax; ret
    "lanewise.xgetbv": "31c9 0f01d0 8907 c3",
}
_EAX, _EBX, _ECX = range(3)
_EXTENDED = 0x8000_0000  # the leaves from here have a highest one of their own

# Each feature's bit, by leaf and register.
_FEATURES = {
    (1, _ECX): {"fma": 12, "movbe": 22, "xsave": 27, "avx": 28, "f16c": 29},
    (7, _EBX): {"bmi": 3, "avx2": 5, "bmi2": 8}
    | {"avx512f": 16, "avx512dq": 17, "avx512cd": 28, "avx512bw": 30, "avx512vl": 31},
    (_EXTENDED + 1, _ECX): {"lzcnt": 5},
}
_SAVES_YMM, _SAVES_ZMM = 0x06, 0xE6  # the registers that the operating system keeps across a switch


def check_modules(symbol: str, target: Target, os: str) -> list[str]:
    """A function that returns 1 if this processor and system can run the target, and otherwise 0.

    In a virtual machine each question costs tens of microseconds, so a yes is remembered.
    """
    k = EntryBuilder(target)
    needed = {*target.features, "xsave"} if "avx" in target.features else set()
    if not needed:
        return [k.finish(symbol, k.scalar(1))]
    answers, known = k.local(INT, 3), k.data("lanewise.cpu_is_able", k.word)
    k.require(k.load_acquire(known).equals(0), 1)

    def ask(leaf: int, register: int) -> Scalar:
        k.call(k.code("lanewise.cpuid"), leaf, answers)
        return k.load_acquire(answers + register).resized(k.word)

    def has(answer: Scalar, bits: int) -> Flag:
        return (answer & bits).equals(bits)

    for (leaf, register), bits in _FEATURES.items():
        k.require(ask(leaf & _EXTENDED, _EAX) >= leaf, 0)
        k.require(has(ask(leaf, register), sum(1 << bit for name, bit in bits.items() if name in needed)), 0)
    k.call(k.code("lanewise.xgetbv"), answers)
    # macOS begins to save the AVX-512 registers only when a thread first uses them.
    k.require(
        has(k.load_acquire(answers), _SAVES_ZMM if "avx512f" in needed and os != "macos" else _SAVES_YMM), 0
    )
    k.store_release(k.scalar(1), known)
    section = "__TEXT,__text,regular,pure_instructions" if os == "macos" else ".text"
    return [
        k.finish(symbol, k.scalar(1)),
        f"@lanewise.cpu_is_able = global {k.word} 0",
        *[data_module(name, bytes.fromhex(code), 16, section) for name, code in _ROUTINES.items()],
    ]
