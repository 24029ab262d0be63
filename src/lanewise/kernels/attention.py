"""Attention, for a panel of queries at a time. Only that panel's scores exist, in scratch.

Each lane holds one query. So the softmax needs no sums across lanes, and keys and values are read where
they lie, one element at a time, as a convolution reads its pixels:

    scores[key][query]      = sum of keys[key][feature] * queries[feature][query]
    results[feature][query] = sum of values[key][feature] * powers[key][query]
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

from lanewise.codegen.products import FLOAT32
from lanewise.codegen.transpose import load_transposed, transpose
from lanewise.codegen.values import Index, Pointer, Scalar, Vector
from lanewise.graph.expression import IDENTITY, Expression, X, call
from lanewise.graph.node import FLOAT
from lanewise.graph.operators.rowwise import Attention
from lanewise.kernels.arguments import Address, Word
from lanewise.kernels.kernel import Kernel, KernelBuilder
from lanewise.kernels.support.multiply import Tap, multiply_accumulate
from lanewise.kernels.support.strided import Access, Nest, NestArgument, Strided, StridedArgument
from lanewise.kernels.support.tiles import Tiling
from lanewise.shapes.sizes import Dim

_TOKENS = Access(FLOAT, lane_stride=None)
_UNROLLED_FEATURES = 8
_POWERS_IN_FLIGHT = 4  # vectors; each is a long chain of dependent instructions


class AttentionArguments(NamedTuple, Generic[Word]):
    """The nest's axes are those of the batch, the queries and the keys.

    The last two strides of a matrix of tokens are for a token and for a vector of its features. Those of an
    operand are for a vector of queries and for a key.
    """

    nest: NestArgument[Word]
    output: StridedArgument[Word]
    queries: StridedArgument[Word]
    keys: StridedArgument[Word]
    values: StridedArgument[Word]
    operands: tuple[StridedArgument[Word], ...]
    key_features: Word
    value_features: Word
    scratch: Address[Word]  # of `scratch_rows` rows as wide as a panel


def scratch_rows(keys: Dim, key_features: int, value_features: int) -> Dim:
    return 1 + key_features + value_features + keys


class _Tensors(NamedTuple):
    output: Strided
    queries: Strided
    keys: Strided
    values: Strided
    operands: Sequence[Strided]
    scratch: Pointer


@dataclass(frozen=True, kw_only=True)
class FusedAttention(Kernel):
    Arguments = AttentionArguments

    operator: Attention
    rank: int
    key_stride: int | None  # from token to token; None if it is read from the record
    operands: tuple[Access, ...]  # rows are queries and lanes are keys; a stride is 0 or None
    vectors: int  # of queries in a whole panel; a power of two
    key_tiling: Tiling
    value_tiling: Tiling  # of the values' features
    last_key_features: int  # left over after the whole vectors
    last_value_features: int

    @property
    def label(self) -> str:
        return f"attention tile {self.key_tiling.large}x{self.vectors}"

    def lengths(self) -> Mapping[str, int]:
        return {"extents": self.rank, "strides": self.rank, "operands": len(self.operands)}

    def emit(self, k: KernelBuilder, own: AttentionArguments[Scalar]) -> None:
        nest = Nest(k, own.nest)
        tensors = _Tensors(
            output=Strided(k, _TOKENS, own.output),
            queries=Strided(k, _TOKENS, own.queries),
            keys=Strided(k, _TOKENS._replace(row_stride=self.key_stride), own.keys),
            values=Strided(k, _TOKENS, own.values),
            operands=[Strided(k, *pair) for pair in zip(self.operands, own.operands, strict=True)],
            scratch=k.pointer(own.scratch, FLOAT),
        )
        for batch in nest.places(range(self.rank - 2)):
            for first, vectors in self._panels(k, *nest.bounds[-2]):
                panel = _QueryPanel(self, own, tensors, batch, first, vectors)
                panel.load_queries()
                panel.score()
                shares = panel.exponentiate()
                if self.operator.weighting != IDENTITY:
                    panel.weigh(shares)
                    shares = [k.splat(1)] * vectors
                panel.mix_values()
                panel.store_results(shares)

    def _panels(self, k: KernelBuilder, start: Index, stop: Index) -> Iterator[tuple[Index, int]]:
        """The first query of each, and its vectors. Ever narrower panels take what the whole ones leave."""
        end, vectors = k.scalar(stop + (k.lanes - 1)), self.vectors
        while vectors:
            width = vectors * k.lanes
            whole = start + (end - start) // width * width
            for first in k.range(start, whole, width):
                yield first, vectors
            start, vectors = whole, vectors // 2


class _QueryPanel:
    """The work on some vectors of queries. Lanes beyond the last query repeat that one."""

    def __init__(
        self,
        spec: FusedAttention,
        own: AttentionArguments[Scalar],
        tensors: _Tensors,
        batch: Sequence[Index],
        first: Index,
        vectors: int,
    ) -> None:
        self.k, self.spec, self.own, self.tensors = tensors.output.k, spec, own, tensors
        self.batch, self.first, self.vectors = batch, first, vectors
        self.query_count, self.key_count = own.nest.extents[-2:]
        self.peaks = tensors.scratch
        self.queries = self._row(self.peaks, 1)
        self.results = self._row(self.queries, own.key_features)
        self.scores = self._row(self.results, own.value_features)

    def load_queries(self) -> None:
        k = self.k
        for j in k.range(0, self.vectors):
            for feature, count in self._features(self.own.key_features, self.spec.last_key_features):
                tokens = self._lane_tokens(self.tensors.queries, j, feature)
                for i, line in enumerate(load_transposed(k, tokens, count, FLOAT)):
                    k.store(line, self._row(self.queries, feature, i) + j * k.lanes)

    def score(self) -> None:
        """Also finds each query's highest score."""
        k, keys, at_once = self.k, self.tensors.keys, min(self.k.lanes, _UNROLLED_FEATURES)
        rest = self.spec.last_key_features % at_once
        self._store([k.splat(float("-inf"))] * self.vectors, self.peaks)
        for key, size in self.spec.key_tiling.walk(k, self.key_count):
            sums = [k.splat(0)] * (size * self.vectors)
            first = self._token(keys, key)
            for feature, count in self._features(self.own.key_features, rest, at_once, sums):
                tokens = [first + i * keys.strides[-2] + self._offset(keys, feature) for i in range(size)]
                multiply_accumulate(k, FLOAT32, sums, Tap(tokens, self._row(self.queries, feature), count))
            peaks = self._load(self.peaks)
            for i in range(size):
                scores = self._applied(self.spec.operator.scoring, sums[i::size], key + i)
                self._store(scores, self._row(self.scores, key, i))
                peaks = list(map(Vector.at_least, peaks, scores))
            self._store(peaks, self.peaks)

    def exponentiate(self) -> list[Vector]:
        """Scores become powers. Returns what to multiply those by, to get probabilities."""
        k, peaks = self.k, self._load(self.peaks)
        totals = [k.splat(0)] * self.vectors
        most = max(_POWERS_IN_FLIGHT // self.vectors, 1)
        whole = self.key_count // most * most
        power_of = call("normal_exp" if self.spec.operator.weighting == IDENTITY else "exp", X)
        for start, stop, keys in ((0, whole, most), (whole, self.key_count, 1)):
            for key in k.range(start, stop, keys, carry=totals):
                rows = [self._row(self.scores, key, i) for i in range(keys)]
                scores = k.join([vector for row in rows for vector in self._load(row)])
                powers = k.apply(power_of, [scores - k.join(peaks * keys)], FLOAT)
                for i in range(keys * self.vectors):
                    power = powers.shuffle(range(i * k.lanes, (i + 1) * k.lanes))
                    k.store(power, rows[0] + i * k.lanes)
                    totals[i % self.vectors] += power
        return [k.splat(1) / total for total in totals]

    def weigh(self, shares: Sequence[Vector]) -> None:
        for key in self.k.range(0, self.key_count, nonempty=True):
            row = self._row(self.scores, key)
            probabilities = list(map(Vector.__mul__, self._load(row), shares))
            self._store(self._applied(self.spec.operator.weighting, probabilities, key), row)

    def mix_values(self) -> None:
        k, values = self.k, self.tensors.values
        for feature, size in self.spec.value_tiling.walk(k, self.own.value_features):
            sums = [k.splat(0)] * (size * self.vectors)
            columns = [self._token(values, 0) + self._offset(values, feature + i) for i in range(size)]
            for key in k.range(0, self.key_count, carry=sums, nonempty=True):
                elements = [column + key * values.strides[-2] for column in columns]
                multiply_accumulate(k, FLOAT32, sums, Tap(elements, self._row(self.scores, key), 1))
            for i in range(size):
                self._store(sums[i::size], self._row(self.results, feature, i))

    def store_results(self, shares: Sequence[Vector]) -> None:
        k = self.k
        self._store(shares, self.peaks)
        for j in k.range(0, self.vectors):
            share = k.load(self.peaks + j * k.lanes)
            for feature, count in self._features(self.own.value_features, self.spec.last_value_features):
                lines = [
                    k.load(self._row(self.results, feature, i) + j * k.lanes) * share for i in range(count)
                ]
                tokens = self._lane_tokens(self.tensors.output, j, feature)
                # Backwards, so that the last query's own lane overwrites those beyond it, whose masks differ.
                for line, token in reversed(list(zip(transpose(lines), tokens, strict=True))):
                    k.store(line, token, count)

    def _features(
        self, count: Scalar, rest: int, at_once: int | None = None, carry: list[Vector] | None = None
    ) -> Iterator[tuple[Index, int]]:
        """The first feature of each run, and its length."""
        at_once = at_once or self.k.lanes
        for feature in self.k.range(0, count - rest, at_once, carry):
            yield feature, at_once
        if rest:
            yield count - rest, rest

    def _token(self, matrices: Strided, token: Index) -> Pointer:
        return matrices.at([*self.batch, token, 0])

    def _offset(self, matrices: Strided, feature: Index) -> Index:
        return feature // self.k.lanes * matrices.strides[-1] + feature % self.k.lanes

    def _lane_tokens(self, matrices: Strided, vector: Index, feature: Index) -> list[Pointer]:
        """Where this feature lies, for each query of a vector."""
        k, first = self.k, self.first + vector * self.k.lanes
        queries = [k.min(first + lane, self.query_count - 1) for lane in range(k.lanes)]
        return [self._token(matrices, query) + self._offset(matrices, feature) for query in queries]

    def _applied(self, expression: Expression, values: Sequence[Vector], key: Index) -> list[Vector]:
        k, results = self.k, []
        for j, value in enumerate(values):
            arguments = [value]
            for operand in self.tensors.operands:
                pointer = operand.at([*self.batch, self.first // k.lanes + j, key])
                load = k.broadcast if operand.access.row_stride == 0 else k.load_constant
                arguments.append(load(pointer, dtype=operand.access.dtype))
            results.append(k.apply(expression, arguments, FLOAT))
        return results

    def _row(self, matrix: Pointer, row: Index, further: int = 0) -> Pointer:
        """Of a matrix in scratch."""
        width = self.vectors * self.k.lanes
        return matrix + row * width + further * width

    def _load(self, row: Pointer) -> list[Vector]:
        return [self.k.load(row + j * self.k.lanes) for j in range(self.vectors)]

    def _store(self, values: Sequence[Vector], row: Pointer) -> None:
        for j, value in enumerate(values):
            self.k.store(value, row + j * self.k.lanes)
