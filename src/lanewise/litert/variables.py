"""The values of a file's variables, which all signatures of an interpreter share."""

from collections.abc import Iterable

import numpy as np

from lanewise.api.carrying import Carrier
from lanewise.api.loading import LoadedModel
from lanewise.errors import ModelError
from lanewise.graph.node import Array, DType
from lanewise.program.interface import Variable


class Variables:
    def __init__(self) -> None:
        self._values: dict[str, Array] = {}  # by name. One that is missing has its initial value.
        self._carrier: Carrier | None = None  # of the last call, whose values are newer
        self._types: dict[str, DType] = {}
        self._resources: dict[str, Array] = {}  # the initial value of each resource variable

    def declare(self, variables: Iterable[Variable]) -> None:
        """Generated code trusts the type of the state that it is given."""
        for variable in variables:
            dtype = self._types.setdefault(variable.name, variable.initial.dtype)
            if dtype != variable.initial.dtype:
                raise ModelError(f"variable {variable.name} is both {dtype} and {variable.initial.dtype}")
            if variable.is_resource:
                self._resources.setdefault(variable.name, variable.initial)

    def changed_resources(self) -> list[str]:
        self._take_back()
        initial = self._resources
        return [x for x in initial if x in self._values and not np.array_equal(self._values[x], initial[x])]

    def carrier_for(self, model: LoadedModel) -> Carrier:
        """What its calls make of the variables is seen by those of any later carrier."""
        if self._carrier is None or self._carrier.model is not model:
            self._carrier = Carrier(model, self.state_for(model))
        return self._carrier

    def state_for(self, model: LoadedModel) -> list[Array]:
        self._take_back()
        return list(map(self._values.get, [x.name for x in model.interface.state], model.initial_state))

    def reset_tensors(self, variables: Iterable[Variable]) -> None:
        """As in LiteRT, nothing resets a resource variable."""
        self._take_back()
        for variable in variables:
            if not variable.is_resource:
                self._values.pop(variable.name, None)

    def _take_back(self) -> None:
        if carrier := self._carrier:
            self._values.update(
                zip([x.name for x in carrier.model.interface.state], carrier.state, strict=True)
            )
            self._carrier = None
