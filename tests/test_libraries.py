"""Published libraries, unmodified, give the same answers on lanewise as on their own engine."""

import os
import pickle
import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from PIL import Image, ImageDraw

from tests.support import library_programs
from tests.support.availability import require, require_module
from tests.support.onnx_models import Net, filters, ints, noise
from tests.support.tflite_models import LiteNet

pytestmark = pytest.mark.slow

# Each program, and a check that its answer is not an empty one.
PROGRAMS = {
    "ultralytics": lambda answer: answer["classes"] == [1],
    "ultralytics_tflite": lambda answer: 0.05 < answer["shares"].mean() < 0.95,
    "rapidocr": lambda answer: "segmentation" in " ".join(answer["lines"]),
    "rapidocr_onnxruntime": lambda answer: "segmentation" in " ".join(answer["lines"]),
    "nudenet": lambda answer: answer["found"][0][0] == "FACE_FEMALE",
    "ddddocr": lambda answer: answer["text"] == "4a7e2" and answer["boxes"],
    "magika": lambda answer: answer["kinds"] == ["png", "python", "json"],
    "silero_vad": lambda answer: answer["speech"],
    "fastembed": lambda answer: answer["vectors"].shape == (2, 384),
    "insightface": lambda answer: answer["vectors"].shape == (3, 16),
    "skl2onnx": lambda answer: answer["accuracy"] > 0.9 and list(answer["chances"][0]) == [0, 1, 2],
}
TRANSFORMERS_PROGRAMS = {
    "whisper": lambda answer: (
        answer["has_cache"] and answer["decoders"] == 1 and len(set(answer["tokens"])) > 7
    ),
    "whisper_with_two_decoders": lambda answer: answer["has_cache"] and answer["decoders"] == 2,
    "sentence_transformers": lambda answer: answer["vectors"].shape == (3, 384),
    "sentence_transformers_o2": lambda answer: answer["vectors"].shape == (3, 384),
}
HANDED_OVER = {"skl2onnx"}
EXPORT = """
from optimum.exporters.onnx import main_export
from sentence_transformers import SentenceTransformer, export_optimized_onnx_model

main_export("openai/whisper-tiny", "whisper", "automatic-speech-recognition-with-past", do_validation=False)
name = "sentence-transformers/all-MiniLM-L6-v2"
model = SentenceTransformer(name, backend="onnx", model_kwargs={"export": True})
model.save_pretrained("sentences")
export_optimized_onnx_model(model, "O2", "sentences")
"""
QUIET = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "true",  # which stops its telemetry too
}
ON_LANEWISE = """
import runpy, lanewise.litert
lanewise.litert.install()
runpy.run_module("lanewise.onnxruntime", run_name="__main__")
"""


def save_face_models(folder):
    """Stand-ins with the inputs and outputs of SCRFD and ArcFace, whose weights are not freely licensed."""
    net = Net()
    x, outputs = net.input(noise(1, 3, 64, 64), [1, 3, "height", "width"]), {}
    for width in (1, 4, 10):  # scores, boxes and landmarks, for two anchors at each of three strides
        for stride in (8, 16, 32):
            y = net.Conv(x, filters(2 * width, 3, stride, stride), strides=[stride, stride])
            y = net.Sigmoid(net.Reshape(net.Transpose(y, perm=[0, 2, 3, 1]), ints(-1, width)))
            outputs[y] = ["anchors", width]
    save(net, outputs, folder / "detection.onnx")
    net = Net()
    y = net.Relu(net.Conv(net.input(noise(1, 3, 112, 112)), filters(8, 3, 16, 16), strides=[16, 16]))
    save(net, {net.MatMul(net.Flatten(y), noise(8 * 7 * 7, 16)): [1, 16]}, folder / "recognition.onnx")


def save(net, outputs, path):
    model = net.model(*outputs)
    for output in model.graph.output:
        output.CopyFrom(helper.make_tensor_value_info(output.name, TensorProto.FLOAT, outputs[output.name]))
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path)


def save_segmenter(shared, path):
    """A published TFLite segmenter, with its classes moved to the axis where Ultralytics looks for them."""
    net = LiteNet()
    published = (shared / "models/tflite/slimnet_portrait.tflite").read_bytes()
    net.file = net.schema.ModelT.InitFromPackedBuf(published)
    (net.graph,) = net.file.subgraphs
    net.add("TRANSPOSE", int(net.graph.outputs[0]), np.int32([0, 3, 1, 2]))
    path.write_bytes(net.model())


