"""`compile`, and the other commands on the file that it writes."""

import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import lanewise
from lanewise import settings
from tests.api.compiled.models import detector
from tests.api.compiled.test_state import two_signatures
from tests.cli.test_state import summing
from tests.importers.tflite.test_variables import X
from tests.support.availability import require_module
from tests.support.onnx_models import noise, runtime_session
from tests.support.small_models import saved, two_layers
from tests.support.tflite_models import LiteNet

_FOREIGN = "aarch64" if "sse2" in settings.usable_targets() else "sse2"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return two_layers(tmp_path_factory.mktemp("open") / "open.onnx", "1,3,h,w")


@pytest.fixture(scope="module")
def file(source):
    shapes = {"x": (1, 3, range(8, 33, 8), range(8, 41))}
    return lanewise.compile(source, source.with_suffix(".lanewise"), shapes=shapes, threads=1)


@pytest.mark.parametrize(
    ("text", "heights", "widths"),
    [
        ("x=1,3,8:32:8,5:7", range(8, 33, 8), range(5, 8)),
        ("1x3x8:8x6", 8, 6),
        ("[1, 3, 2, 4:10:3]", 2, range(4, 11, 3)),
    ],
)
def test_a_range_includes_both_ends(cli, source, text, heights, widths):
    assert cli("compile", source, "--shape", text, "-t", 1, "-o", "a.lanewise")[:2] == (0, "")
    same = lanewise.compile(source, "b.lanewise", shapes={"x": (1, 3, heights, widths)}, threads=1)
    assert Path("a.lanewise").read_bytes() == same.read_bytes()


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ([], 1, "choose one, or a range of them, with --shape"),
        *[
            (["--shape", f"1,3,{x},8"], 2, "must go up from FIRST to LAST")
            for x in ("9:8", "8:30:8", "8:9:0")
        ],
        *[
            (["--shape", f"1,3,{x},8"], 2, "FIRST:LAST[:STEP]")
            for x in ("0", "8:", ":8", "-1:8", "1:2:1:1", "h")
        ],
        (["--shape", "z=1,3,8,8"], 1, "for one of the inputs x"),
        (["--shape", "1,3:4,8,8"], 1, "not 1,3:4,8,8"),
        (["--target", "armv7"], 1, "armv7 has only `export`"),
        (["--precision", "half"], 1, "precision must be"),
        *[(["--limit", x], 2, "expected NAME=N, for one of nodes") for x in ("nodes", "nodes=-1", "size=3")],
        (["--shape", "1,3,8,8", "--limit", "nodes=2"], 1, "Limits.nodes is 2"),
    ],
)
def test_a_bad_option_writes_nothing(cli, source, options, code, message):
    outcome = cli("compile", source, *options, "-o", "out/a.lanewise")
    assert (outcome.code, outcome.out, os.listdir()) == (code, "", []) and message in outcome.err


def test_a_folder_is_not_taken_for_the_name_of_a_file(cli, net):
    outcome = cli("compile", net, "-o", "dist/")
    assert outcome.code == 1 and "names a folder" in outcome.err and not os.path.exists("dist")


def test_noise_has_the_least_batch_of_the_range(cli, tmp_path):
    model = saved(tmp_path / "neg.onnx", "g (float[n,3] x) => (float[n,3] y) { y = Neg (x) }")
    assert cli("compile", model, "--shape", "2:8,3", "-t", 1, "-o", "a.lanewise").code == 0
    assert "[2,3]" in "".join(cli("profile", "a.lanewise", "--json").out.split())


def test_options_that_repeat(cli, net):
    targets, limits = ["--target", "sse2", "--target", "aarch64"], ["--limit", "nodes=9", "--limit", "rank=6"]
    assert (
        cli("compile", net, *targets, *limits, "-t", 3, "-t", 2, "--precision", "fast", "-o", "a").code == 0
    )
    options = {"target": ["sse2", "aarch64"], "threads": [2, 3], "limits": lanewise.Limits(nodes=9, rank=6)}
    assert Path("a").read_bytes() == lanewise.compile(net, "b", precision="fast", **options).read_bytes()


def test_each_input_has_its_own_range(cli):
    model = saved("join.onnx", "g (float[m] a, float[n] b) => (float[k] y) { y = Concat <axis = 0> (a, b) }")
    assert cli("compile", model, "--shape", "b=4:8:2", "--shape", "a=0:3", "-o", "join.lanewise").code == 0
    inputs = cli("inspect", "join.lanewise", "--json").json["inputs"]
    assert [(x["name"], x["ranges"]) for x in inputs] == [("a", [[0, 3, 1]]), ("b", [[4, 8, 2]])]


