"""One package has two distributions: `lanewise`, and `lanewise-runtime`, which only opens compiled files."""

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from lanewise.errors import LanewiseError, ignoring
from lanewise.forking import imported


def refuse_both() -> None:
    """They own the same files, so the later has overwritten a part of the other, perhaps of another version.

    Only the folder is listed, since `importlib.metadata` takes longer to import than a small model to load.
    """
    names = []
    with ignoring(OSError):  # the package may lie in an archive
        names = os.listdir(os.path.dirname(os.path.dirname(__file__)))
    if {"lanewise", "lanewise_runtime"} <= {x.partition("-")[0] for x in names if x.endswith(".dist-info")}:
        raise ImportError(
            "both lanewise and lanewise-runtime are installed, and they share files. Remove both "
            "(pip uninstall lanewise lanewise-runtime), and then install one"
        )


def with_compiler(module: str, purpose: str) -> ModuleType:
    """Imports a module that only the whole distribution has."""
    try:
        return imported(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
    raise LanewiseError(
        f"{purpose} needs the package lanewise, but this is lanewise-runtime, which only has load_compiled. "
        "Compile the model elsewhere with `lanewise compile`, or replace lanewise-runtime by lanewise"
    )


def function_with_compiler(module: str, name: str) -> Callable[..., Any]:
    """Where it is missing, the error comes when it is called, so that a program may still import it."""
    try:
        function: Callable[..., Any] = getattr(with_compiler(module, f"lanewise.{name}"), name)
    except LanewiseError as error:
        reason = str(error)

        def missing(*arguments: object, **keywords: object) -> NoReturn:
            raise LanewiseError(reason)

        return missing
    return function
