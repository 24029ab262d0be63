"""Attention for one query. Products have features in their lanes, and the softmax has keys.

Each key and value is read once, a vector at a time, so a long cache streams at the speed of memory.
"""

import math
from collections.abc import Iterator, Sequence

from lanewise.codegen.values import Index, Pointer, Scalar, Vector
from lanewise.graph.expression import IDENTITY, Expression
from lanewise.graph.node import FLOAT
from lanewise.kernels.attention.spec import (
    FEATURE_VECTORS,
    AttentionArguments,
    AttentionSpec,
    AttentionTensors,
    Tokens,
)
from lanewise.kernels.support.rows import across_lanes, combined_lanes, first_lanes


class LoneQuery:
    """Lanes beyond the last key repeat that one, so they change no peak. They are left out of the total."""

    def __init__(
        self,
        spec: AttentionSpec,
        own: AttentionArguments[Scalar],
        tensors: AttentionTensors,
        batch: Sequence[Index],
        query: Index,
    ) -> None:
        self.k, self.spec, self.own, self.tensors = tensors.output.k, spec, own, tensors
        self.batch, self.query, self.key_count = batch, query, own.nest.extents[-1]
        self.scores = tensors.scratch

    def compute(self) -> None:
        k, weighting = self.k, self.spec.operator.weighting
        share = self._exponentiate(self._score())
        if weighting != IDENTITY:
            for key in k.range(0, self.key_count, k.lanes, nonempty=True):
                k.store(self._applied(weighting, k.load(self.scores + key) * share, key), self.scores + key)
            share = k.splat(1)
        self._mix_values(share)

    def _score(self) -> Vector:
        """Returns the highest score."""
        k, queries, keys, peak = self.k, self.tensors.queries, self.tensors.keys, [self.k.splat(-math.inf)]
        for key in k.range(0, self.key_count, k.lanes, peak, nonempty=True):
            sums = [k.splat(0)] * k.lanes
            for feature, count in self._runs(keys, self.own.key_features, self.spec.last_key_features, sums):
                factors = self._load(queries, self.query, feature, count)
                for i, other in enumerate(self._lane_keys(key)):
                    for a, b in zip(factors, self._load(keys, other, feature, count), strict=True):
                        sums[i] = a.multiply_add(b, sums[i])
            scores = self._applied(self.spec.operator.scoring, across_lanes(sums, Vector.__add__), key)
            k.store(scores, self.scores + key)
            peak[0] = peak[0].at_least(scores)
        return combined_lanes("max", peak[0])

    def _exponentiate(self, peak: Vector) -> Vector:
        """Scores become powers. Returns what to multiply those by, to get probabilities."""
        k, total = self.k, [self.k.splat(0)]
        for key in k.range(0, self.key_count, k.lanes, total, nonempty=True):
            powers = k.apply(self.spec.power, [k.load(self.scores + key) - peak], FLOAT)
            k.store(powers, self.scores + key)
            total[0] += k.splat(0).replaced(k.lane_numbers() < k.spread(self.key_count - key), powers)
        return k.splat(1) / combined_lanes("sum", total[0])

    def _mix_values(self, share: Vector) -> None:
        k, values, output = self.k, self.tensors.values, self.tensors.output
        for feature, count in self._runs(values, self.own.value_features, self.spec.last_value_features):
            places = list(self._vectors(output, self.query, feature, count))
            sums = [k.splat(0)] * len(places)
            for key in k.range(0, self.key_count, carry=sums, nonempty=True):
                power = k.load(self.scores + key, lanes=1).shuffle([0] * k.lanes)
                sums[:] = map(power.multiply_add, self._load(values, key, feature, count), sums)
            for total, (place, lanes) in zip(sums, places, strict=True):
                k.store(total * share, place, lanes)

    def _runs(
        self, matrices: Tokens, features: Scalar, rest: int, carry: list[Vector] | None = None
    ) -> Iterator[tuple[Index, int]]:
        return matrices.runs(features, rest, FEATURE_VECTORS * self.k.lanes, carry)

    def _vectors(
        self, matrices: Tokens, token: Index, feature: Index, count: int
    ) -> Iterator[tuple[Pointer, int]]:
        """Of a run of one token's features: where each lies, and its real lanes."""
        lanes, first = self.k.lanes, matrices.token(self.batch, token) + matrices.offset(feature)
        for done in range(0, count, lanes):
            yield first + done // lanes * matrices.strides[-1], min(lanes, count - done)

    def _load(self, matrices: Tokens, token: Index, feature: Index, count: int) -> list[Vector]:
        vectors = self._vectors(matrices, token, feature, count)
        return [first_lanes(self.k.load_constant(place, lanes), lanes, 0) for place, lanes in vectors]

    def _lane_keys(self, first: Index) -> list[Index]:
        return [self.k.min(first + lane, self.key_count - 1) for lane in range(self.k.lanes)]

    def _applied(self, expression: Expression, values: Vector, first: Index) -> Vector:
        k, arguments = self.k, [values]
        for operand in self.tensors.operands:
            dtype, key_stride, query_stride, _ = operand.access
            start = operand.at([*self.batch, self.query // k.lanes, 0])
            start += 0 if query_stride == 0 else self.query % k.lanes
            if key_stride == 0:
                arguments.append(k.broadcast(start, dtype))
            else:
                arguments.append(
                    k.gather([start + key * operand.strides[-1] for key in self._lane_keys(first)], dtype)
                )
        return k.apply(expression, arguments, FLOAT)
