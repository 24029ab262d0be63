"""The ways to multiply and accumulate, as a table. One convolution kernel serves them all."""

from collections.abc import Callable
from dataclasses import dataclass, field

from lanewise.codegen.values import Vector
from lanewise.codegen.vectors import VectorBuilder
from lanewise.graph.node import FLOAT, DType


@dataclass(frozen=True, kw_only=True)
class Product:
    """sums[lane] += inputs[lane, i] * weights[lane, i], for each of `depth` adjacent input channels i."""

    name: str
    input: DType
    weight: DType
    sum: DType
    depth: int
    accumulate: Callable[[VectorBuilder, Vector, Vector, Vector], Vector] = field(repr=False, compare=False)


def _float_multiply_add(k: VectorBuilder, sums: Vector, inputs: Vector, weights: Vector) -> Vector:
    if k.target.fuses_multiply_add:
        return inputs.multiply_add(weights, sums)
    product = inputs * weights
    sums += product
    k.pin_in_registers([sums, product])
    return sums


FLOAT32 = Product(
    name="float32", input=FLOAT, weight=FLOAT, sum=FLOAT, depth=1, accumulate=_float_multiply_add
)
