"""Makes a WebAssembly module of LLVM's object, with no linker.

LLVM has already written a usable value at each relocation: data lies from address 0, and the table of
functions starts at 1. The object imports its memory, its stack pointer and that table. Each is number 0 of
its kind, and stays so if the module defines it instead.
"""

import io
from collections.abc import Iterator, Mapping
from enum import IntEnum

from lanewise.errors import UnsupportedError
from lanewise.exporting.web.memory import EDITION_SECTION, MOST_PAGES

_HEADER_BYTES = 8
_SYMBOL_TABLE, _UNDEFINED = 8, 16  # in the "linking" section: a subsection, and a flag of a symbol
_FUNCTION_SYMBOL, _DATA_SYMBOL = range(2)
_FUNCTION, _TABLE, _MEMORY, _GLOBAL = range(4)  # kinds of import and export
_FUNCREF, _I32, _MUTABLE, _HAS_MAXIMUM, _I32_CONST, _END = 0x70, 0x7F, 1, 1, 0x41, 0x0B


class _Section(IntEnum):
    """In the order that a module must have them."""

    TYPE = 1
    IMPORT = 2
    FUNCTION = 3
    TABLE = 4
    GLOBAL = 6
    EXPORT = 7
    ELEMENT = 9
    CODE = 10
    DATA = 11
    CUSTOM = 0


class _Reader(io.BytesIO):
    def number(self) -> int:
        """A LEB128 that is not negative."""
        (byte,) = self.read(1)
        return byte if byte < 128 else byte - 128 + 128 * self.number()

    def sized(self) -> bytes:
        return self.read(self.number())

    def sections(self) -> Iterator[tuple[int, bytes]]:
        while kind := self.read(1):
            yield kind[0], self.sized()


def _number(value: int) -> bytes:
    """Reads the same as a signed and as an unsigned LEB128."""
    return bytes([value]) if value < 64 else bytes([value % 128 + 128]) + _number(value // 128)


def _sized(contents: bytes) -> bytes:
    return _number(len(contents)) + contents


def _vector(*entries: bytes) -> bytes:
    return _number(len(entries)) + b"".join(entries)


class WasmObject:
    def __init__(self, code: bytes) -> None:
        self._header, self._sections = code[:_HEADER_BYTES], dict[int, bytes]()
        self._functions: dict[str, int] = {}
        self._segments: dict[str, int] = {}  # each symbol of data has one to itself
        for kind, body in _Reader(code[_HEADER_BYTES:]).sections():
            if kind != _Section.CUSTOM:
                self._sections[kind] = body
            elif (custom := _Reader(body)).sized() == b"linking":
                custom.number()  # the version
                self._read_symbols(_Reader(dict(custom.sections())[_SYMBOL_TABLE]))
        self._data = list(self._read_data(_Reader(self._sections[_Section.DATA])))
        self._table_size = self._read_imports(_Reader(self._sections[_Section.IMPORT]))

    def extent(self, symbol: str) -> range:
        """The addresses of its data."""
        address, contents = self._data[self._segments[symbol]]
        return range(address, address + len(contents))

    @property
    def data_end(self) -> int:
        return max([address + len(contents) for address, contents in self._data])

    def module(self, exports: Mapping[str, str], edition: str) -> tuple[bytes, int]:
        """With the position of its memory's flags. `exports` gives the symbol for each name of a function."""
        limits = bytes([_HAS_MAXIMUM]) + _number(1) + _number(MOST_PAGES)
        table_limits = bytes([_HAS_MAXIMUM]) + _number(self._table_size + 1) * 2
        functions = [
            _sized(name.encode()) + bytes([_FUNCTION]) + _number(self._functions[symbol])
            for name, symbol in exports.items()
        ]
        # New memory is zero, and each thread's instance writes the data again, which must change nothing.
        segments = [
            bytes([0, _I32_CONST]) + _number(address) + bytes([_END]) + _sized(contents.rstrip(b"\0"))
            for address, contents in self._data
        ]
        sections = self._sections | {
            _Section.IMPORT: _vector(_sized(b"env") + _sized(b"memory") + bytes([_MEMORY]) + limits),
            _Section.TABLE: _vector(bytes([_FUNCREF]) + table_limits),
            _Section.GLOBAL: _vector(bytes([_I32, _MUTABLE, _I32_CONST, 0, _END])),
            _Section.EXPORT: _vector(*functions, _sized(b"stack") + bytes([_GLOBAL, 0])),
            _Section.DATA: _vector(*segments),
            _Section.CUSTOM: _sized(EDITION_SECTION.encode()) + edition.encode(),
        }
        pieces = [self._header, *[bytes([kind]) + _sized(sections[kind]) for kind in _Section]]
        return b"".join(pieces), sum(map(len, pieces[: 1 + _Section.IMPORT])) - len(limits)

    def _read_symbols(self, reader: _Reader) -> None:
        for _ in range(reader.number()):
            kind, is_defined = reader.number(), not reader.number() & _UNDEFINED
            if kind == _DATA_SYMBOL:
                name = reader.sized().decode()
                if not is_defined:
                    raise AssertionError(f"nothing defines {name}")
                self._segments[name], _, _ = [reader.number() for _ in range(3)]
            else:
                index, name = reader.number(), reader.sized().decode() if is_defined else ""
                if kind == _FUNCTION_SYMBOL:
                    self._functions[name] = index

    @staticmethod
    def _read_data(reader: _Reader) -> Iterator[tuple[int, bytes]]:
        for _ in range(reader.number()):
            _flags, _opcode, address, _end = [reader.number() for _ in range(4)]
            yield address, reader.sized()

    @staticmethod
    def _read_imports(reader: _Reader) -> int:
        """Returns the size of the table. LLVM imports a function for an operation that WebAssembly lacks."""
        size = 0
        for _ in range(reader.number()):
            _, name, kind = reader.sized(), reader.sized().decode(), reader.number()
            if kind == _FUNCTION:
                raise UnsupportedError(f"generated code would need a library for {name}")
            *_, last = [reader.number() for _ in range(3 if kind == _TABLE else 2)]
            size = last if kind == _TABLE else size
        return size
