"""Plans, their kernels, their weights and the C functions, linked into one object."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from lanewise.codegen import cpuid
from lanewise.codegen.linking import data_module, functions_module
from lanewise.codegen.llvm import linked_object
from lanewise.compiler.code import Generator
from lanewise.compiler.constants import PackedConstants
from lanewise.compiler.pipeline import plan_graph
from lanewise.compiler.programs import compile_plan
from lanewise.errors import UnsupportedError
from lanewise.executable.serialising import side_by_side
from lanewise.executable.table import ALIGNMENT
from lanewise.exporting import entries
from lanewise.exporting.interface import FUNCTIONS, CInterface
from lanewise.exporting.seals import BLANK_SEAL
from lanewise.forking import llvm_lock
from lanewise.graph.node import Array, Graph
from lanewise.targets import Target

_MOST_WEIGHT_BYTES = 1 << 30  # linkers reach two gigabytes, and the rest of the program needs room


def model_object(interface: CInterface, graph: Graph) -> tuple[bytes, int]:
    """The object, and the size of its workspace. It has a plan for one thread and a plan for all."""
    target = interface.target
    _require_addressable(target, *[tensor.bytes for tensor in (*interface.inputs, *interface.outputs)])
    constants = PackedConstants()
    plans = [_linked(graph, target, threads, constants) for threads in dict.fromkeys([1, interface.threads])]
    workspace_bytes = max(linked.workspace_bytes(interface) for linked in plans)
    _require_addressable(target, workspace_bytes)
    modules = [
        *_data_modules(plans, target),
        *_code_modules(plans),
        *cpuid.check_modules(entries.CPU_IS_ABLE, target, interface.os),
        entries.run_module(interface, plans[0]),
        entries.prepare_module(interface, plans[-1]),
        entries.work_module(interface, plans[-1]),
    ]
    public = [f"{interface.name}_{function}" for function in FUNCTIONS]
    with llvm_lock:
        triple = target.architecture.triples[interface.os]
        return linked_object(modules, public, target, triple), workspace_bytes


def words(numbers: Array | Sequence[int], target: Target) -> bytes:
    """As the target's own integers."""
    array = np.asarray(numbers, np.int64)
    _require_addressable(target, int(np.maximum(array, ~array).max(initial=0)))  # -2**31 fits
    return array.astype(f"<i{target.architecture.word_bits // 8}").tobytes()


def _require_addressable(target: Target, *sizes: int) -> None:
    bits = target.architecture.word_bits
    if max(sizes) >= 1 << bits - 1:
        raise UnsupportedError(
            f"the model needs an array of {max(sizes)} bytes, too large for the {bits} bits of {target.name}"
        )


def _linked(graph: Graph, target: Target, threads: int, constants: PackedConstants) -> entries.Linked:
    plan = plan_graph(graph, target, threads)
    if (size := sum(buffer.size for buffer in plan.constants)) > _MOST_WEIGHT_BYTES:
        raise UnsupportedError(f"the weights take {size} bytes; an object holds {_MOST_WEIGHT_BYTES}")
    symbols = [f"lanewise.{part}.{threads}" for part in ("table", "kernels", "offsets")]
    return entries.Linked(compile_plan(plan, constants, ir_modules), *symbols)


def ir_modules(generators: Mapping[str, Generator], target: Target) -> dict[str, bytes]:
    return {symbol: generator.ir(target, symbol).encode() for symbol, generator in generators.items()}


def _code_modules(plans: Sequence[entries.Linked]) -> Iterator[str]:
    modules = {symbol: ir for linked in plans for symbol, ir in linked.plan.code.items()}
    yield from map(bytes.decode, modules.values())
    for linked in plans:
        yield functions_module(linked.kernels, linked.plan.kernels)


def _data_modules(plans: Sequence[entries.Linked], target: Target) -> Iterator[str]:
    """Equal constants are stored once, in the order of their first use, which prefetching expects."""
    distinct = dict.fromkeys(array.tobytes() for linked in plans for array in linked.plan.constants)
    pieces, starts = side_by_side(distinct)
    start_of = dict(zip(distinct, starts, strict=True))
    for linked in plans:
        offsets = [start_of[array.tobytes()] for array in linked.plan.constants]
        yield data_module(linked.table, words(linked.plan.table, target), ALIGNMENT)
        yield data_module(linked.offsets, words(offsets, target), ALIGNMENT)
    yield data_module(entries.WEIGHTS, b"".join([*pieces, BLANK_SEAL]), ALIGNMENT)
