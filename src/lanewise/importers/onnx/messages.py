"""The protobuf classes of the `onnx` package, without the rest of it.

Importing the package takes over a second, most of it in `ml_dtypes`, and only rare element types and the
fallback need it. Protobuf makes one class for a message, so these are the same as the package's own.
"""

from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["IMPLIED_OPSETS", "messages"]

# ONNX Runtime's optimiser lists its own domain only when it saves a file, and its engine does not ask for it.
IMPLIED_OPSETS = {"com.microsoft": 1}


def _load() -> ModuleType:
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx.onnx_ml_pb2", package.submodule_search_locations)
    if spec is None or spec.loader is None:
        return import_module("onnx")  # a release that keeps them elsewhere
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    import onnx as messages
else:
    messages = _load()
