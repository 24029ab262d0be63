"""A rule takes a Builder, adds a node or a few in the builder's format, and returns what it made.

A rule that is listed twice is drawn twice as often.
"""

from tests.mixed.rules import (
    constants,
    control,
    einsum,
    elementwise,
    images,
    indexing,
    movement,
    products,
    quantised,
    rows,
    scans,
    series,
    sound,
    special,
    stablehlo,
    state,
    transformers,
    weight_only,
)

FAMILIES = (
    constants,
    control,
    einsum,
    elementwise,
    images,
    indexing,
    movement,
    products,
    quantised,
    rows,
    scans,
    series,
    sound,
    special,
    stablehlo,
    state,
    transformers,
    weight_only,
)
