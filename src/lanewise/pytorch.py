"""PyTorch modules, by way of PyTorch's ONNX exporter."""

import inspect
from collections.abc import Mapping
from numbers import Number
from typing import Any, Literal

from lanewise.api.loading import load
from lanewise.api.model import Model
from lanewise.errors import InputError, ignoring, refusing
from lanewise.targets import Precision


def from_torch(
    module: Any,
    example: Any,
    threads: int | None = None,
    *,
    precision: Precision | None = None,
    fallback: Literal["warn", "error"] | None = None,
) -> Model:
    """Compiles a `torch.nn.Module`, in evaluation mode, for inputs shaped like `example`.

    The example is a tensor or an array, a tuple or list of arguments, or a dict of keyword arguments.
    The module is left as it was.
    """
    what = "from_torch needs two packages (pip install torch onnxscript)"
    with refusing(what, ImportError, raising=InputError):
        import onnxscript  # noqa: F401  (the exporter needs it, but would say so only after tracing)
        import torch
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"expected a torch.nn.Module, not {type(module).__name__}")

    modes = {part: part.training for part in module.modules()}
    try:
        with refusing("PyTorch cannot export this module", Exception):
            args, kwargs = _arguments(module, _copied(example))
            if args and isinstance(args[-1], dict):
                args += ({},)  # the exporter takes a dict at the end as keyword arguments
            exported: Any = torch.onnx.export(module.eval(), args, kwargs=kwargs, dynamo=True, verbose=False)
    finally:
        for part, training in modes.items():
            part.training = training
    return load(exported.model_proto, threads, precision=precision, fallback=fallback)


def _copied(example: Any) -> Any:
    """A new tensor for each array, since the exporter takes a tensor that is given twice as one input."""
    import torch

    if example is None:
        return None
    if isinstance(example, Mapping):
        return {name: _copied(part) for name, part in example.items()}
    if isinstance(example, tuple):
        return tuple(map(_copied, example))
    if isinstance(example, list) and not _is_numbers(example):
        return list(map(_copied, example))
    return torch.as_tensor(example).detach().clone()


def _is_numbers(example: Any) -> bool:
    """Whether this is a number or nested lists of numbers, which stand for one tensor."""
    if isinstance(example, list):
        return all(map(_is_numbers, example))
    return isinstance(example, Number)


def _arguments(module: Any, example: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A collection holds the arguments of `forward` if it fits them. Otherwise it is the one argument."""
    signature = inspect.signature(module.forward)
    with ignoring(TypeError):
        if isinstance(example, dict):
            signature.bind(**example)
            return (), example
        if isinstance(example, tuple | list):
            signature.bind(*example)
            return tuple(example), {}
    return (example,), {}
