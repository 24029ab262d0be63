"""TFLite's fused LSTM. Its results are the outputs, and then the last hidden state and cell state."""

import math
from collections.abc import Sequence

import numpy as np
import tflite

from lanewise.errors import ModelError
from lanewise.graph import activations
from lanewise.graph.expression import Expression, X, call
from lanewise.graph.node import FLOAT, INT8, INT16, INT32, Node, constant
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Broadcast, Concat, Reshape, Slice, Transpose
from lanewise.graph.operators.recurrent import Cell, Recurrence, Substep
from lanewise.graph.operators.tables import tensor_of
from lanewise.importers.compositions import cells
from lanewise.importers.compositions.decompositions import ADD, MULTIPLY, matrix_product, swap_last
from lanewise.importers.compositions.quantisation import QuantParams, fitted_to_range
from lanewise.importers.compositions.shaping import reshape
from lanewise.importers.rules.registry import Operands, Rules
from lanewise.importers.tflite.operation import LiteOperation
from lanewise.shapes.sizes import Dim

RULES = Rules()
LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"

# Positions among the inputs, with the gates in the cell's order: input, output, forget, candidate.
_WEIGHTS, _RECURRENT, _PEEPHOLES, _BIASES = (1, 4, 2, 3), (5, 8, 6, 7), (9, 11, 10), (12, 15, 13, 14)
_PROJECTION, _STATE, _MEMORY, _NORMS = 16, 18, 19, 20
STATES = slice(_STATE, _MEMORY + 1)
_ACTIVATIONS: dict[int, cells.GateFunction] = {
    tflite.ActivationFunctionType.NONE: lambda x: x,
    tflite.ActivationFunctionType.RELU: activations.relu,
    tflite.ActivationFunctionType.RELU_N1_TO_1: lambda x: activations.clip(x, -1, 1),
    tflite.ActivationFunctionType.RELU6: activations.relu6,
    tflite.ActivationFunctionType.TANH: activations.tanh,
}
_SUM_SCALE, _GATE_SCALE = 2.0**-12, 2.0**-15  # of the 16-bit numbers before and after a gate's activation


def _is_hybrid(op: LiteOperation) -> bool:
    """Whether it has float inputs and states, and int8 weights with one scale each and no zero point."""
    positions = [position for position in (*_WEIGHTS, *_RECURRENT) if op.inputs[position]]
    return not any(map(op.input_params, (0, _STATE, _MEMORY))) and all(
        params and params.dtype == INT8 and not params.scale.shape and not params.zero.value().any()
        for params in map(op.input_params, positions)
    )


def _is_mixed(op: LiteOperation, operands: Operands) -> bool:
    types = [params and params.dtype for params in map(op.input_params, (0, 2, _STATE, _MEMORY))]
    if all(dtype is None for dtype in types) or _is_hybrid(op):
        return False
    return any(dtype is None for dtype in types) or types != [INT8, INT8, INT8, INT16] or bool(operands[10])


def _rounded(x: Expression, scale: float, low: int = -(2**15), high: int = 2**15 - 1) -> Expression:
    return call("saturate", x * (1 / scale), low, high) * scale


def _integer_cell(state: QuantParams, memory: QuantParams, coupled: bool, limit: float) -> Cell:
    """Rounds wherever LiteRT holds a 16-bit number. Its activation is always tanh."""
    given = cells.PhaseArguments.of(2, 4)
    sums = [
        _rounded(_rounded(x, _SUM_SCALE) + product, _SUM_SCALE)
        for x, product in zip(given.inputs, given.products, strict=True)
    ]
    admitted, shown, kept = [_rounded(activations.sigmoid(total), _GATE_SCALE) for total in sums[:3]]
    admitted = (1 - _GATE_SCALE) - kept if coupled else admitted
    scale, zero = float(memory.scale.value()), int(state.zero.value())
    added = admitted * _rounded(activations.tanh(sums[3]), _GATE_SCALE)
    most = int(min(limit / scale, 2**15 - 1))
    new = _rounded(_rounded(kept * given.slots[1], scale) + _rounded(added, scale), scale, -most, most)
    output = shown * _rounded(activations.tanh(new), _GATE_SCALE)
    output = _rounded(output, float(state.scale.value()), -128 - zero, 127 - zero)
    return Cell((Substep(0, 4, ((0, output), (1, new))),), states=2)


