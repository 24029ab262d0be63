"""The operators that ONNX Runtime's optimiser saves, taken apart again."""

from dataclasses import replace

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.compositions import filled
from lanewise.graph.expression import X, call, in_type
from lanewise.graph.node import FLOAT, INT8, INT32, UINT8, Node
from lanewise.graph.operators.arithmetic import Map, Reduce
from lanewise.graph.operators.movement import Reshape, Slice, Transpose
from lanewise.importers.compositions.decompositions import ADD, MULTIPLY, cast, matrix_product, swap_last
from lanewise.importers.compositions.indexing import slices
from lanewise.importers.dtypes import FLOATS
from lanewise.importers.onnx import elementwise, quantised, reductions, spatial
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Rules, always

RULES = Rules()
BYTES_AND_FLOATS = FLOATS | {INT8, UINT8}
# The attributes that a FusedConv's `activation_params` stand for.
_ACTIVATION_PARAMS = {
    "": (),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Sigmoid": (),
    "Tanh": (),
}
_ATTRIBUTE_BOUNDS = 6  # an opset in which Clip's bounds are attributes


def _same_shape_sum(x: Node, addend: Node | None) -> Node:
    total = ADD(x, addend) if addend else x
    if addend and total.shape != x.shape:
        raise ModelError(f"cannot add shape {addend.shape} to a result of shape {x.shape}")
    return total


@RULES.add("com.microsoft.FusedConv", needs_value=(1, 2))
def convolution(
    op: Operation, x: Node, weight: Node, bias: Node | None = None, residual: Node | None = None
) -> Node:
    y = _same_shape_sum(spatial.convolution(op, x, weight, bias), residual)
    kind = op.choice("activation", *_ACTIVATION_PARAMS)
    names, params = _ACTIVATION_PARAMS[kind], op.array("activation_params", np.zeros(0, FLOAT)).tolist()
    if len(params) < len(names):
        raise ModelError(f"{kind} needs {len(names)} activation_params, found {len(params)}")
    if not kind:
        return y
    attributes = dict(zip(names, params, strict=False))
    plain = replace(op, kind=kind, attributes=attributes, version=_ATTRIBUTE_BOUNDS)
    return elementwise.clip(plain, y) if kind == "Clip" else elementwise.activation(plain, y)


@RULES.add("com.microsoft.FusedGemm")
def general_product(op: Operation, a: Node, b: Node, c: Node | None = None) -> Node:
    kind = op.choice("activation", *elementwise.ACTIVATIONS)
    attributes = {
        name.removeprefix("activation_"): value
        for name, value in op.attributes.items()
        if name.startswith("activation_")
    }
    product = reductions.general_product(op, a, b, c)
    return elementwise.activation(replace(op, kind=kind, attributes=attributes), product)


def _factor(op: Operation, x: Node, name: str) -> Node:
    if op.integer(f"transBatch{name}", 0):
        x = Transpose((*range(1, x.rank - 1), 0, x.rank - 1))(x)
    return swap_last(x) if op.integer(f"trans{name}", 0) and x.rank > 1 else x


@RULES.add("com.microsoft.FusedMatMul")
def scaled_product(op: Operation, a: Node, b: Node) -> Node:
    product = matrix_product(_factor(op, a, "A"), _factor(op, b, "B"))
    return reductions.scaled(product, op.number("alpha", 1.0))


@RULES.add("com.microsoft.QuickGelu")
def quick_gelu(op: Operation, x: Node) -> Node:
    swish = replace(op, kind="Swish", attributes={"alpha": op.number("alpha", 1.702)})
    return elementwise.activation(swish, x)


