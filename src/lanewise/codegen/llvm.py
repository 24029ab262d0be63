"""LLVM IR to object code. No optimisation pass runs: LLVM only selects instructions and registers."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from lanewise.errors import UnsupportedError
from lanewise.executable.elf import ElfObject, is_elf
from lanewise.targets import AARCH64, WASM32, X86_64, Target


@cache
def _initialise(foreign: bool) -> None:
    """The other processors' back ends would add ten megabytes to a process that has no use for them."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if foreign:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()


def _is_foreign(target: Target) -> bool:
    return not llvm.get_process_triple().replace("arm64", "aarch64").startswith(target.architecture.name)


@cache
def _machine(target: Target, triple: str | None, is_hot: bool = True) -> Any:
    """`triple` names a system to export for. Our own loader takes Linux's code on every system."""
    _initialise(_is_foreign(target))
    features = [f"+{feature}" for feature in target.features]
    if "vpdpwssd" in target.products and target.architecture == X86_64:
        features.append("+fast-dpwssd")  # or LLVM splits it into a multiply and an add
    if target.architecture == AARCH64:
        features.append("+reserve-x18")  # Windows and macOS keep this register for themselves
    reloc = "static" if target.architecture == WASM32 else "pic"
    usual_triple, *_ = target.architecture.triples.values()
    return llvm.Target.from_triple(triple or usual_triple).create_target_machine(
        target.cpu, ",".join(features), opt=2 if is_hot else 0, reloc=reloc, codemodel="small"
    )


def _emit_object(machine: Any, module: Any) -> bytes:
    """LLVM turns an operation that a processor lacks into a library call, which nothing here could link."""
    code: bytes = machine.emit_object(module)
    undefined = ElfObject(code).undefined_names() if is_elf(code) else []
    if undefined:
        raise UnsupportedError(f"generated code would need a library for {', '.join(undefined)}")
    return code


@contextmanager
def _module(machine: Any, ir: str, others: Iterable[str] = ()) -> Iterator[Any]:
    # A context keeps every type and constant that it has seen, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(ir, context) as module:
        for other in others:
            module.link_in(llvm.parse_assembly(other, context))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()  # the back end would abort the process
        yield module


def object_code(ir: str, target: Target, triple: str | None = None, is_hot: bool = True) -> bytes:
    """Code that is not hot is compiled in a fifth of the time, and runs at half the speed."""
    machine = _machine(target, triple, is_hot)
    with _module(machine, ir) as module:
        return _emit_object(machine, module)


def linked_object(modules: Iterable[str], public: Collection[str], target: Target, triple: str) -> bytes:
    """Only the `public` symbols can be seen from outside, so that several such objects link together."""
    machine = _machine(target, triple)
    with _module(machine, "", modules) as module:
        for symbol in (*module.functions, *module.global_variables):
            if not symbol.is_declaration and symbol.name not in public:
                symbol.linkage = "internal"
        return _emit_object(machine, module)


def assembly(ir: str, target: Target, triple: str | None = None) -> str:
    """With LLVM's comments, which mark loops and spills."""
    machine = _machine(target, triple)
    machine.set_asm_verbosity(True)
    with _module(machine, ir) as module:
        return str(machine.emit_assembly(module))
