"""PyTorch modules, by way of PyTorch's ONNX exporter."""

from typing import Any, Literal

from lanewise.api.model import Model, load
from lanewise.errors import InputError, ModelError


def from_torch(
    module: Any, example: Any, threads: int | None = None, *, fallback: Literal["warn", "error"] = "warn"
) -> Model:
    """Compiles a `torch.nn.Module`, in evaluation mode, for inputs shaped like `example`.

    The example is a tensor or an array, or a tuple of them. The module is left as it was.
    """
    try:
        import onnxscript  # noqa: F401  (the exporter needs it, but would say so only after tracing)
        import torch
    except ImportError as error:
        raise InputError("from_torch needs two packages: pip install torch onnxscript") from error
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"expected a torch.nn.Module, not {type(module).__name__}")

    modes = {part: part.training for part in module.modules()}
    try:
        arguments = tuple(map(torch.as_tensor, example if isinstance(example, tuple) else (example,)))
        exported: Any = torch.onnx.export(module.eval(), arguments, dynamo=True, verbose=False)
    except Exception as error:
        raise ModelError(f"PyTorch cannot export this module: {error.__cause__ or error}") from error
    finally:
        for part, training in modes.items():
            part.training = training
    return load(exported.model_proto, threads, fallback=fallback)
