"""The models that are measured, and the files that each engine needs for them."""

import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from lanewise.importers import read_model
from lanewise.tools.comparing.conversion import converted
from lanewise.tools.comparing.engines import ENGINES, Job
from lanewise.tools.pictures.preprocessing import Fit, Frame, Recipe, Size, read_picture

Section = Literal["suite", "held-out", "quantised"]


@dataclass(frozen=True)
class Case:
    name: str
    section: Section = "suite"
    architecture: str | None = None  # timm's name, for a model that is exported rather than published
    size: Size = (640, 640)  # width and height, where the file leaves them open


def _exported(architecture: str, section: Section = "suite") -> Case:
    return Case(architecture.split(".")[0], section, architecture)


CASES = (
    _exported("mobilenetv1_100"),
    _exported("mobilenetv2_100"),
    _exported("mobilenetv3_small_100"),
    _exported("mobilenetv3_large_100"),
    _exported("efficientnet_b0"),
    _exported("resnet18.a1_in1k"),
    _exported("resnet50"),
    Case("ppocr_det"),
    Case("ppocr_rec", size=(320, 48)),
    Case("ultraface_rfb320"),
    Case("yunet_n_320"),
    Case("fastestdet"),
    Case("picodet_xs_320"),
    Case("yolox_nano"),
    Case("mp_face_short"),
    Case("mp_face_landmark"),
    Case("mp_palm_lite"),
    Case("mp_hand_lite"),
    Case("mp_selfie"),
    Case("derived_deeplabv3_s2b"),
    _exported("regnety_004", "held-out"),
    _exported("ghostnet_100", "held-out"),
    Case("sinet", "held-out"),
    Case("shufflenet_v2_int8", "quantised"),
    Case("derived_yunet_qdq", "quantised"),
    Case("mobilenet_v1_025_u8", "quantised"),
    Case("mobilenet_v2_int8", "quantised"),
    Case("vww_int8", "quantised"),
)


@dataclass(frozen=True)
class Suite:
    shared: Path  # holds published models in models/, photos in images/ and export programs in tools/
    folder: Path  # keeps exports and conversions from run to run

    def path(self, case: Case) -> Path:
        if case.architecture is None:
            return next((self.shared / "models").glob(f"*/{case.name}.*"))
        path = self.folder / f"{case.name}.onnx"
        if not path.exists():
            self._run_tool("export_architectures.py", self.folder, case.architecture)
        return path

    def job(self, case: Case, threads: int) -> Job:
        path = self.path(case)
        source = read_model(path, "warn")
        frame = Frame.of(source.inputs[0])
        photo = read_picture(self.shared / "images/astronaut.png")  # on noise, some outputs are all zero
        recipe = Recipe.choose(frame, Fit.STRETCH, bgr=False, preset=None, mean=(), std=())
        feeds = {frame.info.name: recipe.apply(photo, frame.size_for(case.size))}
        return Job(path, feeds, tuple(output.name for output in source.outputs), threads)

    def job_for(self, engine: str, case: Case, job: Job) -> Job | None:
        """`job` in a form that `engine` takes, if there is one."""
        if job.format in ENGINES[engine].formats:
            self.folder.mkdir(parents=True, exist_ok=True)
            return converted(engine, job, self.folder)
        return self._twin(job) if engine == "litert" and case.architecture else None

    def _twin(self, job: Job) -> Job | None:
        """The same work as TFLite. Its strided windows sit one pixel later, so it serves only for timing."""
        twin = job.path.with_suffix(".tflite")
        if not twin.exists():
            self._run_tool("to_tflite.py", job.path)
        feeds = {name: array.transpose(0, 2, 3, 1).copy() for name, array in job.feeds.items()}
        return replace(job, path=twin, feeds=feeds) if twin.exists() else None

    def _run_tool(self, name: str, *arguments: Path | str) -> None:
        subprocess.run([sys.executable, self.shared / "tools" / name, *arguments], check=True)
