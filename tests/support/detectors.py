"""YOLO11n with its suppression inside. Ultralytics is AGPL, so it is exported afresh and never kept."""

import os
import subprocess
import sys

from tests.support.availability import SHARED, require, require_module

# Beside a CPU torch, torchvision can be imported only with the tool's patches, so it has a folder of its own.
_FOLDER_SWITCH = "TORCHVISION_FOLDER"
_PROGRAM = """
import runpy, sys
sys.argv = sys.argv[1:]
tool = runpy.run_path(sys.argv[0])
tool["torch"].manual_seed(0)
with tool["torch"].no_grad():
    tool["yolo"]("yolo11n_nms_open", "yolo11n.yaml", nms=True, dynamic=True)
"""


def yolo11n_nms(tmp_path_factory, is_open=False):
    """Its path. With the suffix .npz, that is an input made from a photo. The open one takes any size."""
    require(SHARED.is_dir(), "needs the tools in ../shared")
    require_module("torch")
    require(os.environ.get(_FOLDER_SWITCH), f"needs {_FOLDER_SWITCH}, a folder with torchvision; see .ci/run")
    folder = tmp_path_factory.getbasetemp() / "detectors"
    if not (folder / "yolo11n_nms_open.npz").exists():
        tool = SHARED / "tools/export_recent.py"
        environment = os.environ | {"PYTHONPATH": os.environ[_FOLDER_SWITCH]}
        subprocess.run(
            [sys.executable, "-c", _PROGRAM, tool, folder, "yolo11n_nms"], env=environment, check=True
        )
    return folder / ("yolo11n_nms_open.onnx" if is_open else "yolo11n_nms.onnx")
