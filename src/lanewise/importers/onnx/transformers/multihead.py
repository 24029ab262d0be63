"""Attention, which includes its projections, and MultiHeadAttention, which does not."""

import numpy as np

from lanewise.errors import ModelError, UnsupportedError
from lanewise.graph.expression import X, Y, Z, call
from lanewise.graph.node import FLOAT, INT32, Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Concat, Reshape, Slice
from lanewise.graph.operators.rowwise import Softmax
from lanewise.graph.operators.tables import folded, ramp, tensor_of
from lanewise.importers.compositions.decompositions import ADD, matrix_product
from lanewise.importers.compositions.shaping import split, squeeze, unsqueeze
from lanewise.importers.dtypes import FLOATS
from lanewise.importers.onnx.attention import joined_heads, split_heads
from lanewise.importers.onnx.fused import BYTES_AND_FLOATS, scaled_integer_product
from lanewise.importers.onnx.transformers.scores import (
    check_bias,
    check_shape,
    has_input,
    is_set,
    newer_than,
    scaled_scores,
)
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Rules, always
from lanewise.shapes.sizes import Dim, Shape, fixed

RULES = Rules()
_LOWEST = float(np.finfo(FLOAT).min)
_ATTRIBUTES = ("mask_filter_value", "num_heads", "scale", "unidirectional")
_REFUSED = {name: is_set(name) for name in ("do_rotary", "past_present_share_buffer")}


@RULES.add(
    "com.microsoft.Attention",
    types=FLOATS | {INT32},
    limits=_REFUSED | newer_than(7, *_ATTRIBUTES, *_REFUSED, "qkv_hidden_sizes", "rotary_embedding_dim"),
)
def attention(
    op: Operation,
    x: Node,
    weights: Node,
    bias: Node | None = None,
    mask: Node | None = None,
    past: Node | None = None,
    attention_bias: Node | None = None,
    *unused: Node | None,
) -> list[Node]:
    sizes = _projection_sizes(op, weights, bias)
    projected = matrix_product(x, weights)
    return _self_attention(op, ADD(projected, bias) if bias else projected, sizes, mask, past, attention_bias)


