"""ONNX Runtime's fused operators for attention and positions, against ONNX Runtime."""

import numpy as np
import pytest

import lanewise
from lanewise.compiler.templates import Compiler
from lanewise.errors import LanewiseError, ModelError, UnsupportedError
from tests.importers.agreement import assert_gives, assert_matches_onnx_runtime, assert_same
from tests.support.graphs import plans_of
from tests.support.onnx_models import Net, filters, ints, noise, runtime_session

I32, LOWEST = np.int32, float(np.finfo(np.float32).min)
slow = pytest.mark.slow


def add(net, kind, *inputs, **attributes):
    return net.add(kind, *inputs, domain="com.microsoft", **attributes)


def fed(net, *arrays):
    return [None if array is None else net.input(array) for array in arrays]


def cases(table, plain):
    """Each case compiles kernels of its own, so only a few are in the plain suite."""
    return [pytest.param(case, id=name, marks=() if name in plain else slow) for name, case in table.items()]


def angles(positions, pairs):
    return np.cos(noise(positions, pairs) * 3), np.sin(noise(positions, pairs) * 3)


def flags(*shape):
    """Only what is above zero counts as set."""
    mask = np.round(noise(*shape) + 0.7).astype(I32)
    mask[..., 0] = 1
    return mask


# Two sequences of five tokens, and two heads of eight features.
ATTENTION = {
    "plain": {"bias": None},
    "ends": {"mask": I32([3, 7])},
    "ends and starts": {"mask": I32([5, 4, 2, 0]), "mask_filter_value": -1.5},
    "flags of keys": {"mask": flags(2, 5), "scale": 0.2},
    "flags of scores": {"mask": flags(2, 5, 5), "unidirectional": 1},
    "one flag": {"mask": I32([[0]])},
    "all masked": {"mask": I32([0, 2]), "mask_filter_value": LOWEST},
    "all masked, mildly": {"mask": I32([0, 2]), "mask_filter_value": -20.0, "unidirectional": 1},
    "left padding": {"mask": I32([5, 5, 2, 0]), "mask_filter_value": LOWEST, "unidirectional": 1},
    "bias of scores": {"attention_bias": noise(1, 2, 5, 5), "mask": I32([4, 5])},
    "past": {"past": noise(2, 2, 2, 3, 8), "mask": flags(2, 8), "unidirectional": 1},
    "empty past": {"past": noise(2, 2, 2, 0, 8), "unidirectional": 1},
    "narrow values": {"qkv_hidden_sizes": [16, 16, 6]},
}


@pytest.mark.parametrize("case", cases(ATTENTION, ["ends and starts", "past"]))
def test_attention(case):
    net, case = Net(), dict(case)
    columns = sum(case.get("qkv_hidden_sizes", [48]))
    stored = filters(columns, 12).T, case.pop("bias", noise(columns))
    x, *rest = fed(
        net, noise(2, 5, 12), *[case.pop(name, None) for name in ("mask", "past", "attention_bias")]
    )
    add(net, "Attention", x, *stored, *rest, num_heads=2, outputs=2 if rest[1] else 1, **case)
    if stored[1] is None:  # the schema lets the bias be omitted, but ONNX Runtime's kernel needs one
        peer = Net()
        add(peer, "Attention", peer.input(net.feeds[x]), stored[0], np.zeros(columns, "f"), num_heads=2)
        assert_gives(net.model(), net.feeds, runtime_session(peer.model())(net.feeds))
    else:
        assert_matches_onnx_runtime(net)


@pytest.mark.parametrize("per_column", [False, pytest.param(True, marks=slow)])
def test_quantised_attention(per_column):
    net, shape = Net(), (48,) * per_column
    x, x_scale, x_zero = net.DynamicQuantizeLinear(net.input(noise(2, 5, 12)), outputs=3)
    weights, scale = (noise(12, 48) * 20).astype(np.int8), np.abs(noise(*shape)) * np.float32(0.02)
    mask, past = fed(net, I32([6, 8]), noise(2, 2, 2, 3, 8))
    operands = x, weights, noise(48), x_scale, scale, mask, x_zero, np.full(shape, 3, np.int8), past
    add(net, "QAttention", *operands, num_heads=2, unidirectional=1, outputs=2)
    assert_matches_onnx_runtime(net)


