"""Checks that object code needs nothing from a library.

LLVM turns an operation that a processor lacks into a call. A JIT would bind that call to address zero
without a word, and an export would not link.
"""

import struct

from lanewise.errors import UnsupportedError

_SYMBOL_TABLE = 2
# By ELF class: where the sections are and how many; a section's type, place, size and strings; a symbol's
# name and section. Every target is little-endian.
_LAYOUTS = {
    b"\x7fELF\x01": ("<32xI12xH", "<4xI8xIII12x", "<I10xH"),
    b"\x7fELF\x02": ("<40xQ12xH", "<4xI16xQQI20x", "<I2xH16x"),
}


def require_self_contained(code: bytes) -> bytes:
    """Returns the object. One in another format than ELF passes unread."""
    if code[:5] not in _LAYOUTS:
        return code
    header, section, symbol = map(struct.Struct, _LAYOUTS[code[:5]])
    first, count = header.unpack_from(code)
    sections = list(section.iter_unpack(code[first : first + count * section.size]))
    undefined = []
    for kind, start, size, strings in sections:
        for name, home in symbol.iter_unpack(code[start : start + size]) if kind == _SYMBOL_TABLE else ():
            if name and not home:
                place = sections[strings][1] + name
                undefined.append(code[place : code.index(0, place)].decode())
    if undefined:
        raise UnsupportedError(f"generated code would need a library for {', '.join(undefined)}")
    return code
