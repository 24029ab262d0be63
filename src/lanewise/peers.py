"""Finds the real ONNX Runtime or LiteRT for a model that lanewise refuses, even if lanewise has its name."""

import builtins
import importlib.util
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ExtensionFileLoader, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from lanewise.aliases import DISPLACED, real_folders
from lanewise.errors import ignoring
from lanewise.forking import imported, importing

_HERE = Path(__file__).parent
_OURS = {"onnxruntime": "onnxruntime", "ai_edge_litert": "litert", "tflite_runtime": "litert"}

_private: dict[str, ModuleType] = {}  # real modules that `sys.modules` does not know, by their usual names


def real_module(name: str) -> ModuleType:
    """Raises ImportError if that library is not installed, or does not load."""
    alias = name.partition(".")[0]
    with importing():
        if not _is_ours(imported(alias)) and not _is_ours(module := imported(name)):
            return module
        return _loaded_privately(name)


def _is_ours(module: ModuleType) -> bool:
    return Path(getattr(module, "__file__", None) or "").is_relative_to(_HERE)


def _loaded_privately(name: str) -> ModuleType:
    """The module's own imports of its library come here too. `sys.modules` keeps what the program sees."""
    for modules in (_private, DISPLACED, sys.modules):
        if (module := modules.get(name)) and not _is_ours(module):
            return module
    parent, _, last = name.rpartition(".")
    if parent:
        folders = getattr(_loaded_privately(parent), "__path__", [])
        if name in _private:  # its package has just imported it
            return _private[name]
    else:
        folders = [str(Path(folder).parent) for folder in real_folders(name)]
    if (spec := PathFinder.find_spec(name, folders)) is None or spec.loader is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    if isinstance(spec.loader, ExtensionFileLoader):
        # An extension can be set up only once, and enters itself in `sys.modules`.
        alias, *inner = name.split(".")
        if _HERE.joinpath(_OURS[alias], *inner).with_suffix(".py").exists():
            spec = PathFinder.find_spec(last, folders) or spec
        module = sys.modules[spec.name] = sys.modules.get(spec.name) or importlib.util.module_from_spec(spec)
    else:
        module = importlib.util.module_from_spec(spec)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
    _private[name] = module
    try:
        assert spec.loader
        spec.loader.exec_module(module)
    except BaseException:
        del _private[name]
        raise
    if parent:
        setattr(_loaded_privately(parent), last, module)
    return module


def _import(
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    """`__import__`, for a module that was loaded privately."""
    full = (
        importlib.util.resolve_name("." * level + name, globals["__package__"]) if globals and level else name
    )
    if (alias := full.partition(".")[0]) not in _OURS:
        return builtins.__import__(name, globals, locals, fromlist or (), level)
    with importing():
        module = _loaded_privately(full)
        for item in fromlist or ():
            if item != "*" and not hasattr(module, item):
                with ignoring(ModuleNotFoundError):  # the statement then reports it
                    _loaded_privately(f"{full}.{item}")
        return module if fromlist else _loaded_privately(alias)