# Three queries, and five new keys.
MULTI_HEAD = {
    "plain": {},
    "biases": {"bias": noise(44), "attention_bias": noise(2, 1, 3, 5), "scale": 0.5},
    "ends": {"mask": I32([2, 5])},
    "flags of keys": {"mask": flags(2, 5), "mask_filter_value": -2.0},
    "flags of scores": {"mask": flags(2, 3, 5)},
    "keys by head": {"keys": noise(2, 2, 5, 8), "values": noise(2, 2, 5, 8, seed=1), "mask": flags(2, 5)},
    "keys by head, and a bias": {"keys": noise(2, 2, 5, 8), "values": noise(2, 2, 5, 8), "bias": noise(48)},
    "causal": {"unidirectional": 1, "keys": noise(2, 3, 16, seed=1), "values": noise(2, 3, 12)},
    "causal, with more keys": {"unidirectional": 1},
    "past": {
        "values": noise(2, 5, 16, seed=1),
        "past": noise(2, 2, 2, 4, 8),
        "mask": flags(2, 9),
        "outputs": 3,
    },
    "ends and offsets": {"mask": I32([2, 4, 0, 3, 6, 0, 2, 6])},
    "causal past": {
        "keys": noise(2, 3, 16, seed=1),
        "values": noise(2, 3, 16, seed=2),
        "unidirectional": 1,
        "past": noise(2, 2, 2, 4, 8),
        "bias": noise(48),
        "outputs": 3,
    },
}


@pytest.mark.parametrize("case", cases(MULTI_HEAD, ["keys by head, and a bias", "causal past"]))
def test_multi_head_attention(case):
    net, case = Net(), dict(case)
    keys, values = case.pop("keys", noise(2, 5, 16)), case.pop("values", noise(2, 5, 12))
    rest = [*[case.pop(name, None) for name in ("bias", "mask", "attention_bias")], *case.pop("past", ())]
    add(net, "MultiHeadAttention", *fed(net, noise(2, 3, 16), keys, values, *rest), num_heads=2, **case)
    assert_matches_onnx_runtime(net)


@slow
def test_the_scores_can_be_read():
    net = Net()
    inputs = fed(net, noise(2, 3, 16), *noise(2, 2, 5, 16), None, I32([4, 5]), noise(1, 1, 3, 5))
    add(net, "MultiHeadAttention", *inputs, num_heads=2, outputs=4)
    model = net.model()
    model.graph.output[3].type.tensor_type.elem_type = 1  # ONNX Runtime cannot infer that it is float32
    assert_gives(model, net.feeds, runtime_session(model)(net.feeds))


@slow
@pytest.mark.parametrize("count", [2, 3])
def test_packed_inputs_give_what_separate_ones_do(count):
    """ONNX Runtime takes them only on a GPU."""
    net, peer, parts = Net(), Net(), noise(3, 2, 5, 2, 8)
    separate = list(parts.reshape(3, 2, 5, 16))
    add(peer, "MultiHeadAttention", *fed(peer, *separate), num_heads=2)
    add(net, "MultiHeadAttention", *fed(net, *separate[:-count], np.stack(parts[-count:], 3)), num_heads=2)
    assert_gives(net.model(), net.feeds, runtime_session(peer.model())(peer.feeds))


def grouped(lengths, tokens, cached, total=None, packed=False, pairs=0, extras=(), **attributes):
    """Four heads of 16 features in two groups. `lengths` count the new tokens too."""
    net, batch = Net(), len(lengths)
    parts = [noise(batch, tokens, width, seed=seed) for seed, width in enumerate((64, 32, 32))]
    parts = [np.concatenate(parts, 2), None, None] if packed else parts
    pasts = [None] * 2 if cached is None else noise(2, batch, 2, cached, 16)
    sizes = I32(lengths) - 1, np.array(total or max(lengths), I32)
    tables = angles(20, pairs) if pairs else [None] * 2
    attributes |= {"num_heads": 4, "kv_num_heads": 2, "do_rotary": int(pairs > 0), "outputs": 3}
    add(
        net,
        "GroupQueryAttention",
        *fed(net, *parts, *pasts, *sizes),
        *tables,
        *fed(net, *extras),
        **attributes,
    )
    return net


def test_grouped_attention_is_one_step_even_if_the_cache_has_open_features():
    net = grouped([7], 1, 6)
    for past in net.inputs[3:5]:
        past.type.tensor_type.shape.dim[3].dim_param = "features"
    steps = lanewise.load(net.model(), fallback="error").profile(net.feeds)
    assert sum(step.kernel.startswith("attention") for step in steps) == 1


