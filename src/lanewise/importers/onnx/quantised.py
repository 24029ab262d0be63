"""ONNX's quantised operators, and those that ONNX Runtime's quantiser adds, computed on real values."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from lanewise.errors import ModelError
from lanewise.graph.compositions import filled
from lanewise.graph.expression import X, Y
from lanewise.graph.node import FLOAT, INT8, INT16, INT32, UINT8, DType, Node, Operator, constant
from lanewise.graph.operators.arithmetic import Map, MatMul
from lanewise.graph.operators.movement import Reshape
from lanewise.graph.operators.quantised import Integer
from lanewise.importers.compositions import decompositions, shaping
from lanewise.importers.compositions.quantisation import QuantParams, fitted_to_range
from lanewise.importers.dtypes import BOOL, FLOATS, NARROW
from lanewise.importers.onnx import elementwise, reductions, spatial
from lanewise.importers.onnx.tensors import element_type, one_in_each_byte
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Operands, Rules, always, type_of

RULES = Rules()
_ZERO, _ONE = constant(0, UINT8), constant(1, FLOAT)
_BYTES = frozenset({INT8, UINT8})
_QUANTISED = FLOATS | NARROW  # scales may be run-time data too


def _params(scale: Node, zero: Node | None, dtype: DType | None = None) -> QuantParams:
    return QuantParams(scale, zero or _ZERO, dtype or (zero or _ZERO).dtype)


def per_tensor(scale: Node, zero: Node | None) -> QuantParams:
    if scale.shape not in ((), (1,)) or (zero and zero.shape not in ((), (1,))):
        raise ModelError(f"expected one scale and one zero point, found scales of shape {scale.shape}")
    return _params(scale, zero).along(0, ())


def _converted(
    op: Operation, x: Node, params: QuantParams, convert: Callable[[QuantParams, Node], Node]
) -> Node:
    size = op.integer("block_size", 0)
    if size < 0:
        raise ModelError(f"block_size is {size}")
    if not size:
        return convert(params.along(op.integer("axis", 1), x.shape), x)
    axis = shaping.axis_of(op.integer("axis", 1), x.rank)
    return params.in_blocks(x, [size if i == axis else 1 for i in range(x.rank)], convert)


def _file_type(op: Operation, operands: Operands) -> list[DType]:
    declared = op.integer("output_dtype", 0)
    return [type_of(operands, 2, element_type(declared) if declared else UINT8)]


@RULES.add(
    "QuantizeLinear",
    "com.microsoft.QuantizeLinear",
    types=_QUANTISED,
    results=_file_type,
    limits={"results that are not 8- or 16-bit integers": lambda *facts: _file_type(*facts)[0] not in NARROW},
)
def quantize(op: Operation, x: Node, scale: Node, zero: Node | None = None) -> Node:
    params = _params(scale, zero, None if zero else _file_type(op, ())[0])
    return _converted(op, x, params, partial(QuantParams.quantised, divides=True))


@RULES.add(
    "DequantizeLinear",
    "com.microsoft.DequantizeLinear",
    types=_QUANTISED | {INT32},
    folds=True,
    results=always(FLOAT),
)
def dequantize(op: Operation, x: Node, scale: Node, zero: Node | None = None) -> Node:
    return _converted(op, one_in_each_byte(x), _params(scale, zero), QuantParams.dequantised)


@RULES.add("DynamicQuantizeLinear", results=always(UINT8, FLOAT, UINT8))
def quantize_to_range(op: Operation, x: Node) -> list[Node]:
    fitted = fitted_to_range(x, tuple(range(x.rank)))
    scale, zero = Reshape(())(fitted.scale), Reshape(())(fitted.zero)
    return [QuantParams(scale, zero, UINT8).quantised(x, divides=True), scale, zero]


def _requantised(y: Node, scale: Node, zero: Node | None) -> Node:
    if zero is None or zero.dtype not in NARROW:
        raise ModelError("the output's zero point must be an 8- or 16-bit integer")
    return per_tensor(scale, zero).quantised(y)


def _real_bias(bias: Node | None, input_scale: Node, weight_scale: Node) -> Node | None:
    return bias and decompositions.MULTIPLY(bias, decompositions.MULTIPLY(input_scale, weight_scale))


@RULES.add("QLinearConv", needs_value=(1, 3, 4, 5, 8), types=_QUANTISED, main=7, limits=spatial.SPATIAL)
def convolution(
    op: Operation,
    x: Node,
    x_scale: Node,
    x_zero: Node,
    weight: Node,
    weight_scale: Node,
    weight_zero: Node,
    y_scale: Node,
    y_zero: Node,
    bias: Node | None = None,
) -> Node:
    weight = _params(weight_scale, weight_zero).along(0, weight.shape).dequantised(weight)
    x = per_tensor(x_scale, x_zero).dequantised(x)
    return _requantised(
        spatial.convolution(op, x, weight, _real_bias(bias, x_scale, weight_scale)), y_scale, y_zero
    )


@RULES.add("ConvInteger", needs_value=(1, 3), types=_BYTES, results=always(INT32), limits=spatial.PLANAR)
def integer_convolution(
    op: Operation, x: Node, weight: Node, x_zero: Node | None = None, weight_zero: Node | None = None
) -> Node:
    weight = _params(_ONE, weight_zero).along(0, weight.shape).dequantised(weight)
    conv, bias = Integer(spatial.convolution_of(op, x, weight)), filled(weight.shape[:1], 0, INT32)
    image, filters = spatial.as_image(per_tensor(_ONE, x_zero).dequantised(x)), spatial.as_image(weight)
    return spatial.shaped_like(x, conv(image, decompositions.cast(filters, INT16), bias, filled((), 0)))


def _product(a: Node, a_params: QuantParams, b: Node, b_params: QuantParams, multiply: Operator) -> Node:
    """A list of scales runs along the rows of the left factor and the columns of the right one."""
    if max(a_params.scale.rank, a_params.zero.rank) == 1:
        a_params = a_params.along(-2, a.shape)
    return decompositions.matrix_product(a_params.dequantised(a), b_params.dequantised(b), multiply)


@RULES.add("QLinearMatMul", types=_QUANTISED, main=7)
def matrix_product(
    op: Operation,
    a: Node,
    a_scale: Node,
    a_zero: Node,
    b: Node,
    b_scale: Node,
    b_zero: Node,
    scale: Node,
    zero: Node,
) -> Node:
    return _requantised(
        _product(a, _params(a_scale, a_zero), b, _params(b_scale, b_zero), MatMul()), scale, zero
    )


@RULES.add("MatMulInteger", types=_BYTES, results=always(INT32))
def integer_product(
    op: Operation, a: Node, b: Node, a_zero: Node | None = None, b_zero: Node | None = None
) -> Node:
    return _product(a, _params(_ONE, a_zero), b, _params(_ONE, b_zero), Integer(MatMul()))


@RULES.add("com.microsoft.QGemm", types=_QUANTISED, results=lambda op, operands: [type_of(operands, 8)])
def general_product(
    op: Operation,
    a: Node,
    a_scale: Node,
    a_zero: Node,
    b: Node,
    b_scale: Node,
    b_zero: Node,
    c: Node | None = None,
    scale: Node | None = None,
    zero: Node | None = None,
) -> Node:
    b = _params(b_scale, b_zero).along(0 if op.integer("transB", 0) else 1, b.shape).dequantised(b)
    op = replace(op, attributes={**op.attributes, "beta": op.number("alpha", 1.0)})
    y = reductions.general_product(
        op, per_tensor(a_scale, a_zero).dequantised(a), b, _real_bias(c, a_scale, b_scale)
    )
    if scale and not zero:  # the result is then float32, in units of the scale
        return Map(X / Y)(y, per_tensor(scale, None).scale)
    return _requantised(y, scale, zero) if scale else y


@RULES.add("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul", types=_QUANTISED, zero_points=(2, 5, 7))
def binary(
    op: Operation,
    a: Node,
    a_scale: Node,
    a_zero: Node,
    b: Node,
    b_scale: Node,
    b_zero: Node,
    scale: Node,
    zero: Node,
) -> Node:
    combine = decompositions.ADD if op.kind.endswith("Add") else decompositions.MULTIPLY
    return _requantised(
        combine(per_tensor(a_scale, a_zero).dequantised(a), per_tensor(b_scale, b_zero).dequantised(b)),
        scale,
        zero,
    )


def _mean_pool(op: Operation, x: Node) -> Node:
    """Unlike AveragePool, one that counts padding also counts the cells that ceil_mode adds."""
    counts_padding = bool(op.integer("count_include_pad", 0))
    return spatial.whole_window_mean(op, x) if counts_padding else spatial.mean_pool(op, x)


def _softmax(op: Operation, x: Node) -> Node:
    """The axis is the last by default, whichever opset gives its meaning."""
    return reductions.normalised_exponential(replace(op, attributes={"axis": -1, **op.attributes}), x)


_UNARY: dict[str, Callable[[Operation, Node], Node]] = {
    "AveragePool": _mean_pool,
    "GlobalAveragePool": reductions.global_pool,
    "LeakyRelu": elementwise.activation,
    "Sigmoid": elementwise.activation,
    "Softmax": _softmax,
}
_PREFIX = "com.microsoft.QLinear"


@RULES.add(
    *[_PREFIX + kind for kind in _UNARY],
    types=_QUANTISED,
    zero_points=(2, 4),
    limits={"channels_last": lambda op, operands: op.integer("channels_last", 0)},
)
def unary(op: Operation, x: Node, x_scale: Node, x_zero: Node, scale: Node, zero: Node) -> Node:
    plain = replace(op, kind=op.kind.removeprefix(_PREFIX), version=op.integer("opset", 13))
    return _requantised(_UNARY[plain.kind](plain, per_tensor(x_scale, x_zero).dequantised(x)), scale, zero)


@RULES.add("com.microsoft.QLinearConcat", types=_QUANTISED, main=1)
def concat(op: Operation, scale: Node, zero: Node, *triples: Node) -> Node:
    parts = zip(triples[::3], triples[1::3], triples[2::3], strict=True)
    joined = shaping.concat([per_tensor(s, z).dequantised(x) for x, s, z in parts], op.integer("axis"))
    return _requantised(joined, scale, zero)


@RULES.add("com.microsoft.QLinearWhere", types=_QUANTISED | {BOOL}, main=8)
def where(
    op: Operation,
    condition: Node,
    a: Node,
    a_scale: Node,
    a_zero: Node,
    b: Node,
    b_scale: Node,
    b_zero: Node,
    scale: Node,
    zero: Node,
) -> Node:
    choices = (
        per_tensor(a_scale, a_zero).dequantised(a),
        per_tensor(b_scale, b_zero).dequantised(b),
    )
    return _requantised(elementwise.where(op, condition, *choices), scale, zero)
