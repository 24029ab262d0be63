"""Sums, products, extremes and their positions along axes of a strided tensor; softmax and normalisation."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple

from lanewise.codegen.values import Scalar, Vector
from lanewise.graph.expression import X, call
from lanewise.graph.node import FLOAT, INT32, INT64, DType
from lanewise.graph.operators.arithmetic import Reduce
from lanewise.graph.operators.rowwise import Normalise
from lanewise.kernels.arguments import Word
from lanewise.kernels.kernel import Kernel, KernelBuilder
from lanewise.kernels.support.rows import Piece, RowAxes, Rows
from lanewise.kernels.support.strided import Access, Nest, NestArgument, Strided, StridedArgument


def inverse_deviation(squares: Vector, count: Vector, epsilon: float) -> Vector:
    return squares.like(1.0) / (squares / count + epsilon).call("sqrt")


class RowArguments(NamedTuple, Generic[Word]):
    nest: NestArgument[Word]
    output: StridedArgument[Word]
    input: StridedArgument[Word]


@dataclass(frozen=True, kw_only=True)
class RowKernel(Kernel):
    Arguments = RowArguments

    output: Access
    input: Access
    axes: RowAxes

    def lengths(self) -> Mapping[str, int]:
        return dict.fromkeys(("extents", "strides"), self.axes.rank)

    def emit(self, k: KernelBuilder, own: RowArguments[Scalar]) -> None:
        nest = Nest(k, own.nest)
        output, input = Strided(k, self.output, own.output), Strided(k, self.input, own.input)
        for rows in self.axes.walk(nest):
            self.emit_rows(k, rows, input, output)

    @property
    def arithmetic(self) -> DType:
        """float32 holds every value of the narrower types."""
        return self.input.dtype if self.input.dtype in (INT32, INT64) else FLOAT

    @abstractmethod
    def emit_rows(self, k: KernelBuilder, rows: Rows, input: Strided, output: Strided) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Reduction(RowKernel):
    operator: Reduce  # its axes are not used

    @property
    def label(self) -> str:
        return f"reduce {self.operator.kind}"

    def emit_rows(self, k: KernelBuilder, rows: Rows, input: Strided, output: Strided) -> None:
        result = self._position(k, rows, input) if self.operator.finds_index else self._total(k, rows, input)
        rows.start.store(k.cast(result, self.output.dtype), output)

    def _total(self, k: KernelBuilder, rows: Rows, input: Strided) -> Vector:
        kind, dtype = self.operator.kind, self.arithmetic
        total = [rows.total(kind, lambda piece: k.cast(piece.load(input), dtype), dtype)]
        if kind in ("max", "min") and self.input.dtype == FLOAT:
            # Comparisons skip NaN. A row that left the identity has only that and NaN, which a sum tells.
            found_nothing = total[0].frozen().compare("oeq", self.operator.identity())
            with k.when(k.any(found_nothing), total):
                total[0] = total[0].replaced(
                    found_nothing, rows.total("sum", lambda piece: piece.load(input))
                )
        return total[0]

    def _position(self, k: KernelBuilder, rows: Rows, input: Strided) -> Vector:
        dtype = self.arithmetic
        best = [k.splat(self.operator.identity(dtype), dtype), k.splat(0)]
        for (index,) in rows.nest.places([self.axes.kept], best):
            value = k.cast(input.load(input.at([*rows.outer, index, rows.column]), rows.lanes), dtype)
            better = value > best[0] if self.operator.kind == "argmax" else value < best[0]
            best[:] = best[0].replaced(better, value), best[1].replaced(better, k.index_vector(index))
        return best[1]


@dataclass(frozen=True, kw_only=True)
class RowRunningSum(RowKernel):
    """Each lane has a row of its own."""

    @property
    def label(self) -> str:
        return "running sum"

    def emit_rows(self, k: KernelBuilder, rows: Rows, input: Strided, output: Strided) -> None:
        total = [k.splat(0, self.input.dtype)]
        for piece in rows.pieces(total):
            total[0] += piece.load(input)
            piece.store(total[0], output)


@dataclass(frozen=True, kw_only=True)
class RowSoftmax(RowKernel):
    """The powers wait in the output for their sum. It is first loaded after they are stored."""

    @property
    def label(self) -> str:
        return "softmax"

    def emit_rows(self, k: KernelBuilder, rows: Rows, input: Strided, output: Strided) -> None:
        peak = rows.total("max", lambda piece: piece.load(input))

        def stored_power(piece: Piece) -> Vector:
            power = k.apply(call("exp", X), [piece.load(input) - peak], FLOAT)
            piece.store(power, output)
            return power

        share = k.splat(1) / rows.total("sum", stored_power)
        for piece in rows.pieces():
            piece.store(piece.load(output) * share, output)


@dataclass(frozen=True, kw_only=True)
class RowNormalisation(RowKernel):
    operator: Normalise  # its axes are not used

    @property
    def label(self) -> str:
        return "normalise"

    def emit_rows(self, k: KernelBuilder, rows: Rows, input: Strided, output: Strided) -> None:
        mean = k.splat(0)
        if self.operator.centred:
            mean = rows.total("sum", lambda piece: piece.load(input)) / rows.length()

        def centred(piece: Piece) -> Vector:
            return piece.load(input) - mean

        squares = rows.total("sum", lambda piece: centred(piece) * centred(piece))
        scale = inverse_deviation(squares, rows.length(), self.operator.epsilon)
        for piece in rows.pieces():
            piece.store(centred(piece) * scale, output)