GROUPED = {
    "prompt": ([5], 5, None, {}),
    "padded prompts": ([5, 2, 1], 5, 0, {"pairs": 8, "packed": True}),
    "a window": ([5], 5, 0, {"local_window_size": 3}),
    "padding in a window": ([5, 2], 5, 0, {"local_window_size": 3, "softcap": 9.0}),
    "a prompt in a long cache": ([3, 5], 5, 9, {"pairs": 8, "rotary_interleaved": 1}),
    "a first token": ([1], 1, 0, {"pairs": 8}),
    "a step": ([7], 1, 6, {"pairs": 8, "scale": 0.1}),
    "steps of different lengths": ([3, 7], 1, 6, {"pairs": 8, "local_window_size": 4}),
    "steps in a long cache": ([6, 2], 1, 11, {"packed": True, "softcap": 0.7}),
    "a total above every length": ([4, 2], 1, 9, {"total": 9}),
    "a second prompt": ([7], 3, 4, {"pairs": 8, "local_window_size": 1}),
    "a smooth softmax": ([7], 3, 9, {"smooth_softmax": 1, "local_window_size": 5, "softcap": 2.0}),
    "sinks": ([4, 2], 4, 0, {"extras": [None, noise(2, 1, 4, 4), noise(4) * 2]}),
    "a bias": ([7], 3, 4, {"extras": [None, noise(1, 4, 3, 7)], "softcap": 1.0}),
    "positions of a step": ([3, 7], 1, 6, {"pairs": 8, "extras": [ints(9, 4)[:, None]]}),
    "positions of a prompt": ([3, 3], 3, 0, {"pairs": 8, "extras": [ints(2, 9, 4, 7, 1, 0).reshape(2, 3)]}),
}


@pytest.mark.parametrize("case", cases(GROUPED, ["padded prompts", "steps in a long cache"]))
def test_grouped_attention(case):
    assert_matches_onnx_runtime(grouped(*case[:3], **case[3]))


@pytest.mark.parametrize(
    ("lengths", "tokens", "cached", "total"), [([0], 1, 6, 7), ([8], 1, 9, 7), ([4], 3, 9, 3), ([2], 3, 4, 7)]
)
def test_a_length_that_does_not_fit_the_cache_is_an_error(lengths, tokens, cached, total):
    net = grouped(lengths, tokens, cached, total)
    with pytest.raises(LanewiseError, match="seqlens_k does not fit"):
        lanewise.load(net.model()).run(net.feeds)


@slow
def test_an_export_bounds_the_cache_though_the_total_is_data(tmp_path):
    _, header, _ = lanewise.export(grouped([6], 1, 11).model().SerializeToString(), tmp_path, target="avx2")
    assert f"#define MODEL_OUTPUT_T0_1_CAPACITY {2 * 12 * 16 * 4}\n" in header.read_text()


@pytest.fixture
def templates(monkeypatch, empty_cache):
    made, make = [], Compiler.template
    monkeypatch.setattr(Compiler, "template", lambda *given: made.append(given) or make(*given))
    return made


def decoder():
    """As onnxruntime-genai writes a layer: the lengths come from a mask."""
    net = Net()
    x, mask = net.input(noise(1, 1, 128), ["batch", "new", 128]), net.input(ints(1)[None], ["batch", "total"])
    pasts = [net.input(noise(1, 2, 0, 16), ["batch", 2, "past", 16]) for _ in range(2)]
    last = net.Cast(net.Sub(net.ReduceSum(mask, ints(1)), ints(1)), to=6)
    total = net.Cast(net.Gather(net.Shape(mask), np.int64(1)), to=6)
    options = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "outputs": 3}
    add(net, "GroupQueryAttention", x, None, None, *pasts, last, total, *angles(64, 8), **options)
    return net.model()


def generation(run, prompt=9, steps=12):
    """The feeds and the results of each call, for two sequences of which one is padded."""
    mask, pasts = (np.arange(prompt) < ints(prompt, 4)[:, None]).astype(np.int64), noise(2, 2, 2, 0, 16)
    for step in range(steps):
        x = noise(2, 1 if step else prompt, 128, seed=step)
        feeds = dict(zip(["x0", "x1", "x2", "x3"], [x, mask, *pasts], strict=True))
        yield feeds, (results := run(feeds))
        mask, pasts = np.pad(mask, [(0, 0), (0, 1)], constant_values=1), list(results.values())[1:]


@slow
def test_a_growing_cache_needs_no_new_template(templates):
    model, counts = lanewise.load(decoder(), fallback="error"), []
    for feeds, expected in generation(runtime_session(decoder())):
        assert_same(model.run(feeds), expected)
        counts.append(len(templates))
    assert counts[1] == counts[-1] == 2  # for the prompt, and for the steps


def encoder():
    net = Net()
    ids, mask = (net.input(I32([[0]]), ["batch", "tokens"]) for _ in range(2))
    tables = noise(9, 32), noise(64, 32), None, *noise(2, 32)
    x, lengths = add(net, "EmbedLayerNormalization", ids, None, *tables, mask, outputs=2)
    y = add(net, "Attention", x, filters(96, 32).T, noise(96), lengths, num_heads=4, unidirectional=1)
    return net.model(add(net, "SkipLayerNormalization", y, x, *noise(3, 32)))


def sentences(batch, tokens):
    ids = np.random.default_rng(tokens).integers(0, 9, (batch, tokens), I32)
    return {"x0": ids, "x1": I32(np.arange(tokens) < tokens - np.arange(batch)[:, None])}


