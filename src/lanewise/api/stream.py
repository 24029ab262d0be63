"""The public face of a model's state."""

from collections.abc import Mapping
from typing import Any, NoReturn

from numpy import ndarray
from numpy.typing import ArrayLike

from lanewise.api.carrying import Carrier
from lanewise.api.running import OpenModel
from lanewise.errors import LanewiseError
from lanewise.graph.node import Array


def closed_error() -> LanewiseError:
    return LanewiseError("the model has been closed")


class Stream:
    """A run of calls that carries the model's state from each to the next. Made by `Model.stream`.

    It shares the model's weights. One thread at a time may use it.
    """

    def __init__(self, model: OpenModel) -> None:
        self.inputs, self.outputs = model.interface.given_inputs, model.interface.outputs
        self._output_names = model.numbered_outputs
        self._carrier: Carrier | None = Carrier(model, model.initial_state)

    def run(self, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """As `Model.run`. A call that raises an error leaves the state as it was."""
        carrier = self._carrier or self._open()
        results = (type(feeds) is dict and carrier.repeat(feeds, carrier.by_name)) or carrier.run(feeds)
        outputs = {}
        for position, name in self._output_names:
            outputs[name] = results[position].copy()
        return outputs

    def __call__(self, *arrays: ArrayLike) -> Any:
        """Takes the inputs in order, and returns the output, or a tuple if there are several."""
        carrier = self._carrier or self._open()
        results = carrier.repeat(arrays, carrier.by_position) or carrier.run(carrier.model.named(arrays))
        return results[0].copy() if len(results) == 1 else tuple(map(ndarray.copy, results))

    def reset(self) -> None:
        """Goes back to the state that the model starts from."""
        model = self._open().model
        self._carrier = Carrier(model, model.initial_state)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a stream cannot be pickled or copied; make another from its model")

    def _open(self) -> Carrier:
        if (carrier := self._carrier) is None:
            raise closed_error()
        return carrier

    def _close(self) -> None:
        self._carrier = None
