"""Generated functions in this process. Each is compiled or read from the cache once, and never unloaded."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import cache as once
from pathlib import Path
from typing import Any, Protocol

import llvmlite
import llvmlite.binding as llvm

from lanewise.codegen import compiler
from lanewise.codegen.targets import Target
from lanewise.errors import LanewiseError
from lanewise.runtime import cache


class Generator(Protocol):
    """A frozen spec whose repr says everything that shapes its code."""

    def ir(self, target: Target, symbol: str) -> str: ...


# Wraps the functions that are about to be compiled, so that a front end can show progress.
compile_progress: ContextVar[Callable[[Sequence[Any]], Iterable[Any]]] = ContextVar("progress", default=iter)

_addresses: dict[tuple[Target, Generator], int] = {}
llvm_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in the middle of a call
    os.register_at_fork(
        before=llvm_lock.acquire, after_in_parent=llvm_lock.release, after_in_child=llvm_lock.release
    )


@once
def fingerprint() -> str:
    """Changes with anything, besides a spec and a target, that could change generated code or a plan."""
    digest = hashlib.sha256(
        f"{llvmlite.__version__} {llvm.llvm_version_info} {llvm.get_process_triple()}".encode()
    )
    package = Path(__file__).parents[1]
    for path in sorted(
        [*package.glob("codegen/*.py"), *package.glob("kernels/*.py"), package / "runtime/walker.py"]
    ):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def symbol_for(generator: Generator, target: Target) -> str:
    digest = hashlib.sha256(f"{fingerprint()} {target!r} {generator!r}".encode()).hexdigest()
    return f"{type(generator).__name__.lower()}_{digest[:32]}"


@once
def _engine(target: Target) -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), compiler.new_machine(target))


def addresses(generators: Sequence[Generator], target: Target) -> list[int]:
    found = [_addresses.get((target, generator), 0) for generator in generators]
    if all(found):
        return found
    with llvm_lock:
        missing = {symbol_for(g, target): g for g in generators if (target, g) not in _addresses}
        objects = {symbol: code for symbol in missing if (code := cache.read(symbol))}
        uncached = [symbol for symbol in missing if symbol not in objects]
        for symbol in compile_progress.get()(uncached) if uncached else ():
            objects[symbol] = compiler.object_code(missing[symbol].ir(target, symbol), target)
            cache.write(symbol, objects[symbol])
        engine = _engine(target)
        for code in objects.values():
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        for symbol, generator in missing.items():
            if not (address := engine.get_function_address(symbol)):
                raise LanewiseError(f"the code for {generator} could not be loaded")
            _addresses[target, generator] = address
    return [_addresses[target, generator] for generator in generators]
