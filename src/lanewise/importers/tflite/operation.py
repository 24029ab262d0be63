"""An operation of a TFLite file, and those that the importer adds."""

from dataclasses import dataclass
from enum import StrEnum

from lanewise.errors import ModelError
from lanewise.importers.compositions.quantisation import QuantParams
from lanewise.importers.rules.operation import Operation
from lanewise.importers.tflite.tensors import TensorEntry


class Inserted(StrEnum):
    """Kinds of operation that no file has."""

    COPY = "a copy"
    DEQUANTISE = "a dequantisation"
    QUANTISE = "a quantisation"
    ROUND = "a rounding"
    DILATED_CONV = "a dilated convolution"
    DILATED_DEPTHWISE_CONV = "a dilated depthwise convolution"


@dataclass(slots=True, eq=False)
class LiteOperation(Operation):
    """Rules compute on real values. These fields tell them how the file stores each input and output."""

    input_tensors: tuple[TensorEntry | None, ...] = ()
    output_tensors: tuple[TensorEntry | None, ...] = ()

    def input_tensor(self, position: int) -> TensorEntry:
        return _present(self.input_tensors[position])

    def output_tensor(self, position: int) -> TensorEntry:
        return _present(self.output_tensors[position])

    def input_params(self, position: int) -> QuantParams | None:
        tensor = self.input_tensors[position]
        return tensor.params if tensor else None


def _present(tensor: TensorEntry | None) -> TensorEntry:
    if tensor is None:
        raise ModelError("an input or output is missing")
    return tensor


def copying(label: str, source: str, target: str) -> Operation:
    return Operation(Inserted.COPY, label, (source,), (target,))
