"""Moving vectors between memory and registers. Whatever the element type in memory, lanes are float32."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lanewise.codegen.builder import Builder
from lanewise.codegen.values import Index, Pointer, Vector, splat_text
from lanewise.graph.sizes import round_up
from lanewise.targets import Target


class Element(NamedTuple):
    """A type in memory, and the instructions that turn it into a float and back."""

    type: str
    to_float: str = ""
    from_float: str = ""


ELEMENTS = {
    "float32": Element("float"),
    "bool": Element("i8", "uitofp"),
    "uint8": Element("i8", "uitofp", "trunc"),
    "int8": Element("i8", "sitofp", "trunc"),
    "uint16": Element("i16", "uitofp", "trunc"),
    "int16": Element("i16", "sitofp", "trunc"),
    "int32": Element("i32", "sitofp", "bitcast"),
    "int64": Element("i64", "sitofp", "sext"),
}
_LARGEST_INT32, _LARGEST_INT64 = 2.0**31 - 2**7, 2.0**63 - 2**39  # as float32


class VectorBuilder(Builder):
    """A `count` below the lane count touches only that many elements, and leaves other lanes undefined."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.lanes = target.lanes

    def splat(self, value: float) -> Vector:
        return Vector(self.function, f"<{self.lanes} x float>", splat_text(value))

    def load_run(self, pointer: Pointer, count: int, dtype: str) -> Vector:
        """As a vector of exactly `count` lanes."""
        element, floats = ELEMENTS[dtype], f"<{count} x float>"
        stored = f"<{count} x {element.type}>"
        ref = self.function.pure(f"load {stored}, {pointer.address()}, align {1 if element.to_float else 4}")
        if element.type == "i64" and self.word == "i32":  # converting all 64 bits would call a library
            ref, stored = self.function.pure(f"trunc {stored} {ref} to <{count} x i32>"), f"<{count} x i32>"
        if element.to_float:
            ref = self.function.pure(f"{element.to_float} {stored} {ref} to {floats}")
        return Vector(self.function, floats, ref)

    def load(self, pointer: Pointer, count: int | None = None, dtype: str = "float32") -> Vector:
        """A repeated load is written once, so a kernel must not read back what it stores."""
        return self.load_run(pointer, count or self.lanes, dtype).resized(self.lanes)

    def broadcast(self, pointer: Pointer, dtype: str = "float32") -> Vector:
        return self.load_run(pointer, 1, dtype).shuffle([0] * self.lanes)

    def broadcast_from_run(self, run: Pointer, position: int, length: int) -> Vector:
        """One of `length` adjacent floats, all of which will be broadcast in turn."""
        first = position - position % self.lanes
        if self.target.multiplies_by_lane and first + self.lanes <= length:
            return self.load(run + first).shuffle([position - first] * self.lanes)
        return self.broadcast(run + position)

    def gather(self, pointers: Sequence[Pointer], dtype: str = "float32") -> Vector:
        """One element from each address."""
        return self.join([self.load_run(pointer, 1, dtype) for pointer in pointers]).resized(self.lanes)

    def join(self, vectors: Sequence[Vector]) -> Vector:
        """Vectors of equal length, end to end."""
        if len(vectors) == 1:
            return vectors[0]
        half = 1 << (len(vectors) - 1).bit_length() - 1
        first, second = self.join(vectors[:half]), self.join(vectors[half:])
        return first.shuffle(range(first.lanes + second.lanes), second.resized(first.lanes))

    def store(
        self, value: Vector, pointer: Pointer, count: int | None = None, dtype: str = "float32"
    ) -> None:
        element, count = ELEMENTS[dtype], count or value.lanes
        stored = f"<{count} x {element.type}>"
        if dtype == "float32":
            self.function.effect(f"store {value.resized(count)}, {pointer.address()}, align 4")
            return
        if dtype == "bool":
            converted = f"zext {value.resized(count).compare('une', 0)} to {stored}"
        elif element.type == self.word == "i64":
            bounded = value.like(-(2.0**63)).at_least(value).at_most(_LARGEST_INT64).resized(count)
            converted = f"fptosi {bounded} to {stored}"
        else:
            # Out of range, and for NaN, the conversion would be undefined.
            bounded = value.like(-(2.0**31)).at_least(value).at_most(_LARGEST_INT32).resized(count)
            whole = self.function.pure(f"fptosi {bounded} to <{count} x i32>")
            converted = f"{element.from_float} <{count} x i32> {whole} to {stored}"
        self.function.effect(f"store {stored} {self.function.pure(converted)}, {pointer.address()}, align 1")

    def index_vector(self, index: Index) -> Vector:
        """A small non-negative integer in every lane."""
        number = self.function.pure(f"sitofp {self.scalar(index).resized('i32')} to float")
        ref = self.function.pure(f"insertelement <1 x float> poison, float {number}, i32 0")
        return Vector(self.function, "<1 x float>", ref).shuffle([0] * self.lanes)

    def local(self, count: int) -> Pointer:
        """Room for `count` floats on the stack. Like `filled`, only outside every loop and branch."""
        ref = self.function.result(f"alloca float, i32 {count}, align {4 * self.lanes}")
        return Pointer(self._parameters[0].named(ref), "float")

    def filled(self, value: float, count: int) -> Pointer:
        """Memory of this function's own that holds at least `count` copies of `value`."""
        length = round_up(count, self.lanes)
        pointer = self.local(length)
        for first in range(0, length, self.lanes):
            self.store(self.splat(value), pointer + first)
        return pointer

    def accumulate(self, total: Vector, value: Vector, weight: Vector) -> Vector:
        """total + value * weight, in the total's own register."""
        if self.target.fuses_multiply_add:
            return value.multiply_add(weight, total)
        product = value * weight
        total += product
        self.settle([total, product])
        return total

    def settle(self, values: Iterable[Vector]) -> None:
        """These are in registers here, and no instruction moves past this point. It costs none itself.

        Left alone, LLVM starts loads early and spills the sums of a full tile to make room for them.
        """
        for value in values:
            self.function.declare("void @llvm.fake.use(...)")
            self.function.effect(f"call void (...) @llvm.fake.use({value})")

    def prefetch(self, pointer: Pointer) -> None:
        """Into the second-level cache. Any address is safe."""
        arguments = [("ptr", pointer.address().ref), ("i32", "0"), ("i32", "2"), ("i32", "1")]
        self.function.effect(self.function.intrinsic("void", "llvm.prefetch.p0", *arguments))
