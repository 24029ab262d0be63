"""How a kernel tells its caller of a value that it cannot work with, such as an index out of range.

The kernel notes the value, leaves out the access and goes on, and so do the later steps. No kernel may
therefore trust what an earlier one has computed. The error is raised once the plan has been walked.
"""

from lanewise.codegen.values import Flag, Index, Scalar
from lanewise.graph.node import INT64
from lanewise.kernels.arguments import Address
from lanewise.kernels.kernel import KernelBuilder


def report_unless(k: KernelBuilder, valid: Flag, fault: Address[Scalar], value: Index, limit: Index) -> None:
    """`fault` comes from `lowering.views.fault_address`, whose text may show the value and the limit."""
    with k.when(~valid):
        note = k.pointer(fault, INT64)
        for position, word in enumerate((1, value, limit)):
            k.function.effect(f"store {k.scalar(word).signed('i64')}, {(note + position).address()}")
