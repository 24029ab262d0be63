"""What a reader makes of a file, in terms that both formats share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lanewise.errors import InputError
from lanewise.graph.node import DType, Node
from lanewise.importers.rules.interpreting import Interpret
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Rules
from lanewise.program.interface import DeclaredShapes, Ranges, TensorInfo, Variable, fits

UNDECLARED: DType = np.dtype(np.void)  # the type of an output that the file only names


@dataclass(frozen=True)
class ParsedModel:
    """A parsed file. An input that is also among the constants is optional."""

    operations: Sequence[Operation]
    constants: Mapping[str, Node]
    inputs: Sequence[TensorInfo]
    outputs: Sequence[TensorInfo]
    rules: Rules
    metadata: Mapping[str, str]
    interpret: Interpret = lambda operation, operands: None
    # The types that the file gives to inner tensors. They let checks go on past a refused operation.
    declared_types: Mapping[str, DType] = field(default_factory=dict)
    state: Sequence[Variable] = ()  # whose tensors are not among `inputs`, `outputs` or `constants`
    ranges: Mapping[str, Ranges] = field(default_factory=dict)  # by input, of a compiled file

    def with_shapes(self, shapes: DeclaredShapes) -> "ParsedModel":
        """Replaces the inputs' declared shapes. If one contradicts the file, the outputs' are forgotten."""
        required = {info.name: info for info in self.inputs if info.name not in self.constants}
        outputs = self.outputs
        for name, shape in shapes.items():
            if name not in required:
                raise InputError(f"the model has no input {name!r}; it takes {list(required)}")
            declared = required[name].shape
            if declared is not None and len(shape) != len(declared):
                outputs = [replace(info, shape=None) for info in outputs]
            elif declared and not fits(shape, declared):
                outputs = [replace(info, shape=info.shape and (None,) * len(info.shape)) for info in outputs]
        inputs = [replace(info, shape=shapes.get(info.name, info.shape)) for info in self.inputs]
        return replace(self, inputs=inputs, outputs=outputs)
