"""The models that are measured, by suite, and the files that each engine needs for them."""

import subprocess
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from shutil import copyfile

import numpy as np
import onnx
from PIL import Image

from benchmarks.rewritten import REWRITES
from lanewise.importers import read_model
from lanewise.importers.ends.pictures import PictureInput
from lanewise.program.interface import TensorInfo
from lanewise.tools.comparing.engines import Job
from lanewise.tools.comparing.feeds import sample_feeds

# Exported from timm. A tag after the dot names pretrained weights; the others are seeded.
_ARCHITECTURES = {
    name.partition(".")[0]: name
    for name in [
        "mobilenetv1_100",
        "mobilenetv2_100",
        "mobilenetv3_small_100",
        "mobilenetv3_large_100",
        "efficientnet_b0",
        "resnet18.a1_in1k",
        "resnet50",
    ]
}
_CLASSIFIERS = [name for name in _ARCHITECTURES if name != "mobilenetv3_small_100"]
_RECENT = [
    "yolov8n",
    "yolo11n",
    "deit_tiny",
    "convnext_atto",
    "mobilevit_xs",
    "efficientvit_b1",
    "segformer_b0",
    "unet",
]
_WHOLE_EXPORTS = ["yolo11n_nms", "yolo26n_e2e", "crnn", "ssdlite", "faster_rcnn", "r3d_18", "rtdetr_r18"]
_MINILM = {"minilm": "onnx/model.onnx", "minilm_int8": "onnx/model_quantized.onnx"}
_WHISPER = ["whisper_encoder", "whisper_decoder"]
# Timed as one long run of calls, each of which starts from the state that the last one left.
STREAMS = ["microwakeword_okay_nabu", "dtln_int8_lstm", "tflite_stream_variables"]
SUITES = {
    "classic": [
        *_ARCHITECTURES,
        "ppocr_det",
        "ppocr_rec",
        "ultraface_rfb320",
        "yunet_n_320",
        "fastestdet",
        "picodet_xs_320",
        "yolox_nano",
        "mp_face_short",
        "mp_face_landmark",
        "mp_palm_lite",
        "mp_hand_lite",
        "mp_selfie",
        "derived_deeplabv3_s2b",
    ],
    "recent": _RECENT,
    "dense": [*_RECENT, *_CLASSIFIERS, "ppocr_det", "ppocr_rec", "yolox_nano", "picodet_xs_320"],
    "quantised": [
        *[f"{name}_qdq" for name in [*_CLASSIFIERS, "yolox_nano", "yunet_n_320"]],
        "deit_tiny_dynamic",
        "shufflenet_v2_int8",
        "mobilenet_v1_025_u8",
        "mobilenet_v2_int8",
        "vww_int8",
        "resnet8_int8",
    ],
    "whole": ["ssd_mobilenet_v1_u8", "movenet_lightning_int8", *_WHOLE_EXPORTS],
    "sequences": ["silero_vad", "magika", *_MINILM],
    "programs": [  # a number after the @ is the input's length
        "tflite_gru_open_length@9",
        "tflite_gru_open_length@100",
        "scripted_viterbi_loops",
        "durations_set_output_length",
        "silero_vad@512",
        *STREAMS,
    ],
    "cores": [
        "mobilenetv2_100",
        "mobilenetv2_100_qdq",
        "efficientnet_b0",
        "resnet50",
        "yolo11n",
        "deit_tiny",
        "mp_face_short",
        "ppocr_det",
    ],
    "text": [  # after the @ come the batch and, for MiniLM, the tokens of each text
        *[f"{name}@{shape}" for name in _MINILM for shape in ("1x8", "8x8", "64x5", "32x32", "8x128")],
        "whisper_encoder",
        *[f"whisper_decoder@{batch}" for batch in (1, 5, 16)],
    ],
    "tools": [  # after the @ come MiniLM's texts and tokens, or seconds of sound
        *[f"minilm_{form}@1x{tokens}" for form in ("4bit", "o2", "o2_4bit", "level4") for tokens in (8, 128)],
        *[f"asr_nemo_mel@{seconds}" for seconds in (1, 10, 30)],
    ],
    "frames": [
        "ultraface_rfb320@1080p",
        "yolox_nano@1080p",
        "yolov8n@1080p",
        "mobilenetv2_100@1080p",
        "mp_selfie@1080p",
        "ssd_mobilenet_v1_u8@1080p",
    ],
    "web": [
        "mobilenetv2_100",
        "mobilenetv3_large_100",
        "resnet18",
        "mp_selfie",
        "mp_face_short",
        "mp_hand_lite",
        "mobilenet_v2_int8",
        "yunet_n_320",
        "yolox_nano",
        "gtcrn",
    ],
}
NATIVE_SUITES = [name for name in SUITES if name != "web"]
# These get a new input at every call.
NEW_INPUTS = [
    name for key in ("whole", "sequences", "programs", "text", "tools", "frames") for name in SUITES[key]
]
# Width and height, where a file leaves them open and 640x640 is not its usual size.
_SIZES = {"ppocr_rec": (320, 48), "unet": (256, 192)}


