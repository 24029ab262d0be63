"""The cells of recurrent layers, as expressions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise.graph.expression import Expression, argument
from lanewise.graph.operators.recurrent import Cell, Substep

GateFunction = Callable[[Expression], Expression]


class PhaseArguments(NamedTuple):
    slots: list[Expression]
    inputs: list[Expression]
    products: list[Expression]

    @classmethod
    def of(cls, slots: int, gates: int) -> "PhaseArguments":
        arguments = [argument(position) for position in range(slots + 2 * gates)]
        return cls(arguments[:slots], arguments[slots : slots + gates], arguments[slots + gates :])

    @property
    def sums(self) -> list[Expression]:
        return [x + product for x, product in zip(self.inputs, self.products, strict=True)]


def simple_cell(activation: GateFunction) -> Cell:
    (total,) = PhaseArguments.of(1, 1).sums
    return Cell((Substep(0, 1, ((0, activation(total)),)),), states=1)


def gru_cell(gate: GateFunction, candidate: GateFunction) -> Cell:
    """Gates: update, reset, candidate. Slots: the state, and the bias of the candidate's product."""
    given = PhaseArguments.of(2, 3)
    (state, bias), (update, reset) = given.slots, map(gate, given.sums[:2])
    new = candidate(given.inputs[2] + reset * (given.products[2] + bias))
    return Cell((Substep(0, 3, ((0, (1 - update) * new + update * state),)),), states=1)


def reset_first_gru_cell(gate: GateFunction, candidate: GateFunction) -> Cell:
    """The reset comes before the candidate's product. Two more slots hold the update and the reset state."""
    given = PhaseArguments.of(4, 2)
    update, reset = map(gate, given.sums)
    gating = Substep(0, 2, ((2, update), (3, reset * given.slots[0])))
    given = PhaseArguments.of(4, 1)
    state, bias, update, _ = given.slots
    new = candidate(given.sums[0] + bias)
    return Cell((gating, Substep(3, 1, ((0, (1 - update) * new + update * state),))), states=1)


def lstm_cell(
    activations: Sequence[GateFunction],
    has_peepholes: bool,
    coupled: bool = False,
    limited: GateFunction = lambda memory: memory,
) -> Cell:
    """Gates: input, output, forget, candidate. Slots: the output, the memory, and the gates' peepholes.

    The activations are those of the gates, the candidate and the output.
    """
    gate, candidate, squashed = activations
    given = PhaseArguments.of(5 if has_peepholes else 2, 4)
    (_, memory, *peepholes), sums = given.slots, given.sums

    def opening(position: int, seen: Expression) -> Expression:
        return gate(sums[position] + peepholes[position] * seen if peepholes else sums[position])

    admitted = opening(0, memory)
    kept = 1 - admitted if coupled else opening(2, memory)
    memory = limited(kept * memory + admitted * candidate(sums[3]))
    return Cell((Substep(0, 4, ((0, opening(1, memory) * squashed(memory)), (1, memory))),), states=2)
