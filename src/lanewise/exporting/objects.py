"""Programs, their templates, their weights and the C functions, linked into one object."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lanewise.codegen import cpuid
from lanewise.codegen.linking import data_module, functions_module
from lanewise.codegen.llvm import linked_object
from lanewise.compiler.model import Compilation
from lanewise.errors import UnsupportedError
from lanewise.executable.serialising import side_by_side
from lanewise.executable.table import ALIGNMENT
from lanewise.exporting import entries
from lanewise.exporting.interface import FUNCTIONS, CInterface
from lanewise.exporting.linked import Linked
from lanewise.exporting.seals import BLANK_SEAL
from lanewise.forking import llvm_lock
from lanewise.graph.limits import Limits
from lanewise.graph.node import Array
from lanewise.targets import Target

_MOST_WEIGHT_BYTES = 1 << 30  # linkers reach two gigabytes, and the rest of the program needs room


def model_object(
    interface: CInterface, compilations: Sequence[Compilation], limits: Limits
) -> tuple[bytes, int]:
    """The object, and the size of its workspace. The compilations are for one thread and for all."""
    target = interface.target
    largest = (1 << target.architecture.word_bits - 1) - 1
    limits = replace(limits, nodes=min(limits.nodes, largest), memory_bytes=min(limits.memory_bytes, largest))
    programs = [Linked(x, interface, limits, f"lanewise.{number}") for number, x in enumerate(compilations)]
    workspace_bytes = max(linked.workspace_bytes for linked in programs)
    require_addressable(target, workspace_bytes)
    modules = [
        *_data_modules(programs, target),
        *_code_modules(programs),
        *cpuid.check_modules(entries.CPU_IS_ABLE, target, interface.os),
        entries.run_module(interface, programs[0]),
        entries.prepare_module(interface, programs[-1]),
        entries.work_module(interface, programs[-1]),
    ]
    public = [f"{interface.name}_{function}" for function in FUNCTIONS]
    with llvm_lock:
        triple = target.architecture.triples[interface.os]
        return linked_object(modules, public, target, triple), workspace_bytes


def words(numbers: Array | Sequence[int], target: Target) -> bytes:
    """As the target's own integers."""
    array = np.asarray(numbers, np.int64)
    require_addressable(target, int(np.maximum(array, ~array).max(initial=0)))  # -2**31 fits
    return array.astype(f"<i{target.architecture.word_bits // 8}").tobytes()


def require_addressable(target: Target, *sizes: int) -> None:
    bits = target.architecture.word_bits
    if max(sizes, default=0) >= 1 << bits - 1:
        raise UnsupportedError(
            f"the model needs an array of {max(sizes)} bytes, too large for the {bits} bits of {target.name}"
        )


def _code_modules(programs: Sequence[Linked]) -> Iterator[str]:
    codes = [linked.model.code for linked in programs]
    codes += [template.code for linked in programs for template in linked.model.templates]
    yield from {symbol: ir.decode() for code in codes for symbol, ir in code.items()}.values()
    for linked in programs:
        yield from [functions_module(entry.kernels, entry.template.kernels) for entry in linked.templates]


def _data_modules(programs: Sequence[Linked], target: Target) -> Iterator[str]:
    """Equal constants are stored once, in the order of their first use, which prefetching expects."""
    templates = [entry for linked in programs for entry in linked.templates]
    distinct = dict.fromkeys(array.tobytes() for entry in templates for array in entry.template.constants)
    if (size := sum(map(len, distinct))) > _MOST_WEIGHT_BYTES:
        raise UnsupportedError(f"the weights take {size} bytes; an object holds {_MOST_WEIGHT_BYTES}")
    pieces, starts = side_by_side(distinct)
    start_of = dict(zip(distinct, starts, strict=True))
    for linked in programs:
        yield data_module(linked.instructions, words(linked.assembly.words, target), ALIGNMENT)
        yield data_module(linked.shapes, words(linked.headers, target), ALIGNMENT)
    for entry in templates:
        offsets = [start_of[array.tobytes()] for array in entry.template.constants]
        yield data_module(entry.words, words(entry.template.words, target), ALIGNMENT)
        yield data_module(entry.offsets, words(offsets, target), ALIGNMENT)
    yield data_module(entries.WEIGHTS, b"".join([*pieces, BLANK_SEAL]), ALIGNMENT)
