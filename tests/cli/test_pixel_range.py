"""Where `lanewise run` takes the range of pixel values from."""

import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.support.availability import require_module
from tests.support.small_models import saved
from tests.support.tflite_models import LiteNet, litert_session

PIXEL = np.array([51, 102, 255])
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
NORMALISED = (PIXEL / 255 - MEAN) / STD
TRANSFORMERS = {"do_normalize": True, "image_mean": MEAN, "image_std": STD}


@pytest.fixture(autouse=True)
def _files(cli):
    Path("onnx").mkdir()
    for path in ("m.onnx", "onnx/m.onnx"):
        saved(path, "g (float[1,3,1,1] x) => (float[1,3] y) { y = Flatten (x) }")
    Image.new("RGB", (1, 1), tuple(PIXEL)).save("a.png")


def assert_takes(cli, expected, model="m.onnx", *options):
    outcome = cli("run", model, "a.png", "-o", "y.npy", *options)
    assert outcome.code == 0, outcome.err
    np.testing.assert_allclose(np.load("y.npy").ravel(), expected, atol=1e-5)
    return outcome.err


def write(config, name="preprocessor_config.json"):
    Path(name).write_text(json.dumps(config))


@pytest.mark.parametrize("config", [{}, [], {"do_normalize": True}, {"size": 224}])
def test_where_nothing_states_it_the_presets_are_listed(cli, config):
    write(config)
    write({"model_type": "bert"}, "config.json")
    code, out, err = cli("run", "m.onnx", "a.png")
    assert (code, out) == (1, "")
    assert all(word in err for word in ("--preset", "unit", "signed", "imagenet", "raw"))


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (TRANSFORMERS, NORMALISED),
        (TRANSFORMERS | {"do_normalize": False}, PIXEL / 255),
        (TRANSFORMERS | {"do_flip_channel_order": True}, NORMALISED[::-1]),
        ({"do_flip_channels": True}, PIXEL[::-1] / 255),
        ({"do_rescale": False, "do_normalize": False}, PIXEL),
        ({"do_rescale": False, "image_mean": 0.5, "image_std": 2}, (PIXEL - 0.5) / 2),
        ({"rescale_factor": 1 / 127.5, "rescale_offset": True}, PIXEL / 127.5 - 1),
        (TRANSFORMERS | {"include_top": True}, NORMALISED / STD),
    ],
)
def test_the_config_of_transformers(cli, config, expected):
    write(config)
    assert "preprocessor_config.json" in assert_takes(cli, expected)


@pytest.mark.parametrize("model", ["m.onnx", "onnx/m.onnx"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_config_of_timm(cli, model, encoding):
    Path("config.json").write_text(json.dumps({"pretrained_cfg": {"mean": MEAN, "std": STD}}), encoding)
    assert_takes(cli, NORMALISED, model)


def test_a_config_above_any_other_folder_is_not_the_models(cli):
    write(TRANSFORMERS)
    Path("onnx").rename("other")
    assert "--preset" in cli("run", "other/m.onnx", "a.png").err


def test_a_config_on_the_hub(cli, monkeypatch):
    def download(repo, file, **options):
        assert repo == "owner/repo"
        return str(Path(file).resolve(strict=True))

    monkeypatch.setattr(require_module("huggingface_hub"), "hf_hub_download", download)
    write(TRANSFORMERS)
    err = assert_takes(cli, NORMALISED, "hf://owner/repo/onnx/m.onnx")
    assert "preprocessor_config.json" in err


def test_options_come_first(cli):
    write(TRANSFORMERS | {"do_flip_channel_order": True})
    assert_takes(cli, PIXEL[::-1], "m.onnx", "--preset", "raw")
    assert_takes(cli, NORMALISED, "m.onnx", "--rgb")
    assert_takes(cli, PIXEL - 2, "m.onnx", "--mean", 2, "--rgb")


@pytest.mark.parametrize(
    "text",
    [
        '{"do_rescale": true,',
        '{"do_rescale": "false"}',
        '{"rescale_factor": 0}',
        '{"image_mean": "0,5", "image_std": 1}',
        '{"image_mean": NaN, "image_std": 1}',
        '{"image_mean": 0, "image_std": 0}',
        '{"image_mean": [0, 1], "image_std": 1}',
    ],
)
def test_a_bad_config_is_named_and_a_preset_gets_past_it(cli, text):
    Path("preprocessor_config.json").write_text(text)
    code, _, err = cli("run", "m.onnx", "a.png")
    assert code == 1 and "preprocessor_config.json" in err and "--preset" in err
    assert_takes(cli, PIXEL, "m.onnx", "--preset", "raw")


def test_ultralytics_metadata_comes_before_a_config(cli):
    write(TRANSFORMERS)
    model = onnx.load("m.onnx")
    onnx.helper.set_model_props(model, {"author": "Ultralytics"})
    onnx.save(model, "m.onnx")
    assert "Ultralytics" in assert_takes(cli, PIXEL / 255)


@pytest.mark.parametrize(("name", "spell"), [("metadata.json", json.dumps), ("temp_meta.txt", str)])
def test_what_ultralytics_packs_into_a_tflite_file(cli, name, spell):
    net = LiteNet()
    net.add("ABS", net.input(np.zeros((1, 1, 1, 3), np.float32)))
    Path("m.tflite").write_bytes(net.model())
    with zipfile.ZipFile("m.tflite", "a") as archive:
        archive.writestr(name, spell({"author": "Ultralytics", "end2end": False}))
    assert "Ultralytics" in assert_takes(cli, PIXEL / 255, "m.tflite")


@pytest.mark.parametrize(
    ("name", "side", "values"),
    [("mp_face_short", 128, PIXEL / 127.5 - 1), ("mp_face_landmark", 192, PIXEL / 255)],
)
def test_tflite_metadata(cli, shared, name, side, values):
    path = shared / f"models/tflite/{name}.tflite"
    assert "TFLite metadata" in cli("run", path, "a.png", "-o", "y.npz").err
    input_name = cli("inspect", path, "--json").json["inputs"][0]["name"]
    expected = litert_session(path)({input_name: np.full((1, side, side, 3), values, np.float32)})
    with np.load("y.npz") as found:
        for key, array in expected.items():
            np.testing.assert_allclose(found[key], array, atol=1e-3 * abs(array).max() + 1e-6)


def test_plain_bytes_do_not_depend_on_a_config(cli):
    saved("bytes.onnx", "g (uint8[1,3,1,1] x) => (uint8[1,3] y) { y = Flatten (x) }")
    Path("config.json").write_text("// of some other program")
    assert_takes(cli, PIXEL, "bytes.onnx")
