"""ONNX's operators that sum along axes: reductions, normalisations and matrix products."""

import math
from collections.abc import Callable
from functools import lru_cache

from lanewise.errors import ModelError
from lanewise.graph.compositions import mean
from lanewise.graph.expression import X, Y, Z, call, in_type
from lanewise.graph.node import FLOAT, Node
from lanewise.graph.operators.arithmetic import Map, Reduce
from lanewise.graph.operators.movement import Reshape
from lanewise.graph.operators.rowwise import Normalise, Softmax
from lanewise.graph.operators.spatial import Pool
from lanewise.graph.operators.tables import size_constant
from lanewise.graph.window import Window, WindowAxis
from lanewise.importers.compositions import decompositions
from lanewise.importers.compositions.decompositions import ADD, MULTIPLY, SQUARE, SUBTRACT, reduced, swap_last
from lanewise.importers.compositions.shaping import (
    axis_of,
    counting,
    distinct_axes,
    integers,
    running_sum,
    sliced,
    squeeze,
)
from lanewise.importers.dtypes import ARITHMETIC, INT64, NATIVE
from lanewise.importers.onnx.movement import listed
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Rules, always

RULES = Rules()
_AFFINE, _OFFSET = Map(X * Y + Z), Map(X - Y * Z)
_LOG, _SQRT = (Map(call(name, X)) for name in ("log", "sqrt"))


def _sum(x: Node, axes: tuple[int, ...]) -> Node:
    return reduced("sum", x, axes)


def _log_sum_exp(x: Node, axes: tuple[int, ...]) -> Node:
    finite_peak = Map(call("where", call("less", call("abs", X), math.inf), X, 0))(Reduce("max", axes)(x))
    return Map(call("log", X) + Y)(_sum(Map(call("normal_exp", X - Y))(x, finite_peak), axes), finite_peak)


