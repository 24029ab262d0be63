"""ONNX Runtime's fused operators for transformers."""

import numpy as np

from tests.mixed import bounds
from tests.mixed.builder import CHANNELS, EXTENTS, FLOAT, INT8, INT32, INT64, UINT8
from tests.mixed.graph import Sample, need
from tests.mixed.rules.rows import EPSILON

PENALTY = -8.0  # mild, so that the scores of a row that is all masked keep their precision
POSITIONS = 96  # in a table: more than any test has tokens


def _tokens(g, unit=1):
    """Of shape (batch, tokens, features). ONNX Runtime's kernels do not take empty ones."""
    need(g.is_onnx)

    def suits(x):
        return x.shape[2] and x.shape[2] % unit == 0 and x.shape[2] <= 256 and max(x.extents(1)) <= 64

    x = g.pick([FLOAT], [3], suits)
    need(x.least(0) and x.least(1))
    return x


def _fed(g, arrays):
    """An input with this array in each call."""
    x = g.input([array.shape for array in arrays], arrays[0].dtype)
    x.samples = [Sample(array) for array in arrays]
    return x


def _merged(samples):
    """For a bound on tensors that are read as one."""
    samples = [x for x in samples if x]
    rows = np.concatenate([np.linalg.norm(x.array.astype(np.float64), axis=-1).ravel() for x in samples])
    return Sample(rows[:, None], max([x.error * x.array.shape[-1] for x in samples]))


def _attended(result, *parts):
    """From the longest row among the queries, keys and values. A mask or a bias adds to the scores' size."""
    rows = _merged(parts)
    return bounds.attention(result, rows, rows, rows) + 128 * bounds.ULP * bounds.largest(rows.array)


def _heads(g, features):
    return g.rng.choice([heads for heads in (1, 2, 3, 4) if features % heads == 0])


def _mask(g, x, keys):
    form, calls = g.one_of(None, "ends", "starts", "keys", "scores"), list(zip(x.shapes, keys, strict=True))
    if form in ("ends", "starts"):
        return _fed(g, [g.integers(0, n, [s[0] * (1 + (form == "starts"))], INT32) for s, n in calls])
    shapes = [(*s[: 1 if form == "keys" else 2], n) for s, n in calls]
    return form and g.operand(shapes, INT32)


def _options(g, heads):
    return {"num_heads": heads, "mask_filter_value": PENALTY, "unidirectional": g.one_of(0, 0, 1)}


def attention(g):
    x, heads, size = _tokens(g), g.one_of(1, 2, 3), g.one_of(3, 8, 16)
    depth, columns = x.shape[2], 3 * heads * size
    weights, mask = g.filters((depth, columns), 4 * depth), _mask(g, x, x.extents(1))

    def bound(result, x, weights, bias, *_):
        error = bounds.product(g.is_fast, -1, 0)(None, x, weights, bias)
        return _attended(result, Sample((x.array @ weights.array + bias.array).reshape(-1, size), error))

    operands = x, g.weights(weights), g.random([columns]) / 4, mask
    return g.add("com.microsoft.Attention", *operands, bound=bound, **_options(g, heads))