@RULES.add("com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def biased_gelu(op: Operation, x: Node, bias: Node | None = None) -> Node:
    attributes = {"approximate": "tanh" if op.kind.endswith("FastGelu") else "none"}
    return elementwise.gelu(replace(op, attributes=attributes), _same_shape_sum(x, bias))


def _as_plain_norm(op: Operation) -> Operation:
    return replace(op, attributes={"epsilon": op.number("epsilon", 1e-12)})


@RULES.add("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    op: Operation, x: Node, skip: Node, scale: Node, shift: Node | None = None, bias: Node | None = None
) -> list[Node]:
    total = _same_shape_sum(_same_shape_sum(x, bias), skip)
    return [*reductions.layer_norm(_as_plain_norm(op), total, scale, shift), total]


@RULES.add("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_root_mean_square_norm(
    op: Operation, x: Node, skip: Node, scale: Node, bias: Node | None = None
) -> list[Node]:
    total = _same_shape_sum(_same_shape_sum(x, bias), skip)
    y, inverse = reductions.root_mean_square_norm(_as_plain_norm(op), total, scale)
    return [y, filled(inverse.shape, 0), inverse, total]


@RULES.add(
    "com.microsoft.EmbedLayerNormalization",
    types=FLOATS | {INT32},
    exact_types=True,
    results=always(FLOAT, INT32, FLOAT),
)
def embed_layer_norm(
    op: Operation,
    word_ids: Node,
    segment_ids: Node | None = None,
    words: Node | None = None,
    positions: Node | None = None,
    segments: Node | None = None,
    scale: Node | None = None,
    shift: Node | None = None,
    mask: Node | None = None,
    position_ids: Node | None = None,
) -> list[Node]:
    """The second result counts the ones in each row of the mask."""
    if not (words and positions and scale and shift):
        raise ModelError("needs word and position embeddings, gamma and beta")
    if word_ids.rank != 2 or (mask and mask.shape != word_ids.shape):
        shapes = " and ".join([str(x.shape) for x in (word_ids, mask) if x])
        raise ModelError(f"expected ids and any mask to have one shape of rank 2, found {shapes}")
    batch, tokens = word_ids.shape
    if not position_ids and tokens > positions.shape[0]:
        raise ModelError(f"there are {tokens} tokens, but embeddings for {positions.shape[0]} positions")
    placed = _rows(positions, position_ids) if position_ids else Slice(0, 0, tokens)(positions)
    total = _same_shape_sum(_rows(words, word_ids), placed)
    if segment_ids:
        if not segments:
            raise ModelError("has segment ids, but no segment embeddings")
        total = _same_shape_sum(total, _rows(segments, segment_ids))
    lengths = filled((batch,), 0, INT32)
    if mask:
        lengths = Reshape((batch,))(
            Reduce("sum", (1,))(Map(in_type(call("equal", X, 1), INT32), INT32)(mask))
        )
    return [reductions.layer_norm(_as_plain_norm(op), total, scale, shift)[0], lengths, total]


@RULES.add(
    "com.microsoft.QEmbedLayerNormalization",
    types=BYTES_AND_FLOATS | {INT32},
    exact_types=True,
    results=always(FLOAT, INT32),
)
def quantised_embed_layer_norm(op: Operation, word_ids: Node, *others: Node | None) -> list[Node]:
    """After the mask come the scales, and then the zero points, of the five tensors before it."""
    if len(others) != 17:
        raise ModelError(f"takes 18 inputs, but has {len(others) + 1}")
    segment_ids, stored, mask, scales, zeros = others[0], others[1:6], others[6], others[7:12], others[12:]

    def real(x: Node | None, scale: Node | None, zero: Node | None) -> Node | None:
        return quantised.per_tensor(scale, zero).dequantised(x) if x and scale else None

    words, positions, segments, gamma, beta = map(real, stored, scales, zeros)
    return embed_layer_norm(op, word_ids, segment_ids, words, positions, segments, gamma, beta, mask)[:2]


def _rows(table: Node, ids: Node) -> Node:
    if table.rank != 2:
        raise ModelError(f"expected a matrix of embeddings, found shape {table.shape}")
    return slices(table, 0, ids).take(table, wraps=False)


@RULES.add("com.microsoft.MatMulIntegerToFloat", types=BYTES_AND_FLOATS, results=always(FLOAT))
def scaled_integer_product(
    op: Operation,
    a: Node,
    b: Node,
    a_scale: Node,
    b_scale: Node,
    a_zero: Node | None = None,
    b_zero: Node | None = None,
    bias: Node | None = None,
) -> Node:
    sums = quantised.integer_product(
        op, a, b, *[zero and _scalar_if_single(zero) for zero in (a_zero, b_zero)]
    )
    y = MULTIPLY(cast(sums, FLOAT), MULTIPLY(_scalar_if_single(a_scale), _scalar_if_single(b_scale)))
    if y.shape != sums.shape:
        raise ModelError(
            f"scales of shapes {a_scale.shape} and {b_scale.shape} do not fit shape {sums.shape}"
        )
    return _same_shape_sum(y, bias)


@RULES.add("com.microsoft.DynamicQuantizeMatMul", types=BYTES_AND_FLOATS, results=always(FLOAT))
def dynamically_quantised_product(
    op: Operation, x: Node, b: Node, b_scale: Node, b_zero: Node | None = None, bias: Node | None = None
) -> Node:
    a, a_scale, a_zero = quantised.quantize_to_range(op, x)
    return scaled_integer_product(op, a, b, a_scale, b_scale, a_zero, b_zero, bias)


def _scalar_if_single(x: Node) -> Node:
    return Reshape(())(x) if x.shape == (1,) else x
