"""LLVM IR to object code. No optimisation pass runs: LLVM only selects instructions and registers."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from lanewise.codegen.elf import require_self_contained
from lanewise.targets import Target


@cache
def _initialise(foreign: bool) -> None:
    """The other processors' back ends would add ten megabytes to a process that has no use for them."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if foreign:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()


def new_machine(target: Target, triple: str | None = None) -> Any:
    """`triple` names another system to compile for."""
    _initialise(foreign=triple is not None)
    features = ",".join(f"+{feature}" for feature in target.features)
    return llvm.Target.from_triple(triple or llvm.get_process_triple()).create_target_machine(
        target.cpu, features, opt=2, reloc="pic", codemodel="small", jit=triple is None
    )


_shared_machine = cache(new_machine)


@contextmanager
def _module(machine: Any, ir: str, others: Iterable[str] = ()) -> Iterator[Any]:
    # A context keeps every type and constant that it has seen, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(ir, context) as module:
        for other in others:
            module.link_in(llvm.parse_assembly(other, context))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()  # the back end would abort the process
        yield module


def object_code(ir: str, target: Target, triple: str | None = None) -> bytes:
    machine = _shared_machine(target, triple)
    with _module(machine, ir) as module:
        return require_self_contained(machine.emit_object(module))


def linked_object(modules: Iterable[str], public: Collection[str], target: Target, triple: str) -> bytes:
    """Only the `public` symbols can be seen from outside, so that several such objects link together."""
    machine = _shared_machine(target, triple)
    with _module(machine, "", modules) as module:
        for symbol in (*module.functions, *module.global_variables):
            if not symbol.is_declaration and symbol.name not in public:
                symbol.linkage = "internal"
        return require_self_contained(machine.emit_object(module))


def assembly(ir: str, target: Target, triple: str | None = None) -> str:
    """With LLVM's comments, which mark loops and spills."""
    machine = _shared_machine(target, triple)
    machine.set_asm_verbosity(True)
    with _module(machine, ir) as module:
        return str(machine.emit_assembly(module))
