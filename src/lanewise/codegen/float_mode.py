"""The processor's floating-point mode: how it rounds, and whether it treats denormal numbers as zero."""

from collections.abc import Iterator
from contextlib import contextmanager

from lanewise.codegen.system import SystemBuilder
from lanewise.codegen.values import Pointer, Scalar


class FloatMode:
    """A thread's control register. Must be made in the function's first block.

    `is_flushing` is a word of the thread's, which remembers what the register was last set to.
    """

    def __init__(self, k: SystemBuilder, is_flushing: Pointer) -> None:
        self.k, self._architecture = k, k.target.architecture
        self._in_memory = k.local("i32", 1)  # x86 reaches the register only through memory
        self._is_flushing = is_flushing

    def read(self) -> Scalar:
        k, function = self.k, self.k.function
        if self._architecture.float_mode != "mxcsr":
            return Scalar(function, k.word, function.result(function.intrinsic(k.word, self._on_arm("get"))))
        function.effect(function.intrinsic("void", "llvm.x86.sse.stmxcsr", ("ptr", self._in_memory.base.ref)))
        return k.load_own(self._in_memory)

    def write(self, mode: Scalar) -> None:
        function = self.k.function
        if self._architecture.float_mode != "mxcsr":
            return function.effect(function.intrinsic("void", self._on_arm("set"), (mode.type, mode.ref)))
        self.k.store_own(mode, self._in_memory)
        function.effect(function.intrinsic("void", "llvm.x86.sse.ldmxcsr", ("ptr", self._in_memory.base.ref)))

    def set_flushing(self, flushes: Scalar) -> None:
        """`flushes` is 0 or 1. A write can stall the processor, so the register is written only to change."""
        k = self.k
        if not self._architecture.float_mode:
            return
        with k.when(k.load_own(self._is_flushing).differs(flushes)):
            k.store_own(flushes, self._is_flushing)
            mode, bits = self.read(), self._architecture.flush_denormals
            self.write(k.select(flushes > 0, mode | bits, mode & ~bits))

    def _on_arm(self, verb: str) -> str:
        return f"llvm.{self._architecture.name.removesuffix('v7')}.{verb}.{self._architecture.float_mode}"


@contextmanager
def own_float_mode(k: SystemBuilder) -> Iterator[Pointer]:
    """Rounds to nearest and keeps denormals, whatever the caller had set. That is restored afterwards.

    Gives the word from which the functions that are called meanwhile make their `FloatMode`.
    """
    is_flushing = k.local(k.word, 1)
    k.store_own(k.scalar(0), is_flushing)
    mode, architecture = FloatMode(k, is_flushing), k.target.architecture
    if not architecture.float_mode:  # WebAssembly always computes in that way
        yield is_flushing
        return
    callers = mode.read()
    mode.write(callers & ~(architecture.rounding_mode | architecture.flush_denormals))
    yield is_flushing
    mode.write(callers)
