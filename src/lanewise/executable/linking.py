"""Links ELF objects into one image, on every system, so that running needs no LLVM."""

import struct
from collections.abc import Mapping

from lanewise.errors import LanewiseError
from lanewise.executable.elf import LOADED, WRITTEN, ElfObject
from lanewise.executable.table import ALIGNMENT

# Kinds of relocation.
_PC_RELATIVE = (2, 4, 261)  # R_X86_64_PC32, R_X86_64_PLT32, R_AARCH64_PREL32
_PAGE = 275  # R_AARCH64_ADR_PREL_PG_HI21
_WITHIN_PAGE = {277: 1, 278: 1, 284: 2, 285: 4, 286: 8, 299: 16}  # R_AARCH64_*_ABS_LO12_NC, and their units


def link(objects: Mapping[str, bytes]) -> tuple[bytes, dict[str, int]]:
    """An image that runs from the start of any page, and the offset in it of each object's function."""
    image = bytearray()
    offsets = {symbol: _append(image, ElfObject(code), symbol) for symbol, code in objects.items()}
    return bytes(image), offsets


def _append(image: bytearray, elf: ElfObject, function: str) -> int:
    """Adds the object's code and constants to the image, and returns the function's offset."""
    starts = {}
    for number, section in enumerate(elf.sections):
        if section.flags & WRITTEN:
            raise LanewiseError(f"cannot load {function}, which has writable data")
        if section.flags & LOADED:
            image += bytes(-len(image) % max(section.alignment, ALIGNMENT))
            starts[number] = len(image)
            image += elf.contents(section)
    for number, start in starts.items():
        for relocation in elf.relocations(number):
            symbol = elf.symbols[relocation.symbol]
            offset = starts[symbol.section] + symbol.offset
            _relocate(image, relocation.kind, start + relocation.offset, offset + relocation.addend)
    (entry,) = [symbol for symbol in elf.symbols if elf.name(symbol) == function]
    return starts[entry.section] + entry.offset


def _relocate(image: bytearray, kind: int, place: int, referent: int) -> None:
    """Offsets in the image serve as addresses, since it will start on a page."""
    (word,) = struct.unpack_from("<I", image, place)
    if kind in _PC_RELATIVE:
        word = (referent - place) & 0xFFFF_FFFF
    elif kind == _PAGE:
        pages = referent // 4096 - place // 4096
        word |= (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    elif kind in _WITHIN_PAGE:
        word |= (referent % 4096 // _WITHIN_PAGE[kind]) << 10
    else:
        raise LanewiseError(f"cannot load code that has a relocation of kind {kind}")
    struct.pack_into("<I", image, place, word)
