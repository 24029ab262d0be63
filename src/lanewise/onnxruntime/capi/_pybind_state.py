"""The same names as the native extension. ONNX Runtime's tools also get their native helpers here."""

import importlib.util
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from lanewise.forking import imported
from lanewise.onnxruntime.capi.onnxruntime_pybind11_state import *  # noqa: F403

_EXTENSION = "onnxruntime_pybind11_state"
_HELPERS = ("quantize_", "pack_", "get_shape_inference_function")


def __getattr__(name: str) -> Any:
    if name.startswith(_HELPERS) and (extension := _real_extension()):
        return getattr(extension, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


@cache
def _real_extension() -> ModuleType | None:
    aliases = imported("lanewise.aliases")
    if loaded := aliases.DISPLACED.get(f"onnxruntime.capi.{_EXTENSION}"):
        return cast(ModuleType, loaded)  # it can be set up only once in a process
    folders = [str(Path(folder, "capi")) for folder in aliases.real_folders("onnxruntime")]
    spec = PathFinder.find_spec(_EXTENSION, folders)
    if not spec or not spec.loader:
        return None
    extension = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(extension)
    return extension
