"""How to work out the constants that depend on the dimensions, without the graph that they came from."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lanewise.graph.node import Array, Constant, Node, Operator, topological_order
from lanewise.shapes.recorder import Recorder
from lanewise.shapes.sizes import with_slots
from lanewise.shapes.tape import filled_in


class Application(NamedTuple):
    op: Operator  # with Slots in place of Sizes
    inputs: tuple[int, ...]  # positions of earlier applications


@dataclass(frozen=True)
class ConstantRecipe:
    applications: tuple[Application, ...]
    results: tuple[int, ...]

    @classmethod
    def of(cls, results: Sequence[Node], recorder: Recorder) -> "ConstantRecipe":
        """What does not vary is worked out now, and what is asked for twice is worked out once."""
        known: dict[Hashable, int] = {}
        applications: list[Application] = []
        positions: dict[Node, int] = {}

        def position_of(node: Node) -> int:
            if node not in positions:
                if node.varies:
                    made = Application(with_slots(node.op, recorder), tuple(map(position_of, node.inputs)))
                else:
                    made = Application(Constant(node.value()), ())
                positions[node] = known.setdefault(made if node.varies else node.key(), len(applications))
                if positions[node] == len(applications):
                    applications.append(made)
            return positions[node]

        for result in results:
            result.check_effort()
        for node in topological_order(results):
            if node.varies:
                position_of(node)
        return cls(tuple(applications), tuple([positions[node] for node in results]))

    def run(self, numbers: Sequence[Any]) -> list[Array]:
        """`numbers` are the results of the tape."""
        values: list[Array] = []
        for op, inputs in self.applications:
            values.append(np.asarray(filled_in(op, numbers).evaluate(*[values[i] for i in inputs])))
        return [values[position] for position in self.results]
