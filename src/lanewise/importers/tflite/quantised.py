"""Makes a quantised TFLite graph one over real values, rounded wherever the file would store codes."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import tflite

from lanewise.errors import ModelError
from lanewise.graph.node import FLOAT, INT8, Node
from lanewise.importers.compositions.decompositions import MULTIPLY
from lanewise.importers.compositions.quantisation import QuantParams
from lanewise.importers.dtypes import EXACT, FLOAT16, NATIVE
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Rules, always
from lanewise.importers.tflite import movement
from lanewise.importers.tflite.tensors import TensorEntry
from lanewise.program.interface import TensorInfo

ROUNDING_RULES = Rules()

# The positions of the data, the weights and the bias among an operator's inputs.
_BIASED = {
    "CONV_2D": (0, 1, 2),
    "DEPTHWISE_CONV_2D": (0, 1, 2),
    "FULLY_CONNECTED": (0, 1, 2),
    "TRANSPOSE_CONV": (2, 1, 3),
}
_HYBRID = ("CONV_2D", "FULLY_CONNECTED", "EMBEDDING_LOOKUP")
_SELECTING = {*movement.RULES, "(copy)", "MAX_POOL_2D", "RESIZE_NEAREST_NEIGHBOR", "REDUCE_MAX", "REDUCE_MIN"}


def _params(op: Operation) -> QuantParams:
    params: QuantParams = op.attributes["params"]
    if params.scale.shape:
        raise ModelError("only weights may have a scale for each channel")
    return params


@ROUNDING_RULES.add("(values)", types=EXACT, results=always(FLOAT))
def values(op: Operation, codes: Node) -> Node:
    return _params(op).values(codes)


@ROUNDING_RULES.add("(codes)", results=lambda op, operands: [_params(op).dtype])
def codes(op: Operation, x: Node) -> Node:
    return _params(op).codes(x)


@ROUNDING_RULES.add("(rounding)")
def rounding(op: Operation, x: Node) -> Node:
    return _params(op).values(_params(op).codes(x))


@ROUNDING_RULES.add("(copy)", types=NATIVE, folds=True)
def copy(op: Operation, x: Node) -> Node:
    return x


def with_signed_weights(op: Operation, tensors: dict[str, TensorEntry]) -> Operation:
    """Old converters stored the signed weights of a layer with float results in a UINT8 tensor.

    The layer gets a tensor of its own, because any other reader still takes the codes as unsigned.
    """
    if op.kind not in _HYBRID or len(op.inputs) < 2 or not all(op.inputs[:2]):
        return op
    result, weights = tensors[op.outputs[0]], tensors[op.inputs[1]]
    if result.dtype.kind != "f" or weights.table.Type() != tflite.TensorType.UINT8:
        return op
    if weights.params is None or weights.params.zero.value().any():
        return op
    name, signed = f"{op.inputs[1]} signed", np.dtype(np.int8)
    tensors[name] = TensorEntry(weights.table, signed, replace(weights.params, dtype=signed))
    return replace(op, inputs=(op.inputs[0], name, *op.inputs[2:]))


def with_dynamic_range(
    op: Operation, tensors: Mapping[str, TensorEntry], constants: Container[str]
) -> Operation:
    """A layer with float input and 8-bit weights quantises its input as it runs. This notes how."""
    if op.kind not in ("CONV_2D", "FULLY_CONNECTED") or len(op.inputs) < 2 or not all(op.inputs[:2]):
        return op
    data, weights = tensors[op.inputs[0]], tensors[op.inputs[1]]
    if data.dtype != FLOAT or weights.params is None or weights.params.dtype != INT8 or weights.is_packed:
        return op
    if op.inputs[1] not in constants:
        return op
    if op.kind == "CONV_2D":
        symmetric = not weights.params.scale.shape
    else:
        symmetric = not op.integer("AsymmetricQuantizeInputs", 0)
    return replace(op, attributes={**op.attributes, "symmetric input": symmetric})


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


def with_roundings(
    operations: Iterable[Operation],
    tensors: Mapping[str, TensorEntry],
    inputs: Mapping[str, TensorInfo],
    outputs: Iterable[tuple[str, TensorInfo]],
) -> Iterator[Operation]:
    """Also joins the model's inputs and outputs, which stay codes, to the tensors inside."""

    def converting(kind: str, label: str, tensor: str, source: str, target: str) -> Operation:
        params = tensors[tensor].params
        return Operation(kind if params else "(copy)", label, (source,), (target,), {"params": params})

    for name, info in inputs.items():
        yield converting("(values)", f"input {info.name!r}", name, info.name, name)
    unrounded: dict[str, str] = {}
    for op in operations:
        if op.kind == "CAST" and len(op.inputs) == len(op.outputs) == 1:  # it converts codes, not values
            (source,), (target,) = op.inputs, op.outputs
            yield converting("(codes)", op.label, source, source, f"{target} before")
            options = {**op.attributes, "to float16": tensors[target].dtype == FLOAT16}
            yield replace(op, inputs=(f"{target} before",), outputs=(f"{target} after",), attributes=options)
            yield converting("(values)", op.label, target, f"{target} after", target)
            continue
        if op.kind == "AVERAGE_POOL_2D" and op.inputs and op.inputs[0]:  # it averages codes, not values
            op = replace(op, attributes={**op.attributes, "params": tensors[op.inputs[0]].params})
        if op.kind == "RESIZE_BILINEAR" and op.inputs and op.inputs[0]:  # LiteRT has a kernel for each sign
            op = replace(
                op, attributes={**op.attributes, "signed codes": tensors[op.inputs[0]].dtype.kind == "i"}
            )
        rounded = [name for name in op.outputs if name and tensors[name].params]
        if rounded and op.kind in _SELECTING and not op.integer("FusedActivationFunction", 0):
            found = {_identity(tensors[name].params) for name in op.inputs if name in tensors} - {None}
            rounded = [name for name in rounded if found != {_identity(tensors[name].params)}]
        for name in rounded:
            unrounded[name] = f"{name} unrounded"
            yield converting("(rounding)", op.label, name, unrounded[name], name)
        if rounded:
            op = replace(op, outputs=tuple([unrounded.get(name, name) for name in op.outputs]))
        yield op
    for name, info in dict.fromkeys(outputs):
        yield converting("(codes)", f"output {info.name!r}", name, unrounded.get(name, name), info.name)
