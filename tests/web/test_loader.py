"""The JavaScript interface of an export, under Node."""

import itertools
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest

import lanewise
from lanewise import Boxes, Preprocess
from lanewise.exporting.seals import has_intact_seal
from tests.api.compiled.models import bits, convolution, detector, shifting, summing_frames
from tests.exporting.test_ends import assert_same_boxes
from tests.exporting.test_ranges import DATA_DECIDES
from tests.importers.tflite.test_variables import accumulate
from tests.support.frames import random_frame, tensor_of
from tests.support.guarded import assert_matches
from tests.support.onnx_models import chained_difference, noise, parsed, runtime_session
from tests.support.small_models import two_layers
from tests.support.tflite_models import LiteNet, litert_session
from tests.web.browser import serving
from tests.web.node import NodeError
from tests.web.watching import exported, is_memory_freed, refusal, watched_load

MIXED = parsed("""(float[2, 3] x, int64[N, 2] rows, bool[3] flags, uint8[3] levels, float factor)
        => (scaled, negated, others, counts) {
    scaled = Mul (x, factor)
    negated = Neg (rows)
    others = Not (flags)
    ones = Cast <to = 2> (flags)
    counts = Add (levels, ones)
}""")
FEEDS = {
    "x": noise(2, 3),
    "rows": np.array([[1, -(2**62)], [2**53 + 1, 4]]),
    "flags": np.array([True, False, True]),
    "levels": np.uint8([7, 8, 200]),
    "factor": np.array(3, np.float32),
}
LARGE = 700_000  # weights, which arrive in several chunks


@pytest.fixture(scope="module")
def mixed_folder(tmp_path_factory):
    return exported(MIXED, tmp_path_factory.mktemp("mixed"), shapes={"rows": (range(0, 7, 2), 2)})


@pytest.fixture
def mixed(node, mixed_folder):
    with node.load(mixed_folder) as model:
        yield model


def run_changed(model, change):
    """On FEEDS, once some JavaScript has changed them."""
    return model.evaluate(f"{change}; return model.run(feeds)", feeds=FEEDS)


def assert_right_for_feeds(found):
    expected = runtime_session(MIXED)(FEEDS)
    assert bits({name: found[name].view(x.dtype) for name, x in expected.items()}) == bits(expected)


@pytest.mark.parametrize("relaxed", [True, False])
def test_each_type_goes_in_and_out(node, mixed_folder, relaxed):
    with node.load(mixed_folder, relaxed=relaxed) as model:
        assert (model.relaxed, model.threads) == (relaxed, 1)
        assert model.inputs[1] == {"name": "rows", "type": "int64", "shape": [None, 2]}
        assert model.outputs[2] == {"name": "others", "type": "bool", "shape": [3]}
        assert_right_for_feeds(model.run(FEEDS))
        assert model.run(FEEDS | {"rows": np.zeros((0, 2), np.int64)})["negated"].shape == (0, 2)