@RULES.add(
    "com.microsoft.QAttention",
    types=BYTES_AND_FLOATS | {INT32},
    results=always(FLOAT, FLOAT),
    limits=_REFUSED | newer_than(9, *_ATTRIBUTES, *_REFUSED),
)
def quantised_attention(
    op: Operation,
    x: Node,
    weights: Node,
    bias: Node,
    x_scale: Node,
    weight_scale: Node,
    mask: Node | None = None,
    x_zero: Node | None = None,
    weight_zero: Node | None = None,
    past: Node | None = None,
) -> list[Node]:
    sizes = _projection_sizes(op, weights, bias)
    projected = scaled_integer_product(op, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(op, projected, sizes, mask, past, None)


def _projection_sizes(op: Operation, weights: Node, bias: Node | None) -> Shape:
    """The columns of the weights that make the queries, the keys and the values."""
    if weights.rank != 2:
        raise ModelError(f"expected a matrix of weights, found shape {weights.shape}")
    columns = weights.shape[1]
    sizes = op.integers("qkv_hidden_sizes", ()) or (columns // 3,) * 3
    if len(sizes) != 3 or sizes[0] != sizes[1] or min(sizes) < 1 or sum(sizes) != columns:
        raise ModelError(f"weights of shape {weights.shape} cannot make queries, keys and values of {sizes}")
    if bias:
        check_shape("a bias", bias, (columns,))
    return sizes


def _self_attention(
    op: Operation, projected: Node, sizes: Shape, mask: Node | None, past: Node | None, bias: Node | None
) -> list[Node]:
    """The past and the present each stack the keys and the values."""
    parts = split(projected, projected.rank - 1, sizes)
    queries, keys, values = (split_heads(x, op.integer("num_heads")) for x in parts)
    if past and (past.rank != 5 or past.shape[0] != 2):
        raise ModelError(f"expected a past of shape (2, batch, heads, tokens, features), found {past.shape}")
    pasts = [squeeze(half, [0]) for half in split(past, 0, (1, 1))] if past else []
    y, keys, values, _ = _attend(op, queries, keys, values, mask, bias, *pasts)
    if not any(op.outputs[1:]):  # keys and values of different sizes cannot be stacked
        return [y]
    return [y, Concat(0)(unsqueeze(keys, [0]), unsqueeze(values, [0]))]


@RULES.add(
    "com.microsoft.MultiHeadAttention",
    types=FLOATS | {INT32},
    limits={
        "past_sequence_length or cache_indirection": has_input(8, 9),
        # ONNX Runtime then ignores the past, against its own schema.
        "a past but no present": lambda op, operands: any(op.inputs[6:8]) and len(op.outputs) < 3,
        **newer_than(10, *_ATTRIBUTES),
    },
)
def multi_head_attention(
    op: Operation,
    queries: Node,
    keys: Node | None = None,
    values: Node | None = None,
    bias: Node | None = None,
    mask: Node | None = None,
    attention_bias: Node | None = None,
    past_keys: Node | None = None,
    past_values: Node | None = None,
    *unused: Node | None,
) -> list[Node]:
    """Keys and values of rank 4 are already split into heads, and have had their bias."""
    heads = op.integer("num_heads")
    if queries.rank == 5 and not keys and not values:
        queries, keys, values = _unpacked(queries, heads, 3)
    elif keys and keys.rank == 5 and not values:
        keys, values = _unpacked(keys, heads, 2)
    if not (keys and values and queries.rank == 3 and keys.rank == values.rank and keys.rank in (3, 4)):
        shapes = ", ".join([str(x.shape) for x in (queries, keys, values) if x])
        raise ModelError(f"expected queries of rank 3, and keys and values of rank 3 or 4; found {shapes}")
    parts = [queries, keys, values]
    if bias:
        sizes = [x.shape[2] if x.rank == 3 else x.shape[1] * x.shape[3] for x in parts]
        check_shape("a bias", bias, (sum(sizes),))
        parts = [
            ADD(x, own) if x.rank == 3 else x for x, own in zip(parts, split(bias, 0, sizes), strict=True)
        ]
    queries, keys, values = (split_heads(x, heads) if x.rank == 3 else x for x in parts)
    return _attend(op, queries, keys, values, mask, attention_bias, past_keys, past_values)


def _unpacked(x: Node, heads: int, count: int) -> list[Node]:
    batch, tokens, _, _, features = x.shape
    check_shape("a packed input", x, (batch, tokens, heads, count, features))
    return [Reshape((batch, tokens, heads * features))(part) for part in split(x, 3, [1] * count)]


def _attend(
    op: Operation,
    queries: Node,
    keys: Node,
    values: Node,
    mask: Node | None,
    bias: Node | None,
    past_keys: Node | None = None,
    past_values: Node | None = None,
) -> list[Node]:
    """The result, the keys and the values with their past, and the scores."""
    batch, heads, tokens, features = queries.shape
    check_shape("keys", keys, (batch, heads, keys.shape[2], features))
    check_shape("values", values, (*keys.shape[:3], values.shape[3]))
    past: Dim = 0
    if past_keys and past_values:
        keys, values, past = Concat(2)(past_keys, keys), Concat(2)(past_values, values), past_keys.shape[2]
    elif past_keys or past_values:
        raise ModelError("past_key and past_value must be given together")

    scores = scaled_scores(op, queries, keys)
    penalty = mask and _padding_penalty(op, mask, scores.shape)
    if op.integer("unidirectional", 0) == 1 and fixed(tokens) != 1:
        penalty = _with_causality(penalty, tokens, keys.shape[2], past)
    if bias:
        check_bias(bias, scores.shape)
    for term in filter(None, (bias, penalty)):
        scores = ADD(scores, term)
    return [joined_heads(matrix_product(Softmax((3,))(scores), values)), keys, values, scores]


def _padding_penalty(op: Operation, mask: Node, scores: Shape) -> Node | None:
    """What a mask adds to the scores. It is finite, so a query whose keys are all masked sees them all."""
    batch, _, tokens, keys = scores
    penalty = op.number("mask_filter_value", -10000.0)
    if mask.rank == 4:
        raise UnsupportedError(f"a mask of shape {mask.shape}, which is for ONNX Runtime's GPU kernels")
    if mask.rank == 1:  # where each sequence ends; then where each starts, or offsets that only a GPU needs
        places, column = folded(ramp(0, 1, (keys,), FLOAT)), Reshape((batch, 1, 1, 1))
        before_end = call("where", call("less", X, Y), 0, penalty)
        if mask.shape[0] in (batch, 3 * batch + 2):
            return Map(before_end)(places, column(Slice(0, 0, batch)(mask)))
        check_shape("a mask of ends and starts", mask, (2 * batch,))
        ends, starts = map(column, split(mask, 0, (batch, batch)))
        return Map(call("where", call("less", X, Z), penalty, before_end))(places, ends, starts)
    if mask.rank == 2 and mask.shape != (batch, keys) and mask.shape in ((batch, 1), (1, 1)):
        return None  # the same for every key
    check_shape("a mask", mask, (batch, tokens, keys) if mask.rank == 3 else (batch, keys))
    spread = Reshape((batch, 1, tokens if mask.rank == 3 else 1, keys))(mask)
    return Map(call("where", call("less", 0, X), 0, penalty))(spread)


def _with_causality(penalty: Node | None, queries: Dim, keys: Dim, past: Dim) -> Node:
    """A later key gets the lowest number instead. The last query sees every key, however many there are."""
    places = folded(ramp(past, 1, (queries, 1), FLOAT))
    last, count = (tensor_of([number], (), FLOAT) for number in (past + queries - 1, keys))
    reach = Map(call("where", call("less", X, Y), X, Z))(places, last, count)
    visible = Z if penalty else 0
    operands = reach, folded(ramp(0, 1, (keys,), FLOAT)), *filter(None, [penalty])
    return Map(call("where", call("less", X, Y), _LOWEST, visible))(*operands)