@dataclass(frozen=True)
class ModelFiles:
    shared: Path  # holds published models, photos in images/ and export programs in tools/
    folder: Path  # keeps exports and conversions from run to run
    exporter: Path  # the Python that exports the recent models

    def path(self, name: str) -> Path:
        """A published model, or one that is exported or quantised on first use."""
        name = name.partition("@")[0]
        for pattern in (f"models/*/{name}.*", f"field/models/{name}.*", f"field/more/{name}.*"):
            for published in self.shared.glob(pattern):
                if published.suffix in (".onnx", ".tflite", ".lite"):
                    return published
        path = self.folder / f"{name}.onnx"
        if not path.exists():
            self._make(name)
        return path

    def job(self, name: str, threads: int) -> Job:
        """A model with one input gets a photo, and one with more gets noise."""
        path = self.path(name)
        interface = read_model(path, "warn").interface
        first, *others = interface.inputs
        feeds = sample_feeds(interface.inputs, {}) if others else {first.name: self._photo(name, first)}
        outputs = tuple(output.name for output in interface.outputs)
        return Job(path, feeds, outputs, threads, has_state=bool(interface.state))

    def twin(self, name: str) -> Path | None:
        """The same work as a TFLite file, for LiteRT. Only the plain architectures have one."""
        if name not in _ARCHITECTURES:
            return None
        twin = self.path(name).with_suffix(".tflite")
        if not twin.exists():
            self._run_tool("to_tflite.py", self.path(name))
        return twin

    def padded_like_twin(self, name: str) -> Path:
        """A twin's strided windows sit one pixel later. This ONNX file's do too, so it can check the twin."""
        path = self.folder / f"{name}_same_padding.onnx"
        if not path.exists():
            model = onnx.load(self.path(name))
            for node in model.graph.node:
                if node.op_type in ("Conv", "MaxPool"):
                    kept = [entry for entry in node.attribute if entry.name not in ("pads", "auto_pad")]
                    node.ClearField("attribute")
                    node.attribute.extend([*kept, onnx.helper.make_attribute("auto_pad", "SAME_UPPER")])
            onnx.save(model, path)
        return path

    def _photo(self, name: str, info: TensorInfo) -> np.ndarray:
        picture, (width, height) = PictureInput.of(info), _SIZES.get(name, (640, 640))
        scale = picture.width / width if picture.width else picture.height / height if picture.height else 1
        size = picture.width or round(width * scale), picture.height or round(height * scale)
        with Image.open(self.shared / "images/astronaut.png") as photo:  # on noise, some outputs are all zero
            image = photo.convert({1: "L", 3: "RGB", 4: "RGBA"}[picture.channels])
        pixels = np.atleast_3d(np.array(image.resize(size, Image.Resampling.BILINEAR), np.float32))
        pixels = pixels - 128 * (info.dtype == np.int8) if info.dtype.kind in "iu" else pixels / 255
        pixels = pixels.transpose(2, 0, 1) if picture.channels_first else pixels
        return np.array(pixels, info.dtype, order="C", ndmin=len(info.shape))

    def _make(self, name: str) -> None:
        original, _, form = name.rpartition("_")
        if form == "qdq":
            self._run_tool("quantise.py", self.folder, self.path(original))
        elif form == "dynamic":
            self._run_tool("quantise.py", self.folder, f"{self.path(original)}:dynamic")
        elif form in REWRITES:
            REWRITES[form](onnx.load(self.path(original)), self.folder / f"{name}.onnx")
        elif name in _MINILM:
            hub = import_module("huggingface_hub")
            copyfile(
                hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", _MINILM[name]), self.folder / f"{name}.onnx"
            )
        elif name in _WHISPER:  # isolated, since this folder's modules would hide some that it imports
            script = Path(__file__).with_name("export_whisper.py")
            subprocess.run([self.exporter, "-I", script, self.folder], check=True)
        elif name in (*_RECENT, *_WHOLE_EXPORTS, "yolo11n_dyn"):
            self._run_tool("export_recent.py", self.folder, name, python=self.exporter)
        else:
            self._run_tool("export_architectures.py", self.folder, _ARCHITECTURES.get(name, name))

    def _run_tool(self, name: str, *arguments: Path | str, python: Path | str = sys.executable) -> None:
        subprocess.run([python, self.shared / "tools" / name, *arguments], check=True)