@pytest.mark.parametrize(
    "change",
    [
        "feeds.x = feeds.x.data; feeds.factor = Float32Array.of(3)",
        "feeds.x = Float32Array.of(9, ...feeds.x.data, 9).subarray(1, 7)",
        "feeds.x = (await import('node:vm')).runInNewContext('Float32Array').from(feeds.x.data)",
        "feeds = Object.assign(Object.create(null), feeds)",
        "feeds.levels = Uint8ClampedArray.from(feeds.levels.data)",
        "feeds.levels = Buffer.from([7, 8, 200])",
        "feeds.flags = Uint8Array.of(2, 0, 255)",
        "model.inputs[0].shape[0] = 9; feeds.x = feeds.x.data",
    ],
)
def test_other_ways_to_give_the_same_inputs(mixed, change):
    assert_right_for_feeds(run_changed(mixed, change))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            "feeds.X = feeds.x",
            'no input "X"; the model takes "x" (Float32Array [2,3]), "rows" (BigInt64Array',
        ),
        ("delete feeds.flags", 'input "flags" is missing; the model takes "x"'),
        ("feeds = feeds.x.data", "expected an object of inputs by name, not Float32Array"),
        ("feeds = new Map(Object.entries(feeds))", "by name, not Map"),
        ("feeds = undefined", "by name, not Undefined"),
        ("feeds.x = null", 'input "x" takes Float32Array, not Null'),
        ("feeds.x = [...feeds.x.data]", 'input "x" takes Float32Array, not Array'),
        ("feeds.x.data = new Float64Array(6)", 'input "x" takes Float32Array, not Float64Array'),
        ("feeds.rows.data = new Int32Array(4)", 'input "rows" takes BigInt64Array, not Int32Array'),
        ("feeds.factor = 3", 'input "factor" takes Float32Array, not Number'),
        ("feeds.x = new Float32Array(7)", 'input "x" must have 6 elements for the shape [2,3], not 7'),
        ("structuredClone(0, { transfer: [feeds.x.data.buffer] })", "for the shape [2,3], not 0"),
        ("feeds.rows.shape = [4, 2]", 'input "rows" must have 8 elements for the shape [4,2], not 4'),
        ("feeds.x.shape = [3, 2]", 'input "x" has shape [3,2], but the model was exported for [2,3]'),
        ("feeds.x.shape = [2, 3, 1]", "has shape [2,3,1], but"),
        *[
            (
                f"feeds.rows.shape = [{n}, 2]",
                f'"rows" has shape [{n},2], but the model was exported for [0:6:2,2]',
            )
            for n in (3, 8, -2, 2**32 + 2)
        ],
        *[
            (change, 'input "rows" must be { data, shape }, with a shape that is an array of numbers in [0:6')
            for change in [
                "feeds.rows = feeds.rows.data",
                *[f"feeds.rows.shape = {x}" for x in (4, "[2n, 2n]", "['2', 2]")],
            ]
        ],
        ("feeds = { data: new Uint8Array(4), width: 1, height: 1 }", "needs an export with --source rgba"),
        ("feeds.levels = { data: new Uint8Array(4), width: 1, height: 1 }", '"levels" takes a picture only'),
    ],
)
def test_a_bad_input_is_named_and_leaves_the_model_usable(mixed, change, message):
    with refusal(message):
        run_changed(mixed, change)
    assert_right_for_feeds(mixed.run(FEEDS))


def test_calls_that_are_not_awaited_keep_their_own_inputs_and_outputs(mixed):
    body = """const calls = [1, 2, 3].map((n) => (feeds.factor.data.fill(n), model.run(feeds)));
    const results = await Promise.all(calls);
    model.close();
    return results.map(({ scaled }) => [scaled, scaled.data.buffer.byteLength]);"""
    for factor, (scaled, size) in enumerate(mixed.evaluate(body, feeds=FEEDS), 1):
        assert np.array_equal(scaled, FEEDS["x"] * factor) and size == scaled.nbytes


def test_nothing_works_after_closing(mixed):
    stream, closed_first = mixed.stream(), mixed.stream()
    closed_first.close()
    with refusal("the stream has been closed"):
        closed_first.run(FEEDS)
    assert_right_for_feeds(stream.run(FEEDS))
    mixed.close()
    for use in (lambda: mixed.run(FEEDS), mixed.stream, lambda: stream.run(FEEDS), stream.reset):
        with refusal("the model has been closed"):
            use()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thread": 2}, 'there is no option "thread"; choose from threads, relaxed, seed'),
        *[({"threads": n}, "threads must be a whole number, 1 or more") for n in (0, 1.5, "2", None)],
        ({"relaxed": "no"}, "relaxed must be true or false"),
        ({"seed": 0.5}, "seed must be a whole number"),
        ("model.wasm", "the options must be an object, not String"),
    ],
)
def test_bad_options_are_refused(node, mixed_folder, options, message):
    with refusal(message):
        node.hold(
            "(await import(address)).load(options)", address=node.address(mixed_folder), options=options
        )


def test_an_engine_without_simd_is_told_so(node, mixed_folder):
    body = """const { validate } = WebAssembly;
    WebAssembly.validate = () => false;
    await (await import(address)).load().finally(() => (WebAssembly.validate = validate));"""
    with refusal("model.mjs needs WebAssembly with SIMD"):
        node.evaluate(body, address=node.address(mixed_folder))


