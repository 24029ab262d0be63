"""Real models and the shared cases under Node, against `load`."""

import re

import numpy as np
import pytest
from onnx import TensorProto
from PIL import Image

import lanewise
from tests.support.availability import SHARED
from tests.support.guarded import assert_same_bits
from tests.support.onnx_models import Net, floats, parsed
from tests.test_field import MOVENET, case, chirp
from tests.test_real_models import FLOAT_MODELS, QUANTISED_MODELS, feeds_for, path_of
from tests.web.twins import BYTE_PRODUCTS, only_plan

_QUICK = ("mp_face_short.tflite", "vww_int8.tflite")
_OPTIONS = {
    "tflite_two_signatures": {"signature": "encode"},
    "durations_set_output_length": {"limits": lanewise.Limits(nodes=1000, memory_bytes=1 << 24)},
}
_ONLY_FOR_LOAD = (
    "initializer_overridden_by_feed",
    "tflite_fixed_size_resized",
)  # no export takes such inputs
_SLOW = pytest.mark.slow
_RELAXED_EXTREME = re.compile(rb"\xfd[\x8d-\x90]\x02")  # the opcodes, for float32 and float64


def exported(path, folder, feeds, **options):
    shapes = {name: array.shape for name, array in feeds.items()}
    return lanewise.export(path, folder, target="wasm", shapes=shapes, threads=2, **options)


def runs(node, folder, feeds):
    """With relaxed SIMD, and without it. Two threads must give the bits of one."""
    for relaxed in (True, False):
        with (
            node.load(folder, relaxed=relaxed) as alone,
            node.load(folder, relaxed=relaxed, threads=2) as shared,
        ):
            assert (alone.relaxed, shared.threads) == (relaxed, 2)
            found = alone.run(feeds)
            assert_same_bits(shared.run(feeds).values(), found.values())
        yield found


def assert_close(found, expected, tolerance):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert found[name].shape == array.shape
        limit = tolerance * float(np.abs(array[np.isfinite(array)].astype(float)).max(initial=0))
        np.testing.assert_allclose(found[name], array, rtol=0, atol=limit, err_msg=name)


def photo_feeds(shared, model, values, free_shape=None, photo="astronaut.png"):
    with Image.open(shared / "images" / photo) as picture:
        return feeds_for(model, values, free_shape, np.random.default_rng(0), picture)


@pytest.mark.parametrize(
    "name", [x if x in _QUICK else pytest.param(x, marks=_SLOW) for x in (*FLOAT_MODELS, *QUANTISED_MODELS)]
)
def test_a_real_model_matches_load_and_is_about_as_small_as_its_file(shared, node, name, tmp_path):
    path = path_of(shared, name)
    values, tolerance, free_shape, _ = FLOAT_MODELS.get(name) or (QUANTISED_MODELS[name], 1e-6, None, 0)
    with lanewise.load(path) as model:
        feeds = photo_feeds(
            shared, model, values, free_shape, "page.png" if "ppocr" in name else "astronaut.png"
        )
        expected = model.run(feeds)
    exported(path, tmp_path, feeds)
    for found in runs(node, tmp_path, feeds):
        assert_close(found, expected, tolerance)
    assert (tmp_path / "model.weights").stat().st_size < 1.1 * path.stat().st_size + 10_000


@pytest.mark.parametrize("length", [pytest.param(3, marks=_SLOW), 36])
def test_nan_goes_where_it_does_in_load(node, length, tmp_path):
    """The relaxed minimum and maximum leave that to the processor, so no module may have them."""
    net, values = Net(21), floats(np.nan, -np.nan, 1, -2, np.inf, -np.inf)
    x, y = net.input(np.repeat(values, 6)[:length]), net.input(np.tile(values[::-1], 6)[:length])
    results = [
        *[net.add(kind, x) for kind in ("Relu", "Exp", "Tanh", "Sigmoid", "Sinh")],
        *[net.add(kind, x, y) for kind in ("Min", "Max", "Pow")],
        *[net.Where(net.add(kind, x, y), x, y) for kind in ("Less", "Greater", "LessOrEqual")],
        net.Cast(x, to=TensorProto.INT32),
        net.QuantizeLinear(x, np.float32(0.1), np.uint8(3)),
    ]
    with lanewise.load(model := net.model(*results)) as loaded:
        expected = loaded.run(net.feeds)
    exported(model, tmp_path, net.feeds)
    for found in runs(node, tmp_path, net.feeds):
        assert_close(found, expected, 1e-6)
    assert not _RELAXED_EXTREME.search((tmp_path / "model.relaxed.wasm").read_bytes())


def test_shapes_that_could_never_run_are_refused(node, tmp_path):
    model, length = parsed("(float[n] x) => (y) { y = Neg (x) }"), 1 << 28
    with pytest.raises(lanewise.UnsupportedError, match="2 GiB"):
        lanewise.export(model, tmp_path, target="wasm", threads=1, shapes={"x": (length,)})
    lanewise.export(model, tmp_path, target="wasm", threads=1, shapes={"x": (range(1, length + 1),)})
    with node.load(tmp_path) as ours:
        assert ours.run({"x": floats(1, -2)})["y"].tolist() == [-1, 2]


@_SLOW
@pytest.mark.parametrize("name", ["mobilenet_v1_025_u8.tflite", "derived_yunet_qdq.onnx"])
@pytest.mark.parametrize("product", BYTE_PRODUCTS)
def test_byte_products_give_the_values_of_load(shared, node, name, product, tmp_path):
    with lanewise.load(path := path_of(shared, name)) as model:
        expected = model.run(feeds := photo_feeds(shared, model, QUANTISED_MODELS[name]))
    with only_plan(product):
        exported(path, tmp_path, feeds)
    with node.load(tmp_path) as ours:
        assert_same_bits(ours.run(feeds).values(), expected.values())


@_SLOW
@pytest.mark.parametrize("path", sorted(SHARED.glob("field/models/*")) or [None], ids=lambda x: x and x.name)
def test_a_model_from_the_field_matches_load(shared, node, path, tmp_path):
    with lanewise.load(path, fallback="error") as model:
        if path.stem == "silero_vad":
            feeds = {
                "input": chirp(576, 150)[None],
                "state": np.zeros((2, 1, 128), np.float32),
                "sr": np.array(16000),
            }
        else:
            values = (0, 1) if model.inputs[0].dtype.kind == "f" else (0, 127)
            feeds = photo_feeds(shared, model, values, (1, 3, 224, 224))
        expected = model.run(feeds)
    exported(path, tmp_path, feeds)
    # Without a fused multiply-add, as on sse2, a value rounds the other way and moves MoveNet's weak peaks.
    for found in list(runs(node, tmp_path, feeds))[: 1 if path.name == MOVENET else None]:
        assert_close(found, expected, 1e-4)


@_SLOW
@pytest.mark.parametrize("folder", ["cases", "field/cases", "field/more"])
def test_the_shared_cases_match_load(shared, node, subtests, folder, tmp_path):
    models = [
        path for path in sorted((shared / folder).iterdir()) if path.suffix in (".onnx", ".tflite", ".lite")
    ]
    for path in [
        path for path in models if path.with_suffix(".npz").exists() and path.stem not in _ONLY_FOR_LOAD
    ]:
        with subtests.test(path.stem):
            feeds, options = case(path)[0], _OPTIONS.get(path.stem, {})
            with lanewise.load(path, fallback="error", **options) as model:
                expected = model.run(feeds)
            exported(path, tmp_path, feeds, **options)
            for found in runs(node, tmp_path, feeds):
                assert_close(found, expected, 1e-4)
