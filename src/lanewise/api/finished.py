"""A model of fixed shapes, reduced to its one program, in memory and in the cache.

An entry is the packed weights as they lie in memory, a pickle of all the rest, and the pickle's size.
"""

import hashlib
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from lanewise.api.origin import Origin
from lanewise.compiler.code import PACKAGE_FINGERPRINT
from lanewise.executable import cache
from lanewise.executable.table import ALIGNMENT
from lanewise.graph.node import Array
from lanewise.lowering.views import Buffer
from lanewise.runtime.memory import Constants, pages
from lanewise.runtime.program import Program, Workspaces

_SIZE_BYTES = 8


@dataclass(frozen=True)
class Finished:
    """The part that does all of a model's work, unless optional inputs are fed."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    program: Program


class _Packed(Constants):
    def __init__(self, arrays: list[Array]) -> None:
        self._arrays = arrays

    def load(self, buffers: Sequence[Buffer]) -> list[Array]:
        return self._arrays


def entry_name(origin: Origin, *settings: object) -> str:
    digest = hashlib.sha256(f"{PACKAGE_FINGERPRINT} {origin.digests[None]} {settings!r}".encode())
    return f"model_{digest.hexdigest()[:48]}"


def save(name: str, origin: Origin, interface: dict[str, Any], finished: Finished) -> None:
    """`interface` has the fields of the model's Source, but for its parts."""
    weights, names = finished.program.constants, (finished.inputs, finished.outputs)
    rest = pickle.dumps((origin.digests, interface, names, finished.program.plan, list(map(len, weights))))
    pieces = [piece for array in weights for piece in (array, bytes(-len(array) % ALIGNMENT))]
    cache.write(name, *pieces, rest, len(rest).to_bytes(_SIZE_BYTES))


def restore(name: str, origin: Origin) -> tuple[dict[str, Any], Finished] | None:
    if (entry := cache.read(name, pages)) is None:
        return None
    size = int.from_bytes(entry[-_SIZE_BYTES:])
    digests, interface, (inputs, outputs), plan, sizes = pickle.loads(entry[-_SIZE_BYTES - size :])
    if not origin.has(digests):
        return None
    starts = accumulate([size + -size % ALIGNMENT for size in sizes], initial=0)
    weights = _Packed([entry[start : start + size] for start, size in zip(starts, sizes, strict=False)])
    return interface, Finished(inputs, outputs, Program(plan, len(inputs), weights, Workspaces()))
