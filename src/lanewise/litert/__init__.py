"""The `Interpreter` of `ai_edge_litert` and `tflite_runtime`. See docs/switching.md."""

import sys
from typing import Any

from lanewise.forking import imported
from lanewise.litert.interpreter import Interpreter, OpResolverType, load_delegate

__all__ = ["Interpreter", "OpResolverType", "install", "load_delegate"]
__version__ = "2.4.0"  # of the interface, for callers that compare it


def install() -> None:
    """From now on, `ai_edge_litert` and `tflite_runtime` are this package. Call it before any import."""
    for alias in ("ai_edge_litert", "tflite_runtime"):
        imported("lanewise.aliases").serve_as(alias, sys.modules[__name__], ["interpreter"])


def __getattr__(name: str) -> Any:
    return imported("lanewise.aliases").real_submodule("ai_edge_litert", __name__, name)
