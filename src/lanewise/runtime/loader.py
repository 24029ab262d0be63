"""Links ELF objects into this process, on every system, so that running needs no LLVM.

Code is never unloaded, because a worker may be spinning in it.
"""

import ctypes
import mmap
import os
import struct
import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from lanewise.errors import LanewiseError
from lanewise.executable.elf import LOADED, WRITTEN, ElfObject
from lanewise.executable.table import ALIGNMENT

# A function in Windows's convention that calls one in System V's, with seven integer arguments. Those that
# the caller did not pass are whatever its registers and stack hold. The callee's address goes in the middle.
_ADAPTER_START = bytes.fromhex(
    "57 56 4881ecb8000000"  # push rdi; push rsi; sub rsp, 184
    "0f29742410 0f297c2420 440f29442430 440f294c2440 440f29542450"  # save xmm6 to xmm10, from rsp + 16
    "440f295c2460 440f29642470 440f29ac2480000000 440f29b42490000000 440f29bc24a0000000"  # xmm11 to xmm15
    "4889cf 4889d6 4c89c2 4c89c9"  # mov rdi, rcx; mov rsi, rdx; mov rdx, r8; mov rcx, r9
    "4c8b8424f0000000 4c8b8c24f8000000"  # mov r8, [rsp + 240]; mov r9, [rsp + 248]
    "488b842400010000 48890424"  # mov rax, [rsp + 256]; mov [rsp], rax
    "48b8"  # mov rax, the address
)
_ADAPTER_END = bytes.fromhex(
    "ffd0"  # call rax
    "0f28742410 0f287c2420 440f28442430 440f284c2440 440f28542450"  # restore xmm6 to xmm10
    "440f285c2460 440f28642470 440f28ac2480000000 440f28b42490000000 440f28bc24a0000000"  # xmm11 to xmm15
    "4881c4b8000000 5e 5f c3"  # add rsp, 184; pop rsi; pop rdi; ret
)
# The interpreter's build decides, not the machine: Windows on ARM also runs an x86 Python.
_NEEDS_ADAPTER = sys.platform == "win32" and "AMD64" in sys.version.upper()

# Kinds of relocation.
_PC_RELATIVE = (2, 4, 261)  # R_X86_64_PC32, R_X86_64_PLT32, R_AARCH64_PREL32
_PAGE = 275  # R_AARCH64_ADR_PREL_PG_HI21
_WITHIN_PAGE = {277: 1, 278: 1, 284: 2, 285: 4, 286: 8, 299: 16}  # R_AARCH64_*_ABS_LO12_NC, and their units

_addresses: dict[str, int] = {}


def load_code(objects: Mapping[str, bytes]) -> dict[str, int]:
    """The address of each function, given the object that defines it. A symbol is loaded only once."""
    if missing := [symbol for symbol in objects if symbol not in _addresses]:
        image = bytearray()
        offsets = {symbol: _append(image, ElfObject(objects[symbol]), symbol) for symbol in missing}
        base = executable_copy(bytes(image))
        for symbol, offset in offsets.items():
            _addresses.setdefault(symbol, base + offset)
    return {symbol: _addresses[symbol] for symbol in objects}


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


def native_function(address: int, restype: Any = None, *argtypes: Any) -> Callable[..., Any]:
    """Generated code as a function that releases the GIL. It may take up to seven integers or pointers."""
    return ctypes.CFUNCTYPE(restype, *argtypes)(_adapter(address) if _NEEDS_ADAPTER else address)


@cache
def _adapter(address: int) -> int:
    return executable_copy(_ADAPTER_START + int(address).to_bytes(8, "little") + _ADAPTER_END)


def executable_copy(code: bytes) -> int:
    """The address of new pages that hold the code. They are never writable and executable at once.

    Python's own mappings will not do: they are unmapped at exit, before daemon threads stop.
    """
    pointer, size = ctypes.c_void_p, ctypes.c_size_t(len(code))
    if sys.platform == "win32":
        system = ctypes.WinDLL("kernel32", use_last_error=True)
        system.VirtualAlloc.restype = pointer
        reserve_and_commit, read_write, read_execute = 0x3000, 0x04, 0x20
        if base := system.VirtualAlloc(None, size, reserve_and_commit, read_write):
            ctypes.memmove(base, code, len(code))
            if system.VirtualProtect(pointer(base), size, read_execute, ctypes.byref(ctypes.c_uint32())):
                system.FlushInstructionCache(pointer(-1), pointer(base), size)  # -1 is this process
                return int(base)
        reason = ctypes.FormatError(ctypes.get_last_error())
    else:
        system = ctypes.CDLL(None, use_errno=True)
        system.mmap.restype = ctypes.c_ssize_t
        private = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        base = system.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, private, -1, ctypes.c_ssize_t(0))
        if base != -1:
            ctypes.memmove(base, code, len(code))
            if system.mprotect(pointer(base), size, mmap.PROT_READ | mmap.PROT_EXEC) == 0:
                if sys.platform == "darwin":  # Linux does this when a page first becomes executable
                    system.sys_icache_invalidate(pointer(base), size)
                return int(base)
        reason = os.strerror(ctypes.get_errno())
    raise LanewiseError(f"the system gives no memory for generated code: {reason}")
