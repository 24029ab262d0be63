"""Tensors that are made from words of the plan alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

from lanewise.codegen.doubles import Doubles
from lanewise.codegen.values import Scalar, Vector
from lanewise.graph.expression import Expression
from lanewise.graph.node import FLOAT, INT32, INT64, DType
from lanewise.kernels.arguments import Address, Word
from lanewise.kernels.kernel import Kernel, KernelBuilder
from lanewise.shapes.sizes import Dim

TABLE_LANES = 4  # on every target: tables are small, and wider vectors of float64 are slow to compile
_HALF = 1 << 32


class Halves(NamedTuple, Generic[Word]):
    """An int64, or the bits of a float64, as two numbers that each fit a signed 32-bit word."""

    high: Word
    low: Word  # less 2**31


def halves(bits: Dim) -> Halves[Dim]:
    return Halves(bits // _HALF, bits % _HALF - _HALF // 2)


def _joined(k: KernelBuilder, number: Halves[Scalar], lanes: int) -> Vector:
    high, low = (k.spread(half).shuffle([0] * lanes).converted(INT64) for half in number)
    return (high << 32) + (low + _HALF // 2)


class ListingArguments(NamedTuple, Generic[Word]):
    output: Address[Word]
    numbers: tuple[Halves[Word], ...]  # float64 for a tensor of floats, and otherwise int64


@dataclass(frozen=True)
class Listing(Kernel):
    """Writes out its arguments."""

    Arguments = ListingArguments

    count: int
    dtype: DType

    @property
    def label(self) -> str:
        return "sizes"

    def lengths(self) -> Mapping[str, int]:
        return {"numbers": self.count}

    def emit(self, k: KernelBuilder, own: ListingArguments[Scalar]) -> None:
        output = k.pointer(own.output, self.dtype)
        for position, number in enumerate(own.numbers):
            bits = _joined(k, number, 1)
            value = Doubles.from_bits(bits).floats() if self.dtype == FLOAT else bits.converted(self.dtype)
            k.store(value, output + position)


_FUNCTIONS: dict[str, Callable[..., Doubles]] = {
    "add": Doubles.__add__,
    "sub": Doubles.__sub__,
    "mul": Doubles.__mul__,
    "div": Doubles.__truediv__,
    "neg": lambda x: x * -1.0,
    "abs": lambda x: x.replaced(x.compare("olt", 0.0), x * -1.0),
    "max": lambda a, b: a.replaced(a.compare("olt", b), b),
    "min": lambda a, b: a.replaced(a.compare("ogt", b), b),
    "floor": Doubles.floor,
    "less": lambda a, b: a.like(0.0).replaced(a.compare("olt", b), 1.0),
    "equal": lambda a, b: a.like(0.0).replaced(a.compare("oeq", b), 1.0),
    "where": lambda condition, a, b: b.replaced(condition.compare("une", 0.0), a),
    "float32": lambda x: Doubles.widened(x.floats()),
    "float32_bits": lambda x: Doubles.widened(x.floats().bitcast(INT32)),
}


class TabulationArguments(NamedTuple, Generic[Word]):
    output: Address[Word]  # in C order, with room for a whole last vector of rows
    columns: Word
    numbers: tuple[Halves[Word], ...]  # float64


@dataclass(frozen=True, kw_only=True)
class Tabulation(Kernel):
    """The formula of a `Tabulated`. Rows fill the vectors."""

    Arguments = TabulationArguments

    formula: Expression
    numbers: int
    dtype: DType
    columns: int | None  # if they are few, and so unrolled

    @property
    def label(self) -> str:
        return "table"

    def lengths(self) -> Mapping[str, int]:
        return {"numbers": self.numbers}

    def emit(self, k: KernelBuilder, own: TabulationArguments[Scalar]) -> None:
        output, columns = k.pointer(own.output, self.dtype), self.columns or own.columns
        numbers = [Doubles.from_bits(_joined(k, number, TABLE_LANES)) for number in own.numbers]
        lane_numbers = Doubles.widened(k.lane_numbers().resized(TABLE_LANES))
        for row in k.range(k.first, k.last, TABLE_LANES):
            rows = lane_numbers + lane_numbers.spread(k.scalar(row))
            totals: dict[Expression, Doubles] = {}
            for term in self.formula.terms():
                if term.function == "total":
                    total = [rows.like(0.0)]
                    for column in k.range(0, columns, carry=total):
                        arguments = [rows, rows.spread(k.scalar(column)), *numbers]
                        total[0] += _evaluate(term.operands[0], arguments, totals)
                    totals[term] = total[0]

            for column in range(self.columns) if self.columns else k.range(0, columns):
                result = _evaluate(self.formula, [rows, rows.spread(k.scalar(column)), *numbers], totals)
                values = result.floats() if self.dtype == FLOAT else result.integers().converted(self.dtype)
                for lane in range(TABLE_LANES):
                    k.store(values.shuffle([lane]), output + row * columns + lane * columns + column)


def _evaluate(
    formula: Expression, arguments: Sequence[Doubles], totals: Mapping[Expression, Doubles]
) -> Doubles:
    def compute(term: Expression, operands: list[Doubles]) -> Doubles:
        if term.function == "argument":
            return arguments[int(term.number)]
        if term.function == "total":
            return totals[term]
        return _FUNCTIONS[term.function](*operands) if operands else arguments[0].like(term.number)

    return formula.fold(compute)
