"""Makes one of our packages answer to another library's name, for programs that import that library."""

import os
import pkgutil
import sys
import warnings
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from importlib.metadata import Distribution, DistributionFinder
from types import ModuleType
from typing import NoReturn

from lanewise.forking import imported

_FOR_WORKERS = "names_for_workers"  # a folder in each package

DISPLACED: dict[str, ModuleType] = {}  # real modules that had been imported already


def serve_as(alias: str, package: ModuleType, submodules: Sequence[str]) -> None:
    """`import alias` then gives `package`, here and in workers that inherit `sys.path`.

    Submodules that it lacks come from the real library, if any.
    """
    if sys.modules.get(alias) not in (None, package):
        warnings.warn(
            f"{alias} was imported before install(), and modules that hold it will go on using it",
            stacklevel=3,
        )
    package.__path__.extend([folder for folder in real_folders(alias) if folder not in package.__path__])
    ours = {f"{alias}.{name}": imported(f"{package.__name__}.{name}") for name in submodules}
    for name, module in (ours | {alias: package}).items():  # last, since other threads then stop waiting
        if name in sys.modules and getattr(sys.modules[name], "__file__", None) != module.__file__:
            DISPLACED[name] = sys.modules[name]
        sys.modules[name] = module
    if not any(isinstance(finder, _StandIn) and finder.alias == alias for finder in sys.meta_path):
        sys.meta_path.append(_StandIn(alias, package.__version__))
    _pass_on_to_workers(alias, os.path.join(package.__path__[0], _FOR_WORKERS))


def _pass_on_to_workers(alias: str, folder: str) -> None:
    """A spawned worker imports everything anew, by its parent's `sys.path`.

    The folder has a module of the alias's name, which calls `install`. It goes no earlier than it must,
    because programs expect their own folder to be first.
    """
    holders = [position for position, entry in enumerate(sys.path) if PathFinder.find_spec(alias, [entry])]
    if not holders or sys.path[holders[0]] != folder:
        sys.path.insert(min(holders, default=len(sys.path)), folder)


def real_folders(alias: str) -> list[str]:
    """Of the library that is installed under this name. It is not imported."""
    entries = [entry for entry in sys.path if not str(entry).endswith(_FOR_WORKERS)]
    spec = PathFinder.find_spec(alias, entries)
    return list(spec.submodule_search_locations or ()) if spec else []


def real_submodule(alias: str, package: str, name: str) -> ModuleType:
    """For a package's `__getattr__`, or `from alias import name` would load a second copy under our name."""
    lent = [folder for folder in real_folders(alias) if folder in sys.modules[package].__path__]
    if any(module.name == name for module in pkgutil.iter_modules(lent)):
        return imported(f"{alias}.{name}")
    raise AttributeError(f"module {package!r} has no attribute {name!r}")


class _StandIn(Distribution):
    """Libraries ask `importlib.metadata` whether their engine is installed, and some then run pip.

    This is both the finder and what it finds. It comes last, so a real installation answers first.
    """

    def __init__(self, alias: str, version: str) -> None:
        self.alias, self._text = alias, f"Metadata-Version: 2.1\nName: {alias}\nVersion: {version}\n"

    def find_spec(self, *arguments: object, **keywords: object) -> None:
        return None

    def find_distributions(self, context: DistributionFinder.Context) -> Iterator[Distribution]:
        if context.name and context.name.lower().replace("-", "_") == self.alias:
            yield self

    def read_text(self, filename: str) -> str | None:
        return self._text if filename == "METADATA" else None

    def locate_file(self, path: object) -> NoReturn:
        raise FileNotFoundError(path)