_REDUCTIONS: dict[str, Callable[[Node, tuple[int, ...]], Node]] = {
    "ReduceSum": _sum,
    "ReduceProd": lambda x, axes: reduced("prod", x, axes),
    "ReduceMax": lambda x, axes: reduced("max", x, axes),
    "ReduceMin": lambda x, axes: reduced("min", x, axes),
    "ReduceMean": decompositions.average,
    "ReduceL1": lambda x, axes: _sum(Map(in_type(call("abs", X), x.dtype), x.dtype)(x), axes),
    "ReduceL2": lambda x, axes: _SQRT(_sum(SQUARE(x), axes)),
    "ReduceLogSum": lambda x, axes: _LOG(_sum(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceSumSquare": lambda x, axes: _sum(Map(in_type(X * X, x.dtype), x.dtype)(x), axes),
}


@RULES.add("ReduceMax", "ReduceMin", needs_value=(1,), types=NATIVE, exact_types=True)
@RULES.add("ReduceSum", "ReduceProd", needs_value=(1,), types=ARITHMETIC, exact_types=True, folds=True)
@RULES.add("ReduceMean", "ReduceL1", "ReduceSumSquare", needs_value=(1,), types=ARITHMETIC, exact_types=True)
@RULES.add(*_REDUCTIONS, needs_value=(1,))
def reduce(op: Operation, x: Node, axes: Node | None = None) -> Node:
    everything = () if op.integer("noop_with_empty_axes", 0) else range(x.rank)
    chosen = distinct_axes(listed(op, "axes", axes) or everything, x.rank)
    result = _REDUCTIONS[op.kind](x, chosen)
    return result if op.integer("keepdims", 1) else squeeze(result, chosen)


@RULES.add("CumSum", needs_value=(1,), types=ARITHMETIC, exact_types=True)
def cumulative_sum(op: Operation, x: Node, axis: Node) -> Node:
    (position,) = integers(axis)
    exclusive, reverse = (bool(op.integer(name, 0)) for name in ("exclusive", "reverse"))
    return running_sum(x, axis_of(position, x.rank), exclusive, reverse)


@RULES.add("ArgMax", "ArgMin", types=NATIVE, results=always(INT64))
def find_best(op: Operation, x: Node) -> Node:
    axis = axis_of(op.integer("axis", 0), x.rank)
    find = Reduce("argmax" if op.kind == "ArgMax" else "argmin", (axis,))
    if op.integer("select_last_index", 0):
        last = Reshape(())(size_constant([x.shape[axis] - 1]))
        index = Map(X - Y, INT64)(last, find(sliced(x, axis, None, None, -1)))
    else:
        index = find(x)
    return index if op.integer("keepdims", 1) else squeeze(index, (axis,))


@RULES.add("GlobalAveragePool", "GlobalMaxPool")
def global_pool(op: Operation, x: Node) -> Node:
    axes = tuple(range(2, x.rank))
    return mean(x, axes) if op.kind == "GlobalAveragePool" else Reduce("max", axes)(x)


def _row_axes(op: Operation, x: Node) -> tuple[int, ...]:
    """Before opset 13, a row spans the axis and all that follow it."""
    axis = axis_of(op.integer("axis", -1 if op.version >= 13 else 1), x.rank)
    return (axis,) if op.version >= 13 else tuple(range(axis, x.rank))


@RULES.add("Softmax", "LogSoftmax")
def normalised_exponential(op: Operation, x: Node) -> Node:
    axes = _row_axes(op, x)
    return Softmax(axes)(x) if op.kind == "Softmax" else decompositions.log_softmax(x, axes)


@RULES.add("Hardmax")
def mark_best(op: Operation, x: Node) -> Node:
    """One at the first of each row's largest elements, and zero elsewhere."""
    if 0 in x.shape:
        return x
    axes = _row_axes(op, x)
    before, length, after = x.shape[: axes[0]], math.prod([x.shape[i] for i in axes]), x.shape[axes[-1] + 1 :]
    best = Reduce("argmax", (len(before),))(Reshape((*before, length, *after))(x))
    is_best = Map(in_type(call("equal", X, Y), INT64))(best, counting(length, len(after)))
    return Reshape(x.shape)(is_best)


def _per_channel(values: Node, x: Node) -> Node:
    if not x.rank or values.shape != (x.shape[1:2] or (1,)):  # a vector is a batch with one channel
        raise ModelError(f"parameters of shape {values.shape} do not fit the channels of shape {x.shape}")
    return Reshape((*values.shape, *[1] * (x.rank - 2)))(values)


@lru_cache(maxsize=16)
def _over_deviation(epsilon: float) -> Map:
    return Map(X / call("sqrt", Y + epsilon))


@RULES.add(
    "BatchNormalization",
    limits={
        "training_mode": lambda op, operands: op.integer("training_mode", 0) or any(op.outputs[1:]),
        "spatial=0": lambda op, operands: not op.integer("spatial", 1),
    },
)
def batch_norm(op: Operation, x: Node, scale: Node, bias: Node, centre: Node, variance: Node) -> Node:
    if not scale.shape == bias.shape == centre.shape == variance.shape:
        raise ModelError("scale, bias, mean and variance differ in shape")
    factor = _over_deviation(op.number("epsilon", 1e-5))(scale, variance)
    return _AFFINE(x, _per_channel(factor, x), _per_channel(_OFFSET(bias, centre, factor), x))


@RULES.add("InstanceNormalization")
def instance_norm(op: Operation, x: Node, scale: Node, bias: Node) -> Node:
    normal = Normalise(tuple(range(2, x.rank)), op.number("epsilon", 1e-5))(x)
    return _AFFINE(normal, _per_channel(scale, x), _per_channel(bias, x))


@RULES.add("GroupNormalization")
def group_norm(op: Operation, x: Node, scale: Node, bias: Node) -> Node:
    groups = op.integer("num_groups")
    if x.rank < 2 or groups < 1 or x.shape[1] % groups:
        raise ModelError(f"the channels of shape {x.shape} do not divide into {groups} groups")
    grouped = Reshape((x.shape[0], groups, math.prod(x.shape[1:]) // groups))(x)
    normal = Normalise((2,), op.number("epsilon", 1e-5))(grouped)
    if op.version < 21 and scale.shape == (groups,):
        return Reshape(x.shape)(_AFFINE(normal, _per_channel(scale, normal), _per_channel(bias, normal)))
    return _AFFINE(Reshape(x.shape)(normal), _per_channel(scale, x), _per_channel(bias, x))


def _trailing_axes(op: Operation, x: Node) -> tuple[int, ...]:
    return tuple(range(axis_of(op.integer("axis", -1), x.rank), x.rank))


@RULES.add("LayerNormalization")
def layer_norm(op: Operation, x: Node, scale: Node, bias: Node | None = None) -> list[Node]:
    axes, epsilon = _trailing_axes(op, x), op.number("epsilon", 1e-5)
    normal, centre = Normalise(axes, epsilon)(x), mean(x, axes)
    inverse = Map(1 / call("sqrt", X + epsilon))(mean(SQUARE(SUBTRACT(x, centre)), axes))
    return [_AFFINE(normal, scale, bias) if bias else MULTIPLY(normal, scale), centre, inverse]


@RULES.add("RMSNormalization", "SimplifiedLayerNormalization")
def root_mean_square_norm(op: Operation, x: Node, scale: Node) -> list[Node]:
    """The second name is ONNX Runtime's, in the default domain. Only it has the second result."""
    axes, epsilon = _trailing_axes(op, x), op.number("epsilon", 1e-5)
    inverse = Map(1 / call("sqrt", X + epsilon))(mean(SQUARE(x), axes))
    return [MULTIPLY(Normalise(axes, epsilon, centred=False)(x), scale), inverse]


@RULES.add("LpNormalization")
def unit_norm(op: Operation, x: Node) -> Node:
    order = op.integer("p", 2)
    if order not in (1, 2):
        raise ModelError(f"p is {order}; expected 1 or 2")
    length = _REDUCTIONS[f"ReduceL{order}"](x, (axis_of(op.integer("axis", -1), x.rank),))
    return Map(call("where", call("equal", Y, 0), 0, X / Y))(x, length)


@RULES.add("LRN")
def local_response_norm(op: Operation, x: Node) -> Node:
    size = op.integer("size")
    channels_as_rows = Reshape((x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))(SQUARE(x))
    nearby = Pool("sum", Window(rows=WindowAxis(size).same(x.shape[1])))(channels_as_rows)
    energy = Y * (op.number("alpha", 1e-4) / size) + op.number("bias", 1.0)
    damping = call("exp", call("log", energy) * -op.number("beta", 0.75))  # quicker than an exact power
    return Map(X * damping)(x, Reshape(x.shape)(nearby))


@RULES.add("MatMul")
def matrix_product(op: Operation, a: Node, b: Node) -> Node:
    return decompositions.matrix_product(a, b)


@RULES.add("Gemm")
def general_product(op: Operation, a: Node, b: Node, c: Node | None = None) -> Node:
    if b.rank != 2 or (a.rank != 2 and op.version < 29):
        raise ModelError(f"expected two matrices, found shapes {a.shape} and {b.shape}")
    a = swap_last(a) if op.integer("transA", 0) and a.rank > 1 else a
    b = swap_last(b) if op.integer("transB", 0) else b
    product = scaled(decompositions.matrix_product(a, b), op.number("alpha", 1.0))
    beta = op.number("beta", 1.0)
    if c is None or beta == 0:
        return product
    result = ADD(product, scaled(c, beta))
    if result.shape != product.shape or c.dtype != FLOAT:
        raise ModelError(f"cannot add {c.dtype} {c.shape} to a product of shape {product.shape}")
    return result


def scaled(x: Node, factor: float) -> Node:
    return x if factor == 1 else Map(X * factor)(x)
