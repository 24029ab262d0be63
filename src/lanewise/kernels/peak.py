"""The loop that measures a core's peak arithmetic."""

from dataclasses import dataclass

from lanewise.codegen.vectors import VectorBuilder
from lanewise.targets import Target

SUMS = 12  # enough to hide the latency of a multiply-add


@dataclass(frozen=True)
class MultiplyAdds:
    """Independent multiply-adds in registers, and nothing else."""

    def ir(self, target: Target, symbol: str) -> str:
        k = VectorBuilder(target)
        memory, repeats = k.pointer_parameter("float"), k.integer_parameter()
        factor, *sums = (k.load(memory + i * k.lanes) for i in range(1 + SUMS))
        for _ in k.range(0, repeats, carry=sums):
            sums[:] = [total.multiply_add(factor, total) for total in sums]
        for i, total in enumerate(sums):
            k.store(total, memory + i * k.lanes)
        return k.finish(symbol)
