"""A fallback for operators that only move elements, whose NumPy meaning holds for every type."""

from collections.abc import Sequence

import numpy as np

from lanewise.graph.node import Array, DType, Node, constant
from lanewise.importers.rules.interpreting import Interpreted
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Build


def by_meaning(operation: Operation, build: Build, results: Sequence[DType]) -> Interpreted:
    def run(arrays: Sequence[Array | None]) -> list[Array]:
        built = build(operation, *[None if array is None else constant(array) for array in arrays])
        return [np.array(node.value(), order="C") for node in ([built] if isinstance(built, Node) else built)]

    return Interpreted(run, results, foldable=False)
