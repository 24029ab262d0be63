"""The values of a file's variables, which all signatures of an interpreter share."""

from collections.abc import Iterable

from lanewise.errors import ModelError
from lanewise.graph.node import Array, DType
from lanewise.program.interface import Variable


class Variables:
    def __init__(self) -> None:
        self.values: dict[str, Array] = {}  # by name. One that is missing has its initial value.
        self._types: dict[str, DType] = {}

    def declare(self, variables: Iterable[Variable]) -> None:
        """Generated code trusts the type of the state that it is given."""
        for variable in variables:
            dtype = self._types.setdefault(variable.name, variable.initial.dtype)
            if dtype != variable.initial.dtype:
                raise ModelError(f"variable {variable.name} is both {dtype} and {variable.initial.dtype}")

    def reset_tensors(self, variables: Iterable[Variable]) -> None:
        """As in LiteRT, nothing resets a resource variable."""
        for variable in variables:
            if not variable.is_resource:
                self.values.pop(variable.name, None)
