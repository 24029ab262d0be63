"""`lanewise run` on many files: subfolders, threads and reduced JPEGs."""

import os
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import lanewise
from lanewise.api.loading import LoadedModel
from lanewise.tools.files.samples import SampleFiles, find_samples
from lanewise.tools.running.threads import results_here
from tests.cli.test_boxes import ROWS, boxes, detector
from tests.cli.test_run import UNIT, X, picture
from tests.support.small_models import saved
from tests.support.tflite_models import LiteNet

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links")


def test_subfolders_keep_their_outputs_apart(cli, colours):
    for name in ("in/a/x.png", "in/b/x.png", "in/b/c/x.png", "in/.git/x.png", "in/b/._x.png"):
        picture(name, (len(name), 0, 255 * ("/b/" in name)))
    assert "give --recursive" in cli("run", colours, "in", *UNIT).err
    assert cli("run", colours, "in", "--recursive", "-o", "out.npy", *UNIT).code == 0
    found = {x.as_posix(): np.rint(np.load(x) * 255).tolist() for x in Path("out").rglob("*.npy")}
    assert found == {
        "out/a/x.npy": [[10, 0, 0]],
        "out/b/x.npy": [[10, 0, 255]],
        "out/b/c/x.npy": [[12, 0, 255]],
    }


def test_a_phones_heic_photos_are_not_passed_over_in_silence(cli, colours):
    picture("in/a.png", "red")
    Path("in/b.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(100))
    code, _, err = cli("run", colours, "in", *UNIT)
    assert code == 1 and "b.HEIC: not a picture that Pillow reads" in err


@posix
def test_links_to_folders_neither_loop_nor_repeat(cli):
    picture("in/real/x.png", "red"), picture("other/y.png", "red"), picture("beside.png", "red")
    links = {"in/alias": "real", "in/real/up": "..", "in/above": "..", "in/self": "self"}
    links |= {"in/one": "../other", "in/two": "../other", "other/back": "../in", "other/here": "."}
    for name, target in links.items():
        os.symlink(target, name)
    found = find_samples([Path("in")], recursive=True, needs_clear_order=False)
    assert [sample.name for sample in found] == ["in/one/y.png", "in/real/x.png"]


@posix
def test_a_folder_that_cannot_be_read_or_reached_is_a_sample_of_its_own(cli):
    picture("in/locked/x.png", "red"), picture("in/unsearchable/deep/x.png", "red")
    for name, mode in {".": 0o755, "in": 0o755, "in/locked": 0, "in/unsearchable": 0o444}.items():
        os.chmod(name, mode)
    Image.init()
    os.seteuid((user := os.geteuid()) or 65534)  # root may read anything
    try:
        found = find_samples([Path("in")], recursive=True, needs_clear_order=False)
    finally:
        os.seteuid(user)
        os.chmod("in/locked", 0o755), os.chmod("in/unsearchable", 0o755)
    assert [sample.name for sample in found] == ["in/locked", "in/unsearchable/deep"]


def test_threads_work_at_once_in_order_and_within_a_window():
    taken, pair = [], threading.Barrier(2, timeout=20)

    def job(paths):
        if paths[0].name in ("1", "2"):
            pair.wait()
        return int(paths[0].name)

    samples = (taken.append(n) or SampleFiles((str(n),)) for n in range(200))
    for expected, result in zip(range(200), results_here(job, samples, 2), strict=True):
        assert result == expected and len(taken) <= expected + 10


def test_a_folder_may_mix_arrays_and_pictures_and_pictures_alone_load_the_model_once(
    cli, colours, monkeypatch
):
    loads, load = [], LoadedModel.__init__
    monkeypatch.setattr(LoadedModel, "__init__", lambda *given: loads.append(1) or load(*given))
    picture("in/a.png", "red"), picture("in/c.png", "blue")
    assert cli("run", colours, "in", "-t", 2, *UNIT).code == 0 and len(loads) == 1
    np.save("in/b.npy", X[..., :8, :8])
    results = cli("run", colours, "in", "-t", 2, "--json", *UNIT).json["results"]
    expected = [[1, 0, 0], X[0, :, :8, :8].mean((1, 2)), [0, 0, 1]]
    np.testing.assert_allclose([x["outputs"]["y"]["values"][0] for x in results], expected, atol=1e-6)


@pytest.mark.slow
def test_a_stream_carries_its_state_between_pictures_and_arrays(cli):
    from tests.importers.tflite.test_variables import accumulate

    net, zeros = LiteNet(), np.zeros((1, 2, 2, 3), np.float32)
    x = net.input(zeros)
    net.initialise(total=zeros)
    Path("sum.tflite").write_bytes(net.model(accumulate(net, net.handle("total"), x)))
    for number in (1, 2, 4, 5, 6):
        picture(f"in/{number}.png", (number,) * 3)
    np.save("in/3.npy", zeros + 3)
    outcome = cli("run", "sum.tflite", "in", "--state", "stream", "--preset", "raw", "-t", 2, "--json")
    assert [y["max"] for x in outcome.json["results"] for y in x["outputs"].values()] == [1, 3, 6, 10, 15, 21]


@pytest.mark.slow
def test_boxes_in_a_reduced_jpeg_are_drawn_on_the_whole_upright_picture(cli):
    model, exif = detector(ROWS[None]), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (200, 400)).save("turned.jpg", exif=exif)
    found = boxes(cli("run", model, "turned.jpg", "--fit", "stretch", "--reduce", "-o", "out.png", "--json"))
    assert [box for _, box in found] == [[0, 0, 200, 50], [100, 100, 300, 200]]
    drawn = np.array(Image.open("out.png")).any(axis=2)
    assert drawn.shape == (200, 400) and drawn[100:, 300].all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "side"),
    [([], 32), (["--no-reduce"], 256), (["--no-antialias"], 32), (["--no-antialias", "--no-reduce"], 256)],
)
def test_which_jpegs_are_reduced(cli, options, side):
    model = saved("m.onnx", "g (uint8[1,8,8,3] x) => (uint8[1,8,8,3] y) { y = Identity (x) }")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)).save("a.jpg")
    with Image.open("a.jpg") as image:
        image.draft(None, (side, side))
        preprocess = lanewise.Preprocess("rgb", antialias="--no-antialias" not in options)
        expected = lanewise.load(model, preprocess=preprocess)(np.array(image))
    code, _, err = cli("run", model, "a.jpg", "-o", "y.npy", *options)
    assert code == 0 and ("from a JPEG decoded at 1/8" in err) == (side == 32)
    assert np.array_equal(np.load("y.npy"), expected)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["bgr", "rgba", "nv12"])
def test_a_compiled_file_runs_with_its_own_ends(cli, source):
    model = detector(ROWS[None], task="detect", end2end="True", names="{0: 'cat', 1: 'dog'}")
    assert cli("compile", model, "--source", source, "--boxes", "-t", 1, "-o", "a.lanewise").code == 0
    outcome = cli("run", "a.lanewise", "wide.png", "--json")
    if source == "nv12":
        assert outcome.code == 1 and "compiled for nv12 frames" in outcome.err
    else:
        assert boxes(outcome) == [("dog", [0, 0, 200, 0]), ("cat", [100, 100, 300, 200])]
    assert "to change --fit, compile it again" in cli("run", "a.lanewise", "wide.png", "--fit", "crop").err
