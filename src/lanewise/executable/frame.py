"""The memory that the driver works on, and what it tells its caller. Offsets count words.

    int drive(word *frame, word *workspace, word *shapes, void **arrays, void *control)

`workspace` has an address and a size in bytes. `shapes` has a header for each input, and then the header that
each output is expected to have. `arrays` has the inputs, and memory for such outputs. With null for these
three, the driver repeats the instruction at which it stopped. `control` is the walker's.

A tensor's header is its fixed bits, its size in bytes, its rank and its extents.

A frame belongs to one call at a time. It is a `FrameField` head, then a register for each tensor that is
alive, the inputs and outputs first, and a `SiteField` record for each subgraph.

Compiled files are driven by later releases, so all this is part of their format (docs/compiled-files.md),
except for what is marked as the driver's own.
"""

from enum import IntEnum, auto
from typing import NamedTuple

from lanewise.graph.limits import MOST_AXES
from lanewise.graph.node import DType
from lanewise.program.interface import DeclaredShape
from lanewise.program.known import KnownTensor

LARGE_OUTPUT = 1 << 18  # bytes. The driver stops to get an array for such an output, to save a copy later.
MOST_OUTGROWN = 16 << 20  # bytes of outgrown buffers, past which a workspace is replaced after the call


class Status(IntEnum):
    DONE = 0
    OTHER_SHAPES = auto()  # done, but some output is not as it was expected, and may lie in the workspace
    WASTEFUL = auto()  # done, but loops have left much of the workspace behind
    # The driver can go on after these.
    NEEDS_MEMORY = auto()
    NEEDS_TEMPLATE = auto()
    NEEDS_FALLBACK = auto()
    WATCHED = auto()  # a plan is about to run
    # Errors.
    BAD_VALUE = auto()  # a kernel has left a note at the start of the free memory
    CANNOT_RUN = auto()  # a side of a branch
    NOT_SINGLE = auto()  # a condition or a trip count
    TOO_MANY_TRIPS = auto()
    ROWS_DIFFER = auto()
    ROWS_TOO_LARGE = auto()


class FrameField(IntEnum):
    DATA_OFFSET = 0  # if not 0, each array is given as an object that has its address so many bytes in
    POSITION = auto()  # of the instruction
    FREE = auto()  # the rest of the workspace. A plan's arena lies at its start.
    FREE_BYTES = auto()
    OUTGROWN_BYTES = auto()  # of the buffers that tensors have left since a loop began
    NEEDED_BYTES = auto()
    NEEDED_FOR = auto()  # a register, or 0 for an arena
    TEMPLATE = auto()  # the `ChoiceField.NUMBER` of the latest plan
    IMAGES = auto()  # how often that plan is walked
    VALUES = auto()  # points to its tape's
    # With 1, the driver walks only these steps of a plan, for one image, and stops. -1 lets one plan through.
    WATCH = auto()
    FIRST_STEP = auto()
    END_STEP = auto()
    # The driver's own. These are set once.
    INSTRUCTIONS = auto()
    WALK = auto()  # the walker's address
    WEIGHTS = auto()  # the address that constants' offsets count from
    GENERATOR = auto()  # points to the model's random generator: see `Base`
    IS_COMPLETE = auto()  # 1 if no template can be added
    IS_RESERVED = auto()  # 1 if the caller gives every register its buffer before each call
    # And these are of the call under way.
    SHAPES = auto()  # points to the expected headers of the outputs
    TRIPS = auto()


class TensorField(IntEnum):
    """A register. Its buffer stays with it for the whole call, and grows as its tensors do."""

    BUFFER = 0
    CAPACITY = auto()
    DATA = auto()
    # The header.
    FIXED = auto()  # see `fixed_bits`
    BYTES = auto()
    RANK = auto()
    EXTENTS = auto()


class SiteField(IntEnum):
    """The driver's own. A subgraph's templates, and the plan that was last made from the first of them."""

    CHOICES = 0  # points to pointers to `ChoiceField` records, which the driver keeps in order of last use
    COUNT = auto()
    ROOM = auto()  # points to memory for the tape's values, the bases and the plan
    PLAN = auto()  # null if there is none


class ChoiceField(IntEnum):
    """The driver's own. The addresses that one template needs."""

    TEMPLATE = 0
    EVALUATE = auto()  # null if its tape is empty
    KERNELS = auto()
    CONSTANTS = auto()  # their offsets
    NUMBER = auto()  # by which a compiled file lists it


class Base(IntEnum):
    """What a word of a compiled file's new frame is an offset from."""

    ZERO = 0
    FRAME = auto()
    CODE = auto()
    TABLES = auto()
    WEIGHTS = auto()
    # Two int64 that all frames of a model share: the seed of its random operators, and a count of draws.
    GENERATOR = auto()


class Stop(NamedTuple):
    """What the caller needs to know of an instruction at which the driver can stop."""

    label: str = ""  # of a branch or a loop, or why a side cannot run
    inputs: tuple[int, ...] = ()  # registers
    outputs: tuple[int, ...] = ()
    subgraph: int = 0
    is_trip_count: bool = False  # rather than a condition


HEADER_WORDS = TensorField.EXTENTS - TensorField.FIXED  # before the extents
REGISTER_WORDS = TensorField.EXTENTS + MOST_AXES
CONSTANT_BIT = 1
UNKNOWN_HEADER = (0, -1, 0)  # of an output that has no memory yet


def extent_bit(axis: int) -> int:
    return 2 << axis


def fixed_bits(tensor: KnownTensor) -> int:
    """What kernels may be specialised for: CONSTANT_BIT for the value, and a bit for each fixed extent."""
    extents = sum([extent_bit(axis) for axis, is_fixed in enumerate(tensor.fixed) if is_fixed])
    return extents | (CONSTANT_BIT if tensor.is_constant else 0)


def header_of(shape: tuple[int, ...], dtype: DType, declared: DeclaredShape = None) -> list[int]:
    """Of a tensor that comes from outside. Its extents are fixed as in `KnownTensor.declared`."""
    bits, size = 0, dtype.itemsize
    for axis, extent in enumerate(shape):
        size *= extent
        if declared and len(declared) == len(shape) and declared[axis] == extent:
            bits |= extent_bit(axis)
    return [bits, size, len(shape), *shape]
