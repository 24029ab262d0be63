"""TFLite's fused LSTM. Every call starts from states of zero."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import tflite

from lanewise.errors import ModelError
from lanewise.graph import activations
from lanewise.graph.expression import Expression, X, call
from lanewise.graph.node import INT8, INT16, INT32, Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Concat, Reshape, Slice, Transpose
from lanewise.graph.operators.recurrent import Cell, Recurrence, Substep
from lanewise.graph.operators.tables import tensor_of
from lanewise.importers.compositions import cells
from lanewise.importers.compositions.decompositions import ADD, MULTIPLY, matrix_product, swap_last
from lanewise.importers.compositions.quantisation import QuantParams
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Operands, Rules
from lanewise.importers.tflite.tensors import TensorEntry

RULES = Rules()
LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"

# Positions among the inputs, with the gates in the cell's order: input, output, forget, candidate.
_WEIGHTS, _RECURRENT, _PEEPHOLES, _BIASES = (1, 4, 2, 3), (5, 8, 6, 7), (9, 11, 10), (12, 15, 13, 14)
_PROJECTION, _STATE, _MEMORY, _NORMS = 16, 18, 19, 20
_ACTIVATIONS: dict[int, cells.GateFunction] = {
    tflite.ActivationFunctionType.NONE: lambda x: x,
    tflite.ActivationFunctionType.RELU: activations.relu,
    tflite.ActivationFunctionType.RELU_N1_TO_1: lambda x: activations.clip(x, -1, 1),
    tflite.ActivationFunctionType.RELU6: activations.relu6,
    tflite.ActivationFunctionType.TANH: activations.tanh,
}
_SUM_STEP, _GATE_STEP = 2.0**-12, 2.0**-15  # of the 16-bit numbers before and after a gate's activation


def with_lstm_grids(op: Operation, tensors: Mapping[str, TensorEntry]) -> Operation:
    """An integer LSTM rounds inside too, so its rule must know how each input is quantised."""
    if op.kind != LSTM:
        return op
    grids = [tensors[name].params if name else None for name in op.inputs]
    return replace(op, attributes={**op.attributes, "grids": grids})


def _is_mixed(op: Operation, operands: Operands) -> bool:
    grids = op.attributes["grids"]
    types = [grids[position] and grids[position].dtype for position in (0, 2, _STATE, _MEMORY)]
    if all(dtype is None for dtype in types):
        return False
    return any(dtype is None for dtype in types) or types != [INT8, INT8, INT8, INT16] or bool(operands[10])


def _rounded(x: Expression, step: float, low: int = -(2**15), high: int = 2**15 - 1) -> Expression:
    return call("saturate", x * (1 / step), low, high) * step


def _integer_cell(state: QuantParams, memory: QuantParams, coupled: bool, limit: float) -> Cell:
    """Rounds wherever LiteRT holds a 16-bit number. Its activation is always tanh."""
    given = cells.PhaseArguments.of(2, 4)
    sums = [
        _rounded(_rounded(x, _SUM_STEP) + product, _SUM_STEP)
        for x, product in zip(given.inputs, given.products, strict=True)
    ]
    admitted, shown, kept = [_rounded(activations.sigmoid(total), _GATE_STEP) for total in sums[:3]]
    admitted = (1 - _GATE_STEP) - kept if coupled else admitted
    step, zero = float(memory.scale.value()), int(state.zero.value())
    added = admitted * _rounded(activations.tanh(sums[3]), _GATE_STEP)
    most = int(min(limit / step, 2**15 - 1))
    new = _rounded(_rounded(kept * given.slots[1], step) + _rounded(added, step), step, -most, most)
    output = shown * _rounded(activations.tanh(new), _GATE_STEP)
    output = _rounded(output, float(state.scale.value()), -128 - zero, 127 - zero)
    return Cell((Substep(0, 4, ((0, output), (1, new))),), states=2)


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
        "other quantisation than int8 throughout, without peepholes": _is_mixed,
    },
)
def lstm(op: Operation, x: Node, *others: Node | None) -> Node:
    inputs, grids, coupled = [x, *others], op.attributes["grids"], others[0] is None

    def given(position: int) -> Node:
        if (node := inputs[position]) is None:
            raise ModelError(f"input {position} is missing")
        return node

    def gates(positions: Sequence[int]) -> Sequence[int]:
        """A coupled input gate is the opposite of the forget gate, which is the gate of the opposite sum."""
        return (positions[2], *positions[1:]) if coupled else positions

    def signed(parts: Sequence[Node]) -> list[Node]:
        if len({part.shape for part in parts}) != 1:
            raise ModelError(f"the gates have different shapes: {[part.shape for part in parts]}")
        return [Map(-X)(parts[0]) if coupled and not grids[0] else parts[0], *parts[1:]]

    if x.rank != 3:
        raise ModelError(f"expected a batch of sequences, found shape {x.shape}")
    limit, activation = op.number("CellClip", 0.0), op.integer("FusedActivationFunction", 0)
    limit = limit if limit > 0 else np.inf
    biases = [given(position) for position in gates(_BIASES)]
    firsts = [given(_STATE), given(_MEMORY)]
    if grids[0]:
        cell = _integer_cell(grids[_STATE], grids[_MEMORY], coupled, limit)
        scales = [MULTIPLY(grids[0].scale, grids[position].scale) for position in gates(_WEIGHTS)]
        biases = list(map(MULTIPLY, biases, scales))
    else:
        functions = activations.sigmoid, _ACTIVATIONS[activation], _ACTIVATIONS[activation]
        has_peepholes = inputs[_PEEPHOLES[2]] is not None
        cell = cells.lstm_cell(functions, has_peepholes, limited=lambda c: activations.clip(c, -limit, limit))
        if has_peepholes:
            firsts += signed([given(position) for position in gates(_PEEPHOLES)])
    w, r = [Concat(0)(*signed([given(p) for p in gates(group)])) for group in (_WEIGHTS, _RECURRENT)]
    bias, units = Concat(0)(*signed(biases)), r.shape[-1]

    order = Transpose((0, 1, 2) if op.integer("TimeMajor", 0) else (1, 0, 2))
    x = order(ADD(matrix_product(x, swap_last(w)), bias))
    steps, batch, _ = x.shape
    firsts = [Reshape((first.shape[0] if first.rank == 2 else 1, 1, units))(first) for first in firsts]
    rows = Recurrence(cell, 1)(x, tensor_of([steps], (), INT32), Reshape((1, *r.shape))(r), *firsts)
    return order(Reshape((steps, batch, units))(Slice(0, 0, steps)(rows)))
