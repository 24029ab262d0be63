"""Attention for a panel of queries, with one in each lane.

So the softmax needs no sums across lanes, and keys and values are read where they lie, one element at a
time, as a convolution reads its pixels:

    scores[key][query]      = sum of keys[key][feature] * queries[feature][query]
    results[feature][query] = sum of values[key][feature] * powers[key][query]
"""

from collections.abc import Sequence

from lanewise.codegen.products import FLOAT32
from lanewise.codegen.transpose import load_transposed, transpose
from lanewise.codegen.values import Index, Pointer, Scalar, Vector
from lanewise.graph.expression import IDENTITY, Expression
from lanewise.graph.node import FLOAT
from lanewise.kernels.attention.spec import AttentionArguments, AttentionSpec, AttentionTensors, Tokens
from lanewise.kernels.support.multiply import Tap, multiply_accumulate

_UNROLLED_FEATURES = 8
_POWERS_IN_FLIGHT = 4  # vectors; each is a long chain of dependent instructions


class QueryPanel:
    """The work on some vectors of queries. Lanes beyond the last query repeat that one."""

    def __init__(
        self,
        spec: AttentionSpec,
        own: AttentionArguments[Scalar],
        tensors: AttentionTensors,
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

    def compute(self) -> None:
        self._load_queries()
        self._score()
        shares = self._exponentiate()
        if self.spec.operator.weighting != IDENTITY:
            self._weigh(shares)
            shares = [self.k.splat(1)] * self.vectors
        self._mix_values()
        self._store_results(shares)

    def _load_queries(self) -> None:
        k = self.k
        for j in k.range(0, self.vectors):
            for feature, count in self.tensors.queries.runs(
                self.own.key_features, self.spec.last_key_features, k.lanes
            ):
                tokens = self._lane_tokens(self.tensors.queries, j, feature)
                for i, line in enumerate(load_transposed(k, tokens, count, FLOAT)):
                    k.store(line, self._row(self.queries, feature, i) + j * k.lanes)

    def _score(self) -> None:
        """Also finds each query's highest score."""
        k, keys, at_once = self.k, self.tensors.keys, min(self.k.lanes, _UNROLLED_FEATURES)
        self._store([k.splat(float("-inf"))] * self.vectors, self.peaks)
        for key, size in self.spec.key_tiling.walk(k, self.key_count):
            sums = [k.splat(0)] * (size * self.vectors)
            first = keys.token(self.batch, key)
            for feature, count in keys.runs(
                self.own.key_features, self.spec.last_key_features, at_once, sums
            ):
                tokens = [first + i * keys.strides[-2] + keys.offset(feature) for i in range(size)]
                multiply_accumulate(k, FLOAT32, sums, Tap(tokens, self._row(self.queries, feature), count))
            peaks = self._load(self.peaks)
            for i in range(size):
                scores = self._applied(self.spec.operator.scoring, sums[i::size], key + i)
                self._store(scores, self._row(self.scores, key, i))
                peaks = list(map(Vector.at_least, peaks, scores))
            self._store(peaks, self.peaks)

    def _exponentiate(self) -> list[Vector]:
        """Scores become powers. Returns what to multiply those by, to get probabilities."""
        k, peaks = self.k, self._load(self.peaks)
        totals = [k.splat(0)] * self.vectors
        most = max(_POWERS_IN_FLIGHT // self.vectors, 1)
        whole = self.key_count // most * most
        for start, stop, keys in ((0, whole, most), (whole, self.key_count, 1)):
            for key in k.range(start, stop, keys, carry=totals):
                rows = [self._row(self.scores, key, i) for i in range(keys)]
                scores = k.join([vector for row in rows for vector in self._load(row)])
                powers = k.apply(self.spec.power, [scores - k.join(peaks * keys)], FLOAT)
                for i in range(keys * self.vectors):
                    power = powers.shuffle(range(i * k.lanes, (i + 1) * k.lanes))
                    k.store(power, rows[0] + i * k.lanes)
                    totals[i % self.vectors] += power
        return [k.splat(1) / total for total in totals]

    def _weigh(self, shares: Sequence[Vector]) -> None:
        for key in self.k.range(0, self.key_count, nonempty=True):
            row = self._row(self.scores, key)
            probabilities = list(map(Vector.__mul__, self._load(row), shares))
            self._store(self._applied(self.spec.operator.weighting, probabilities, key), row)

    def _mix_values(self) -> None:
        k, values = self.k, self.tensors.values
        for feature, size in self.spec.value_tiling.walk(k, self.own.value_features):
            sums = [k.splat(0)] * (size * self.vectors)
            columns = [values.token(self.batch, 0) + values.offset(feature + i) for i in range(size)]
            for key in k.range(0, self.key_count, carry=sums, nonempty=True):
                elements = [column + key * values.strides[-2] for column in columns]
                multiply_accumulate(k, FLOAT32, sums, Tap(elements, self._row(self.scores, key), 1))
            for i in range(size):
                self._store(sums[i::size], self._row(self.results, feature, i))

    def _store_results(self, shares: Sequence[Vector]) -> None:
        k = self.k
        self._store(shares, self.peaks)
        for j in k.range(0, self.vectors):
            share = k.load(self.peaks + j * k.lanes)
            for feature, count in self.tensors.output.runs(
                self.own.value_features, self.spec.last_value_features, k.lanes
            ):
                lines = [
                    k.load(self._row(self.results, feature, i) + j * k.lanes) * share for i in range(count)
                ]
                tokens = self._lane_tokens(self.tensors.output, j, feature)
                # Backwards, so that the last query's own lane overwrites those beyond it, whose masks differ.
                for line, token in reversed(list(zip(transpose(lines), tokens, strict=True))):
                    k.store(line, token, count)

    def _lane_tokens(self, matrices: Tokens, vector: Index, feature: Index) -> list[Pointer]:
        """Where this feature lies, for each query of a vector."""
        k, first = self.k, self.first + vector * self.k.lanes
        queries = [k.min(first + lane, self.query_count - 1) for lane in range(k.lanes)]
        return [matrices.token(self.batch, query) + matrices.offset(feature) for query in queries]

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
