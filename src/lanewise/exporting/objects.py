"""Plans, their kernels, their weights and the C functions, linked into one object."""

from collections.abc import Iterator, Sequence

import numpy as np

from lanewise.codegen import cpuid
from lanewise.codegen.linking import data_module, functions_module
from lanewise.codegen.llvm import linked_object
from lanewise.compiler.pipeline import plan_graph
from lanewise.errors import UnsupportedError
from lanewise.executable.table import ALIGNMENT
from lanewise.exporting import entries
from lanewise.exporting.interface import FUNCTIONS, Interface
from lanewise.forking import llvm_lock
from lanewise.graph.node import Array, Graph
from lanewise.kernels.walker import Serve, Walk
from lanewise.scheduling.plan import Plan
from lanewise.targets import Target

_MOST_WEIGHT_BYTES = 1 << 30  # linkers reach two gigabytes, and the rest of the program needs room


def model_object(interface: Interface, graph: Graph) -> tuple[bytes, int]:
    """The object, and the size of its workspace. It has a plan for one thread and a plan for all."""
    target = interface.target
    _require_addressable(target, *[tensor.bytes for tensor in (*interface.inputs, *interface.outputs)])
    plans = [
        entries.Linked(
            plan_graph(graph, target, threads),
            *[f"lanewise.{part}.{threads}" for part in ("table", "kernels", "offsets")],
        )
        for threads in dict.fromkeys([1, interface.threads])
    ]
    workspace_bytes = max(linked.workspace_bytes(interface) for linked in plans)
    _require_addressable(target, workspace_bytes)
    modules = [
        *_data_modules(plans, target),
        *_code_modules(plans, target),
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
    _require_addressable(target, int(np.abs(array).max(initial=0)))
    return array.astype(f"<i{target.architecture.word_bits // 8}").tobytes()


def _require_addressable(target: Target, *sizes: int) -> None:
    bits = target.architecture.word_bits
    if max(sizes) >= 1 << bits - 1:
        raise UnsupportedError(
            f"the model needs an array of {max(sizes)} bytes, too large for the {bits} bits of {target.name}"
        )


def _code_modules(plans: Sequence[entries.Linked], target: Target) -> Iterator[str]:
    kernels = dict.fromkeys([kernel for linked in plans for kernel in linked.plan.kernels])
    symbols = {kernel: f"lanewise.{type(kernel).__name__.lower()}.{i}" for i, kernel in enumerate(kernels)}
    yield Walk().ir(target, entries.WALK)
    yield Serve().ir(target, entries.SERVE)
    for kernel, symbol in symbols.items():
        yield kernel.ir(target, symbol)
    for linked in plans:
        yield functions_module(linked.kernels, [symbols[kernel] for kernel in linked.plan.kernels])


def _data_modules(plans: Sequence[entries.Linked], target: Target) -> Iterator[str]:
    """The weights lie side by side in the order of their use, which is what prefetching expects."""
    weights, places = bytearray(), dict[bytes, int]()
    for linked in plans:
        if (size := sum(buffer.size for buffer in linked.plan.constants)) > _MOST_WEIGHT_BYTES:
            raise UnsupportedError(f"the weights take {size} bytes; an object holds {_MOST_WEIGHT_BYTES}")
        offsets = []
        for contents in packed_constants(linked.plan):
            if contents not in places:
                places[contents] = len(weights)
                weights += contents + bytes(-len(contents) % ALIGNMENT)
            offsets.append(places[contents])
        yield data_module(linked.table, words(linked.plan.table, target), ALIGNMENT)
        yield data_module(linked.offsets, words(offsets, target), ALIGNMENT)
    yield data_module(entries.WEIGHTS, bytes(weights), ALIGNMENT)


def packed_constants(plan: Plan) -> Iterator[bytes]:
    for buffer in plan.constants:
        assert buffer.contents is not None
        yield buffer.contents().tobytes()
