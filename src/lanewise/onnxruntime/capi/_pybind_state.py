"""The same names as the native extension. ONNX Runtime's tools also get their native helpers here."""

from typing import Any

from lanewise.errors import ignoring
from lanewise.forking import imported
from lanewise.onnxruntime.capi.onnxruntime_pybind11_state import *  # noqa: F403

_HELPERS = ("quantize_", "pack_", "get_shape_inference_function")


def __getattr__(name: str) -> Any:
    if name.startswith(_HELPERS):
        with ignoring(ImportError):
            return getattr(imported("lanewise.peers").real_module("onnxruntime.capi._pybind_state"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
