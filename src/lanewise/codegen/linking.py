"""Modules that refer to each other by name: data, and functions that a C program can call on any CPU."""

from collections.abc import Collection, Sequence

from lanewise.codegen.system import SystemBuilder
from lanewise.codegen.values import Flag, Index, Pointer, Scalar, Value
from lanewise.targets import X86_64, Target

INT = "i32"  # C's, on every target
_PIECE = 32  # bytes that a copy moves at once


def data_module(symbol: str, contents: bytes, alignment: int, section: str = "") -> str:
    escaped = "\\" + contents.hex("\\") if contents else ""
    place = section and f'section "{section}", '
    return f'@{symbol} = constant [{len(contents)} x i8] c"{escaped}", {place}align {alignment}'


def addresses_module(
    symbol: str, addresses: Sequence[tuple[str | None, int]], functions: Collection[str]
) -> str:
    """An array of addresses: each a symbol and an offset in bytes, or with None a plain number."""
    listed = ", ".join(
        f"ptr getelementptr (i8, ptr {f'@{base}' if base else 'null'}, i64 {offset})"
        for base, offset in addresses
    )
    declarations = [
        f"declare void @{name}()" if name in functions else f"@{name} = external global i8"
        for name in dict.fromkeys(filter(None, [base for base, _ in addresses]))
    ]
    return "\n".join([*declarations, f"@{symbol} = constant [{len(addresses)} x ptr] [{listed}]"])


class EntryBuilder(SystemBuilder):
    """Writes a function that returns an int, with only the instructions that its whole architecture has."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._externals: dict[str, None] = {}

    def data(self, symbol: str, element: str = "i8") -> Pointer:
        return self._external(symbol, element, f"@{symbol} = external global i8")

    def code(self, symbol: str, returns: str = "void") -> Pointer:
        return self._external(symbol, "i8", f"declare {returns} @{symbol}()")

    def _external(self, symbol: str, element: str, declaration: str) -> Pointer:
        self._externals[declaration] = None
        return Pointer(Value(self.function, "ptr", f"@{symbol}"), element)

    def status_of(self, symbol: str) -> Scalar:
        """Calls a function that this class wrote, and that has no parameters."""
        self._externals[f"declare {INT} @{symbol}()"] = None
        return Scalar(self.function, INT, self.function.result(f"call {INT} @{symbol}()"))

    def put(self, place: Pointer, value: Index | Pointer) -> None:
        """A word or an address, in memory that only this thread changes."""
        if isinstance(value, Pointer):
            self.store_pointer(value, place)
        else:
            self.store_own(self.scalar(value), place)

    def follow(self, place: Pointer, element: str | None = None) -> Pointer:
        return self.load_pointer(place, element or self.word)

    def copy_words(self, output: Pointer, source: Pointer, count: Index) -> None:
        for i in self.range(0, count):
            self.put(output + i, self.load_own(source + i))

    def copy_bytes(self, output: Pointer, source: Pointer, count: Scalar) -> None:
        whole = count & -_PIECE
        for start, end, size in ((self.scalar(0), whole, _PIECE), (whole, count, 1)):
            for i in self.range(start, end, size):
                self.copy_piece(output + i, source + i, size)

    def null(self) -> Pointer:
        return Pointer(Value(self.function, "ptr", "null"), "i8")

    def number(self, pointer: Pointer) -> Scalar:
        ref = self.function.pure(f"ptrtoint {pointer.address()} to {self.word}")
        return Scalar(self.function, self.word, ref)

    def is_aligned(self, pointer: Pointer, alignment: int) -> Flag:
        """Null is not."""
        return self.is_set(pointer) & (self.number(pointer) & (alignment - 1)).equals(0)

    def status_from(self, code: Pointer, *arguments: Pointer) -> Scalar:
        """Calls such a function by its address."""
        listed = ", ".join([str(argument.address()) for argument in arguments])
        return Scalar(self.function, INT, self.function.result(f"call {INT} {code.address().ref}({listed})"))

    def require(self, flag: Flag, status: int) -> None:
        """Returns `status` unless the flag is true."""
        passed, failed = self.function.label(), self.function.label()
        self.function.effect(f"br {flag}, label %{passed}, label %{failed}")
        self.function.begin(failed)
        self.before_returning()
        self.function.effect(f"ret {INT} {int(status)}")
        self.function.begin(passed)

    def before_returning(self) -> None:
        """For a subclass that has something to do on every way out."""

    def finish(self, symbol: str, result: Scalar | None = None) -> str:
        self.before_returning()
        ir = super().finish(symbol, (self.scalar(0) if result is None else result).resized(INT))
        if self.target.architecture == X86_64:
            ir = ir.replace(" nounwind ", ' nounwind "target-cpu"="x86-64" "target-features"="+sse2" ')
        return "\n".join([*self._externals, ir])
