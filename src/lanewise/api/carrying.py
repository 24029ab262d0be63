"""Carries a model's state from call to call, for a stream and for LiteRT's interpreter.

While no shape changes, every array stays where it is, and a call needs next to nothing of Python. The state
is kept twice. A call reads one copy and writes the other, so one that fails changes nothing.
"""

from collections.abc import Sequence
from typing import Any

from numpy import empty, empty_like, ndarray

from lanewise.api.running import OpenModel
from lanewise.graph.node import Array, DType
from lanewise.runtime.calls import Expectation, packed_ids

Fillings = Sequence[tuple[Any, Array, tuple[int, ...], DType]]  # a key, and the array to fill from its value


class _Turn:
    """One of the two calls that alternate. It keeps alive every array that the driver is told of."""

    __slots__ = ("expected", "ids", "inputs", "offered", "outputs", "state")

    def __init__(
        self,
        expected: Expectation,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        *states: Sequence[Array],
    ) -> None:
        self.expected, self.inputs, self.outputs = expected, inputs, outputs
        self.state, written = states
        self.offered = [*outputs, *written]
        self.ids = packed_ids([*inputs, *self.state, *self.offered])


class Carrier:
    """The outputs that it gives are overwritten by the next call."""

    def __init__(self, model: OpenModel, state: Sequence[Array]) -> None:
        self.model, self._state = model, state
        self._turns: tuple[_Turn, _Turn] | None = None
        self.by_name: Fillings = ()
        self.by_position: Fillings = ()

    @property
    def state(self) -> Sequence[Array]:
        return self._turns[0].state if self._turns else self._state

    def run(self, feeds: Any, inputs: Sequence[Array] | None = None) -> Sequence[Array]:
        """A call with all checks.

        If the feeds' arrays are also given as `inputs`, `repeat` reads them in place, and not a copy.
        """
        results, call = self.model.check_and_run(feeds, self.state)
        return self._carry(results, call.expecting(results) if call else None, inputs)

    def repeat(self, given: Any, fillings: Fillings) -> Sequence[Array] | None:
        """The quick call. It returns None unless the `given` arrays have the last call's shapes and types.

        They are copied into that call's arrays, which for small inputs is quicker than passing new addresses.
        """
        if (turns := self._turns) is None or len(given) != len(fillings):
            return None
        for key, bound, shape, dtype in fillings:
            try:
                array = given[key]
            except KeyError:
                return None
            if type(array) is not ndarray or array.shape != shape or array.dtype != dtype:
                return None
            bound[...] = array
        turn, following = turns
        if outcome := turn.expected.drive(turn.ids, turn.offered):
            return self._carry(outcome[0], outcome[1](), turn.inputs)
        self._turns = following, turn
        return turn.outputs

    def _carry(
        self, results: list[Array], expected: Expectation | None, inputs: Sequence[Array] | None
    ) -> list[Array]:
        names, count = self.model.input_names, len(self.model.output_names)
        outputs, state = results[:count], results[count:]
        self._state, self._turns = state, None
        if expected and expected.inputs[len(names) :] == expected.outputs[count:]:
            inputs = inputs or [empty(shape, dtype) for shape, dtype in expected.inputs[: len(names)]]
            self.by_name = [(name, x, x.shape, x.dtype) for name, x in zip(names, inputs, strict=True)]
            self.by_position = [(position, x, x.shape, x.dtype) for position, x in enumerate(inputs)]
            spare = list(map(empty_like, state))
            there, back = (
                _Turn(expected, inputs, outputs, a, b) for a, b in ((state, spare), (spare, state))
            )
            self._turns = there, back
        return outputs
