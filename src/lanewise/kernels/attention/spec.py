"""What both ways to compute attention are given."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

from lanewise.codegen.values import Index, Pointer, Scalar, Vector
from lanewise.graph.expression import IDENTITY, Expression, X, call
from lanewise.graph.operators.rowwise import Attention
from lanewise.kernels.arguments import Address, Word
from lanewise.kernels.support.strided import Access, NestArgument, Strided, StridedArgument
from lanewise.kernels.support.tiles import Tiling
from lanewise.shapes.sizes import Dim

FEATURE_VECTORS = 4  # that a lone query takes at once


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


@dataclass(frozen=True, kw_only=True)
class AttentionSpec:
    operator: Attention
    rank: int
    key_stride: int | None  # from token to token; None if it is read from the record
    operands: tuple[Access, ...]  # rows are queries and lanes are keys; a stride is 0 or None
    vectors: int  # of queries in a whole panel; a power of two
    key_tiling: Tiling
    value_tiling: Tiling  # of the values' features
    last_key_features: int  # left over after the whole runs of FEATURE_VECTORS
    last_value_features: int
    fewest_in_panels: int  # queries; any fewer go one by one
    has_few_queries: bool | None  # None if each call must tell

    @property
    def power(self) -> Expression:
        """Of a score less the highest. Denormal probabilities matter only if they are weighted."""
        return call("normal_exp" if self.operator.weighting == IDENTITY else "exp", X)


class Tokens(Strided):
    """Matrices with a row for each token."""

    def token(self, batch: Sequence[Index], token: Index) -> Pointer:
        return self.at([*batch, token, 0])

    def offset(self, feature: Index) -> Index:
        return feature // self.k.lanes * self.strides[-1] + feature % self.k.lanes

    def runs(
        self, features: Scalar, rest: int, at_once: int, carry: list[Vector] | None = None
    ) -> Iterator[tuple[Index, int]]:
        """The first feature of each run, and its length. `rest` is as in the spec."""
        rest %= at_once
        for feature in self.k.range(0, features - rest, at_once, carry):
            yield feature, at_once
        if rest:
            yield features - rest, rest


class AttentionTensors(NamedTuple):
    output: Tokens
    queries: Tokens
    keys: Tokens
    values: Tokens
    operands: Sequence[Strided]
    scratch: Pointer