def test_names_stay_text(node, tmp_path):
    names = ["__proto__", "constructor", '"`${fail()}*/ %%name\n\\', "größe\u2028\U0001f408"]
    model = parsed("(float[2] a, float[2] b) => (c, d) { c = Sub (a, b) d = Neg (b) }")
    for order in names, names[::-1]:
        for info, name in zip([*model.graph.input, *model.graph.output], order, strict=True):
            info.name = name
        model.graph.node[0].input[:], model.graph.node[0].output[:] = order[:2], order[2:3]
        model.graph.node[1].input[:], model.graph.node[1].output[:] = order[1:2], order[3:]
        feeds = {order[0]: noise(2), order[1]: noise(2, seed=1)}
        with node.load(exported(model, tmp_path, name="net"), "net") as loaded:
            assert bits(loaded.run(feeds)) == bits(runtime_session(model)(feeds))
            with refusal("is missing"):
                loaded.run({order[0]: noise(2)})


def test_a_type_that_javascript_lacks_is_refused(tmp_path):
    with pytest.raises(lanewise.UnsupportedError, match="no typed array for 'z', of complex64"):
        exported(parsed("(float[2] x, complex64[2] z) => (y) { y = Neg (x) }"), tmp_path)


@pytest.fixture(scope="module")
def editions(tmp_path_factory):
    return [exported(shifting(LARGE, seed), tmp_path_factory.mktemp("edition")) for seed in (0, 1)]


def test_every_file_is_sealed(editions):
    for path in editions[0].iterdir():
        contents = path.read_bytes()
        assert has_intact_seal(contents, path.suffix) and not has_intact_seal(b" " + contents, path.suffix)


@pytest.mark.parametrize("file", ["model.mjs", "model.d.mts"])
def test_line_ends_that_git_changed_are_no_edit(editions, file):
    path = editions[0] / file
    contents = path.read_bytes().replace(b"\n", b"\r\n")
    assert has_intact_seal(contents, path.suffix) and not has_intact_seal(b"\r\n" + contents, path.suffix)


def served_load(node, folder, address, added="", **options):
    """With a loader that takes the server for its own place, and notes what it fetches."""
    script = (folder / "model.mjs").read_text().replace("import.meta.url", f'"{address}"')
    (folder / "served.mjs").write_text(
        f"{script}{added}const fetch = (url, x) => (console.warn(url), globalThis.fetch(url, x));"
    )
    return node.load(folder, "served", **options)


@pytest.mark.parametrize(("relaxed", "code"), [(True, "model.relaxed.wasm"), (False, "model.wasm")])
def test_only_one_module_is_fetched(node, editions, tmp_path, relaxed, code):
    folder, x = shutil.copytree(editions[0], tmp_path / "deep"), noise(LARGE, seed=5)
    with serving(tmp_path) as address, served_load(node, folder, f"{address}deep/", relaxed=relaxed) as model:
        assert node.warnings == [f"{address}deep/{file}" for file in (code, "model.weights")]
        assert np.array_equal(model.run({"x": x})["y"], x + noise(LARGE))


def test_a_bundle_that_is_no_module_is_told_so_on_loading(node, editions, tmp_path):
    (tmp_path / "model.mjs").write_text((editions[0] / "model.mjs").read_text().replace("import.meta", "{}"))
    with refusal(": bundle model.mjs as an ES module"):
        node.load(tmp_path, relaxed=False)


def test_a_worklet_is_told_to_use_a_worker(node, editions, tmp_path):
    hiding = "const globalThis = { WebAssembly }, URL = undefined;"
    (tmp_path / "model.mjs").write_text(hiding + (editions[0] / "model.mjs").read_text())
    with refusal("needs fetch, which a worklet lacks"):
        node.load(tmp_path)


