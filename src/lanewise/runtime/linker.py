"""Object code to addresses that can be called. Code is never unloaded: a worker may be spinning in it.

LLVM's JIT can link anything, but its first use costs more time and memory than a small model does. The
objects of x86-64 Linux need only one kind of relocation, so those are linked here.
"""

import ctypes
import mmap
import os
import platform
import struct
import sys
from collections.abc import Mapping
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from lanewise.codegen.llvm import new_machine
from lanewise.errors import LanewiseError
from lanewise.forking import llvm_lock
from lanewise.targets import Target

_HEADER = struct.Struct("<40xQ12xH")  # where the sections are, and how many
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")  # kind, flags, place, size, link, subject, alignment
_SYMBOL = struct.Struct("<IBxHQ8x")  # name, binding and kind, section, offset
_RELOCATION = struct.Struct("<QIIq")  # offset, kind, symbol, addend
_SYMBOLS, _RELOCATIONS, _WRITTEN, _LOADED, _GLOBAL_FUNCTION, _PC_RELATIVE = 2, 4, 1, 2, 0x12, (2, 4)
_LINE = 64


def link(objects: Mapping[str, bytes], target: Target) -> dict[str, int]:
    """Each object defines the function that it is listed under, and needs nothing else."""
    if sys.platform == "linux" and platform.machine() == "x86_64":
        image = bytearray()
        offsets = {symbol: _append(image, code) for symbol, code in objects.items()}
        if all(offsets.values()):
            base = _executable(bytes(image))
            return {symbol: base + offset for symbol, offset in offsets.items()}
    return link_by_llvm(objects, target)


def _append(image: bytearray, code: bytes) -> int:
    """The function's offset in the image, or zero if the object needs more than is done here."""
    first, count = _HEADER.unpack_from(code)
    sections = list(_SECTION.iter_unpack(code[first : first + count * _SECTION.size]))
    places, symbols = {}, []
    for number, (kind, flags, start, size, _, _, alignment) in enumerate(sections):
        if flags & _WRITTEN:
            return 0
        if flags & _LOADED:
            unit = max(alignment, _LINE)
            image += bytes(unit - len(image) % unit)
            places[number] = len(image)
            image += code[start : start + size]
        elif kind == _SYMBOLS:
            symbols = list(_SYMBOL.iter_unpack(code[start : start + size]))
    for kind, _, start, size, _, subject, _ in sections:
        relocations = code[start : start + size] if kind == _RELOCATIONS and subject in places else b""
        for offset, how, symbol, addend in _RELOCATION.iter_unpack(relocations):
            _, _, home, value = symbols[symbol]
            if how not in _PC_RELATIVE or home not in places:
                return 0
            place = places[subject] + offset
            struct.pack_into("<i", image, place, places[home] + value + addend - place)
    functions = [places[home] + value for _, what, home, value in symbols if what == _GLOBAL_FUNCTION]
    return int(functions[0]) if len(functions) == 1 else 0


def _executable(image: bytes) -> int:
    """Python's own mappings go at exit, before daemon threads do. These are never writable and executable."""
    libc, word = ctypes.CDLL(None, use_errno=True), ctypes.c_ssize_t
    libc.mmap.restype, size = word, word(len(image))
    private = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    if (base := libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, private, -1, word(0))) != -1:
        ctypes.memmove(base, image, len(image))
        if libc.mprotect(word(base), size, mmap.PROT_READ | mmap.PROT_EXEC) == 0:
            return int(base)
    raise LanewiseError(f"the system gives no memory for generated code: {os.strerror(ctypes.get_errno())}")


@cache
def _engine(target: Target) -> Any:
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise LanewiseError(f"the system gives no memory for generated code: {error}") from None
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), new_machine(target))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # the code must outlive this module too
    return engine


def link_by_llvm(objects: Mapping[str, bytes], target: Target) -> dict[str, int]:
    with llvm_lock:
        engine = _engine(target)
        for code in objects.values():
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        addresses = {symbol: engine.get_function_address(symbol) for symbol in objects}
    if not all(addresses.values()):
        raise LanewiseError(f"the code for {min(addresses, key=addresses.__getitem__)} could not be loaded")
    return addresses