def vowels():
    """Two seconds at 16 kHz: silence, then a gliding voice whose formants move, then silence."""
    time = np.arange(32000) / 16000
    pitch = 130 + 30 * np.sin(5 * time)
    phase = 2 * np.pi * np.cumsum(pitch) / 16000
    formants = 550 + 250 * np.sin(17 * time), 1500 + 500 * np.sin(11 * time), 2600
    voice = sum(
        np.sin(n * phase) / (1 + ((n * pitch - f) / 70) ** 2) / n for n in range(1, 28) for f in formants
    )
    return np.float32(voice * np.sin(12 * time) ** 2 * (abs(time - 1) < 0.6))


def save_torchvision(folder):
    """Ultralytics wants it for NMS alone, and PyPI's build does not load beside a torch for the CPU."""
    (folder / "torchvision-0.28.0.dist-info").mkdir()
    (folder / "torchvision-0.28.0.dist-info/METADATA").write_text("Name: torchvision\nVersion: 0.28.0\n")
    (folder / "torchvision.py").write_text("from ultralytics.utils.nms import TorchNMS as ops")


def copy_text_model(folder):
    download = require_module("huggingface_hub").hf_hub_download
    (folder / "onnx").mkdir(parents=True)
    for file in (
        "onnx/model.onnx",
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
    ):
        try:
            shutil.copy(download("Xenova/all-MiniLM-L6-v2", file), folder / file)
        except OSError as error:
            require(False, f"needs Xenova/all-MiniLM-L6-v2 from the Hugging Face hub: {error}")


def test_the_answers_are_the_same(shared, tmp_path, subtests):
    for library in {name.removesuffix("_tflite") for name in PROGRAMS} | {"ai_edge_litert"}:
        require(find_spec(library), f"needs the Python package {library}")
    for file in ("images/astronaut.png", "images/page.png"):
        shutil.copy(shared / file, tmp_path)
    code = Image.new("RGB", (150, 50), "white")
    ImageDraw.Draw(code).text((10, 2), "4a7e2", "black", font_size=40)
    code.save(tmp_path / "code.png")
    np.save(tmp_path / "sound.npy", vowels())
    copy_text_model(tmp_path / "text")
    save_face_models(tmp_path / "faces")
    save_segmenter(shared, tmp_path / "segmenter.tflite")
    save_torchvision(tmp_path)

    assert_same_on_both(PROGRAMS, tmp_path, environment_with(tmp_path, tmp_path), subtests)


def test_the_answers_of_hugging_faces_libraries_are_the_same(tmp_path, subtests):
    """optimum needs older releases of some packages than the other tests, so it has a folder of its own."""
    packages = os.environ.get("TRANSFORMERS_FOLDER")
    require(packages, "needs TRANSFORMERS_FOLDER, with the packages of .ci/requirements-transformers.txt")
    environment = environment_with(packages, tmp_path)
    np.save(tmp_path / "sound.npy", vowels())
    online = environment | {"HF_HUB_OFFLINE": os.environ.get("HF_HUB_OFFLINE", "0")}
    subprocess.run([sys.executable, "-c", EXPORT], env=online, cwd=tmp_path, check=True)
    assert_same_on_both(TRANSFORMERS_PROGRAMS, tmp_path, environment, subtests)


def environment_with(packages, folder):
    paths = os.pathsep.join([str(packages), *filter(None, [os.environ.get("PYTHONPATH")])])
    return (
        os.environ
        | QUIET
        | {"PYTHONPATH": paths, "YOLO_CONFIG_DIR": str(folder), "MPLCONFIGDIR": str(folder)}
    )


def assert_same_on_both(programs, folder, environment, subtests):
    theirs, ours = [
        pickle.loads(
            subprocess.check_output(
                [sys.executable, *launcher, library_programs.__file__, folder, *programs],
                env=environment,
                cwd=folder,
            )
        )
        for launcher in ([], ["-c", ON_LANEWISE])
    ]
    assert theirs["engines"] == ["onnxruntime", "ai_edge_litert.interpreter"]
    assert ours["engines"] == ["lanewise.onnxruntime", "lanewise.litert.interpreter"]
    for name, is_meaningful in programs.items():
        with subtests.test(name):
            (answer, warnings), (expected, _) = ours[name], theirs[name]
            assert_same(answer, expected)
            assert is_meaningful(expected), expected
            hand_overs = [warning for warning in warnings if "not on lanewise" in warning]
            assert len(hand_overs) == (name in HANDED_OVER), hand_overs
            if name in TRANSFORMERS_PROGRAMS:
                assert not [warning for warning in warnings if "slowly, in NumPy" in warning]


def assert_same(ours, theirs):
    for answer in (theirs, ours):
        assert isinstance(answer, dict), answer
    for key, expected in theirs.items():
        if isinstance(expected, np.ndarray):
            np.testing.assert_allclose(ours[key], expected, rtol=0, atol=1e-3, strict=True, err_msg=key)
        else:
            assert ours[key] == expected
