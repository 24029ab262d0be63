"""LLVM IR to object code. No optimisation pass runs: LLVM only selects instructions and registers."""

from functools import cache
from typing import Any

import llvmlite.binding as llvm

from lanewise.codegen.targets import Target


@cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def new_machine(target: Target, triple: str | None = None) -> Any:
    """`triple` names another system to compile for."""
    _initialise()
    features = ",".join(f"+{feature}" for feature in target.features)
    return llvm.Target.from_triple(triple or llvm.get_process_triple()).create_target_machine(
        target.cpu, features, opt=2, reloc="pic", codemodel="small", jit=triple is None
    )


_shared_machine = cache(new_machine)


def _emit(ir: str, target: Target, triple: str | None, method: str) -> Any:
    machine = _shared_machine(target, triple)
    # A context keeps every type and constant that it has seen, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(ir, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()  # the back end would abort the process
        return getattr(machine, method)(module)


def object_code(ir: str, target: Target, triple: str | None = None) -> bytes:
    return bytes(_emit(ir, target, triple, "emit_object"))


def assembly(ir: str, target: Target, triple: str | None = None) -> str:
    return str(_emit(ir, target, triple, "emit_assembly"))
