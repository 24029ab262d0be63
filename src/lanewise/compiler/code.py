"""Machine code for our own loader, alike on every system.

Each function is compiled, or read from the cache, once in a process.
"""

import hashlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import llvmlite
import numpy as np

from lanewise import cache
from lanewise.forking import imported, llvm_lock
from lanewise.targets import Target


class Generator(Protocol):
    """A frozen spec whose repr says everything that shapes its code."""

    @property
    def is_hot(self) -> bool:
        """Whether calls spend enough time in it to pay for LLVM's care."""

    def __hash__(self) -> int: ...

    def ir(self, target: Target, symbol: str) -> str: ...


# Wraps the functions that are about to be compiled, so that a front end can show progress.
compile_progress: ContextVar[Callable[[Sequence[Any]], Iterable[Any]]] = ContextVar("progress", default=iter)

_GENERATING = ("codegen", "driver", "executable", "graph", "kernels", "shapes", "targets")  # folders
_objects: dict[str, bytes] = {}


def _fingerprint() -> str:
    """Changes with anything, besides a spec and a target, that could change generated code."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {np.__version__}".encode())
    for path in cache.source_files():
        if path.startswith((*_GENERATING, sys.executable)):
            digest.update(Path(cache.PACKAGE, path).read_bytes())
    return digest.hexdigest()[:24]


_FINGERPRINT = _fingerprint()  # taken on import, because an upgrade may replace the files later


@lru_cache(4096)
def symbol_for(generator: Generator, target: Target) -> str:
    target = replace(target, precision="float32", cache_bytes=0)  # they shape plans, but no kernel
    digest = hashlib.sha256(f"{target!r} {generator!r}".encode()).hexdigest()
    return f"{type(generator).__name__.lower()}_{digest[:32]}"


def machine_code(generators: Mapping[str, Generator], target: Target) -> dict[str, bytes]:
    """An ELF object for each symbol. LLVM is imported only if one has to be compiled."""
    if missing := [symbol for symbol in generators if not _is_compiled(symbol)]:
        llvm = imported("lanewise.codegen.llvm")  # before taking the lock, in the order that a fork does
        for symbol in compile_progress.get()(missing):
            with llvm_lock:
                if not _is_compiled(symbol):  # by another thread or process, meanwhile
                    generator = generators[symbol]
                    _objects[symbol] = llvm.object_code(
                        generator.ir(target, symbol), target, None, generator.is_hot
                    )
                    cache.write(f"{symbol}_{_FINGERPRINT}", _objects[symbol])
    return {symbol: _objects[symbol] for symbol in generators}


def _is_compiled(symbol: str) -> bool:
    if symbol not in _objects and (code := cache.read(f"{symbol}_{_FINGERPRINT}")):
        _objects[symbol] = bytes(code)
    return symbol in _objects
