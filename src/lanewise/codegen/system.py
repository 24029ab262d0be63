"""What the thread pool needs of a processor: memory of its own, atomics and spinning."""

from lanewise.codegen.builder import Builder
from lanewise.codegen.values import Flag, Pointer, Scalar, Value


class SystemBuilder(Builder):
    @staticmethod
    def _aligned(pointer: Pointer) -> str:
        return f"align {int(pointer.element[1:]) // 8}"

    def local(self, element: str, count: int) -> Pointer:
        """Memory on the stack. Must be asked for before any branch."""
        ref = self.function.result(f"alloca {element}, i32 {count}")
        return Pointer(Value(self.function, "ptr", ref), element)

    def load_own(self, pointer: Pointer) -> Scalar:
        """From memory that only this thread changes."""
        text = f"load {pointer.element}, {pointer.address()}"
        return Scalar(self.function, pointer.element, self.function.result(text))

    def store_own(self, value: Scalar, pointer: Pointer) -> None:
        self.function.effect(f"store {value}, {pointer.address()}")

    def copy_piece(self, output: Pointer, source: Pointer, size: int) -> None:
        """Loads `size` bytes and then stores them, so the two places may overlap."""
        loaded = self.function.result(f"load <{size} x i8>, {source.address()}, align 1")
        self.function.effect(f"store <{size} x i8> {loaded}, {output.address()}, align 1")

    def load_acquire(self, pointer: Pointer) -> Scalar:
        text = f"load atomic {pointer.element}, {pointer.address()} acquire, {self._aligned(pointer)}"
        return Scalar(self.function, pointer.element, self.function.result(text))

    def store_release(self, value: Scalar, pointer: Pointer) -> None:
        self.function.effect(f"store atomic {value}, {pointer.address()} release, {self._aligned(pointer)}")

    def store_pointer(self, value: Pointer, pointer: Pointer) -> None:
        self.function.effect(f"store {value.address()}, {pointer.address()}")

    def add_release(self, value: Scalar, pointer: Pointer) -> Scalar:
        """Returns what was there before."""
        return value.named(self.function.result(f"atomicrmw add {pointer.address()}, {value} release"))

    def exchange_if(self, pointer: Pointer, expected: Scalar, value: Scalar) -> Flag:
        pair = self.function.result(f"cmpxchg {pointer.address()}, {expected}, {value} acquire monotonic")
        return Flag(self.function, "i1", self.function.result(f"extractvalue {{{value.type}, i1}} {pair}, 1"))

    def bit(self, position: Scalar) -> Scalar:
        """In 64 bits."""
        return Scalar(self.function, "i64", self.function.pure(f"shl i64 1, {position.resized('i64').ref}"))

    def lowest_bit(self, bits: Scalar) -> Scalar:
        """The position of the first of 64 that is set, or 64."""
        call = self.function.intrinsic("i64", "llvm.cttz.i64", ("i64", bits.ref), ("i1", "0"))
        return bits.named(self.function.pure(call)).resized(self.word)

    def is_set(self, pointer: Pointer) -> Flag:
        return Flag(self.function, "i1", self.function.pure(f"icmp ne {pointer.address()}, null"))

    def spin_hint(self) -> None:
        if not (hint := self.target.architecture.spin_hint):
            return
        name, argument = hint
        arguments = [("i32", argument.removeprefix("i32 "))] if argument else []
        self.function.effect(self.function.intrinsic("void", name, *arguments))
