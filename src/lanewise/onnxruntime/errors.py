"""ONNX Runtime's exceptions. Each is also the lanewise error that it stands for.

ONNX Runtime's own are unrelated to each other, and it gives like faults different ones. Ours inherit from
each other, so that an `except` written for it catches ours.
"""

from lanewise.errors import InputError, LanewiseError, ModelError, UnsupportedError
from lanewise.importers.recognising import NotAModel


class InvalidArgument(InputError, ValueError):
    """A ValueError too, which is what ONNX Runtime raises for a missing input."""


class Fail(ModelError):
    """Any fault of a model."""


class NoSuchFile(Fail):
    """The model's file does not exist."""


class InvalidProtobuf(Fail):
    """The file cannot be read as a model."""


class InvalidGraph(Fail):
    """The model was refused while loading."""


class NotImplemented(InvalidGraph, UnsupportedError):
    """The model or the call needs something that lanewise lacks."""


class RuntimeException(Fail):
    """The model cannot run on these inputs."""


class BadCall(InvalidArgument, RuntimeError):
    """Where ONNX Runtime raises a plain RuntimeError, as for all that concerns bindings."""


class BadSource(InvalidArgument, TypeError):
    """The model is neither a path nor bytes."""


_BY_NAME: dict[str, type[LanewiseError]] = {
    kind.__name__: kind
    for kind in (
        InvalidArgument,
        Fail,
        NoSuchFile,
        InvalidProtobuf,
        InvalidGraph,
        NotImplemented,
        RuntimeException,
    )
}


class OtherFailure(Fail):
    """Faults of devices, providers and stages of loading, which only a model that was handed over has."""


def counterpart(error: Exception) -> type[LanewiseError] | None:
    """Our class for an error of the real ONNX Runtime. A built-in error has none, and needs none."""
    if not type(error).__module__.endswith("onnxruntime_pybind11_state"):
        return None
    return _BY_NAME.get(type(error).__name__, OtherFailure)


def load_error(error: LanewiseError) -> LanewiseError:
    """What ONNX Runtime would raise in place of an error of `load`."""
    if isinstance(error, Fail | InvalidArgument):
        return type(error)(*error.args)
    if isinstance(error, NotAModel):
        return InvalidProtobuf(*error.args)
    if isinstance(error.__cause__, FileNotFoundError):
        return NoSuchFile(*error.args)
    if isinstance(error.__cause__, OSError) or type(error.__cause__).__name__ == "DecodeError":
        return InvalidProtobuf(*error.args)
    return _translated(error, InvalidGraph)


def run_error(error: LanewiseError) -> LanewiseError:
    return _translated(error, RuntimeException)


def _translated(error: LanewiseError, otherwise: type[Fail]) -> LanewiseError:
    if isinstance(error, InputError):
        return InvalidArgument(*error.args)
    return (NotImplemented if isinstance(error, UnsupportedError) else otherwise)(*error.args)