@slow
def test_a_new_length_needs_no_new_template(templates):
    model, peer = lanewise.load(encoder(), fallback="error"), runtime_session(encoder())
    for feeds in (sentences(2, 20), sentences(3, 21), sentences(2, 33), sentences(4, 16)):
        assert_same(model.run(feeds), peer(feeds))
    assert len(templates) == 1


@slow
@pytest.mark.parametrize("name", ["encoder", "decoder"])
def test_the_scores_are_never_stored(name):
    if name == "encoder":
        model, feeds = encoder(), sentences(2, 20)
    else:
        model, (feeds, _) = decoder(), next(generation(runtime_session(decoder())))
    (plan,) = plans_of(lanewise.load(model), feeds)
    assert sum(step.label.startswith("attention") for step in plan.steps) == 1


POSITIONS = ints(3, 0, 9, 4, 4, 1).reshape(2, 3)
ROTARY = {
    "heads from the table": (noise(2, 3, 32), POSITIONS, 8, {}),
    "an offset": (noise(2, 3, 32), ints(5), 4, {"interleaved": 1, "scale": 2.0}),
    "by head": (noise(2, 4, 3, 6), POSITIONS, 3, {"is_packed_batching": 1}),
    "a part": (noise(2, 3, 32), POSITIONS, 3, {"num_heads": 2, "rotary_embedding_dim": 6}),
}


@pytest.mark.parametrize("case", cases(ROTARY, ["an offset", "a part"]))
def test_rotary_embedding(case):
    net, (x, positions, pairs, attributes) = Net(), case
    add(net, "RotaryEmbedding", *fed(net, x, positions), *angles(10, pairs), **attributes)
    assert_matches_onnx_runtime(net)


@pytest.mark.parametrize("position", [-1, 10])
def test_a_position_outside_the_table_is_an_error(position):
    net = Net(23)
    net.RotaryEmbedding(net.input(noise(1, 2, 1, 8)), *angles(10, 4), net.input(ints(position)[None]))
    with pytest.raises(LanewiseError, match=f"index {position} is out of range"):
        lanewise.load(net.model(), fallback="error").run(net.feeds)


def self_attention(*rest, **attributes):
    net = Net()
    x, *rest = fed(net, noise(2, 5, 12), *rest)
    add(net, "Attention", x, noise(12, 48), noise(48), *rest, **{"num_heads": 2} | attributes)
    return net


def with_past_alone():
    net = Net()
    add(
        net,
        "MultiHeadAttention",
        *fed(net, *noise(3, 1, 2, 8), *[None] * 3, *noise(2, 1, 2, 3, 4)),
        num_heads=2,
    )
    return net


@pytest.mark.parametrize(
    ("net", "error", "cause"),
    [
        (self_attention(do_rotary=1), UnsupportedError, "with do_rotary"),
        (self_attention(past_present_share_buffer=1), UnsupportedError, "with past_present_share_buffer"),
        (self_attention(window=3), UnsupportedError, "newer than"),
        (self_attention(flags(2, 1, 9, 9)), UnsupportedError, "GPU"),
        (self_attention(flags(3)), ModelError, "ends and starts"),
        (self_attention(flags(2, 4)), ModelError, r"a mask of shape \(2, 5\)"),
        (self_attention(None, None, noise(2, 2, 1, 5)), ModelError, "attention_bias"),
        (self_attention(num_heads=5), ModelError, "5 heads"),
        (self_attention(qkv_hidden_sizes=[20, 12, 16]), ModelError, "cannot make queries"),
        (with_past_alone(), UnsupportedError, "a past but no present"),
        (grouped([5], 5, 0, causal=0), UnsupportedError, "with causal=0"),
        (grouped([5], 5, 0, qk_output=1), UnsupportedError, "with qk_output"),
        (grouped([5], 5, 0, sliding_window_cache=1), UnsupportedError, "with sliding_window_cache"),
        (grouped([5], 5, 0, extras=[None] * 3 + [noise(1)] * 2), UnsupportedError, "a quantised cache"),
        (grouped([5], 5, 0, extras=[None] * 5 + [noise(16)] * 2), UnsupportedError, "q_norm_weight"),
        (grouped([5], 5, 0, extras=[None] * 7 + [I32([5])]), UnsupportedError, "query_seqlens"),
        (grouped([5], 5, 0, extras=[None] * 8 + [I32([5])]), UnsupportedError, "newer than"),
        (grouped([5], 5, 0, total=4), ModelError, "total_sequence_length is 4"),
        (grouped([7], 1, 3), ModelError, "a past of 3"),
        (grouped([5], 5, 0, pairs=9), ModelError, "do not fit heads"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_forms_are_refused_by_name(net, error, cause):
    with pytest.raises(error, match=cause):
        lanewise.load(net.model()).run(net.feeds)
