"""How much a model may ask for. A few bytes of a file can describe work that no machine could do."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from lanewise.errors import InputError, ModelError
from lanewise.graph.window import Window
from lanewise.shapes.sizes import Dim, follows_count, larger

MOST_AXES = 32
# Past these, NumPy's arrays or a plan's 64-bit words would not do.
_CEILINGS = {"rank": MOST_AXES, "filter_size": 1 << 24, "stride": 1 << 24, "padding": 1 << 24}
_CEILING = 1 << 48
_WINDOW_COMPLAINTS = {
    "filter_size": "the filter has {} taps along one axis",
    "stride": "a stride or dilation is {}",
    "padding": "the padding is {}",
}


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The most that `lanewise.load` accepts of a model, and the model of its inputs."""

    nodes: int = 100_000
    rank: int = 16
    filter_size: int = 4096  # along one axis of a convolution or pooling
    stride: int = 4096  # also dilation
    padding: int = 4096
    tensor_bytes: int = 8 << 30
    memory_bytes: int = 16 << 30  # the files; and one call's packed weights, arena and outputs

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            most = _CEILINGS.get(name, _CEILING)
            if type(value) is not int or not 0 <= value <= most:
                raise InputError(f"Limits.{name} must be a whole number from 0 to {most}, not {value!r}")


HIGHEST_LIMITS = Limits(**{name: _CEILINGS.get(name, _CEILING) for name in vars(Limits())})
_in_force = ContextVar("limits", default=Limits())  # noqa: B039


@contextmanager
def applying(limits: Limits) -> Iterator[None]:
    token = _in_force.set(limits)
    try:
        yield
    finally:
        _in_force.reset(token)


def in_force() -> Limits:
    return _in_force.get()


def require_within(name: str, amount: Dim, what: str) -> None:
    """`what` describes the excess, with {} for the amount."""
    if amount > (most := getattr(_in_force.get(), name)):
        raise ModelError(f"{what.replace('{}', str(amount), 1)}; Limits.{name} is {most}")


def check_shape(shape: Sequence[Dim], itemsize: int = 1) -> None:
    """An empty tensor is charged for its other extents, since strides and loops still follow from them."""
    limits = _in_force.get()
    size = math.prod([larger(n, 1) if follows_count(n) else n or 1 for n in shape], start=itemsize)
    if len(shape) > limits.rank or size > limits.tensor_bytes:
        require_within("rank", len(shape), "a tensor has rank {}")
        require_within("tensor_bytes", size, f"a tensor of shape {tuple(shape)} is too large")


def check_window_size(limit: str, size: Dim) -> None:
    """`limit` is the name of one that bounds a window."""
    require_within(limit, size, _WINDOW_COMPLAINTS[limit])


def check_window(window: Window) -> None:
    for axis in (window.rows, window.columns):
        check_window_size("filter_size", axis.taps)
        check_window_size("stride", max(axis.stride, axis.dilation))
        check_window_size("padding", larger(abs(axis.before), abs(axis.after)))