def test_a_signature_names_the_inputs_of_the_ranges(cli):
    Path("two.tflite").write_bytes(two_signatures())
    np.save("x.npy", X)
    for key, shape, expected in (("negate", "x=1:4", -X), ("magnitude", "v=3", abs(X))):
        assert (
            cli("compile", "two.tflite", "--signature", key, "--shape", shape, "-o", "a.lanewise").code == 0
        )
        assert cli("run", "a.lanewise", "x.npy", "-o", f"{key}.npy").code == 0
        np.testing.assert_array_equal(np.load(f"{key}.npy"), expected)


def test_no_command_writes_over_its_model(cli, net, file):
    shutil.copy(file, "net.lanewise")
    np.save("x.npy", noise(1, 3, 8, 8))
    os.symlink("net.lanewise", "y.npy")
    before = net.read_bytes(), file.read_bytes()
    for command in (
        ("compile", net, "-o", net.name),
        ("run", "net.lanewise", "x.npy", "-o", "y.npy"),
        ("profile", "net.lanewise", "x.npy", "--html", "net.lanewise"),
    ):
        code, _, err = cli(*command)
        assert code == 1 and "would overwrite the input" in err
    assert (net.read_bytes(), Path("net.lanewise").read_bytes()) == before


def test_run_takes_arrays_within_the_range(cli, source, file):
    np.save("x.npy", x := noise(1, 3, 24, 9)), np.save("odd.npy", noise(1, 3, 9, 9))
    assert cli("run", file, "x.npy", "-o", "y.npy", "--threads", 2, "--precision", "float32").code == 0
    np.testing.assert_allclose(np.load("y.npy"), runtime_session(source)({"x": x})["y"], atol=1e-5)
    code, _, err = cli("run", file, "odd.npy")
    assert code == 1 and "compiled for 1,3,8:32:8,8:40" in err


@pytest.mark.parametrize(
    ("picture", "fitted"), [((21, 15), (21, 16)), ((200, 80), (40, 16)), ((4, 2), (16, 8))]
)
def test_run_fits_a_picture_to_the_range(cli, source, file, picture, fitted):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (*picture[::-1], 3), np.uint8)).save("a.png")
    assert cli("run", file, "a.png", "--preset", "unit", "-o", "ours.npy").code == 0
    size = "{}x{}".format(*fitted)
    assert cli("run", source, "a.png", "--preset", "unit", "--size", size, "-o", "loaded.npy").code == 0
    np.testing.assert_array_equal(np.load("ours.npy"), np.load("loaded.npy"), strict=True)


def test_the_file_keeps_the_texts_that_were_packed_into_its_model(cli):
    net = LiteNet()
    net.add("ABS", net.input(np.zeros((1, 1, 1, 3), np.float32)))
    Path("a.tflite").write_bytes(net.model())
    with zipfile.ZipFile("a.tflite", "a") as archive:
        archive.writestr("metadata.json", '{"author": "Ultralytics"}')
    Image.new("RGB", (1, 1), (51, 102, 255)).save("a.png")
    assert cli("compile", "a.tflite", "-o", "a.lanewise").code == 0
    assert "Ultralytics" in cli("run", "a.lanewise", "a.png", "-o", "y.npy").err
    np.testing.assert_allclose(np.load("y.npy").ravel(), [0.2, 0.4, 1], 1e-6)


def test_the_file_keeps_the_range_of_pixels_that_its_model_states(cli, shared):
    model, photo = shared / "models/tflite/mp_face_short.tflite", shared / "images/page.png"
    assert cli("compile", model, "-t", 1, "-o", "a.lanewise").code == 0
    ours, loaded = (cli("run", x, photo, "-t", 1, "--json").json["results"] for x in ("a.lanewise", model))
    assert ours[0]["preprocessing"] == loaded[0]["preprocessing"]
    assert "TFLite metadata" in ours[0]["preprocessing"]
    given = cli("run", "a.lanewise", photo, "-t", 1, "--preset", "signed", "--json").json["results"]
    assert ours[0]["outputs"] == given[0]["outputs"]


def test_run_carries_state_or_resets_it(cli, tmp_path):
    assert cli("compile", summing(tmp_path), "-o", "sum.lanewise").code == 0
    np.save("1.npy", X), np.save("2.npy", X)
    assert "--state stream" in cli("run", "sum.lanewise", "1.npy", "2.npy").err
    for state, times in (("stream", 3), ("reset", 2)):
        assert cli("run", "sum.lanewise", "1.npy", "2.npy", "--state", state, "-o", f"{state}.npy").code == 0
        np.testing.assert_allclose(np.load(f"{state}/2.npy"), times * X, 1e-6)
    assert [x["shape"] for x in cli("inspect", "sum.lanewise", "--json").json["state"]] == [[3]]


