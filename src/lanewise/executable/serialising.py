"""A compiled part as bytes. The format is private to one version of the source, which keys the cache.

The constants come first, aligned, so that they are used where they were read. Then come a pickle of the rest,
and the pickle's size. A pickle can run code, but so can any entry of the cache.
"""

import pickle
from collections.abc import Iterable, MutableMapping
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash

from lanewise.executable.model import CompiledPart
from lanewise.executable.table import ALIGNMENT
from lanewise.graph.node import Array

_SIZE_BYTES = 8

ByContents = MutableMapping[str, Array]  # packed constants by `contents_name`, so that none is stored twice


def side_by_side(blocks: Iterable[Any]) -> tuple[list[Any], list[int]]:
    """The pieces to write so that each of these buffers starts aligned, and where each then starts."""
    pieces, starts, end = [], [], 0
    for block in blocks:
        size = memoryview(block).nbytes
        padding = bytes(-size % ALIGNMENT)
        pieces += [block, padding]
        starts.append(end)
        end += size + len(padding)
    return pieces, starts


def contents_name(array: Array) -> str:
    contents = np.ascontiguousarray(array).ravel().view(np.uint8)
    return f"{len(contents)} {xxhash.xxh3_128_hexdigest(contents.data)}"


def serialise(part: CompiledPart, stored: ByContents) -> list[Any]:
    """Buffers to write end to end."""
    constants = part.template.blank.constants
    names = [contents_name(array) for array in constants]
    new = {name: array for name, array in zip(names, constants, strict=True) if name not in stored}
    pieces, starts = side_by_side(new.values())
    spans = {name: slice(start, start + len(new[name])) for name, start in zip(new, starts, strict=True)}
    rest = pickle.dumps((spans, names, _with_constants(part, [])))
    stored.update(new)
    return [*pieces, rest, len(rest).to_bytes(_SIZE_BYTES)]


def deserialise(data: Array, stored: ByContents) -> CompiledPart | None:
    """Its constants are views of `data`, which must be aligned. None if it needs one that is missing."""
    size = int.from_bytes(data[-_SIZE_BYTES:])
    spans, names, part = pickle.loads(data[-_SIZE_BYTES - size : -_SIZE_BYTES].data)
    new = {name: data[span] for name, span in spans.items()}
    constants = [new.get(name, stored.get(name)) for name in names]
    if any(array is None for array in constants):
        return None
    stored.update(new)
    return _with_constants(part, constants)


def _with_constants(part: CompiledPart, constants: list[Any]) -> CompiledPart:
    blank = replace(part.template.blank, constants=tuple(constants))
    return replace(part, template=replace(part.template, blank=blank))
