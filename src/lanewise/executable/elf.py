"""Reads the ELF objects that LLVM writes. Every target is little-endian."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

WRITTEN, LOADED = 1, 2  # flags of a section
_SYMBOL_TABLE, _RELOCATION_TABLE = 2, 4  # kinds of section


class Section(NamedTuple):
    kind: int
    flags: int
    start: int
    size: int
    link: int  # the section that holds a symbol table's names
    subject: int  # the section that a relocation table patches
    alignment: int


class Symbol(NamedTuple):
    name_offset: int
    section: int  # zero if the object does not define it
    offset: int = 0  # read only from 64-bit objects, as no others are loaded


class Relocation(NamedTuple):
    offset: int
    kind: int
    symbol: int
    addend: int


# By the file's first bytes: the formats of the header (where the sections are, and how many), of a
# Section and of a Symbol.
_FORMATS = {
    b"\x7fELF\x01": ("<32xI12xH", "<4xII4xIIIII4x", "<I10xH"),
    b"\x7fELF\x02": ("<40xQ12xH", "<4xIQ8xQQIIQ8x", "<I2xHQ8x"),
}


def is_elf(code: bytes) -> bool:
    return code[:5] in _FORMATS


class ElfObject:
    def __init__(self, code: bytes) -> None:
        self._code = code
        header, section, symbol = map(struct.Struct, _FORMATS[code[:5]])
        first, count = header.unpack_from(code)
        headers = code[first : first + count * section.size]
        self.sections = [Section(*fields) for fields in section.iter_unpack(headers)]
        (table,) = [section for section in self.sections if section.kind == _SYMBOL_TABLE]
        self.symbols = [Symbol(*fields) for fields in symbol.iter_unpack(self.contents(table))]
        self._names = self.contents(self.sections[table.link])

    def contents(self, section: Section) -> bytes:
        return self._code[section.start : section.start + section.size]

    def name(self, symbol: Symbol) -> str:
        return self._names[symbol.name_offset : self._names.index(0, symbol.name_offset)].decode()

    def undefined_names(self) -> list[str]:
        return [self.name(symbol) for symbol in self.symbols if symbol.name_offset and not symbol.section]

    def relocations(self, subject: int) -> Iterator[Relocation]:
        """Those that patch this section of a 64-bit object."""
        for section in self.sections:
            if section.kind == _RELOCATION_TABLE and section.subject == subject:
                yield from map(Relocation._make, struct.iter_unpack("<QIIq", self.contents(section)))