def test_bench_times_the_file_alone(cli, file):
    report = cli("bench", file, "--shape", "1x3x16x16", "--rounds", 1, "-t", 1, "--json").json
    assert report["threads"] == 1 and report["gflops"] * 1e9 * report["seconds"] == pytest.approx(2 * 63_488)
    code, _, err = cli("bench", file, "--shape", "1x3x16x16", "--compare")
    assert code == 2 and "other engines cannot run a compiled file" in err


def test_profile_names_the_nodes_of_the_model(cli, file):
    steps = cli("profile", file, "--shape", "1x3x16x16", "-t", 1, "--json").json["steps"]
    assert sum(step["flops"] for step in steps) == 2 * 63_488
    assert {node for step in steps for node in step["nodes"]} == {"Conv 'stem'", "Relu 'gate'", "Conv 'head'"}


@pytest.mark.parametrize("command", ["run", "bench", "profile"])
def test_the_precision_cannot_be_changed(cli, file, command):
    np.save("x.npy", noise(1, 3, 8, 8))
    code, _, err = cli(command, file, "x.npy", "--precision", "fast")
    assert code == 1 and "was compiled with --precision float32" in err


@pytest.mark.usefixtures("nothing_runs")
def test_inspect_describes_a_file_of_any_name_and_for_any_processor(cli, source):
    options = "--shape", "1,3,8:32:8,6", "--target", _FOREIGN, "-t", 1
    assert cli("compile", source, *options, "-o", "a.onnx").code == 0
    report = cli("inspect", "a.onnx", "--json").json
    assert (report["format"], report["version"], report["bytes"]) == (
        "lanewise",
        1,
        os.path.getsize("a.onnx"),
    )
    assert list(report["targets"]) == [_FOREIGN] and report["targets"][_FOREIGN]["threads"] == [1]
    code, out, _ = cli("inspect", "a.onnx")
    assert code == 0 and "for 1,3,8:32:8,6" in out and f"{_FOREIGN}: " in out and "cannot take" not in out
    assert cli("inspect", "a.onnx", "--asm", 0).code == 2
    os.rename("a.onnx", "a.lanewise")
    code, _, err = cli("bench", "a.lanewise")
    assert code == 1 and f"was compiled for {_FOREIGN}" in err


def test_inspect_says_if_the_model_cannot_take_all_of_its_range(cli):
    graph = "g (float[n] x) => (float[m,3] y) { [fold] y = Reshape (x, to) }"
    assert cli("compile", saved("a.onnx", graph, to=np.int64([-1, 3])), "--shape", "1:9", "-o", "a").code == 0
    out = cli("inspect", "a").out
    assert "cannot take every shape or value" in out and "fold" in out


@pytest.mark.usefixtures("nothing_runs")
@pytest.mark.parametrize("command", ["run", "bench", "profile", "inspect"])
def test_a_damaged_file_is_an_error_of_one_line(cli, file, command):
    Path("a.lanewise").write_bytes(file.read_bytes()[:-100])
    code, out, err = cli(command, "a.lanewise", *["x.npy"] * (command == "run"))
    assert (code, out, err.count("\n")) == (1, "", 1) and "truncated or damaged" in err


@pytest.mark.usefixtures("nothing_runs")
@pytest.mark.parametrize(
    "command",
    [
        "run x.npy",
        "bench",
        "bench --compare",
        "profile",
        "verify",
        "compile -o b",
        "export --target sse2 -o b",
    ],
)
def test_code_that_passes_for_a_model_or_comes_from_the_hub_never_runs(cli, file, monkeypatch, command):
    monkeypatch.setattr(require_module("huggingface_hub"), "hf_hub_download", lambda *_, **__: str(file))
    monkeypatch.setattr("subprocess.Popen", lambda *_, **__: pytest.fail("another engine was started"))
    name, *rest = command.split()
    for model in (shutil.copy(file, "a.onnx"), "hf://owner/repo/a.onnx", "hf://owner/repo/a.lanewise"):
        code, out, err = cli(name, model, *rest)
        assert code and not out and ("holds machine code" in err or "cannot run a compiled file" in err)


@pytest.mark.slow
def test_run_finds_the_boxes_of_a_detector_whose_head_only_its_graph_proves(cli):
    onnx.save(detector(), "a.onnx")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)).save("a.png")
    assert cli("compile", "a.onnx", "-t", 1, "-o", "a.lanewise").code == 0
    ours, loaded = (
        cli("run", x, "a.png", "--preset", "signed", "-t", 1, "--json").json["results"][0]["boxes"]
        for x in ("a.lanewise", "a.onnx")
    )
    assert loaded and ours == loaded
