"""Generated functions in this process. Each is compiled or read from the cache once, and never unloaded."""

import hashlib
import sys
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from lanewise.codegen.llvm import object_code
from lanewise.executable import cache
from lanewise.forking import llvm_lock
from lanewise.runtime.linker import link
from lanewise.targets import Target


class Generator(Protocol):
    """A frozen spec whose repr says everything that shapes its code."""

    def ir(self, target: Target, symbol: str) -> str: ...


# Wraps the functions that are about to be compiled, so that a front end can show progress.
compile_progress: ContextVar[Callable[[Sequence[Any]], Iterable[Any]]] = ContextVar("progress", default=iter)

_addresses: dict[tuple[Target, Generator], int] = {}


def _digest_of_sources(*patterns: str) -> str:
    versions = llvmlite.__version__, llvm.llvm_version_info, llvm.get_process_triple(), np.__version__
    digest, package = hashlib.sha256(repr(versions).encode()), Path(__file__).parents[1]
    sources = sorted([str(path) for pattern in patterns for path in package.glob(pattern)])
    for path in sources or [sys.executable]:  # a frozen application has them inside
        with open(path, "rb") as file:
            digest.update(file.read())
    return digest.hexdigest()


# Taken on import, because an upgrade may replace the files under a running process.
PACKAGE_FINGERPRINT = _digest_of_sources("**/*.py")
_CODE_FINGERPRINT = _digest_of_sources(
    "codegen/*.py",
    "kernels/**/*.py",
    "graph/**/*.py",
    "executable/table.py",
    "targets.py",
)


def fingerprint() -> str:
    """Changes with anything, besides a spec and a target, that could change generated code."""
    return _CODE_FINGERPRINT


def symbol_for(generator: Generator, target: Target) -> str:
    digest = hashlib.sha256(f"{fingerprint()} {target!r} {generator!r}".encode()).hexdigest()
    return f"{type(generator).__name__.lower()}_{digest[:32]}"


def addresses(generators: Sequence[Generator], target: Target) -> list[int]:
    found = [_addresses.get((target, generator), 0) for generator in generators]
    if all(found):
        return found
    missing = {symbol_for(g, target): g for g, address in zip(generators, found, strict=True) if not address}
    objects = {symbol: bytes(code) for symbol in missing if (code := cache.read(symbol))}
    uncached = [symbol for symbol in missing if symbol not in objects]
    for symbol in compile_progress.get()(uncached) if uncached else ():
        with llvm_lock:  # another thread or process may have got there meanwhile
            if not (code := cache.read(symbol)):
                code = object_code(missing[symbol].ir(target, symbol), target)
                cache.write(symbol, code)
        objects[symbol] = bytes(code)
    for symbol, address in link(objects, target).items():
        _addresses.setdefault((target, missing[symbol]), address)
    return [_addresses[target, generator] for generator in generators]