@pytest.mark.parametrize("file", ["model.wasm", "model.weights"])
def test_a_wrong_file_is_named(node, editions, tmp_path, file):
    folder = shutil.copytree(editions[0], tmp_path / "copy")
    own, other = ((edition / file).read_bytes() for edition in editions)
    with serving(folder) as address:
        loads = (
            lambda: node.load(folder, relaxed=False),
            lambda: served_load(node, folder, address, relaxed=False),
        )
        for wrong, load in itertools.product(
            (other, own[: len(own) // 2], own[:-55], b"", b"<!doctype html>"), loads
        ):
            (folder / file).write_bytes(wrong)
            with refusal(f"cannot use {file}: it may be cut short, from another export than model.mjs"):
                load()
        (folder / file).unlink()
        for load, cause in zip(loads, ("ENOENT", "status 404"), strict=True):
            with refusal(f"cannot read {file} ({cause}"):
                load()


def test_memory_follows_the_shapes_and_a_lack_of_it_does_no_harm(node, tmp_path):
    exported(parsed("(float[N] x) => (y) { y = Neg (x) }"), tmp_path, shapes={"x": [range(1, 50_000_000)]})
    size = "return model.memory.deref().buffer.byteLength"
    with watched_load(node, tmp_path) as model:
        assert np.array_equal(model.run({"x": noise(9)})["y"], -noise(9)) and model.evaluate(size) < 1e6
        model.evaluate("const memory = model.memory.deref(); memory.grow = memory.grow.bind(memory, 1e6)")
        with pytest.raises(NodeError, match=r'cannot get \d+ bytes of memory for "x" \[500000\]'):
            model.run({"x": noise(500_000)})
        assert np.array_equal(model.run({"x": noise(8)})["y"], -noise(8))
        model.evaluate("delete model.memory.deref().grow")
        assert np.array_equal(model.run({"x": noise(500_000)})["y"], -noise(500_000))
        assert 4e6 < model.evaluate(size) < 5e6
    assert is_memory_freed(model)


@pytest.mark.slow
def test_every_shape_in_a_range(node, tmp_path):
    path = two_layers(tmp_path / "net.onnx", "N,3,H,W")
    ranges, oracle = (range(1, 3), [3], range(5, 100, 31), range(60, 101, 20)), runtime_session(path)
    with node.load(exported(path, tmp_path, shapes={"x": (ranges[0], 3, *ranges[2:])})) as model:
        for shape in itertools.product(*ranges):
            assert_matches(model.run(feeds := {"x": noise(*shape)}).values(), oracle(feeds).values())


@pytest.mark.slow
def test_the_data_decides_counts_trips_and_ranks(node, tmp_path):
    exported(DATA_DECIDES, tmp_path, shapes={"x": (range(1, 40), 3)}, limits=lanewise.Limits(nodes=50))
    oracle = runtime_session(DATA_DECIDES)
    with node.load(tmp_path) as model:
        assert model.outputs[2]["shape"] is None
        with refusal("the model's loops would make more than 50 trips"):
            model.run({"x": noise(2, 3), "n": np.array(51)})
        for rows, trips, shift in itertools.product((1, 17, 39), (1, 50), (-9, 0, 9)):
            feeds = {"x": noise(rows, 3, seed=trips) + shift, "n": np.array(trips)}
            assert_matches(model.run(feeds).values(), oracle(feeds).values())


def test_shapes_that_must_be_equal(node, tmp_path):
    exported(chained_difference(4), tmp_path, shapes={f"x{i}": (range(1, 9), 3) for i in range(4)})
    with node.load(tmp_path) as model, refusal('these shapes do not go together: "x0" [1,3], "x1" [2,3]'):
        model.run({f"x{i}": noise(i + 1, 3) for i in range(4)})


def test_each_stream_has_its_own_state_and_a_plain_call_is_allowed_once(node, tmp_path):
    net = LiteNet()
    x, index = net.input(np.float32([1, 10, 100])), net.input(np.zeros(1, np.int32))
    net.initialise(total=np.float32([1000]))
    source = net.model(accumulate(net, net.handle("total"), net.add("GATHER", x, index)))

    def total(runner, position):
        (found,) = runner.run(net.feeds | {f"t{index}": np.int32([position])}).values()
        return found.item()

    with node.load(exported(source, tmp_path)) as model:
        left, right = model.stream(), model.stream()
        assert [total(left, 0), total(left, 0), total(right, 1), total(left, 2)] == [1001, 1002, 1010, 1102]
        for runner in model, left:
            with refusal("the inputs led to a bad shape, index, length or divisor"):
                total(runner, 3)
        assert [total(model, 2), total(left, 0)] == [1100, 1103]
        with refusal("the model has state. To carry that from one call to the next, call model.stream()"):
            total(model, 0)
        left.reset()
        assert [total(left, 0), total(right, 1)] == [1001, 1020]
    with node.load(exported(source, tmp_path, state="reset")) as model:
        assert [total(model, 0), total(model, 1)] == [1001, 1010]


def test_draws_are_new_unless_there_is_a_seed(node, tmp_path, monkeypatch):
    net = LiteNet()
    net.initialise(total=np.zeros(5, np.float32))
    draws = net.add("RANDOM_UNIFORM", np.int32([5]), options="Random")
    exported(source := net.model(draws, accumulate(net, net.handle("total"), draws)), tmp_path)

    def history(model):
        left, right = model.stream(), model.stream()
        found = [runner.run({}) for runner in (left, right, model, left)]
        left.reset()
        return list(map(bits, [*found, left.run({})]))

    assert history(node.load(tmp_path)) != history(node.load(tmp_path))
    for seed in 0, -(2**40):
        monkeypatch.setattr("lanewise.settings.default_seed", seed)
        assert history(node.load(tmp_path, seed=seed)) == history(lanewise.load(source))


def quantised_convolution(folder, least_channels=()):
    """The model, its feeds and its export. One filter has -128 for those input channels."""
    net, rng = LiteNet(), np.random.default_rng(0)
    x = net.input(rng.integers(-128, 128, (1, 9, 9, 8), np.int8), (0.5, -3))
    filters = rng.integers(-127, 128, (16, 3, 3, 8), np.int8)
    filters[5, 1, 2, list(least_channels)] = -128
    weights, bias = net.constant(filters, (0.25, 0)), net.constant(np.full(16, 0x8080, np.int32), (0.125, 0))
    options = {"options": "Conv2D", "strideW": 1, "strideH": 1, "dtype": np.int8, "grid": (128.0, 5)}
    source = net.model(net.add("CONV_2D", x, weights, bias, **options))
    return source, net.feeds, exported(source, folder, threads=2)


@pytest.mark.slow
def test_a_quantised_model_gives_its_scales_and_the_bytes_of_load(node, tmp_path):
    source, feeds, folder = quantised_convolution(tmp_path)
    (expected,), (peer,) = lanewise.load(source).run(feeds).values(), litert_session(source)(feeds).values()
    assert np.abs(expected.astype(int) - peer).max() <= 1 < expected.std()
    for relaxed, threads in itertools.product((True, False), (1, 2)):
        with node.load(folder, relaxed=relaxed, threads=threads) as model:
            assert [(x["scale"], x["zeroPoint"]) for x in model.inputs + model.outputs] == [
                (0.5, -3),
                (128, 5),
            ]
            assert np.array_equal(*model.run(feeds).values(), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pair", "least_channels", "file"),
    [
        ("2 * a * (b & 255)", (2, 3), "model.uint8.wasm"),
        ("2 * a * (b << 24 >> 24)", (2, 3), "model.int8.wasm"),
        ("Math.max(2 * a * (b & 255), -32768)", (), "model.relaxed.wasm"),
        ("Math.min(2 * a * (b << 24 >> 24), 32767)", (6, 7), "model.relaxed.wasm"),
        ("2 * a * (b << 24 >> 24) << 16 >> 16", (2, 3), "model.relaxed.wasm"),
        ("2 * a * (b << 24 >> 24) << 16 >> 16", (1, 2), "model.int8.wasm"),
    ],
)
def test_bytes_are_multiplied_only_where_the_engine_is_exact(node, pair, least_channels, file, tmp_path):
    """Each is a way in which an engine may sum a pair of products."""
    engine = f"""const WebAssembly = Object.create(globalThis.WebAssembly, {{
        Instance: {{ value: function () {{ this.exports = {{ dot: (a, b) => 2 * ({pair}) }} }} }} }});"""
    *_, folder = quantised_convolution(tmp_path, least_channels)
    with serving(folder) as address, served_load(node, folder, address, engine):
        assert node.warnings[0] == address + file


@pytest.mark.slow
def test_fast_precision_is_close(node, tmp_path):
    source, feeds = convolution(64, "1,{},12,12"), {"x": noise(1, 64, 12, 12)}
    found = [node.load(exported(source, tmp_path, precision=x)).run(feeds)["y"] for x in ("float32", "fast")]
    np.testing.assert_allclose(found[1], runtime_session(source)(feeds)["y"], atol=0.02)
    assert not np.array_equal(*found)


def _copying(channels):
    return parsed(f"(float[1, {channels}, 6, 8] x) => (y) {{ y = Identity (x) }}")


@pytest.mark.parametrize(
    "source", ["bgr", *[pytest.param(x, marks=pytest.mark.slow) for x in ("rgb", "rgba", "bgra")]]
)
def test_an_image_is_converted_to_the_source(node, tmp_path, source):
    settings, channels = Preprocess(source, mean=9, std=70), len(source)
    image = np.random.default_rng(0).integers(0, 256, (11, 17, 4), np.uint8)
    frame = image[..., list(map("rgba".index, source))]
    expected = tensor_of(image, replace(settings, source="rgba"), (8, 6), channels)
    # As in a browser, the sides are not the object's own properties.
    picture = "{ __proto__: { width: 17, height: 11 }, data: Uint8ClampedArray.from(image.data) }"
    with node.load(exported(_copying(channels), tmp_path, preprocess=settings)) as model:
        for feeds in picture, f"{{ x: {picture} }}", "frame", "{ x: frame }":
            found = model.evaluate(f"return model.run({feeds})", image=image, frame=frame)
            np.testing.assert_allclose(found["y"], expected, atol=1e-6)
        for fields, message in {
            "data: new Uint8Array(6), width: 1, height: 2": "4 bytes of data for each of 1 x 2 pixels, not 6",
            "data: new Float32Array(8), width: 1, height: 2": 'input "x" takes Uint8Array, not Float32Array',
            "data: new Uint8Array(0), width: 0, height: 2": "was exported for [1:16384,1:16384,",
        }.items():
            with refusal(message):
                model.evaluate(f"return model.run({{ {fields} }})")


@pytest.mark.slow
def test_a_detector_gives_the_boxes_of_load_and_refuses_an_image_for_yuv(node, tmp_path):
    ends = {"preprocess": Preprocess("nv12", mean=127.5, std=64, fit="letterbox"), "postprocess": Boxes(0.3)}
    loaded, rng = lanewise.load(detector(), **ends), random.Random(0)
    with node.load(exported(detector(), tmp_path, **ends)) as model:
        assert model.outputs == [{"name": "boxes", "type": "float32", "shape": [None, 6]}]
        for sides in (48, 64), (720, 1280), (90, 30):
            frame = random_frame(rng, "nv12", *sides)
            assert_same_boxes(model.run({"x0": frame})["boxes"], loaded(frame))
        with refusal('input "x0" is a frame of nv12: give { data, shape }, or export with --source rgba'):
            model.evaluate("return model.run({ data: new Uint8Array(16), width: 2, height: 2 })")


@pytest.mark.slow
def test_an_image_goes_with_other_inputs_and_state(node, tmp_path):
    image = np.arange(4 * 6 * 4, dtype=np.uint8).reshape(4, 6, 4)
    body = """const [frame, scale] = model.inputs, picture = { data: image.data, width: 6, height: 4 };
    return model.run({ [frame.name]: picture, [scale.name]: Float32Array.of(factor) });"""
    with node.load(
        exported(summing_frames(), tmp_path, preprocess=Preprocess("rgb", mean=0, std=1))
    ) as model:
        stream = model.stream()
        for factor, total in (2, 2), (3, 5):
            (found,) = stream.evaluate(body, image=image, factor=factor).values()
            assert np.array_equal(found[0], image[..., :3] * np.float32(total))


def test_a_canvas_is_told_to_give_its_pixels(node, tmp_path):
    model = parsed("(float[1, 3, 4, 4] x) => (y) { y = Neg (x) }")
    exported(model, tmp_path, preprocess=Preprocess("rgba", mean=0, std=1))
    with node.load(tmp_path) as loaded, refusal("not HTMLCanvasElement. Use getImageData"):
        loaded.evaluate("await model.run({ width: 4, height: 4, [Symbol.toStringTag]: 'HTMLCanvasElement' })")
