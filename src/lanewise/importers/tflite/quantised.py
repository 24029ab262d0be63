"""Makes a quantised TFLite graph one over real values, rounded wherever the file quantises."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import tflite

from lanewise.errors import ModelError
from lanewise.graph.node import FLOAT, Node
from lanewise.importers.compositions.decompositions import MULTIPLY
from lanewise.importers.compositions.quantisation import QuantParams
from lanewise.importers.dtypes import EXACT, NATIVE
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Rules, always
from lanewise.importers.tflite import movement
from lanewise.importers.tflite.handles import ASSIGN, READ
from lanewise.importers.tflite.operation import Inserted, LiteOperation, copying
from lanewise.importers.tflite.tensors import TensorEntry
from lanewise.program.interface import TensorInfo

INSERTED_RULES = Rules()

# The positions of the data, the weights and the bias among an operator's inputs.
_BIASED = {
    "CONV_2D": (0, 1, 2),
    "DEPTHWISE_CONV_2D": (0, 1, 2),
    "FULLY_CONNECTED": (0, 1, 2),
    "TRANSPOSE_CONV": (2, 1, 3),
}
_HYBRID = ("CONV_2D", "FULLY_CONNECTED", "EMBEDDING_LOOKUP")
_SELECTING = {
    *movement.RULES,
    Inserted.COPY,
    "MAX_POOL_2D",
    "RESIZE_NEAREST_NEIGHBOR",
    "REDUCE_MAX",
    "REDUCE_MIN",
}


def _params(op: LiteOperation) -> QuantParams:
    params = op.input_params(0)
    if params is None or params.scale.shape:
        raise ModelError("only weights may have a scale for each channel")
    return params


@INSERTED_RULES.add(Inserted.DEQUANTISE, types=EXACT, results=always(FLOAT))
def dequantise(op: LiteOperation, x: Node) -> Node:
    return _params(op).dequantised(x)


@INSERTED_RULES.add(Inserted.QUANTISE, results=lambda op, operands: [_params(op).dtype])
def quantise(op: LiteOperation, x: Node) -> Node:
    return _params(op).quantised(x)


@INSERTED_RULES.add(Inserted.ROUND)
def rounding(op: LiteOperation, x: Node) -> Node:
    return _params(op).dequantised(_params(op).quantised(x))


@INSERTED_RULES.add(Inserted.COPY, types=NATIVE, folds=True)
def copy(op: Operation, x: Node) -> Node:
    return x


def with_signed_weights(op: LiteOperation, tensors: dict[str, TensorEntry]) -> Operation:
    """Old converters stored the signed weights of a layer with float results in a UINT8 tensor.

    The layer gets a tensor of its own, because any other reader still takes them as unsigned.
    """
    if (
        op.kind not in _HYBRID
        or len(op.inputs) < 2
        or not (all(op.inputs[:2]) and op.outputs and op.outputs[0])
    ):
        return op
    result, weights = tensors[op.outputs[0]], tensors[op.inputs[1]]
    if result.dtype.kind != "f" or weights.table.Type() != tflite.TensorType.UINT8:
        return op
    if weights.params is None or weights.params.zero.value().any():
        return op
    name, signed = f"{op.inputs[1]} signed", np.dtype(np.int8)
    tensors[name] = TensorEntry(weights.table, signed, replace(weights.params, dtype=signed))
    inputs = op.inputs[0], name, *op.inputs[2:]
    return replace(op, inputs=inputs, input_tensors=tuple(map(tensors.get, inputs)))


def with_real_bias(
    op: Operation, tensors: Mapping[str, TensorEntry], constants: dict[str, Node]
) -> Operation:
    """An integer bias counts in units of the data's scale times the weights', whatever its tensor says."""
    if op.kind not in _BIASED or len(op.inputs) != _BIASED[op.kind][2] + 1 or not all(op.inputs):
        return op
    data, weights, bias = [op.inputs[position] for position in _BIASED[op.kind]]
    data_params, weight_params = tensors[data].params, tensors[weights].params
    if not (data_params and weight_params and bias in constants and constants[bias].dtype.kind == "i"):
        return op
    name = f"{bias} of {op.outputs[0]}"
    constants[name] = MULTIPLY(constants[bias], MULTIPLY(data_params.scale, weight_params.scale))
    return replace(op, inputs=(*op.inputs[:-1], name))


def _identity(params: QuantParams | None) -> object:
    return params and (params.dtype, params.scale.key(), params.zero.key())


def _rounded_outputs(op: Operation, tensors: Mapping[str, TensorEntry]) -> list[str]:
    """An operator that only selects among values of the same scale and zero point needs no rounding."""
    rounded = [name for name in op.outputs if name and tensors[name].params]
    if rounded and op.kind in _SELECTING and not op.integer("FusedActivationFunction", 0):
        found = {_identity(tensors[name].params) for name in op.inputs if name in tensors} - {None}
        return [name for name in rounded if found != {_identity(tensors[name].params)}]
    return rounded


def with_roundings(
    operations: Iterable[Operation],
    tensors: dict[str, TensorEntry],
    inputs: Mapping[str, TensorInfo],
    outputs: Iterable[tuple[str, TensorInfo]],
) -> Iterator[Operation]:
    """Inputs, outputs and variables hold quantised values. This also joins them to the tensors inside."""

    def converting(kind: Inserted, label: str, tensor: str, source: str, target: str) -> Operation:
        if tensors[tensor].params is None:
            return copying(label, source, target)
        return LiteOperation(kind, label, (source,), (target,), input_tensors=(tensors[tensor],))

    def quantising(label: str, tensor: str, target: str) -> Operation:
        return converting(Inserted.QUANTISE, label, tensor, unrounded.get(tensor, tensor), target)

    for name, info in inputs.items():
        yield converting(Inserted.DEQUANTISE, f"input {info.name!r}", name, info.name, name)
    unrounded: dict[str, str] = {}
    for op in operations:
        if op.kind == ASSIGN:
            variable, source = op.inputs
            stored = f"{source} stored {len(tensors)}"
            tensors[stored] = replace(tensors[source], params=None)
            yield quantising(op.label, source, stored)
            yield replace(op, inputs=(variable, stored))
        elif op.kind == READ:
            (target,) = op.outputs
            yield replace(op, outputs=(f"{target} stored",))
            yield converting(Inserted.DEQUANTISE, op.label, target, f"{target} stored", target)
        elif op.kind == "CAST" and len(op.inputs) == len(op.outputs) == 1:  # it ignores the scales
            (source,), (target,) = op.inputs, op.outputs
            yield quantising(op.label, source, f"{target} before")
            yield replace(op, inputs=(f"{target} before",), outputs=(f"{target} after",))
            yield converting(Inserted.DEQUANTISE, op.label, target, f"{target} after", target)
        elif rounded := _rounded_outputs(op, tensors):
            for name in rounded:
                unrounded[name] = f"{name} unrounded"
                yield converting(Inserted.ROUND, op.label, name, unrounded[name], name)
            yield replace(op, outputs=tuple([unrounded.get(name, name) for name in op.outputs]))
        else:
            yield op
    for name, info in dict.fromkeys(outputs):
        yield quantising(f"output {info.name!r}", name, info.name)
