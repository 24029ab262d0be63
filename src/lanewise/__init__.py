"""A CPU inference engine for convolutional networks.

The names in `__all__`, and the modules that the docs describe, are public. Everything else is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from lanewise.errors import InputError, LanewiseError, ModelError, UnsupportedError

if TYPE_CHECKING:
    from lanewise.exporting.files import export
    from lanewise.pytorch import from_torch
    from lanewise.runtime.model import Model, load

__all__ = [
    "InputError",
    "LanewiseError",
    "Model",
    "ModelError",
    "UnsupportedError",
    "export",
    "from_torch",
    "load",
]

# Imported on first use, so that `lanewise --help` does not wait for NumPy and LLVM.
_HOMES = {
    "Model": "lanewise.runtime.model",
    "load": "lanewise.runtime.model",
    "export": "lanewise.exporting.files",
    "from_torch": "lanewise.pytorch",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lanewise' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
