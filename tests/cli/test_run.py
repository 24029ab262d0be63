from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from PIL import Image

from tests.support.small_models import saved

X = np.random.default_rng(0).random((1, 3, 16, 16), np.float32)
UNIT = ("--preset", "unit")


@pytest.fixture
def negative(cli):
    text = "g (float[1,3,h,w] x) => (float[1,3,h,w] y) { y = Sub (one, x) }"
    return saved("negative.onnx", text, one=np.ones(1, np.float32))


def picture(path, colour, size=(20, 10)):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path)
    return path


@pytest.mark.parametrize("name", ["x.npy", "named.npz", "unnamed.npz"])
def test_arrays_in_and_out(cli, net, name):
    np.save("x.npy", X)
    np.savez("named.npz", x=X)
    np.savez("unnamed.npz", X)
    code, out, _ = cli("run", net, name, "-o", "out.npz")
    assert code == 0 and "[1, 4, 16, 16]" in out
    with np.load("out.npz") as outputs:
        np.testing.assert_allclose(
            outputs["y"], ReferenceEvaluator(str(net)).run(None, {"x": X})[0], atol=1e-5
        )


def test_several_inputs_go_in_order_or_by_name(cli):
    saved("m.onnx", "g (float[2] a, float[2] b) => (float[2] file) { file = Div (a, b) }")
    a, b = np.float32([6, 1]), np.float32([2, 0])
    np.save("1.npy", a)
    np.save("2.npy", b)
    np.savez("both.npz", b=b, a=a)
    for files in (["1.npy", "2.npy"], ["both.npz"]):
        (result,) = cli("run", "m.onnx", *files, "--json", "-o", "out.npz").json["results"]
        assert result["outputs"]["file"]["values"] == [3, None]
    assert "takes 2 arrays (a, b), not 1" in cli("run", "m.onnx", "1.npy").err


def test_top_classes_and_the_preprocessing(cli, colours):
    code, out, err = cli(
        "run", colours, picture("a.png", (51, 255, 0)), "--labels", "labels.txt", "--top", 2, *UNIT
    )
    assert (code, out) == (0, "green  1.000\nred    0.200\n")
    assert err == "preprocessing: crop to 8x8, RGB, channels first, (pixel - 0) / 255, float32\n"


def test_a_bad_file_does_not_lose_the_others(cli, colours):
    picture("photos/A.PNG", "red")
    picture("photos/c.JPG", "blue")
    Path("photos/b.jpg").write_bytes(Path("photos/c.JPG").read_bytes()[:-40])
    Path("photos/notes.txt").touch()
    outcome = cli("run", colours, "photos", "--labels", "labels.txt", "--json", *UNIT)
    first, broken, last = outcome.json["results"]
    assert (first["top"][0]["label"], last["top"][0]["label"]) == ("red", "blue")
    assert outcome.code == 1 and "error" in broken and "b.jpg" in outcome.err


def test_a_folder_of_pictures_becomes_a_folder_of_pictures(cli, negative):
    picture("in/a.png", (0, 55, 255), (9, 7))
    picture("in/a.bmp", "black")
    assert cli("run", negative, "in", "-o", "out.png", *UNIT).code == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.bmp.png", "a.png.png"]
    with Image.open("out/a.png.png") as result:
        assert (result.size, result.getpixel((3, 3))) == ((9, 7), (255, 200, 0))


def test_a_size_that_the_model_refuses_is_rounded(cli):
    saved("m.onnx", "g (float[1,3,h,w] x) => (float[1,48,a,b] y) { y = SpaceToDepth <blocksize = 4> (x) }")
    assert "to 64x32," in cli("run", "m.onnx", picture("a.png", "red", (61, 35)), *UNIT).err
    assert "to 8x12," in cli("run", "m.onnx", "a.png", "--size", "8x12", *UNIT).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.png"], "missing.png: No such file"),
        (["labels.txt"], "not a picture"),
        (["empty"], "holds no pictures"),
        (["x.npy"], "must have shape (1, 3, 8, 8)"),
        (["cut.npy"], "cut.npy is damaged"),
        (["x.npy", "--bgr"], "are for pictures"),
        (["a.png", "a.png", "--labels", "two.txt"], "2 labels for 3 classes"),
        (["a.png", "-o", "a.png"], "would overwrite"),
        (["a.png", "-o", "b.png"], "not one mask or picture"),
        (["a.png", "-o", "b.txt"], "cannot write .txt"),
        (["a.png", "--select", "z"], "from y"),
        (["a.png", "--size", "9x9"], "does not fit"),
    ],
)
def test_refusals(cli, colours, arguments, message):
    picture("a.png", "red")
    np.save("x.npy", X)
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:200])
    Path("two.txt").write_text("a\nb")
    Path("empty").mkdir()
    code, _, err = cli("run", colours, *arguments, *([] if arguments[0].endswith(".npy") else UNIT))
    assert code == 1 and message in err and err.count("\n") == 1


@pytest.mark.parametrize(("model", "options"), [("f32", ["--preset", "signed"]), ("u8", [])])
def test_a_real_classifier_knows_the_cat(cli, shared, model, options):
    path, images = shared / f"models/tflite/mobilenet_v1_025_{model}.tflite", shared / "images"
    outcome = cli("run", path, images / "cat.png", "--labels", images / "imagenet_labels.txt", *options)
    assert outcome.out.startswith("Egyptian cat  0.")


def test_a_damaged_archive_does_not_stop_the_others(cli, net, tmp_path):
    for name in ("bad.npz", "good.npz"):
        np.savez_compressed(name, np.linspace(0, 1, 768, dtype=np.float32).reshape(1, 3, 16, 16))
    data = (tmp_path / "bad.npz").read_bytes()
    (tmp_path / "bad.npz").write_bytes(data[:60] + bytes(range(60)) + data[120:])
    outcome = cli("run", net, "bad.npz", "good.npz", "--json")
    assert outcome.code == 1 and ["error" in result for result in outcome.json["results"]] == [True, False]


def test_a_size_that_the_model_refuses_points_to_the_option(cli):
    text = "g (float[1,3,H,W] x) => (float[1,75] y) { y = Reshape (x, shape) }"
    saved("m.onnx", text, shape=np.array([1, 75]))
    Image.new("RGB", (9, 7)).save("a.png")
    code, _, err = cli("run", "m.onnx", "a.png", *UNIT)
    assert code == 1 and "cannot take 9x7, so choose a --size: Reshape" in err
    assert cli("run", "m.onnx", "a.png", "--size", "5x5", *UNIT).code == 0
