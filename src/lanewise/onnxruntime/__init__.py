"""The part of ONNX Runtime's Python interface that CPU inference uses. See docs/switching.md."""

import sys
from typing import Any

from lanewise.forking import imported
from lanewise.onnxruntime import capi
from lanewise.onnxruntime.binding import IOBinding
from lanewise.onnxruntime.environment import (
    VERSION,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from lanewise.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    LoraAdapter,
    RunOptions,
    SessionOptions,
)
from lanewise.onnxruntime.session import InferenceSession, ModelMetadata, NodeArg
from lanewise.onnxruntime.values import OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "LoraAdapter",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]
__version__ = VERSION


def install() -> None:
    """From now on, `import onnxruntime` gives this package. Call it before importing what uses that."""
    submodules = ["capi", *[f"capi.{name}" for name in capi.__all__]]
    imported("lanewise.aliases").serve_as("onnxruntime", sys.modules[__name__], submodules)


def __getattr__(name: str) -> Any:
    return imported("lanewise.aliases").real_submodule("onnxruntime", __name__, name)
