"""ONNX's recurrent layers. The products with the inputs of all steps are one ordinary matrix product."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph import activations
from lanewise.graph.compositions import filled
from lanewise.graph.expression import Expression, X
from lanewise.graph.node import INT8, INT32, UINT8, Node
from lanewise.graph.operators.movement import Concat, Reshape, Slice, Transpose
from lanewise.graph.operators.recurrent import Cell, Recurrence
from lanewise.graph.operators.tables import tensor_of
from lanewise.importers.compositions import cells, shaping
from lanewise.importers.compositions.decompositions import ADD, matrix_product, swap_last
from lanewise.importers.compositions.quantisation import QuantParams, fitted_to_range
from lanewise.importers.dtypes import FLOATS
from lanewise.importers.onnx.elementwise import ACTIVATIONS
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Rules
from lanewise.shapes.sizes import Shape, specialise

RULES = Rules()
_TYPES = FLOATS | {INT32}  # the lengths are integers

_USUAL = (
    "Relu",
    "Tanh",
    "Sigmoid",
    "LeakyRelu",
    "ThresholdedRelu",
    "HardSigmoid",
    "Elu",
    "Softsign",
    "Softplus",
)
_ACTIVATIONS = {name.lower(): ACTIVATIONS[name] for name in _USUAL} | {
    "affine": (lambda alpha, beta: X * alpha + beta, {"alpha": 1.0, "beta": 0.0}),
    "scaledtanh": (lambda alpha, beta: activations.tanh(X * beta) * alpha, {"alpha": 1.0, "beta": 1.0}),
}


def _check(name: str, x: Node, shape: Shape) -> Node:
    if x.shape != shape:
        raise ModelError(f"expected {name} of shape {shape}, found {x.shape}")
    return x


@dataclass
class _RecurrentLayer:
    """What the three kinds share."""

    op: Operation
    gates: int
    x: Node
    w: Node
    r: Node
    lengths: Node | None

    def __post_init__(self) -> None:
        if self.x.rank != 3 or self.r.rank != 3 or 0 in self.r.shape:
            raise ModelError(f"cannot run recurrent weights of shape {self.r.shape} on shape {self.x.shape}")
        direction = self.op.choice("direction", "forward", "reverse", "bidirectional")
        self.directions, self.forwards = 1 + (direction == "bidirectional"), int(direction != "reverse")
        self.batch_first = self.op.integer("layout", 0)
        self.x = Transpose((1, 0, 2))(self.x) if self.batch_first else self.x
        self.steps, self.batch, features = self.x.shape
        self.units = self.op.integer("hidden_size", specialise(self.r.shape[2]))
        _check("W", self.w, (self.directions, self.gates * self.units, features))
        _check("R", self.r, (self.directions, self.gates * self.units, self.units))
        if self.lengths:
            _check("sequence_lens", self.lengths, (self.batch,))

    def activations(self, *usual: str) -> list[list[cells.GateFunction]]:
        """For each direction. An activation takes the next alpha or beta only if it has a use for one."""
        names, count = self.op.texts("activations", usual * self.directions), len(usual)
        if len(names) not in (count * self.directions, count * 2):
            raise ModelError(f"expected {count * self.directions} activations, found {len(names)}")
        given = {
            name: iter(self.op.array(f"activation_{name}", np.zeros(0)).tolist())
            for name in ("alpha", "beta")
        }
        functions: list[cells.GateFunction] = []
        for name in names:
            if name.lower() not in _ACTIVATIONS:
                raise ModelError(f"there is no activation {name!r}")
            formula, defaults = _ACTIVATIONS[name.lower()]
            parameters = [next(given[parameter], default) for parameter, default in defaults.items()]
            functions.append(partial(_applied, formula(*parameters)))
        return [functions[first : first + count] for first in range(0, count * self.directions, count)]

    def clipped(self, activation: cells.GateFunction) -> cells.GateFunction:
        if "clip" not in self.op.attributes:
            return activation
        if not (limit := self.op.number("clip")) > 0:
            raise ModelError(f"clip must be positive, not {limit}")
        return lambda x: activation(activations.clip(x, -limit, limit))

    def zeros(self, count: int = 1) -> Node:
        return filled((self.directions, count * self.units), 0)

    def parts(self, name: str, x: Node | None, *counts: int) -> list[Node]:
        """Of a tensor with some numbers for each unit."""
        whole = self.zeros(sum(counts))
        return shaping.split(_check(name, x or whole, whole.shape), 1, [n * self.units for n in counts])

    def state(self, x: Node | None) -> Node:
        if x is None:
            return self.zeros()
        if self.batch_first:
            return _check("a state", x, (self.batch, self.directions, self.units))
        return Transpose((1, 0, 2))(_check("a state", x, (self.directions, self.batch, self.units)))

    def results(self, by_direction: Sequence[Cell], bias: Node, firsts: Sequence[Node]) -> list[Node]:
        cell, columns = by_direction[0], self.gates * self.units
        matrix = swap_last(Reshape((self.directions * columns, self.x.shape[2]))(self.w))
        x = ADD(matrix_product(self.x, matrix), Reshape((self.directions * columns,))(bias))
        lengths = self.lengths or tensor_of([self.steps], (), INT32)
        weights = shaping.split(self.r, 1, [substep.gates * self.units for substep in cell.substeps])

        def alone(direction: int) -> Node:
            return Recurrence(by_direction[direction], 1 - direction)(
                Slice(2, direction * columns, columns)(x),
                lengths,
                *[Slice(0, direction, 1)(matrix) for matrix in weights],
                *[Slice(first.rank - 2, direction, 1)(first) for first in firsts],
            )

        if cell == by_direction[-1]:
            rows = Recurrence(cell, self.forwards)(x, lengths, *weights, *firsts)
        else:
            rows = Concat(2)(alone(0), alone(1))
        y, *states = shaping.split(rows, 0, [self.steps, *[1] * cell.states])
        states = [Reshape(rows.shape[1:])(state) for state in states]
        if self.batch_first:
            return [Transpose((1, 0, 2, 3))(y), *states]
        return [Transpose((0, 2, 1, 3))(y), *map(Transpose((1, 0, 2)), states)]


def _applied(formula: Expression, x: Expression) -> Expression:
    return formula.substitute([x])


@RULES.add("RNN", types=_TYPES, exact_types=True)
def simple(
    op: Operation,
    x: Node,
    w: Node,
    r: Node,
    bias: Node | None = None,
    lengths: Node | None = None,
    state: Node | None = None,
) -> list[Node]:
    layer = _RecurrentLayer(op, 1, x, w, r, lengths)
    by_direction = [cells.simple_cell(layer.clipped(function)) for (function,) in layer.activations("Tanh")]
    return layer.results(by_direction, ADD(*layer.parts("B", bias, 1, 1)), [layer.state(state)])


@RULES.add("GRU", types=_TYPES, exact_types=True)
def gated(
    op: Operation,
    x: Node,
    w: Node,
    r: Node,
    bias: Node | None = None,
    lengths: Node | None = None,
    state: Node | None = None,
) -> list[Node]:
    layer = _RecurrentLayer(op, 3, x, w, r, lengths)
    input_bias, gate_bias, candidate_bias = layer.parts("B", bias, 3, 2, 1)
    firsts = [layer.state(state), candidate_bias]
    make: Callable[..., Cell] = cells.gru_cell
    if not op.integer("linear_before_reset", 0):
        make, firsts = cells.reset_first_gru_cell, [*firsts, layer.zeros(), layer.zeros()]
    by_direction = [make(*map(layer.clipped, pair)) for pair in layer.activations("Sigmoid", "Tanh")]
    return layer.results(by_direction, ADD(input_bias, Concat(1)(gate_bias, layer.zeros())), firsts)


@RULES.add("LSTM", types=_TYPES, exact_types=True)
def lstm(
    op: Operation,
    x: Node,
    w: Node,
    r: Node,
    bias: Node | None = None,
    lengths: Node | None = None,
    state: Node | None = None,
    memory: Node | None = None,
    peepholes: Node | None = None,
) -> list[Node]:
    layer, coupled = _RecurrentLayer(op, 4, x, w, r, lengths), bool(op.integer("input_forget", 0))
    firsts = [layer.state(state), layer.state(memory)]
    if peepholes:
        firsts += layer.parts("P", peepholes, 1, 1, 1)
    by_direction = []
    for gate, candidate, output in layer.activations("Sigmoid", "Tanh", "Tanh"):
        functions = layer.clipped(gate), layer.clipped(candidate), output
        cell = cells.lstm_cell(functions, peepholes is not None, coupled)
        by_direction.append(cell._replace(rounds_source=op.kind != "LSTM"))
    return layer.results(by_direction, ADD(*layer.parts("B", bias, 4, 4)), firsts)


def _real_weights(quantised: Node, scale: Node, zero: Node) -> Node:
    """Each direction has one scale and zero point, or one for each column."""
    if quantised.rank != 3 or quantised.dtype not in (INT8, UINT8):
        raise ModelError(f"expected matrices of bytes, found {quantised.dtype}{list(quantised.shape)}")
    directions, depth, columns = quantised.shape
    rows = directions * columns

    def for_rows(x: Node) -> Node:
        if x.shape == (directions,):
            return shaping.repeat(x, 0, columns, whole=False)
        return Reshape((rows,))(_check("scales and zero points", x, (directions, columns)))

    matrix = Reshape((rows, depth))(swap_last(quantised))
    params = QuantParams(for_rows(scale), for_rows(zero), quantised.dtype).along(0, matrix.shape)
    return Reshape((directions, columns, depth))(params.dequantised(matrix))


@RULES.add("com.microsoft.DynamicQuantizeLSTM", types=_TYPES | {INT8, UINT8}, exact_types=True)
def quantised_lstm(op: Operation, x: Node, w: Node, r: Node, *others: Node | None) -> list[Node]:
    optional, (w_scale, w_zero, r_scale, r_zero) = others[:5], (*others[5:], None, None, None, None)[:4]
    if not (w_scale and w_zero and r_scale and r_zero):
        raise ModelError("needs a scale and a zero point for both W and R")
    fitted = fitted_to_range(x, tuple(range(x.rank)))
    params = QuantParams(Reshape(())(fitted.scale), Reshape(())(fitted.zero), UINT8)
    x = params.dequantised(params.quantised(x, divides=True))
    return lstm(op, x, _real_weights(w, w_scale, w_zero), _real_weights(r, r_scale, r_zero), *optional)
