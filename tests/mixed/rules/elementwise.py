"""Arithmetic, logic and casts. Scalars come from a small set, since each may cost a new kernel."""

import numpy as np
from onnx import TensorProto, helper

from tests.mixed import bounds
from tests.mixed.builder import BOOL, EIGHT_BIT, FLOAT, INT32, NUMBERS, TYPES
from tests.mixed.graph import Node, Sample, need

ANY_RANK = range(5)

# ONNX's name, TFLite's, and the bound.
FUNCTIONS = (
    *[("Relu", "RELU", bounds.moved)] * 4,
    ("Abs", "ABS", bounds.moved),
    ("Neg", "NEG", bounds.moved),
    (None, "RELU6", bounds.moved),
    ("Floor", "FLOOR", bounds.exact),
    ("Ceil", "CEIL", bounds.exact),
    ("Round", "ROUND", bounds.exact),
    ("Sign", "SIGN", bounds.exact),
    ("Sigmoid", "LOGISTIC", bounds.smooth(0.25)),
    ("Tanh", "TANH", bounds.smooth(1)),
    ("HardSwish", "HARD_SWISH", bounds.smooth(1.5)),
    ("Gelu", "GELU", bounds.smooth(1.2)),
    ("Elu", "ELU", bounds.smooth(1)),
    ("LeakyRelu", None, bounds.smooth(1)),
    ("Erf", None, bounds.smooth(1.2)),
    ("Sin", "SIN", bounds.smooth(1)),
    ("Atan", None, bounds.smooth(1)),
    ("Asinh", None, bounds.smooth(1)),
)
COMPARISONS = (("Less", "LESS"), ("GreaterOrEqual", "GREATER_EQUAL"), ("Equal", "EQUAL"))


def partner(g, x, dtype=None):
    """A tensor that broadcasts to `x`."""
    dtype = dtype or x.dtype
    if dtype in NUMBERS and g.chance(0.2):
        return g.stored(np.array(g.one_of(2, 0.5, -3) if dtype == FLOAT else 2, dtype))
    channels = g.format.CHANNEL_AXIS if x.rank == 4 else x.rank - 1
    some = [axis for axis in range(x.rank) if g.chance(0.5)]
    kept = g.one_of(range(x.rank), range(x.rank), [channels], some)
    first = g.one_of(0, min(kept, default=0)) if x.rank else 0
    shapes = [tuple(n if i in kept else 1 for i, n in enumerate(shape))[first:] for shape in x.shapes]
    return g.operand(shapes, dtype)


def _pick_number(g):
    """In TFLite, 8-bit integers are quantised, and have rules of their own."""
    return g.pick(NUMBERS + EIGHT_BIT if g.is_onnx else NUMBERS, ANY_RANK)


def function(g):
    onnx_kind, tflite_kind, bound = g.rng.choice(FUNCTIONS)
    return g.either(onnx_kind, tflite_kind, g.pick([FLOAT], ANY_RANK), bound=bound)


def positive_function(g):
    x = g.either("Max", "MAXIMUM", g.pick([FLOAT], ANY_RANK), np.float32(0.5))
    kinds = g.one_of(("Sqrt", "SQRT"), ("Log", "LOG"), ("Reciprocal", "RSQRT"))
    return g.either(*kinds, x, bound=bounds.smooth(4))


def trigonometry(g):
    """Away from the poles and the ends of the domains, where the functions are steep."""
    x = g.pick([FLOAT], ANY_RANK)
    if not g.is_onnx:
        run = g.add("MAXIMUM", g.operand(x.shapes, FLOAT), np.float32(1))
        return g.add("ATAN2", x, run, bound=lambda result, y, x: bounds.smooth(1)(result, y) + x.error)
    kind = g.one_of("Tan", "Asin", "Acos", "Sinh", "Cosh", "Acosh", "Atanh")
    ends = np.float32([1.25, 6] if kind == "Acosh" else [-0.75, 0.75])
    return g.add(kind, g.add("Clip", x, *ends), bound=bounds.smooth(2.5))


