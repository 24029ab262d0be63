"""Random options of StableHLO's operators, for data of at least a given shape. No result is empty."""

import math
from typing import NamedTuple

import numpy as np


def _widths(rng, extent):
    """They may crop, but leave an element."""
    before = rng.choice((0, 0, 1, 2, 4, -1 if extent > 1 else 0))
    return before, rng.choice((0, 0, 1, 3, -1 if extent + min(before, 0) > 1 else 0))


def drawn_padding(rng, shape):
    gaps = [rng.choice((0, 0, 0, 1, 2)) for _ in shape]
    widths = [_widths(rng, n) if rng.random() < 0.5 else (0, 0) for n in shape]
    before, after = map(list, zip(*widths, strict=True))
    return {"edgePaddingLow": before, "edgePaddingHigh": after, "interiorPadding": gaps}


def drawn_window(rng, shape):
    sliding, axes, padding = rng.sample(range(len(shape)), min(len(shape), rng.choice((1, 2, 2, 3)))), [], []
    for axis, extent in enumerate(shape):
        if axis not in sliding:
            axes.append((1, 1, 1, 1))
            padding += [0, 0]
            continue
        step, dilation = rng.choice((1, 1, 1, 1, 2)), rng.choice((1, 1, 2))
        padding += _widths(rng, extent)
        room = (extent - 1) * step + sum(padding[-2:])
        axes.append(
            (min(rng.choice((1, 2, 3, 3, 7)), room // dilation + 1), rng.randint(1, 3), dilation, step)
        )
    names = "windowDimensions", "windowStrides", "windowDilations", "baseDilations"
    return dict(zip(names, map(list, zip(*axes, strict=True)), strict=True)) | {"padding": padding}


class Slices(NamedTuple):
    indices: np.ndarray  # some of which are out of range
    shape: list[int]  # of a gather's result, or a scatter's updates
    gather_fields: dict
    scatter_fields: dict


def drawn_slices(rng, shape):
    axes = range(len(shape))
    collapsed = sorted(rng.sample(axes, rng.randint(max(len(shape) - 3, 0), len(shape))))
    indexed = rng.sample(axes, rng.randint(1, len(shape)))
    sizes = [1 if axis in collapsed else rng.choice((n, rng.randint(1, n))) for axis, n in enumerate(shape)]
    kept = [size for axis, size in enumerate(sizes) if axis not in collapsed]
    count = [rng.choice((1, 3, 4)) for _ in range(rng.randint(0 if kept else 1, 2))]
    within = sorted(rng.sample(range(len(count) + len(kept)), len(kept)))
    result = list(count)
    for axis, size in zip(within, kept, strict=True):
        result.insert(axis, size)

    def corner(axis):
        last = shape[axis] - sizes[axis]
        return rng.choice((-1, last + 1, 99)) if rng.random() < 0.15 else rng.randint(0, last)

    vectors = [[corner(axis) for axis in indexed] for _ in range(math.prod(count))]
    vector = rng.randint(0, len(count))
    indices = np.moveaxis(np.reshape(vectors, [*count, len(indexed)]), -1, vector).copy()
    gather = {"offsetDims": within, "collapsedSliceDims": collapsed, "startIndexMap": indexed}
    scatter = {
        "updateWindowDims": within,
        "insertedWindowDims": collapsed,
        "scatterDimsToOperandDims": indexed,
    }
    both = {"indexVectorDim": vector}
    return Slices(indices, result, gather | both | {"sliceSizes": sizes}, scatter | both)