def _with_row_scales(weights: Node, scales: Sequence[Node], units: Dim) -> Node:
    """The same values as one quantised matrix, so that their product can run on integers."""
    joined = QuantParams(Concat(0)(*map(Broadcast((units, 1)), scales)), constant(0, FLOAT), INT8)
    return joined.dequantised(joined.quantised(weights))


@RULES.add(
    LSTM,
    limits={
        "too few inputs": lambda op, operands: len(operands) < _NORMS,
        "a projection": lambda op, operands: operands[_PROJECTION],
        "layer normalisation": lambda op, operands: any(operands[_NORMS:]),
        "an unusual activation": lambda op, operands: (
            op.integer("FusedActivationFunction", 0) not in _ACTIVATIONS
        ),
        "diagonal weights": lambda op, operands: op.integer("DiagonalRecurrentTensors", 0),
        "other quantisation than int8 weights, or int8 throughout without peepholes": _is_mixed,
    },
)
def lstm(op: LiteOperation, x: Node, *others: Node | None) -> list[Node]:
    inputs, coupled, is_integer = [x, *others], others[0] is None, op.input_params(0) is not None

    def params(position: int) -> QuantParams:
        if (found := op.input_params(position)) is None:
            raise ModelError(f"input {position} is not quantised")
        return found

    def given(position: int) -> Node:
        if (node := inputs[position]) is None:
            raise ModelError(f"input {position} is missing")
        return node

    def gates(positions: Sequence[int]) -> Sequence[int]:
        """A coupled input gate is the opposite of the forget gate, which is the gate of the opposite sum."""
        return (positions[2], *positions[1:]) if coupled else positions

    def signed(parts: Sequence[Node]) -> list[Node]:
        if any(part.shape != parts[0].shape for part in parts):
            raise ModelError(f"the gates have different shapes: {[part.shape for part in parts]}")
        return [Map(-X)(parts[0]) if coupled and not is_integer else parts[0], *parts[1:]]

    if x.rank != 3:
        raise ModelError(f"expected a batch of sequences, found shape {x.shape}")
    limit, activation = op.number("CellClip", 0.0), op.integer("FusedActivationFunction", 0)
    limit = limit if limit > 0 else np.inf
    biases = [given(position) for position in gates(_BIASES)]
    firsts = [given(_STATE), given(_MEMORY)]
    if is_integer:
        cell = _integer_cell(params(_STATE), params(_MEMORY), coupled, limit)
        scales = [MULTIPLY(params(0).scale, params(position).scale) for position in gates(_WEIGHTS)]
        biases = list(map(MULTIPLY, biases, scales))
    else:
        functions = activations.sigmoid, _ACTIVATIONS[activation], _ACTIVATIONS[activation]
        has_peepholes = inputs[_PEEPHOLES[2]] is not None
        cell = cells.lstm_cell(functions, has_peepholes, limited=lambda c: activations.clip(c, -limit, limit))
        if has_peepholes:
            firsts += signed([given(position) for position in gates(_PEEPHOLES)])
    w, r = [Concat(0)(*signed([given(p) for p in gates(group)])) for group in (_WEIGHTS, _RECURRENT)]
    bias, units = Concat(0)(*signed(biases)), r.shape[-1]
    if is_integer or _is_hybrid(op):
        w = _with_row_scales(w, signed([params(position).scale for position in gates(_WEIGHTS)]), units)
    if _is_hybrid(op):  # LiteRT rounds the hidden state too, but here its product is in float32
        fitted = fitted_to_range(x, (2,), symmetric=not op.integer("AsymmetricQuantizeInputs", 0))
        x = fitted.dequantised(fitted.quantised(x))

    order = Transpose((0, 1, 2) if op.integer("TimeMajor", 0) else (1, 0, 2))
    x = order(ADD(matrix_product(x, swap_last(w)), bias))
    times, batch, _ = x.shape
    firsts = [reshape(first, (-1, 1, units)) for first in firsts]
    rows = Recurrence(cell, 1)(x, tensor_of([times], (), INT32), Reshape((1, *r.shape))(r), *firsts)

    def last(position: int, state: Node) -> Node:
        """The state of one sequence serves a larger batch too, and then grows with it."""
        shape = state.shape if math.prod(state.shape) == batch * units else (batch, units)
        return Reshape(shape)(Slice(0, times + position, 1)(rows)) if times > 0 else state

    outputs = order(Reshape((times, batch, units))(Slice(0, 0, times)(rows)))
    return [outputs, last(0, given(_STATE)), last(1, given(_MEMORY))]