def multi_head_attention(g):
    x = _tokens(g)
    heads, lengths = _heads(g, x.shape[2]), g.one_of(x.extents(1), [g.rng.choice(EXTENTS)] * g.calls)
    calls = list(zip(x.shapes, lengths, strict=True))
    shapes = [(s[0], n, s[2]) for s, n in calls]
    if g.chance(0.3):
        shapes = [(s[0], heads, n, s[2] // heads) for s, n in calls]
    keys, values = g.operand(shapes, FLOAT), g.operand(shapes, FLOAT)
    bias = g.input([(1, heads, s[1], n) for s, n in calls], FLOAT) if g.chance(0.3) else None
    return g.add(
        "com.microsoft.MultiHeadAttention",
        *(x, keys, values, None, _mask(g, x, lengths), bias),
        bound=lambda result, *operands: _attended(result, *operands[:3]),
        **_options(g, heads),
    )


def _angles(g, pairs):
    angles = g.random([POSITIONS, pairs])
    return np.cos(angles), np.sin(angles)


def grouped_attention(g):
    """A prompt or a step, as the number of tokens allows, in a cache that grows or has room."""
    x, groups = _tokens(g), g.one_of(1, 2)
    heads, room = groups * g.one_of(1, 2, 3), g.one_of(0, 0, 30)
    weights = g.filters((x.shape[2], (heads + 2 * groups) * 16), 4 * x.shape[2])
    packed = g.add("MatMul", x, weights, bound=bounds.product(g.is_fast, -1, -2))
    options = {"num_heads": heads, "kv_num_heads": groups, "do_rotary": g.one_of(0, 1)}
    options |= {"rotary_interleaved": g.one_of(0, 1), "softcap": g.one_of(0.0, 0.0, 2.0)}
    options |= {"local_window_size": g.one_of(-1, -1, 3), "smooth_softmax": g.one_of(0, 0, 0, 1)}
    shapes, lasts, totals = [], [], []
    for batch, tokens, _ in x.shapes:
        past = g.one_of(0, 2, 7) if 1 in (batch, tokens) else 0
        may_pad = tokens == 1 or (not past and options["local_window_size"] < 0)
        total = past + tokens
        shapes.append((batch, groups, total + room if room else past, 16))
        lasts.append(g.integers(0 if may_pad else total - 1, total - 1, [batch], INT32))
        totals.append(np.array(total, INT32))
    operands = g.operand(shapes, FLOAT), g.operand(shapes, FLOAT), _fed(g, lasts), _fed(g, totals)

    def bound(result, packed, _, __, *past):
        return _attended(result, Sample(packed.array.reshape(-1, 16), 2 * packed.error), *past[:2])

    tables = _angles(g, 8) if options["do_rotary"] else ()
    kind = "com.microsoft.GroupQueryAttention"
    return g.add(kind, packed, None, None, *operands, *tables, bound=bound, outputs=3, **options)


def rotary(g):
    x = _tokens(g, unit=2)
    heads = _heads(g, x.shape[2] // 2)
    pairs = g.rng.randint(1, x.shape[2] // heads // 2) if g.chance(0.3) else x.shape[2] // heads // 2
    options = {"num_heads": heads, "rotary_embedding_dim": 2 * pairs, "interleaved": g.one_of(0, 1)}
    options["bound"] = lambda result, x, *_: 2 * x.error + 4 * bounds.ULP * bounds.largest(x.array)
    positions = _fed(g, [g.integers(0, POSITIONS - 1, shape[:2], INT64) for shape in x.shapes])
    if g.chance(0.5):
        return g.add("RotaryEmbedding", x, *_angles(g, pairs), positions, **options)
    return g.add(
        "com.microsoft.RotaryEmbedding", x, g.one_of(positions, g.ints([3])), *_angles(g, pairs), **options
    )


def _gain(g, features):
    return np.clip(g.random([features]), -2, 2)


def root_mean_square(g):
    x, usual = _tokens(g), bounds.normalised(-1, EPSILON, is_centred=False)
    if g.chance(0.4):
        return g.add("SimplifiedLayerNormalization", x, _gain(g, x.shape[2]), bound=usual, epsilon=EPSILON)

    def bound(result, x, skip, _):
        total = x.array + skip.array
        return usual(result, Sample(total, bounds.added(total, x, skip)))

    operands = x, g.operand(x.shapes, FLOAT), _gain(g, x.shape[2])
    return g.add("com.microsoft.SkipSimplifiedLayerNormalization", *operands, bound=bound, epsilon=EPSILON)


def embeddings(g):
    need(g.is_onnx and min(g.batches) and min(g.heights))
    shapes, features = list(zip(g.batches, g.heights, strict=True)), g.rng.choice(CHANNELS)
    ids, mask = (_fed(g, [g.integers(0, high, shape, INT32) for shape in shapes]) for high in (6, 1))

    def bound(result, ids, _, words, positions, *rest):
        total = words.array[ids.array] + positions.array[: ids.array.shape[1]]
        return bounds.normalised(-1, EPSILON)(result, Sample(total))

    tables = g.random([7, features]), g.random([POSITIONS, features]), None
    operands = ids, None, *tables, _gain(g, features), _gain(g, features), mask
    kind = "com.microsoft.EmbedLayerNormalization"
    return g.add(kind, *operands, bound=bound, dtype=[FLOAT, INT32], epsilon=EPSILON)[0]


def integer_product(g):
    x, columns, dtype = _tokens(g), g.rng.choice(CHANNELS), g.one_of(INT8, UINT8)
    weights, shape = g.random([x.shape[2], columns], dtype), g.one_of([], [columns])
    scale, zero, bias = np.full(shape, 2.0**-9, FLOAT), g.random(shape, dtype), g.random([columns])

    def rounding(result, *operands):
        return bounds.exact(result, *operands) + 8 * bounds.ULP * (8 + bounds.largest(result))

    if g.chance(0.5):
        operands = g.operand(x.shapes, UINT8), weights, np.float32(0.03), scale, np.uint8(100), zero, bias
        return g.add("com.microsoft.MatMulIntegerToFloat", *operands, bound=rounding, dtype=FLOAT)
    return g.add("com.microsoft.DynamicQuantizeMatMul", x, weights, scale, zero, bias, bound=rounding)


def hardmax(g):
    x = g.pick([FLOAT])
    return g.either("Hardmax", None, x, bound=bounds.exact, axis=g.axis(x))


RULES = (
    *[attention, multi_head_attention, grouped_attention] * 2,
    *(rotary, root_mean_square, embeddings, integer_product, hardmax),
)
