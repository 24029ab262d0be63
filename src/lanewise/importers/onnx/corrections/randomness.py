"""Random operators. Given a seed, the reference's draw the same numbers on every call."""

import zlib
from typing import Any

import numpy as np
import onnx
from onnx.reference.op_run import OpRun

from lanewise import settings
from lanewise.graph.node import Array
from lanewise.importers.onnx.tensors import element_type


class _Random(OpRun):
    """Each run makes one draw, during which NumPy holds the generator's lock, so threads may share it."""

    def __init__(self, node: onnx.NodeProto, *arguments: Any) -> None:
        super().__init__(node, *arguments)
        seed = getattr(self, "seed", None)
        if seed is None and settings.default_seed is not None:  # each node must draw its own numbers
            seed = zlib.crc32(f"{settings.default_seed} {node.output[0]!r}".encode())
        self._seeded = None if seed is None else np.random.RandomState(int(seed) % 2**32)

    @property
    def generator(self) -> np.random.RandomState:
        """Without a seed it is new each time, or forked processes would draw alike."""
        return self._seeded or np.random.RandomState()


def _typed(draws: Any, dtype: int | None, like: Array | None) -> tuple[Array]:
    return (np.asarray(draws, like.dtype if like is not None and not dtype else element_type(dtype or 0)),)


class Bernoulli(_Random):
    def _run(self, x: Array, dtype: int | None, **given: Any) -> tuple[Array]:
        return _typed(self.generator.binomial(1, x), dtype, x)


class Dropout(_Random):
    def _run(self, x: Array, ratio: Any = None, training: Any = None, **given: Any) -> tuple[Array, ...]:
        ratio, kept = 0.5 if ratio is None else ratio, np.ones(x.shape, bool)
        if training and ratio:
            kept = np.asarray(self.generator.uniform(size=x.shape) >= ratio)
            x = np.asarray(x * kept / (1 - ratio), x.dtype)
        return (x, kept)[: len(self.output)]


class RandomNormal(_Random):
    def _run(self, like: Array | None = None, **given: Any) -> tuple[Array]:
        shape = given["shape"] if like is None else like.shape
        draws = self.generator.standard_normal(shape) * given["scale"] + given["mean"]
        return _typed(draws, given["dtype"], like)


class RandomUniform(_Random):
    def _run(self, like: Array | None = None, **given: Any) -> tuple[Array]:
        shape = given["shape"] if like is None else like.shape
        return _typed(self.generator.uniform(given["low"], given["high"], shape), given["dtype"], like)


class RandomNormalLike(RandomNormal):
    """The evaluator finds an operator by the name of its class."""


class RandomUniformLike(RandomUniform):
    """The evaluator finds an operator by the name of its class."""


OPERATORS: list[type[OpRun]] = [
    Bernoulli,
    Dropout,
    RandomNormal,
    RandomNormalLike,
    RandomUniform,
    RandomUniformLike,
]
