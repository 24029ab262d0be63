"""The fallback gives ONNX Runtime's answer, or none, where `onnx.reference` alone would be wrong."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import lanewise
from tests.importers.agreement import assert_gives, assert_matches_onnx_runtime
from tests.support.onnx_models import Net, floats, ints, noise, runtime_session


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"pads": [0, 2], "storage_order": 1},
        {"pads": [1, 1], "strides": [2], "ceil_mode": 1},
        {"auto_pad": "SAME_LOWER", "strides": [2]},
        {"dilations": [2], "pads": [2, 1]},
    ],
)
def test_max_pool_with_indices(rank, options):
    net = Net()
    options = {k: np.repeat(v, rank).tolist() if isinstance(v, list) else v for k, v in options.items()}
    net.MaxPool(
        net.input(noise(2, 2, *[6, 5, 4][:rank]).astype(float)), kernel_shape=[3] * rank, outputs=2, **options
    )
    assert_matches_onnx_runtime(net, fallback="warn")


def test_mended_operators():
    net = Net(13)
    boxes = net.RoiAlign(
        net.input(noise(1, 2, 5, 5).astype(float)), np.float64([[0, 1, 3, 4]]), ints(0), output_height=2
    )
    normal = net.BatchNormalization(net.input(noise(3, 2).astype(float)), *[np.ones(2)] * 4, momentum=0.9)
    hot = net.OneHot(net.input(ints(0, 2)), ints(3), floats(0, 1))
    assert_matches_onnx_runtime(net, boxes, normal, hot, fallback="warn")
    net = Net(18)
    net.OptionalGetElement(net.Optional(net.input(noise(2, 3))))
    assert_matches_onnx_runtime(net, fallback="warn")


def with_optionals(signature, body):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> g {signature} {{ {body} }}')


_NOTHING = "nothing = Optional <type: type_proto = float[2]> ()"
# As TorchScript writes a recurrence that starts from None.
_RECURRENCE = with_optionals(
    "(float[2] x, int64 trips) => (bool has, float[2] y)",
    _NOTHING
    + """
    last = Loop (trips, "", nothing) <body = b (int64 i, bool go, optional(float[2]) h)
            => (bool again, optional(float[2]) next) {
        again = Identity (go)
        started = OptionalHasElement (h)
        sum = If (started) <
            then_branch = t () => (float[2] p) { old = OptionalGetElement (h) p = Add (old, x) },
            else_branch = f () => (float[2] q) { q = Sin (x) }>
        next = Optional (sum)
    }>
    has = OptionalHasElement (last)
    y = If (has) <
        then_branch = u () => (float[2] r) { r = OptionalGetElement (last) },
        else_branch = g () => (float[2] s) { s = Neg (x) }>""",
)


@pytest.mark.parametrize("trips", range(3))
def test_an_empty_optional_has_no_element(trips):
    feeds = {"x": noise(2), "trips": np.array(trips)}
    assert_gives(_RECURRENCE, feeds, runtime_session(_RECURRENCE)(feeds), fallback="warn")


@pytest.mark.filterwarnings("ignore:these operators")
def test_the_element_of_an_empty_optional_is_refused():
    body = _NOTHING + " element = OptionalGetElement (nothing) y = Add (x, element)"
    with pytest.raises(lanewise.ModelError, match="the optional is empty"):
        lanewise.load(with_optionals("(float[2] x) => (float[2] y)", body))(noise(2))


@pytest.mark.filterwarnings("ignore:these operators")
@pytest.mark.parametrize(
    ("lengths", "options", "cause"),
    [
        (None, {"clip": 0.5}, "clip"),
        (None, {"activations": ["HardSigmoid", "Tanh"]}, "activations"),
        (np.array([4, 2], np.int32), {}, "sequence_lens"),
    ],
)
def test_what_a_recurrence_would_ignore_is_refused(lengths, options, cause):
    net = Net()
    x, *weights = [noise(*shape).astype(float) for shape in ((4, 2, 3), (1, 6, 3), (1, 6, 2))]
    net.GRU(net.input(x), *weights, None, lengths, hidden_size=2, **options)
    with pytest.raises(lanewise.UnsupportedError, match=cause):
        lanewise.load(net.model()).run(net.feeds)


@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
def test_a_gru_runs_backwards(direction):
    net, ways = Net(), 1 + (direction == "bidirectional")
    weights = noise(ways, 6, 3), noise(ways, 6, 2), noise(ways, 12)
    net.GRU(net.input(noise(4, 2, 3)), *weights, hidden_size=2, direction=direction, outputs=2)
    assert_matches_onnx_runtime(net, fallback="warn")


@pytest.mark.parametrize("axis", [-1, 0, 1])
def test_one_hot_with_negative_and_outlying_indices(axis):
    net = Net()
    net.OneHot(net.input(ints([0, -1, 3], [4, -5, 2])), np.int64(4), floats(-2, 5), axis=axis)
    assert_matches_onnx_runtime(net, fallback="warn")


@pytest.mark.parametrize(
    "options",
    [
        {"pads": [1, 0, 2, 0, 1, 1], "strides": [2, 1, 2]},
        {"dilations": [1, 2, 1], "group": 2},
        {"auto_pad": "SAME_UPPER", "strides": [2, 2, 2]},
        {"auto_pad": "VALID"},
    ],
)
def test_a_convolution_of_volumes(options):
    net, weight = Net(), noise(6, 4 // options.get("group", 1), 3, 2, 3)
    net.Conv(net.input(noise(2, 4, 5, 6, 7)), weight, noise(6), **options)
    assert_matches_onnx_runtime(net, fallback="warn")


@pytest.mark.parametrize("axis", [ints(1), np.int32([-2]), np.int64(0)])
def test_a_running_sum_takes_an_axis_of_one_element(axis):
    net = Net()
    net.CumSum(net.input(noise(3, 4)), axis, exclusive=1, reverse=1)
    assert_matches_onnx_runtime(net, fallback="warn")


@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
@pytest.mark.parametrize(("trips", "condition"), [(3, None), (9, None), (None, True), (3, True), (3, False)])
def test_a_loop_stacks_its_scan_outputs(shape, trips, condition):
    """The body adds an outer tensor to the carried one, and asks to stop after its fifth trip."""
    net, value = Net(), helper.make_tensor_value_info
    x = net.input(np.asarray(noise(*shape)))
    nodes = [
        helper.make_node("Less", ["trip", net.constant(np.int64(4))], ["again"]),
        helper.make_node("Add", ["total", x], ["next"]),
        helper.make_node("Neg", ["total"], ["scanned"]),
    ]
    total, following, scanned = [value(n, TensorProto.FLOAT, shape) for n in ("total", "next", "scanned")]
    inputs = [value("trip", TensorProto.INT64, ()), value("go", TensorProto.BOOL, ()), total]
    body = helper.make_graph(
        nodes, "body", inputs, [value("again", TensorProto.BOOL, ()), following, scanned]
    )
    net.Loop(trips, condition, x, body=body, outputs=2)
    assert_matches_onnx_runtime(net, fallback="warn")


@pytest.mark.parametrize("dtype", [np.float32, np.float64], ids=["native", "fallback"])
@pytest.mark.parametrize(("start", "end"), [(-1, 2**63 - 1), (2, 2**31 - 1), (-9, -9), (3, 99)])
def test_a_slice_that_steps_back(dtype, start, end):
    net = Net()
    net.Slice(net.input(noise(2, 5).astype(dtype)), ints(start), ints(end), ints(-1), ints(-1))
    assert_matches_onnx_runtime(net, fallback="warn")


def test_an_old_slice_falls_back_with_its_attributes():
    net = Net(9)
    net.Slice(net.input(noise(4, 5).astype(float)), starts=[1], ends=[-1])
    assert_matches_onnx_runtime(net, fallback="warn")


def doubles(*shape, seed=0):
    return noise(*shape, seed=seed).astype(float)


def assert_matches_in_float32(kind, *inputs, opset=21, **attributes):
    """For float64, which takes the fallback and which ONNX Runtime often lacks."""
    wide, narrow = Net(opset), Net(opset)
    wide.add(kind, *map(wide.input, inputs), **attributes)
    narrow.add(kind, *[narrow.input(np.float32(x) if x.dtype == float else x) for x in inputs], **attributes)
    expected = {name: y.astype(float) for name, y in runtime_session(narrow.model())(narrow.feeds).items()}
    assert_gives(wide.model(), wide.feeds, expected, fallback="warn")


TF_IDF = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0, "ngram_counts": [0, 3]}
TF_IDF |= {"ngram_indexes": [4, 1, 2, 0, 3], "pool_int64s": [1, 2, 3, 1, 2, 2, 1], "mode": "TFIDF"}
WITH_NAN = np.where(np.arange(42).reshape(1, 1, 6, 7) == 8, np.nan, noise(1, 1, 6, 7))
CROP = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
CORNERS = {
    "a grid of one row": ("AffineGrid", noise(2, 2, 3), ints(2, 1, 1, 4), {"align_corners": 1}),
    "a grid of one slice": ("AffineGrid", noise(1, 3, 4), ints(1, 1, 1, 3, 2), {"align_corners": 1}),
    "a grid of pixel centres": ("AffineGrid", noise(1, 2, 3), ints(1, 1, 1, 5), {}),
    "a long condition": ("Compress", noise(3, 4), np.array([True, False] * 9), {"axis": 1}),
    "a pool of NaN": ("LpPool", WITH_NAN, {"kernel_shape": [3, 2], "p": 3, "pads": [1, 0, 2, 1]}),
    "a large mean": ("MeanVarianceNormalization", noise(2, 3, 4, 5) + 100, {}),
    "integers": (
        "Resize",
        np.int32([[[[0, 3, -8]]]]),
        floats(*[0] * 4, *[1] * 4),
        None,
        ints(1, 1, 1, 5),
        CROP,
    ),
    "weights": ("TfIdfVectorizer", ints(1, 2, 1, 3, 2), TF_IDF | {"weights": [0.5, 2.0, 3.0, 4.0, 5.0]}),
    "no weights": ("TfIdfVectorizer", ints(1, 2, 1, 3, 2), TF_IDF),
}


@pytest.mark.parametrize("name", CORNERS)
def test_corners(name):
    net, (kind, x, *others, attributes) = Net(21), CORNERS[name]
    net.add(kind, net.input(x), *others, **attributes)
    assert_matches_onnx_runtime(net, fallback="warn", atol=1e-4)


@pytest.mark.parametrize("counts_padding", [0, 1])
def test_an_average_pool_keeps_nan_and_leaves_out_what_ceil_mode_adds(counts_padding):
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0], "ceil_mode": 1}
    assert_matches_in_float32("AveragePool", np.float64(WITH_NAN), count_include_pad=counts_padding, **window)


def test_an_old_unsqueeze_takes_axes_in_any_order():
    assert_matches_in_float32("Unsqueeze", doubles(3, 4, 2), opset=11, axes=[3, 0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64], ids=["native", "fallback"])
@pytest.mark.parametrize(("opset", "shape"), [(23, (3, 1)), (23, ()), (23, (2, 1, 1, 5)), (24, (3, 1))])
def test_an_attention_mask_broadcasts_and_is_padded_only_since_opset_24(opset, shape, dtype):
    """ONNX Runtime is given the whole mask, since it refuses some of these."""
    inputs, mask = [noise(2, 2, tokens, 4, seed=i) for i, tokens in enumerate((3, 5, 5))], noise(*shape)
    whole = np.pad(mask, [(0, 0), (0, 4)], constant_values=-np.inf) if opset == 24 else mask
    net, peer = Net(opset), Net(opset)
    net.Attention(*[net.input(np.asarray(x, dtype)) for x in (*inputs, mask)], is_causal=1)
    y = peer.Attention(*map(peer.input, inputs), np.broadcast_to(whole, (2, 2, 3, 5)), is_causal=1)
    expected = runtime_session(peer.model())(peer.feeds)[y]
    assert_gives(net.model(), net.feeds, {y: expected.astype(dtype)}, fallback="warn")


def assert_text_matches(text, **feeds):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 18]>' + text)
    assert_gives(model, feeds, runtime_session(model)(feeds), fallback="warn")


@pytest.mark.parametrize("position", [-2, -1, 0, 2])
def test_positions_in_a_sequence_that_comes_out_of_a_loop(position):
    text = """main (float[1] x, int64 n, int64 place) => (float[?] y, float[?] z) {
        empty = SequenceEmpty()
        grown = Loop(n, , empty) <body = b (int64 i, bool c, seq(float[1]) s) => (bool d, seq(float[1]) t) {
            d = Identity(c)  number = Cast<to=1>(i)  item = Add(number, x)  t = SequenceInsert(s, item, i) }>
        other = Neg(x)
        longer = SequenceInsert(grown, other, place)
        y = ConcatFromSequence<axis=0>(longer)
        shorter = SequenceErase(longer)
        z = ConcatFromSequence<axis=0>(shorter) }"""
    assert_text_matches(text, x=floats(7), n=np.array(2), place=np.array(position))


def test_a_map_over_three_sequences():
    text = """main (float[2, 3] x, float[1, 3] w) => (float[?, 3] y) {
        a = SplitToSequence(x)  squares = Mul(x, x)  b = SplitToSequence(squares)  c = SplitToSequence(x)
        mapped = SequenceMap(a, w, b, c) <body = f (float[1, 3] p, float[1, 3] q, float[1, 3] r,
            float[1, 3] s) => (float[1, 3] t) { t = Sum(p, q, r, s) }>
        y = ConcatFromSequence<axis=0>(mapped) }"""
    assert_text_matches(text, x=noise(2, 3), w=noise(1, 3))


@pytest.mark.parametrize(
    "options",
    [
        "scan_input_axes = [0, -1]",
        "scan_input_directions = [1, 0], scan_output_axes = [-1]",
        "scan_output_directions = [1]",
    ],
)
def test_a_scan_inside_a_map_goes_along_any_axis_in_either_direction(options):
    text = f"""main (float[3] first, float[3, 3] a, float[3, 3] b) => (float[?, 3] y) {{
        items = SequenceConstruct(a, b)
        mapped = SequenceMap(items, first, b) <body = m (float[3, 3] c, float[3] start, float[3, 3] d)
                => (float[3, 3] all) {{
            last, all = Scan(start, c, d) <num_scan_inputs = 2, {options},
                body = f (float[3] s, float[3] p, float[3] q) => (float[3] t, float[3] u) {{
                    scaled = Mul(s, p)  t = Add(scaled, q)  u = Neg(t) }}> }}>
        y = ConcatFromSequence<axis=0>(mapped) }}"""
    assert_text_matches(text, first=noise(3), a=noise(3, 3), b=noise(3, 3, seed=1))


TREE = {"nodes_treeids": [0] * 3, "nodes_nodeids": [0, 1, 2], "nodes_featureids": [0] * 3}
TREE |= {"nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "nodes_values": [0.0] * 3}
TREE |= {"nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0], "classlabels_int64s": [0, 1]}
TREE |= {"class_treeids": [0, 0], "class_nodeids": [1, 2], "class_ids": [0, 0], "domain": "ai.onnx.ml"}
TREE |= {"nodes_missing_value_tracks_true": [0] * 3, "outputs": 2}


@pytest.mark.parametrize(("weights", "transform"), [([0.2, 0.7], "NONE"), ([-0.5, 0.3], "LOGISTIC")])
def test_the_usual_binary_trees_run(weights, transform):
    net = Net()
    net.TreeEnsembleClassifier(
        net.input(noise(9, 2)), class_weights=weights, post_transform=transform, **TREE
    )
    model = net.model()
    model.opset_import[1].version = 3
    assert_gives(model, net.feeds, runtime_session(model)(net.feeds), fallback="warn")


LINEAR = {"classlabels_ints": [0, 1], "coefficients": [1.0, 2.0], "intercepts": [0.5], "outputs": 2}


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes"),
    [
        (
            "GridSample",
            [doubles(1, 1, 4, 4), doubles(1, 2, 2, 2)],
            {"mode": "bicubic", "padding_mode": "border"},
        ),
        ("TreeEnsembleClassifier", [noise(9, 2)], TREE | {"class_weights": [-0.5, 0.3]}),
        ("LinearClassifier", [noise(9, 2)], LINEAR | {"domain": "ai.onnx.ml"}),
    ],
)
def test_wrong_cases_are_refused_by_name(kind, inputs, attributes):
    net = Net()
    net.add(kind, *map(net.input, inputs), **attributes)
    with pytest.raises(lanewise.UnsupportedError, match=f"onnx.reference gets .*{kind}"):
        lanewise.load(net.model())