def gate(g):
    """x times its own sigmoid."""
    x = g.pick([FLOAT], ANY_RANK)
    return g.arithmetic("Mul", x, g.either("Sigmoid", "LOGISTIC", x, bound=bounds.smooth(0.25)))


def clip(g):
    x = _pick_number(g)
    return g.either("Clip", None, x, np.array(0, x.dtype), np.array(6, x.dtype))


def arithmetic(g, x=None):
    x = x or _pick_number(g)
    return g.arithmetic(g.one_of("Add", "Add", "Sub", "Mul"), *g.rng.sample([x, partner(g, x)], 2))


def divide(g):
    x = g.pick(NUMBERS, ANY_RANK)
    return g.arithmetic("Div", x, g.either("Max", "MAXIMUM", partner(g, x), np.array(1, x.dtype)))


def extreme(g):
    x = _pick_number(g)
    return g.either(*g.one_of(("Max", "MAXIMUM"), ("Min", "MINIMUM")), x, partner(g, x))


def compare(g):
    x = _pick_number(g)
    return g.either(*g.rng.choice(COMPARISONS), x, partner(g, x), bound=bounds.compared, dtype=BOOL)


def logic(g):
    x = g.pick([BOOL], ANY_RANK)
    if g.chance(0.3):
        return g.either("Not", "LOGICAL_NOT", x)
    return g.either(*g.one_of(("And", "LOGICAL_AND"), ("Or", "LOGICAL_OR"), ("Xor", None)), x, partner(g, x))


def select(g):
    x = _pick_number(g)
    # If every operand has one element, LiteRT does not set the shape of the result.
    need(g.is_onnx or not x.rank or all(array.size != 1 for array in x.arrays))
    choices = g.rng.sample([x, partner(g, x)], 2)
    return g.either("Where", "SELECT_V2", partner(g, x, BOOL), *choices, dtype=x.dtype)


def cast(g):
    x, dtype = g.pick(ranks=ANY_RANK), g.one_of(FLOAT, FLOAT, *TYPES)
    need(dtype != x.dtype)
    if (
        x.dtype == FLOAT and dtype in EIGHT_BIT
    ):  # a float outside the range of its new type has no defined result
        x = g.cast(x, INT32)
    return g.cast(x, dtype, bounds.moved if dtype == FLOAT else bounds.exact)


def through_float16(g):
    need(g.is_onnx)
    return g.cast(g.cast(g.pick([FLOAT]), np.float16), FLOAT)


def through_bfloat16(g):
    """ONNX Runtime cannot give NumPy a bfloat16 array, so NumPy stands in for it on each node alone."""
    need(g.is_onnx)
    x = g.pick([FLOAT], where=lambda x: x.is_exact)
    narrow = _cast_by_numpy(g, x, TensorProto.BFLOAT16)
    narrow.is_judged = False
    return _cast_by_numpy(g, narrow, TensorProto.FLOAT)


def _cast_by_numpy(g, x, to):
    y = g.tensor([], helper.tensor_dtype_to_np_dtype(to))

    def evaluate(values):
        need(not values[x].error, "cannot be judged")
        return [Sample(values[x].array.astype(y.dtype))]

    return g.append(Node("Cast", [x], [y], {"to": to}, evaluate))[0]


def fallback(g):
    """An operator that lanewise runs in NumPy, between two native parts."""
    need(g.is_onnx)
    matrices = g.add("Unsqueeze", g.pick([FLOAT], range(1, 4)), g.ints([-1, -2]))
    return g.add("Det", matrices, bound=bounds.smooth(1))


RULES = (
    *[function, arithmetic] * 4,
    *[cast] * 2,
    *[positive_function, trigonometry, gate, clip, divide, extreme, compare, logic, select, fallback],
    *[through_float16, through_bfloat16],
)
