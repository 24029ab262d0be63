"""Which files the commands and `lanewise.export` replace, and which they keep."""

import os
import stat
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import lanewise
from tests.support.small_models import saved

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")
X = np.random.default_rng(0).random((1, 3, 4, 4), np.float32)
EXPORT = ("export", "m.onnx", "--target", "sse2", "-o", "out")


@pytest.fixture(autouse=True)
def _files(cli):
    saved("m.onnx", "g (float[1,3,4,4] x) => (float[1,3,4,4] y) { y = Mul (x, w) }", w=np.ones_like(X))
    Path("in").mkdir()
    Path("out").mkdir()
    for name in "ab":
        np.save(f"in/{name}.npy", X)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(cli, arguments, *words):
    before = files()
    code, _, err = cli(*arguments)
    assert code == 1 and all(word in err for word in words), err
    assert files() == before


def move_weights_to(location):
    onnx.save(onnx.load("m.onnx"), "m.onnx", save_as_external_data=True, location=location, size_threshold=0)


COMMANDS = [(EXPORT, name) for name in ("model.o", "model.h", "main.c")]
COMMANDS += [(("run", "m.onnx", "in", "-o", f"out.{kind}"), f"b.{kind}") for kind in ("npy", "npz", "png")]


@pytest.mark.parametrize(("command", "name"), COMMANDS)
def test_a_file_that_was_not_named_is_replaced_only_if_it_is_ours_and_unedited(cli, command, name):
    assert cli(*command).code == 0
    first, path = files(), Path("out", name)
    assert cli(*command).code == 0 and files() == first
    ours = first[path]
    edits = [ours[:at] + bytes([ours[at] ^ 1]) + ours[at + 1 :] for at in (0, len(ours) // 2, len(ours) - 1)]
    for theirs in (b"", b"mine", ours + b"\n", *edits):
        path.write_bytes(theirs)
        assert_refused(cli, command, name, "--force")
    assert cli(*command, "--force").code == 0 and files() == first


def test_our_output_for_another_model_is_replaced(net):
    before = [path.read_bytes() for path in lanewise.export("m.onnx", "out", target="aarch64", os="macos")]
    assert lanewise.export(net, "out", target="sse2")[0].read_bytes() != before[0]


def test_overwrite_in_python():
    Path("out/main.c").write_text("mine")
    with pytest.raises(lanewise.InputError, match=r"main\.c exists.*overwrite=True"):
        lanewise.export("m.onnx", "out", target="sse2")
    assert os.listdir("out") == ["main.c"]
    assert "int main" in lanewise.export("m.onnx", "out", target="sse2", overwrite=True)[2].read_text()


def test_sealed_files_suit_their_readers(cli):
    for kind in ("npy", "npz", "png"):
        cli("run", "m.onnx", "in", "-o", f"out.{kind}")
    mapped = np.load("out/a.npy", mmap_mode="r")
    assert np.array_equal(mapped, X) and mapped.offset % 64 == 0
    assert Path("out/a.npy").read_bytes()[mapped.offset :] == X.tobytes()
    with np.load("out/a.npz") as arrays, zipfile.ZipFile("out/a.npz") as archive:
        assert list(arrays) == ["y"] and np.array_equal(arrays["y"], X) and archive.testzip() is None
    with Image.open("out/a.png") as picture:
        picture.verify()
    with Image.open("out/a.png") as picture:
        assert np.array_equal(picture, np.rint(X[0].transpose(1, 2, 0) * 255))


def test_a_named_file_is_replaced(cli):
    Path("y.npy").write_text("mine")
    assert cli("run", "m.onnx", "in/a.npy", "-o", "y.npy").code == 0
    assert Path("y.npy").read_bytes() == Path("in/a.npy").read_bytes()


@posix
def test_a_named_link_is_followed_and_a_private_file_stays_private(cli):
    Path("private.npy").touch(0o600)
    os.symlink("private.npy", "y.npy")
    assert cli("run", "m.onnx", "in/a.npy", "-o", "y.npy").code == 0
    assert np.array_equal(np.load("private.npy"), X) and stat.S_IMODE(os.stat("y.npy").st_mode) == 0o600


@posix
def test_force_replaces_a_link_and_not_what_it_points_to(cli):
    Path("mine.c").write_text("mine")
    os.symlink("../mine.c", "out/main.c")
    assert_refused(cli, EXPORT, "main.c exists")
    assert cli(*EXPORT, "--force").code == 0 and Path("mine.c").read_text() == "mine"


@posix
@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("source", ["m.onnx", "weights", "in/a.npy", "labels.txt"])
def test_no_input_is_replaced_under_another_name(cli, link, source):
    move_weights_to("weights")
    Path("labels.txt").write_text("cat")
    for name in ("out/a.npz", "out/model.o"):
        link(os.path.abspath(source), name)
    run = ("run", "m.onnx", "in/a.npy", "--labels", "labels.txt", "--force", "-o")
    commands = [(*run, "out"), (*run, "in/../out/a.npz")]
    if source != "labels.txt":
        commands.append(("profile", "m.onnx", "in/a.npy", "--html", "out/a.npz"))
    if source in ("m.onnx", "weights"):
        commands.append((*EXPORT, "--force"))
    for command in commands:
        assert_refused(cli, command, "would overwrite the input", Path(source).name)


def test_inputs_whose_names_a_file_system_may_confuse_get_a_file_each(cli):
    names = ["in/\xe9.npy", "out/e\u0301.npy", "\xc9.npy"]
    for name in names:
        np.save(name, X)
    assert cli("run", "m.onnx", *names, "-o", "new").code == 0
    assert sorted(name.count("_") for name in os.listdir("new")) == [0, 1, 2]


def test_a_failed_write_keeps_the_earlier_file(cli, monkeypatch):
    def fill_up(path, contents):
        path.write_text("a part")
        raise OSError(28, "No space left on device")

    Path("y.npz").write_text("earlier")
    monkeypatch.setattr(Path, "write_bytes", fill_up)
    assert_refused(cli, ("run", "m.onnx", "in/a.npy", "-o", "y.npz"), "y.npz: No space left")


def test_a_path_through_a_folder_that_is_yet_to_be_made_leads_to_the_same_file(cli):
    Path("main.c").write_text("mine")
    assert_refused(cli, (*EXPORT[:-1], "new/.."), "main.c exists")
    assert_refused(cli, ("run", "m.onnx", "in/a.npy", "-o", "new/../in/a.npy"), "would overwrite the input")
    assert_refused(cli, ("profile", "m.onnx", "--html", "new/../m.onnx"), "would overwrite the input")
    assert all(path.is_file() for path in lanewise.export("m.onnx", "new/../other", target="sse2"))


def test_a_file_is_made_in_the_folder_where_it_stays(cli, monkeypatch):
    """On Windows it keeps the permissions of that folder, and a temporary one is private."""
    folders, write_bytes = [], Path.write_bytes

    def noting(path, contents):
        folders.append(path.parent.resolve())
        write_bytes(path, contents)

    monkeypatch.setattr(Path, "write_bytes", noting)
    assert cli("run", "m.onnx", "in", "-o", "out").code == 0
    assert folders == [Path("out").resolve()] * 2 and sorted(os.listdir("out")) == ["a.npz", "b.npz"]
    assert os.stat("out/a.npz").st_mode == os.stat("in/a.npy").st_mode


def test_a_name_that_no_file_can_have():
    with pytest.raises(lanewise.InputError, match="cannot write"):
        lanewise.export("m.onnx", "a\0b", target="sse2")
