"""Makes a WebAssembly module of LLVM's object, with no linker.

For all that it defines, LLVM has already written a usable value at each relocation: data lies from address
0, and the table of functions starts at 1. The object imports its memory, its stack pointer and that table.
Each is number 0 of its kind, and stays so if the module defines it instead.
"""

import io
import struct
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from lanewise.codegen.values import LOWEST_WASM_ADDRESS
from lanewise.errors import UnsupportedError
from lanewise.exporting.web.memory import EDITION_SECTION, MOST_PAGES

_UNUSED = "lanewise.unused"
# IR that must be linked first, since data lies in that order.
UNUSED_MEMORY = f"@{_UNUSED} = constant [{LOWEST_WASM_ADDRESS} x i8] zeroinitializer"

_HEADER_BYTES = 8
_SYMBOL_TABLE, _UNDEFINED = 8, 16  # in the "linking" section: a subsection, and a flag of a symbol
_DATA_SYMBOL, _MEMORY_ADDRESS = 1, 5  # a kind of symbol, and of relocation
_FUNCTION, _TABLE, _MEMORY, _GLOBAL = range(4)  # kinds of import and export
_FUNCREF, _I32, _MUTABLE, _HAS_MAXIMUM, _I32_CONST, _END = 0x70, 0x7F, 1, 1, 0x41, 0x0B


class _WasmSection(IntEnum):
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


class _WasmSymbol(NamedTuple):
    name: str
    number: int | None  # of a function, or of the segment that data has to itself. None if that is undefined


class _WasmReader(io.BytesIO):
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
    def __init__(self, code: bytes, exports: Mapping[str, str]) -> None:
        """`exports` names the public functions, by symbol."""
        self.code, self._sections = code, dict[int, bytes]()
        custom: dict[bytes, _WasmReader] = {}
        for kind, body in _WasmReader(code[_HEADER_BYTES:]).sections():
            if kind == _WasmSection.CUSTOM:
                reader = _WasmReader(body)
                custom[reader.sized()] = reader
            else:
                self._sections[kind] = body
        custom[b"linking"].number()  # the version
        symbols = list(_symbols(_WasmReader(dict(custom[b"linking"].sections())[_SYMBOL_TABLE])))
        indices = {name: number for name, number in symbols if number is not None}
        if indices[_UNUSED] != 0:
            raise AssertionError("LLVM has laid out the data in another order")
        self._exports = {name: indices[symbol] for symbol, name in exports.items()}
        self._open = [
            (position, symbols[symbol].name, addend)
            for position, symbol, addend in _data_addresses(custom.get(b"reloc.DATA", _WasmReader(bytes(2))))
            if symbols[symbol].number is None
        ]
        self._table_size = _table_size(_WasmReader(self._sections[_WasmSection.IMPORT]))
        self.data_end = max(
            [start + len(data) for start, data in _segments(self._sections[_WasmSection.DATA])]
        )

    def module(self, addresses: Mapping[str, int], edition: str) -> tuple[bytes, int]:
        """With the position of its memory's flags. `addresses` are of the data that the object lacks."""
        data = bytearray(self._sections[_WasmSection.DATA])
        for position, symbol, addend in self._open:
            struct.pack_into("<I", data, position, addresses[symbol] + addend)
        limits = bytes([_HAS_MAXIMUM]) + _number(1) + _number(MOST_PAGES)
        table_limits = bytes([_HAS_MAXIMUM]) + _number(self._table_size + 1) * 2
        functions = [
            _sized(name.encode()) + bytes([_FUNCTION]) + _number(index)
            for name, index in self._exports.items()
        ]
        # New memory is zero, and each thread's instance writes the data again, which must change nothing.
        segments = [
            bytes([0, _I32_CONST]) + _number(address) + bytes([_END]) + _sized(contents.rstrip(b"\0"))
            for address, contents in _segments(bytes(data))
        ]
        sections = self._sections | {
            _WasmSection.IMPORT: _vector(_sized(b"env") + _sized(b"memory") + bytes([_MEMORY]) + limits),
            _WasmSection.TABLE: _vector(bytes([_FUNCREF]) + table_limits),
            _WasmSection.GLOBAL: _vector(bytes([_I32, _MUTABLE, _I32_CONST, 0, _END])),
            _WasmSection.EXPORT: _vector(*functions, _sized(b"stack") + bytes([_GLOBAL, 0])),
            _WasmSection.DATA: _vector(*segments),
            _WasmSection.CUSTOM: _sized(EDITION_SECTION.encode()) + edition.encode(),
        }
        pieces = [
            self.code[:_HEADER_BYTES],
            *[bytes([kind]) + _sized(sections.get(kind, _vector())) for kind in _WasmSection],
        ]
        return b"".join(pieces), sum(map(len, pieces[: 1 + _WasmSection.IMPORT])) - len(limits)


def _symbols(reader: _WasmReader) -> Iterator[_WasmSymbol]:
    for _ in range(reader.number()):
        kind, is_defined = reader.number(), not reader.number() & _UNDEFINED
        if kind == _DATA_SYMBOL:
            name = reader.sized().decode()
            segment, _offset, _size = [reader.number() if is_defined else None for _ in range(3)]
            yield _WasmSymbol(name, segment)
        else:
            index = reader.number()
            yield _WasmSymbol(reader.sized().decode() if is_defined else "", index)


def _data_addresses(relocations: _WasmReader) -> Iterator[tuple[int, int, int]]:
    """Of each address of data that the data holds: its position in the section, its symbol and its addend."""
    relocations.number()  # the section
    for _ in range(relocations.number()):
        kind, position, symbol = [relocations.number() for _ in range(3)]
        if kind == _MEMORY_ADDRESS:
            yield position, symbol, relocations.number()


def _segments(section: bytes) -> Iterator[tuple[int, bytes]]:
    reader = _WasmReader(section)
    for _ in range(reader.number()):
        _flags, _opcode, address, _end = [reader.number() for _ in range(4)]
        yield address, reader.sized()


def _table_size(imports: _WasmReader) -> int:
    """LLVM imports a function for an operation that WebAssembly lacks, which nothing here could link."""
    size = 0
    for _ in range(imports.number()):
        _, name, kind = imports.sized(), imports.sized().decode(), imports.number()
        if kind == _FUNCTION:
            raise UnsupportedError(f"generated code would need a library for {name}")
        *_, last = [imports.number() for _ in range(3 if kind == _TABLE else 2)]
        size = last if kind == _TABLE else size
    return size
