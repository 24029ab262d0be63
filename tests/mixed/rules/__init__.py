"""A rule takes a Builder, adds a node or a few in the builder's format, and returns what it made.

A rule that is listed twice is drawn twice as often.
"""

from tests.mixed.rules import (
    constants,
    control,
    elementwise,
    images,
    indexing,
    movement,
    products,
    quantised,
    rows,
    series,
    special,
    state,
)

FAMILIES = (
    constants,
    control,
    elementwise,
    images,
    indexing,
    movement,
    products,
    quantised,
    rows,
    series,
    special,
    state,
)
