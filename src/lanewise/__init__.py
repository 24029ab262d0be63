"""A CPU inference engine for convolutional networks.

The names in `__all__`, and the modules that the docs describe, are public. Everything else is internal.
"""

from typing import TYPE_CHECKING, Any

from lanewise.distributions import function_with_compiler, refuse_both
from lanewise.errors import InputError, LanewiseError, ModelError, UnsupportedError
from lanewise.forking import imported

if TYPE_CHECKING:
    from lanewise.api.compiled import load_compiled
    from lanewise.api.loading import load
    from lanewise.api.model import Model
    from lanewise.api.stream import Stream
    from lanewise.exporting.compiled_files import compile
    from lanewise.exporting.files import export
    from lanewise.graph.limits import Limits
    from lanewise.program.boxes import Boxes
    from lanewise.program.preprocess import Preprocess
    from lanewise.pytorch import from_torch

__version__ = "0.2.0"  # the build reads it from here

__all__ = [
    "Boxes",
    "InputError",
    "LanewiseError",
    "Limits",
    "Model",
    "ModelError",
    "Preprocess",
    "Stream",
    "UnsupportedError",
    "compile",
    "export",
    "from_torch",
    "load",
    "load_compiled",
]

# Imported on first use, so that `lanewise --help` does not wait for NumPy and LLVM.
_HOMES = {
    "Boxes": "lanewise.program.boxes",
    "Limits": "lanewise.graph.limits",
    "Model": "lanewise.api.model",
    "Preprocess": "lanewise.program.preprocess",
    "Stream": "lanewise.api.stream",
    "load_compiled": "lanewise.api.compiled",
}
_COMPILING = {  # which lanewise-runtime lacks
    "compile": "lanewise.exporting.compiled_files",
    "export": "lanewise.exporting.files",
    "from_torch": "lanewise.pytorch",
    "load": "lanewise.api.loading",
}

refuse_both()


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        globals()[name] = getattr(imported(_HOMES[name]), name)
    elif name in _COMPILING:
        globals()[name] = function_with_compiler(_COMPILING[name], name)
    else:
        raise AttributeError(f"module 'lanewise' has no attribute {name!r}")
    return globals()[name]


def _unpickle(version: int, *arguments: Any) -> Any:
    """Every pickled model names this function, so it must stay. See api/pickling.py."""
    return __getattr__("Model")(imported("lanewise.api.pickling").reload(version, *arguments))


def __dir__() -> list[str]:
    return __all__
